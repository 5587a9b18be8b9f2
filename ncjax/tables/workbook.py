"""A sheet of an xlsx workbook."""

import datetime
import itertools
import os
import warnings
import zipfile
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any, BinaryIO

import openpyxl
from openpyxl.worksheet._reader import FORMULA_TAG, WorkSheetParser

from ncjax.tables.grid import Grid, check_size, check_text, flag
from ncjax.tables.layout import SAMPLE_ROWS, as_grid, find_layout
from ncjax.tables.options import Options


class _Parser(WorkSheetParser):
    """openpyxl's public rows hide merged cells and unsaved formulas, and are padded to the last formatted cell."""

    def __init__(self, sheet: Any) -> None:
        book, strings = sheet.parent, [text.strip() for text in sheet._shared_strings]
        super().__init__(sheet._get_source(), strings, True, book.epoch, book._date_formats, book._timedelta_formats)
        self.formulas: dict[Any, str] = {}  # the first cell with each saved value

    def parse_cell(self, element: Any) -> dict[str, Any]:
        cell = super().parse_cell(element)
        if element.find(FORMULA_TAG) is not None and element.get("t") != "str":
            self.formulas.setdefault(cell["value"], element.get("r"))
        return cell


def _as_text(value: Any) -> str:
    if isinstance(value, float) and value.is_integer() and abs(value) < 2**53:
        return str(int(value))
    return value.isoformat() if isinstance(value, datetime.date) else "" if value is None else str(value).strip()


def _choose_sheet(book: Any, name: str | None) -> Any:
    if name is None:
        sizes = {}
        for sheet in book.worksheets:
            sheet.reset_dimensions()  # some programs record them wrongly
            sizes[sheet.title] = sum(len(row) - row.count(None) for row in itertools.islice(sheet.values, SAMPLE_ROWS))
        name = max(sizes, key=lambda name: sizes[name])
        if sum(map(bool, sizes.values())) > 1:
            warnings.warn(f"read the fullest sheet, {name!r}; {flag('sheet', 'NAME')} chooses another", stacklevel=2)
    if name not in (names := [sheet.title for sheet in book.worksheets]):
        raise ValueError(f"there is no sheet {name!r}; the workbook has {names}")
    return book[name]


def _spread(rows: dict[int, dict[int, str]], merged: Iterable[Any]) -> None:
    """Give each merged cell its value, but add no row or column that has nothing of its own."""
    used, last = set().union(*rows.values()), max(rows, default=0)
    for area in merged:
        if text := rows.get(area.min_row, {}).get(area.min_col):
            copies = dict.fromkeys(used.intersection(range(area.min_col, area.max_col + 1)), text)
            for number in filter(rows.__contains__, range(area.min_row, min(area.max_row, last) + 1)):
                rows[number] |= copies


def read_xlsx(file: BinaryIO, options: Options) -> Grid:
    rows: dict[int, dict[int, str]] = {}  # the cells that are filled, by row and column from 1
    fractional = set()
    try:
        check_size(0, 0, sum(part.file_size for part in zipfile.ZipFile(file).infolist()))
        parser = _Parser(_choose_sheet(openpyxl.load_workbook(file, read_only=True, data_only=True), options.sheet))
        for number, cells in parser.parse():
            fractional |= {cell["column"] for cell in cells if isinstance(cell["value"], float) and cell["value"] % 1}
            if filled := {cell["column"]: text for cell in cells if (text := _as_text(cell["value"]))}:
                rows[number] = filled
    except (zipfile.BadZipFile, KeyError, IndexError, SyntaxError, OSError) as error:
        raise ValueError(f"the file is a zip archive but not a readable xlsx workbook ({error})") from None
    if None in parser.formulas or list(parser.formulas) == [0]:  # programs that cannot calculate save nothing, or 0
        cell, advice = parser.formulas.get(None) or parser.formulas[0], "recalculate it in a spreadsheet and save it"
        warnings.warn(
            f"the workbook seems to have formulas with no saved value, such as {cell}: {advice}", stacklevel=2
        )
    n_sampled = SAMPLE_ROWS + (options.header_row or 0)
    width = max((max(row) for number, row in rows.items() if number <= n_sampled), default=0)

    def records() -> Iterator[list[str]]:
        for row in (rows.get(number, {}) for number in range(1, max(rows, default=0) + 1)):
            yield [row.get(column, "") for column in range(1, max(width, *row, 0) + 1)]

    # A title, a heading over several columns or a note is merged across, and is no row of the table.
    merged = parser.merged_cells.mergeCell if parser.merged_cells else ()
    _spread(rows, (area for area in merged if area.min_col == area.max_col))
    layout = find_layout(records(), options)
    _spread(rows, (area for area in merged if area.min_row >= layout.first_row and len(rows.get(area.min_row, ())) > 1))
    check_text(sum(len(text) for row in rows.values() for text in row.values()), file.seek(0, os.SEEK_END))
    grid = as_grid(records(), layout, options)
    return replace(grid, stored_as_numbers=frozenset(name for i, name in enumerate(grid.names, 1) if i in fractional))
