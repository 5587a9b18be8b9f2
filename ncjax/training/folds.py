"""Which rows each fold of a sweep trains, validates and tests on, and their preprocessing."""

import functools
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jax import Array
from scipy import sparse
from sklearn.base import clone
from sklearn.model_selection import KFold, StratifiedKFold

from ncjax.theory.losses import SQUARED, resolve_loss
from ncjax.training.fingerprint import Fingerprint, digest, summarise
from ncjax.training.inputs import (
    Rows,
    check_features,
    check_finite,
    check_targets,
    check_weights,
    host_seed,
    pad_rows,
    with_outputs,
    with_unit_mean_weight,
)
from ncjax.training.loop import Fold, padded_fold
from ncjax.training.recipe import Recipe


class Split(NamedTuple):
    """Row positions. `validation` is empty where there is none."""

    train: np.ndarray
    validation: np.ndarray
    test: np.ndarray


def rows_at(x: Any, positions: np.ndarray) -> Any:
    """Rows by position, whatever a frame's index says."""
    return x.iloc[positions] if hasattr(x, "iloc") else x[positions]


def class_labels(recipe: Recipe, y: np.ndarray) -> np.ndarray | None:
    """The classes that `y` stands for: labels, or 0/1 or one-hot targets under squared loss."""
    loss = resolve_loss(recipe.loss)
    if loss.labels:
        return y
    if loss != SQUARED or not ((y == 0) | (y == 1)).all():
        return None
    if y.size == len(y):
        return y.ravel().astype(int)
    return y.argmax(1) if (y.sum(1) == 1).all() else None


def k_fold(n_folds: int, n_rows: int, labels: np.ndarray | None, rng: np.random.Generator) -> list[Any]:
    """Shuffled folds, stratified where every class has a row for each."""
    if not 2 <= n_folds <= n_rows:
        raise ValueError(f"folds must be from 2 to the number of rows, {n_rows}; got {n_folds}")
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
    split = Split(*(np.zeros(0, int) if part is None or not len(part) else np.asarray(part) for part in parts))
    for name, part in split._asdict().items():
        if part.ndim != 1 or part.dtype.kind not in "iu" or ((part < 0) | (part >= n_rows)).any():
            raise ValueError(f"fold {number}: {name} must be row positions from 0 to {n_rows - 1}; got {part}")
        if not len(part) and name != "validation":
            raise ValueError(f"fold {number} has no {name} rows")
    if len(shared := np.intersect1d(split.train, split.test)):
        raise ValueError(f"fold {number} tests on rows that it trains on, such as row {shared[0]}")
    return split


def make_splits(folds: Any, validation: Any, x: Any, y: np.ndarray, labels: Any, key: Array) -> tuple[Split, ...]:
    if isinstance(folds, Integral):
        folds = k_fold(int(folds), len(y), labels, host_seed(key))
    elif hasattr(folds, "get_n_splits"):
        folds = folds.split(x, y if labels is None else labels)
    elif isinstance(folds, str) or not hasattr(folds, "__iter__"):
        raise TypeError(f"folds must be a number, a scikit-learn splitter or index triples; got {folds!r}")
    splits = [_check_split(number, parts, len(y)) for number, parts in enumerate(folds)]
    given = {len(split.validation) > 0 for split in splits}
    if len(given) != 1:
        raise ValueError("folds must hold at least one fold, and give validation rows for all or for none")
    if validation is None:
        return tuple(splits)
    if not (isinstance(validation, Real) and 0 < validation < 1) or given == {True}:
        raise ValueError("validation must be a fraction between 0 and 1, for folds without validation rows")
    return tuple(
        Split(*hold_out(split.train, float(validation), labels, host_seed(key, number, 1)), split.test)
        for number, split in enumerate(splits)
    )


def _rounded(n_rows: int) -> int:
    """Up by at most an eighth (or to 64), so that sweeps on nearly as many rows share their compilations."""
    step = max(64, 1 << max(0, n_rows.bit_length() - 4))
    return -(-n_rows // step) * step


@dataclass(frozen=True)
class PreparedFold:
    fold: Fold
    test: Rows
    preprocessor: Any


class FoldData:
    """A sweep's checked data. A fold is prepared when it is needed, so memory does not grow with folds."""

    def __init__(
        self,
        key: Array,
        recipe: Recipe,
        x: Any,
        y: Any,
        sample_weight: Any,
        folds: Any,
        validation: Any,
        preprocess: Any,
    ) -> None:
        if preprocess is None:
            x = check_features(recipe.member, x)
        elif not hasattr(preprocess, "fit_transform"):
            raise TypeError(f"preprocess must be a scikit-learn transformer; got {preprocess!r}")
        elif not hasattr(x, "iloc") and (x := np.asarray(x)).dtype.kind == "f":
            check_finite("x", x, allow_nan=True)  # a NaN may be imputed
        self.x, self.y, self.key, self.preprocess = x, check_targets(recipe, y), key, preprocess
        if len(x) != len(self.y):
            raise ValueError(f"x and y must have the same number of rows; got shapes {x.shape} and {self.y.shape}")
        self.weight = check_weights(sample_weight, len(x))
        self.recipe = with_outputs(recipe, self.y)
        self.labels = class_labels(recipe, self.y)
        self.splits = make_splits(folds, validation, x, self.y, self.labels, key)
        sizes = [max(map(len, parts)) for parts in zip(*self.splits, strict=True)]
        # A full batch is the whole capacity, so there padding would be work.
        self.capacities = (sizes[0] if recipe.batch_size is None else _rounded(sizes[0]), *map(_rounded, sizes[1:]))
        if recipe.patience is not None and not self.capacities[1]:
            raise ValueError("patience needs rows to stop on: pass validation=0.2, or folds with validation rows")
        self.prepare = functools.lru_cache(maxsize=1)(self._prepare)

    def _prepare(self, number: int) -> PreparedFold:
        split = self.splits[number]
        preprocessor: Any = None if self.preprocess is None else clone(self.preprocess)

        def rows(positions: np.ndarray) -> Rows:
            x = rows_at(self.x, positions)
            if preprocessor is not None:
                learning = positions is split.train
                x = preprocessor.fit_transform(x, self.y[positions]) if learning else preprocessor.transform(x)
                x = x.toarray() if sparse.issparse(x) else x
                x = check_features(self.recipe.member, x, positions, "x after preprocessing")
            rows = Rows(x=x, y=self.y[positions], weight=self.weight[positions], count=np.int32(len(x)))
            return with_unit_mean_weight(rows)

        train = rows(split.train)
        validation = rows(split.validation) if len(split.validation) else None
        order_key = host_seed(self.key, number, 2).integers(2**32, size=2, dtype=np.uint32)
        fold = padded_fold(train, validation, order_key, self.capacities)
        return PreparedFold(fold, pad_rows(rows(split.test), self.capacities[2]), preprocessor)

    def fingerprint(self) -> Fingerprint:
        x: Any = self.x
        if self.preprocess is not None:
            table = pd.DataFrame(x if x.ndim == 2 else np.reshape(x, (len(x), -1)))
            x = pd.util.hash_pandas_object(table, index=False)  # ty: ignore[not-callable]
        features = self.prepare(0).fold.train.x
        return {
            "data": digest(np.asarray(x), self.y, self.weight),
            "key": digest(self.key),
            "folds": digest(self.splits),
            "preprocess": None if self.preprocess is None else [float(summarise(features.astype(np.float32)))],
        }
