"""Weka's ARFF format, in its dense form."""

import re
from dataclasses import replace

from ncjax.tabular.reader.grid import Grid, check_size
from ncjax.tabular.reader.layout import Layout, as_grid
from ncjax.tabular.reader.options import Options

ARFF_START = re.compile(rb"(?:[ \t]*(?:%[^\n]*)?\n)*[ \t]*@relation\s", re.IGNORECASE)
_ATTRIBUTE = re.compile(r"""@attribute\s+(?:'((?:[^'\\]|\\.)*)'|"([^"]*)"|([^\s{]+))\s*(.+)""", re.IGNORECASE)
_CELL = re.compile(r"""\s*(?:'((?:[^'\\]|\\.)*)'|"((?:[^"\\]|\\.)*)"|([^,]*?))\s*,""")


def _cells(number: int, line: str) -> list[str]:
    if line.startswith("{"):
        raise ValueError(f"row {number} is sparse ARFF, which is not supported: save the file dense")
    if "'" not in line and '"' not in line:
        return line.split(",")
    return [re.sub(r"\\(.)", r"\1", single or double) or bare for single, double, bare in _CELL.findall(line + ",")]


def read_arff(content: bytes, options: Options) -> Grid:
    """The cells of an ARFF file, whose `content` is from `to_utf8`."""
    lines = ["" if line.startswith("%") else line for line in map(str.strip, content.decode().split("\n"))]
    start = next((number for number, line in enumerate(lines, 1) if line.lower().startswith("@data")), 0)
    attributes = list(filter(None, map(_ATTRIBUTE.match, lines[:start])))
    if not attributes:
        raise ValueError("the ARFF file needs @attribute lines, and then a @data line")
    check_size(0, len(attributes))
    layout = Layout(
        header=[found[1] or found[2] or found[3] for found in attributes], first_row=start + 1, width=len(attributes)
    )
    grid = as_grid((_cells(number, line) for number, line in enumerate(lines, 1)), layout, options)
    kinds = {name: found[4].lower() for name, found in zip(grid.names, attributes, strict=True)}
    nominal = [name for name in kinds if kinds[name].startswith(("{", "string"))]
    return replace(grid, declared={name: {"kind": "text"} for name in nominal})
