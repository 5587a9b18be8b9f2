"""The rows of many runs, fold by fold, with their preprocessing."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import clone

from ncjax.data.checks import check_features
from ncjax.data.inputs import count_rows, shapes_of
from ncjax.data.rows import Rows, TrainingData, pad_rows, padded_data, row_weights, with_unit_mean_weight
from ncjax.data.splits import Split, rows_at
from ncjax.engines.protocol import Engine, Scored, Work
from ncjax.fitting.fingerprint import Fingerprint, summarise
from ncjax.networks.protocol import widened_type
from ncjax.runtime.keys import Key, host_seed
from ncjax.runtime.sizes import round_up
from ncjax.storage import digest_of
from ncjax.theory.arrays import check_finite
from ncjax.theory.losses import resolve_loss
from ncjax.theory.targets import row_classes
from ncjax.training.inputs import check_rows, check_targets, check_training_weights, for_training, with_outputs
from ncjax.training.measures import term_names
from ncjax.training.metrics import Metrics, metric_terms
from ncjax.training.model import network_of
from ncjax.training.recipe import Recipe, needs_validation


def check_raw_rows(recipe: Recipe, x: Any, y: Any, sample_weight: Any, preprocess: Any) -> Rows:
    """`check_rows`, where `x` may be anything that the transformer `preprocess` takes, if there is one."""
    if preprocess is None:
        return check_rows(recipe, x, y, sample_weight)
    y = check_targets(recipe, y)
    if not hasattr(preprocess, "fit_transform"):
        raise TypeError(f"preprocess must be a scikit-learn transformer; got {preprocess!r}")
    if not hasattr(x, "iloc") and (x := np.asarray(x)).dtype.kind == "f":
        check_finite("x", x, allow_nan=True)  # a NaN may be imputed
    if count_rows(x) != len(y):
        raise ValueError(f"x and y must have the same number of rows; got shapes {shapes_of(x)} and {y.shape}")
    return Rows(x=x, y=y, weight=check_training_weights(recipe, sample_weight, len(y)), count=np.int32(len(y)))


def _capacity(n_rows: int) -> int:
    """`n_rows` rounded up by at most an eighth (or to 64), so that sets of nearly as many rows share a compilation."""
    return round_up(n_rows, max(64, 1 << max(0, n_rows.bit_length() - 4)))


def seeded_clone(transformer: Any, rng: np.random.Generator) -> Any:
    """A copy with every unset seed set, so that a fold is the same whenever and wherever it is prepared."""
    unset = [
        name for name, value in transformer.get_params().items() if name.endswith("random_state") and value is None
    ]
    return clone(transformer).set_params(**{name: int(rng.integers(2**31)) for name in unset})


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
        self.key, self.rows, self.splits, self.preprocess, self.metrics = key, rows, splits, preprocess, metrics
        self.recipe = with_outputs(recipe, rows.y)
        loss = resolve_loss(recipe.loss)
        error_rate = ("error_rate",) * (row_classes(loss, rows.y) is not None)
        self.terms = {
            "test": term_names(loss, metrics) + error_rate,
            "validation": ("ensemble_error", *metric_terms(metrics), *error_rate),
        }
        sizes = [max(map(len, parts)) for parts in zip(*splits, strict=True)]
        # A full batch is the whole capacity, so there padding would be work.
        self.capacities = (sizes[0] if recipe.batch_size is None else _capacity(sizes[0]), *map(_capacity, sizes[1:]))
        if needs_validation(recipe) and not self.capacities[1]:
            raise ValueError("patience and keep_best need rows to judge on: pass validation=0.2, or such folds")
        self.prepare = functools.lru_cache(maxsize=1)(self._prepare)

    def _prepare(self, number: int) -> Fold:
        split = self.splits[number]
        preprocessor: Any = None
        if self.preprocess is not None:
            preprocessor = seeded_clone(self.preprocess, host_seed(self.key, number, 3))

        def rows(positions: np.ndarray, is_training: bool = False) -> Rows:
            x, y, weight = rows_at((self.rows.x, self.rows.y, self.rows.weight), positions)
            weight = weight if is_training else row_weights(weight)
            if preprocessor is not None:
                x = preprocessor.fit_transform(x, y) if is_training else preprocessor.transform(x)
                x = x.toarray() if sparse.issparse(x) else x
                x = check_features(network_of(self.recipe), x, positions, "x after preprocessing")
            return with_unit_mean_weight(replace(self.rows, x=x, y=y, weight=weight, count=np.int32(len(y))))

        train = rows(split.train, is_training=True)
        validation = rows(split.validation) if len(split.validation) else None
        test = pad_rows(rows(split.test), self.capacities[2]) if len(split.test) else None
        order_key = host_seed(self.key, number, 2).integers(2**32, size=2, dtype=np.uint32)
        data = padded_data(train, validation, order_key, self.capacities)
        held_out = {"test": test, "validation": data.validation}
        scored = {name: Scored(rows=own, terms=self.terms[name]) for name, own in held_out.items() if own is not None}
        return Fold(replace(data, metrics=self.metrics), scored, preprocessor)

    def fingerprint(self) -> Fingerprint:
        x: Any = self.rows.x
        if self.preprocess is not None:
            table = pd.DataFrame(x if x.ndim == 2 else np.reshape(x, (len(x), -1)))
            x = pd.util.hash_pandas_object(table, index=False)  # ty: ignore[not-callable]
        features = self.prepare(0).data.train.x
        return {
            "data": digest_of(x, self.rows.y, self.rows.weight, uint8_as=widened_type(network_of(self.recipe))),
            "key": digest_of(self.key),
            "folds": digest_of(self.splits),
            "preprocess": None if self.preprocess is None else [float(summarise(features.astype(np.float32)))],
        }
