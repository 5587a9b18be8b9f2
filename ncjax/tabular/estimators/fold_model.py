"""What an estimator keeps of a fold: its encoder, and an ensemble for each setting in the blend."""

import dataclasses
import functools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from ncjax.engines.predict import Predictor, predictor
from ncjax.networks.protocol import count_members
from ncjax.storage.arrays import require_shapes
from ncjax.storage.saved import Data, UserCode
from ncjax.tabular.columns.encoder import Encoder
from ncjax.tabular.columns.schema import Feature
from ncjax.training.model import Model

CHUNK_ROWS = 4096
CHUNK_OUTPUTS = 2**22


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


@functools.singledispatch
def mean_output(values: np.ndarray, folds: Sequence[FoldModel]) -> np.ndarray:
    """The mean of all the folds' members, `(rows, outputs)`.

    An export runs an estimator's own code on tensors in place of `values`. This is the one step that it replaces.
    """
    return np.concatenate([np.concatenate(parts).mean(0, dtype=float) for parts in fold_outputs(folds, values)])


def folds_to_data(folds: Sequence[FoldModel]) -> Data:
    """The folds' models, and their encoders. One that folds share is stored once."""
    encoders = list(dict.fromkeys(fold.encoder for fold in folds))
    features = encoders[0].features if encoders else ()
    return {
        "features": [dataclasses.asdict(feature) for feature in features],
        "encoders": [encoder.to_data() for encoder in encoders],
        "n_folds": len(folds),
        "folds": [
            {
                "encoder": encoders.index(fold.encoder),
                "shares": fold.shares,
                "offset": fold.offset,
                "models": [model._to_data() for model in fold.models],
            }
            for fold in folds
        ],
    }


def folds_from_data(data: Data, code: UserCode, n_outputs: int) -> list[FoldModel]:
    """The folds that `folds_to_data` described, each of which must give `n_outputs`."""
    features = tuple(Feature(**feature) for feature in data["features"])
    encoders = [Encoder.from_data(features, encoder) for encoder in data["encoders"]]
    if len(data["folds"]) != data["n_folds"]:
        raise LookupError(f"it has {len(data['folds'])} folds where {data['n_folds']} are needed")
    folds = []
    for fold in data["folds"]:
        encoder = encoders[fold["encoder"]]
        models = tuple(Model._from_data(model, code) for model in fold["models"])
        sizes = [(*model.input_shape, math.prod(model.output_shape)) for model in models]
        if set(sizes) != {(encoder.width(), n_outputs)}:
            raise LookupError(f"a fold's networks have the inputs and outputs {sizes}")
        require_shapes(shares=(fold["shares"], (len(models),)), offset=(fold["offset"], (n_outputs,)))
        folds.append(FoldModel(encoder=encoder, models=models, shares=tuple(fold["shares"]), offset=fold["offset"]))
    return folds
