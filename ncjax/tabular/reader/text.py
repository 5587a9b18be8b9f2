"""Columns of text to typed values, the same whether they come from a file or a DataFrame."""

import functools
import unicodedata
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from ncjax.tabular.reader.cells import CLOCK
from ncjax.tabular.reader.column import Column, has_bytes, matches, pc
from ncjax.tabular.reader.dates import as_dates, holds_dates, order_evidence
from ncjax.tabular.reader.durations import as_durations, holds_spans, minutes_first
from ncjax.tabular.reader.numbers import Numbers
from ncjax.tabular.reader.options import Conventions, Spelling


def find_kind(found: Numbers) -> Spelling:
    """What a column holds, from its reading as numbers."""
    if found.plain is None and holds_dates(found.column):
        return {"kind": "dates"}
    has_one_unit = found.was_settled or found.fits[found.column.filled].all()  # and so is numbers
    if not has_one_unit and holds_spans(found.column):
        return {"kind": "durations"}
    if found.hold():
        return {"kind": "numbers", "unit": found.unit, "scaled": found.scaled}
    if found.column.all_match(CLOCK):
        return {"kind": "durations"}
    words = found.written.without(found.written.missing).text.drop_null()
    if not len(words):
        return {"kind": "empty"}
    codes = matches(pa.chunked_array([words[:10_000].unique()]), "^[A-Z]{2}$")
    are_codes = codes.sum() > max(2, len(codes) / 2)
    return {"kind": "text", "words": ["NA"] if are_codes else []}  # Namibia, or North America


def _settle(evidence: list[dict[str, str]], question: str, remedy: str, fallback: str | None) -> str | None:
    """The answer that all the clear cells point to. Each column's `evidence` cites them, and under "?" the unclear."""
    clear = {answer: cell for cited in reversed(evidence) for answer, cell in cited.items()}
    unclear = clear.pop("?", None)
    if len(clear) > 1:
        raise ValueError(f"{' and '.join(clear.values())}, which disagree on {question}: {remedy}")
    if unclear and not clear and fallback is None:
        raise ValueError(f"{unclear}, and no cell settles {question}: {remedy}")
    return next(iter(clear), fallback)


def _as_text(column: Column) -> pd.Series:
    """The text with its accents composed. Python does that, since Arrow's NFC splits them in some releases."""
    compose = functools.partial(unicodedata.normalize, "NFC")
    text = column.text.to_pandas()
    return text.map(compose, na_action="ignore") if has_bytes(column.text, high=-1) else text


def _values(found: Numbers, spelling: Spelling) -> Any:
    """A column's values. Its `spelling` gains whatever only the column itself can settle."""
    match spelling["kind"]:
        case "numbers":
            unit = f" in {spelling['unit']}" if spelling.get("unit") else ""
            found.column.refuse(found.column.filled & ~found.fits, f"which is no number{unit}")
            return found.values(spelling["decimal"] or ".")
        case "dates":
            dates, spelling["last_year"] = as_dates(found.column, spelling["date_order"], spelling.get("last_year"))
            return dates
        case "durations":
            if "minutes_first" not in spelling:
                spelling["minutes_first"] = minutes_first(found.column)
            return as_durations(found.column, spelling["minutes_first"])
        case "text":
            return _as_text(found.written.without(set(found.written.missing).difference(spelling.get("words", ()))))
    return np.full(len(found.column.text), np.nan)


def convert(columns: dict[Numbers, Spelling], usual: Conventions) -> tuple[dict[str, Any], Conventions]:
    """Each column's values, and how they were written.

    The columns whose spellings have no decimal mark or date order share one: their clear cells', or the `usual` one.
    """
    marks = []
    orders = []
    for found, spelling in columns.items():
        if spelling["kind"] == "numbers" and not spelling.get("decimal"):
            marks.append(found.evidence(point_by_default=usual.separator in (None, ",")))
        if spelling["kind"] == "dates" and not spelling.get("date_order"):
            orders.append(order_evidence(found.column))
    if any(found.column.in_frame for found in columns):
        for_mark = "convert it to numbers"
        for_order = "convert it with pandas.to_datetime"
    else:
        for_mark = "pass --decimal '.' or --decimal ','"
        for_order = "pass --date-order dmy, --date-order mdy or --date-order ymd"
    decimal = _settle(marks, "the decimal mark", for_mark, usual.decimal)
    order = _settle(orders, "the order of day and month", for_order, usual.date_order)
    for spelling in columns.values():
        spelling.update(decimal=spelling.get("decimal") or decimal, date_order=spelling.get("date_order") or order)
    values = {found.column.name: _values(found, spelling) for found, spelling in columns.items()}
    spellings = {found.column.name: spelling for found, spelling in columns.items()}
    return values, Conventions(separator=usual.separator, decimal=decimal, date_order=order, columns=spellings)


def read_text(name: str, cells: pd.Series, known: Spelling | None = None) -> tuple[pd.Series, Spelling]:
    """A DataFrame's column of text, read as `read_table` reads the same cells, and what that settled.

    With the spelling that is `known` from training, the cells are read that way, and one that does not fit is an error.
    """
    try:
        strings = pa.array(cells.array, pa.string(), from_pandas=True)
    except pa.ArrowException:  # some cells are not text
        strings = pa.array(cells.astype(object).map(str, na_action="ignore"), pa.string(), from_pandas=True)
    text = pc.utf8_trim_whitespace(pa.chunked_array(strings if isinstance(strings, pa.ChunkedArray) else [strings]))
    spelling: Spelling = {"unit": "", "scaled": False, **known} if known else {}  # as for a column that came typed
    found = Numbers(Column(name, text.cast(pa.string()), np.arange(len(cells)), in_frame=True), spelling)
    values, settled = convert({found: spelling or find_kind(found)}, Conventions())
    return pd.Series(values[name], name=name, copy=False), settled.columns[name]
