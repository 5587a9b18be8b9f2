"""CSV and its cousins: the encoding, the separator, and the cells."""

import codecs
import collections
import csv
import io
import itertools
import re
import warnings
from collections.abc import Collection, Iterable, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.csv

from ncjax.tables.cells import is_word
from ncjax.tables.grid import Grid, check_size, flag
from ncjax.tables.layout import SAMPLE_ROWS, Layout, column_names, find_layout

SEPARATORS = ("\t", ";", "|", ",", " ")  # in a tie the first wins: it is the least likely to be part of a value
_NUMBER = re.compile(r"[-+]?[0-9.,]+(?:[eE][-+]?[0-9]+)?")
_END = "\x01end\x01"  # appended as a last row; if it ends up inside a cell, a quote was never closed


def to_utf8(content: bytes, encoding: str | None) -> bytes:
    """Also with one kind of line end."""
    if encoding is None:
        head = content[:4096]
        if head.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
            encoding = "utf-32"
        elif head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            encoding = "utf-16"
        elif head.count(0) > len(head) / 3:
            encoding = "utf-16-le" if head[1::2].count(0) > head[::2].count(0) else "utf-16-be"
        elif not content.isascii():
            try:
                content.decode()
            except UnicodeDecodeError:
                encoding = "cp1252"
                if 0 not in head:
                    warnings.warn(
                        f"not UTF-8, so read as Windows-1252; {flag('encoding', 'NAME')} overrides", stacklevel=2
                    )
    try:
        content = content.decode(encoding).encode() if encoding else content
    except (UnicodeError, LookupError) as error:
        raise ValueError(f"the file is not text in {encoding} ({error}): pass {flag('encoding', 'NAME')}") from None
    if (position := content.find(0)) >= 0:
        line = content.count(b"\n", 0, position) + 1
        raise ValueError(f"the file is not a text table: row {line} has a NUL byte")
    content = content.removeprefix(codecs.BOM_UTF8)
    return content.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in content else content


def _lines(content: bytes) -> Iterator[str]:
    return (line.decode() for line in io.BytesIO(content))


def _records(lines: Iterable[str], separator: str) -> Iterator[list[str]]:
    if separator == " ":
        lines = (line.strip().replace("\t", " ") + "\n" for line in lines)
    try:
        yield from csv.reader(lines, delimiter=separator, skipinitialspace=True)
    except csv.Error as error:
        raise ValueError(f"a quote is never closed, or a cell is too long ({error})") from None


def _find_separator(lines: list[str]) -> str:
    """Of those that split most rows alike, the one that leaves the fewest words."""
    found = {}
    for separator in SEPARATORS:
        try:
            rows = [cells for cells in _records(lines, separator) if any(cell.strip() for cell in cells)]
        except ValueError:
            continue
        if separator == " " and rows and len(rows[0]) == 1 and not any(map(_NUMBER.fullmatch, itertools.chain(*rows))):
            continue  # one column of names or times
        widths = collections.Counter(len(cells) for cells in rows if len(cells) > 1)
        if widths:
            width, count = widths.most_common(1)[0]
            cells = [cell.strip() for row in rows if len(row) == width for cell in row[:50]]
            if count >= 0.3 * len(rows) or (separator != " " and count >= 2):
                found[separator] = count, sum(map(is_word, cells)) / len(cells)
    if not found:
        return ","
    most = max(count for count, _ in found.values())
    likely = [separator for separator, (count, _) in found.items() if count >= 0.8 * most]
    best = min(likely, key=lambda separator: found[separator][1])
    if best == " ":  # text is full of spaces, so they must also split at least as many rows as any rival
        rivals = [separator for separator in likely if separator != " " and found[separator][0] >= found[" "][0]]
        return rivals[0] if rivals and found[" "][1] > 0.2 else best
    return best


def _check_not_one_column(sample: list[list[str]], layout: Layout) -> None:
    """One column of decimal commas under its name looks like a title above two columns."""
    above = [cells for cells in sample[: layout.first_row - 1] if cells]
    if layout.header is None and layout.width == 2 and len(above) == 1 and len(above[0]) == 1:
        choices = flag("separator", "','", "';'")
        raise ValueError(f"row {layout.first_row} may be two columns or one number with a comma: pass {choices}")


def columns_of(rows: Iterable[list[str]], layout: Layout, *, ragged: bool = False) -> list[pa.Array]:
    """Rows of text as columns. A row that is not blank must have every cell, unless the format is `ragged`."""
    width, chunks = layout.width, []
    needed = width if layout.header is None else max(i for i, name in enumerate(layout.header) if name) + 1

    def fitted(number: int, cells: list[str]) -> list[str]:
        if len(cells) == width:
            return cells
        filled = [i for i, cell in enumerate(cells) if cell.strip()]
        if filled and (filled[-1] >= width or (len(cells) < needed and not ragged)):
            raise ValueError(
                f"row {number} has {len(cells)} cells where the table has {needed}: "
                f"mend it, or pass {flag('skip_rows', number)} or {flag('separator', 'CHARACTER')}"
            )
        return (cells + [""] * width)[:width]

    numbered = itertools.starmap(fitted, enumerate(rows, layout.first_row))
    while chunk := list(itertools.islice(numbered, max(1, 500_000 // width))):
        chunks.append([pa.array(column, pa.string()) for column in zip(*chunk, strict=True)])
        check_size(sum(len(columns[0]) for columns in chunks), width)
    return [pa.chunked_array([columns[i] for columns in chunks], pa.string()).combine_chunks() for i in range(width)]


def _read_quickly(content: bytes, separator: str, layout: Layout) -> list[pa.Array] | None:
    """Arrow's reader, for a regular file. None leaves the file to the slower reader, which can say what is wrong."""
    names = [str(i) for i in range(layout.width)]
    quoted = b'"' in content
    if separator == " " or (quoted and (separator + ' "').encode() in content):
        return None
    try:
        table = pyarrow.csv.read_csv(
            pa.py_buffer(content + (_END + separator * (layout.width - 1)).encode() if quoted else content),
            pyarrow.csv.ReadOptions(column_names=names, skip_rows=layout.first_row - 1, block_size=2**22),
            pyarrow.csv.ParseOptions(delimiter=separator, newlines_in_values=quoted, ignore_empty_lines=False),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()), check_utf8=False),
        )
    except pa.ArrowInvalid:
        return None
    if quoted and (not len(table) or table[0][-1].as_py() != _END):
        return None
    return [column[: len(table) - quoted].combine_chunks() for column in table.columns]


def _closed(records: Iterator[list[str]], skip_rows: Collection[int]) -> Iterator[list[str]]:
    for number, cells in enumerate(records, 1):
        if cells and _END in cells[-1]:
            if cells != [_END]:
                raise ValueError(f"row {number} opens a quote that is never closed")
            return
        yield [] if number in skip_rows else cells


def read_delimited(content: bytes, separator: str | None, header_row: int | None, skip_rows: Collection[int]) -> Grid:
    """`content` is from `to_utf8`."""
    separator = {"tab": "\t", "\\t": "\t", "space": " "}.get(separator or "", separator)
    if separator is not None and not (len(separator) == 1 and separator.isascii() and separator not in '"\n\r'):
        raise ValueError(f"separator must be one character, 'tab' or 'space'; got {separator!r}")
    given = separator is not None
    if declared := re.match(rb'"?sep=([\t -~])"?[^\n]*', content):
        separator, content = separator or declared[1].decode(), content[declared.end() :]
    content = content if content.endswith(b"\n") else content + b"\n"
    check_size(0, max(content.count(mark.encode(), 0, content.index(b"\n")) for mark in SEPARATORS[:-1]))
    separator = separator or _find_separator(list(itertools.islice(_lines(content), SAMPLE_ROWS)))
    sample = list(itertools.islice(_records(_lines(content), separator), SAMPLE_ROWS + (header_row or 0)))
    layout = find_layout(sample, header_row, skip_rows)
    if separator == "," and not given:
        _check_not_one_column(sample, layout)
    check_size(content.count(b"\n"), layout.width)

    simple_top = not skip_rows and not any("\n" in cell for cells in sample[: layout.first_row - 1] for cell in cells)
    columns = _read_quickly(content, separator, layout) if simple_top else None
    if columns is None:
        records = _closed(_records(itertools.chain(_lines(content), [_END]), separator), skip_rows)
        columns = columns_of(itertools.islice(records, layout.first_row - 1, None), layout)
    rows = layout.first_row + np.arange(len(columns[0]))
    return Grid(column_names(layout.header, layout.width), columns, rows, separator)
