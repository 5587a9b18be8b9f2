"""Large data: memory-mapped training, reading a big file, and the estimators' time and memory."""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.harness import race, report


def table(n_rows, n_columns=20, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.standard_normal((n_rows, n_columns), np.float32)
    return x, np.sin(x[:, 0]) + x[:, 1] * x[:, 2] + 0.3 * rng.standard_normal(n_rows, np.float32)


def write_mapped(folder, millions):
    x = np.lib.format.open_memmap(folder / "x.npy", "w+", np.float32, (millions * 10**6, 20))
    y = np.lib.format.open_memmap(folder / "y.npy", "w+", np.float32, (millions * 10**6,))
    for i in range(millions):
        rows = slice(i * 10**6, (i + 1) * 10**6)
        x[rows], y[rows] = table(10**6, seed=i)


def mapped_fit(folder, n_rows, and_predict):
    import jax

    from ncjax import Recipe, fit, predict

    x, y = (np.load(folder / f"{name}.npy", mmap_mode="r")[:n_rows] for name in "xy")

    def call():
        model = fit(jax.random.key(0), Recipe(n_members=4, epochs=1, batch_size=512), x, y, 0.5)
        if and_predict:
            predict(model, x).block_until_ready()
        return model.history.ensemble_error[0]

    return call, 1


def reading(path, ours):
    from ncjax import read_table

    return lambda: (read_table if ours else pd.read_csv)(path).iloc[:, 0].std(), 1


def estimator(source):
    from ncjax import NCRegressor, read_table

    def call():
        data = read_table(source) if isinstance(source, Path) else pd.DataFrame(np.column_stack(table(*source)))
        return NCRegressor(random_state=0).fit(data.iloc[:, :-1], data.iloc[:, -1]).cv_loss_

    return call, 1


def main():
    shapes = [(5000, 20), (5000, 200), (50_000, 20)]
    report("A first default fit", race({"{:,} × {}".format(*own): partial(estimator, own) for own in shapes}, rounds=0))
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_mapped(folder, 10)
        fits = {
            f"{millions} million rows{', and predict' * both}": partial(mapped_fit, folder, millions * 10**6, both)
            for both in (False, True)
            for millions in (1, 10)
        }
        report("One epoch from a memory-mapped file", race(fits, rounds=0))
        path = folder / "table.csv"
        pd.DataFrame(np.column_stack(table(10**6))).add_prefix("x").to_csv(path, index=False)
        readers = {"read_table": partial(reading, path, True), "pandas": partial(reading, path, False)}
        report("Reading a million rows of 20 features and a target", race(readers, rounds=3), "first column's s.d.")
        report("Reading it, and a default fit", race({"1,000,000 × 20": partial(estimator, path)}, rounds=0))
