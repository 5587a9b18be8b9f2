"""Rows that are no data: totals, subtotals, and notes below the table."""

import numpy as np
import pandas as pd
import pyarrow as pa

from ncjax.runtime.warn import warn
from ncjax.tables.column import Column, as_mask, matches, pc
from ncjax.tables.grid import skipping
from ncjax.tables.numbers import Numbers

_SUM = "sum|average|mean|(zwischen|gesamt)?summe|gesamt|somme|suma|totale|totaal|合計|合计"
TOTAL = rf"(?i)^(grand |sub-?)?totals?\b|\b(sub)?totals?:?$|^({_SUM}):?$"
NOTE = r"(?i)^(\*|(notes?|sources?)\b)"
MAX_NOTES = 30
MAX_SUSPECTS = 5_000  # a label or a blank that is commoner than this is data


def _summands(found: Numbers) -> np.ndarray:
    """A column's numbers, with 0 for any other cell."""
    values = found.values("," if "," in found.evidence(point_by_default=True) else ".", strict=False)
    return values if np.isfinite(values).all() else np.nan_to_num(values, posinf=0, neginf=0)


def _n_digits(value: float) -> int:
    """How many significant digits a number has."""
    return len(f"{abs(value):.9e}".partition("e")[0].rstrip("0")) - 1


def _sums(columns: list[np.ndarray], labelled: np.ndarray, suspects: np.ndarray) -> np.ndarray:
    """Which of the suspect rows hold the sum of the rows above, from the top or from an earlier sum."""
    at, found = np.flatnonzero(suspects), np.zeros_like(suspects)
    cells = np.column_stack([values[at] for values in columns])
    sums_above = np.column_stack([values.cumsum()[at] for values in columns]) - cells
    largest = [np.abs(values).max(where=~suspects, initial=0) for values in columns]
    starts, left_out = [np.zeros(len(columns))], 0.0
    for i, row, running in zip(at.tolist(), cells, sums_above, strict=True):
        gaps = np.abs(running - left_out - starts - row).min(0)
        adds_up = gaps < 1e-3 * np.abs(row)  # cells may be rounded
        # With no label, the row must also be past coincidence: small counts add up by chance, and so do 1, 2, 4, 8.
        telling = [j for j in np.flatnonzero(adds_up) if row[j] != 2 * columns[j][i - 1]]
        stands_out = sum(abs(row[j]) > largest[j] for j in telling)
        exact = [row[j] for j in telling if gaps[j] < 1e-9 * abs(row[j]) and row[j] not in columns[j][:i]]
        convincing = stands_out * i >= 8 or sum(map(_n_digits, exact)) >= 4
        found[i] = i >= 3 and adds_up.any() and (labelled[i] or (convincing and 3 * adds_up.sum() >= (row != 0).sum()))
        if found[i] or labelled[i]:
            starts.append(running - left_out)
            left_out = left_out + row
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
    end = max((np.flatnonzero(found.fits)[-1] + 1 for found in numbers), default=len(rows))  # after the last number
    labelled, suspects, extra = np.zeros((3, len(rows)), bool)
    for column in labels:
        called = matches(column.text, TOTAL)
        labelled |= called & (called.sum() <= MAX_SUSPECTS)
        suspects |= ~column.filled & (column.text.null_count <= MAX_SUSPECTS)
    suspects[max(0, end - 2) : end] = True
    if numbers:
        summands, first = list(map(_summands, numbers)), np.arange(len(rows)) == 0
        extra = _sums(summands, labelled, suspects | labelled)
        upward = [np.where(extra, 0, values)[::-1] for values in summands]
        extra[0] = _sums(upward, labelled[::-1], first[::-1])[-1]  # a total may head the table
    if labels and 0 < len(rows) - end <= MAX_NOTES:
        extra[end:] |= _notes(labels, end, extra)
    if (doubtful := labelled & ~extra).any():
        label = next(column for column in labels if matches(column.text, TOTAL)[doubtful.argmax()])
        message = (
            f"row {rows[doubtful][0]} starts with {label.first(doubtful)!r}: pass "
            f"{skipping(rows[labelled])} if such rows are totals, or --text {label.name!r} if they are data"
        )
        if (labelled & extra).any() or (doubtful[end - 1 :].any() and _ends_each_group(label, doubtful)):
            raise ValueError(message)
        warn(message)
    return extra
