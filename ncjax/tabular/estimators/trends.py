"""What happens past the last training date, from the trials that train on earlier rows and predict later ones.

Shuffled folds only show how well a model fills in between dates. Past the last date its predictions level off, and
the target may go on moving. The forward errors say by how much to widen the bounds, and whether a trend continues.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import optimize, special

from ncjax.runtime.messages import warn
from ncjax.tabular.columns.dates import as_clocks
from ncjax.tabular.columns.schema import Feature, first_slots
from ncjax.tabular.columns.stray_dates import REMOTE, WITH_FEW_DATES
from ncjax.tabular.estimators.new_rows import Check, RowOutputs, TrainingTable, Trial
from ncjax.tabular.estimators.targets import Targets

COVERAGE = 0.9  # of the forward errors that the widening takes in
FEW_CHECKS = 1.43  # widens the bounds for having only three trials: Student's t for three, over the normal quantile
HELPS = 0.9  # a trend continues if it brings the forward loss below this share
MOST_WINDOWS = 7  # a trend goes on for about as long as the training times did, and then levels off


@dataclass(frozen=True)
class Trend:
    """How the targets move beyond one column's training times. Distances are in `window`s."""

    slot: int
    first: float
    last: float
    window: float
    slope: np.ndarray  # (targets,): of the networks' outputs after the last time; 0 where no trend continues
    widening: np.ndarray  # (targets,): of the `COVERAGE` bounds, for each unit of `_growth`

    def distance(self, values: np.ndarray) -> np.ndarray:
        """How far each row lies after the last time, or if negative before the first."""
        times = values[:, self.slot]
        return np.nan_to_num(times - np.clip(times, self.first, self.last)) / self.window


def warn_of_remote_dates(trends: Sequence[Trend], features: tuple[Feature, ...], values: np.ndarray) -> None:
    """Warn of a date such as 9999-12-31, for which the bounds would be wide beyond use."""
    dates = {slot: feature.name for feature, slot in first_slots(features) if feature.kind == "date"}
    for trend in trends:
        reach = max(REMOTE * (trend.last - trend.first), WITH_FEW_DATES)
        is_remote = np.abs(trend.distance(values)) * trend.window > reach
        if trend.slot in dates and is_remote.any():
            row = int(np.argmax(is_remote))
            warn(
                f"column {dates[trend.slot]!r} has {as_clocks(values[row, trend.slot]).astype('M8[D]')} at row {row} "
                "(counting from 0), far from the training dates. If it stands for no date, leave it blank"
            )


def _growth(distance: np.ndarray) -> np.ndarray:
    """How errors grow with distance: at first as a random walk's do, and then as those of a wrong slope."""
    return np.sqrt(np.abs(distance) + np.square(distance))[:, None]


def _rise(distance: np.ndarray, slope: np.ndarray) -> np.ndarray:
    return np.clip(distance, 0, MOST_WINDOWS)[:, None] * slope


def levelled(trends: Sequence[Trend], values: np.ndarray) -> np.ndarray:
    """The rows with their times held within the training times, so that no member extrapolates by itself."""
    if not trends:
        return values
    firsts = np.full(values.shape[1], -np.inf)
    lasts = np.full(values.shape[1], np.inf)
    for trend in trends:
        firsts[trend.slot] = trend.first
        lasts[trend.slot] = trend.last
    return np.clip(values, firsts, lasts)


def rise(trends: Sequence[Trend], values: np.ndarray) -> np.ndarray | float:
    """What the trends add to the networks' outputs, `(rows, targets)`. Two dates that move together count once."""
    if not trends:
        return 0.0
    rises = np.stack([_rise(trend.distance(values), trend.slope) for trend in trends])
    return np.take_along_axis(rises, np.argmax(np.abs(rises), axis=0)[None], 0)[0]


def widening(trends: Sequence[Trend], values: np.ndarray, levels: np.ndarray) -> np.ndarray | float:
    """What to add to the bounds at these levels, `(rows, targets, levels)`."""
    if not trends:
        return 0.0
    most = np.max(np.stack([_growth(trend.distance(values)) * trend.widening for trend in trends]), axis=0)
    return most[..., None] * special.ndtri(levels) / special.ndtri((1 + COVERAGE) / 2)


class Forward(NamedTuple):
    """The rows after one cut, and what a model of the rows before it made of them."""

    distance: np.ndarray
    outputs: np.ndarray
    targets: Targets
    weight: np.ndarray
    usual_error: np.ndarray  # the `COVERAGE` quantile of that model's errors before the cut

    def loss(self, slope: np.ndarray) -> np.ndarray:
        """Each target's mean loss, with this trend."""
        losses = self.targets.objective.loss.value(self.outputs + _rise(self.distance, slope), self.targets.scaled())
        return np.average(losses, axis=0, weights=self.weight)

    def slope(self) -> np.ndarray:
        """The slope of the line that best corrects the outputs, in the first window after the cut."""
        near = self.distance <= max(1, self.distance.min())
        objective = self.targets.objective
        targets = self.targets.scaled()[near]
        design = np.column_stack([self.distance[near], np.ones(near.sum())])
        share = self.weight[near]
        design = design[:, : 1 + (np.ptp(design[:, 0]) > 0)]
        share = share / share.sum()

        def loss_and_gradient(line: np.ndarray) -> tuple[float, np.ndarray]:
            outputs = self.outputs[near] + design @ line.reshape(design.shape[1], -1)
            gradient = design.T @ (share[:, None] * objective.gradient(outputs, targets))
            return share @ objective.value(outputs, targets), gradient.ravel()

        start = np.zeros(design.shape[1] * targets.shape[1])
        line = optimize.minimize(loss_and_gradient, start, jac=True, bounds=[(-5, 5)] * len(start)).x
        return line[: targets.shape[1]]

    def widening(self, slope: np.ndarray) -> np.ndarray:
        """The least widening with which the bounds would have covered these rows."""
        errors = _errors(self.targets, self.outputs + _rise(self.distance, slope))
        return _upper(np.maximum(errors - self.usual_error, 0) / _growth(self.distance), self.weight)


def _errors(targets: Targets, outputs: np.ndarray) -> np.ndarray:
    return np.abs(targets.values - targets.objective.loss.inverse_link(targets.in_units(outputs)))


def _upper(values: np.ndarray, weight: np.ndarray) -> np.ndarray:
    return np.quantile(values, COVERAGE, axis=0, weights=weight, method="inverted_cdf")


def _forward(table: TrainingTable, trial: Trial, distance: np.ndarray) -> Forward:
    new, old = trial
    usual_error = _upper(_errors(table.targets.at(old.rows), old.outputs), table.weight[old.rows])
    return Forward(
        distance=distance,
        outputs=new.outputs,
        targets=table.targets.at(new.rows),
        weight=table.weight[new.rows],
        usual_error=usual_error,
    )


def fit_trend(table: TrainingTable, check: Check) -> tuple[Trend, Check]:
    """One column's trend, and its check with the outputs that such a trend would have given at each cut."""
    times = table.values[:, check.slot]
    cuts = [check.seen[np.searchsorted(check.seen, times[trial.new.rows].min()) - 1] for trial in check.trials]
    window = float(np.median(np.diff([*cuts, check.seen[-1]])))
    forwards = [
        _forward(table, trial, (times[trial.new.rows] - cut) / window)
        for trial, cut in zip(check.trials, cuts, strict=True)
    ]
    # Each trial after the first tries the slope that was known at its cut: that of the window before.
    *known, latest = (forward.slope() for forward in forwards)
    tried = list(zip(forwards[1:], known, strict=True))
    with_trend = np.array([forward.loss(slope) for forward, slope in tried])
    level = np.array([forward.loss(0 * slope) for forward, slope in tried])
    helps = (with_trend.sum(0) < HELPS * level.sum(0)) & (with_trend[-1] < level[-1])
    needed = FEW_CHECKS * np.max([forward.widening(helps * slope) for forward, slope in tried], axis=0)
    trials = [
        trial._replace(new=RowOutputs(trial.new.rows, forward.outputs + _rise(forward.distance, helps * slope)))
        for trial, (forward, slope) in zip(check.trials[1:], tried, strict=True)
    ]
    trend = Trend(
        slot=check.slot,
        first=float(check.seen[0]),
        last=float(check.seen[-1]),
        window=window,
        slope=helps * latest,
        widening=needed,
    )
    return trend, check._replace(trials=trials)
