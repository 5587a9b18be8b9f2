"""Dates that stand apart from a column's others: a 9999-12-31 that means never, or a slip in the year.

Left in, one would pass for the last training date, and hide that every forecast lies past the real last one.

The rules look at the outermost two of the different dates, or 5% of them if that is more. The span is that of the other
dates. A date is a stray if it lies:

- over five spans away, and over a year, in any number of rows;
- over a span past an abrupt start or end, and over a year, in up to a quarter of the rows; or
- well past an abrupt start or end, and not in a run of five or more that are as close as the others, in few rows.

Among fewer than ten different dates only the first rule holds, and it needs 30 years. A stray is missing in new rows
too, except that a late one in few rows, and within five spans, may yet come.
"""

from dataclasses import replace

import numpy as np

from ncjax.runtime.messages import warn
from ncjax.tabular.columns.dates import as_clocks, find_parts
from ncjax.tabular.columns.gaps import fill_gaps
from ncjax.tabular.columns.schema import Feature, first_slots

YEAR = 365  # days: many rows on a date that is nearer than this are real, as a later wave of a survey is
LEAST_DATES = 10  # that are different, for their spacing to be known
WITH_FEW_DATES = 30 * YEAR  # days: the gap past which a date is remote even so
MOST_STRAYS = 0.05  # of the different dates, at either end
REMOTE = 5  # spans of the other dates, past which a date is no real one
FEW_ROWS = 0.02  # the largest share of the rows that slips of the hand explain
LEAST_FEW_ROWS = 3  # in a small table, they explain so many rows all the same
MANY_ROWS = 0.25  # the most that may hold a date that stands for none
SEVERAL_DATES = 5  # whose spacing shows whether a column ends abruptly or tails off, and whether a new period begins


def _count_outer(distinct: np.ndarray) -> int:
    return max(2, int(MOST_STRAYS * len(distinct)))


def _are_few(rows: np.ndarray) -> bool:
    return bool(rows.sum() <= max(LEAST_FEW_ROWS, FEW_ROWS * len(rows)))


def _are_remote(days: np.ndarray) -> np.ndarray:
    """Which dates lie many spans before or after the others, in however many rows."""
    distinct = np.unique(days[~np.isnan(days)])
    if len(distinct) < 3:
        return np.zeros(len(days), bool)
    n_outer = min(_count_outer(distinct), (len(distinct) - 1) // 2)
    first = distinct[n_outer]
    last = distinct[-1 - n_outer]
    least_gap = YEAR if len(distinct) >= LEAST_DATES else WITH_FEW_DATES
    is_wide = np.diff(distinct) > max(REMOTE * (last - first), least_gap)
    starts = distinct[1:][is_wide]
    ends = distinct[:-1][is_wide]
    return (days < starts[starts <= first].max(initial=-np.inf)) | (days > ends[ends >= last].min(initial=np.inf))


def _are_after_the_end(days: np.ndarray) -> np.ndarray:
    """Which few dates come after the others have ended, by a gap that is unlike any among those."""
    distinct = np.unique(days[~np.isnan(days)])
    if len(distinct) < LEAST_DATES:
        return np.zeros(len(days), bool)
    gaps = np.diff(distinct)
    inner = len(distinct) - 1 - _count_outer(distinct)
    usual = gaps[len(distinct) // 4 : inner]
    before_wide_gaps = inner + np.flatnonzero(gaps[inner:] > max(1, 2 * usual.max()))
    for end in before_wide_gaps.tolist():
        is_later = days > distinct[end]
        later_gaps = gaps[end + 1 :]
        last_span = distinct[end] - distinct[end - SEVERAL_DATES]
        ends_abruptly = last_span < min(gaps[end] / 3, 2.5 * SEVERAL_DATES * usual.mean())
        if gaps[end] > max(distinct[end] - distinct[0], YEAR):
            could_be_strays = is_later.mean() <= MANY_ROWS
        else:
            is_a_period = len(later_gaps) + 1 >= SEVERAL_DATES and np.median(later_gaps) <= usual.max()
            could_be_strays = _are_few(is_later) and not is_a_period
        if ends_abruptly and could_be_strays:
            return is_later
    return np.zeros(len(days), bool)


def with_strays_blank(feature: Feature, days: np.ndarray) -> Feature:
    """A column of dates whose strays count as missing. A few late ones do so only in training: their day may come."""
    is_remote = _are_remote(days)
    nearer = np.where(is_remote, np.nan, days)
    is_late = _are_after_the_end(nearer)
    is_early = _are_after_the_end(-nearer)
    is_stray = is_remote | is_late | is_early
    may_yet_come = is_late & _are_few(is_late)
    is_always_blank = is_stray & ~may_yet_come
    if not is_stray.any():
        return feature
    row = int(np.argmax(is_stray))
    others = f", and {is_stray.sum() - 1:,} more are like it" if is_stray.sum() > 1 else ""
    warn(
        f"column {feature.name!r} has {as_clocks(days[row]).astype('M8[D]')} at row {row} (counting from 0), far from "
        f"its other dates{others}. It is taken to be missing. If it is real, name the column in keep= or --keep"
    )
    return replace(
        feature,
        has_missing=True,
        blank_share=feature.blank_share + float(is_always_blank.mean()),
        blank_days=tuple(np.unique(np.floor(days[is_always_blank])).tolist()),
        slips=tuple(np.unique(days[may_yet_come]).tolist()),
        parts=find_parts(as_clocks(days[~is_stray & ~np.isnan(days)])),
    )


def without_slips(features: tuple[Feature, ...], values: np.ndarray) -> np.ndarray:
    """The training table's `values`, in which each slip has been made blank."""
    for feature, slot in first_slots(features):
        if feature.slips:
            values[np.isin(values[:, slot], feature.slips), slot : slot + len(feature.slots)] = np.nan
    return fill_gaps(features, values)
