"""Dates as people write them, with any zone. dateutil reads the spellings, held to one order of day and month."""

import collections
import contextlib
import datetime
import functools
import re
import zoneinfo

import numpy as np
import pandas as pd
import pyarrow as pa
from dateutil import parser

from ncjax.runtime.messages import warn
from ncjax.tabular.reader import cells
from ncjax.tabular.reader.column import Column, as_mask, matches, pc
from ncjax.tabular.reader.durations import since_midnight

SEASONS = [datetime.datetime(2020, month, 15) for month in (1, 7)]  # in which each zone shows its names

USUAL_LAST_YEAR = 2035  # where nothing else tells, 35 is 2035 and 36 is 1936
SAMPLE_CELLS = 200  # spread over a column, among which a column of dates has one
FIRST_TWO_NUMBERS = rf"^{cells.WEEKDAY}(?P<first>[0-9]{{1,2}})(?P<mark>[-/.]) ?(?P<second>[0-9]{{1,2}})[-/.]"
SHORT_YEAR_FIRST = rf"^{cells.WEEKDAY}[0-9]{{2}}-(0[1-9]|1[0-2])-(0[1-9]|[12][0-9]|3[01])($|[^0-9])"
NO_DAY_OF_A_MONTH = "(00|3[2-9]|[4-9][0-9])$"
DOTTED_TIME = r"^([01]?[0-9]|2[0-3])\.[0-5][0-9]\.[0-5][0-9]$"
DOTTED_DAY = r"^(0?[1-9]|[12][0-9])\.(0[1-9]|1[0-2])\."
VERSION = r"^(?:[0-9]\.[0-9]+|[0-9]+\.[0-9])\.[0-9]{2}$"  # such as 1.2.10
WITH_A_TIME = rf"^(?P<day>.*?[0-9][.日일]?)(?P<time>{cells.TIME})(?P<zone>{cells.ZONE})(?P<year>(?: [0-9]{{4}})?)$"


@functools.cache
def _offsets_by_name() -> dict[str, set[datetime.timedelta]]:
    """What each name means, by the IANA's database. Some, such as CST and IST, mean several things."""
    found = collections.defaultdict(set)
    for zone in map(zoneinfo.ZoneInfo, zoneinfo.available_timezones()):
        for day in SEASONS:
            found[zone.tzname(day)].add(zone.utcoffset(day))
    return dict(found)


def _offsets(zone: str) -> set[datetime.timedelta]:
    """The offsets from UTC that this text may mean. GMT+2 is ahead of UTC, as people mean it, though not POSIX."""
    if zone in ("Z", "UTC", "GMT"):
        return {datetime.timedelta(0)}
    written = re.search("([-+])([0-9]{1,2}?):?([0-9]{2})?(?![0-9:])", zone)
    if not written:
        return _offsets_by_name().get(zone, set())
    sign, hours, minutes = written.groups("0")
    offset = datetime.timedelta(hours=int(sign + hours), minutes=int(sign + minutes))
    return {offset} if abs(offset) < datetime.timedelta(days=1) else set()


def in_zones(column: Column, clocks: pd.Series, zones: pd.Series) -> pd.Series:
    """Local times with their offsets from UTC. A dtype has one zone, so several give a column of objects."""
    zones = zones.fillna("").str.strip()
    groups = []
    for zone, group in clocks.dropna().groupby(zones):
        offsets = _offsets(str(zone)) if zone else {None}
        if len(offsets) != 1:
            cell = column.cite(np.asarray(zones == zone))
            warn(f"{cell}, and {zone} names no one offset from UTC, so the column keeps its local times, with no zone")
            return clocks
        (offset,) = offsets
        groups.append(group if offset is None else group.dt.tz_localize(datetime.timezone(offset)))
    return pd.concat(groups).reindex(clocks.index, fill_value=pd.NaT)


class _Names(parser.parserinfo):
    """dateutil's words, with a month known by its first three letters, as Januar and septembre are."""

    def month(self, name: str) -> int | None:
        return super().month(name[:3])


_PARSER = parser.parser(_Names())


def _holds_months_with_short_years(column: Column) -> bool:
    """Whether cells such as Sep-95 are months. Unless one number can be no day, they could be days of any year."""
    if not column.all_match(cells.MONTH_AND_TWO_DIGITS):
        return False
    if matches(column.text, NO_DAY_OF_A_MONTH).any():
        return True
    warn(f"{column.cite(column.filled)}, which may end in a year or a day, so it is read as text: write years in full")
    return False


def holds_dates(column: Column) -> bool:
    """Whether the column is dates. Cells such as 18.30.00 are times if one of them can be no date."""
    if column.all_match(cells.PERIOD) or _holds_months_with_short_years(column):
        return True
    if column.all_match(DOTTED_TIME) and not column.all_match(DOTTED_DAY):
        return False
    filled = column.text.drop_null()
    sample = filled.take(np.arange(0, len(filled), 1 + len(filled) // SAMPLE_CELLS))
    if not any(map(cells.is_date, sample.unique().to_pylist())):  # Arrow would compile this long pattern anew
        return False
    return column.mostly(matches(column.text, cells.DATE) & ~matches(column.text, VERSION), "dates")


def order_evidence(column: Column) -> dict[str, str]:
    """A cell that needs each order of day and month, and under "?" one whose date depends on it."""
    if column.all_match(SHORT_YEAR_FIRST):
        return {"?": column.cite(column.filled)}  # such as 24-01-15, where the year too may come first
    parts = pc.extract_regex(column.text, FIRST_TWO_NUMBERS)
    first, second = (
        pc.struct_field(parts, name).fill_null("0").cast("int8").to_numpy() for name in ("first", "second")
    )
    dotted = as_mask(pc.equal(pc.struct_field(parts, "mark"), "."))  # no country writes the month first with dots
    kinds = {"dmy": (first > 12) | (dotted & (second <= 12)), "mdy": second > 12, "?": first != second}
    return {kind: column.cite(where) for kind, where in kinds.items() if where.any()}


def _first_day(period: str) -> str:
    """The first day of a month, a quarter or a week, with its year first."""
    year = re.findall("^[0-9]{4}|[0-9]{4}$|[0-9]{2}$", period)[0]
    rest = period.removeprefix(year) if period.startswith(year) else period.removesuffix(year)
    rest = rest.strip("-/.' ")
    if rest.startswith("W"):
        first_monday = datetime.date.fromisocalendar(int(year), 1, 1)
        return str(first_monday + datetime.timedelta(weeks=int(rest[1:]) - 1))
    month = 3 * int(rest[1:]) - 2 if rest.startswith("Q") else re.sub("^M(?=[0-9])", "", rest)
    return f"{year} {month} 1"


def _day(text: str, order: str) -> tuple[datetime.date, bool] | None:
    """The day that the text names, or the first of its period, and whether its year has only two digits."""
    text = re.sub("^([0-9]{4})([0-9]{2})([0-9]{2})$", r"\1-\2-\3", re.sub(f"^{cells.WEEKDAY}", "", text))
    if re.match(f"{cells.PERIOD}|{cells.MONTH_AND_TWO_DIGITS}", text):
        text = _first_day(text)
        order = "ymd"
    elif not re.match(cells.DATE, text):
        return None
    numbers = re.findall("[0-9]+", text)
    is_year_first = len(numbers[0]) == 4 or (order == "ymd" and text[0].isdigit() and len(numbers[-1]) <= 2)
    if is_year_first:
        year = numbers[0]
        day = numbers[-1]
    elif len(numbers) == 2 or order == "dmy":  # with two, the month has a name
        year = numbers[-1]
        day = numbers[0]
    elif order == "mdy":
        year = numbers[-1]
        day = numbers[1]
    else:
        return None
    try:
        words = " ".join(re.findall("[0-9]+|[A-Za-z]+", text))
        found = _PARSER.parse(words, yearfirst=is_year_first, dayfirst=order == "dmy" and not is_year_first).date()
        is_short = len(year) == 2
        # dateutil would sooner swap the fields than fail: it reads 32-Jan-24 as a day in 2032.
        if len(year) not in (2, 4) or (found.year % 100, found.day) != (int(year) % 100, int(day)):
            return None
        return found.replace(year=int(year) + 2000 * is_short), is_short
    except ValueError:
        return None


def _full_year(year: int, is_short: bool, last_year: int) -> int:
    return last_year - (last_year - year) % 100 if is_short else year


def _last_year(years: set[tuple[int, bool]]) -> int:
    """The end of the hundred years that hold a column's dates in their shortest span, with that span in the middle."""
    years = {(year, is_short) for year, is_short in years if 1900 < year < 2100}  # not those that mean never
    ends = sorted(range(1999, 2069), key=lambda end: abs(end - USUAL_LAST_YEAR))  # in a tie the first wins
    span = min(([_full_year(*year, end) for year in years] or [end - 50] for end in ends), key=np.ptp)
    return (min(span) + max(span) + 100) // 2 if np.ptp(span) < 100 else USUAL_LAST_YEAR


def _midnights(written: pa.ChunkedArray, order: str, last_year: int | None) -> tuple[np.ndarray, int]:
    """The start of each day, or NaT, and the last year of the hundred. Microseconds reach the year 9999."""
    distinct = written.drop_null().unique()
    days = [_day(text, order) for text in distinct.to_pylist()]
    last_year = last_year or _last_year({(day.year, is_short) for day, is_short in filter(None, days)})
    starts = np.full(len(days) + 1, "NaT", "M8[us]")  # the last is for blank cells
    for i, found in enumerate(days):
        if found:
            day, is_short = found
            with contextlib.suppress(ValueError):  # 1900 had no 29 February
                starts[i] = day.replace(year=_full_year(day.year, is_short, last_year))
    return starts[pc.index_in(written, distinct).fill_null(len(days)).to_numpy()], last_year


def as_dates(column: Column, order: str | None, last_year: int | None) -> tuple[pd.Series, int]:
    """The dates, and the `last_year` that a two-digit year can mean, which is found if it is not given."""
    day, time, zone, year = pc.extract_regex(column.text, WITH_A_TIME).flatten()
    day = pc.coalesce(pc.binary_join_element_wise(day, year, ""), column.text)
    clocks, last_year = _midnights(day, order or "dmy", last_year)
    if time.null_count < len(time):
        clocks += since_midnight(pc.utf8_ltrim(time, "T:, at").fill_null("00:00"))
    column.refuse(np.isnat(clocks) & column.filled, "which is no date")
    dates = pd.Series(clocks)
    return in_zones(column, dates, zone.to_pandas()) if matches(zone, ".").any() else dates, last_year
