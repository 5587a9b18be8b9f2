from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import ncjax
from ncjax.tabular.reader.cells import is_value

DATA = Path(__file__).parent / "data"


def column(*cells):
    return "n,x\n" + "".join(f'{i},"{cell}"\n' for i, cell in enumerate(cells))


def test_compact_dates():
    sold = ncjax.read_table(DATA / "compact-dates.csv").sold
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
        ("2023.01.02.", None, "2023-01-02"),
        ("2023. 1. 2. 18:30", None, "2023-01-02 18:30"),
        ("2. 1. 2023", None, "2023-01-02"),
        ("2023年1月2日", None, "2023-01-02"),
        ("13/03/2004 18.30.05", None, "2004-03-13 18:30:05"),
        ("2022-03", None, "2022-03-01"),
        ("03/2022", None, "2022-03-01"),
        ("March 2022", None, "2022-03-01"),
        ("2022M03", None, "2022-03-01"),
        ("2022-Q4", None, "2022-10-01"),
        ("Q2 2022", None, "2022-04-01"),
        ("Q22022", None, "2022-04-01"),
        ("2022-W05", None, "2022-01-31"),
        ("15OCT2021:09:30:00", None, "2021-10-15 09:30"),
        ("15AUGUST21", None, "2021-08-15"),
        ("Sep-95", None, "1995-09-01"),
        ("May '00", "mdy", "2000-05-01"),
        ("Sun, 18 Jul 2021 09:30:00 -0400", None, "2021-07-18 09:30-04:00"),
        ("Sun Jul  4 09:30:00 CEST 2021", None, "2021-07-04 09:30+02:00"),
        ("18/Jul/2021:09:30:00 +0530", None, "2021-07-18 09:30+05:30"),
        ("Sun Jul 18 2021 09:30:00 GMT-0400 (Eastern Daylight Time)", None, "2021-07-18 09:30-04:00"),
        ("2021-07-18 09:30 GMT+2", None, "2021-07-18 09:30+02:00"),
        ("2021-07-18 09:30+10", None, "2021-07-18 09:30+10:00"),
        ("July 18th, 2021 at 3pm", None, "2021-07-18 15:00"),
        ("1st of July 2021", None, "2021-07-01"),
        ("Wed 03/04/2024", "dmy", "2024-04-03"),
        ("Mar-05-24", "ymd", "2024-03-05"),
        ("3 Januar 2024", None, "2024-01-03"),
        ("29/02/00", None, "2000-02-29"),
        ("9999-12-31", None, np.datetime64("9999-12-31", "us")),
        ("0001-01-01 00:00:00", None, np.datetime64("0001-01-01", "us")),
        ("9999-12-31 23:59:59.9999999", None, np.datetime64("9999-12-31T23:59:59.999999")),
        ("12/31/9999 11:59 PM", None, np.datetime64("9999-12-31T23:59", "us")),
        ("Jul\u00a018, 2021, 3:05\u202fPM", None, "2021-07-18 15:05"),
        ("2019-01-03 07:05:09,123", None, "2019-01-03 07:05:09.123"),
        ("2019-01-03 07:05:09 +0000 UTC", None, "2019-01-03 07:05:09Z"),
        ("03-Jan-19 07.05.09.000000 PM", None, "2019-01-03 19:05:09"),
        ("Mark-95", None, None),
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
        ("31SEP2021", None),
        ("2024-31-01", "dmy"),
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
        ("18.30.05", 66_605),
        ("1:02.5", 62.5),
        ("26:00:00", 93_600),
        ("-0:30", -1800),
        ("1 day, 2:00:00", 93_600),
        ("-1 days +23:00:00", -3600),
        ("2h 50m", 10_200),
        ("1h30m15.5s", 5415.5),
        ("2 hrs 5 mins", 7500),
        ("1 week, 2 days", 777_600),
        ("1.25H 1M", 4560),
        ("-1h 5m", -3900),
        ("P1DT2H50M", 96_600),
        ("PT45S", 45),
    ],
)
def test_times_of_day_and_durations(cell, seconds, read):
    first, blank = read(column(cell, "")).x
    assert first.total_seconds() == seconds
    assert blank is pd.NaT


@pytest.mark.parametrize(
    "cells",
    [
        ("06:30", "closed"),
        ("16:99", "4:03"),
        ("3:1", "2:0"),
        ("2011-12", "2012-13"),
        ("2D", "3H"),
        ("1w", "3m"),
        ("6m", "2w 3d"),
        ("2h 50m", "1h 5m", "-"),
        ("0", "4G", "5G"),
        ("8471.30.01.000", "01.02.03.001"),
        ("P1M", "P2D"),
    ],
)
def test_what_only_looks_like_times_or_months_is_text(cells, read):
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


def test_dotted_dates_and_dotted_times():
    assert ncjax.read_table(DATA / "year-first-dotted-dates.csv").nap[1] == pd.Timestamp("2023-01-02")
    assert ncjax.read_table(DATA / "dotted-times.csv").Time[:24].tolist() == [pd.Timedelta(hours=h) for h in range(24)]


def test_thousands_and_millions_share_a_scale(read):
    assert ncjax.read_table(DATA / "volume-k-and-m.csv").volume[2:4].tolist() == [947_780, 1_140_000]
    assert read(column("$950", "$1.5k", "-$2M", "$3.25bn")).x.tolist() == [950, 1500, -2e6, 3.25e9]
    assert read(column("290 K", "300 K")).x.tolist() == [290, 300]
    assert read(column("12A", "12B", "14K")).x.tolist() == ["12A", "12B", "14K"]


def test_a_sign_may_stand_apart(read):
    assert ncjax.read_table(DATA / "bank-pending-and-plus.csv", missing=["Pending"]).Amount[28] == 1250
    assert read(column("- £5", "£ -6", "£+7", "– £8")).x.tolist() == [-5, -6, 7, -8]


@pytest.mark.parametrize(
    ("cells", "seconds"),
    [
        (("59:10", "1:02:10"), 3550),
        (("12:30", "5:10", "1:02:10"), 750),
        (("08:30", "09:15:20"), 30_600),
        (("8:30", "7:15:20", "16:00:05"), 30_600),
        (("12:30", "17:45", "8:15:30"), 45_000),
        (("37:30", "40:00"), 135_000),
    ],
)
def test_two_fields_are_minutes_and_seconds_on_a_stopwatch(cells, seconds, read):
    assert read(column(*cells)).x[0].total_seconds() == seconds


@pytest.mark.parametrize("years", [range(1955, 2000), range(1925, 2006, 5), range(1940, 1961), range(2015, 2051)])
def test_two_digit_years_make_one_span(years, read):
    assert read(column(*(f"25/03/{year % 100:02}" for year in years))).x.dt.year.tolist() == list(years)
    assert read(column(*(f"25/03/{year % 100:02}" for year in years), "01/01/1900")).x[0].year == years[0]


def test_na_is_a_code_among_codes(read):
    assert read(column("DE", "NA", "ZA", "", "FR", "fr")).x.isna().tolist() == [False] * 3 + [True, False, False]
    assert pd.isna(read(column("DE", "NA", "ZA", "FR"), missing=["NA"]).x[1])
    assert pd.isna(read(column("red", "NA", "blue", "green")).x[1])


def test_more_spellings_of_dates():
    table = ncjax.read_table(DATA / "more-dates.csv")
    expected = ["2021-10-15", "1985-09-01", "2021-07-18", "2021-07-18 09:30-04:00"]
    assert table.iloc[0, :4].tolist() == list(map(pd.Timestamp, expected))
    assert table.flight.dt.total_seconds()[[0, 9]].tolist() == [10_200, 21_600]


def test_what_a_spelling_leaves_open_is_named(saved, read):
    with pytest.warns(UserWarning, match="'Sep-05', which may end in a year or a day"):
        assert ncjax.read_table(saved(column("Sep-05", "Oct-12"))).x[0] == "Sep-05"
    with pytest.warns(UserWarning, match="CST names no one offset"):
        times = ncjax.read_table(saved(column("2021-01-18 09:30 CST", "2021-01-18 10:30 EST"))).x
    assert times.tolist() == [pd.Timestamp("2021-01-18 09:30"), pd.Timestamp("2021-01-18 10:30")]
    with pytest.raises(ValueError, match="--date-order"):
        read(column("Wed 03/04/2024"))


def test_the_accounting_format(read):
    table = ncjax.read_table(DATA / "accounting-format.csv")
    assert table[["discount", "profit"]][:2].to_numpy().tolist() == [[0, -167.42], [25.5, -4533.75]]
    assert read(column("- €", "(4.533,75) €", "12,50 €")).x.tolist() == [0, -4533.75, 12.5]
    assert read(column("£ -", "£   (5.00)", "£    1,200.50")).x.tolist() == [0, -5, 1200.5]


def test_a_bare_zero_is_in_any_unit(read):
    table = ncjax.read_table(DATA / "bare-zero-among-units.csv")
    assert table[["power", "price"]][:4].to_numpy().tolist() == [[60, 0.99], [61, 0], [62, 0], [0, 3.99]]
    assert read(column("0.0", "0", "12.5%")).x.tolist() == [0, 0, 12.5]


@pytest.mark.parametrize(
    "cells", [("112xx", "941xx"), ("06XXX", "112XX", "10001"), ("9410x", "1120x"), ("007A", "123A")]
)
def test_codes_stay_text(cells, saved):
    assert tuple(ncjax.read_table(saved(column(*cells))).x) == cells
    assert ncjax.read_table(DATA / "masked-postcodes.csv").postcode[0] == "067xx"


def test_a_suffix_that_may_be_a_unit_or_a_power_is_named(read):
    with pytest.raises(ValueError, match=r"'512B', whose B may be billions or bytes.*--text 'block'"):
        ncjax.read_table(DATA / "sizes-in-bytes.csv")
    for cells in (("512.0B", "4.0K"), ("341.33B", "4.00K", "512B"), ("1.5m", "5K", "800m"), ("800m", "5k", "21.1k")):
        with pytest.raises(ValueError, match=f"'{cells[0]}', whose . may be"):
            read(column(*cells))
    assert read(column("900M", "1.5B", "2B")).x.tolist() == [9e8, 1.5e9, 2e9]
    assert read(column("$900k", "$2m", "$2B")).x.tolist() == [9e5, 2e6, 2e9]
    assert read(column("2x", "10x", "1.5x")).x.tolist() == [2, 10, 1.5]
