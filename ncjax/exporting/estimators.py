"""An estimator as a graph. Its own code runs on tensors, from the encoder to the intervals."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ncjax.exporting.columns import column_input, table_values
from ncjax.exporting.graph import Graph
from ncjax.exporting.networks import members_in_graph
from ncjax.exporting.tensor import Tensor, as_tensor
from ncjax.runtime.messages import warn
from ncjax.tabular.columns.dates import AS_WRITTEN, OWN_OFFSETS
from ncjax.tabular.columns.encoder import Encoder
from ncjax.tabular.columns.schema import Feature
from ncjax.tabular.estimators.base import NCEstimator
from ncjax.tabular.estimators.classifier import NCClassifier
from ncjax.tabular.estimators.fold_model import FoldModel, mean_output
from ncjax.tabular.estimators.regressor import interval_levels


def _encoded(encoder: Encoder, values: Tensor) -> Any:
    """`encoder.transform(values)`."""
    x = np.hstack([part.astype(np.float32) for part in encoder.parts(values)])
    padding = np.zeros(encoder.width() - x.shape[1], np.float32)
    return np.hstack([x, np.ones_like(x[:, :1]) * padding]) if len(padding) else x


@mean_output.register(Tensor)
def _mean_output(values: Tensor, folds: Sequence[FoldModel]) -> Tensor:
    encoded = {encoder: _encoded(encoder, values) for encoder in dict.fromkeys(fold.encoder for fold in folds)}
    inputs = [encoded[fold.encoder] for fold in folds]
    outputs = []
    shares = []
    for setting in range(len(folds[0].models)):
        outputs += [f.mean(0) for f in members_in_graph([fold.models[setting] for fold in folds], inputs)]
        shares += [fold.shares[setting] / len(folds) for fold in folds]
    offset = np.mean([fold.offset for fold in folds], axis=0)
    return (np.stack(outputs) * np.array(shares)[:, None, None]).sum(0) + offset


def _labels(classifier: NCClassifier) -> np.ndarray:
    """The classes, in a type that ONNX has."""
    classes = np.array(classifier.classes_.tolist())
    if classes.dtype.kind not in "biufU" or classifier.classes_.dtype.kind in "mM":
        raise ValueError(f"export takes labels that are text, numbers or booleans; got {classifier.classes_[0]!r}")
    return classes


def estimator_outputs(estimator: Any, values: Any, coverage: float | None) -> dict[str, Any]:
    """A file's outputs by their names, from a table's floats."""
    if isinstance(estimator, NCClassifier):
        probabilities = estimator._predictions(values)
        return {"label": as_tensor(_labels(estimator))[probabilities.argmax(1)], "probabilities": probabilities}
    centre = estimator._centre(values)
    outputs = {"prediction": estimator._shaped(estimator._objective.unscored(centre))}
    if coverage is None:
        return outputs
    bounds = estimator._quantiles_around(centre, values, interval_levels(coverage))
    return outputs | {"lower": bounds[..., 0], "upper": bounds[..., 1]}


def _input_names(features: Sequence[Feature], outputs: Sequence[str]) -> list[str]:
    """The columns' names. In ONNX no input may have an output's name, or none."""
    taken = {"", *outputs, *(feature.name for feature in features)}
    names = []
    for feature in features:
        name = feature.name
        if name in ("", *outputs):
            while name in taken:
                name += "_given"
            warn(f"a file's input cannot be called {feature.name!r}, so that column's is {name!r}")
        names.append(name)
    return names


def _describe(feature: Feature) -> dict[str, str | None]:
    """What the writer of a scorer needs to know of a column."""
    kind = "number" if feature.from_numbers else feature.kind
    zone = None if feature.zone in (AS_WRITTEN, OWN_OFFSETS) else feature.zone
    return {"kind": kind, "zone": zone} if kind == "date" else {"kind": kind}


def estimator_graph(estimator: NCEstimator, coverage: float | None) -> Graph:
    """The graph from the raw columns to the predictions."""
    features = [feature for feature in estimator.features_ if feature.used]
    if not features:
        raise ValueError("this model uses no column, so a file would have no input")
    inputs = list(map(column_input, features))
    outputs = estimator_outputs(estimator, table_values(features, inputs), coverage)
    names = _input_names(features, list(outputs))
    notes: dict[str, Any] = {"columns": dict(zip(names, map(_describe, features), strict=True))}
    notes["targets"] = estimator.target_names_
    if isinstance(estimator, NCClassifier):
        notes["classes"] = _labels(estimator).tolist()
    if coverage is not None:
        notes["coverage"] = float(coverage)
    return Graph(dict(zip(names, inputs, strict=True)), outputs, notes)
