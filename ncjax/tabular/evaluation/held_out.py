"""What a report can learn from an estimator's own held-out rows, straight after its fit."""

from typing import Any

import numpy as np

from ncjax.tabular.estimators.intervals import all_bounds
from ncjax.tabular.estimators.regressor import NCRegressor, interval_levels


def held_out(estimator: Any) -> tuple[np.ndarray, Any]:
    """The positions of the last fold's held-out rows, and the estimator with that fold's models alone."""
    rows, fold = estimator._last_fold
    alone = object.__new__(type(estimator))  # `copy.copy` would go by way of the saved format
    vars(alone).update(vars(estimator), folds_=[fold])
    return rows, alone


def oof_intervals(estimator: NCRegressor, coverage: float) -> np.ndarray:
    """`predict_interval` for `oof_predictions_`. These rows set the intervals, so overall they cover by design."""
    rows, centre, spreads = estimator._oof_spreads
    bounds = np.full((*estimator.oof_predictions_.shape, 2), np.nan)
    bounds[rows] = estimator._quantiles(all_bounds(estimator.intervals_, spreads, centre, interval_levels(coverage)))
    return bounds
