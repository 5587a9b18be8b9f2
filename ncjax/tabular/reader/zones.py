"""The zones that follow times in text: offsets from UTC, and names such as EDT."""

import collections
import datetime
import functools
import re
import zoneinfo

import numpy as np
import pandas as pd

from ncjax.runtime.messages import warn
from ncjax.tabular.reader.column import Column

SEASONS = [datetime.datetime(2020, month, 15) for month in (1, 7)]  # in which each zone shows its names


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
