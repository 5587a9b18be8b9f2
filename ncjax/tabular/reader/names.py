"""Matching the names of columns and categories, as people type them."""

import collections
import difflib
import re
import unicodedata
from collections.abc import Iterable

import numpy as np

from ncjax.runtime.messages import first_few


def tidy(text: str) -> str:
    """The text with single spaces. A workbook's line break is one, also where a reader has left it escaped."""
    return " ".join(unicodedata.normalize("NFC", text).replace("_x000D_", " ").split())


def loose(name: object) -> str:
    """What is left of a name without letter case, spaces and underscores."""
    return re.sub(r"[\s_]", "", tidy(str(name)).casefold())


def as_label(value: object) -> str:
    """One spelling for a category, whichever type a file or a frame gave it."""
    if isinstance(value, float | np.floating) and float(value).is_integer():
        value = int(value)
    return tidy(str(value))


def find_columns(wanted: Iterable[str], columns: Iterable[object]) -> list[int]:
    """The position of each name, or of the one column that differs from it only in case or spacing."""
    names = [str(column) for column in columns]
    by_name = collections.defaultdict(list)
    by_loose = collections.defaultdict(list)
    for i, name in enumerate(names):
        by_name[name].append(i)
        by_loose[loose(name)].append(i)

    def position(name: str) -> int:
        found = by_name.get(name) or by_loose.get(loose(name), [])
        if len(found) == 1:
            return found[0]
        if found:
            raise ValueError(f"more than one column could be {name!r}: {[names[i] for i in found]}")
        near = difflib.get_close_matches(loose(name), by_loose, n=1)
        if near:
            raise ValueError(f"there is no column {name!r}; did you mean {names[by_loose[near[0]][-1]]!r}?")
        listed = first_few([repr(column) for column in names], most=20)
        raise ValueError(f"there is no column {name!r}; the table has {listed}")

    return list(map(position, wanted))


def find_column(name: str, columns: Iterable[object]) -> int:
    """`find_columns` for one name."""
    return find_columns([name], columns)[0]
