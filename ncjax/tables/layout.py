"""Where a table starts among a file's first rows, and what its columns are called."""

import collections
import itertools
import unicodedata
import warnings
from collections.abc import Collection
from dataclasses import dataclass

from ncjax.tables.cells import MISSING, is_value, is_word
from ncjax.tables.grid import check_size, flag

SAMPLE_ROWS = 300
MAX_TITLE_ROWS = 30

Numbered = list[tuple[int, list[str]]]


@dataclass(frozen=True)
class Layout:
    header: list[str] | None
    first_row: int  # the number of the row after the header, or of the first row of data
    width: int


def _filled(cells: list[str]) -> int:
    return sum(map(bool, cells))


def _counts_up(cells: list[str]) -> bool:
    """Names such as 0, 1, 2 or 2021, 2022, 2023."""
    numbers = [int(cell) for cell in cells if cell.isdecimal()]
    if len(numbers) < 3 or len(numbers) < sum(map(is_value, cells)):
        return False
    return (numbers[0] == 0 or 1800 < numbers[0] < 2200) and all(b == a + 1 for a, b in itertools.pairwise(numbers))


def _find_header(rows: Numbered, width: int) -> tuple[int, bool]:
    """The position in `rows` where the table starts, and whether that row is a header."""
    body = [cells for _, cells in rows[min(len(rows) // 2, MAX_TITLE_ROWS) :] if len(cells) == width] or [[""] * width]
    columns = [[cell for cell in column if cell not in MISSING] for column in zip(*body, strict=True)]
    numeric = [i for i, column in enumerate(columns) if column and sum(map(is_value, column)) > 0.9 * len(column)]
    used = sum(map(bool, columns))

    def is_full(cells: list[str]) -> bool:
        return (
            len(cells) >= used and _filled(cells) > used / 2 and not (cells[0].startswith("#") and len(cells) != width)
        )

    def words(cells: list[str]) -> list[str]:
        return [cells[i] for i in numeric if i < len(cells) and is_word(cells[i])]

    def names_only(cells: list[str]) -> bool:
        return bool(words(cells)) and not any(is_value(cells[i]) for i in numeric if i < len(cells))

    head = [cells for _, cells in rows[:MAX_TITLE_ROWS]]
    start = next((i for i, cells in enumerate(head) if is_full(cells)), 0)
    named = next((i for i, cells in enumerate(head) if is_full(cells) and names_only(cells)), None)
    if named is not None and (named == start or (used <= 3 and named - start <= 5)):
        # In a narrow table, a line such as "Rows,150" above the header looks like data.
        below = head[named + 1] if named + 1 < len(head) else []
        if names_only(below) and len(rows) > named + 2:
            above, number = rows[named][0], rows[named + 1][0]
            raise ValueError(
                f"row {number} has {words(below)[0]!r} in column {head[named][below.index(words(below)[0])]!r}, which "
                f"holds numbers. If that row gives units, pass {flag('skip_rows', number)}; if it is the header "
                f"and row {above} is not, pass {flag('header_row', number)}"
            )
        if named == start or not is_value(head[start][0]):
            return named, True
    first = head[start]
    if _counts_up(first):
        return start, True
    if words(first):
        if sum(map(is_word, first)) > _filled(first) / 2 and len(words(first)) > 1:
            return start, True
        raise ValueError(
            f"row {rows[start][0]} has {words(first)[0]!r} among numbers, so it may be the header or data: "
            f"pass {flag('header_row', rows[start][0])}, or {flag('header_row', 0)} for no header"
        )
    # Above text, a header's names do not come again; above numbers, it is data unless it names a text column.
    below = [cells for _, cells in rows[start + 1 :] if len(cells) == len(first)]
    repeats = sum(any(cells[i] == cell for cells in below) for i, cell in enumerate(first) if cell)
    return start, not any(map(is_value, first)) and not numeric and repeats <= _filled(first) / 2


def find_layout(sample: list[list[str]], header_row: int | None, skip_rows: Collection[int]) -> Layout:
    """From a file's first rows. `header_row` counts from 1, and 0 means that there is no header."""
    rows = [(number, [cell.strip() for cell in cells]) for number, cells in enumerate(sample, 1)]
    rows = [(number, cells) for number, cells in rows if any(cells) and number not in skip_rows]
    rows = [(number, cells) for number, cells in rows if number >= (header_row or 0)]
    if not rows or (header_row and rows[0][0] != header_row):
        raise ValueError(f"row {header_row} is empty, so it is no header" if header_row else "the file holds no table")
    widths = collections.Counter(len(cells) for _, cells in rows)
    width = max(widths, key=lambda width: (widths[width], width))
    check_size(0, width)
    start, has_header = _find_header(rows, width) if header_row is None else (0, header_row != 0)
    while start and not has_header:
        number, above = rows[start - 1]
        if len(above) == width - 1 > 1 and all(map(is_word, above)):  # R gives its row names no heading
            rows[start - 1], has_header = (number, ["", *above]), True
        elif len(above) != width or any(map(is_word, above)):
            break
        start -= 1  # or a row of data with few values
    number, cells = rows[start]
    if start:
        warnings.warn(f"the table starts at row {number}; what is above it was taken as a title", stacklevel=2)
    if not has_header:
        if header_row is None:
            warnings.warn(
                f"found no header, so row {number} is data; {flag('header_row', number)} overrides", stacklevel=2
            )
        return Layout(None, number, width)
    width = max(width, max(i for i, cell in enumerate(cells) if cell) + 1)
    return Layout((cells + [""] * width)[:width], number + 1, width)


def tidy(text: str) -> str:
    return " ".join(unicodedata.normalize("NFC", text).split())


def column_names(header: list[str] | None, width: int) -> list[str]:
    """A column without a name is `column_N`, counting from 1, and a repeated name gains its position."""
    names: dict[str, None] = {}
    for position, cell in enumerate(header or [""] * width, 1):
        name = tidy(cell) or f"column_{position}"
        while name in names:
            warnings.warn(f"two columns are called {name!r}; the second is now '{name}_{position}'", stacklevel=2)
            name = f"{name}_{position}"
        names[name] = None
    return list(names)
