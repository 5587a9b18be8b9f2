"""The formats that say more about their cells than CSV does: xlsx, ARFF and Parquet."""

import datetime
import itertools
import re
import warnings
import zipfile
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet

from ncjax.tables.delimited import columns_of
from ncjax.tables.grid import Grid, check_size, flag
from ncjax.tables.layout import SAMPLE_ROWS, Layout, column_names, find_layout

_ATTRIBUTE = re.compile(r"""@attribute\s+(?:'((?:[^'\\]|\\.)*)'|"([^"]*)"|([^\s{]+))\s*(.+)""", re.IGNORECASE)
_ARFF_CELL = re.compile(r"""\s*(?:'((?:[^'\\]|\\.)*)'|"((?:[^"\\]|\\.)*)"|([^,]*?))\s*(?:,|$)""")


def _as_text(cell: Any) -> str:
    if isinstance(cell, datetime.date):
        return cell.isoformat()
    if isinstance(cell, float) and cell.is_integer() and abs(cell) < 2**53:
        return str(int(cell))
    return "" if cell is None else str(cell)


def _choose_sheet(sheets: dict[str, Any], name: str | None) -> Any:
    if name is not None:
        if name not in sheets:
            raise ValueError(f"there is no sheet {name!r}; the workbook has {list(sheets)}")
        return sheets[name]

    def size(name: str) -> int:
        rows = itertools.islice(sheets[name].iter_rows(values_only=True), SAMPLE_ROWS)
        return sum(cell is not None for row in rows for cell in row)

    sizes = {name: size(name) for name in sheets}
    name = max(sizes, key=lambda name: sizes[name])
    if sum(map(bool, sizes.values())) > 1:
        warnings.warn(f"read the fullest sheet, {name!r}; {flag('sheet', 'NAME')} chooses another", stacklevel=2)
    return sheets[name]


def read_xlsx(path: Path, sheet: str | None, header_row: int | None, skip_rows: Collection[int]) -> Grid:
    import openpyxl  # slow to import, and only this format needs it

    fractional: set[int] = set()

    def as_text(row: tuple[Any, ...]) -> list[str]:
        fractional.update(i for i, cell in enumerate(row) if isinstance(cell, float) and not cell.is_integer())
        return [_as_text(cell) for cell in row]

    with path.open("rb") as file:
        try:
            check_size(0, 0, sum(part.file_size for part in zipfile.ZipFile(file).infolist()))
            sheets = {sheet.title: sheet for sheet in openpyxl.load_workbook(file, True, data_only=True).worksheets}
            for each in sheets.values():
                each.reset_dimensions()  # some programs record them wrongly, which would cut the table short
            rows = map(as_text, _choose_sheet(sheets, sheet).iter_rows(values_only=True))
            sample = list(itertools.islice(rows, SAMPLE_ROWS + (header_row or 0)))
            width = max(map(len, sample), default=0)
            layout = find_layout([cells + [""] * (width - len(cells)) for cells in sample], header_row, skip_rows)
            kept = (
                [] if number in skip_rows else cells for number, cells in enumerate(itertools.chain(sample, rows), 1)
            )
            columns = columns_of(itertools.islice(kept, layout.first_row - 1, None), layout, ragged=True)
        except (zipfile.BadZipFile, KeyError, SyntaxError, OSError) as error:
            raise ValueError(f"the file is a zip archive but not a readable xlsx workbook ({error})") from None
    names, numbers = column_names(layout.header, layout.width), layout.first_row + np.arange(len(columns[0]))
    return Grid(names, columns, numbers, None, frozenset(name for i, name in enumerate(names) if i in fractional))


def _arff_cells(line: str) -> list[str]:
    if "'" not in line and '"' not in line:
        return line.split(",")
    cells = [re.sub(r"\\(.)", r"\1", a or b) or c for a, b, c in _ARFF_CELL.findall(line)]
    return cells if line.endswith(",") else cells[:-1]


def is_arff(content: bytes) -> bool:
    return re.match(rb"(?:[ \t]*(?:%[^\n]*)?\n)*[ \t]*@relation\s", content, re.IGNORECASE) is not None


def read_arff(content: bytes, skip_rows: Collection[int]) -> tuple[Grid, list[str]]:
    """The cells, and the names of the columns that the file declares nominal or text."""
    lines = enumerate((line.strip() for line in content.decode().split("\n")), 1)
    header, kinds = [], []
    for number, line in lines:
        if line.lower().startswith("@data"):
            layout = Layout(header, number + 1, len(header))
            break
        if attribute := _ATTRIBUTE.match(line):
            header.append(attribute[1] or attribute[2] or attribute[3])
            kinds.append(attribute[4].lower())
    else:
        raise ValueError("the ARFF file has no @data line")
    if not header:
        raise ValueError("the ARFF file has no @attribute line")
    check_size(0, len(header))

    def records() -> Iterator[list[str]]:
        for number, line in lines:
            if line.startswith("{"):
                raise ValueError(f"row {number} is sparse ARFF, which is not supported: save the file dense")
            yield [] if line.startswith("%") or number in skip_rows else _arff_cells(line)

    names = column_names(header, len(header))
    columns = columns_of(records(), layout)
    text = [name for name, kind in zip(names, kinds, strict=True) if kind.startswith(("{", "string"))]
    return Grid(names, columns, layout.first_row + np.arange(len(columns[0]))), text


def read_parquet(path: Path) -> pd.DataFrame:
    try:
        with pyarrow.parquet.ParquetFile(path) as file:
            about = file.metadata
            unpacked = sum(about.row_group(i).total_byte_size for i in range(about.num_row_groups))
            check_size(about.num_rows, about.num_columns, unpacked)
            table = file.read().to_pandas(date_as_object=False)
    except pa.ArrowException as error:
        raise ValueError(f"the file is not readable Parquet ({error})") from None
    table = table.reset_index(drop=not any(table.index.names))
    return table.set_axis(column_names([str(name) for name in table.columns], table.shape[1]), axis=1)
