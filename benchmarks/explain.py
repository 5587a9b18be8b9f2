"""How far `explain`'s parts are from those of many more orders, as a root mean square over that of the parts."""

import warnings
from unittest import mock

import numpy as np

import ncjax
from benchmarks.accuracy import split
from benchmarks.public_tables import REPORTED

TABLES = ("insurance", "concrete", "mortgages", "german")
N_ROWS = 40
N_ORDERS = 256


def with_many_orders(model, rows, background):
    limits = {"LEAST_REFERENCES": N_ORDERS, "MOST_REFERENCES": N_ORDERS}
    with mock.patch.multiple("ncjax.tabular.estimators.explain", **limits):
        return model.explain(rows, background=background, random_state=1)


def error(parts, closer):
    parts = parts.drop(columns="baseline").to_numpy()
    closer = closer.drop(columns="baseline").to_numpy()
    return np.linalg.norm(parts - closer) / np.linalg.norm(closer)


def main():
    warnings.simplefilter("ignore", UserWarning)
    print(f"\n| table | columns | against {N_ORDERS} orders | and real rows as the background |\n|---|--:|--:|--:|")
    for name in TABLES:
        x, x_test, y, _ = split(name, 0)
        model = (ncjax.NCClassifier if REPORTED[name].classifies else ncjax.NCRegressor)(random_state=0).fit(x, y)
        rows = x_test[:N_ROWS]
        parts = model.explain(rows)
        errors = [error(parts, with_many_orders(model, rows, background)) for background in (None, x[:N_ORDERS])]
        print(f"| {name} | {x.shape[1]} | {errors[0]:.1%} | {errors[1]:.1%} |", flush=True)
