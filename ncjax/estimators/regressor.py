"""The regressor, with conformal intervals."""

import functools
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.utils import Tags, check_array

from ncjax.diagnosis.result import Diagnosis, diagnose_outputs
from ncjax.estimators.base import Fitting, NCEstimator
from ncjax.estimators.blend import CONVEX
from ncjax.estimators.intervals import Intervals, fit_intervals
from ncjax.estimators.surprises import warn_of_wild_targets
from ncjax.estimators.targets import REGRESSION_LOSSES, Targets, number_targets, scored_values
from ncjax.networks.protocol import Member
from ncjax.theory.arrays import check_finite


def _as_numbers(y: Any) -> np.ndarray:
    try:
        y = y.astype("Float64").to_numpy(float, na_value=np.nan) if hasattr(y, "iloc") else y
    except (TypeError, ValueError) as error:
        raise ValueError(f"y must hold numbers; NCClassifier takes labels ({error})") from None
    y = check_array(y, dtype=float, ensure_2d=False, ensure_all_finite=False, input_name="y")
    check_finite("y", y)
    return y[:, 0] if y.shape[1:] == (1,) else y


def interval_levels(coverage: float) -> np.ndarray:
    """The two quantiles that leave equal tails outside `coverage`."""
    if not 0 < coverage < 1:
        raise ValueError(f"coverage must be between 0 and 1; got {coverage!r}")
    return np.array([1 - coverage, 1 + coverage]) / 2


class NCRegressor(RegressorMixin, NCEstimator):
    """An NC ensemble that tunes itself to a table, and gives one or more targets with conformal intervals.

    It takes numbers, text, categories, dates and missing values.

    Args:
        n_members: members in each ensemble.
        strength: Liu's λ from 0 to 1 for every setting, or "auto" to blend settings of different strengths.
        member: a `TabularMLP`, whose columns the fit describes; or an `MLP` or `from_flax(...)`, which gets scaled
            and one-hot columns. None lets each setting choose its `TabularMLP`.
        learning_rate: the peak of AdamW's schedule, which each setting scales a little.
        steps: updates in the longest settings, rounded to whole epochs. None sets them from the number of rows.
        cv: a number of folds, a scikit-learn splitter, or `(train, test)` pairs.
        keep: columns to use even if they look like ids or free text.
        random_state: fixes the folds and the initial weights.
        progress: whether to draw a progress bar when stderr is a terminal.
        refit: whether to train the blend again on every row, in place of the folds' models. None does so only if
            each fold holds out rows later than its training rows, as `TimeSeriesSplit` does.
        time_limit: seconds, within which the fit aims to end by shortening or leaving out settings.
        n_jobs: the most threads that train. None is one for each core.
        loss: "squared" for the mean; "absolute" for the median; "poisson" for the mean of counts or amounts, which
            is never negative; or "squared_log" for the geometric mean of skewed amounts above 0.

    Attributes:
        oof_predictions_: each training row's prediction from models that never saw it, or NaN if no fold held it out.
        cv_loss_: their mean loss.
        cv_terms_: that `loss`, the `member_loss`, and the `ambiguity` by which they differ.
        path_: those terms for each `strength`, with its `gain` in loss over the first row, the
            `gain_standard_error`, and its `share` of the blend.
        strength_: the λ with the largest share.
        features_: how each column was read: its `name` and `kind`.

    Examples:
        >>> import ncjax, numpy as np
        >>> x = np.random.default_rng(0).normal(size=(300, 2))
        >>> y = x[:, 0] * x[:, 1]
        >>> model = ncjax.NCRegressor(random_state=0).fit(x[:200], y[:200])
        >>> model.score(x[200:], y[200:]) > 0.9
        True
        >>> model.predict_quantiles(x[200:], [0.1, 0.5, 0.9]).shape
        (100, 3)
    """

    loss = loss_ = "squared"  # for the first release's pickles

    def __init__(
        self,
        *,
        n_members: int = 16,
        strength: float | str = "auto",
        member: Member | None = None,
        learning_rate: float = 0.03,
        steps: int | None = None,
        cv: Any = 5,
        keep: tuple[str, ...] = (),
        random_state: Any = None,
        progress: bool = False,
        refit: bool | None = None,
        time_limit: float | None = None,
        n_jobs: int | None = None,
        loss: str = "squared",
    ) -> None:
        super().__init__(
            n_members=n_members,
            strength=strength,
            member=member,
            learning_rate=learning_rate,
            steps=steps,
            cv=cv,
            keep=keep,
            random_state=random_state,
            progress=progress,
            refit=refit,
            time_limit=time_limit,
            n_jobs=n_jobs,
        )
        self.loss = loss

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        tags.target_tags.positive_only = self.loss in ("poisson", "squared_log")
        return tags

    @functools.cached_property
    def intervals_(self) -> Intervals:
        """A fit sets this. An estimator from format 1 has only its residuals' sizes, so one width for every row."""
        return Intervals(self.residuals_.reshape(len(self.residuals_), -1), is_signed=False)

    def _learn_targets(self, y: Any, is_counted: np.ndarray) -> Targets:
        y = _as_numbers(y)
        targets = number_targets(y.reshape(len(y), -1), self.loss, is_counted)
        if self.loss == "squared":
            warn_of_wild_targets(targets.values, is_counted)
        self.loss_, self.target_scale_ = self.loss, np.reshape(targets.scale, (2, *y.shape[1:]))
        return targets

    @property
    def _blend_total(self) -> tuple[float, float]:
        """Members that overfit a few rare counts predict nearly 0 elsewhere, so that blend may shrink to the mean."""
        return (0.01, 1.0) if self.loss_ == "poisson" else CONVEX

    def _shaped(self, outputs: np.ndarray) -> np.ndarray:
        """Without the last axis if `y` had none."""
        return outputs.reshape(*outputs.shape[:-1], *self.target_scale_.shape[1:])

    def _in_units(self, outputs: np.ndarray) -> np.ndarray:
        return self.target_scale_[0] + self.target_scale_[1] * self._shaped(outputs)

    def _as_predictions(self, outputs: np.ndarray) -> np.ndarray:
        return np.exp(outputs) if REGRESSION_LOSSES[self.loss_][1] else outputs

    def _calibrate(self, fitting: Fitting) -> np.ndarray:
        held, rows, counted = fitting.held, fitting.trainer.held_rows, fitting.held.weight > 0
        predictions = self._as_predictions(held.outputs[0])
        centre, y = scored_values(predictions[counted], self.loss_), held.targets[counted]
        folder = fitting.folder and fitting.folder / "widths"
        self.intervals_, widths = fit_intervals(
            self.features_,
            fitting.values,
            rows[counted],
            centre,
            y,
            held.part[counted],
            seed=fitting.trainer.seed,
            folder=folder,
        )
        if self.loss_ == "squared_log":  # a logarithm may be negative, whatever the training rows' were
            self.intervals_ = replace(self.intervals_, least=-np.inf)
        self.residuals_ = self._shaped(np.sort(np.abs(centre - y), axis=0))
        self._oof_widths = np.full((len(fitting.values), y.shape[1]), np.nan)
        self._oof_widths[rows[counted]] = widths
        return self._shaped(predictions)

    def _decompose(self, outputs: np.ndarray, y: Any) -> Diagnosis:
        objective, d = REGRESSION_LOSSES[self.loss_][0], scored_values(_as_numbers(y), self.loss_)
        return diagnose_outputs(outputs, d, objective.name, combiner=objective.combiner)

    def _centre(self, predictions: np.ndarray) -> np.ndarray:
        """`(rows, targets)`, on the scale of the residuals."""
        return scored_values(predictions.reshape(len(predictions), -1), self.loss_)

    def _quantiles(self, predictions: np.ndarray, widths: np.ndarray, levels: np.ndarray) -> np.ndarray:
        bounds = self.intervals_.bounds(self._centre(predictions), widths, levels)
        return (np.exp(bounds) if self.loss_ == "squared_log" else bounds).reshape(*predictions.shape, len(levels))

    def predict(self, X: Any) -> np.ndarray:
        """Predict from the mean output of all the members.

        Args:
            X: `(rows, columns)`. A frame's columns are found by name.

        Returns:
            `(rows,)`, or `(rows, targets)` for several.
        """
        return self._as_predictions(self._ensemble_output(self._values(X)))

    def predict_quantiles(self, X: Any, quantiles: Any = (0.1, 0.5, 0.9)) -> np.ndarray:
        r"""Give the values below which these shares of new rows' targets should fall.

        $$q_\alpha(x) = f(x) + w(x)\, s_\alpha$$

        Here $f$ is the prediction, $w$ is the width that a small ensemble predicts for the row, and $s_\alpha$ is the
        conformal $\alpha$ quantile of the out-of-fold residuals over their own widths (Lei et al. 2018). If no
        training target was negative, no quantile is.

        Args:
            X: `(rows, columns)`. A frame's columns are found by name.
            quantiles: a list of shares between 0 and 1.

        Returns:
            `(rows, quantiles)`, or `(rows, targets, quantiles)` for several targets.
        """
        levels = np.asarray(quantiles, float)
        if levels.ndim != 1 or not len(levels) or not ((levels > 0) & (levels < 1)).all():
            raise ValueError(f"quantiles must be a list of numbers between 0 and 1; got {quantiles!r}")
        values = self._values(X)
        predictions = self._as_predictions(self._ensemble_output(values))
        return self._quantiles(predictions, self.intervals_.width(values, self._centre(predictions)), levels)

    def predict_interval(self, X: Any, coverage: float = 0.9) -> np.ndarray:
        """Give bounds that hold about `coverage` of new rows: the `predict_quantiles` that leave equal tails.

        Args:
            X: `(rows, columns)`. A frame's columns are found by name.
            coverage: a share between 0 and 1.

        Returns:
            The lower and upper bounds, `(rows, 2)`, or `(rows, targets, 2)` for several targets.
        """
        return self.predict_quantiles(X, interval_levels(coverage))
