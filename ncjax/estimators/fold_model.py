"""What an estimator keeps of a fold: its encoder, and an ensemble for each setting in the blend."""

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, fields
from typing import Any

import jax
import numpy as np

from ncjax.engines.native import native_outputs
from ncjax.estimators.encoder import Encoder
from ncjax.networks.protocol import count_members
from ncjax.networks.tabular import TabularMLP
from ncjax.training.model import Model
from ncjax.training.predict import member_outputs

CHUNK_ROWS, CHUNK_OUTPUTS = 4096, 2**22
FEW_ROWS = 256

Predictor = Callable[[np.ndarray], np.ndarray]  # from encoded rows to (members, rows, outputs)


def chunks(model: Model, n_rows: int) -> Iterator[slice]:
    size = _chunk_rows(model)
    return (slice(start, start + size) for start in range(0, n_rows, size))


def _chunk_rows(model: Model) -> int:
    return max(1, min(CHUNK_ROWS, CHUNK_OUTPUTS // (count_members(model) * math.prod(model.output_shape))))


def predictor(model: Model) -> Predictor:
    """For one of the `chunks`. A row's outputs do not depend on the rows around it."""

    def with_jax(x: np.ndarray) -> np.ndarray:
        size = FEW_ROWS if len(x) <= FEW_ROWS else _chunk_rows(model)  # two sizes, so that it compiles at most twice
        with jax.enable_x64(True):
            f = np.asarray(member_outputs(model, np.pad(x.astype(float), [(0, size - len(x)), (0, 0)])))
        return f.reshape(len(f), size, -1)[:, : len(x)]

    return (type(model.member) is TabularMLP and native_outputs(model)) or with_jax


@dataclass(frozen=True)
class FoldModel:
    """Its member i is the sum of each model's member i, by the `shares`. So the members' mean is the blend."""

    encoder: Encoder
    models: tuple[Model, ...]
    shares: tuple[float, ...] = (1.0,)

    @functools.cached_property
    def _predictors(self) -> list[Predictor]:
        return [predictor(model) for model in self.models]

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        is_first_release = "scaler" in state
        vars(self).update({"encoder": state["scaler"], "models": (state["model"],)} if is_first_release else state)

    def outputs(self, x: np.ndarray) -> np.ndarray:
        """`(members, rows, outputs)` for a chunk of encoded rows."""
        first, *others = (share * predict(x) for share, predict in zip(self.shares, self._predictors, strict=True))
        return sum(others, first)


def fold_outputs(folds: Sequence[FoldModel], values: np.ndarray) -> Iterator[list[np.ndarray]]:
    """For each chunk of rows, every fold's `outputs`. Folds that share an encoder share its work."""
    for rows in chunks(folds[0].models[0], len(values)):
        encoded = {encoder: encoder.transform(values[rows]) for encoder in {fold.encoder for fold in folds}}
        yield [fold.outputs(encoded[fold.encoder]) for fold in folds]


def mean_output(folds: Sequence[FoldModel], values: np.ndarray) -> np.ndarray:
    """`(rows, outputs)`."""
    return np.concatenate([np.concatenate(parts).mean(0, dtype=float) for parts in fold_outputs(folds, values)])
