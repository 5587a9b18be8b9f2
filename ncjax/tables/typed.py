"""From a grid of text to typed columns. What is ambiguous is settled once a file, or refused."""

import re
import warnings
from collections.abc import Callable, Collection, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from ncjax.tables import cells
from ncjax.tables.column import Column, as_mask, pc, trimmed, without
from ncjax.tables.dates import as_dates, date_order, holds_dates
from ncjax.tables.grid import Grid, flag
from ncjax.tables.names import find_column, loose
from ncjax.tables.numbers import Numbers, decimal_mark
from ncjax.tables.options import Conventions, Options

TOTAL = re.compile(r"(grand |sub)?totals?\b.*|(sum|average|mean):?", re.IGNORECASE)


def _each(function: Callable[[Any], Any], columns: Iterable[Any]) -> Iterator[Any]:
    """In parallel. The iterator lets go of each result as it gives it."""
    with ThreadPoolExecutor(pa.cpu_count()) as pool:  # Arrow's kernels release the GIL
        return pool.map(function, columns)


def _trimmed_columns(grid: Grid, missing: Collection[str]) -> list[Column]:
    """Without blank rows, or the unnamed empty columns that stray separators leave."""
    texts = list(_each(trimmed, grid.columns))
    filled = [as_mask(pc.not_equal(text, "")) for text in texts]
    rows = np.any(filled, axis=0)
    if not rows.any():
        raise ValueError("the table has a header but no rows")
    texts = _each(lambda text: without(text if rows.all() else text.filter(rows), (*cells.MISSING, *missing)), texts)
    row_numbers = grid.rows[rows]
    return [
        Column(name, text, row_numbers)
        for position, (name, text, has_text) in enumerate(zip(grid.names, texts, filled, strict=True), 1)
        if has_text.any() or name != f"column_{position}"
    ]


def _refuse_a_total(column: Column) -> None:
    last, number = column.text[-1].as_py() or "", column.rows[-1]
    if TOTAL.fullmatch(last) and pc.equal(column.text, last).true_count == 1:
        raise ValueError(
            f"row {number} starts with {last!r}: pass {flag('skip_rows', number)} if it is a total, "
            f"or {flag('text', repr(column.name))} if it is data"
        )


def _compare(training: Conventions, numbers: list[Numbers], rows: np.ndarray) -> None:
    """What would silently shift a model's predictions."""
    if (gaps := np.diff(rows) > 1).any():
        warnings.warn(
            f"row {rows[np.argmax(gaps)] + 1} is blank or skipped, so the results after it move up; "
            f"a ? in one cell keeps a blank row",
            stacklevel=2,
        )
    units = {loose(name): unit for name, unit in training.units.items()}
    for found in numbers:
        before = units.get(loose(found.column.name), "")
        # A unit may be left off, or a currency added. But a workbook holds 12% as 0.12, and 1.5k is not 1.5.
        harmless = "%" not in before if not found.unit else not before and re.fullmatch(cells.CURRENCY, found.unit)
        if found.unit != before and not harmless:
            cell = found.column.cite(as_mask(found.column.text.is_valid()))
            raise ValueError(f"{cell}, but in training it had {f'the unit {before!r}' if before else 'no unit'}")


def typed_table(grid: Grid, options: Options, training: Conventions | None) -> tuple[pd.DataFrame, Conventions]:
    """Columns that `options` does not ask for are left as text, and unchecked."""
    columns = _trimmed_columns(grid, options.missing)
    as_text = {grid.names[find_column(name, grid.names)] for name in options.text}
    wanted = {loose(name) for name in options.columns or grid.names}
    label = next((column for column in columns[:3] if column.text[-1].is_valid), None)
    if label and label.name not in as_text:
        _refuse_a_total(label)

    def as_numbers(column: Column) -> Numbers | None:
        if loose(column.name) not in wanted or column.name in as_text:
            return None
        return Numbers(Column(column.name, without(column.text, cells.MISSING_AMONG_NUMBERS), column.rows))

    table: dict[str, Any] = {}
    numbers, dates = [], []
    for column, candidate in zip(columns, _each(as_numbers, columns), strict=True):
        table[column.name] = None
        if candidate:
            if column.text.null_count == len(column.text):
                table[column.name] = np.full(len(column.text), np.nan)
                continue
            if holds_dates(candidate.column):
                dates.append(candidate.column)
                continue
            if candidate.column.mostly(candidate.fits(), "numbers"):
                numbers.append(candidate)
                continue
        table[column.name] = pd.array(pc.utf8_normalize(column.text, "NFC"), dtype="str")
    if training:
        _compare(training, numbers, columns[0].rows)

    # Another separator suggests another locale, so the training file then settles nothing.
    known = training if training and training.separator == grid.separator else Conventions()
    written = [found for found in numbers if found.column.name not in grid.stored_as_numbers]
    decimal = options.decimal or decimal_mark(written, grid.separator in (None, ","), known.decimal)
    order = options.date_order or date_order(dates, known.date_order)
    for found in numbers:
        table[found.column.name] = found.values("." if found.column.name in grid.stored_as_numbers else decimal or ".")
    table |= {column.name: as_dates(column, order or "dmy") for column in dates}
    units = {found.column.name: found.unit for found in numbers if found.unit}
    padded = tuple(found.column.name for found in numbers if found.is_padded())
    return pd.DataFrame(table), Conventions(grid.separator, decimal, order, units, padded)
