from pathlib import Path

import pandas as pd
import pytest

import ncjax
from ncjax.tables.cells import is_value


def column(*cells):
    return "n,x\n" + "".join(f'{i},"{cell}"\n' for i, cell in enumerate(cells))


def test_compact_dates():
    sold = ncjax.read_table(Path(__file__).parent / "data/compact-dates.csv").sold
    assert sold.tolist() == pd.date_range("2016-09-20", periods=24).tolist()


@pytest.mark.parametrize(
    ("cell", "order", "expected"),
    [
        ("20160920T1230", None, "2016-09-20 12:30"),
        ("20160920T123005.5Z", None, "2016-09-20 12:30:05.5Z"),
        ("20160920T123000+0200", None, "2016-09-20 12:30+02:00"),
        ("20160920 12:30:00", None, "2016-09-20 12:30"),
        ("2016-09-20T12:30:00-01:00", None, "2016-09-20 12:30-01:00"),
        ("9/20/2016 3:05 PM", None, "2016-09-20 15:05"),
        ("20SEP2016", None, "2016-09-20"),
        ("2016-Sep-20", None, "2016-09-20"),
        ("Sept. 20, 2016", None, "2016-09-20"),
        ("24-Jan-15", None, "2015-01-24"),
        ("24-Jan-15", "mdy", "2015-01-24"),
        ("24-Jan-15", "ymd", "2024-01-15"),
        ("24-Jan-2015", "ymd", "2015-01-24"),
        ("24/1/5", "ymd", None),
        ("24/01/05 08:00", "ymd", "2024-01-05 08:00"),
        ("31/12/70", None, "1970-12-31"),
    ],
)
def test_dates(cell, order, expected, read):
    assert read(column(cell, ""), date_order=order).x[0] == (pd.Timestamp(expected) if expected else cell)


@pytest.mark.parametrize(
    ("cell", "order"),
    [
        ("32-Jan-24", None),
        ("32/01/24", "dmy"),
        ("Jan 32, 24", None),
        ("13/01/24", "mdy"),
        ("2024-13-01", None),
        ("24-Feb-30", "ymd"),
        ("03/04/2024", "ymd"),
        ("2024-01-01 25:00", None),
    ],
)
def test_impossible_dates_are_refused(cell, order, read):
    with pytest.raises(ValueError, match=f"row 3, column 'x' has '{cell}', which is no date"):
        read(column("2024-01-20", cell), date_order=order)


@pytest.mark.parametrize(
    ("cell", "seconds"),
    [
        ("06:30", 23_400),
        ("6:30:05.5", 23_405.5),
        ("6:30 PM", 66_600),
        ("12:00:01 AM", 1),
        ("26:00:00", 93_600),
        ("-0:30", -1800),
        ("1 day, 2:00:00", 93_600),
        ("-1 days +23:00:00", -3600),
    ],
)
def test_times_of_day_and_durations(cell, seconds, read):
    first, blank = read(column(cell, "")).x
    assert first.total_seconds() == seconds
    assert blank is pd.NaT


@pytest.mark.parametrize("cells", [("06:30", "closed"), ("16:99", "4:03"), ("3:1", "2:0")])
def test_what_only_looks_like_times_is_text(cells, read):
    assert tuple(read(column(*cells)).x) == cells


@pytest.mark.parametrize("cell", ["0x1F", "0X10", "1_000"])
@pytest.mark.parametrize("before", [30, 150])
def test_programmers_numbers_are_refused_wherever_they_are(cell, before, read):
    with pytest.raises(ValueError, match=f"row {before + 2}, column 'x' has '{cell}'"):
        read(column(*range(before), cell))


@pytest.mark.parametrize(
    "cells",
    [
        ["1Story", "2Story"] * 5 + ["1.5Fin", "SLvl"] * 2,
        ["1Story", "2Story"] * 20 + ["SFoyer"],
        ["1Fam"] * 20 + ["Duplex", "2fmCon"],
        ["1st", "2nd", "3rd", "4th", "5th"],
    ],
)
def test_words_that_start_with_a_digit_are_categories_with_no_warning(cells, saved):
    assert ncjax.read_table(saved(column(*cells))).x.tolist() == cells
    assert not any(map(is_value, cells))


def test_a_unit_throughout_is_removed_and_a_stray_one_refused(read):
    weights = [f"{i} kg" for i in range(30)]
    assert read(column(*weights)).x.tolist() == list(range(30))
    with pytest.raises(ValueError, match="'5 lb' among numbers"):
        read(column(*weights, "5 lb"))
    with pytest.raises(ValueError, match="'heavy' among numbers"):
        read(column(*weights[:4], "heavy"))
