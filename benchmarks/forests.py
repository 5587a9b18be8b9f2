"""`refit_forest` beside growing the same trees, and what the estimators' forests cost to save and to predict."""

import tempfile
import time
import timeit
from pathlib import Path

import numpy as np
from sklearn.ensemble import ExtraTreesRegressor, RandomForestRegressor

import ncjax
from benchmarks.large import table
from benchmarks.public_tables import REPORTED, load_table


def cpu_seconds(function, *arguments, **options):
    started = time.process_time()
    function(*arguments, **options)
    return time.process_time() - started


def main():
    x, y = table(100_000)
    for kind in (RandomForestRegressor, ExtraTreesRegressor):
        forest = kind(200, max_leaf_nodes=32, max_features=0.25, bootstrap=True, max_samples=0.3, random_state=0)
        growing = cpu_seconds(forest.fit, x, y)
        refitting = cpu_seconds(ncjax.refit_forest, forest, x, y, 0.99, ridge=2.0)
        print(f"{kind.__name__}: {growing:.1f} CPU s to grow, and {refitting / growing:.2f} of that to refit")
    frame, y = load_table(REPORTED["casp"])  # on which deep trees lead the blend
    model = ncjax.NCRegressor(random_state=0).fit(frame, y)
    print("kinds in the blend:", ", ".join(model.path_.kind[model.path_.share > 0].unique()))
    with tempfile.TemporaryDirectory() as folder:
        ncjax.save(model, path := Path(folder, "model"))
        print(f"a default regressor of {len(frame):,} rows saves in {path.stat().st_size / 1e6:.1f} MB")
    one_row = np.median(timeit.repeat(lambda: model.predict(frame[:1]), number=1, repeat=50, timer=time.process_time))
    print(f"it predicts one row in {1e3 * one_row:.1f} ms, and explains one of 100 in", end=" ")
    print(f"{10 * cpu_seconds(model.explain, frame[:100]):.1f} ms")
