"""Whether each column of new rows is distributed as it was in training, and what a change does to the predictions.

A fit sorts each column's values into bins, and keeps only the share of the rows in each. New rows are sorted into the
same bins.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from ncjax.storage.arrays import require_shapes
from ncjax.storage.saved import Data
from ncjax.tabular.columns.schema import Feature, Quantity, quantities, slots
from ncjax.tabular.columns.values import UNSEEN

# A number has up to so many bins of about equal shares, with one more below them and one above. Categories are dealt
# into so many in turn. The counts and the positions are part of the saved format.
N_RANGES = 32
OF_UNSEEN = N_RANGES + 1  # the bin of a category that training did not have
OF_BLANKS = N_RANGES + 2
N_BINS = N_RANGES + 3
SAMPLE_ROWS = 50_000  # of the training table

FALSE_ALARMS = 0.02  # the most chance that a batch like the training rows has any column named
LEAST_SHIFT = 0.03  # that is named, however many rows show it
EFFECT_ROWS = 1000
MOST_EFFECTS = 200  # columns, as the time grows with the square of their number

NO_SUMMARIES = (
    "an earlier release fitted this model, so it has no summaries of its columns to measure drift by. Fit it again, or "
    "in Python pass its training rows, as in model.drift(X, reference=rows)"
)


@np.errstate(over="ignore")  # a column may hold the largest float
def _edges(column: np.ndarray) -> np.ndarray:
    """Where a number's bins end, padded with infinity. Each edge is between two values, so rounding moves no row."""
    edges = np.full(N_RANGES + 1, np.inf)
    distinct, counts = np.unique(column[~np.isnan(column)], return_counts=True)
    if len(distinct) == 1:
        edges[:2] = distinct + np.array([-1e-6, 1e-6]) * max(1, abs(distinct[0]))
    elif len(distinct):
        halfway = distinct[:-1] / 2 + distinct[1:] / 2
        shares_below = counts.cumsum()[:-1] / counts.sum()
        nearest = np.interp(np.arange(1, N_RANGES) / N_RANGES, shares_below, np.arange(len(halfway))).round()
        inner = halfway if len(halfway) < N_RANGES else halfway[np.unique(nearest.astype(int))]
        lowest = distinct[0] - (halfway[0] - distinct[0])
        highest = distinct[-1] + (distinct[-1] - halfway[-1])
        edges[: len(inner) + 2] = [lowest, *inner, highest]
    return edges


def _bins(feature: Feature, edges: np.ndarray, column: np.ndarray) -> np.ndarray:
    """Each value's bin."""
    if feature.categories:
        bins = np.where(column == UNSEEN, OF_UNSEEN, column % N_RANGES)
    else:
        bins = np.searchsorted(edges, column)
    return np.where(np.isnan(column), OF_BLANKS, bins).astype(int)


def _are_alone(codes: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Which training rows have a category that no other group has. Had one of them been new, it would be unseen."""
    if (codes == UNSEEN).any():  # so these are not the training rows
        return np.zeros(len(codes), bool)
    return pd.Series(groups).groupby(codes).transform("nunique").to_numpy() == 1


def _rows_a_draw(bins: np.ndarray, groups: np.ndarray) -> float:
    """How many rows tell as much as one independent row would, if those of a group are alike (Kish's design effect)."""
    centred = bins - bins.mean()
    if not centred.any():
        return 1.0
    return max(1.0, np.square(np.bincount(groups, centred)).sum() / np.square(centred).sum())


@dataclass(frozen=True, kw_only=True)
class Distributions:
    """How each of a table's `quantities` was distributed. No row can be put together from this."""

    n_rows: int
    edges: np.ndarray  # (quantities, N_RANGES + 1)
    shares: np.ndarray  # (quantities, N_BINS)
    alone: np.ndarray  # (quantities, N_BINS): the part of those whose category was in one row, or one group
    rows_a_draw: np.ndarray  # (quantities,)
    is_time: np.ndarray  # (quantities,): whether new rows are expected to be later
    examples: np.ndarray  # (N_BINS, slots): each quantity's middle value in each bin

    @classmethod
    def of(
        cls,
        features: tuple[Feature, ...],
        values: np.ndarray,
        rows: np.ndarray,
        time_slots: Sequence[int],
        groupings: Sequence[np.ndarray] = (),
    ) -> "Distributions":
        """The distributions among some `rows` of a table. Each grouping numbers all its rows, with like ones alike."""
        used = quantities(features)
        sample = np.random.default_rng(0).permutation(len(rows))[:SAMPLE_ROWS]
        groupings = [pd.factorize(groups[rows], use_na_sentinel=False)[0] for groups in groupings]
        coarsest = min(groupings, key=np.max, default=np.arange(len(rows)))
        edges = np.full((len(used), N_RANGES + 1), np.inf)
        shares = np.zeros((len(used), N_BINS))
        alone = np.zeros_like(shares)
        rows_a_draw = np.ones(len(used))
        examples = np.full((N_BINS, values.shape[1]), np.nan)
        for i, (feature, own_slots, _) in enumerate(used):
            sampled = values[rows[sample], own_slots]
            if not feature.categories:
                edges[i] = _edges(sampled[:, 0])
            bins = _bins(feature, edges[i], sampled[:, 0])
            counts = np.bincount(bins, minlength=N_BINS)
            shares[i] = counts / len(sample)
            if feature.categories:
                is_alone = _are_alone(values[rows, own_slots.start], coarsest)[sample]
                alone[i] = np.bincount(bins[is_alone], minlength=N_BINS) / len(sample)
                examples[OF_UNSEEN, own_slots] = UNSEEN
            rows_a_draw[i] = max((_rows_a_draw(bins, groups[sample]) for groups in groupings), default=1)
            middles = (counts.cumsum() - (counts + 1) // 2)[counts > 0]
            examples[counts > 0, own_slots] = sampled[np.lexsort([sampled[:, 0], bins])[middles]]
        is_time = np.array([feature.kind == "date" or own.start in time_slots for feature, own, _ in used], bool)
        return cls(
            n_rows=len(sample),
            edges=edges,
            shares=shares,
            alone=alone,
            rows_a_draw=rows_a_draw,
            is_time=is_time,
            examples=examples,
        )

    @classmethod
    def from_data(cls, data: Data, features: tuple[Feature, ...]) -> "Distributions":
        """The distributions whose fields are this data."""
        n_used = len(quantities(features))
        require_shapes(
            edges=(data["edges"], (n_used, N_RANGES + 1)),
            shares=(data["shares"], (n_used, N_BINS)),
            alone=(data["alone"], (n_used, N_BINS)),
            rows_a_draw=(data["rows_a_draw"], (n_used,)),
            is_time=(data["is_time"], (n_used,)),
            examples=(data["examples"], (N_BINS, len(slots(features)))),
        )
        return cls(**data)


class Change(NamedTuple):
    """How one quantity's new values differ from those of training."""

    quantity: Quantity
    surplus: np.ndarray  # (N_BINS,): the share of the new rows in each bin, less that of the training rows
    shift: float
    drifted: bool


def _new_bins(training: Distributions, i: int, quantity: Quantity, values: np.ndarray) -> np.ndarray:
    """Each new row's bin, or `N_BINS` if its time is simply later, by no more than the training times span."""
    column = values[:, quantity.slots.start]
    bins = _bins(quantity.feature, training.edges[i], column)
    edges = training.edges[i][np.isfinite(training.edges[i])]
    if training.is_time[i] and len(edges):
        bins[(edges[-1] < column) & (column <= edges[-1] + np.ptp(edges))] = N_BINS
    return bins


def _expected_shares(training: Distributions, i: int, unseen_share: float) -> np.ndarray:
    """The training rows' shares, with room for as many unseen categories as new rows bring by chance (Good 1953)."""
    alone = training.alone[i]
    by_chance = min(unseen_share, alone.sum())
    if not by_chance:
        return training.shares[i]
    shares = (training.shares[i] - alone * by_chance / alone.sum()).clip(0)
    shares[OF_UNSEEN] += by_chance
    return shares


def _chance_of_shift(feature: Feature, shift: float, shares: np.ndarray, n_rows: float) -> float:
    """At most how often two samples of one distribution differ by so much. 1 / `n_rows` is the sum of theirs."""
    if feature.categories:  # by McDiarmid's inequality, around a bound on the mean
        beyond_usual = max(0.0, shift - np.sqrt(shares * (1 - shares) / n_rows).sum() / 2)
        return np.exp(-2 * n_rows * beyond_usual**2)
    z_squared = max(1.0, n_rows * shift**2)
    return 8 * z_squared * np.exp(-2 * z_squared)  # the tail of Kuiper's statistic


def _chance_of_one_bin(old: np.ndarray, new: np.ndarray, n_old: float, n_new: float) -> float:
    """Likewise for the most changed bin, by Chernoff's bound. This is the test that sees a rare value grow common."""
    pooled = (n_old * old + n_new * new) / (n_old + n_new)

    def divergence(shares: np.ndarray) -> np.ndarray:
        return special.rel_entr(shares, pooled) + special.rel_entr((1 - shares).clip(0), (1 - pooled).clip(1e-12))

    return 2 * np.count_nonzero(pooled) * np.exp(-(n_old * divergence(old) + n_new * divergence(new)).max())


def find_changes(training: Distributions, features: tuple[Feature, ...], values: np.ndarray) -> list[Change]:
    """How each quantity's `values` differ from those of training."""
    used = quantities(features)
    changes = []
    for i, quantity in enumerate(used):
        counts = np.bincount(_new_bins(training, i, quantity, values), minlength=N_BINS + 1)
        old = _expected_shares(training, i, unseen_share=int(counts[OF_UNSEEN]) / len(values))
        if_present = np.append(old[:OF_BLANKS], [0]) / max(1e-12, old[:OF_BLANKS].sum())
        new = (counts[:N_BINS] + counts[N_BINS] * if_present) / len(values)  # a later time counts as any in training
        surplus = new - old
        # The largest change in the share of the rows that have any set of categories, or any range of numbers.
        shift = float(np.abs(surplus).sum() / 2 if quantity.feature.categories else np.ptp(surplus.cumsum()))
        n_old = max(1, training.n_rows / training.rows_a_draw[i])
        n_new = max(1, len(values) / training.rows_a_draw[i])
        pooled = ((n_old * old + n_new * new) / (n_old + n_new)).clip(0, 1)
        chance = min(
            _chance_of_shift(quantity.feature, shift, pooled, 1 / (1 / n_old + 1 / n_new)),
            _chance_of_one_bin(old, new, n_old, n_new),
        )
        drifted = shift >= LEAST_SHIFT and chance < FALSE_ALARMS / (2 * len(used))  # each has two chances to be named
        changes.append(Change(quantity=quantity, surplus=surplus, shift=shift, drifted=bool(drifted)))
    return changes


def _moves_back(bins: np.ndarray, surplus: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The fewest rows whose move would undo a change, and the bin that each goes to. They keep their order."""
    counts = np.bincount(bins, minlength=N_BINS + 1)
    n_leaving = np.append(np.round(surplus.clip(0) * len(bins)), [0])
    order = np.argsort(bins, kind="stable")
    place_in_bin = np.arange(len(bins)) - (counts.cumsum() - counts)[bins[order]]
    rows = order[place_in_bin < n_leaving[bins[order]]]
    lacking = (-surplus).clip(0).cumsum()
    return rows, np.searchsorted(lacking, (np.arange(len(rows)) + 0.5) / max(1, len(rows)) * lacking[-1])


def shifts(changes: Sequence[Change]) -> pd.DataFrame:
    """A row for each column, with its `shift` and whether it has `drifted`. A gap counts for both its dates."""
    names = [change.quantity.feature.name for change in changes if len(change.quantity.columns) == 1]
    rows = [(name, change.shift, change.drifted) for change in changes for name in change.quantity.columns]
    table = pd.DataFrame(rows, columns=["column", "shift", "drifted"]).astype({"shift": float, "drifted": bool})
    return table.groupby("column").max().loc[names]


def measure_drift(
    training: Distributions,
    features: tuple[Feature, ...],
    values: np.ndarray,
    predict: Callable[[np.ndarray], np.ndarray],
) -> pd.DataFrame:
    """`NCEstimator.drift`. The sizes of the changes in `predict`'s `(rows, outputs)` add up to a row's effect."""
    changes = find_changes(training, features, values)
    table = shifts(changes)
    sample = values[np.random.default_rng(0).permutation(len(values))[:EFFECT_ROWS]]
    predicted = predict(sample)

    def effect(name: str) -> float:
        restored = sample.copy()
        is_moved = np.zeros(len(sample), bool)
        for i, (quantity, surplus, _, _) in enumerate(changes):
            if name in quantity.columns:
                rows, bins = _moves_back(_new_bins(training, i, quantity, sample), surplus)
                restored[rows, quantity.slots] = training.examples[bins, quantity.slots]
                is_moved[rows] = True
        if not is_moved.any():
            return 0.0
        return float(np.abs(predict(restored[is_moved]) - predicted[is_moved]).sum() / len(sample))

    most_shifted = table.sort_values(["drifted", "shift"], ascending=False).index[:MOST_EFFECTS]
    table.insert(1, "effect", pd.Series({name: effect(name) for name in most_shifted}, dtype=float))
    return table
