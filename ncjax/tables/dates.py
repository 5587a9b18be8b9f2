"""Dates and durations as people write them, with one order of day and month a file."""

import contextlib
import datetime
import re

import numpy as np
import pandas as pd
import pyarrow as pa

from ncjax.tables import cells
from ncjax.tables.column import Column, as_mask, matches, pc

# Each form is tried strictly: parsers that guess read 32-Jan-24 as a day in 2032.
CLEAR_FORMS = ("%Y %m %d", "%Y%m%d", "%Y %b %d", "%d %b %Y", "%b %d %Y", "%b %d %y")
PERIOD_FORMS = ("%Y %m", "%m %Y", "%Y %b", "%b %Y")
FORMS = {
    "dmy": ("%d %m %Y", "%d %m %y", "%d %b %y"),
    "mdy": ("%m %d %Y", "%m %d %y", "%d %b %y"),
    "ymd": ("%y %m %d", "%y %b %d"),
}
USUAL_LAST_YEAR = 2035  # where nothing else tells, 35 is 2035 and 36 is 1936
SHORT_YEAR_FIRST = r"^[0-9]{2}-(0[1-9]|1[0-2])-(0[1-9]|[12][0-9]|3[01])($|[T ])"
DOTTED_TIME = r"^([01]?[0-9]|2[0-3])\.[0-5][0-9]\.[0-5][0-9]$"
DOTTED_DAY = r"^(0?[1-9]|[12][0-9])\.(0[1-9]|1[0-2])\."
VERSION = r"^(?:[0-9]\.[0-9]+|[0-9]+\.[0-9])\.[0-9]{2}$"  # such as 1.2.10


def holds_dates(column: Column) -> bool:
    """Whether the column is dates. Cells such as 18.30.00 are times if one of them can be no date."""
    if column.all_match(cells.PERIOD):
        return True
    if column.all_match(DOTTED_TIME) and not column.all_match(DOTTED_DAY):
        return False
    likely = matches(column.text.drop_null()[:200], cells.DATE).any()
    return bool(likely) and column.mostly(matches(column.text, cells.DATE) & ~matches(column.text, VERSION), "dates")


def order_evidence(column: Column) -> dict[str, str]:
    """A cell that needs each order of day and month, and under "?" one whose date depends on it."""
    if (short := matches(column.text, SHORT_YEAR_FIRST))[column.filled].all():
        return {"?": column.cite(short)}  # such as 24-01-15, where the year too may come first
    parts = pc.extract_regex(column.text, r"^(?P<first>[0-9]{1,2})(?P<mark>[-/.]) ?(?P<second>[0-9]{1,2})[-/.]")
    first, second = (
        pc.struct_field(parts, name).fill_null("0").cast("int8").to_numpy() for name in ("first", "second")
    )
    dotted = as_mask(pc.equal(pc.struct_field(parts, "mark"), "."))  # no country writes the month first with dots
    kinds = {"dmy": (first > 12) | (dotted & (second <= 12)), "mdy": second > 12, "?": first != second}
    return {kind: column.cite(where) for kind, where in kinds.items() if where.any()}


def _day(text: str, order: str) -> tuple[datetime.date, bool] | None:
    """The day that the text names, or the first of its period, and whether its year has only two digits."""
    if week := re.fullmatch("([0-9]{4})[- ]?W([0-9]{2})", text):
        text = str(datetime.date.fromisocalendar(int(week[1]), 1, 1) + datetime.timedelta(weeks=int(week[2]) - 1))
    text = re.sub("Q([1-4])", lambda quarter: f" {3 * int(quarter[1]) - 2} ", text)
    words = [number or month for number, month in re.findall(r"([0-9]+)|([A-Za-z]{3})[a-z]*", text)]
    for form in PERIOD_FORMS if len(words) == 2 else CLEAR_FORMS + FORMS[order]:
        with contextlib.suppress(ValueError):
            return datetime.datetime.strptime(" ".join(words), form).date(), "%y" in form
    return None


def _full_year(year: int, is_short: bool, last_year: int) -> int:
    return last_year - (last_year - year) % 100 if is_short else year


def _last_year(years: set[tuple[int, bool]]) -> int:
    """The end of the hundred years that hold a column's dates in their shortest span, with that span in the middle."""
    years = {(year, is_short) for year, is_short in years if 1900 < year < 2100}  # not those that mean never
    ends = sorted(range(1999, 2069), key=lambda end: abs(end - USUAL_LAST_YEAR))  # in a tie the first wins
    span = min(([_full_year(*year, end) for year in years] or [end - 50] for end in ends), key=np.ptp)
    return (min(span) + max(span) + 100) // 2 if np.ptp(span) < 100 else USUAL_LAST_YEAR


def _colons(times: pa.ChunkedArray) -> pa.ChunkedArray:
    """The times with 18:30:00 for 18.30.00."""
    return pc.replace_substring_regex(times, r"\.([0-9]{2})\.", r":\1:")


def _in_zones(clocks: pd.Series, zones: pd.Series) -> pd.Series:
    """Local times with their offsets from UTC. A dtype has one zone, so several give a column of objects."""
    groups = [group.dt.tz_localize(pd.Timestamp(f"2000-01-01 00:00{zone}").tz) for zone, group in clocks.groupby(zones)]
    return pd.concat(groups).reindex(clocks.index, fill_value=pd.NaT)


def as_dates(column: Column, order: str | None, last_year: int | None) -> tuple[pd.Series, int]:
    """The dates, and the `last_year` that a two-digit year can mean, which is found if it is not given."""
    parts = pc.extract_regex(column.text, rf"^(?P<day>.*?)(?:(?P<time>{cells.TIME})(?P<zone>{cells.ZONE}))?$")
    written, time, zone = parts.flatten()
    unique = written.drop_null().unique()
    days = [_day(text, order or "dmy") for text in unique.to_pylist()]
    last_year = last_year or _last_year({(day.year, is_short) for day, is_short in filter(None, days)})
    iso = [day and f"{_full_year(day[0].year, day[1], last_year):04}-{day[0]:%m-%d}" for day in days]
    text = pc.binary_join_element_wise(pa.array(iso, pa.string()).take(pc.index_in(written, unique)), _colons(time), "")
    for form in ("ISO8601", "mixed"):  # the second is slow, and only times such as 3:15 PM need it
        dates = pd.to_datetime(text.to_numpy(), format=form, errors="coerce")
        if not (left := dates.isna() & column.filled).any():
            break
    column.refuse(left, "which is no date")
    clocks = pd.Series(dates.as_unit("us"))
    return _in_zones(clocks, zone.to_pandas()) if matches(zone, ".").any() else clocks, last_year


def minutes_first(column: Column) -> bool:
    """Whether two fields are minutes and seconds, as on a stopwatch, which writes the hours only when it has some."""
    if matches(column.text, r"^[0-9]+:[0-9]+\.").any():  # only seconds have decimals
        return True
    if column.all_match(r"^([01][0-9]|2[0-3]):|[Mm]$"):  # a clock's
        return False
    first = pc.extract_regex(column.text, "(?P<first>[0-9]+):").flatten()[0].cast("int64").to_numpy()
    unsure, hours = (first[matches(column.text, rf"^[0-9]+(:[0-9]+){{{n}}}(\.[0-9]+)?$")] for n in (1, 2))
    if not len(hours) or (hours.min() > 1 and unsure.max(initial=0) < 24):  # a stopwatch's hours start at 1
        return False
    return bool(hours.max() < (np.median(unsure) if len(unsure) else 10))  # and they stay below its minutes


def as_durations(column: Column, minutes_first: bool) -> pd.Series:
    """The durations. A time of day is the time since midnight."""
    short = r"^(-?)([0-9]+:[0-9]+(?:\.[0-9]+)?)$" if minutes_first else r"^(-?)([0-9]+:[0-9]+)$"
    long = r"\10:\2" if minutes_first else r"\1\2:00"
    text = pc.replace_substring_regex(_colons(column.text), short, long).to_pandas()
    if matches(column.text, "[Mm]$").any():
        durations = pd.to_datetime("1970-01-01 " + text, format="mixed", errors="coerce") - pd.Timestamp(0)
    else:
        durations = pd.to_timedelta(text, errors="coerce")
    is_read = durations.notna().to_numpy() & matches(column.text, cells.DURATION)
    column.refuse(column.filled & ~is_read, "which is no time")
    return durations.dt.as_unit("us")
