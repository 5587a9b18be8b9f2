"""Rows that are no data: totals, subtotals, and notes below the table."""

import warnings

import numpy as np

from ncjax.tables.column import Column, as_mask, matches, pc
from ncjax.tables.grid import flag, skipping
from ncjax.tables.numbers import Numbers

_SUM = "sum|average|mean|(zwischen|gesamt)?summe|gesamt|somme|suma|totale|totaal|合計|合计"
TOTAL = rf"(?i)^(grand |sub-?)?totals?\b|\b(sub)?totals?:?$|^({_SUM}):?$"
NOTE = r"(?i)^(\*|(notes?|sources?)\b)"
MAX_NOTES = 30
MAX_SUSPECTS = 5_000  # a label or a blank that is commoner than this is data


def _summands(found: Numbers) -> np.ndarray:
    values = found.values("," if "," in found.evidence(point_by_default=True) else ".", strict=False)
    return values if np.isfinite(values).all() else np.nan_to_num(values, posinf=0, neginf=0)


def _sums(columns: list[np.ndarray], labelled: np.ndarray, suspects: np.ndarray) -> np.ndarray:
    """Which of the suspect rows hold the sum of the rows above, from the top or from an earlier sum."""
    at, found = np.flatnonzero(suspects), np.zeros_like(suspects)
    cells = np.column_stack([values[at] for values in columns])
    sums_above = np.column_stack([values.cumsum()[at] for values in columns]) - cells
    largest = [np.abs(values).max(where=~suspects, initial=0) for values in columns]
    starts, left_out = [np.zeros(len(columns))], 0.0
    for i, row, running in zip(at.tolist(), cells, sums_above, strict=True):
        adds_up = np.isclose(running - left_out - starts, row, rtol=1e-3).any(0) & (row != 0)  # cells may be rounded
        # With no label, the row must also be past coincidence: small counts add up by chance, and so do 1, 2, 4, 8.
        stands_out = sum(abs(row[j]) > largest[j] and row[j] != 2 * columns[j][i - 1] for j in np.flatnonzero(adds_up))
        convincing = stands_out * i >= 8 and 3 * adds_up.sum() >= np.count_nonzero(row)
        found[i] = i >= 3 and adds_up.any() and (labelled[i] or convincing)
        if found[i] or labelled[i]:
            starts.append(running - left_out)
            left_out = left_out + row
    return found


def _notes(labels: list[Column], end: int, totals: np.ndarray) -> np.ndarray:
    """Of the rows from `end`, which have no numbers. Notes start with new words that are set apart or say so."""
    steps = np.diff(labels[0].rows, prepend=labels[0].rows[0] - 1)
    apart, starts = (np.roll(totals, 1) | (steps > np.median(steps)))[end:], False
    for column in labels:
        new = column.filled[end:] & ~as_mask(pc.is_in(column.text[end:], column.text[:end].unique()))
        starts = starts | (new & (apart | matches(column.text[end:], NOTE)))
    return np.logical_or.accumulate(starts)


def totals_and_notes(readings: list[Numbers], labels: list[Column]) -> np.ndarray:
    """Which rows they are. A row that `labels` call a total, and that does not add up, is the user's to judge."""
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
        extra = _sums(list(map(_summands, numbers)), labelled, suspects | labelled)
    if labels and 0 < len(rows) - end <= MAX_NOTES:
        extra[end:] |= _notes(labels, end, extra)
    if (doubtful := labelled & ~extra).any():
        label = next(column for column in labels if matches(column.text, TOTAL)[doubtful.argmax()])
        message = (
            f"row {rows[doubtful][0]} starts with {label.text[int(doubtful.argmax())].as_py()[:40]!r}: pass "
            f"{skipping(rows[labelled])} if such rows are totals, or {flag('text', repr(label.name))} if they are data"
        )
        if (labelled & extra).any() or (doubtful.sum() == 1 and doubtful[end - 1 :].any()):
            raise ValueError(message)
        warnings.warn(message, stacklevel=2)
    return extra
