"""Bounds from out-of-fold errors, each divided by the width that a small ensemble predicts for its row.

A target that often has one exact value, as amounts are often 0, is taken in two parts: the chance that a row has that
*spike*, and the errors of the rows that do not.
"""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ncjax.storage.arrays import require_shapes
from ncjax.storage.saved import Data, UserCode
from ncjax.tabular.columns.schema import Feature, count_categories
from ncjax.tabular.estimators.cross_validation import SmallEnsemble, small_ensemble, small_table
from ncjax.tabular.estimators.fold_model import FoldModel, folds_from_data, folds_to_data, mean_output
from ncjax.tabular.estimators.kinds import CAUTIOUS
from ncjax.tabular.estimators.kinds.setting import EncodedTable
from ncjax.tabular.estimators.targets import CLASSES, REGRESSION, Targets, class_targets, number_targets

LEAST_ROWS = 100  # with fewer errors, every row gets the same width, and the same chance of the spike
LEAST_SPIKE = 0.15  # the share of the rows' weight that makes a value a spike
N_FOLDS = 3
_PLAIN_FIELDS = ("targets", "scores", "weights", "spike", "off_spike")  # of `Intervals`, stored as they are
# Widths are learnt under Poisson loss, whose best output is the log of the mean size, even where some sizes are 0.
# Their blend may shrink to a total near 0, which gives every row the same width.
WIDTHS = replace(REGRESSION["poisson"], total=(0.01, 1.5))


class Spread(NamedTuple):
    """What the small ensembles say of each row. Both are `(rows, targets)`."""

    width: np.ndarray
    off_spike: np.ndarray  # the chance that the target is not the spike


@dataclass(frozen=True)
class Intervals:
    """The bounds of some of the targets. A bound is a prediction plus its width times a quantile of the `scores`."""

    targets: np.ndarray  # their positions
    scores: np.ndarray  # (rows, targets), sorted: each error over its row's width
    weights: np.ndarray | None  # of the scores, summing to the effective number of rows; None if all are 1
    widths: tuple[FoldModel, ...] = ()  # they give the log of the width; with none it is 1
    spike: float | None = None  # of the one target, if it has one
    off_spike: float = 1.0  # the share of the rows that do not have it
    chances: tuple[FoldModel, ...] = ()  # they give each row's own, as logits

    def spread(self, inputs: np.ndarray) -> Spread:
        """The spread of rows whose values and predictions are side by side in `inputs`."""
        ones = np.ones_like(inputs[:, : len(self.targets)])
        width = WIDTHS.loss.inverse_link(mean_output(inputs, self.widths)) if self.widths else ones
        if not self.chances:
            return Spread(width, self.off_spike * ones)
        return Spread(width, CLASSES.loss.inverse_link(mean_output(inputs, self.chances))[:, 1:])

    @functools.cached_property
    def _counts(self) -> np.ndarray:
        """`(targets, rows)`: the weight of the scores up to and with each."""
        weights = np.ones_like(self.scores) if self.weights is None else self.weights
        return np.ascontiguousarray(np.round(weights.cumsum(0), 9).T)

    def _quantile(self, target: int, levels: np.ndarray) -> np.ndarray:
        """The scores at these levels, rounded away from the median as if one more row were still to come."""
        counts = self._counts[target]
        upper = np.searchsorted(counts, np.round((counts[-1] + 1) * levels, 9))
        lower = np.searchsorted(counts, np.round((counts[-1] + 1) * levels - 1, 9), "right")
        rank = np.minimum(np.where(levels >= 0.5, upper, lower), len(counts) - 1)
        return np.take_along_axis(self.scores[:, target], rank, 0)

    def _bound(self, target: int, centre: np.ndarray, width: np.ndarray, off: np.ndarray, level: float) -> np.ndarray:
        n_rows = self._counts[target, -1] / self.off_spike
        coverage = abs(2 * level - 1)
        if round((n_rows + 1) * coverage, 9) > n_rows:
            needed = math.ceil(round(coverage / (1 - coverage), 9))
            raise ValueError(
                f"a {coverage:.4g} interval needs at least {needed} training rows; there were {n_rows:.0f} in effect"
            )
        if self.spike is None:
            return centre + width * self._quantile(target, np.array([level]))
        # The spike holds all the chance that is not `off`. So a bound under it needs a larger share of the other rows
        # below it, and a bound over it a smaller share. If neither lands on its own side, the bound is the spike.
        off = np.maximum(off, 1e-9)
        under = level / off
        over = 1 - (1 - level) / off
        low = np.where(under < 1, centre + width * self._quantile(target, under), np.inf)
        high = np.where(over > 0, centre + width * self._quantile(target, over), -np.inf)
        return np.where(low < self.spike, low, np.maximum(high, self.spike))

    def bounds(self, centre: np.ndarray, spread: Spread, levels: np.ndarray) -> np.ndarray:
        """`(rows, targets, levels)`, around the predictions `centre` of these targets."""
        by_target = []
        for i in range(len(self.targets)):
            of_target = (centre[:, i], spread.width[:, i], spread.off_spike[:, i])
            by_target.append(np.stack([self._bound(i, *of_target, level) for level in levels], axis=1))
        return np.stack(by_target, axis=1)

    def to_data(self) -> Data:
        """The intervals as plain data."""
        return {name: getattr(self, name) for name in _PLAIN_FIELDS} | {
            "n_scores": len(self.scores),
            "widths": folds_to_data(self.widths),
            "chances": folds_to_data(self.chances),
        }

    @classmethod
    def from_data(cls, data: Data) -> "Intervals":
        """The intervals that `to_data` described."""
        n_targets = len(data["targets"])
        require_shapes(scores=(data["scores"], (data["n_scores"], n_targets)))
        if data["weights"] is not None:
            require_shapes(weights=(data["weights"], (data["n_scores"], n_targets)))
        return cls(
            widths=tuple(folds_from_data(data["widths"], UserCode(), n_outputs=n_targets)),
            chances=tuple(folds_from_data(data["chances"], UserCode(), n_outputs=2)),
            **{name: data[name] for name in _PLAIN_FIELDS},
        )


def all_bounds(
    intervals: Sequence[Intervals], spreads: Sequence[Spread], centre: np.ndarray, levels: np.ndarray
) -> np.ndarray:
    """`(rows, targets, levels)` for all the targets, from a spread for each of the `intervals`."""
    parts = zip(intervals, spreads, strict=True)
    bounds = [part.bounds(centre[:, part.targets], spread, levels) for part, spread in parts]
    targets = np.concatenate([part.targets for part in intervals])
    return np.concatenate(bounds, axis=1)[:, np.argsort(targets)]


@dataclass(frozen=True)
class IdIntervals:
    """The bounds of rows whose id is new, from folds that held whole ids out."""

    slot: int
    seen: np.ndarray  # the ids in training, with NaN if some were blank
    intervals: tuple[Intervals, ...]

    def is_new(self, values: np.ndarray) -> np.ndarray:
        """Which rows these bounds are for."""
        ids = values[:, self.slot]
        is_seen = np.isin(ids, self.seen) | (np.isnan(ids) & np.isnan(self.seen).any())
        return ~is_seen

    def to_data(self) -> Data:
        """The intervals as plain data."""
        intervals = [part.to_data() for part in self.intervals]
        return {"slot": self.slot, "seen": self.seen, "n_seen": len(self.seen), "intervals": intervals}

    @classmethod
    def from_data(cls, data: Data) -> "IdIntervals":
        """The intervals that `to_data` described."""
        require_shapes(ids=(data["seen"], (data["n_seen"],)))
        return cls(slot=data["slot"], seen=data["seen"], intervals=tuple(map(Intervals.from_data, data["intervals"])))


@dataclass(frozen=True, kw_only=True)
class HeldRows:
    """Rows with weight, and the predictions for them of models that did not train on them."""

    features: tuple[Feature, ...]
    values: np.ndarray
    centre: np.ndarray  # (rows, targets): the predictions, on the scale on which the loss takes the targets
    targets: Targets
    weight: np.ndarray
    part: np.ndarray  # each row's number among a few parts, which keep a fold's rows together
    seed: int

    @functools.cached_property
    def encoded(self) -> EncodedTable:
        """What every small ensemble sees of a row: its values, and then its predictions."""
        predictions = [Feature("prediction", "number")] * self.centre.shape[1]
        inputs = np.hstack([self.values, self.centre])
        return small_table((*self.features, *predictions), inputs, self.targets, self.weight, self.seed)

    def learn(self, targets: Targets, is_counted: np.ndarray) -> SmallEnsemble | None:
        """A small ensemble of these other targets, on the rows that are counted; None if those are too few."""
        fold = self.part % N_FOLDS
        if is_counted.sum() < LEAST_ROWS or len(np.unique(fold[is_counted])) < 2:
            return None
        splits = [(np.flatnonzero(fold != number), np.flatnonzero(fold == number)) for number in np.unique(fold)]
        n_categories = count_categories(self.features)
        setting = CAUTIOUS.for_categories(n_categories, n_rows=max(len(train) for train, _ in splits))
        return small_ensemble(replace(self.encoded, targets=targets, weight=self.weight * is_counted), splits, setting)


class FittedIntervals(NamedTuple):
    """The intervals of all the targets, and under each of those the spread of the rows that set it."""

    intervals: tuple[Intervals, ...]
    spreads: tuple[Spread, ...]

    def to_data(self) -> Data:
        """Both as plain data."""
        return {"intervals": [part.to_data() for part in self.intervals], "spreads": list(map(tuple, self.spreads))}

    @classmethod
    def from_data(cls, data: Data) -> "FittedIntervals":
        """What `to_data` described."""
        intervals = tuple(map(Intervals.from_data, data["intervals"]))
        return cls(intervals=intervals, spreads=tuple(Spread(*spread) for spread in data["spreads"]))


def _spike(y: np.ndarray, weight: np.ndarray) -> float | None:
    """The commonest of 0 and the two ends of a target's range, if many rows have it, and several do not."""
    shares = {value: np.average(y == value, weights=weight) for value in (0.0, float(y.min()), float(y.max()))}
    value = max(shares, key=shares.__getitem__)
    return value if shares[value] >= LEAST_SPIKE and 10 <= (y == value).sum() < len(y) else None


def _intervals_of(rows: HeldRows, targets: list[int], spike: float | None) -> tuple[Intervals, Spread]:
    """The intervals of the targets at these positions, and each row's spread. With a `spike` there is one target."""
    y = rows.targets.values
    errors = (y - rows.centre)[:, targets]
    is_off = np.ones(len(y), bool) if spike is None else y[:, targets[0]] != spike

    # The widths are learnt from the sizes of the errors, with the very largest capped.
    sizes = np.minimum(np.abs(errors), 2 * np.quantile(np.abs(errors[is_off]), 0.99, axis=0))
    widths = None
    if sizes[is_off].any(0).all():
        widths = rows.learn(number_targets(sizes, WIDTHS, rows.weight * is_off), is_off)
    width = WIDTHS.loss.inverse_link(widths.held_outputs) if widths else np.ones_like(errors)

    share_off = float(np.average(is_off, weights=rows.weight))
    chances = None
    if not is_off.all():
        chances = rows.learn(class_targets(is_off.astype(int)), np.ones_like(is_off))
    off_spike = CLASSES.loss.inverse_link(chances.held_outputs)[:, 1:] if chances else np.full_like(errors, share_off)

    scores = (errors / width)[is_off]
    order = np.argsort(scores, axis=0)
    weight = rows.weight[is_off] / rows.weight.max()
    effective_weight = weight * weight.sum() / np.square(weight).sum()  # which sums to the effective number of rows
    intervals = Intervals(
        targets=np.array(targets),
        scores=np.take_along_axis(scores, order, 0),
        weights=effective_weight[order] if np.ptp(weight) else None,
        widths=widths.folds if widths else (),
        spike=spike,
        off_spike=share_off,
        chances=chances.folds if chances else (),
    )
    return intervals, Spread(width=width, off_spike=off_spike)


def fit_intervals(rows: HeldRows) -> FittedIntervals:
    """Intervals for each target with a spike, and for the others together.

    The small ensembles see a row and its out-of-fold prediction. They are cross-validated too, so a width never saw
    the error that it divides.
    """
    fitted = []
    without_spike = []
    for target, y in enumerate(rows.targets.values.T):
        spike = _spike(y, rows.weight)
        if spike is None:
            without_spike.append(target)
        else:
            fitted.append(_intervals_of(rows, [target], spike))
    if without_spike:
        fitted.append(_intervals_of(rows, without_spike, spike=None))
    intervals, spreads = zip(*fitted, strict=True)
    return FittedIntervals(intervals=intervals, spreads=spreads)
