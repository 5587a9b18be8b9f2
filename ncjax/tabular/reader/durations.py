"""Durations and times of day. pandas reads them, once it is clear what each field means."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa

from ncjax.runtime.messages import warn
from ncjax.tabular.reader import cells
from ncjax.tabular.reader.column import Column, matches, pc

COMPOUND = "^-?P[0-9T]|[0-9] ?[A-Za-z]+,? ?[0-9]"
SURELY_A_SPAN = f"{COMPOUND}|[0-9] ?(h|min|sec|day|week)"  # 5m and 2D alone may be anything
HALF_DAY = r"[AaPp]\.?[Mm]\.?$"
PANDAS_UNITS = {"w": "W", "d": "D", "h": "h", "m": "min", "s": "s"}


def _are_spans(text: pa.ChunkedArray) -> np.ndarray:
    return matches(text, cells.SPAN) & matches(text, "[0-9]")


def holds_spans(column: Column) -> bool:
    """Whether the column is durations that name their units, such as 2h 50m."""
    if not matches(column.text, SURELY_A_SPAN).any():
        return False
    is_span = _are_spans(column.text)
    spans = column.text.filter(is_span)
    may_be_months = matches(spans, "(?i)[0-9] ?m$").any() and not matches(spans, "(?i)[0-9] ?[hs]|PT").any()
    if may_be_months or 2 * is_span.sum() <= column.filled.sum() or not matches(spans, SURELY_A_SPAN).any():
        return False
    is_odd = column.filled & ~is_span
    if is_odd.any() and matches(spans, COMPOUND).any():
        warn(f"{column.cite(is_odd)} among durations, so the column is read as text")
    return not is_odd.any()


def minutes_first(column: Column) -> bool:
    """Whether two fields are minutes and seconds, as on a stopwatch, which writes the hours only when it has some."""
    if not matches(column.text, ":").any():
        return False
    if matches(column.text, r"^[0-9]+:[0-9]+\.").any():  # only seconds have decimals
        return True
    if column.all_match(r"^([01][0-9]|2[0-3]):|[Mm]$"):  # a clock's
        return False
    first = pc.extract_regex(column.text, "(?P<first>[0-9]+):").flatten()[0].cast("int64").to_numpy()
    unsure, hours = (first[matches(column.text, rf"^[0-9]+(:[0-9]+){{{n}}}(\.[0-9]+)?$")] for n in (1, 2))
    if not len(hours) or (hours.min() > 1 and unsure.max(initial=0) < 24):  # a stopwatch's hours start at 1
        return False
    return bool(hours.max() < (np.median(unsure) if len(unsure) else 10))  # and they stay below its minutes


def _with_colons(times: pa.ChunkedArray) -> pa.ChunkedArray:
    """The times with 18:30:00 for 18.30.00, and a point before any fraction of a second."""
    times = pc.replace_substring_regex(times, ",([0-9])", r".\1")
    return pc.replace_substring_regex(times, r"\.([0-9]{2})\.", r":\1:")


def since_midnight(times: pa.ChunkedArray) -> np.ndarray:
    """Times of day, in microseconds, with NaT for a null or what is no time."""
    text = pc.binary_join_element_wise("1970-01-01T", _with_colons(times), "").to_numpy()
    clocks = pd.to_datetime(text, format="ISO8601", errors="coerce").to_numpy("M8[us]", copy=True)
    is_left = np.isnat(clocks) & pd.notna(text)  # such as 3:15 PM, which only the slow way reads
    codes, distinct = pd.factorize(text[is_left])
    clocks[is_left] = pd.to_datetime(distinct, format="mixed", errors="coerce").to_numpy("M8[us]")[codes]
    return clocks - np.datetime64(0, "us")


def _spans(text: pa.ChunkedArray) -> pa.ChunkedArray:
    """Spans with their units as pandas spells them."""
    text = pc.replace_substring_regex(text, "^(-?)P([0-9]+D)?T?", r"\1\2")
    for initial, unit in PANDAS_UNITS.items():
        text = pc.replace_substring_regex(text, f"(?i)([0-9]) ?{initial}[a-z]*", rf"\1{unit}")
    return text


def _parsed(text: pa.ChunkedArray, minutes_first: bool) -> pd.Series:
    """The durations, with NaT for a cell that is none."""
    is_clock = matches(text, cells.CLOCK)
    is_span = _are_spans(text)
    short = r"^(-?)([0-9]+:[0-9]+(?:\.[0-9]+)?)$" if minutes_first else r"^(-?)([0-9]+:[0-9]+)$"
    long = r"\10:\2" if minutes_first else r"\1\2:00"
    text = pc.replace_substring_regex(_with_colons(text), short, long)
    if matches(text, HALF_DAY).any():
        durations = pd.Series(since_midnight(pc.if_else(is_clock, text, None)))
    else:
        text = pc.if_else(is_span, _spans(text), text) if is_span.any() else text
        durations = pd.to_timedelta(text.to_pandas(), errors="coerce")
    return durations.where(is_clock | is_span).dt.as_unit("us")


def _read(text: pa.ChunkedArray, minutes_first: bool) -> np.ndarray:
    """The same as an array. pandas is slow, so it reads each distinct cell once."""
    distinct = text.unique()
    return _parsed(pa.chunked_array([distinct]), minutes_first).to_numpy()[pc.index_in(text, distinct).to_numpy()]


def as_durations(column: Column, minutes_first: bool) -> pd.Series:
    """The durations. A time of day is the time since midnight."""
    durations = _read(column.text, minutes_first)
    column.refuse(column.filled & np.isnat(durations), "which is no time")
    return pd.Series(durations)


def are_durations(column: Column) -> np.ndarray:
    """Which cells a total could sum as durations. 6:30 PM is a time of day, and 01.02.24 may be a date."""
    found = matches(column.text, f"{cells.CLOCK}|{cells.SPAN}")
    if found.any():
        found &= matches(column.text, "[0-9]") & ~matches(column.text, rf"[0-9] ?{HALF_DAY}|^[0-9.]+\.[0-9]+$")
    return found


def as_counts(column: Column, where: np.ndarray) -> list[np.ndarray]:
    """The durations `where` there are some, and 0 elsewhere, for each way to read them.

    A total of 2:05:10 may stand below minutes and seconds, or below hours and minutes. Each reading counts the longest
    unit that divides them all, as a sum of whole minutes is no more exact for being put in seconds.
    """
    text = pc.if_else(where, column.text, None)
    is_mixed = matches(text, ":.*:").any() and matches(text, "^[^:]*:[^:]*$").any()
    counts = []
    for reading in (False, True) if is_mixed else (minutes_first(replace(column, text=text)),):
        durations = _read(text, reading)
        microseconds = np.where(np.isnat(durations), 0, durations.astype(np.int64))
        counts.append(microseconds / max(1, np.gcd.reduce(microseconds)))
    return counts
