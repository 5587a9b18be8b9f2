"""The CPU time of one call of each method of the Family that trains its members one by one, on Phoneme."""

import time
from functools import partial

from benchmarks.harness import race, report

SETTINGS = {"independent": {}, "decorrelated": {"strength": 1.0}, "adaboost_r1": {"threshold": 0.4}}


def contender(name):
    import jax

    import ncjax

    x, y = ncjax.datasets.phoneme()
    x = (x - x.mean(0)) / x.std(0)
    member = ncjax.MLP((6,), "tanh", "sigmoid")
    recipe = ncjax.Recipe(member=member, n_members=10, optimizer=ncjax.adamw(0.01, weight_decay=0), epochs=60)
    method = (
        partial(ncjax.fit, strength=0.9) if name == "fit" else partial(getattr(ncjax.family, name), **SETTINGS[name])
    )

    def call():
        model = method(jax.random.key(0), recipe, x, y)
        return float(((ncjax.predict(model, x) - y) ** 2).mean())

    return call, 1


def main():
    contenders = {name: partial(contender, name) for name in ("fit", *SETTINGS)}
    report("10 × 5-6-1 for 60 epochs, by CPU time", race(contenders, rounds=7, clock=time.process_time))
