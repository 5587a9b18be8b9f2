"""The CPU time of a first fit in a new process, ours beside CatBoost's, and of predicting one row.

Both have one core. That is the harder test, as CatBoost's threads cost it more CPU time than ours do.
"""

import importlib
import multiprocessing
import os
import time
import timeit
import warnings

import numpy as np
import pandas as pd

from benchmarks.accuracy import make, split
from benchmarks.public_tables import REPORTED

MOST_ROWS = 5000


def timed(package, name):
    x, x_test, y, _ = split(name, 0)
    x, y, started = x[:MOST_ROWS], y[:MOST_ROWS], time.process_time()
    warnings.simplefilter("ignore")
    model, prepared = make(package, REPORTED[name].classifies, x, 0)
    imported = time.process_time()
    model.fit(prepared(x), y)
    fitted, row = time.process_time(), prepared(x_test[:1])
    one_row = np.median(timeit.repeat(lambda: model.predict(row), number=1, repeat=50))
    return {"import, s": imported - started, "fit, s": fitted - imported, "one row, ms": 1e3 * one_row}


def main():
    importlib.import_module("catboost")
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])  # the new processes inherit it
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        times = {
            (package, name): pool.apply(timed, (package, name))
            for name in REPORTED
            for package in ("ncjax", "catboost")
        }
    table = pd.DataFrame(times).T
    table["both, s"] = table["import, s"] + table["fit, s"]
    table = table.unstack(0, sort=False)
    table.loc["geometric mean"] = np.exp(np.log(table).mean())
    print(table.to_string(float_format="{:.3g}".format))
