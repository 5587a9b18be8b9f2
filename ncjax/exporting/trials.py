"""Made-up rows to check a file on, and what the model itself gives for them."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
import pandas as pd

from ncjax.engines.predict import member_outputs, predict
from ncjax.exporting.check import Expected, Trial
from ncjax.exporting.columns import takes_text
from ncjax.exporting.estimators import estimator_outputs
from ncjax.networks.forest import Forest
from ncjax.networks.protocol import code_columns
from ncjax.tabular.columns.dates import DAY, as_clocks, as_unix_seconds
from ncjax.tabular.columns.schema import Feature, first_slots, slots
from ncjax.tabular.columns.values import as_floats
from ncjax.tabular.estimators.base import NCEstimator
from ncjax.tabular.estimators.regressor import NCRegressor
from ncjax.training.ensemble import network_of
from ncjax.training.model import Model

N_ROWS = 256  # that are made up
TOLERANCE = 1e-4  # of a probability, or of the target's spread
ROUNDING = 2e-6  # of the largest output: what float32 may lose on the way
UNUSUAL = 0.1  # the share of the made-up cells that are blank, and also of those that are far out or unseen
# Beside a spike, a bound jumps from one training error to the next as a row's chance of the spike changes. Rounding
# takes a rare row over such a step.
JUMPS = 0.02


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
    for name, output in estimator_outputs(regressor, values, coverage).items():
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


def _rows_at_thresholds(model: Model, rng: np.random.Generator) -> np.ndarray:
    """Rows whose values are a forest's own thresholds, or the next float above one, or missing."""
    splits = jax.device_get(model.member_state)
    is_finite = np.isfinite(splits["threshold"])
    columns = splits["column"][is_finite]
    thresholds = splits["threshold"][is_finite]
    x = np.stack([rng.choice(np.append(thresholds[columns == i], [0]), N_ROWS) for i in range(model.input_shape[0])], 1)
    x = x.astype(np.float32)
    x = np.where(rng.random(x.shape) < 0.5, x, np.nextafter(x, np.float32(np.inf)))
    x = np.where(np.abs(x) < np.finfo(np.float32).tiny, 0, x)  # JAX takes the next float above 0 for 0
    return np.where(rng.random(x.shape) < 0.05, np.nan, x)


def model_trial(model: Model, rng: np.random.Generator) -> Trial:
    """Made-up rows, and what `predict` gives for them."""
    if type(model.network) is Forest:
        x = _rows_at_thresholds(model, rng)
    else:
        x = rng.normal(size=(N_ROWS, *model.input_shape)).astype(np.float32)
        x[:, list(code_columns(network_of(model)))] = rng.integers(-1, 4, (N_ROWS, 1))
    expected = np.asarray(predict(model, x), float)
    largest = max(np.abs(expected).max(), np.abs(member_outputs(model, x)).max())
    margin = TOLERANCE * expected.std() + ROUNDING * largest
    return Trial({"x": x.astype(float)}, {"prediction": Expected(expected, margin)})
