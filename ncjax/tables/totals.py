"""Rows that are no data: totals, subtotals, and notes below the table."""

import collections
import functools
from collections.abc import Callable

import numpy as np
import pandas as pd
import pyarrow as pa

from ncjax.runtime.warn import warn
from ncjax.tables.column import Column, as_mask, matches, pc
from ncjax.tables.grid import MOST_LISTED, skipping, some_rows
from ncjax.tables.numbers import Numbers

_SUM = "sum|average|mean|(zwischen|gesamt)?summe|gesamt|somme|suma|totale|totaal|合計|合计"
TOTAL = rf"(?i)^(grand |sub-?)?totals?\b|\b(sub)?totals?:?$|^({_SUM}):?$"
NOTE = r"(?i)^(\*|(notes?|sources?)\b)"
MAX_NOTES = 30
MANY = 20  # of so many rows of one sort, a few add up by chance, and nearly all do only by design
LEAST_GROUPS = 8  # whose blank rows add up, for that to be no chance
LONGEST_SCAN = 4096  # suspects that are tried at once


def _summands(found: Numbers) -> np.ndarray:
    """A column's numbers, with 0 for any other cell."""
    values = found.values("," if "," in found.evidence(point_by_default=True) else ".", strict=False)
    return values if np.isfinite(values).all() else np.nan_to_num(values, posinf=0, neginf=0)


def _n_digits(value: float) -> int:
    """How many significant digits a number has."""
    return len(f"{abs(value):.9e}".partition("e")[0].rstrip("0")) - 1


def _adds_up(gaps: np.ndarray, cells: np.ndarray) -> np.ndarray:
    """Which cells are the sums from which they are `gaps` apart. They may be rounded."""
    return gaps < 1e-3 * np.abs(cells)


def _is_zero(gaps: np.ndarray, cells: np.ndarray) -> np.ndarray:
    """Which cells are 0, as the sums are from which they are `gaps` apart."""
    return (cells == 0) & (gaps < 1e-6)


def _hold_sums(gaps: np.ndarray, cells: np.ndarray, is_summed: np.ndarray) -> np.ndarray:
    """Which rows add up in one of the columns that are summed, or are rightly 0 in all of them."""
    if not is_summed.any():
        return np.zeros(len(cells), bool)
    gaps, cells = gaps[:, is_summed], cells[:, is_summed]
    return _adds_up(gaps, cells).any(1) | _is_zero(gaps, cells).all(1)


def _cells(columns: list[np.ndarray], at: np.ndarray) -> np.ndarray:
    return np.column_stack([values[at] for values in columns])


def _cells_and_sums_above(columns: list[np.ndarray], at: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    cells = _cells(columns, at)
    return cells, np.column_stack([values.cumsum()[at] for values in columns]) - cells


def _close_their_groups(columns: list[np.ndarray], unlabelled: np.ndarray) -> np.ndarray:
    """The rows with no label that hold the sum of those since the last such row, in a column where nearly all do."""
    at = np.flatnonzero(unlabelled)
    cells, sums_above = _cells_and_sums_above(columns, at)
    group_sums = np.diff(sums_above + cells, axis=0, prepend=0) - cells
    gaps = np.abs(group_sums - cells)
    is_telling = np.diff(at, prepend=-1) > 2  # below a group of one row, whatever is repeated adds up
    n_tried = (~_is_zero(gaps, cells))[is_telling].sum(0)
    is_summed = _adds_up(gaps, cells)[is_telling].sum(0) >= np.maximum(LEAST_GROUPS, 0.9 * n_tried)
    found = np.zeros_like(unlabelled)
    found[at] = _hold_sums(gaps, cells, is_summed)
    return found


def _bear_out_their_labels(columns: list[np.ndarray], at: np.ndarray, gaps: np.ndarray) -> np.ndarray:
    """Which of these rows are the sums that they are called.

    A cell that repeats the one above, as a year does, shows little, unless other totals add up in its column.
    """
    cells = _cells(columns, at)
    adds_up = _adds_up(gaps, cells)
    is_summed = (adds_up & (cells != _cells(columns, at - 1))).any(0)
    mostly_adds_up = 2 * adds_up.sum(1) > (cells != 0).sum(1)
    return _hold_sums(gaps, cells, is_summed) | mostly_adds_up | _is_zero(gaps, cells).all(1)


def _is_past_coincidence(
    columns: list[np.ndarray], i: int, gaps: np.ndarray, largest: list[float], is_new: Callable[[int], np.ndarray]
) -> bool:
    """Whether row `i` is a sum, though it has no label. Small counts add up by chance, and so do 1, 2, 4, 8."""
    row = np.array([values[i] for values in columns])
    adds_up = _adds_up(gaps, row)
    telling = [j for j in np.flatnonzero(adds_up).tolist() if row[j] != 2 * columns[j][i - 1]]
    stands_out = sum(abs(row[j]) > largest[j] for j in telling)
    exact = [row[j] for j in telling if gaps[j] < 1e-9 * abs(row[j]) and is_new(j)[i]]
    is_convincing = stands_out * i >= 8 or sum(map(_n_digits, exact)) >= 4
    return i >= 3 and is_convincing and 3 * adds_up.sum() >= (row != 0).sum()


def _sums(columns: list[np.ndarray], labelled: np.ndarray, suspects: np.ndarray) -> np.ndarray:
    """Which of the suspect rows hold the sum of the rows above, from the top or from an earlier sum.

    A sum of sums stands right below one, so its depth is its place in a run of them. A row is tried against the top,
    the last few sums, and the last of each depth, which keeps the work in proportion to the rows.
    """
    at, found = np.flatnonzero(suspects), np.zeros_like(suspects)
    cells, sums_above = _cells_and_sums_above(columns, at)
    largest = [np.abs(values).max(where=~suspects, initial=0) for values in columns]
    is_new = functools.cache(lambda j: ~pd.Index(columns[j]).duplicated())
    left_out, label_gaps = np.zeros(len(columns)), np.zeros(cells.shape)
    recent, by_depth = collections.deque(maxlen=4), {-1: left_out}
    depth, last_sum, k, n_tried = 0, -2, 0, 1
    while k < len(at):
        tried = slice(k, k + n_tried)
        starts = np.array([*recent, *by_depth.values()])[:, None]
        gaps = np.abs(sums_above[tried] - left_out - starts - cells[tried]).min(0)
        adds_up = np.asarray(_adds_up(gaps, cells[tried]).any(1))
        if not len(hits := np.flatnonzero(adds_up | labelled[at[tried]])):
            k += n_tried
            n_tried = min(4 * n_tried, LONGEST_SCAN)
            continue
        hit = int(hits[0])
        k += hit
        i = int(at[k])
        if labelled[i]:
            label_gaps[k] = gaps[hit]
        else:
            found[i] = _is_past_coincidence(columns, i, gaps[hit], largest, is_new)
        if found[i] or labelled[i]:
            depth = min(depth + 1, MANY) if i == last_sum + 1 else 0
            last_sum = i
            by_depth[depth] = sums_above[k] - left_out
            recent.append(by_depth[depth])
            left_out = left_out + cells[k]
        k += 1
        n_tried = 1
    called = labelled & suspects
    found[called] = _bear_out_their_labels(columns, np.flatnonzero(called), label_gaps[labelled[at]])
    if not found[3:].any():  # the sum of a row or two shows nothing by itself
        found[:] = False
    if called.sum() >= MANY and found[called].mean() < 0.5:
        found[called] = False
    return found


def _shapes(text: pa.ChunkedArray) -> pa.ChunkedArray:
    """What labels look like: c104 is 9, and Ann Lee is Aa Aa."""
    for pattern, mark in ((r"\S*[0-9]\S*", "9"), (r"\p{Lu}+", "A"), (r"\p{Ll}+", "a")):
        text = pc.replace_substring_regex(text, pattern, mark)
    return text


def _notes(labels: list[Column], end: int, totals: np.ndarray) -> np.ndarray:
    """Which of the rows from `end`, which have no numbers, are notes.

    Notes start with new words that are set apart or say so. A new id that looks like those above starts none.
    """
    steps = np.diff(labels[0].rows, prepend=labels[0].rows[0] - 1)
    apart, starts = (np.roll(totals, 1) | (steps > np.median(steps)))[end:], False
    for column in labels:
        above, below = column.text[:end].unique(), column.text[end:]
        ids = above if len(above) > 0.9 * end else above.filter(pc.match_substring_regex(above, "[0-9]"))
        familiar = pc.or_(pc.is_in(below, above), pc.is_in(_shapes(below), _shapes(ids[-1000:])))
        starts = starts | (column.filled[end:] & ~as_mask(familiar) & (apart | matches(below, NOTE)))
    return np.logical_or.accumulate(starts)


def _ends_each_group(label: Column, rows: np.ndarray) -> bool:
    """Whether what follows each of these rows is a label that has not come before, as after a group's summary."""
    codes = pd.factorize(label.text.to_numpy())[0]  # which count up in order of first appearance
    return bool((codes[1:] > np.maximum.accumulate(codes)[:-1])[rows[:-1] & ~rows[1:]].all())


def totals_and_notes(readings: list[Numbers], labels: list[Column]) -> np.ndarray:
    """Which rows are totals or notes. One that `labels` call a total, but does not add up, is the user's to judge."""
    rows = readings[0].column.rows
    numbers = [found for found in readings if found.fits.sum() > max(found.column.filled.sum() / 2, len(rows) / 4)]
    ends = [int(np.flatnonzero(found.fits)[-1]) + 1 for found in numbers]
    end = max(ends, default=len(rows))  # after the last number
    labelled, blank, extra = np.zeros((3, len(rows)), bool)
    for column in labels:
        labelled |= matches(column.text, TOTAL)
        blank |= ~column.filled
    if numbers:
        summands, first = list(map(_summands, numbers)), np.arange(len(rows)) == 0
        are_sums = labelled | _close_their_groups(summands, blank) if blank.any() else labelled
        suspects = are_sums | blank
        suspects[max(0, end - 2) : end] = True
        extra = _sums(summands, are_sums, suspects)
        upward = [np.where(extra, 0, values)[::-1] for values in summands]
        extra[0] = _sums(upward, labelled[::-1], first[::-1])[-1]  # a total may head the table
    if labels and end < len(rows):
        notes = _notes(labels, end, extra)
        if len(notes) <= MAX_NOTES:
            extra[end:] |= notes
        elif notes.any():
            remedy = skipping(rows[end:][notes])
            warn(
                f"the last {len(notes):,} rows have no numbers, and are kept as data. If they are notes, pass {remedy}"
            )
    if (doubtful := labelled & ~extra).any():
        label = next(column for column in labels if matches(column.text, TOTAL)[np.argmax(doubtful)])
        remedy = f"pass {skipping(rows[labelled])}"
        if labelled.sum() > MOST_LISTED:
            remedy = f"mend or delete those that do not add up, {some_rows(rows[doubtful])},"
        message = (
            f"row {rows[doubtful][0]} starts with {label.first(doubtful)!r}: {remedy} if such rows are totals, or "
            f"pass --text {label.name!r} if they are data"
        )
        if (labelled & extra).any() or (doubtful[end - 1 :].any() and _ends_each_group(label, doubtful)):
            raise ValueError(message)
        warn(message)
    return extra
