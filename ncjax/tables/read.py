"""A user's file to a DataFrame."""

import os
import warnings
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal

import pandas as pd

from ncjax.tables.delimited import read_delimited, to_utf8
from ncjax.tables.formats import is_arff, read_arff, read_parquet, read_xlsx
from ncjax.tables.grid import check_size, flag
from ncjax.tables.names import as_label, find_column
from ncjax.tables.options import Conventions, Options, listed
from ncjax.tables.typed import typed_table

UNSUPPORTED = {b"\xd0\xcf\x11\xe0": "an old xls workbook: save it as xlsx or CSV", b"\x1f\x8b": "compressed: unpack it"}


def _parquet(path: Path, options: Options) -> pd.DataFrame:
    if options.skip_rows or options.header_row is not None:
        raise ValueError("a Parquet file has its own header and rows, so --header-row and --skip-rows do not apply")
    table = read_parquet(path)
    for name in (table.columns[find_column(name, table)] for name in options.text):
        table[name] = table[name].astype(object).map(as_label, na_action="ignore").astype("str")
    return table


def _any_format(path: Path, options: Options, training: Conventions | None) -> tuple[pd.DataFrame, Conventions]:
    with path.open("rb") as file:
        check_size(0, 0, os.fstat(file.fileno()).st_size)
        start = file.peek(4)[:4]
        for magic, what in UNSUPPORTED.items():
            if start.startswith(magic):
                raise ValueError(f"the file is {what}")
        if start == b"PAR1":
            return _parquet(path, options), Conventions()
        if start == b"PK\x03\x04":
            grid = read_xlsx(path, options.sheet, options.header_row, options.skip_rows)
        elif is_arff(content := to_utf8(file.read(), options.encoding)):
            grid, nominal = read_arff(content, options.skip_rows)
            options = replace(options, text=(*options.text, *nominal))
        else:
            grid = read_delimited(content, options.separator, options.header_row, options.skip_rows)
    return typed_table(grid, options, training)


def read_with_conventions(
    path: Path,
    options: Options,
    training: Conventions | None = None,
    *,
    columns: Sequence[str] | None = None,
    categories: Mapping[str, Collection[str]] | None = None,
) -> tuple[pd.DataFrame, Conventions]:
    """`training` is how a model's training file was written, when this file is for that model."""
    options = replace(options, columns=columns or options.columns, text=(*options.text, *(categories or ())))
    try:
        table, found = _any_format(path, options, training)
        if options.columns is not None:
            positions = [find_column(name, table) for name in options.columns]
            table = table.iloc[:, positions].set_axis(list(options.columns), axis=1)
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None
    if options.missing:  # by value too, so that -999 also means -999.0
        numbers = pd.to_numeric(pd.Series(options.missing), errors="coerce").dropna()
        table = table.mask(table.isin([*options.missing, *numbers]))
    for name in found.padded if training is None else ():
        remedy = flag("text", repr(name))
        warnings.warn(f"column {name!r} has leading zeros and is read as numbers; {remedy} keeps codes", stacklevel=3)
    return table, found


def read_table(
    path: str | os.PathLike[str],
    *,
    separator: str | None = None,
    decimal: Literal[".", ","] | None = None,
    date_order: Literal["dmy", "mdy", "ymd"] | None = None,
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
        date_order: "dmy", "mdy" or "ymd", for dates such as 03/04/2024.
        encoding: a Python codec's name.
        sheet: the name of a workbook's sheet; by default the fullest.
        header_row: the row of column names, counting from 1; 0 for none, which gives `column_1` and so on.
        skip_rows: rows to leave out, counting from 1.
        missing: words or numbers that mean no value, besides the usual ones.
        text: columns to keep as text.
        columns: the only columns to return, by these names; the others are not checked.
    """
    words = tuple(str(word).strip() for word in listed(missing))
    lists = tuple(listed(skip_rows)), words, tuple(listed(text))
    options = Options(separator, decimal, date_order, encoding, sheet, header_row, *lists)
    return read_with_conventions(Path(path), options, columns=None if columns is None else listed(columns))[0]
