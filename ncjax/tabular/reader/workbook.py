"""A sheet of an xlsx workbook."""

import datetime
import itertools
import os
import zipfile
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any, BinaryIO

from openpyxl.cell.text import Text
from openpyxl.reader.excel import ExcelReader
from openpyxl.styles.numbers import BUILTIN_FORMATS, STRIP_RE, is_date_format, is_timedelta_format
from openpyxl.utils.escape import unescape
from openpyxl.worksheet._reader import FORMULA_TAG, WorkSheetParser
from openpyxl.xml.constants import SHARED_STRINGS, SHEET_MAIN_NS
from openpyxl.xml.functions import fromstring, iterparse

from ncjax.runtime.messages import warn
from ncjax.tabular.reader.grid import Grid, check_size, check_text
from ncjax.tabular.reader.layout import SAMPLE_ROWS, as_grid, find_layout
from ncjax.tabular.reader.options import Options, Spelling

STYLES = "xl/styles.xml"
EAST_ASIAN_DATES = dict.fromkeys([*range(27, 37), *range(50, 59), *range(71, 82)], "yyyy-mm-dd")  # openpyxl lacks them


class _Parser(WorkSheetParser):
    """A sheet's cells. openpyxl's public rows hide merged cells and unsaved formulas, and are padded."""

    def __init__(self, sheet: Any, formats: list[str]) -> None:
        dates, spans = (
            {i for i, code in enumerate(formats) if test(code)} for test in (is_date_format, is_timedelta_format)
        )
        super().__init__(sheet._get_source(), sheet._shared_strings, True, sheet.parent.epoch, dates, spans)
        self.formulas: dict[tuple[int, int], Any] = {}  # their saved values, by row and column

    def parse_cell(self, element: Any) -> dict[str, Any]:
        cell = super().parse_cell(element)
        if isinstance(cell["value"], str) and element.get("t") != "s":  # a shared string is as typed already
            cell["value"] = _as_typed(cell["value"])
        if element.find(FORMULA_TAG) is not None and element.get("t") != "str":
            self.formulas[cell["row"], cell["column"]] = cell["value"]
        return cell


def _as_typed(stored: str) -> str:
    """A workbook's text without its escapes. That must be done just once: _x005F_x1024_ stands for _x1024_."""
    if "_x" in stored:  # an emoji is escaped as its two halves in UTF-16
        stored = unescape(stored).encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    return stored.replace("\r\n", "\n").replace("\r", "\n").strip()


def _shared_strings(reader: ExcelReader) -> Iterator[str]:
    """The text that cells share. openpyxl's own reading deletes the escapes of underscores, and leaves the others."""
    part = reader.package.find(SHARED_STRINGS)
    if part is not None:
        with reader.archive.open(part.PartName[1:]) as source:
            for _, node in iterparse(source):
                if node.tag == f"{{{SHEET_MAIN_NS}}}si":
                    yield _as_typed(Text.from_tree(node).content)
                    node.clear()


def _as_text(value: Any) -> str:
    if isinstance(value, float) and value.is_integer() and abs(value) < 2**53:
        return str(int(value))
    if isinstance(value, datetime.date):
        return value.isoformat()
    return "" if value is None else str(value)


def _open(file: BinaryIO) -> tuple[Any, list[str]]:
    """The workbook, and each style's number format. Its looks are not read: openpyxl refuses many that Excel takes."""
    reader = ExcelReader(file, read_only=True, data_only=True, keep_links=False)
    check_size(0, 0, sum(part.file_size for part in reader.archive.infolist()))
    if b"purl.oclc.org/ooxml" in reader.archive.read("xl/workbook.xml"):
        raise ValueError("the workbook is in Strict Open XML: save it as an ordinary xlsx workbook")
    reader.read_manifest()
    reader.shared_strings = list(_shared_strings(reader))
    reader.read_workbook()
    reader.read_worksheets()
    styles: Any = fromstring(reader.archive.read(STYLES) if STYLES in reader.valid_files else "<none/>")
    custom = {int(entry.get("numFmtId")): entry.get("formatCode") for entry in styles.iterfind("{*}numFmts/{*}numFmt")}
    codes = BUILTIN_FORMATS | EAST_ASIAN_DATES | custom
    return reader.wb, [codes.get(int(style.get("numFmtId", 0)), "") for style in styles.iterfind("{*}cellXfs/{*}xf")]


def _choose_sheet(book: Any, name: str | None) -> Any:
    """The sheet of that name, or else the fullest that is not hidden."""
    if name is None:
        sizes = {}
        for sheet in [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"] or book.worksheets:
            sheet.reset_dimensions()  # some programs record them wrongly
            sizes[sheet.title] = sum(len(row) - row.count(None) for row in itertools.islice(sheet.values, SAMPLE_ROWS))
        name = max(sizes, key=lambda name: sizes[name])
        if sum(map(bool, sizes.values())) > 1:
            warn(f"read the fullest sheet, {name!r}; --sheet NAME chooses another")
    names = [sheet.title for sheet in book.worksheets]
    if name not in names:
        raise ValueError(f"there is no sheet {name!r}; the workbook has {names}")
    return book[name]


def _spread(rows: dict[int, dict[int, str]], merged: Iterable[Any]) -> None:
    """Give each merged cell its value, but add no row or column that has nothing of its own."""
    used = set().union(*rows.values())
    last = max(rows, default=0)
    for area in merged:
        text = rows.get(area.min_row, {}).get(area.min_col)
        if text:
            copies = dict.fromkeys(used.intersection(range(area.min_col, area.max_col + 1)), text)
            for number in filter(rows.__contains__, range(area.min_row, min(area.max_row, last) + 1)):
                rows[number] |= copies


def read_xlsx(file: BinaryIO, options: Options) -> Grid:
    """The cells of the sheet that was asked for, or that holds the table."""
    rows: dict[int, dict[int, str]] = {}  # the cells that are filled, by row and column from 1
    declared: dict[int, Spelling] = {}
    try:
        book, formats = _open(file)
        parser = _Parser(_choose_sheet(book, options.sheet), formats)
        percent = {i for i, code in enumerate(formats) if "%" in STRIP_RE.sub("", code).replace("\\%", "")}
        for number, cells in parser.parse():
            for cell in (cell for cell in cells if isinstance(cell["value"], int | float)):
                if cell["value"] % 1:  # a stored number has a point, whatever mark the text cells have
                    declared.setdefault(cell["column"], {})["decimal"] = "."
                if cell["style_id"] in percent:
                    declared.setdefault(cell["column"], {})["fraction"] = True
            texts = {cell["column"]: _as_text(cell["value"]) for cell in cells}
            filled = {column: text for column, text in texts.items() if text}
            if filled:
                rows[number] = filled
    except (zipfile.BadZipFile, LookupError, SyntaxError, TypeError, OSError) as error:
        raise ValueError(f"the file is a zip archive but not a readable xlsx workbook ({error})") from None
    # A program that cannot calculate saves nothing for its formulas, or 0 for each and a request to calculate.
    all_zero = set(parser.formulas.values()) == {0} and b'fullCalcOnLoad="1"' in book._archive.read("xl/workbook.xml")
    unsaved = [cell for cell, value in parser.formulas.items() if value is None or all_zero]
    for number, column in unsaved:
        rows.get(number, {}).pop(column, None)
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
    names = dict(enumerate(grid.names, 1))
    lacking = {column for number, column in unsaved if number in rows and number >= layout.first_row}
    return replace(
        grid,
        declared={name: declared[column] for column, name in names.items() if column in declared},
        unsaved=frozenset(name for column, name in names.items() if column in lacking),
    )
