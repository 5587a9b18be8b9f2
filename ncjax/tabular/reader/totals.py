"""Rows that are no data: totals, subtotals, and notes below the table.

A total has one or more numbers that are the sums of the rows above, to within 0.1%; a first row may be that of those
below. It must also have a label such as `Total` in the first three columns, have a blank label, or be at the foot.
Without a label, the sums must be past coincidence, in one of two ways:

- They are exact in four digits or more, or larger than every other value in a table of eight rows or more. A third of
  the row's numbers must be sums, unless it is right below another total.
- Groups end in a blank label, and in nine tenths of them one column adds up, to sums that differ from group to group. A
  third of the row's numbers must be sums, or the others must lie within the group's range, as averages do.

The total of a single row must repeat all of it, or a column that the other totals sum. A total of 0 counts only beside
others. A labelled row that does not add up is refused if such a row ends the table and each of its groups, or if other
totals do add up. Otherwise it is data, as are 20 or more such rows of which most do not add up.

Durations are summed as numbers are, but apart from them: a total need not sum what may be times of day. They alone
make no total of a row that has numbers and an ordinary label. `foot.py` has the rules for what follows the last total.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd

from ncjax.runtime.messages import warn
from ncjax.tabular.reader.column import Column, matches
from ncjax.tabular.reader.durations import are_durations, as_counts
from ncjax.tabular.reader.foot import below_the_grand_total, find_notes, find_statistics, refuse_statistics
from ncjax.tabular.reader.grid import MOST_LISTED, skipping, some_rows
from ncjax.tabular.reader.numbers import Numbers
from ncjax.tabular.reader.sums import close_their_groups, find_sums

_SUM = "sum|average|mean|(zwischen|gesamt)?summe|gesamt|somme|suma|totale|totaal|合計|合计"
TOTAL = rf"(?i)^(grand |sub-?)?totals?\b|\b(sub)?totals?:?$|^({_SUM}):?$"
MAX_NOTES = 30


def _summands(found: Numbers) -> np.ndarray:
    """A column's numbers, with 0 for any other cell."""
    values = found.values("," if "," in found.evidence(point_by_default=True) else ".", strict=False)
    values = values.astype(float) if values.dtype == object else values
    return values if np.isfinite(values).all() else np.nan_to_num(values, posinf=0, neginf=0)


class Amounts(NamedTuple):
    """Columns of one kind that a total could sum."""

    columns: list[np.ndarray]
    end: int  # after the last row that has any


def _are_most_of(cells: np.ndarray, column: Column) -> bool:
    """Whether these cells are most of a column that is not mostly blank."""
    return cells.sum() > max(column.filled.sum() / 2, len(cells) / 4)


def _amounts(columns: list[np.ndarray], cells: list[np.ndarray]) -> Amounts | None:
    return Amounts(columns, max(int(np.flatnonzero(where)[-1]) + 1 for where in cells)) if columns else None


def _numbers(readings: list[Numbers]) -> Amounts | None:
    numbers = [found for found in readings if _are_most_of(found.fits, found.column)]
    return _amounts(list(map(_summands, numbers)), [found.fits for found in numbers])


def _durations(readings: list[Numbers]) -> Amounts | None:
    worded = [found.column for found in readings if not found.fits[found.column.filled].all()]
    counts = []
    timed = []
    for column in worded:
        cells = are_durations(column)
        if _are_most_of(cells, column):
            counts += as_counts(column, cells)
            timed.append(cells)
    return _amounts(counts, timed)


def _totals(amounts: Amounts, labelled: np.ndarray, blank: np.ndarray, statistics: np.ndarray) -> np.ndarray:
    """Which rows are sums, of those with a total's label or a blank one, the first, and the last few."""
    columns, end = amounts
    foot = int(np.argmax(statistics)) if statistics.any() else end
    closing = close_their_groups(columns, labelled, are_called=True)
    closing |= close_their_groups(columns, blank, are_called=False)
    suspects = labelled | blank
    suspects[max(0, foot - 2) : end] = True
    found = find_sums(columns, labelled, closing, suspects)

    # A total may head the table, and is then the last row of the table upside down.
    upward = [np.where(found, 0, values)[::-1] for values in columns]
    is_last = np.arange(len(found)) == len(found) - 1
    found[0] = find_sums(upward, labelled[::-1], np.zeros_like(found), is_last)[-1]
    return found


def _ends_each_group(label: Column, rows: np.ndarray) -> bool:
    """Whether what follows each of these rows is a label that has not come before, as after a group's summary."""
    codes = pd.factorize(label.text.to_numpy())[0]  # which count up in order of first appearance
    return bool((codes[1:] > np.maximum.accumulate(codes)[:-1])[rows[:-1] & ~rows[1:]].all())


def totals_and_notes(readings: list[Numbers], labels: list[Column]) -> np.ndarray:
    """Which rows are totals or notes. One that `labels` call a total, but does not add up, is the user's to judge."""
    rows = readings[0].column.rows
    labelled, blank, extra = np.zeros((3, len(rows)), bool)
    for column in labels:
        labelled |= matches(column.text, TOTAL)
        blank |= ~column.filled
    numbers = _numbers(readings)
    durations = _durations(readings)
    amounts = numbers or durations
    end = amounts.end if amounts else len(rows)
    statistics = find_statistics(labels, len(rows), end)
    if numbers:
        extra = _totals(numbers, labelled, blank, statistics)
    if durations:
        has_numbers = np.any([values != 0 for values in numbers.columns], 0) if numbers else np.zeros_like(extra)
        extra |= _totals(durations, labelled, blank, statistics) & (labelled | blank | ~has_numbers)
    extra |= below_the_grand_total(rows, extra, statistics, end)
    if amounts and not extra[end - 1]:
        refuse_statistics(labels, statistics, end)
    # Runners who did not finish have no time, and are no notes.
    if labels and end < len(rows) and (numbers or extra[end - 1]):
        notes = find_notes(labels, end, extra)
        if len(notes) <= MAX_NOTES:
            extra[end:] |= notes
        elif notes.any():
            remedy = skipping(rows[end:][notes])
            warn(
                f"the last {len(notes):,} rows have no numbers, and are kept as data. If they are notes, pass {remedy}"
            )
    doubtful = labelled & ~extra
    if doubtful.any():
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
