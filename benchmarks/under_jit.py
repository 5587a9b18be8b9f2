"""A script's `jit` of `vmap` of `train`, beside the sweep of the same runs. Both have one core, and CPU time counts."""

import time
from functools import partial

import numpy as np

from benchmarks import sweeps
from benchmarks.harness import race, report

WORK = sweeps.Work("breast_cancer", members=2, hidden=5, strengths=16, folds=1, trials=8, epochs=400)


def contender(batch_size, how):
    import jax

    import ncjax
    from ncjax.runtime.machine import limited_threads

    jax.config.update("jax_enable_compilation_cache", False)
    x, y, folds = WORK.data()
    (train, test), key, lams = folds[0], jax.random.key(0), np.linspace(0, 1, WORK.strengths)
    member = ncjax.MLP((WORK.hidden,), "sigmoid", "sigmoid", 0.5)
    recipe = ncjax.Recipe(
        member=member,
        n_members=WORK.members,
        optimizer=ncjax.sgd(sweeps.RATE),
        epochs=WORK.epochs,
        batch_size=batch_size,
    )
    sweep, train_one, keys = ncjax.sweep, ncjax.train, jax.random.split(key, WORK.trials)

    def test_loss(key, lam):
        model = train_one(key, recipe, x[train], y[train], lam, engine=how)
        return ((ncjax.predict(model, x[test]) - y[test]) ** 2).mean()

    script = jax.jit(jax.vmap(jax.vmap(test_loss, (None, 0)), (0, None)))

    def call():
        with limited_threads(1):
            if how == "sweep":
                return sweep(key, recipe, x, y, lams, folds=folds, trials=WORK.trials).test_loss.mean()
            return np.mean(np.asarray(script(keys, lams)))

    return call, 1


def main():
    ways = {"sweep": "sweep", "jit of vmap of train": "auto", "the same in pure JAX": "single"}
    for batch_size in (1, 32):
        contenders = {name: partial(contender, batch_size, how) for name, how in ways.items()}
        title = f"8 keys × 16 strengths of 2 × 9-5-1, in batches of {batch_size}, by CPU time"
        report(title, race(contenders, rounds=3, clock=time.process_time))
