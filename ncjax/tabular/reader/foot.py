"""What may stand below a table's last row of data: statistics such as Min and Max, and notes.

Statistics go with a total that they follow. Where there is none, or another row is among them, the user must judge.

Notes hold no numbers. The first must have a label unlike those above, and follow a blank row or a total, or start with
`Note`, `Source` or `*`.
"""

import numpy as np
import pyarrow as pa

from ncjax.tabular.reader.column import Column, as_mask, matches, pc
from ncjax.tabular.reader.grid import MOST_LISTED, skipping

NOTE = r"(?i)^(\*|(notes?|sources?)\b)"
STATISTIC = r"(?i)^(min(imum)?|max(imum)?|mean|average|median|count|sd|std|st\w*\.? ?dev\w*)\.?:?$"


def _foot_start(end: int) -> int:
    """The first row that could be in the foot of the rows before `end`. A foot is short, and shorter than its table."""
    return max(end - MOST_LISTED, end // 2 + 1)


def find_statistics(label: Column, end: int) -> np.ndarray:
    """Which of the last rows before `end` are labelled as statistics. Each such label comes once, unlike a category."""
    found = np.zeros(len(label.text), bool)
    start = _foot_start(end)
    for row in start + np.flatnonzero(matches(label.text[start:end], STATISTIC)):
        found[row] = as_mask(pc.equal(label.text, label.text[row])).sum() == 1
    return found


def below_the_grand_total(rows: np.ndarray, totals: np.ndarray, statistics: np.ndarray, end: int) -> np.ndarray:
    """Which rows are `statistics` below a total of the whole table. Any other row there, such as Range, is refused."""
    below = np.zeros_like(totals)
    at = np.flatnonzero(totals[1:]) + 1  # one in the first row is above all the data
    if not len(at) or at[-1] + 1 < _foot_start(end):
        return below
    below[at[-1] + 1 : end] = True
    if statistics[below].all():
        return below
    stacked = at[at[-1] - at == np.arange(len(at))[::-1]]  # the last total, and those right above it
    if len(stacked) == 1 < len(at):  # a subtotal, and then a last group that has none
        return np.zeros_like(totals)
    raise ValueError(
        f"row {rows[below & ~statistics][0]} is below the table's total: pass {skipping(rows[below])} if such rows "
        f"sum the table up, or {skipping(rows[stacked])} if they are data"
    )


def refuse_statistics(label: Column, statistics: np.ndarray, end: int) -> None:
    """Refuse a foot of several `statistics` that follow no total. One alone, such as Max, may well be a name."""
    is_all_statistics = matches(label.text[: _foot_start(end)], STATISTIC).any()  # as pandas' `describe` gives
    if statistics.sum() > 1 and not is_all_statistics:
        foot = label.rows[np.argmax(statistics) : end]
        raise ValueError(
            f"row {foot[0]} starts with {label.first(statistics)!r}: pass {skipping(foot)} if such rows sum the "
            f"table up, or pass --text {label.name!r} if they are data"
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
