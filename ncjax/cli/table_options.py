"""The options of every command that reads a table."""

import dataclasses
from pathlib import Path
from typing import Annotated, Any, Literal

import tyro


@dataclasses.dataclass(frozen=True)
class Reading:
    """How to read the table, where that cannot be found from the file.

    Attributes:
        separator: One character, "tab" or "space".
        decimal: The decimal mark.
        date_order: Day, month or year first, in dates such as 03/04/2024.
        encoding: A codec's name, such as cp1250.
        sheet: The sheet of a workbook.
        header_row: The row of column names, counting from 1; 0 for none.
        skip_rows: Rows to leave out, counting from 1.
        missing: Words or numbers that mean no value.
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

    def read(self, path: Path, training: Any = None, **changes: Any) -> tuple[Any, Any]:
        """The table and its conventions."""
        from ncjax.tables.options import Options
        from ncjax.tables.read import read_with_conventions

        return read_with_conventions(path, Options(**dataclasses.asdict(self) | changes), training)


ReadingFlags = Annotated[Reading, tyro.conf.OmitArgPrefixes]
AUTOMATIC = Reading()
