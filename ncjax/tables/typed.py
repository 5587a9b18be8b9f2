"""From a grid of text to typed columns. What is ambiguous is settled once a file, or refused."""

import warnings
from collections.abc import Collection, Mapping
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pyarrow as pa

from ncjax.tables.cells import MISSING
from ncjax.tables.column import Column, as_mask, has_bytes, matches, pc
from ncjax.tables.dates import date_order
from ncjax.tables.grid import MAX_CELL_LENGTH, Grid
from ncjax.tables.names import find_column, loose
from ncjax.tables.numbers import Numbers, decimal_mark
from ncjax.tables.options import Conventions, Options, Spelling
from ncjax.tables.text import convert, find_kind
from ncjax.tables.totals import totals_and_notes


def _only(rows: np.ndarray, columns: list[Column]) -> list[Column]:
    """The columns at the rows that a mask marks."""
    numbers = columns[0].rows[rows]
    return columns if rows.all() else [Column(column.name, column.text.filter(rows), numbers) for column in columns]


def _trimmed_columns(grid: Grid, skipped: tuple[int, ...]) -> list[Column]:
    """The grid's columns, trimmed, and without blank rows or the unnamed empty columns that stray separators leave."""
    columns, filled = [], np.zeros(len(grid.rows), bool)
    for position, (name, text) in enumerate(zip(grid.names, grid.columns, strict=True), 1):
        column = Column(name, pc.utf8_trim_whitespace(text) if has_bytes(text, high=ord(" ")) else text, grid.rows)
        sizes = pc.binary_length(column.text).to_numpy()
        if (
            sizes.max(initial=0) > MAX_CELL_LENGTH
            and (long := as_mask(pc.greater(pc.utf8_length(text), MAX_CELL_LENGTH))).any()
        ):
            raise ValueError(f"{column.cite(long)}, which is longer than the limit of {MAX_CELL_LENGTH:,} characters")
        if sizes.any() or name != f"column_{position}":
            columns.append(column)
            filled |= sizes > 0
    if not filled.any():
        raise ValueError("the table has a header but no rows")
    span = slice(filled.argmax(), np.flatnonzero(filled)[-1])
    if len(columns) == 1 and (filled[span][1:] & filled[span][:-1]).any():  # one column, not double-spaced
        filled[span] = ~np.isin(grid.rows[span], skipped)  # a blank row is the only way to leave a value out
    return _only(filled, columns)


def _as_numbers(columns: list[Column], missing: Collection[str], training: Mapping[str, Spelling]) -> list[Numbers]:
    """Each column read as numbers. A suffix such as K means what it did in training."""

    def read(column: Column) -> Numbers:
        known = training.get(loose(column.name), {})
        return Numbers(column, missing, {"scaled": known["scaled"]} if "scaled" in known else None)

    with ThreadPoolExecutor(pa.cpu_count()) as pool:  # Arrow's kernels release the GIL
        return list(pool.map(read, columns))


def _spelling(column: Column, found: Numbers, missing: Collection[str], known: Spelling, grid: Grid) -> Spelling:
    """What a file's column holds. Its dates and times are read as those that are `known` from training."""
    is_time = known.get("kind") in ("dates", "durations") and found.plain is None
    spelling: Spelling = {**known, **({} if is_time else find_kind(column, found, missing))}
    if spelling["kind"] == "numbers":
        spelling["padded"] = bool(matches(found.column.text[:10_000], "^0[0-9]+$").any())
        spelling["fraction"] = column.name in grid.stored_as_fractions
    return spelling


def typed_table(
    grid: Grid, options: Options, training: Conventions, wanted: Collection[str], labels: Mapping[str, Collection[str]]
) -> tuple[pd.DataFrame, Conventions]:
    """The grid as a DataFrame that is indexed by row number, and how it was written.

    Only `wanted` columns are typed, and those in `labels` are text in which those words are not missing.
    """
    columns, missing = _trimmed_columns(grid, options.skip_rows), {*MISSING, *options.missing}
    before = {loose(name): spelling for name, spelling in training.columns.items()}
    readings = _as_numbers(columns, missing, before)
    declared = {grid.names[find_column(name, grid.names)] for name in options.text}
    worded = [found.column for found in readings[:3] if found.plain is None or not found.fits.all()]
    if (extra := totals_and_notes(readings, [column for column in worded if column.name not in declared])).any():
        rows = ", ".join(map(str, columns[0].rows[extra][:20])) + ", …" * int(extra.sum() > 20)
        warnings.warn(f"left out totals or notes, in row{'s' * int(extra.sum() > 1)} {rows}", stacklevel=2)
        columns = _only(~extra, columns)
        readings = _as_numbers(columns, missing, before)

    spellings: dict[str, Spelling] = {}
    for column, found in zip(columns, readings, strict=True):
        name = column.name
        if loose(name) not in wanted or name in declared or name in grid.nominal or name in labels:
            spellings[name] = {"kind": "text", "words": list(filter(None, labels.get(name, ())))}
        else:
            spellings[name] = _spelling(column, found, missing, before.get(loose(name), {}), grid)

    # Another separator suggests another locale, so the training file then settles neither question.
    known = training if training.separator == grid.separator else Conventions()
    kinds = {found: spellings[found.column.name]["kind"] for found in readings}
    written = [
        found for found in kinds if kinds[found] == "numbers" and found.column.name not in grid.stored_as_numbers
    ]
    dates = [found.column for found in kinds if kinds[found] == "dates"]
    decimal = options.decimal or decimal_mark(written, known.decimal, point_by_default=grid.separator in (None, ","))
    order = options.date_order or date_order(dates, known.date_order)

    table, written_names = {}, {found.column.name for found in written}
    for column, found in zip(columns, readings, strict=True):
        name = column.name
        spellings[name].update(decimal=decimal if name in written_names else None, date_order=order)
        table[name], spellings[name] = convert(column, found, missing, spellings[name])
    frame = pd.DataFrame(table, copy=False).astype(dict.fromkeys(grid.nominal, "category"))
    frame.index = pd.Index(columns[0].rows)
    return frame, Conventions(grid.separator, decimal, order, spellings)
