"""Where a table starts among a file's rows, what its columns are called, and what is in them."""

import collections
import itertools
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from ncjax.runtime.messages import warn
from ncjax.tabular.reader.cells import MISSING, is_duration, is_value, is_word
from ncjax.tabular.reader.grid import MOST_LISTED, Grid, check_size, skipping
from ncjax.tabular.reader.names import tidy
from ncjax.tabular.reader.options import Options

SAMPLE_ROWS = 300
MAX_TITLE_ROWS = SAMPLE_ROWS // 2
CHUNK_CELLS = 500_000  # that are Python's strings at a time
TOO_UNLIKELY = 1e-3  # a chance below which a row is no coincidence
YEARS = range(1801, 2200)  # that a column may be named for

Numbered = list[tuple[int, list[str]]]


@dataclass(frozen=True)
class Layout:
    """Where a table stands in a file."""

    header: list[str] | None
    first_row: int  # the number of the row after the header, or of the first row of data
    width: int


def _filled(cells: list[str]) -> int:
    return sum(map(bool, cells))


def _counts_up(cells: list[str]) -> bool:
    """Whether the cells are names such as 0, 1, 2 or 2021, 2022, 2023."""
    numbers = [int(cell) for cell in cells if cell.isdecimal()]
    if len(numbers) < 3 or len(numbers) < sum(map(is_value, cells)):
        return False
    return (numbers[0] == 0 or numbers[0] in YEARS) and all(b == a + 1 for a, b in itertools.pairwise(numbers))


def _is_second_header(row: list[str], below: list[list[str]]) -> bool:
    """Whether a row of words is too unlike the rows below to be data, as a survey's questions are above its answers.

    In each column of categories its cell must be new. The chance of that is about the share of cells that come once.
    """
    chance = 1.0
    for cell, column in zip(row, zip(*below, strict=True), strict=False):
        counts = collections.Counter(filter(None, column))
        if cell and 0 < len(counts) <= counts.total() / 2:
            if cell in counts:
                return False
            chance *= (1 + sum(count == 1 for count in counts.values())) / len(below)
            chance *= 0.1 if len(cell) > max(map(len, counts)) else 1
    return chance < TOO_UNLIKELY and not any(map(is_value, row))


def _is_year(cell: str) -> bool:
    return len(cell) == 4 and cell.isdecimal() and int(cell) in YEARS


def _is_header_of_years(row: list[str], below: list[list[str]]) -> bool:
    """Whether a row's numbers are all years, and it is too unlike the rows below for that to be chance."""
    columns = list(zip(*below, strict=True))
    years = {i: int(cell) for i, cell in enumerate(row) if _is_year(cell)}
    if not years or len(years) < sum(map(is_value, row)):
        return False
    n_alike = [sum(map(_is_year, columns[i])) for i in years]
    chance = math.prod((1 + n) / (1 + len(below)) for n in n_alike)
    are_round = all(year % 10 == 0 for year in years.values())
    if len(years) > 1 and not any(n_alike) and not are_round:  # other amounts are seldom so close as 2020 and 2021
        chance *= (1 + max(years.values()) - min(years.values())) / len(YEARS)
    if not row[0] and all(columns[0]):  # it is also the only row without a label
        chance /= 1 + len(below)
    return chance < TOO_UNLIKELY


def _refuse_second_header(number: int, header: list[str], body: Numbered) -> None:
    """Refuse a first row of data that looks like more of the header, which is row `number`."""
    (second, row), *rest = body
    below = [cells for _, cells in rest]
    if _is_second_header(row, below):
        raise ValueError(
            f"row {second} has {max(row, key=len)[:40]!r} and no cell that recurs, like a second header: "
            f"pass {skipping([second])}, or --header-row {number} if it is data"
        )
    names_each_column = all(header) and len(set(header)) == len(header) and row[0]
    if not names_each_column and _is_header_of_years(row, below):
        raise ValueError(
            f"row {second} has only years, like a header: pass --header-row {second}, or --header-row {number} "
            "if it is data"
        )


def _check_row_names(number: int, names: list[str], are_quoted: bool) -> None:
    """Refuse a header that is a name short, unless the first column is like R's row names: distinct text, or rising."""
    rises = all(map(str.isdecimal, names)) and all(int(a) < int(b) for a, b in itertools.pairwise(names))
    is_text = are_quoted or not all(map(is_value, names))
    if len(set(names)) < len(names) or not (is_text or rises):
        raise ValueError(
            f"row {number} names all columns but one: if that is the first, add a name for it, and if it is the last, "
            f"pass --header-row {number}"
        )
    warn(f"row {number} names all columns but one, taken to be the first; --header-row {number} makes it the last")


def _names_a_series(row: list[str], first: list[str], below: list[list[str]]) -> bool:
    """Whether a row is the header that pandas gives to one column and its index, and the `first` below it is data."""
    if len(row) != 2 or len(first) != 2 or row[0]:
        return False
    return is_duration(first[1]) or any(cells[1] == first[1] for cells in below)


def _header_or_data(number: int, what: str) -> ValueError:
    return ValueError(
        f"row {number} has {what}, so it may be the header or data: pass --header-row {number}, or --header-row 0 "
        "for no header"
    )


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
            if head[named][0].startswith(("# ", "% ", "! ", "// ")):  # a comment that happens to be as wide
                return named + 1, True
            above = rows[named][0]
            number = rows[named + 1][0]
            raise ValueError(
                f"row {number} has {words(below)[0]!r} in column {head[named][below.index(words(below)[0])]!r}, which "
                f"holds numbers. If that row gives units, pass {skipping([number])}; if it is the header "
                f"and row {above} is not, pass --header-row {number}"
            )
        if named == start or not is_value(head[start][0]):
            return named, True
    first = head[start]
    if _counts_up(first):
        return start, True
    if words(first):
        if sum(map(is_word, first)) > _filled(first) / 2 and len(words(first)) > 1:
            return start, True
        raise _header_or_data(rows[start][0], f"{words(first)[0]!r} among numbers")
    # Above text, a header's names do not come again; above numbers, it is data unless it names a text column.
    below = [cells for _, cells in rows[start + 1 :] if len(cells) == len(first)]
    if start and _names_a_series(head[start - 1], first, below):
        return start - 1, True
    repeats = sum(any(cells[i] == cell for cells in below) for i, cell in enumerate(first) if cell)
    is_header = not any(map(is_value, first)) and not numeric and repeats <= _filled(first) / 2
    for cell, column in zip(first, zip(*below, strict=True), strict=False):
        if is_header and is_duration(cell) and any(map(is_duration, column)):
            raise _header_or_data(rows[start][0], f"{cell!r} above other times")
    return start, is_header


def find_layout(records: Iterable[list[str]], options: Options, *, quotes_first_cells: bool = False) -> Layout:
    """Where the table stands, from the first of a file's rows."""
    header_row = options.header_row
    numbered = ((number, [cell.strip() for cell in cells]) for number, cells in enumerate(records, 1))
    filled = ((number, cells) for number, cells in numbered if any(cells) and number not in options.skip_rows)
    rows = list(itertools.islice((row for row in filled if row[0] >= (header_row or 0)), SAMPLE_ROWS))
    if not rows or (header_row and rows[0][0] != header_row):
        raise ValueError(f"row {header_row} is empty, so it is no header" if header_row else "the file holds no table")
    widths = collections.Counter(len(cells) for _, cells in rows)
    width = max(widths, key=lambda width: (widths[width] / (4 if width == 1 else 1), width))  # titles have one cell
    check_size(0, width)
    start, has_header = _find_header(rows, width) if header_row is None else (0, header_row != 0)
    while start and not has_header:
        number, above = rows[start - 1]
        if len(above) == width - 1 > 1 and all(map(is_word, above)):  # R gives its row names no heading
            row_names = [cells[0] for _, cells in rows[start:] if len(cells) == width]
            _check_row_names(number, row_names, quotes_first_cells)
            rows[start - 1] = (number, ["", *above])
            has_header = True
        elif len(above) == width and any(above[1:]) and all(map(is_word, filter(None, above))):
            has_header = True  # with a name over each group of columns
        elif len(above) != width or any(map(is_word, above)):
            break
        start -= 1  # the row above is the header, or else a row of data with few values
    number, cells = rows[start]
    if start:
        warn(f"the table starts at row {number}; what is above it was taken as a title")
    if not has_header:
        if header_row is None:
            warn(f"found no header, so row {number} is data; --header-row {number} overrides")
        return Layout(header=None, first_row=number, width=width)
    body = [(number, cells) for number, cells in rows[start + 1 :] if len(cells) == width]
    if header_row is None and len(body) > 1:
        _refuse_second_header(number, cells, body)
    width = max(width, max(i for i, cell in enumerate(cells) if cell) + 1)
    return Layout(header=(cells + [""] * width)[:width], first_row=number + 1, width=width)


def column_names(header: list[str] | None, width: int) -> list[str]:
    """The columns' names. One without a name is `column_N`, counting from 1, and a repeated name gains its position."""
    names: dict[str, None] = {}
    for position, cell in enumerate(header or [""] * width, 1):
        name = tidy(cell) or f"column_{position}"
        while name in names:
            warn(f"two columns are called {name!r}; the second is now '{name}_{position}'")
            name = f"{name}_{position}"
        names[name] = None
    return list(names)


def as_grid(records: Iterable[list[str]], layout: Layout, options: Options) -> Grid:
    """The table's cells, from all of a file's rows. One that is not blank needs a cell for each name, and no more."""
    width = layout.width
    skipped = set(options.skip_rows)
    misfits = []
    needed = width if layout.header is None else max(i for i, name in enumerate(layout.header) if name) + 1

    def body() -> Iterator[list[str]]:
        for number, cells in itertools.islice(enumerate(records, 1), layout.first_row - 1, None):
            cells = [] if number in skipped else cells
            if len(cells) != width and any(map(str.strip, cells[width:] if len(cells) >= needed else cells)):
                misfits.append((number, len(cells)))
            yield cells if len(cells) == width else (cells + [""] * width)[:width]

    rows = body()
    chunks = []
    n_rows = 0
    while len(misfits) <= MOST_LISTED:
        chunk = list(itertools.islice(rows, max(1, CHUNK_CELLS // width)))
        if not chunk:
            break
        chunks.append([pa.array(column, pa.string()) for column in zip(*chunk, strict=True)])
        n_rows += len(chunk)
        check_size(n_rows, width)
    if misfits:
        raise ValueError(
            f"row {misfits[0][0]} has {misfits[0][1]} cells where the table has {needed}: mend it, "
            f"or pass {skipping([number for number, _ in misfits])} or --separator CHARACTER or --header-row N"
        )
    columns = [pa.chunked_array([chunk[i] for chunk in chunks], pa.string()) for i in range(width)]
    return Grid(column_names(layout.header, width), columns, layout.first_row + np.arange(n_rows))
