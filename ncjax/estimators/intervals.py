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

from ncjax.estimators.fold_model import FoldModel, mean_output
from ncjax.estimators.objectives import CLASSES, REGRESSION
from ncjax.estimators.schema import Feature
from ncjax.estimators.targets import Targets, class_targets, number_targets
from ncjax.estimators.trainer import small_ensemble

LEAST_ROWS = 100  # with fewer errors, every row gets the same width, and the same chance of the spike
LEAST_SPIKE = 0.15  # the share of the rows' weight that makes a value a spike
N_FOLDS = 3
# The best output under Poisson loss is the log of the mean, also for sizes of 0. A total near 0 is one width for all.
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
        ones = np.ones((len(inputs), len(self.targets)))
        width = WIDTHS.loss.inverse_link(mean_output(self.widths, inputs)) if self.widths else ones
        if not self.chances:
            return Spread(width, self.off_spike * ones)
        return Spread(width, CLASSES.loss.inverse_link(mean_output(self.chances, inputs))[:, 1:])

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
        return self.scores[np.minimum(np.where(levels >= 0.5, upper, lower), len(counts) - 1), target]

    def _bound(self, target: int, centre: np.ndarray, width: np.ndarray, off: np.ndarray, level: float) -> np.ndarray:
        n_rows, coverage = self._counts[target, -1] / self.off_spike, abs(2 * level - 1)
        if round((n_rows + 1) * coverage, 9) > n_rows:
            needed = math.ceil(round(coverage / (1 - coverage), 9))
            raise ValueError(
                f"a {coverage:.4g} interval needs at least {needed} training rows; there were {n_rows:.0f} in effect"
            )
        if self.spike is None:
            return centre + width * self._quantile(target, np.array(level))
        # Of the rows off the spike, the share that lies below the bound: if that is under the spike, and if over it.
        under, over = level / (off := np.maximum(off, 1e-9)), 1 - (1 - level) / off
        low = np.where(under < 1, centre + width * self._quantile(target, under), np.inf)
        high = np.where(over > 0, centre + width * self._quantile(target, over), -np.inf)
        return np.where(low < self.spike, low, np.maximum(high, self.spike))

    def bounds(self, centre: np.ndarray, spread: Spread, levels: np.ndarray) -> np.ndarray:
        """`(rows, targets, levels)`, around the predictions `centre` of these targets."""
        columns = enumerate(zip(centre.T, spread.width.T, spread.off_spike.T, strict=True))
        return np.array([[self._bound(i, *own, level) for level in levels] for i, own in columns]).transpose(2, 0, 1)


def all_bounds(
    intervals: Sequence[Intervals], spreads: Sequence[Spread], centre: np.ndarray, levels: np.ndarray
) -> np.ndarray:
    """`(rows, targets, levels)` for all the targets, from a spread for each of the `intervals`."""
    bounds = np.empty((*centre.shape, len(levels)))
    for own, spread in zip(intervals, spreads, strict=True):
        bounds[:, own.targets] = own.bounds(centre[:, own.targets], spread, levels)
    return bounds


@dataclass(frozen=True)
class IdIntervals:
    """The bounds of rows whose id is new, from folds that held whole ids out."""

    slot: int
    seen: np.ndarray  # the ids in training, with NaN if some were blank
    intervals: tuple[Intervals, ...]

    def is_new(self, values: np.ndarray) -> np.ndarray:
        """Which rows these bounds are for."""
        ids = values[:, self.slot]
        return np.where(np.isnan(ids), ~np.isnan(self.seen).any(), ~np.isin(ids, self.seen))


class HeldRows(NamedTuple):
    """The held-out rows that have weight, as the small ensembles learn from them."""

    features: tuple[Feature, ...]  # the table's, and then one for each prediction
    inputs: np.ndarray
    weight: np.ndarray
    part: np.ndarray
    seed: int

    def learn(self, targets: Targets, counts: np.ndarray) -> tuple[tuple[FoldModel, ...], np.ndarray] | None:
        """A small ensemble of the rows that `counts` marks, and each row's outputs from a fold that never saw it."""
        fold = self.part % N_FOLDS
        if counts.sum() < LEAST_ROWS or len(np.unique(fold[counts])) < 2:
            return None
        splits = [(np.flatnonzero(fold != number), np.flatnonzero(fold == number)) for number in np.unique(fold)]
        return small_ensemble(self.features, self.inputs, targets, self.weight * counts, splits, self.seed)


def _spike(y: np.ndarray, weight: np.ndarray) -> float | None:
    """The commonest of 0 and the two ends of a target's range, if many rows have it, and several do not."""
    shares = {value: np.average(y == value, weights=weight) for value in (0.0, float(y.min()), float(y.max()))}
    value = max(shares, key=shares.__getitem__)
    return value if shares[value] >= LEAST_SPIKE and 10 <= (y == value).sum() < len(y) else None


def _fit(rows: HeldRows, targets: np.ndarray, errors: np.ndarray, is_off: np.ndarray) -> tuple[Intervals, Spread]:
    """The intervals of these targets from the errors of the rows that are off any spike, and each row's spread."""
    sizes = np.minimum(np.abs(errors), 2 * np.quantile(np.abs(errors[is_off]), 0.99, axis=0))
    widths, width = (), np.ones_like(errors)
    if sizes[is_off].any(0).all():
        widths, logs = rows.learn(number_targets(sizes, WIDTHS, rows.weight * is_off), is_off) or ((), 0 * width)
        width = WIDTHS.loss.inverse_link(logs)
    share = float(np.average(is_off, weights=rows.weight))
    chances, off_spike = (), np.full_like(errors, share)
    if not is_off.all() and (found := rows.learn(class_targets(is_off.astype(int)), np.ones_like(is_off))):
        chances, off_spike = found[0], CLASSES.loss.inverse_link(found[1])[:, 1:]
    scores, weight = (errors / width)[is_off], rows.weight[is_off] / rows.weight.max()
    order = np.argsort(scores, axis=0)
    weights = (weight * weight.sum() / np.square(weight).sum())[order] if np.ptp(weight) else None
    own = Intervals(targets, np.take_along_axis(scores, order, 0), weights, widths, None, share, chances)
    return own, Spread(width, off_spike)


def fit_intervals(rows: HeldRows, centre: np.ndarray, y: np.ndarray) -> list[tuple[Intervals, Spread]]:
    """Intervals for each target with a spike, and for the others together, with the held-out rows' spreads.

    The small ensembles see a row and its out-of-fold prediction, `centre`. They are cross-validated too, so a width
    never saw the error that it divides.
    """
    spikes = [_spike(own, rows.weight) for own in y.T]
    plain = [i for i, spike in enumerate(spikes) if spike is None]
    groups = [([i], spike) for i, spike in enumerate(spikes) if spike is not None] + [(plain, None)] * bool(plain)
    found = []
    for own, spike in groups:
        is_off = np.ones(len(y), bool) if spike is None else y[:, own[0]] != spike
        intervals, spread = _fit(rows, np.array(own), (y - centre)[:, own], is_off)
        found.append((replace(intervals, spike=spike), spread))
    return found
