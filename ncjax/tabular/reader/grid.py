"""A table's cells as text, before their types are known, and the limits on its size."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from ncjax.tabular.reader.options import Spelling

MAX_BYTES = 2_000_000_000
MAX_COLUMNS = 10_000
MAX_CELLS = 200_000_000
MAX_CELL_LENGTH = 131_072  # which is also the limit of Python's csv module
MAX_TEXT = 200_000_000  # or 100 times the file's size, if that is more
MOST_LISTED = 10  # rows, in a message


@dataclass(frozen=True)
class Grid:
    """A table's cells as text. `rows` numbers each row as the user's editor or spreadsheet does, from 1."""

    names: list[str]
    columns: list[pa.ChunkedArray]
    rows: np.ndarray
    separator: str | None = None  # with a comma, or in a format that has none, 1.234 is a decimal by default
    declared: dict[str, Spelling] = field(default_factory=dict)  # what the format itself says of some columns
    unsaved: frozenset[str] = frozenset()  # a workbook's columns with formulas that have no saved value


def check_size(n_rows: int, n_columns: int, n_bytes: int = 0) -> None:
    """Refuse a table that is past any of the limits."""
    for what, size, limit in (
        ("bytes", n_bytes, MAX_BYTES),
        ("columns", n_columns, MAX_COLUMNS),
        ("cells", n_rows * n_columns, MAX_CELLS),
    ):
        if size > limit:
            raise ValueError(f"the table has {size:,} {what}, and the limit is {limit:,}")


def check_text(n_characters: int, file_size: int) -> None:
    """Refuse too much text. A workbook or a Parquet file stores a repeat once, so a small one can fill the memory."""
    limit = max(MAX_TEXT, 100 * file_size)
    if n_characters > limit:
        raise ValueError(f"with its repeats written out, the table's text is past the limit of {limit:,} characters")


def some_rows(rows: Sequence[int] | np.ndarray, between: str = ", ") -> str:
    """The numbers of these rows, or of the first few, for a message."""
    listed = between.join(map(str, rows[:MOST_LISTED]))
    return listed if len(rows) <= MOST_LISTED else f"{listed} and {len(rows) - MOST_LISTED:,} more"


def skipping(rows: Sequence[int] | np.ndarray) -> str:
    """The flag that would leave out these rows, for a message."""
    return f"--skip-rows {some_rows(rows, ' ')}"
