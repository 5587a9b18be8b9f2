"""Dates as people write them, with one order of day and month a file."""

from typing import Any

import numpy as np
import pandas as pd

from ncjax.tables import cells
from ncjax.tables.column import Column, as_mask, matches, pc, settle
from ncjax.tables.grid import flag

AS_MONTH_FIRST = {"dmy": r"\3/\1/\4", "mdy": r"\1/\3/\4"}
SHORT_YEAR_FIRST = r"^([0-9]{2})[-/.](0[1-9]|1[0-2])[-/.](0[1-9]|[12][0-9]|3[01])($|[T ])"
VERSION = r"^(?:[0-9]\.[0-9]+|[0-9]+\.[0-9])\.[0-9]{2}$"  # such as 1.2.10


def holds_dates(column: Column) -> bool:
    def dates(text: Any) -> np.ndarray:
        return np.any([matches(text, pattern) for pattern in cells.DATES], axis=0) & ~matches(text, VERSION)

    return bool(dates(column.text.drop_null()[:200]).any()) and column.mostly(dates(column.text), "dates")


def _evidence(column: Column) -> dict[str, str]:
    parts = pc.extract_regex(column.text, cells.YEAR_LAST_DATE)
    first, second = (
        pc.fill_null(pc.struct_field(parts, name), "0").cast("int8").to_numpy() for name in ("first", "second")
    )
    dotted, dashed = (as_mask(pc.equal(pc.struct_field(parts, "mark"), mark)) for mark in ".-")
    if (dashed & matches(column.text, SHORT_YEAR_FIRST))[as_mask(column.text.is_valid())].all():
        return {"?": column.cite(dashed)}  # such as 24-01-15, where the year too may come first
    # No country writes the month first with dots.
    kinds = {"dmy": (first > 12) | (dotted & (second <= 12)), "mdy": second > 12, "?": first != second}
    return {kind: column.cite(where) for kind, where in kinds.items() if where.any()}


def date_order(columns: list[Column], fallback: str | None) -> str | None:
    remedy = flag("date_order", "dmy", "mdy", "ymd")
    return settle(list(map(_evidence, columns)), ("dmy", "mdy"), "the order of day and month", remedy, fallback)


def as_dates(column: Column, order: str) -> Any:
    """In UTC, where the text gives a zone."""
    if order == "ymd":
        text = pc.replace_substring_regex(column.text, SHORT_YEAR_FIRST, r"\2/\3/\1\4").to_pandas()
        left = ~matches(column.text, SHORT_YEAR_FIRST) & matches(column.text, cells.YEAR_LAST_DATE)
    else:
        text = pc.replace_substring_regex(column.text, cells.YEAR_LAST_DATE, AS_MONTH_FIRST[order]).to_pandas()
        left = text.str.match(r"(1[3-9]|[2-9]\d)/\d+/", na=False).to_numpy()  # pandas would swap day and month
    dates = pd.to_datetime(text, format="ISO8601", utc=True, errors="coerce")
    if (dates.isna() & text.notna()).any():
        dates = pd.to_datetime(text, format="mixed", utc=True, errors="coerce")
    if (left := left | (dates.isna() & text.notna()).to_numpy()).any():
        raise ValueError(f"{column.cite(left)}, which is no date: mend it, or pass {flag('text', repr(column.name))}")
    return dates.dt.tz_localize(None).dt.as_unit("us")
