"""What an estimator keeps of a fold: its encoder, and an ensemble for each setting in the blend."""

import functools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from ncjax.engines.predict import Predictor, predictor
from ncjax.estimators.encoder import Encoder
from ncjax.networks.protocol import count_members
from ncjax.training.model import Model

CHUNK_ROWS, CHUNK_OUTPUTS = 4096, 2**22


def chunks(model: Model, n_rows: int) -> Iterator[slice]:
    """Runs of rows whose members' outputs fit easily in memory."""
    size = max(1, min(CHUNK_ROWS, CHUNK_OUTPUTS // (count_members(model) * math.prod(model.output_shape))))
    return (slice(start, start + size) for start in range(0, n_rows, size))


@dataclass(frozen=True)
class FoldModel:
    """One fold's blend. Its member i is the `offset` plus each model's member i, by its share."""

    encoder: Encoder
    models: tuple[Model, ...]
    shares: tuple[float, ...]
    offset: np.ndarray  # (outputs,)

    @functools.cached_property
    def _predictors(self) -> list[Predictor]:
        return [predictor(model, steady=True) for model in self.models]

    def outputs(self, x: np.ndarray) -> np.ndarray:
        """`(members, rows, outputs)` for a chunk of encoded rows."""
        first, *others = (share * predict(x) for share, predict in zip(self.shares, self._predictors, strict=True))
        return sum(others, first) + self.offset.astype(first.dtype)


def fold_outputs(folds: Sequence[FoldModel], values: np.ndarray) -> Iterator[list[np.ndarray]]:
    """For each chunk of rows, every fold's `outputs`. Folds that share an encoder share its work."""
    for rows in chunks(folds[0].models[0], len(values)):
        encoded = {encoder: encoder.transform(values[rows]) for encoder in {fold.encoder for fold in folds}}
        yield [fold.outputs(encoded[fold.encoder]) for fold in folds]


def mean_output(folds: Sequence[FoldModel], values: np.ndarray) -> np.ndarray:
    """The mean of all the folds' members, `(rows, outputs)`."""
    return np.concatenate([np.concatenate(parts).mean(0, dtype=float) for parts in fold_outputs(folds, values)])
