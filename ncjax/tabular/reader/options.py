"""What a user says about a file, and what reading it finds. The command line's help imports this, so it is light."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, Literal, TypedDict


def listed(values: Any) -> list[Any]:
    """Several values, or one by itself, as a list."""
    return list(values) if isinstance(values, Iterable) and not isinstance(values, str | bytes) else [values]


@dataclass(frozen=True)
class Options:
    """How to read the table, where that cannot be found from the file.

    Attributes:
        separator: The character between cells, or "tab" or "space".
        decimal: The decimal mark, a point or a comma.
        date_order: Whether the day, the month or the year comes first in dates such as 03/04/2024.
        encoding: The text encoding, such as cp1250.
        sheet: The sheet of a workbook; by default the fullest visible one.
        header_row: The row of column names, counting from 1; 0 for none.
        skip_rows: Rows to leave out, counting from 1.
        missing: Words or numbers that mean no value, besides the usual ones.
        text: Columns to read as categories, even if they hold numbers.
    """

    separator: str | None = None
    decimal: Literal[".", ","] | None = None
    date_order: Literal["dmy", "mdy", "ymd"] | None = None
    encoding: str | None = None
    sheet: str | None = None
    header_row: int | None = None
    skip_rows: tuple[int, ...] = ()
    missing: tuple[str, ...] = ()
    text: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if self.decimal not in (None, ".", ","):
            raise ValueError(f"decimal must be '.' or ','; got {self.decimal!r}")
        if self.date_order not in (None, "dmy", "mdy", "ymd"):
            raise ValueError(f"date_order must be 'dmy', 'mdy' or 'ymd'; got {self.date_order!r}")


class Spelling(TypedDict, total=False):
    """What reading a column's text settled. It is plain data, which a model keeps to read new rows alike."""

    kind: str  # "numbers", "dates", "durations", "text", or "empty" if no cell has a value
    decimal: str | None  # None if no cell needed a decimal mark
    unit: str
    scaled: bool  # whether the K of 1.5K means thousands, and is no unit
    padded: bool  # whether some numbers have leading zeros
    fraction: bool  # whether a workbook shows the numbers as percentages, 0.12 as 12%
    sizes: list[float]  # the smallest and the largest, 0 apart, which tell 12% from 0.12
    date_order: str | None
    last_year: int  # of the hundred that a two-digit year may mean
    minutes_first: bool  # whether 59:10 is minutes and seconds, and not hours and minutes
    words: list[str]  # that are categories here, though they usually mean no value


@dataclass(frozen=True)
class Conventions:
    """How a file writes its values. A saved model keeps its training file's, to read the next file alike."""

    separator: str | None = None
    decimal: str | None = None
    date_order: str | None = None
    columns: dict[str, Spelling] = field(default_factory=dict)
