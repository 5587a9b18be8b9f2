"""A table as CSV, JSON, xlsx or Parquet, in which users' text stays text."""

import csv
import io
import json
import math
import re
from typing import Any

from ncjax.cli.terminal import tell
from ncjax.runtime.messages import printable

# Excel's limits.
SHEET_ROWS = 1_048_575  # without the header
SHEET_COLUMNS = 16_384
CELL_CHARACTERS = 32_767
SHEET_DIGITS = 15  # Excel rounds a longer whole number

_PLAIN_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")
_LIKE_AN_ESCAPE = re.compile("_(?=x[0-9A-Fa-f]{4}_)")  # a spreadsheet reads _x1024_ as one character
_NOT_IN_XML = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")


def _looks_like_a_formula(cell: Any) -> bool:
    if not isinstance(cell, str) or _PLAIN_NUMBER.fullmatch(cell):
        return False
    return cell.startswith(("\t", "\r")) or cell.lstrip().startswith(("=", "+", "-", "@"))


def as_csv(table: Any, separator: str = ",") -> str:
    """The table as CSV. A leading apostrophe keeps a spreadsheet from running text as a formula."""

    def guarded(cell: Any) -> Any:
        return f"'{cell}" if _looks_like_a_formula(cell) else cell

    table = table.copy()
    quoting = csv.QUOTE_MINIMAL
    changed = []
    for name in [name for name, column in table.items() if column.dtype.kind in "OU"]:
        values = table[name].dropna().unique()
        if any(map(_looks_like_a_formula, values)):
            table[name] = table[name].astype(object).map(guarded)
            changed.append(name)
        if any("\r" in str(value) for value in values):  # left bare, it would start a row, and so a cell
            quoting = csv.QUOTE_NONNUMERIC
    names = ", ".join(map(repr, changed))
    if names:
        tell(f"text in {names} that a spreadsheet would run has gained a leading '; other formats keep it as is")
    return table.rename(columns=guarded).to_csv(index=False, sep=separator, lineterminator="\n", quoting=quoting)


def as_json(value: Any) -> str:
    """Strict JSON: a missing value or an infinity becomes null."""

    def plain(value: Any) -> Any:
        if hasattr(value, "to_dict"):
            value = value.astype(object).where(value.notna(), None).to_dict("records")
        elif hasattr(value, "tolist"):
            value = value.tolist()
        if isinstance(value, dict):
            return {str(name): plain(item) for name, item in value.items()}
        if isinstance(value, list | tuple):
            return [plain(item) for item in value]
        return None if isinstance(value, float) and not math.isfinite(value) else value

    return json.dumps(plain(value), indent=2, default=str) + "\n"


def check_sheet_size(n_rows: int, n_columns: int = 1) -> None:
    """Refuse a table that is too large for a sheet."""
    for count, most, what in ((n_rows, SHEET_ROWS, "rows"), (n_columns, SHEET_COLUMNS, "columns")):
        if count > most:
            raise ValueError(f"this table has {count:,} {what}, and a sheet holds {most:,}: write .csv or .parquet")


def _as_sheet_value(value: Any) -> Any:
    """A value as a sheet can hold it, which is as text if no other way is exact."""
    too_long = isinstance(value, int) and abs(value) >= 10**SHEET_DIGITS
    if too_long or getattr(value, "tzinfo", None) or (isinstance(value, float) and math.isinf(value)):
        return str(value)
    if isinstance(value, str):
        value = _LIKE_AN_ESCAPE.sub("_x005F_", _NOT_IN_XML.sub(lambda match: ascii(match[0])[1:-1], value))
        if len(value) > CELL_CHARACTERS:
            raise ValueError(f"a cell holds {CELL_CHARACTERS:,} characters, and {printable(value[:20])}… has more")
    return value


def as_xlsx(table: Any) -> bytes:
    """The table as a workbook of one sheet."""
    import openpyxl
    from openpyxl.cell import WriteOnlyCell

    check_sheet_size(*table.shape)
    body = table.astype(object).where(table.notna(), None).itertuples(index=False)
    rows = [list(map(_as_sheet_value, row)) for row in (table.columns, *body)]
    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet("ncjax")
    sheet.freeze_panes = "A2"
    for row in rows:
        cells = [WriteOnlyCell(sheet, value) for value in row]
        for cell in cells:
            if isinstance(cell.value, str):
                cell.data_type = "s"  # openpyxl takes =1+1 for a formula, and #N/A for an error
        sheet.append(cells)
    content = io.BytesIO()
    book.save(content)
    return content.getvalue()


def as_parquet(table: Any) -> bytes:
    """The table as Parquet."""
    return table.to_parquet(index=False)
