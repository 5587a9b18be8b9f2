"""From a grid of text to typed columns. What is ambiguous is settled once a file, or refused."""

from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa

from ncjax.runtime.messages import warn
from ncjax.tabular.reader.cells import MISSING
from ncjax.tabular.reader.column import Column, has_bytes, matches, pc
from ncjax.tabular.reader.grid import MAX_CELL_LENGTH, Grid, some_rows
from ncjax.tabular.reader.names import loose
from ncjax.tabular.reader.numbers import Numbers
from ncjax.tabular.reader.options import Conventions, Options, Spelling
from ncjax.tabular.reader.text import convert, find_kind
from ncjax.tabular.reader.totals import totals_and_notes


def _only(rows: np.ndarray, columns: list[Column]) -> list[Column]:
    """The columns at the rows that a mask marks."""
    numbers = columns[0].rows[rows]
    return (
        columns if rows.all() else [replace(column, text=column.text.filter(rows), rows=numbers) for column in columns]
    )


def _trimmed_columns(grid: Grid, options: Options) -> list[Column]:
    """The grid's columns, trimmed, and without blank rows or the unnamed empty columns that stray separators leave."""
    columns = []
    filled = np.zeros(len(grid.rows), bool)
    missing = {*MISSING, *options.missing}
    for position, (name, text) in enumerate(zip(grid.names, grid.columns, strict=True), 1):
        trimmed = pc.utf8_trim_whitespace(text) if has_bytes(text, high=ord(" ")) else text
        column = Column(name, trimmed, grid.rows, missing)
        sizes = pc.utf8_length(trimmed).to_numpy()
        long = sizes > MAX_CELL_LENGTH
        if long.any():
            raise ValueError(f"{column.cite(long)}, which is longer than the limit of {MAX_CELL_LENGTH:,} characters")
        if sizes.any() or name != f"column_{position}":
            columns.append(column)
            filled |= sizes > 0
    if not filled.any():
        raise ValueError("the table has a header but no rows")
    span = slice(np.argmax(filled), np.flatnonzero(filled)[-1])
    if len(columns) == 1 and (filled[span][1:] & filled[span][:-1]).any():  # one column, not double-spaced
        filled[span] = ~np.isin(grid.rows[span], options.skip_rows)  # a blank row is the only way to leave a value out
    return _only(filled, columns)


def _as_numbers(columns: list[Column], training: Mapping[str, Spelling]) -> list[Numbers]:
    """Each column read as numbers. A suffix such as K means what it did in training."""

    def read(column: Column) -> Numbers:
        known = training.get(loose(column.name), {})
        return Numbers(column, {"scaled": known["scaled"]} if "scaled" in known else {})

    with ThreadPoolExecutor(pa.cpu_count()) as pool:  # Arrow's kernels release the GIL
        return list(pool.map(read, columns))


def _has_leading_zeros(text: pa.ChunkedArray) -> bool:
    is_suspect = pc.and_not(pc.starts_with(text, "0"), pc.starts_with(text, "0."))  # which spares most a slow search
    return bool(matches(text.filter(is_suspect), "^0[0-9]+[A-Za-z]*$").any())


def _spelling(found: Numbers, known: Spelling) -> Spelling:
    """What a file's column holds. Its dates and times are read as those that are `known` from training."""
    is_time = known.get("kind") in ("dates", "durations") and found.plain is None
    spelling: Spelling = {**known, **({} if is_time else find_kind(found)), "fraction": False}
    if spelling["kind"] == "numbers":
        spelling["padded"] = _has_leading_zeros(found.column.text)
    return spelling


def typed_table(
    grid: Grid, options: Options, training: Conventions, as_text: Mapping[str, Spelling]
) -> tuple[pd.DataFrame, Conventions]:
    """The grid as a DataFrame that is indexed by row number, and how it was written. Some columns are `as_text`."""
    before = {loose(name): spelling for name, spelling in training.columns.items()}
    columns = _trimmed_columns(grid, options)
    readings = _as_numbers(columns, before)
    worded = [found.column for found in readings[:3] if found.plain is None or not found.fits.all()]
    labels = [column for column in worded if loose(column.name) not in map(loose, options.text)]
    extra = totals_and_notes(readings, labels)
    if extra.any():
        rows = columns[0].rows[extra]
        warn(f"left out totals or notes, in {'row' if len(rows) == 1 else 'rows'} {some_rows(rows)}")
        readings = _as_numbers(_only(~extra, columns), before)

    chosen: Spelling = {"decimal": options.decimal, "date_order": options.date_order}
    spellings = {}
    for found in readings:
        name = found.column.name
        as_found = as_text.get(name) or _spelling(found, before.get(loose(name), {}))
        spellings[found] = as_found | chosen | grid.declared.get(name, {})
    # Another separator suggests another locale, so the training file then settles neither question.
    known = training if training.separator == grid.separator else Conventions()
    usual = Conventions(grid.separator, options.decimal or known.decimal, options.date_order or known.date_order)
    values, conventions = convert(spellings, usual)
    return pd.DataFrame(values, copy=False).set_axis(readings[0].column.rows), conventions
