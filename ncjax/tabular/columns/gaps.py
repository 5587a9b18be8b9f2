"""The days between two dates, such as an order's and its delivery's.

Members could not find that by themselves. It is a small difference between two inputs that each range over years.
"""

from dataclasses import replace

import numpy as np
from scipy.sparse.csgraph import minimum_spanning_tree

from ncjax.runtime.sizes import ceil_div
from ncjax.tabular.columns.dates import DAY
from ncjax.tabular.columns.schema import Feature, first_slots, quantities

MOST_GAPS = 10  # which is every pair of five dates. Over 11 dates get as many as link them all
LEAST_ROWS = 10  # that have both dates
SAMPLE_ROWS = 50_000
MILLISECONDS = 1000 * DAY  # in a day


def gap_between(earlier: np.ndarray, later: np.ndarray) -> np.ndarray:
    """The days from one date to another, to the millisecond, so that equal gaps do not differ by rounding."""
    return np.rint((later - earlier) * MILLISECONDS) / MILLISECONDS


def fill_gaps(features: tuple[Feature, ...], values: np.ndarray) -> np.ndarray:
    """The `values`, in which each gap has been worked out from its dates."""
    if any(feature.gaps for feature in features):
        slot_of = {feature.name: slot for feature, slot in first_slots(features)}
        for gap in quantities(features):
            if gap.is_gap:
                later, earlier = (values[:, slot_of[name]] for name in gap.columns)
                values[:, gap.slots.start] = gap_between(earlier, later)
    return values


def _variances(days: np.ndarray) -> np.ndarray:
    """`(dates, dates)`: the variance of each pair's gap, or infinity if too few rows have both."""
    is_present = 1.0 - np.isnan(days)
    centred = np.nan_to_num(days - np.nansum(days) / max(1, is_present.sum()))
    n_rows = is_present.T @ is_present
    sums = centred.T @ is_present
    squares = np.square(centred).T @ is_present
    mean = (sums - sums.T) / np.maximum(n_rows, 1)
    mean_square = (squares + squares.T - 2 * centred.T @ centred) / np.maximum(n_rows, 1)
    return np.where(n_rows >= LEAST_ROWS, np.maximum(mean_square - np.square(mean), 0), np.inf)


def _ranked_pairs(days: np.ndarray) -> tuple[list[list[int]], int]:
    """The pairs of dates, the most useful first, and how many of them it takes to link all the dates.

    Those links come first, as any other gap is a sum of theirs. A gap that varies less is the harder to see in its
    dates, so it is preferred.
    """
    variances = _variances(days)
    lengths = np.triu(np.where(np.isfinite(variances), 1 + variances, 0), 1)  # to SciPy, 0 is no link
    is_link = minimum_spanning_tree(lengths).toarray() > 0
    is_pair = lengths > 0
    is_link = (is_link | is_link.T) & is_pair
    order = np.lexsort([lengths[is_pair], ~is_link[is_pair]])
    return np.argwhere(is_pair)[order[: len(lengths) + MOST_GAPS]].tolist(), int(is_link.sum())


def with_gaps(features: tuple[Feature, ...], values: np.ndarray) -> tuple[Feature, ...]:
    """The features, with some pairs' gaps given to the later date of each. The targets have no say in which."""
    dates = [(feature.name, slot) for feature, slot in first_slots(features) if feature.kind == "date"]
    if len(dates) < 2:
        return features
    names, slots = zip(*dates, strict=True)
    days = values[:: ceil_div(len(values), SAMPLE_ROWS), list(slots)]
    pairs, n_links = _ranked_pairs(days)
    gaps: dict[str, list[str]] = {name: [] for name in names}
    for first, second in pairs[: max(n_links, MOST_GAPS)]:
        gap = gap_between(days[:, first], days[:, second])
        if np.nanmin(gap) < np.nanmax(gap):
            earlier, later = (first, second) if np.nanmean(gap) >= 0 else (second, first)
            gaps[names[later]].append(names[earlier])
    return tuple(replace(feature, gaps=tuple(gaps.get(feature.name, ()))) for feature in features)
