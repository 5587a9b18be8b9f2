"""The regressor, with prediction intervals."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.utils import Tags, check_array

from ncjax.networks.protocol import Member
from ncjax.storage.arrays import require_shapes
from ncjax.storage.saved import Data, UserCode
from ncjax.studies.diagnosis.result import Diagnosis, diagnose_outputs
from ncjax.tabular.columns.encoder import robust_scale
from ncjax.tabular.columns.surprises import warn_of_wild_targets
from ncjax.tabular.estimators import trends
from ncjax.tabular.estimators.base import NCEstimator
from ncjax.tabular.estimators.blend import Blend
from ncjax.tabular.estimators.intervals import HeldRows, IdIntervals, Intervals, all_bounds
from ncjax.tabular.estimators.new_rows import LATER_DATES, Check, TrainingTable
from ncjax.tabular.estimators.plan import Plan
from ncjax.tabular.estimators.stages import Stages
from ncjax.tabular.estimators.targets import REGRESSION, Objective, Targets, number_targets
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
    """An NC ensemble that tunes itself to a table, and gives one or more targets with prediction intervals.

    It takes numbers, text, categories, dates and missing values.

    Args:
        n_members: members in each ensemble.
        strength: Liu's λ from 0 to 1 for every setting, or "auto" to blend settings of different strengths.
        member: a `TabularMLP`, whose columns the fit describes; or an `MLP` or `from_flax(...)`, which gets scaled
            and one-hot columns. None blends networks with forests.
        learning_rate: the peak of AdamW's schedule, which each setting multiplies by a factor of its own.
        steps: updates in the longest settings, rounded to whole epochs. None sets them from the table's size. Fewer
            than 1,000, or than a large table's default, also mean fewer trees.
        cv: a number of folds, a scikit-learn splitter, or `(train, test)` pairs.
        keep: columns to use as they are, even if they look like ids or free text, or have stray dates.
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
        cv_terms_: that `loss`, which is the `member_loss` less the `ambiguity` plus a `remainder`, as in `decompose`.
        path_: those terms for each `kind` of member and `strength`, with its `gain` in loss over the first row, the
            `gain_standard_error`, and its `share` of the blend.
        strength_: the λ whose settings have the largest share between them.
        new_rows_: the `loss` to expect on each `kind` of new row, "later dates" or "new ids", in each `column`.
        features_: how each column was read: its `name` and `kind`.
        target_names_, baselines_, background_: what `ncjax.evaluate` and `explain` know of the training table.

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

    _PLAIN_ATTRIBUTES = (*NCEstimator._PLAIN_ATTRIBUTES, "loss_", "target_scale_", "least_")
    _OTHER_ATTRIBUTES = (*NCEstimator._OTHER_ATTRIBUTES, "intervals_", "trends_", "id_intervals_", "_oof_spreads")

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
        tags.target_tags.positive_only = any(
            self.loss == name for name, objective in REGRESSION.items() if objective.needs_positive
        )
        return tags

    @property
    def _objective(self) -> Objective:
        """The loss that it was trained on."""
        return REGRESSION[self.loss_]

    def _learn_targets(self, y: Any, weight: np.ndarray) -> Targets:
        if self.loss not in list(REGRESSION):
            raise ValueError(f"loss must be one of {list(REGRESSION)}; got {self.loss!r}")
        self.loss_ = self.loss
        y = _as_numbers(y)
        targets = number_targets(y.reshape(len(y), -1), self._objective, weight)
        warn_of_wild_targets(y.reshape(len(y), -1), weight > 0, only_repeated=not self._objective.follows_outliers)
        return targets

    def _shaped(self, outputs: np.ndarray) -> np.ndarray:
        """Outputs as the user gets them: with no axis for a single target."""
        return outputs[..., 0] if outputs.shape[-1] == 1 else outputs

    def _outputs(self, values: np.ndarray, *, of_members: bool = False) -> np.ndarray:
        outputs = super()._outputs(trends.levelled(self.trends_, values), of_members=of_members)
        outputs = self.target_scale_[0] + self.target_scale_[1] * (outputs + trends.rise(self.trends_, values))
        return self._shaped(outputs) if of_members else outputs

    def _centre(self, values: np.ndarray) -> np.ndarray:
        """The predictions `(rows, targets)`, on the scale on which the loss takes the targets."""
        return self._objective.loss.inverse_link(self._outputs(values))

    @property
    def _n_outputs(self) -> int:
        return self.target_scale_.shape[-1]

    @property
    def _spread(self) -> np.ndarray:
        """`(targets,)`: each target's standard deviation in training, about."""
        if not self.baselines_:  # the first release kept none, and so the scale of the outputs stands in
            ends = self._objective.unscored(self._objective.loss.inverse_link(self.target_scale_.cumsum(0)))
            return ends[1] - ends[0]
        quantiles = np.array([baseline["quantiles"] for baseline in self.baselines_])
        return robust_scale(quantiles.T)[1]

    @property
    def _effect_units(self) -> np.ndarray:
        return self._n_outputs * self._spread

    def _learn_scale(self, plan: Plan, blend: Blend) -> None:
        assert plan.scale is not None
        self.target_scale_ = plan.scale
        least_targets = plan.targets.values[plan.problem.weight > 0].min(0)
        is_never_negative = (least_targets >= 0) & (not self._objective.on_logs)
        self.least_ = np.where(is_never_negative, 0, -np.inf)

    def _held_out_centre(self, blend: Blend) -> np.ndarray:
        """What `_centre` is for new rows, for those that the folds held out."""
        blended = blend.cross_fitted
        return self._objective.loss.inverse_link(blended.targets.in_units(blended.outputs[0]))

    def _held_out_predictions(self, blend: Blend) -> np.ndarray:
        return self._shaped(self._objective.unscored(self._held_out_centre(blend)))

    def _fit_intervals(self, stages: Stages, plan: Plan, held_rows: np.ndarray, blend: Blend) -> None:
        blended = blend.cross_fitted
        counted = np.flatnonzero(blended.weight)
        rows = HeldRows(
            features=plan.features,
            values=plan.values[held_rows[counted]],
            centre=self._held_out_centre(blend)[counted],
            targets=blended.targets.at(counted),
            weight=blended.weight[counted],
            part=blended.part[counted],
            seed=plan.problem.seed,
        )
        fitted = stages.intervals(rows)
        self.intervals_ = fitted.intervals
        self._oof_spreads = (held_rows[counted], rows.centre, fitted.spreads)

    def _fit_id_intervals(self, stages: Stages, table: TrainingTable, check: Check) -> IdIntervals:
        """The intervals that the errors on new ids give."""
        new = [trial.new for trial in check.trials]
        positions = np.concatenate([part.rows for part in new])
        outputs = np.concatenate([part.outputs for part in new])
        rows = HeldRows(
            features=table.features,
            values=table.values[positions],
            centre=self._objective.loss.inverse_link(table.targets.in_units(outputs)),
            targets=table.targets.at(positions),
            weight=table.weight[positions],
            part=np.repeat(np.arange(len(new)), [len(part.rows) for part in new]),
            seed=table.seed,
        )
        fitted = stages.intervals(rows, name=f"intervals-of-ids-{check.slot}")
        seen = np.unique(table.values[table.weight > 0, check.slot])
        return IdIntervals(slot=check.slot, seen=seen, intervals=fitted.intervals)

    def _learn_from_checks(self, stages: Stages, table: TrainingTable, checks: list[Check]) -> list[Check]:
        found_trends = []
        id_intervals = []
        corrected = []
        for check in checks:
            if check.kind == LATER_DATES:
                found, check = trends.fit_trend(table, check)
                found_trends.append(found)
            else:
                id_intervals.append(self._fit_id_intervals(stages, table, check))
            corrected.append(check)
        self.trends_ = tuple(found_trends)
        self.id_intervals_ = tuple(id_intervals)
        return corrected

    def _values(self, x: Any) -> np.ndarray:
        values = super()._values(x)
        trends.warn_of_remote_dates(self.trends_, self.features_, values)
        return values

    def _time_slots(self) -> list[int]:
        return [found.slot for found in self.trends_]

    def _decompose(self, outputs: np.ndarray, y: Any) -> Diagnosis:
        objective = self._objective
        return diagnose_outputs(outputs, objective.scored(_as_numbers(y)), objective.loss, combiner=objective.combiner)

    def _bounds(
        self, intervals: Sequence[Intervals], values: np.ndarray, centre: np.ndarray, levels: np.ndarray
    ) -> np.ndarray:
        """`(rows, targets, levels)`, on the scale of `centre`."""
        spreads = [part.spread(np.hstack([values, centre])) for part in intervals]
        return all_bounds(intervals, spreads, centre, levels)

    def _quantiles(self, bounds: np.ndarray) -> np.ndarray:
        """The bounds as the user gets them."""
        bounds = self._objective.unscored(np.maximum(bounds, self.least_[:, None]))
        return bounds[:, 0] if bounds.shape[1] == 1 else bounds

    def _quantiles_around(self, centre: np.ndarray, values: np.ndarray, levels: np.ndarray) -> np.ndarray:
        """`predict_quantiles`, for rows whose `_centre` is known."""
        bounds = self._bounds(self.intervals_, values, centre, levels)
        is_known = np.True_
        for ids in self.id_intervals_:
            is_new = ids.is_new(values)[:, None, None]
            if isinstance(is_new, np.ndarray) and not is_new.any():  # an export cannot know
                continue
            if_new = self._bounds(ids.intervals, values, centre, levels)
            # A row that is new in several columns takes the furthest of their bounds.
            furthest = np.where(levels < 0.5, np.minimum(bounds, if_new), np.maximum(bounds, if_new))
            bounds = np.where(is_new, np.where(is_known, if_new, furthest), bounds)
            is_known = is_known & ~is_new
        return self._quantiles(bounds + trends.widening(self.trends_, values, levels))

    def _to_data(self) -> Data:
        return super()._to_data() | {
            "intervals": [part.to_data() for part in self.intervals_],
            "trends": [vars(found) for found in self.trends_],
            "id_intervals": [ids.to_data() for ids in self.id_intervals_],
        }

    def _restore_fitted(self, data: Data, code: UserCode) -> None:
        super()._restore_fitted(data, code)
        self.intervals_ = tuple(map(Intervals.from_data, data["intervals"]))
        self.trends_ = tuple(trends.Trend(**found) for found in data["trends"])
        self.id_intervals_ = tuple(map(IdIntervals.from_data, data["id_intervals"]))

        n_targets = self._n_outputs
        require_shapes(scale=(self.target_scale_, (2, n_targets)), least=(self.least_, (n_targets,)))
        for intervals in (self.intervals_, *(ids.intervals for ids in self.id_intervals_)):
            if sorted(target for part in intervals for target in part.targets) != list(range(n_targets)):
                raise LookupError("its intervals are not those of its targets")
        for found in self.trends_:
            require_shapes(slope=(found.slope, (n_targets,)), widening=(found.widening, (n_targets,)))

    def predict(self, X: Any) -> np.ndarray:
        """Predict from the mean output of all the members.

        Args:
            X: `(rows, columns)`, or a dict or a list of dicts. Their keys, like a frame's columns, are found by name.

        Returns:
            `(rows,)`, or `(rows, targets)` for several.
        """
        return self._shaped(self._predictions(self._values(X)))

    def predict_quantiles(self, X: Any, quantiles: Any = (0.1, 0.5, 0.9)) -> np.ndarray:
        r"""Give the values below which these shares of new rows' targets should fall.

        $$q_\alpha(x) = f(x) + w(x)\, s_\alpha$$

        Here $f$ is the prediction, $w$ is the width that a small ensemble predicts for the row, and $s_\alpha$ is the
        weighted $\alpha$ quantile of the out-of-fold errors over their own widths (after Lei et al. 2018). That carries
        no guarantee of coverage. Past the last training date the quantiles spread, by errors that were measured
        forward in time. A row with a new id gets those of folds that held whole ids out. If no training target
        was negative, no quantile is.

        Args:
            X: `(rows, columns)`, or a dict or a list of dicts. Their keys, like a frame's columns, are found by name.
            quantiles: a list of shares between 0 and 1.

        Returns:
            `(rows, quantiles)`, or `(rows, targets, quantiles)` for several targets.
        """
        levels = np.asarray(quantiles, float)
        if levels.ndim != 1 or not len(levels) or not ((levels > 0) & (levels < 1)).all():
            raise ValueError(f"quantiles must be a list of numbers between 0 and 1; got {quantiles!r}")
        values = self._values(X)
        return self._quantiles_around(self._centre(values), values, levels)

    def predict_interval(self, X: Any, coverage: float = 0.9) -> np.ndarray:
        """Give bounds that hold about `coverage` of new rows: the `predict_quantiles` that leave equal tails.

        Args:
            X: `(rows, columns)`, or a dict or a list of dicts. Their keys, like a frame's columns, are found by name.
            coverage: a share between 0 and 1.

        Returns:
            The lower and upper bounds, `(rows, 2)`, or `(rows, targets, 2)` for several targets.
        """
        return self.predict_quantiles(X, interval_levels(coverage))
