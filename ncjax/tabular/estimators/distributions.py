"""What a model keeps of its training columns, to measure drift by: the share of the rows in each of a few bins."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from ncjax.storage.arrays import require_shapes
from ncjax.storage.saved import Data
from ncjax.tabular.columns.schema import Feature, first_slots, quantities, slots
from ncjax.tabular.columns.values import UNSEEN
from ncjax.tabular.estimators.plan import Plan

# The bins' counts and positions are part of the saved format.
OF_BLANKS = 0
OF_UNSEEN = 1  # for a number, the bin below all the training values
N_RANGES = 32  # a number's next bins, of about equal shares. One more is above them
MOST_CATEGORIES = 256  # that have a bin each. Of more, neighbours in the alphabet share one
SAMPLE_ROWS = 50_000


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


def count_bins(features: tuple[Feature, ...]) -> int:
    """How many bins the column that needs the most has. The others leave some empty."""
    n_categories = max((len(feature.categories) for feature in features), default=0)
    return 2 + max(N_RANGES + 1, min(n_categories, MOST_CATEGORIES))


def find_bins(feature: Feature, edges: np.ndarray, column: np.ndarray) -> np.ndarray:
    """Each value's bin."""
    if feature.categories:
        codes = np.nan_to_num(column).astype(np.int64)
        shared = codes * MOST_CATEGORIES // max(MOST_CATEGORIES, len(feature.categories))
        bins = np.where(column == UNSEEN, OF_UNSEEN, 2 + shared)
    else:
        bins = 1 + np.searchsorted(edges, column)
    return np.where(np.isnan(column), OF_BLANKS, bins)


def _are_alone(codes: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Which training rows have a category that no other group has. Had one of them been new, it would be unseen."""
    if (codes == UNSEEN).any():  # so these are not the training rows
        return np.zeros(len(codes), bool)
    return pd.Series(groups).groupby(codes).transform("nunique").to_numpy() == 1


def count_rows_a_draw(bins: np.ndarray, groups: np.ndarray) -> float:
    """How many rows tell as much as one independent row would, if those of a group are alike (Kish's design effect)."""
    centred = bins - bins.mean()
    if not centred.any():
        return 1.0
    return max(1.0, np.square(np.bincount(groups, centred)).sum() / np.square(centred).sum())


@dataclass(frozen=True, kw_only=True)
class Distributions:
    """How each of a table's `quantities` was distributed, by itself. Nothing says which values were in one row."""

    n_rows: float  # in effect, if they had weights
    edges: np.ndarray  # (quantities, N_RANGES + 1)
    shares: np.ndarray  # (quantities, bins)
    alone: np.ndarray  # (quantities, bins): the part of those whose category was in one row, or one group
    rows_a_draw: np.ndarray  # (quantities,)
    is_time: np.ndarray  # (quantities,): whether new rows are expected to be later
    examples: np.ndarray  # (bins, slots): each quantity's middle value in each bin

    @classmethod
    def of(
        cls,
        features: tuple[Feature, ...],
        values: np.ndarray,
        weight: np.ndarray,
        time_slots: Sequence[int],
        groupings: Sequence[np.ndarray] = (),
    ) -> "Distributions":
        """The distributions among a table's rows. Each grouping gives rows that are not independent one number."""
        used = quantities(features)
        n_bins = count_bins(features)
        rows = np.flatnonzero(weight)
        sample = np.random.default_rng(0).permutation(len(rows))[:SAMPLE_ROWS]
        share = weight[rows[sample]] / weight[rows[sample]].sum()
        groupings = [pd.factorize(groups[rows], use_na_sentinel=False)[0] for groups in groupings]
        coarsest = min(groupings, key=np.max, default=np.arange(len(rows)))
        edges = np.full((len(used), N_RANGES + 1), np.inf)
        shares = np.zeros((len(used), n_bins))
        alone = np.zeros_like(shares)
        rows_a_draw = np.ones(len(used))
        examples = np.full((n_bins, values.shape[1]), np.nan)
        for i, (feature, own_slots, _) in enumerate(used):
            sampled = values[rows[sample], own_slots]
            if not feature.categories:
                edges[i] = _edges(sampled[:, 0])
            bins = find_bins(feature, edges[i], sampled[:, 0])
            shares[i] = np.bincount(bins, share, n_bins)
            if feature.categories:
                is_alone = _are_alone(values[rows, own_slots.start], coarsest)[sample]
                alone[i] = np.bincount(bins, share * is_alone, n_bins)
                examples[OF_UNSEEN, own_slots] = UNSEEN
            rows_a_draw[i] = max((count_rows_a_draw(bins, groups[sample]) for groups in groupings), default=1)
            counts = np.bincount(bins, minlength=n_bins)
            middles = (counts.cumsum() - (counts + 1) // 2)[counts > 0]
            examples[counts > 0, own_slots] = sampled[np.lexsort([sampled[:, 0], bins])[middles]]
        return cls(
            n_rows=float(1 / np.square(share).sum()),
            edges=edges,
            shares=shares,
            alone=alone,
            rows_a_draw=rows_a_draw,
            is_time=np.array([feature.kind == "date" or own.start in time_slots for feature, own, _ in used], bool),
            examples=examples,
        )

    @classmethod
    def from_data(cls, data: Data, features: tuple[Feature, ...]) -> "Distributions":
        """The distributions whose fields are this data."""
        n_used = len(quantities(features))
        n_bins = count_bins(features)
        require_shapes(
            edges=(data["edges"], (n_used, N_RANGES + 1)),
            shares=(data["shares"], (n_used, n_bins)),
            alone=(data["alone"], (n_used, n_bins)),
            rows_a_draw=(data["rows_a_draw"], (n_used,)),
            is_time=(data["is_time"], (n_used,)),
            examples=(data["examples"], (n_bins, len(slots(features)))),
        )
        return cls(**data)


def _weightings(weight: np.ndarray, copies: np.ndarray | None) -> list[np.ndarray]:
    """The ways to count the training rows that new rows might follow.

    Whole-number weights may count rows, or only say which matter, as any other weights do. A copy may be as new rows
    have them, or come from oversampling.
    """
    is_counted = weight > 0
    found = [is_counted.astype(float)]
    if np.ptp(weight[is_counted]) and not (weight % 1).any():
        found.append(weight)
    if copies is not None:
        _, original, n_copies = np.unique(copies, return_inverse=True, return_counts=True)
        found.append(is_counted / n_copies[original])
    return found


def training_distributions(plan: Plan) -> tuple[Distributions, ...]:
    """The distributions of a fit's table, under each way to count its rows."""
    time_slots = [slot for feature, slot in first_slots(plan.features) if feature.name in plan.times]
    groupings = [np.ravel(groups) for groups in (plan.problem.groups, plan.copies) if groups is not None]
    return tuple(
        Distributions.of(plan.features, plan.values, weight, time_slots, groupings)
        for weight in _weightings(plan.real_weight, plan.copies)
    )
