"""One column of text to typed values, the same whether it comes from a file or a DataFrame."""

import functools
import unicodedata
from collections.abc import Collection
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from ncjax.tables.cells import DURATION, MISSING
from ncjax.tables.column import Column, has_bytes, matches, pc
from ncjax.tables.dates import as_dates, as_durations, date_order, holds_dates, minutes_first
from ncjax.tables.numbers import Numbers, decimal_mark
from ncjax.tables.options import Spelling


def find_kind(column: Column, found: Numbers, missing: Collection[str]) -> Spelling:
    """What a column holds. `found` is the column read as numbers."""
    if not found.column.filled.any() and not column.without(missing).filled.any():
        return {"kind": "empty"}
    if holds_dates(found.column):
        return {"kind": "dates"}
    if found.hold():
        return {"kind": "numbers", "unit": found.unit, "scaled": found.scaled}
    if found.column.all_match(DURATION):
        return {"kind": "durations"}
    codes = matches(pa.chunked_array([column.without(missing).text[:10_000].drop_null().unique()]), "^[A-Z]{2}$")
    are_codes = codes.sum() > max(2, len(codes) / 2)
    return {"kind": "text", "words": ["NA"] if are_codes else []}  # Namibia, or North America


def _as_text(column: Column) -> pd.Series:
    """The text with its accents composed. Python does that, since Arrow's NFC splits them in some releases."""
    compose, text = functools.partial(unicodedata.normalize, "NFC"), column.text.to_pandas()
    return text.map(compose, na_action="ignore") if has_bytes(column.text, high=-1) else text


def convert(column: Column, found: Numbers, missing: Collection[str], spelling: Spelling) -> tuple[Any, Spelling]:
    """A column's values, and its `spelling` with whatever only the column itself could settle."""
    match spelling["kind"]:
        case "numbers":
            unit = f" in {spelling['unit']}" if spelling["unit"] else ""
            found.column.refuse(found.column.filled & ~found.fits, f"which is no number{unit}")
            return found.values(spelling["decimal"] or "."), spelling
        case "dates":
            dates, last_year = as_dates(found.column, spelling["date_order"], spelling.get("last_year"))
            return dates, {**spelling, "last_year": last_year}
        case "durations":
            minutes = spelling["minutes_first"] if "minutes_first" in spelling else minutes_first(found.column)
            return as_durations(found.column, minutes), {**spelling, "minutes_first": minutes}
        case "text":
            return _as_text(column.without(set(missing).difference(spelling["words"]))), spelling
    return np.full(len(column.text), np.nan), spelling


def read_text(name: str, cells: pd.Series, known: Spelling | None = None) -> tuple[pd.Series, Spelling]:
    """A DataFrame's column of text, read as `read_table` reads the same cells, and what that settled.

    With the spelling that is `known` from training, the cells are read that way, and one that does not fit is an error.
    """
    try:
        strings = pa.array(cells.array, pa.string(), from_pandas=True)
    except pa.ArrowException:  # some cells are not text
        strings = pa.array(cells.astype(object).map(str, na_action="ignore"), pa.string(), from_pandas=True)
    text = pc.utf8_trim_whitespace(pa.chunked_array(strings if isinstance(strings, pa.ChunkedArray) else [strings]))
    column = Column(name, text.cast(pa.string()), np.arange(len(cells)), in_frame=True)
    usual: Spelling = {"unit": "", "scaled": False, "words": []}  # for a column that came typed in training
    found = Numbers(column, MISSING, known and usual | known)
    spelling = usual | known if known else find_kind(column, found, MISSING)
    if spelling["kind"] == "numbers":
        spelling["decimal"] = spelling.get("decimal") or decimal_mark([found], None, point_by_default=True)
    if spelling["kind"] == "dates":
        spelling["date_order"] = spelling.get("date_order") or date_order([found.column], None)
    values, spelling = convert(column, found, MISSING, spelling)
    return pd.Series(values, name=name, copy=False), spelling
