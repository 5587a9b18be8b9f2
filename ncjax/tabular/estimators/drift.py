"""Whether each column of new rows is distributed as it was in training, and what a change does to the predictions."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from ncjax.tabular.columns.schema import Feature, Quantity, quantities
from ncjax.tabular.estimators.distributions import OF_UNSEEN, Distributions, count_rows_a_draw, find_bins

FALSE_ALARMS = 0.02  # the most chance that a batch like the training rows has any column named
LEAST_SHIFT = 0.03  # that is named, however many rows show it
MOST_DAYS_LATER = 5 * 365.25  # than the last training date, that a date may be and be no shift
EFFECT_ROWS = 1000
MOST_EFFECTS = 200  # columns, as the time grows with the square of their number

NO_SUMMARIES = (
    "an earlier release fitted this model, so it has no summaries of its columns to measure drift by. Fit it again, or "
    "in Python pass its training rows, as in model.drift(X, reference=rows)"
)


class Change(NamedTuple):
    """How one quantity's new values differ from those of training."""

    quantity: Quantity
    bin_of: Callable[[np.ndarray], np.ndarray]  # from a table's values to each row's bin
    examples: np.ndarray  # (bins, its slots)
    surplus: np.ndarray  # (bins,): the share of the new rows in each, less that of the training rows
    shift: float
    drifted: bool


def _finite_edges(training: Distributions, i: int) -> np.ndarray:
    return training.edges[i][np.isfinite(training.edges[i])]


class Recent(NamedTuple):
    """The times at which new rows may pile up, and be no shift."""

    bins: slice  # the last of which takes in the times up to the `latest`
    latest: float


def _recent_times(training: Distributions, used: list[Quantity], i: int) -> Recent | None:
    """Which of a quantity's values are recent, if it is a time.

    The last bin is recent. So is more of a date that keeps close to another: the orders that follow the last training
    order are delivered among the last training deliveries.
    """
    edges = _finite_edges(training, i)
    if not training.is_time[i] or len(edges) < 3:
        return None
    feature = used[i].feature
    span = np.ptp(edges)
    gaps = (j for j, gap in enumerate(used) if gap.is_gap and feature.name in gap.columns)
    usual_gaps = [_finite_edges(training, j)[1:-1] for j in gaps]
    leeways = [np.ptp(usual) for usual in usual_gaps if len(usual) and np.ptp(usual) < span / 2]
    first_bin = 1 + np.searchsorted(edges, edges[-2] - max(leeways, default=0), "right")
    reach = min(span, MOST_DAYS_LATER) if feature.kind == "date" else span
    return Recent(bins=slice(int(first_bin), len(edges) + 1), latest=edges[-1] + reach)


def _as_if_no_time_had_passed(new: np.ndarray, old: np.ndarray, recent: slice) -> np.ndarray:
    """A time's new shares, with what the `recent` bins have beyond their old shares spread over the earlier ones."""
    earlier = slice(OF_UNSEEN, recent.start)
    new = new.copy()
    extra = max(0.0, new[recent].sum() - old[recent].sum())
    new[recent] = old[recent] * (new[recent].sum() - extra) / old[recent].sum()
    spread_over = earlier if old[earlier].any() else recent
    new[spread_over] += extra * old[spread_over] / old[spread_over].sum()
    return new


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


def _new_rows_a_draw(bins: np.ndarray, groups: np.ndarray | None, in_training: float) -> float:
    """How many new rows tell as much as one independent row. A few groups cannot show how alike their rows are."""
    if groups is None:
        return 1.0
    rows_a_group = int(np.square(np.bincount(groups)).sum()) / len(bins)
    return max(count_rows_a_draw(bins, groups), min(in_training, rows_a_group))


def _change(
    training: Distributions, used: list[Quantity], i: int, values: np.ndarray, groups: np.ndarray | None
) -> Change:
    quantity = used[i]
    recent = _recent_times(training, used, i)

    def bin_of(rows: np.ndarray) -> np.ndarray:
        column = rows[:, quantity.slots.start]
        bins = find_bins(quantity.feature, training.edges[i], column)
        return np.where(column <= recent.latest, np.minimum(bins, recent.bins.stop - 1), bins) if recent else bins

    bins = bin_of(values)
    new = np.bincount(bins, minlength=training.shares.shape[1]).astype(float) / len(bins)
    old = _expected_shares(training, i, unseen_share=new[OF_UNSEEN])
    if recent:
        new = _as_if_no_time_had_passed(new, old, recent.bins)
    surplus = new - old
    # The largest change in the share of the rows that have any set of categories, or any range of numbers.
    shift = float(np.abs(surplus).sum() / 2 if quantity.feature.categories else np.ptp(surplus.cumsum()))

    rows_a_draw = _new_rows_a_draw(bins, groups, training.rows_a_draw[i])
    # If new rows come in groups then so did the old. Where the fit did not measure theirs, they are taken to be alike.
    old_rows_a_draw = training.rows_a_draw[i] if training.rows_a_draw[i] > 1 else rows_a_draw
    n_old = max(1, training.n_rows / old_rows_a_draw)
    n_new = max(1, len(bins) / rows_a_draw)
    pooled = ((n_old * old + n_new * new) / (n_old + n_new)).clip(0, 1)
    chance = min(
        _chance_of_shift(quantity.feature, shift, pooled, 1 / (1 / n_old + 1 / n_new)),
        _chance_of_one_bin(old, new, n_old, n_new),
    )
    is_sure = chance < FALSE_ALARMS / (2 * len(used))  # each quantity has two chances to be named
    return Change(
        quantity=quantity,
        bin_of=bin_of,
        examples=training.examples[:, quantity.slots],
        surplus=surplus,
        shift=min(1.0, shift),
        drifted=bool(is_sure and shift >= LEAST_SHIFT),
    )


def find_changes(
    training: Sequence[Distributions],
    features: tuple[Feature, ...],
    values: np.ndarray,
    groups: np.ndarray | None = None,
) -> list[Change]:
    """How each quantity's `values` differ from those of training, under whichever weighting of that is nearest."""
    used = quantities(features)
    by_weighting = [[_change(weighted, used, i, values, groups) for i in range(len(used))] for weighted in training]
    return min(by_weighting, key=lambda changes: sum(change.shift for change in changes))


def _moves_back(bins: np.ndarray, surplus: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The fewest rows whose move would undo a change, and the bin that each goes to. They keep their order."""
    counts = np.bincount(bins)
    n_leaving = np.round(surplus * len(bins))
    order = np.argsort(bins, kind="stable")
    place_in_bin = np.arange(len(bins)) - (counts.cumsum() - counts)[bins[order]]
    rows = order[place_in_bin < n_leaving[bins[order]]]
    lacking = (-surplus).clip(0).cumsum()
    return rows, np.searchsorted(lacking, (np.arange(len(rows)) + 0.5) / max(1, len(rows)) * lacking[-1])


def shifts(changes: Sequence[Change]) -> pd.DataFrame:
    """A row for each column, with its `shift` and whether it has `drifted`. A gap counts for both its dates."""
    names = [change.quantity.feature.name for change in changes if not change.quantity.is_gap]
    rows = [(name, change.shift, change.drifted) for change in changes for name in change.quantity.columns]
    table = pd.DataFrame(rows, columns=["column", "shift", "drifted"]).astype({"shift": float, "drifted": bool})
    return table.groupby("column").max().loc[names]


def with_effects(
    changes: Sequence[Change], values: np.ndarray, predict: Callable[[np.ndarray], np.ndarray]
) -> pd.DataFrame:
    """`NCEstimator.drift`. The sizes of the changes in `predict`'s `(rows, outputs)` add up to a row's effect."""
    table = shifts(changes)
    sample = values[np.random.default_rng(0).permutation(len(values))[:EFFECT_ROWS]]
    predicted = predict(sample)

    def effect(name: str) -> float:
        restored = sample.copy()
        is_moved = np.zeros(len(sample), bool)
        for change in changes:
            if name in change.quantity.columns:
                rows, bins = _moves_back(change.bin_of(sample), change.surplus)
                restored[rows, change.quantity.slots] = change.examples[bins]
                is_moved[rows] = True
        if not is_moved.any():
            return 0.0
        return float(np.abs(predict(restored[is_moved]) - predicted[is_moved]).sum() / len(sample))

    most_shifted = table.sort_values(["drifted", "shift"], ascending=False).index[:MOST_EFFECTS]
    table.insert(1, "effect", pd.Series({name: effect(name) for name in most_shifted}, dtype=float))
    return table
