"""Dates and durations as people write them, with one order of day and month a file."""

import contextlib
import datetime
import re

import pandas as pd

from ncjax.tables import cells
from ncjax.tables.column import Column, as_mask, matches, pc, settle
from ncjax.tables.grid import flag

# Each form is tried strictly: parsers that guess read 32-Jan-24 as a day in 2032.
CLEAR_FORMS = ("%Y %m %d", "%Y%m%d", "%Y %b %d", "%d %b %Y", "%b %d %Y", "%b %d %y")
FORMS = {
    "dmy": ("%d %m %Y", "%d %m %y", "%d %b %y"),
    "mdy": ("%m %d %Y", "%m %d %y", "%d %b %y"),
    "ymd": ("%y %m %d", "%y %b %d"),
}
SHORT_YEAR_FIRST = r"^[0-9]{2}-(0[1-9]|1[0-2])-(0[1-9]|[12][0-9]|3[01])($|[T ])"
VERSION = r"^(?:[0-9]\.[0-9]+|[0-9]+\.[0-9])\.[0-9]{2}$"  # such as 1.2.10


def holds_dates(column: Column) -> bool:
    likely = matches(column.text.drop_null()[:200], cells.DATE).any()
    return bool(likely) and column.mostly(matches(column.text, cells.DATE) & ~matches(column.text, VERSION), "dates")


def _evidence(column: Column) -> dict[str, str]:
    if (short := matches(column.text, SHORT_YEAR_FIRST))[column.filled].all():
        return {"?": column.cite(short)}  # such as 24-01-15, where the year too may come first
    parts = pc.extract_regex(column.text, r"^(?P<first>[0-9]{1,2})(?P<mark>[-/.])(?P<second>[0-9]{1,2})[-/.]")
    first, second = (
        pc.struct_field(parts, name).fill_null("0").cast("int8").to_numpy() for name in ("first", "second")
    )
    dotted = as_mask(pc.equal(pc.struct_field(parts, "mark"), "."))  # no country writes the month first with dots
    kinds = {"dmy": (first > 12) | (dotted & (second <= 12)), "mdy": second > 12, "?": first != second}
    return {kind: column.cite(where) for kind, where in kinds.items() if where.any()}


def date_order(columns: list[Column], fallback: str | None) -> str | None:
    remedy = flag("date_order", "dmy", "mdy", "ymd")
    return settle(list(map(_evidence, columns)), ("dmy", "mdy"), "the order of day and month", remedy, fallback)


def _iso_day(day: str, order: str) -> str:
    words = " ".join(number or month for number, month in re.findall(r"([0-9]+)|([A-Za-z]{3})[a-z]*", day))
    for form in CLEAR_FORMS + FORMS[order]:
        with contextlib.suppress(ValueError):
            return datetime.datetime.strptime(words, form).date().isoformat()
    return "no day"


def as_dates(column: Column, order: str) -> pd.Series:
    """In UTC, where the text gives a zone."""
    parts = pc.extract_regex(column.text, rf"^(?P<day>.*?)(?P<time>(?:{cells.TIME})?)$")
    day, time = (pc.struct_field(parts, name).to_pandas() for name in ("day", "time"))
    text = day.map({each: _iso_day(each, order) for each in day.dropna().unique()}) + time
    for form in ("ISO8601", "mixed"):  # the second is slow, and only times such as 3:15 PM need it
        dates = pd.to_datetime(text, format=form, utc=True, errors="coerce")
        if not (left := dates.isna().to_numpy() & column.filled).any():
            return dates.dt.tz_localize(None).dt.as_unit("us")
    raise ValueError(f"{column.cite(left)}, which is no date: mend it, or pass {flag('text', repr(column.name))}")


def as_durations(column: Column) -> pd.Series | None:
    """If every cell is one. A time of day is the time since midnight."""
    if not all(
        matches(text, cells.DURATION).all() for text in (column.text.drop_null()[:200], column.text.drop_null())
    ):
        return None
    text = pc.replace_substring_regex(column.text, r"^(-?[0-9]+:[0-9]+)$", r"\1:00").to_pandas()
    if matches(column.text, "[Mm]$").any():
        durations = pd.to_datetime("1970-01-01 " + text, format="mixed", errors="coerce") - pd.Timestamp(0)
    else:
        durations = pd.to_timedelta(text, errors="coerce")
    return None if durations[column.filled].isna().any() else durations.dt.as_unit("us")
