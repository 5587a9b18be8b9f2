"""A user's file to a DataFrame."""

import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd
import pyarrow as pa

from ncjax.runtime.messages import warn
from ncjax.tabular.reader.arff import ARFF_START, read_arff
from ncjax.tabular.reader.cells import MISSING
from ncjax.tabular.reader.delimited import read_delimited, to_utf8
from ncjax.tabular.reader.grid import check_size
from ncjax.tabular.reader.names import as_label, find_columns, loose
from ncjax.tabular.reader.options import Conventions, Options, Spelling, listed
from ncjax.tabular.reader.parquet import read_parquet
from ncjax.tabular.reader.typed import typed_table
from ncjax.tabular.reader.units import sizes_of, to_training_units

UNSUPPORTED = {b"\xd0\xcf\x11\xe0": "an old xls workbook: save it as xlsx or CSV", b"\x1f\x8b": "compressed: unpack it"}

Categories = Mapping[str, Collection[str]]
AS_WRITTEN: Collection[str] = frozenset()  # the categories of a column, such as an id, that is to be copied unchanged


def _any_format(
    path: Path, options: Options, training: Conventions, columns: Sequence[str] | None, categories: Categories
) -> tuple[pd.DataFrame, Conventions]:
    """The table in a file of whichever format its first bytes show, and how it was written."""
    with path.open("rb") as file:
        check_size(0, 0, os.fstat(file.fileno()).st_size)
        start = file.peek(4)[:4]
        for magic, what in UNSUPPORTED.items():
            if start.startswith(magic):
                raise ValueError(f"the file is {what}")
        if start == b"PAR1":
            table = read_parquet(file, options)
            as_labels = (*options.text, *categories)
            for given, name in zip(as_labels, table.columns[find_columns(as_labels, table)], strict=True):
                if categories.get(given) is not AS_WRITTEN:
                    labels = pd.Series(table[name].map(as_label, na_action="ignore"))
                    absent = set(MISSING).difference(categories.get(given, MISSING))  # unless the model knows them
                    table[name] = labels.mask(labels.isin(absent))
            return table, Conventions()
        if start == b"PK\x03\x04":
            from ncjax.tabular.reader.workbook import read_xlsx

            grid = read_xlsx(file, options)
        else:
            content = to_utf8(file.read(), options.encoding)
            grid = (read_arff if ARFF_START.match(content) else read_delimited)(content, options)
            del content
    wanted = set(map(loose, columns or grid.names))
    for name in (name for name in grid.unsaved if loose(name) in wanted):
        fault = f"column {name!r} has formulas with no saved value: recalculate the workbook in a spreadsheet"
        if columns:
            raise ValueError(fault)
        warn(f"{fault}. Until then those cells are missing")
    nominal = [name for name, spelling in grid.declared.items() if spelling.get("kind") == "text"]
    as_text: dict[str, Spelling] = {name: {"kind": "text"} for name in grid.names if loose(name) not in wanted}
    worded = {**dict.fromkeys([*nominal, *options.text], ()), **categories}
    for position, words in zip(find_columns(worded, grid.names), worded.values(), strict=True):
        kept = filter(None, (*MISSING, *options.missing) if words is AS_WRITTEN else words)
        as_text[grid.names[position]] = {"kind": "text", "words": list(kept)}
    table, found = typed_table(grid, options, training, as_text)
    return table.astype(dict.fromkeys(nominal, "category")), found


def read_with_conventions(
    path: Path,
    options: Options,
    training: Conventions | None = None,
    *,
    columns: Sequence[str] | None = None,
    categories: Categories | None = None,
) -> tuple[pd.DataFrame, Conventions]:
    """A file's table, and how it was written.

    A file for a model comes with how its `training` file was written, and with the `categories` that it knows.
    """
    options = replace(options, missing=tuple(str(word).strip() for word in options.missing))
    categories = categories or {}
    try:
        table, found = _any_format(path, options, training or Conventions(), columns, categories)
        pa.default_memory_pool().release_unused()  # Arrow would keep the memory that held the text
        if columns is not None:
            table = table.iloc[:, find_columns(columns, table)].set_axis(list(columns), axis=1)
        if options.missing:  # by value too, so that -999 also means -999.0
            numbers = pd.to_numeric(pd.Series(options.missing), errors="coerce").dropna()
            may_be_missing = [categories.get(name) is not AS_WRITTEN for name in table]
            table = table.mask(table.isin([*options.missing, *numbers]) & may_be_missing)
        declared = set(map(loose, options.text))  # as categories, whose text no estimator reads again
        table = table.astype({name: "category" for name in table if loose(name) in declared})
        if training and training.columns:
            to_training_units(table, found, training)
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None
    if training:
        before_gaps = table.index[:-1][np.diff(table.index) > 1]
        if len(before_gaps):
            advice = "so the results after it move up; a ? in one cell keeps a blank row"
            warn(f"row {before_gaps[0] + 1} is blank or skipped, {advice}")
    else:
        for name, spelling in found.columns.items():
            if spelling.get("padded"):
                warn(f"column {name!r} has leading zeros and is read as numbers; --text {name!r} keeps codes")
    for name, values in table.items():
        if values.dtype.kind in "biuf":
            found.columns.setdefault(str(name), {})["sizes"] = sizes_of(values)
    return table.reset_index(drop=True), found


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
    r"""Read a table from CSV or a cousin of it, xlsx, Parquet or ARFF.

    The format and the options are found from the file's content. Titles, totals and notes are left out, with a warning.

    Args:
        path: The file.
        separator: The character between cells, or "tab" or "space".
        decimal: The decimal mark.
        date_order: Whether the day, the month or the year comes first in dates such as 03/04/2024.
        encoding: The name of a Python codec, such as "cp1250".
        sheet: The sheet of a workbook; by default the fullest visible one.
        header_row: The row of column names, counting from 1; 0 for none, which gives `column_1` and so on.
        skip_rows: Rows to leave out, counting from 1.
        missing: Words or numbers that mean no value, besides the usual ones.
        text: Columns to read as categories, whatever they spell.
        columns: The only columns to return, under these names; the others are not checked.

    Returns:
        A DataFrame of shape `(rows, columns)`, indexed from 0. Each column holds numbers, dates, durations or text.

    Raises:
        ValueError: If the file is broken, too large or ambiguous. The message names the row, the column and the
            option that settles it, spelt as on the command line: `--header-row 2` is `header_row=2`.

    Example:
        >>> import pathlib, tempfile
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     path = pathlib.Path(folder, "houses.csv")
        ...     _ = path.write_text("price;sold\n1.234,50;31.01.2024\n")
        ...     read_table(path)
            price       sold
        0  1234.5 2024-01-31
    """
    options = Options(
        separator=separator,
        decimal=decimal,
        date_order=date_order,
        encoding=encoding,
        sheet=sheet,
        header_row=header_row,
        skip_rows=tuple(listed(skip_rows)),
        missing=tuple(listed(missing)),
        text=tuple(listed(text)),
    )
    return read_with_conventions(Path(path), options, columns=None if columns is None else listed(columns))[0]
