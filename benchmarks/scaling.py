"""How a sweep's time and memory follow cores, rows, members and runs."""

import os
from dataclasses import replace
from functools import partial

from benchmarks import sweeps
from benchmarks.harness import race, report

BASE = sweeps.Work("breast_cancer", members=2, hidden=5, strengths=8, folds=4, trials=8, epochs=100)


def on_one_core(work):
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    return sweeps.ours(work)


def main():
    more = replace(BASE, trials=32)
    if hasattr(os, "sched_setaffinity"):
        report(
            "Cores", race({"all cores": partial(sweeps.ours, more), "one core": partial(on_one_core, more)}, rounds=9)
        )
    works = {
        "256 runs, 2 members, 700 rows": BASE,
        "10 × the rows": replace(BASE, rows=7000),
        "10 × the members": replace(BASE, members=20),
        "10 × the runs": replace(BASE, trials=80),
    }
    report("Ten times the work", race({name: partial(sweeps.ours, work) for name, work in works.items()}, rounds=3))
