"""Finds the columns that act as ids, such as a customer's number, by their values and never by their names.

An id has many values, which recur. Rows with the same value share a part of the target that the other columns do not
explain, and that rows with the next value do not share, as they would if the column were a quantity.

A column of 20 or more categories is also an id if the loss rises by a quarter without it, which `new_rows.py` tries.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from ncjax.tabular.columns.encoder import robust_scale
from ncjax.tabular.columns.schema import MAX_CATEGORIES, Feature, first_slots
from ncjax.tabular.reader.names import as_label

LEAST_VALUES = 10  # that recur
MANY_VALUES = 20
LEAST_RECURRING = 0.3  # of the rows, whose value another row has too
LEAST_SHARE = 0.1  # of the unexplained variance, that a value must hold for itself
LEAST_SHARE_OF_A_MEASURE = 0.25  # likewise for fractions and dates, which are seldom ids
LEAST_SHARE_OF_FEW = 0.4  # and for a column without many values, which is more often a closed set
STANDARD_ERRORS = 5  # by which that must pass what chance gives
MOST_SHARED = 0.25  # of a value's own variance. Where neighbours clearly share more, the column is a quantity as well
# For the quick additive model.
BINS = 16
ROWS_A_BIN = 40
SWEEPS = 2
MOST_TARGETS = 4
FULL_WEIGHT_ROWS = 10  # a value with more rows than this counts for no more


class Id(NamedTuple):
    """A column that acts as an id."""

    name: str
    is_arbitrary: bool  # whether it holds whole numbers whose order says nothing


def _scaled_targets(targets: np.ndarray) -> np.ndarray:
    """`(rows, a few)`: the first targets, or a mark for each of the commonest classes."""
    if targets.ndim == 1:
        classes = np.argsort(-np.bincount(targets), kind="stable")
        return 1.0 * (targets[:, None] == classes[: np.clip(len(classes) - 1, 1, MOST_TARGETS)])
    centres, spreads = robust_scale(targets[:, :MOST_TARGETS])
    return np.clip((targets[:, :MOST_TARGETS] - centres) / spreads, -4, 4)


def _means(codes: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """`(codes, columns)`: the mean of the rows that have each code."""
    sizes = np.maximum(np.bincount(codes), 1)
    return np.column_stack([np.bincount(codes, column) / sizes for column in columns.T])


def _bins(feature: Feature, column: np.ndarray) -> np.ndarray:
    """Each row's category, or its place among a few quantiles. Many categories would soak up an id's part."""
    if feature.categories:
        return pd.factorize(column)[0] + 1 if len(feature.categories) < MANY_VALUES else np.zeros(len(column), int)
    n_bins = int(np.clip(len(column) // ROWS_A_BIN, 2, BINS))
    sample = np.sort(column[:: 1 + len(column) // 2000])
    return np.searchsorted(sample[np.arange(1, n_bins) * len(sample) // n_bins], column)


def _additive_fit(bins: dict[int, np.ndarray], y: np.ndarray) -> tuple[np.ndarray, dict[int, np.ndarray]]:
    """What is left of `y` after a step function of each column, and the steps' heights."""
    residuals = y - y.mean(0)
    heights = {slot: np.zeros((codes.max() + 1, y.shape[1])) for slot, codes in bins.items()}
    for _ in range(SWEEPS):
        for slot, codes in bins.items():
            change = _means(codes, residuals)
            heights[slot] += change
            residuals -= change[codes]
    return residuals, heights


def recurs(column: np.ndarray, least_values: int = LEAST_VALUES) -> bool:
    """Whether many rows share their value with another row, over at least so many different values."""
    sizes = np.bincount(pd.factorize(column)[0] + 1)[1:]
    recurring = sizes[sizes > 1]
    return len(recurring) >= least_values and int(recurring.sum()) >= LEAST_RECURRING * len(column)


def _own_and_shared(
    column: np.ndarray, y: np.ndarray, is_ordered: bool, least_share: float
) -> tuple[float, float] | None:
    """The variance of `y` that each value has for itself, and that it shares with the next; None if it has little."""
    is_filled = ~np.isnan(column)
    _, codes, sizes = np.unique(column[is_filled], return_inverse=True, return_counts=True)
    y = y[is_filled] - y[is_filled].mean(0)
    means = _means(codes, y)
    scatter = np.bincount(codes, np.square(y - means[codes]).sum(1))
    noise = scatter.sum() / (sizes - 1).sum()
    # The mean product of two rows that have the same value, and of two whose values are neighbours.
    same = np.square(means).sum(1) - scatter / np.maximum(sizes * (sizes - 1), 1)
    padded = np.pad(means, [(1, 1), (0, 0)], "reflect")
    beside = (means * (padded[:-2] + padded[2:]) / 2).sum(1) if is_ordered else np.zeros(len(sizes))
    shares = np.minimum(sizes, FULL_WEIGHT_ROWS) - 1.0
    shares /= shares.sum()
    own_variance = shares @ (same - beside)
    by_chance = noise * np.sqrt(np.square(shares) @ (3 / np.maximum(sizes * (sizes - 1), 1)))
    # One or two special values, such as a 0 that means none, make no id.
    among_values = np.linalg.norm(shares * (same - beside - own_variance))
    if own_variance <= max(least_share * np.square(y).sum(1).mean(), STANDARD_ERRORS * by_chance, 1.5 * among_values):
        return None
    return own_variance, shares @ beside


def _density(column: np.ndarray) -> float:
    """How fully a column's values fill their range with whole numbers, as ids do, and an income does not."""
    distinct = np.unique(column[~np.isnan(column)])
    return 0.0 if (distinct % 1).any() else len(distinct) / (np.ptp(distinct) + 1)


def find_ids(features: tuple[Feature, ...], values: np.ndarray, targets: np.ndarray) -> list[Id]:
    """The columns that act as ids, the finest first. No row may be a copy of another."""
    used = first_slots(features)
    candidates = [(feature, slot) for feature, slot in used if recurs(values[:, slot])]
    if not candidates:
        return []
    bins = {slot: _bins(feature, values[:, slot]) for feature, slot in used}
    residuals, heights = _additive_fit(bins, _scaled_targets(targets))
    candidates.sort(
        key=lambda candidate: (-len(pd.unique(values[:, candidate[1]])), -_density(values[:, candidate[1]]))
    )
    found = []
    groupings = []
    for feature, slot in candidates:
        column = values[:, slot]
        y = residuals + heights[slot][bins[slot]]
        # A customer's age shares that customer's part. So a column that an id fixes is judged on one row for each id.
        for codes, first in groupings:
            if np.array_equal(column[first][codes], column, equal_nan=True):
                column = column[first]
                y = _means(codes, y)
                break
        if not recurs(column):
            continue
        is_whole = feature.kind != "date" and _density(column) > 0
        least_share = LEAST_SHARE if is_whole else LEAST_SHARE_OF_A_MEASURE
        least_share = least_share if recurs(column, MANY_VALUES) else LEAST_SHARE_OF_FEW
        variances = _own_and_shared(column, y, not feature.categories, least_share)
        if variances:
            own_variance, shared_variance = variances
            n_values = len(pd.unique(column))
            is_unordered = shared_variance <= own_variance * max(MOST_SHARED, 2.5 / np.sqrt(n_values))
            could_be_categories = is_whole and feature.kind == "number" and n_values <= MAX_CATEGORIES
            found.append(Id(feature.name, could_be_categories and is_unordered))
            _, first, codes = np.unique(values[:, slot], return_index=True, return_inverse=True)
            groupings.insert(0, (codes, first))
    return found


def as_categories(feature: Feature, column: np.ndarray) -> Feature:
    """A column of arbitrary numbers as categories, so that a new one borrows nothing from the numbers beside it."""
    distinct, counts = np.unique(column[~np.isnan(column)], return_counts=True)
    return replace(
        feature,
        kind="category",
        categories=tuple(map(as_label, distinct)),
        from_numbers=True,
        percentiles=(),
        rare_share=float((counts == 1).sum() / counts.sum()),
    )
