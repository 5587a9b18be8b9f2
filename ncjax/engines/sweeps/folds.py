"""The rows of many runs, fold by fold, with their preprocessing."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone

from ncjax.engines.fingerprint import summarise
from ncjax.engines.protocol import Engine, Scored
from ncjax.engines.sweeps.splits import Split, rows_at
from ncjax.engines.work import Work
from ncjax.networks.protocol import widened_type
from ncjax.runtime.keys import Key, host_seed
from ncjax.runtime.sizes import round_up
from ncjax.storage.checkpoint import Fingerprint
from ncjax.storage.file import digest_of
from ncjax.theory.arrays import check_finite
from ncjax.theory.losses import resolve_loss
from ncjax.theory.targets import row_classes
from ncjax.training.checks import (
    as_indexable,
    check_features,
    check_rows,
    check_targets,
    check_training_weights,
    with_outputs,
)
from ncjax.training.ensemble import network_of
from ncjax.training.features import arrays_of, map_arrays
from ncjax.training.measures import Metrics, metric_terms, term_names
from ncjax.training.recipe import Recipe, needs_validation
from ncjax.training.rows import Rows, TrainingData, pad_rows, padded_data, row_weights, with_unit_mean_weight
from ncjax.training.run import for_training


def check_raw_features(x: Any, y: np.ndarray, preprocess: Any) -> Any:
    """Features for these targets, which may be anything that the transformer `preprocess` takes."""
    if not hasattr(preprocess, "fit_transform"):
        raise TypeError(f"preprocess must be a scikit-learn transformer; got {preprocess!r}")
    x = as_indexable(x, y)
    for part in arrays_of(x):
        if isinstance(part, np.ndarray) and part.dtype.kind == "f":
            check_finite("x", part, allow_nan=True)  # a NaN may be imputed
    return x


def check_raw_rows(recipe: Recipe, x: Any, y: Any, sample_weight: Any, preprocess: Any) -> Rows:
    """`check_rows`, except that with a `preprocess` the features are checked in each fold, once it has run."""
    if preprocess is None:
        return check_rows(recipe, x, y, sample_weight)
    y = check_targets(recipe, y)
    x = check_raw_features(x, y, preprocess)
    return Rows(x=x, y=y, weight=check_training_weights(recipe, sample_weight, len(y)), count=np.int32(len(y)))


def _row_hashes(raw: Any) -> Any:
    """A number for each row of a frame or an array, which may hold text."""
    table = pd.DataFrame(raw if raw.ndim == 2 else np.reshape(raw, (len(raw), -1)))
    return pd.util.hash_pandas_object(table, index=False)  # ty: ignore[not-callable] (pandas loads it lazily)


def _capacity(n_rows: int) -> int:
    """`n_rows` rounded up by at most an eighth (or to 64), so that sets of nearly as many rows share a compilation."""
    return round_up(n_rows, max(64, 1 << max(0, n_rows.bit_length() - 4)))


def fold_preprocessor(preprocess: Any, key: Key, fold: int) -> Any:
    """A fold's copy of `preprocess`, with every unset seed set, so that it is the same wherever it is prepared."""
    if preprocess is None:
        return None
    rng = host_seed(key, fold, 3)
    unset = [name for name, value in preprocess.get_params().items() if name.endswith("random_state") and value is None]
    return clone(preprocess).set_params(**{name: int(rng.integers(2**31)) for name in unset})


def preprocessed(preprocessor: Any, x: Any, training_targets: Any = None) -> Any:
    """Dense features after the `preprocessor`, if there is one. Given their targets, it first learns from them."""
    if preprocessor is not None:
        x = preprocessor.transform(x) if training_targets is None else preprocessor.fit_transform(x, training_targets)
    return x.toarray() if hasattr(x, "toarray") else x


@dataclass(frozen=True)
class Fold:
    """A `Split`'s rows, preprocessed and padded, ready to train and test on."""

    data: TrainingData
    scored: dict[str, Scored]  # its "validation" and "test" rows, if it has any
    preprocessor: Any
    _on_device: dict[Any, TrainingData] = field(default_factory=dict)

    def data_on(self, engine: Engine, work: Work, device: Any) -> TrainingData:
        """The data as the engine trains on it, on this device."""
        if device not in self._on_device:
            train = for_training(work.recipe, work.state, self.data.train, self.data.probe)
            self._on_device[device] = engine.place(replace(self.data, train=train), device)
        return self._on_device[device]


class Folds:
    """Checked rows and their splits. A fold is prepared when it is needed, so memory does not grow with the folds."""

    def __init__(
        self, key: Key, recipe: Recipe, rows: Rows, splits: Sequence[Split], preprocess: Any, metrics: Metrics
    ) -> None:
        self.key = key
        self.recipe = with_outputs(recipe, rows.y)
        self.rows = rows
        self.splits = splits
        self.preprocess = preprocess
        self.metrics = metrics

        loss = resolve_loss(recipe.loss)
        error_rate = () if row_classes(loss, rows.y) is None else ("error_rate",)
        self.test_terms = (*term_names(loss, metrics), *error_rate)
        self.validation_terms = ("ensemble_error", *metric_terms(metrics), *error_rate)

        n_train, n_validation, n_test = (max(map(len, parts)) for parts in zip(*splits, strict=True))
        if needs_validation(recipe) and not n_validation:
            raise ValueError("patience and keep_best need rows to judge on: pass validation=0.2, or such folds")
        # A full batch is the whole capacity, so there padding would be work.
        self.train_capacity = n_train if recipe.batch_size is None else _capacity(n_train)
        self.validation_capacity = _capacity(n_validation)
        self.test_capacity = _capacity(n_test)
        self.prepare = functools.lru_cache(maxsize=1)(self._prepare)

    def _rows_at(self, positions: np.ndarray, preprocessor: Any, *, is_training: bool = False) -> Rows:
        x, y, weight = rows_at((self.rows.x, self.rows.y, self.rows.weight), positions)
        if not is_training:
            weight = row_weights(weight)
        if preprocessor is not None:
            x = preprocessed(preprocessor, x, training_targets=y if is_training else None)
            x = check_features(network_of(self.recipe), x, positions, "x after preprocessing")
        return with_unit_mean_weight(replace(self.rows, x=x, y=y, weight=weight, count=np.int32(len(y))))

    def _prepare(self, number: int) -> Fold:
        split = self.splits[number]
        preprocessor = fold_preprocessor(self.preprocess, self.key, number)
        train = self._rows_at(split.train, preprocessor, is_training=True)
        order_key = host_seed(self.key, number, 2).integers(2**32, size=2, dtype=np.uint32)
        data = replace(padded_data(train, order_key, self.train_capacity), metrics=self.metrics)
        scored = {}
        if len(split.validation):
            validation = pad_rows(self._rows_at(split.validation, preprocessor), self.validation_capacity)
            data = replace(data, validation=validation)
            scored["validation"] = Scored(rows=validation, terms=self.validation_terms)
        if len(split.test):
            test = pad_rows(self._rows_at(split.test, preprocessor), self.test_capacity)
            scored["test"] = Scored(rows=test, terms=self.test_terms)
        return Fold(data=data, scored=scored, preprocessor=preprocessor)

    def fingerprint(self) -> Fingerprint:
        """What makes two sets of folds the same. A preprocessor is known by what it gives for the first."""
        x = self.rows.x if self.preprocess is None else map_arrays(_row_hashes, self.rows.x)
        features = self.prepare(0).data.train.x
        return {
            "data": digest_of(x, self.rows.y, self.rows.weight, uint8_as=widened_type(network_of(self.recipe))),
            "key": digest_of(self.key),
            "folds": digest_of(self.splits),
            "preprocess": None if self.preprocess is None else [float(summarise(features.astype(np.float32)))],
        }
