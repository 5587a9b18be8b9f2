"""Which rows each of an estimator's folds holds out."""

import math
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from sklearn.model_selection import GroupKFold, check_cv

from ncjax.engines.sweeps.splits import check_splits, k_fold
from ncjax.runtime.messages import warn
from ncjax.runtime.sizes import check_count
from ncjax.tabular.related.made_up import MadeUp
from ncjax.tabular.related.neighbours import joined

Splits = list[tuple[np.ndarray, np.ndarray]]  # each fold's training rows and held-out rows

DEFAULT_FOLDS = 5


def _shuffled_folds(n_folds: int, copies: np.ndarray, labels: np.ndarray | None, seed: int) -> Splits:
    """Stratified folds, in which the rows that share a number in `copies` stay together."""
    _, first, copies = np.unique(copies, return_index=True, return_inverse=True)
    if len(first) < 2:
        raise ValueError(f"too few rows to hold any out: got n_samples={len(first)}")
    if len(first) < n_folds:
        warn(f"only {len(first)} rows, so there are {len(first)} folds, not {n_folds}")
    first_labels = None if labels is None else labels[first]
    folds = k_fold(min(n_folds, len(first)), len(first), first_labels, np.random.default_rng(seed))
    masks = (np.isin(copies, held) for _, held in folds)
    return [(np.flatnonzero(~is_held), np.flatnonzero(is_held)) for is_held in masks]


def _warn_of_split_copies(splits: Splits, copies: np.ndarray) -> None:
    leaked = np.concatenate([np.isin(copies[held], copies[train]) for train, held in splits])
    if leaked.mean() > 0.05:
        warn(
            f"{leaked.mean():.0%} of the held-out rows have a copy among their fold's training rows, so the "
            "cross-validated loss and the intervals are too good: drop the copies, or give cv a number"
        )


def _checked_splits(splitter: Any, table: Any, y: np.ndarray, groups: Any) -> Splits:
    splits = check_splits(splitter.split(table, y, groups), n_rows=len(y))
    return [(split.train, split.test) for split in splits]


def check_folds(cv: Any, table: pd.DataFrame, y: np.ndarray, groups: Any) -> int | Splits:
    """The user's `cv` as a number of folds, or as the splits that it gives."""
    has_no_group = np.ravel(False if groups is None else pd.isna(groups))
    if has_no_group.any():
        raise ValueError(f"row {np.argmax(has_no_group)} (counting from 0) has no group")
    cv = DEFAULT_FOLDS if cv is None else cv
    if not isinstance(cv, Integral):
        return _checked_splits(check_cv(cv), table, y, groups)
    check_count("cv", cv, least=2)
    n_groups = math.inf if groups is None else len(set(np.ravel(groups)))
    if n_groups < cv:
        raise ValueError(f"{cv} folds need as many groups, and there are {n_groups}: use fewer folds")
    return int(cv)


def _joined(groups: Any, copies: np.ndarray, n_folds: int) -> Any:
    """The groups, with those that share a copy as one; unless that leaves one too large for a fold."""
    numbers = pd.factorize(np.ravel(groups))[0]
    both = joined(numbers, copies)
    sizes = np.bincount(both)
    is_usable = n_folds <= len(sizes) <= numbers.max() and np.max(sizes) <= 2 * len(both) / n_folds
    return both if is_usable else groups


def make_folds(cv: int | Splits, y: np.ndarray, *, copies: Any, groups: Any, weight: np.ndarray, seed: int) -> Splits:
    """The splits. A number of folds shuffles the rows, and keeps together any `groups` and the `copies` of a row."""
    if isinstance(cv, int) and groups is None:
        counted = np.flatnonzero(weight)
        copy_numbers = counted if copies is None else copies[counted]
        folds = _shuffled_folds(cv, copy_numbers, y[counted] if y.ndim == 1 else None, seed)
        return [(counted[train], counted[held]) for train, held in folds]
    if isinstance(cv, int):
        cv = _checked_splits(GroupKFold(cv), y, y, groups if copies is None else _joined(groups, copies, cv))
    if copies is not None:
        _warn_of_split_copies(cv, copies)
    return cv


def warn_of_starved_classes(splits: Splits, made_up: MadeUp, labels: np.ndarray) -> None:
    """Warn if a fold of the user's trains on few of an oversampled class's real rows.

    Made-up rows are added at a table's end, so a splitter that does not shuffle holds the real ones out together.
    """
    is_real = ~np.isin(np.arange(len(labels)), made_up.rows)
    oversampled = np.unique(labels[made_up.rows])
    n_real = np.bincount(labels[is_real], minlength=labels.max() + 1)
    for train, _ in splits:
        n_trained = np.bincount(labels[train[is_real[train]]], minlength=len(n_real))
        fair = n_real * len(train) / len(labels)
        if (n_trained < fair / 2)[oversampled].any():
            warn(
                "a fold of cv trains on few real rows of an oversampled class, so the cross-validated loss and the "
                "calibration are wrong: give cv a number, which shares the real rows out evenly"
            )
            return


def without_leaks(splits: Splits, made_up: MadeUp, n_rows: int) -> Splits:
    """The splits with no made-up row held out, and none in training unless both its parents are."""
    kept = []
    for train, held in splits:
        is_trained = np.isin(np.arange(n_rows), train)
        while True:  # a row's ends may be made up too, so taking one out may take out others
            leaks = is_trained[made_up.rows] & ~is_trained[made_up.ends].all(1)
            if not leaks.any():
                break
            is_trained[made_up.rows[leaks]] = False
        if not is_trained.any():
            raise ValueError("a fold of cv trains only on rows that were made up, as by SMOTE: give cv a number")
        real_held = np.setdiff1d(held, made_up.rows)
        if len(real_held):
            kept.append((np.flatnonzero(is_trained), real_held))
    if not kept:
        raise ValueError("every row that cv holds out was made up between two others, as by SMOTE: give cv a number")
    return kept


def is_time_ordered(splits: Splits) -> bool:
    """Whether every fold holds out only rows that come after its training rows."""
    return all(train.max() < held.min() for train, held in splits)
