"""What may stand below a table's last row of data: statistics such as Min and Max, and notes.

Statistics go with a total that they follow. If another row is among them, or there is no total, the user must judge.

Notes hold no numbers. The first must have a label unlike those above, and follow a blank row or a total, or start with
`Note`, `Source` or `*`.
"""

import numpy as np
import pyarrow as pa

from ncjax.tabular.reader.column import Column, as_mask, matches, pc
from ncjax.tabular.reader.grid import skipping

NOTE = r"(?i)^(\*|(notes?|sources?)\b)"
STATISTIC = r"(?i)^(min(imum)?|max(imum)?|mean|average|median|count|n|sem|sd|std|st\w*\.? ?dev\w*)\.?:?$"
LONGEST_FOOT = 10  # rows, without the total and any notes


def find_statistics(labels: list[Column], n_rows: int, end: int) -> np.ndarray:
    """Which of the last few rows before `end` have a statistic's name for their first label. A category's recurs."""
    found = np.zeros(n_rows, bool)
    for row in range(max(1, end - LONGEST_FOOT), end):
        text = next((column.text for column in labels if column.text[row].is_valid), None)
        if text is not None and matches(text[row : row + 1], STATISTIC).all():
            found[row] = as_mask(pc.equal(text, text[row])).sum() == 1
    return found


def below_the_grand_total(rows: np.ndarray, totals: np.ndarray, statistics: np.ndarray, end: int) -> np.ndarray:
    """Which rows are `statistics` below a total of the whole table. A few others there, such as Range, are refused."""
    none = np.zeros_like(totals)
    if not totals.any():
        return none
    last = int(np.flatnonzero(totals)[-1])
    below = none.copy()
    below[last + 1 : end] = True
    first = last  # of the totals that stand together there
    while first and totals[first - 1]:
        first -= 1
    is_subtotal = first == last and totals.sum() > 1  # a grand total is the only one, or stands right below another
    if is_subtotal:
        return none
    if statistics[below].all():
        return below
    if below.sum() > LONGEST_FOOT or below.sum() >= first:  # too many for a foot, or as many as stand above
        return none
    raise ValueError(
        f"row {rows[below & ~statistics][0]} follows the last total: pass {skipping(rows[below])} if such rows sum "
        f"the table up, or, if they are data, leave out only the total with {skipping(rows[first : last + 1])}"
    )


def refuse_statistics(labels: list[Column], statistics: np.ndarray, end: int) -> None:
    """Refuse a short foot that is mostly `statistics`, where there is no total. One alone, as Max, may be a name."""
    start = int(np.argmax(statistics))
    n_rows = end - start
    if statistics.sum() > max(1, n_rows / 2) and 3 * n_rows <= end:
        label = next(column for column in labels if column.filled[start])
        raise ValueError(
            f"row {label.rows[start]} starts with {label.first(statistics)!r}: pass {skipping(label.rows[start:end])} "
            f"if such rows sum the table up, or pass --text {label.name!r} if they are data"
        )


def _shapes(text: pa.ChunkedArray) -> pa.ChunkedArray:
    """What labels look like: c104 is 9, and Ann Lee is Aa Aa."""
    for pattern, mark in ((r"\S*[0-9]\S*", "9"), (r"\p{Lu}+", "A"), (r"\p{Ll}+", "a")):
        text = pc.replace_substring_regex(text, pattern, mark)
    return text


def find_notes(labels: list[Column], end: int, totals: np.ndarray) -> np.ndarray:
    """Which of the rows from `end`, which have no numbers, are notes.

    Notes start with new words that are set apart or say so. A new id that looks like those above starts none.
    """
    steps = np.diff(labels[0].rows, prepend=labels[0].rows[0] - 1)
    apart = (np.roll(totals, 1) | (steps > np.median(steps)))[end:]
    starts = False
    for column in labels:
        above = column.text[:end].unique()
        below = column.text[end:]
        ids = above if len(above) > 0.9 * end else above.filter(pc.match_substring_regex(above, "[0-9]"))
        familiar = pc.or_(pc.is_in(below, above), pc.is_in(_shapes(below), _shapes(ids[-1000:])))
        starts = starts | (column.filled[end:] & ~as_mask(familiar) & (apart | matches(below, NOTE)))
    return np.logical_or.accumulate(starts)
