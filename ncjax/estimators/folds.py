"""Which rows each of an estimator's folds holds out."""

import warnings
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from sklearn.model_selection import GroupKFold, check_cv

from ncjax.data.splits import k_fold, make_splits
from ncjax.estimators.encoder import robust_scale
from ncjax.runtime.sizes import check_count

Splits = list[tuple[np.ndarray, np.ndarray]]  # each fold's training rows and held-out rows

DEFAULT_FOLDS = 5
NEAR = 0.1  # of a target's spread: copies may differ by so much, as after rounding
BY_CHANCE = 0.2  # the largest share of repeats that may look like coincidence, if they are to count as copies


def _distinct(columns: list[np.ndarray]) -> np.ndarray:
    """A number for each row, which equal rows share."""
    hashes = np.zeros(len(columns[0]), np.uint64)
    for column in columns:
        hashes = hashes * np.uint64(1_000_003) + pd.util.hash_array(column + 0.0, categorize=False)  # ty: ignore[not-callable]
    return pd.factorize(hashes)[0]


def find_copies(values: np.ndarray, targets: np.ndarray) -> np.ndarray | None:
    """A number for each row, which its copies share; or None if no row looks like a copy of another.

    Where columns have few values, rows are equal by coincidence. New rows will be too, so a fold must not hide them.
    Two things give coincidence away: equal rows have different targets, or shuffled columns make equal rows too.
    """
    if not values.size or (numbers := _distinct(list(values.T))).max() + 1 == len(values):
        return None
    targets = targets.reshape(len(targets), -1)
    firsts = targets[np.unique(numbers, return_index=True)[1][numbers]]
    is_near = abs(targets - firsts) <= (NEAR * robust_scale(targets)[1] if targets.dtype.kind == "f" else 0)
    columns = [*values.T, *np.where(is_near, firsts, targets).T]
    rng, whole = np.random.default_rng(0), _distinct(columns)
    if not (repeats := len(whole) - whole.max() - 1):
        return None
    shuffled = _distinct([rng.permutation(column) for column in columns])
    conflicts, repeated = whole.max() - numbers.max(), (np.bincount(numbers) > 1).sum()
    by_chance = conflicts > BY_CHANCE * repeated or len(shuffled) - shuffled.max() - 1 > BY_CHANCE * repeats
    return None if by_chance else numbers


def _shuffled_folds(n_folds: int, copies: np.ndarray, labels: np.ndarray | None, seed: int) -> Splits:
    _, first, copies = np.unique(copies, return_index=True, return_inverse=True)
    if len(first) < 2:
        raise ValueError(f"too few rows to hold any out: got n_samples={len(first)}")
    if len(first) < n_folds:
        warnings.warn(f"only {len(first)} rows, so there are {len(first)} folds, not {n_folds}", stacklevel=4)
    own = None if labels is None else labels[first]
    folds = k_fold(min(n_folds, len(first)), len(first), own, np.random.default_rng(seed))
    return [
        (np.flatnonzero(~is_held), np.flatnonzero(is_held)) for _, held in folds for is_held in [np.isin(copies, held)]
    ]


def _warn_of_split_copies(splits: Splits, copies: np.ndarray) -> None:
    leaked = np.concatenate([np.isin(copies[held], copies[train]) for train, held in splits])
    if leaked.mean() > 0.05:
        warnings.warn(
            f"{leaked.mean():.0%} of the held-out rows have a copy among their fold's training rows, so the "
            "cross-validated loss and the intervals are too good: drop the copies, or give cv a number",
            stacklevel=4,
        )


def make_folds(
    cv: Any, table: pd.DataFrame, y: np.ndarray, labels: Any, *, copies: Any, groups: Any, weight: np.ndarray, seed: int
) -> Splits:
    """`cv` as scikit-learn reads it, but a number of folds shuffles, and keeps `copies` of a row together."""
    cv = DEFAULT_FOLDS if cv is None else cv
    if isinstance(cv, Integral):
        check_count("cv", cv, least=2)
    if groups is not None and (missing := np.ravel(pd.isna(groups))).any():
        raise ValueError(f"row {np.argmax(missing)} (counting from 0) has no group")
    if isinstance(cv, Integral) and groups is None:
        counted = np.flatnonzero(weight)
        own = counted if copies is None else copies[counted]
        folds = _shuffled_folds(int(cv), own, None if labels is None else labels[counted], seed)
        return [(counted[train], counted[held]) for train, held in folds]
    if isinstance(cv, Integral) and (n_groups := len(set(np.ravel(groups)))) < cv:
        raise ValueError(f"{cv} folds need as many groups, and there are {n_groups}: use fewer folds")
    splitter = GroupKFold(cv) if isinstance(cv, Integral) else check_cv(cv)
    splits = [
        (split.train, split.test)
        for split in make_splits(list(splitter.split(table, y, groups)), None, table, y, None, np.zeros(2))
    ]
    if copies is not None:
        _warn_of_split_copies(splits, copies)
    return splits


def is_time_ordered(splits: Splits) -> bool:
    return all(train.max() < held.min() for train, held in splits)
