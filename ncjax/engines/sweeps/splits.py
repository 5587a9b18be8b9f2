"""Which rows each fold trains, validates and tests on."""

from collections.abc import Iterable
from numbers import Integral, Real
from typing import Any, NamedTuple

import jax
import numpy as np

from ncjax.runtime.keys import Key, host_seed
from ncjax.runtime.machine import require_memory

NO_ROWS = np.zeros(0, int)


class Split(NamedTuple):
    """One fold's row positions.

    Attributes:
        train: the rows that it trains on.
        validation: the rows that stop a run or choose a strength. It is empty where there are none.
        test: the rows that it is scored on.
    """

    train: np.ndarray
    validation: np.ndarray
    test: np.ndarray


def rows_at(x: Any, positions: np.ndarray) -> Any:
    """Rows by position, whatever a frame's index says."""
    return jax.tree.map(lambda array: array.iloc[positions] if hasattr(array, "iloc") else array[positions], x)


def _check_size(n_folds: int, n_rows: int) -> None:
    require_memory(16 * n_folds * n_rows, f"folds: each of the {n_folds:,} lists all {n_rows:,} rows")


def k_fold(n_folds: int, n_rows: int, labels: np.ndarray | None, rng: np.random.Generator) -> list[Any]:
    """Shuffled folds, stratified where every class has a row for each."""
    from sklearn.model_selection import KFold, StratifiedKFold  # the Family's hold-outs must not load it

    if not 2 <= n_folds <= n_rows:
        raise ValueError(f"folds must be from 2 to the number of rows, {n_rows}; got {n_folds}")
    _check_size(n_folds, n_rows)
    stratify = labels is not None and np.min(np.unique(labels, return_counts=True)[1]) >= n_folds
    splitter = (StratifiedKFold if stratify else KFold)(n_folds, shuffle=True, random_state=int(rng.integers(2**31)))
    return list(splitter.split(np.empty((n_rows, 0)), labels))


def hold_out(
    rows: np.ndarray, fraction: float, labels: np.ndarray | None, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """`rows` as kept and held-out positions, the second spread evenly over the classes."""
    n_held = round(fraction * len(rows))
    if not 0 < n_held < len(rows):
        raise ValueError(f"too few rows: holding out {fraction:g} of {len(rows)} leaves one side empty")
    rows = rng.permutation(rows)
    if labels is not None:
        rows = rows[np.argsort(labels[rows], kind="stable")]
    held = ((np.arange(n_held) + 0.5) * len(rows) / n_held).astype(int)
    return np.sort(np.delete(rows, held)), np.sort(rows[held])


def _check_split(number: int, parts: Any, n_rows: int) -> Split:
    if len(parts) not in (2, 3):
        raise ValueError(f"fold {number} must be (train, test) or (train, validation, test); got {len(parts)} parts")
    parts = (parts[0], None, parts[1]) if len(parts) == 2 else parts
    split = Split(*(NO_ROWS if part is None or not len(part) else np.asarray(part) for part in parts))
    for name, part in split._asdict().items():
        if part.ndim != 1 or part.dtype.kind not in "iu" or ((part < 0) | (part >= n_rows)).any():
            raise ValueError(f"fold {number}: {name} must be row positions from 0 to {n_rows - 1}; got {part}")
        if not len(part) and name != "validation":
            raise ValueError(f"fold {number} has no {name} rows")
    shared = np.intersect1d(split.train, split.test)
    if len(shared):
        raise ValueError(f"fold {number} tests on rows that it trains on, such as row {shared[0]}")
    return split


def check_splits(folds: Iterable[Any], n_rows: int) -> list[Split]:
    """Pairs or triples of row positions, checked."""
    splits = [_check_split(number, parts, n_rows) for number, parts in enumerate(folds)]
    if len({len(split.validation) > 0 for split in splits}) != 1:
        raise ValueError("folds must hold at least one fold, and give validation rows for all or for none")
    return splits


def make_splits(folds: Any, validation: Any, x: Any, y: np.ndarray, labels: Any, key: Key) -> tuple[Split, ...]:
    """The user's `folds` and `validation` as checked splits. With `labels`, those that we make are stratified."""
    if isinstance(folds, Integral):
        folds = k_fold(int(folds), len(y), labels, host_seed(key))
    elif hasattr(folds, "get_n_splits"):
        x = jax.tree.leaves(x)[0]
        _check_size(folds.get_n_splits(x, y), len(y))
        folds = folds.split(x, y if labels is None else labels)
    elif isinstance(folds, str) or not hasattr(folds, "__iter__"):
        raise TypeError(f"folds must be a number, a scikit-learn splitter or index triples; got {folds!r}")
    splits = check_splits(folds, len(y))
    if validation is None:
        return tuple(splits)
    if not (isinstance(validation, Real) and 0 < validation < 1) or len(splits[0].validation):
        raise ValueError("validation must be a fraction between 0 and 1, for folds without validation rows")
    return tuple(
        Split(*hold_out(split.train, float(validation), labels, host_seed(key, number, 1)), split.test)
        for number, split in enumerate(splits)
    )
