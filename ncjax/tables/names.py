"""Matching the names of columns and categories, as people type them."""

import difflib
import re
import unicodedata
from collections.abc import Iterable

import numpy as np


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


def find_column(name: str, columns: Iterable[object]) -> int:
    """The position of `name`, or of the one column that differs from it only in case or spacing."""
    names = [str(column) for column in columns]
    for same in (lambda other: other == name, lambda other: loose(other) == loose(name)):
        found = [i for i, other in enumerate(names) if same(other)]
        if len(found) > 1:
            raise ValueError(f"more than one column could be {name!r}: {[names[i] for i in found]}")
        if found:
            return found[0]
    by_loose = {loose(other): other for other in names}
    if near := difflib.get_close_matches(loose(name), by_loose, n=1):
        raise ValueError(f"there is no column {name!r}; did you mean {by_loose[near[0]]!r}?")
    raise ValueError(
        f"there is no column {name!r}; the table has {', '.join(map(repr, names[:20]))}{', …' * (len(names) > 20)}"
    )
