"""What a report can learn from an estimator's own held-out rows, straight after its fit."""

import copy
from typing import Any

import numpy as np

from ncjax.estimators.regressor import NCRegressor, interval_levels


def held_out(estimator: Any) -> tuple[np.ndarray, Any]:
    """The positions of the last fold's held-out rows, and the estimator with that fold's models alone."""
    rows, fold = estimator._last_fold
    alone = copy.copy(estimator)
    alone.folds_ = [fold]
    return rows, alone


def oof_intervals(estimator: NCRegressor, coverage: float) -> np.ndarray:
    """`predict_interval` for `oof_predictions_`. These rows set the intervals, so overall they cover by design."""
    return estimator._quantiles(estimator.oof_predictions_, estimator._oof_widths, interval_levels(coverage))
