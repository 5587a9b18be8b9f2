"""CSV and its cousins: the encoding, the separator, and the cells."""

import collections
import contextlib
import csv
import io
import itertools
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace

import chardet
import numpy as np
import pyarrow as pa
import pyarrow.csv

from ncjax.runtime.messages import warn
from ncjax.tabular.reader.cells import is_word
from ncjax.tabular.reader.grid import MAX_CELL_LENGTH, Grid, check_size
from ncjax.tabular.reader.layout import SAMPLE_ROWS, Layout, as_grid, column_names, find_layout
from ncjax.tabular.reader.options import Options

# Other code pages cannot be told apart in a table, where few bytes are letters.
ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")
SEPARATORS = ("\t", ";", "|", ",", " ")  # in a tie the first wins: it is the least likely to be part of a value
_NUMBER = re.compile(r"[-+]?[0-9.,]+(?:[eE][-+]?[0-9]+)?")
_END = "\x01end\x01"  # appended as a last row; if it ends up inside a cell, a quote was never closed


def to_utf8(content: bytes, encoding: str | None) -> bytes:
    """The text in UTF-8, with one kind of line end."""
    if encoding is None:
        window = 4096 if content.isascii() else len(content)  # the one accent may be in the last row
        found = chardet.detect(content, max_bytes=window, include_encodings=ENCODINGS, compat_names=False)
        encoding = found["encoding"] or "utf-8"  # it names none for text with many control characters
        if encoding == "cp1252":
            warn("not UTF-8, so read as Windows-1252; --encoding NAME overrides")
    try:
        content = content if encoding == "ascii" else content.decode(encoding).removeprefix("\ufeff").encode()
    except (UnicodeError, LookupError) as error:
        raise ValueError(f"the file is not a text table in {encoding} ({error}): pass --encoding NAME") from None
    position = content.find(0)
    if position >= 0:
        line = content.count(b"\n", 0, position) + 1
        raise ValueError(f"the file is not a text table: row {line} has a NUL byte")
    return content.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in content else content


def _without_comments(content: bytes) -> bytes:
    """The text with blank rows for the comments at its top, but for the last, which may name the columns."""
    block = re.match(rb"\n*(?=(#|%|!|//))((?:\1.*\n+)+)(?=\1)", content)
    if not block:
        return content
    below = content[block.end() :].partition(b"\n")[2]
    if not below.strip():
        return content
    is_data = b"\n" + block[1] in below  # as hashtags are
    return content if is_data else b"\n" * block[0].count(b"\n") + content[block.end() :]


def _records(content: bytes, separator: str) -> Iterator[list[str]]:
    """Each row's cells."""
    lines: Iterable[str] = itertools.chain(map(bytes.decode, io.BytesIO(content)), [_END])
    if separator == " ":
        lines = (line.strip().replace("\t", " ") + "\n" for line in lines)
    number = 0
    try:
        for number, cells in enumerate(csv.reader(lines, delimiter=separator, skipinitialspace=True), 1):
            if not cells or _END not in cells[-1]:
                yield cells
            elif cells != [_END]:
                raise ValueError(f"row {number} opens a quote that is never closed")
    except csv.Error:
        limit = f"a cell is longer than the limit of {MAX_CELL_LENGTH:,} characters"
        raise ValueError(f"in row {number + 1}, {limit}, or a quote is never closed") from None


def _find_separator(content: bytes) -> str:
    """The separator: of those that split most rows alike, the one that leaves the fewest words."""
    found = {}
    for separator in SEPARATORS:
        rows = []
        with contextlib.suppress(ValueError):  # the rows above a fault still tell
            rows.extend(
                row for row in itertools.islice(_records(content, separator), SAMPLE_ROWS) if "".join(row).strip()
            )
        if separator == " " and rows and len(rows[0]) == 1 and not any(map(_NUMBER.fullmatch, itertools.chain(*rows))):
            continue  # one column of names or times
        widths = collections.Counter(len(cells) for cells in rows if len(cells) > 1)
        if widths:
            width, count = widths.most_common(1)[0]
            cells = [cell.strip() for row in rows if len(row) == width for cell in row[:50]][:1000]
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


def _read_quickly(content: bytes, separator: str, layout: Layout) -> Grid | None:
    """A regular file's cells, by Arrow. None leaves the file to the slower reader, which can say what is wrong."""
    names = [str(i) for i in range(layout.width)]
    quoted = b'"' in content
    if separator == " " or (quoted and (separator + ' "').encode() in content):
        return None
    try:
        table = pyarrow.csv.read_csv(
            pa.py_buffer(content + (_END + separator * (layout.width - 1)).encode() if quoted else content),
            pyarrow.csv.ReadOptions(column_names=names, skip_rows=layout.first_row - 1, block_size=2**22),
            pyarrow.csv.ParseOptions(delimiter=separator, newlines_in_values=quoted, ignore_empty_lines=False),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
        )
    except pa.ArrowInvalid:
        return None
    if quoted and (not len(table) or table[0][-1].as_py() != _END):
        return None
    columns = (table[:-1] if quoted else table).columns  # without the row of `_END`
    return Grid(column_names(layout.header, layout.width), columns, layout.first_row + np.arange(len(columns[0])))


def read_delimited(content: bytes, options: Options) -> Grid:
    """The cells of a text file, whose `content` is from `to_utf8`."""
    given = {"tab": "\t", "\\t": "\t", "space": " "}.get(options.separator or "", options.separator)
    if given is not None and not (len(given) == 1 and given.isascii() and given not in '"\n\r'):
        raise ValueError(f"separator must be one character, 'tab' or 'space'; got {given!r}")
    separator = given
    declared = re.match(rb'"?sep=([\t -~])"?[^\n]*', content)
    if declared:
        separator = given or declared[1].decode()
        content = content[declared.end() :]
    content = content if content.endswith(b"\n") else content + b"\n"
    content = content if options.header_row else _without_comments(content)
    check_size(0, max(content.count(mark.encode(), 0, content.index(b"\n")) for mark in SEPARATORS[:-1]))
    separator = separator or _find_separator(content)
    quotes_first_cells = content.count(b'\n"', 0, 1_000_000) > 1  # one such line may be the header
    layout = find_layout(_records(content, separator), options, quotes_first_cells=quotes_first_cells)
    check_size(content.count(b"\n"), layout.width)
    above = [cells for cells in itertools.islice(_records(content, separator), layout.first_row - 1) if cells]
    if separator == "," and not (given or layout.header) and layout.width == 2 and list(map(len, above)) == [1]:
        choices = "--separator ',' or --separator ';'"  # decimal commas look like a title above two columns
        raise ValueError(f"row {layout.first_row} may be two columns or one number with a comma: pass {choices}")

    simple_top = not options.skip_rows and not any("\n" in cell for cells in above for cell in cells)
    grid = _read_quickly(content, separator, layout) if simple_top else None
    return replace(grid or as_grid(_records(content, separator), layout, options), separator=separator)
