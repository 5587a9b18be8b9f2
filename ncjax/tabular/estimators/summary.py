"""What an estimator keeps of its training table, to measure and explain predictions by. No row is among it."""

from typing import Any

import numpy as np
from scipy.stats import rankdata

from ncjax.tabular.columns.schema import Feature, first_slots

LEVELS = np.linspace(0, 1, 201)  # of the quantiles that a baseline keeps
BACKGROUND_ROWS = 128  # a saved estimator must have just so many
SAMPLE_ROWS = 4096  # from which the background is made


def target_names(y: Any, n_targets: int, otherwise: tuple[str, ...] = ()) -> tuple[str, ...]:
    """The names that a frame or a series gives its targets, or `otherwise`, or "target" or "target_1" and so on."""
    names: tuple[Any, ...] = tuple(y.columns) if hasattr(y, "columns") else (getattr(y, "name", None),)
    if all(name and isinstance(name, str) for name in names) and len(set(names)) == n_targets:
        return names
    return otherwise or (("target",) if n_targets == 1 else tuple(f"target_{i + 1}" for i in range(n_targets)))


def learn_baseline(truth: np.ndarray, weights: np.ndarray, n_classes: int) -> dict[str, Any]:
    """All that can be said of a target without looking at a row: the classes' shares, or its mean and quantiles."""
    if n_classes:
        return {"shares": (np.bincount(truth, weights, n_classes) / weights.sum()).tolist()}
    quantiles = np.quantile(truth, LEVELS, weights=weights, method="inverted_cdf")
    return {"mean": float(np.average(truth, weights=weights)), "quantiles": quantiles.tolist()}


def typical_rows(
    features: tuple[Feature, ...], values: np.ndarray, weights: np.ndarray, n_rows: int, rng: np.random.Generator
) -> np.ndarray:
    """Made-up rows that stand for a table's `values`, by the method of Iman & Conover (1982).

    Each column holds its own evenly spaced quantiles. They are put in the order of random mixtures of all the rows'
    ranks, so columns that rise together still do, and no made-up row comes from one real row.
    """
    sample = rng.permutation(np.flatnonzero(weights))[:SAMPLE_ROWS]
    values = values[sample]
    shares = weights[sample] / weights[sample].sum()
    mixtures = rng.normal(size=(n_rows, len(sample))) * np.sqrt(shares)
    rows = np.empty((n_rows, values.shape[1]))
    for feature, start in first_slots(features):
        feature_slots = slice(start, start + len(feature.slots))  # a date's parts stay with it
        ranks = rankdata(np.nan_to_num(values[:, start], nan=np.inf))
        levels = (rankdata(mixtures @ (ranks - shares @ ranks), "ordinal") - 0.5) / n_rows
        order = np.argsort(ranks, kind="stable")
        rows[:, feature_slots] = values[order[np.searchsorted(shares[order].cumsum(), levels)], feature_slots]
    return rows
