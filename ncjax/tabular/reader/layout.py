"""Where a table starts among a file's rows, what its columns are called, and what is in them."""

import collections
import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from ncjax.runtime.messages import warn
from ncjax.tabular.reader.cells import is_word
from ncjax.tabular.reader.grid import MOST_LISTED, Grid, check_size, skipping
from ncjax.tabular.reader.header import MAX_TITLE_ROWS, check_row_names, find_header, refuse_second_header
from ncjax.tabular.reader.names import tidy
from ncjax.tabular.reader.options import Options

SAMPLE_ROWS = 2 * MAX_TITLE_ROWS
CHUNK_CELLS = 500_000  # that are Python's strings at a time


@dataclass(frozen=True)
class Layout:
    """Where a table stands in a file."""

    header: list[str] | None
    first_row: int  # the number of the row after the header, or of the first row of data
    width: int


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
    start, has_header = find_header(rows, width) if header_row is None else (0, header_row != 0)
    while start and not has_header:
        number, above = rows[start - 1]
        if len(above) == width - 1 > 1 and all(map(is_word, above)):  # R gives its row names no heading
            row_names = [cells[0] for _, cells in rows[start:] if len(cells) == width]
            check_row_names(number, row_names, quotes_first_cells)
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
        refuse_second_header(number, cells, body)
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
