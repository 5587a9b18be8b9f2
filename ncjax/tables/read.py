"""A user's file to a DataFrame."""

import os
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from ncjax.tables.columns import typed_table
from ncjax.tables.delimited import read_delimited, to_utf8
from ncjax.tables.formats import is_arff, read_arff, read_parquet, read_xlsx
from ncjax.tables.grid import check_size
from ncjax.tables.names import find_column, loose

UNSUPPORTED = {b"\xd0\xcf\x11\xe0": "an old xls workbook: save it as xlsx or CSV", b"\x1f\x8b": "compressed: unpack it"}


def _listed(values: Sequence[str]) -> list[str]:
    return [values] if isinstance(values, str) else list(values)


def read_table(
    path: str | os.PathLike[str],
    *,
    separator: str | None = None,
    decimal: str | None = None,
    date_order: str | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
    header_row: int | None = None,
    skip_rows: Sequence[int] = (),
    missing: Sequence[str] = (),
    text: Sequence[str] = (),
    columns: Sequence[str] | None = None,
) -> pd.DataFrame:
    """Read CSV or a cousin of it, ARFF, xlsx or Parquet, as numbers, dates and text.

    The format comes from the content and the options are found from the file. Where it is ambiguous, the
    error names the row, the column and the option that settles it, spelt as on the command line.

    Args:
        path: the file.
        separator: one character, "tab" or "space".
        decimal: the decimal mark, "." or ",".
        date_order: "dmy" or "mdy", for dates such as 03/04/2024.
        encoding: a Python codec's name.
        sheet: the name of a workbook's sheet; by default the fullest.
        header_row: the row of column names, counting from 1; 0 for none, which gives `column_1` and so on.
        skip_rows: rows to leave out, counting from 1.
        missing: words that mean no value, besides the usual ones.
        text: columns to keep as text.
        columns: the only columns to return, by these names; the others are not checked.
    """
    if decimal not in (None, ".", ",") or date_order not in (None, "dmy", "mdy"):
        raise ValueError(f"decimal must be '.' or ',' and date_order 'dmy' or 'mdy'; got {decimal!r}, {date_order!r}")
    path, text = Path(path), _listed(text)
    wanted = None if columns is None else {loose(name) for name in _listed(columns)}
    with path.open("rb") as file:
        try:
            check_size(0, 0, os.fstat(file.fileno()).st_size)
            start = file.peek(4)[:4]
            for magic, what in UNSUPPORTED.items():
                if start.startswith(magic):
                    raise ValueError(f"the file is {what}")
            if start == b"PAR1":
                table = read_parquet(path)
                table = table.astype({table.columns[find_column(name, table)]: "str" for name in text})
            else:
                if start == b"PK\x03\x04":
                    grid = read_xlsx(path, sheet, header_row, skip_rows)
                elif is_arff(content := to_utf8(file.read(), encoding)):
                    grid, nominal = read_arff(content, skip_rows)
                    text += nominal
                else:
                    grid = read_delimited(content, separator, header_row, skip_rows)
                as_text = {grid.names[find_column(name, grid.names)] for name in text}
                table = typed_table(
                    grid,
                    wanted=lambda name: wanted is None or loose(name) in wanted,
                    is_text=as_text.__contains__,
                    missing=[word.strip() for word in _listed(missing)],
                    decimal=decimal,
                    date_order=date_order,
                )
            if columns is None:
                return table
            return table.iloc[:, [find_column(name, table) for name in _listed(columns)]].set_axis(
                _listed(columns), axis=1
            )
        except ValueError as error:
            raise ValueError(f"{path}: {error}") from None
