"""An estimator as a graph. Its own code runs on tensors, from the encoder to the intervals."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from ncjax.exporting.check import N_ROWS, TOLERANCE, Expected, Trial
from ncjax.exporting.columns import column_input, table_values, takes_text
from ncjax.exporting.graph import Graph
from ncjax.exporting.networks import members_in_graph
from ncjax.exporting.tensor import Tensor, as_tensor
from ncjax.runtime.messages import warn
from ncjax.tabular.columns.dates import AS_WRITTEN, DAY, OWN_OFFSETS, as_clocks, as_unix_seconds
from ncjax.tabular.columns.encoder import Encoder
from ncjax.tabular.columns.schema import Feature, first_slots, slots
from ncjax.tabular.columns.values import as_floats
from ncjax.tabular.estimators.base import NCEstimator
from ncjax.tabular.estimators.classifier import NCClassifier
from ncjax.tabular.estimators.fold_model import FoldModel, mean_output
from ncjax.tabular.estimators.regressor import NCRegressor, interval_levels

UNUSUAL = 0.1  # the share of the made-up cells that are blank, and also of those that are far out or unseen
# Beside a spike, a bound jumps from one training error to the next as a row's chance of the spike changes. Rounding
# takes a rare row over such a step.
JUMPS = 0.02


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


def _outputs(estimator: Any, values: Any, coverage: float | None) -> dict[str, Any]:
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
    outputs = _outputs(estimator, table_values(features, inputs), coverage)
    names = _input_names(features, list(outputs))
    notes: dict[str, Any] = {"columns": dict(zip(names, map(_describe, features), strict=True))}
    notes["targets"] = estimator.target_names_
    if isinstance(estimator, NCClassifier):
        notes["classes"] = _labels(estimator).tolist()
    if coverage is not None:
        notes["coverage"] = float(coverage)
    return Graph(dict(zip(names, inputs, strict=True)), outputs, notes)


@np.errstate(over="ignore", invalid="ignore")  # a column may hold the largest float
def _made_up_column(feature: Feature, typical: np.ndarray | None, rng: np.random.Generator) -> pd.Series:
    """Values like a column's in training, with some that are blank, and some that training never had."""
    is_new = rng.random(N_ROWS) < UNUSUAL
    if takes_text(feature):
        values = np.where(is_new, "an unseen category", rng.choice(np.array(feature.categories, object), N_ROWS))
    elif feature.from_numbers:
        values = rng.choice(np.array(feature.categories, float), N_ROWS) + 0.5 * is_new
    else:
        assert typical is not None
        values = np.nan_to_num(rng.choice(typical, N_ROWS) + is_new * rng.normal(size=N_ROWS) * np.ptp(typical / 2))
    if feature.kind == "date":
        values = as_clocks(np.clip(values, -(2**53) / DAY / 1e6, 2**53 / DAY / 1e6))
    is_blank = (rng.random(N_ROWS) < UNUSUAL) & ("" not in feature.categories)
    return pd.Series(values).mask(is_blank)


@np.errstate(over="ignore")
def _typical_numbers(estimator: NCEstimator) -> dict[int, np.ndarray]:
    """Some values for each slot of numbers, from the encoder, as the models of the first releases keep no others."""
    encoder = estimator.folds_[0].encoder
    numeric = [i for i, slot in enumerate(slots(encoder.features)) if not slot.n_categories]
    centres, spreads, *_ = encoder.statistics_
    typical = dict(enumerate(centres[:, None] + spreads[:, None] * np.linspace(-1.5, 1.5, N_ROWS)))
    typical |= {i: grid for i, (grid, _) in encoder.normal_scores_}
    return {slot: typical[i] for i, slot in enumerate(numeric)}


def _as_input(feature: Feature, column: pd.Series) -> np.ndarray:
    if takes_text(feature):
        return column.fillna("").to_numpy(object)[:, None]
    return (as_unix_seconds(column.to_numpy("M8[us]")) if feature.kind == "date" else column.to_numpy(float))[:, None]


def _expected_of_regressor(regressor: NCRegressor, values: np.ndarray, coverage: float | None) -> dict[str, Expected]:
    intervals = [*regressor.intervals_, *(part for ids in regressor.id_intervals_ for part in ids.intervals)]
    can_jump = any(part.chances for part in intervals)
    expected = {}
    for name, output in _outputs(regressor, values, coverage).items():
        # Under a logarithm, rounding grows with the prediction.
        margin = TOLERANCE * (regressor._spread + np.abs(output - np.median(output, axis=0)))
        expected[name] = Expected(output, margin, excused=JUMPS if can_jump and name != "prediction" else 0.0)
    return expected


def estimator_trial(estimator: Any, names: Sequence[str], coverage: float | None, rng: np.random.Generator) -> Trial:
    """Made-up rows for the inputs of these names, and what the estimator gives for them."""
    typical = _typical_numbers(estimator)
    used = first_slots(estimator.features_)
    table = pd.DataFrame({feature.name: _made_up_column(feature, typical.get(slot), rng) for feature, slot in used})
    inputs = {name: _as_input(feature, table[feature.name]) for name, (feature, _) in zip(names, used, strict=True)}
    values = as_floats(estimator.features_, table, by_name=True)
    if isinstance(estimator, NCRegressor):
        return Trial(inputs, _expected_of_regressor(estimator, values, coverage))
    return Trial(inputs, {"probabilities": Expected(estimator._predictions(values), TOLERANCE)})
