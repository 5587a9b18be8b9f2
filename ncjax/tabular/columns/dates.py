"""Dates as a network takes them: the time on the local clock, and its parts in the calendar."""

import contextlib
import datetime
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

AS_WRITTEN = ""  # in place of a zone: each time is on its own clock
OWN_OFFSETS = "own offsets"  # likewise, for times that had several offsets from UTC, none of them 0
HOUR = np.timedelta64(1, "h")
DAY = 86400  # seconds
# The calendar repeats after 400 years. These are the days, from 1970, on which its months start, and then it ends.
MONTH_STARTS = np.arange(400 * 12 + 1).astype("M8[M]").astype("M8[D]").astype(float)


class Part(NamedTuple):
    """One input that a date gives."""

    of: Callable[[np.ndarray, np.ndarray], np.ndarray]  # from the whole seconds since 1970, and the exact days
    n_categories: int = 0  # 0 for a number


def _day_and_month(seconds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each time's day and month within the 400 years, both counted from 0."""
    day = np.floor(seconds / DAY) % MONTH_STARTS[-1]
    return day, np.searchsorted(MONTH_STARTS[1:-1], day, "right")


def _month(seconds: np.ndarray) -> np.ndarray:
    _, month = _day_and_month(seconds)
    return month.astype(float) % 12


def _day_of_month(seconds: np.ndarray) -> np.ndarray:
    day, month = _day_and_month(seconds)
    return day - np.take_along_axis(MONTH_STARTS, month, 0)


def _days_left_in_month(seconds: np.ndarray) -> np.ndarray:
    day, month = _day_and_month(seconds)
    return np.take_along_axis(MONTH_STARTS, month + 1, 0) - day


# Saved estimators name their parts, so a part's meaning must never change. Each is plain arithmetic, and uses no type
# of dates, so that an exported model can do the same.
PARTS = {
    "year_sine": Part(lambda seconds, days: np.sin(2 * np.pi * days / 365.2425)),
    "year_cosine": Part(lambda seconds, days: np.cos(2 * np.pi * days / 365.2425)),
    "weekday": Part(lambda seconds, days: (np.floor(days) + 3) % 7),
    "day_sine": Part(lambda seconds, days: np.sin(2 * np.pi * (days % 1))),
    "day_cosine": Part(lambda seconds, days: np.cos(2 * np.pi * (days % 1))),
    "month": Part(lambda seconds, days: _month(seconds), 12),
    "day_of_month": Part(lambda seconds, days: _day_of_month(seconds), 31),
    "end_of_month": Part(lambda seconds, days: np.minimum(_days_left_in_month(seconds), 4)),
    "hour": Part(lambda seconds, days: np.floor(seconds / 3600) % 24, 24),
    "minute": Part(lambda seconds, days: np.floor(seconds / 60) % 60),
}


def _as_times(dates: pd.Series) -> pd.Series:
    """Any type of dates as pandas' own, or as objects if their offsets from UTC differ."""
    if pd.api.types.infer_dtype(dates.dropna()) == "period":
        return pd.Series(pd.PeriodIndex(dates).to_timestamp())
    if isinstance(dates.dtype, pd.ArrowDtype | pd.CategoricalDtype):
        dates = dates.astype(object).where(dates.notna())
    if dates.dtype == object and len({str(getattr(date, "tzinfo", None)) for date in dates.dropna()}) > 1:
        return dates
    try:
        times = pd.to_datetime(dates)
        times[:1].dt.tz_localize(None)
    except (pd.errors.OutOfBoundsDatetime, AttributeError):  # a year past 2262 on pandas 2, or a zone that it lacks
        return dates
    return times


def _clocks_and_offsets(times: pd.Series) -> tuple[np.ndarray, np.ndarray]:
    """Each time as its own clock shows it, and that clock's offset from UTC, which is NaT for a time with no zone."""
    if times.dtype == object:
        stamps = [time if type(time) is datetime.datetime else pd.Timestamp(time) for time in times]
        clocks = np.array([None if stamp is pd.NaT else stamp.replace(tzinfo=None) for stamp in stamps], "M8[us]")
        return clocks, pd.TimedeltaIndex([stamp.tzinfo and stamp.utcoffset() for stamp in stamps]).to_numpy("m8[us]")
    clocks = times.dt.tz_localize(None).to_numpy("M8[us]")
    return clocks, clocks - (times.to_numpy("M8[us]") if times.dt.tz else np.datetime64("NaT", "us"))


def _zone_name(times: pd.Series) -> str | None:
    """The name under which pandas finds these times' zone again. A machine's own zone has none."""
    with contextlib.suppress(pa.ArrowException, ValueError, LookupError, AttributeError):
        name = pa.array(times[:1]).type.tz
        if times.dt.tz_convert(name).dt.tz_localize(None).equals(times.dt.tz_localize(None)):
            return name
    return None


def find_zone(dates: pd.Series) -> str:
    """The zone of the clock that a training column is read by: a name, an offset, `AS_WRITTEN` or `OWN_OFFSETS`."""
    times = _as_times(dates)
    if times.dtype != object and times.dt.tz is None:
        return AS_WRITTEN
    name = None if times.dtype == object else _zone_name(times)
    if name:
        return name
    offsets = np.unique(_clocks_and_offsets(times)[1])
    if np.isnat(offsets).all():
        return AS_WRITTEN
    if times.dtype != object and len(offsets) == 1:
        return datetime.time(tzinfo=datetime.timezone(offsets.item())).isoformat()[8:14]  # such as -03:00
    return AS_WRITTEN if (offsets == 0 * HOUR).any() else OWN_OFFSETS


def local_clocks(name: str, dates: pd.Series, zone: str) -> np.ndarray:
    """The times on the clock of the training `zone`. A time without a zone is taken to be on that clock already."""
    if isinstance(dates.dtype, np.dtype) and dates.dtype.kind == "M":
        return dates.to_numpy("M8[us]")
    clocks, offsets = _clocks_and_offsets(_as_times(dates))
    is_utc = offsets == 0 * HOUR
    if zone == OWN_OFFSETS and is_utc.any():
        raise ValueError(
            f"column {name!r} is in UTC at row {is_utc.argmax()} (counting from 0), and training had local times with "
            "offsets, which name no zone: convert it to local time"
        )
    if zone in (AS_WRITTEN, OWN_OFFSETS):
        return clocks
    in_zone = pd.DatetimeIndex(clocks - offsets, tz=datetime.UTC).tz_convert(zone).tz_localize(None).to_numpy("M8[us]")
    # Where training had one offset, another that is an hour from it is that clock's summer or winter time.
    is_seasonal = zone.startswith(("+", "-")) & (np.abs(in_zone - clocks) == HOUR) & ~is_utc
    return np.where(np.isnat(offsets) | is_seasonal, clocks, in_zone)


def as_clocks(days: np.ndarray) -> np.ndarray:
    """Days since the start of 1970 as times, to the second."""
    return np.round(days * DAY).astype(np.int64).astype("M8[s]").astype("M8[us]")


def as_unix_seconds(clocks: np.ndarray) -> np.ndarray:
    """Times as seconds since the start of 1970. Rounding never takes one into the next second."""
    seconds = (clocks - np.datetime64(0, "us")) / np.timedelta64(1, "s")
    whole = (clocks.astype("M8[s]") - np.datetime64(0, "s")) / np.timedelta64(1, "s")
    return np.minimum(seconds, np.nextafter(whole + 1, whole))


def date_values(seconds: np.ndarray, parts: tuple[str, ...]) -> np.ndarray:
    """`(rows, 1 + parts)`, from the seconds since the start of 1970: the days since then, and the named `PARTS`."""
    days = seconds / DAY
    whole_seconds = np.floor(seconds)
    values = np.stack([days, *(PARTS[part].of(whole_seconds, days) for part in parts)], axis=1)
    return np.where(np.isnan(days)[:, None], np.nan, values)


def find_parts(clocks: np.ndarray) -> tuple[str, ...]:
    """The parts of the calendar that training on these times can teach.

    A part must vary. One with a value for each month, day or hour needs its cycle to have come round again, or it
    would only repeat the time.
    """
    times = np.unique(clocks)
    span = times[-1] - times[0]
    varies = np.ptp(date_values(as_unix_seconds(times), tuple(PARTS)), axis=0)[1:] > 0
    cycles = {"month": 24 * 400, "day_of_month": 24 * 45, "end_of_month": 24 * 45, "hour": 36}
    return tuple(
        part for part, does_vary in zip(PARTS, varies, strict=True) if does_vary and span >= cycles.get(part, 0) * HOUR
    )
