"""A DataFrame's text is read as a file's is, and new rows as those of training were."""

import json

import pandas as pd
import pytest

from ncjax.tabular.reader.text import read_text


def after(training, *cells):
    spelling = json.loads(json.dumps(read_text("x", pd.Series(training))[1]))
    return read_text("x", pd.Series(cells), spelling)[0].tolist()


@pytest.mark.parametrize("dtype", [object, "str", "string", "large_string[pyarrow]", "category"])
@pytest.mark.parametrize(
    "cells",
    [
        ["2024-01-31", "", "2024-02-01"],
        ["31/01/2024", " 01/02/2024", "n/a"],
        ["$1,250.50", "($3)", "None"],
        ["1,5", "2", "?"],
        ["59:10", "1:02:10", ""],
        ["red ", "NA", "None"],
        ["", "", "NA"],
    ],
)
def test_a_frame_is_read_as_a_file_is(cells, dtype, read):
    from_file = read("n,x\n" + "".join(f'{i},"{cell}"\n' for i, cell in enumerate(cells))).x
    pd.testing.assert_series_equal(read_text("x", pd.Series(cells, [7, 8, 9], dtype))[0], from_file)


@pytest.mark.parametrize(
    ("training", "cell", "expected"),
    [
        (["31/01/2024"], "03/04/2024", pd.Timestamp("2024-04-03")),
        (["01/31/2024"], "03/04/2024", pd.Timestamp("2024-03-04")),
        (["01/31/2024"], "2024-04-03", pd.Timestamp("2024-04-03")),
        (["25/03/25", "25/03/45", "25/03/65", "25/03/85", "25/03/99"], "01/02/30", pd.Timestamp("1930-02-01")),
        (["25/03/2024"], "01/02/40", pd.Timestamp("2040-02-01")),
        (["1,5"], "1,234", 1.234),
        (["1,234.5"], "1,234", 1234),
        (["5 kg"], "6", 6),
        (["900K", "1.2M"], "3M", 3e6),
        (["12%"], "0", 0),
        (["$5.50"], "$-", 0),
        (["Sep-95"], "Sep-05", pd.Timestamp("2005-09-01")),
        (["2h 50m"], "45m", pd.Timedelta(minutes=45)),
        (["59:10", "1:02:10"], "12:30", pd.Timedelta(seconds=750)),
        (["09:10", "17:00"], "12:30", pd.Timedelta(hours=12.5)),
        (["DE", "FR", "ZA", "NA"], "NA", "NA"),
        (["red", "blue"], "12", "12"),
    ],
)
def test_one_ambiguous_row_is_read_as_training_was(training, cell, expected):
    assert after(training, cell) == [expected]
    assert pd.isna(after(training, "", None)).all()
    assert pd.isna(after(training, cell, None)[1])


@pytest.mark.parametrize(
    ("training", "cell"),
    [
        ("31/01/2024", "01/31/2024"),
        ("2024-01-31", "soon"),
        ("2024-01-31", "7"),
        ("2024-01-31", "03/04/2024"),
        ("1.5", "many"),
        ("1.5", "inf"),
        ("1,5", "1.5"),
        ("5 kg", "5 lb"),
        ("12%", "0.12"),
        ("09:30", "7"),
    ],
)
def test_a_cell_that_does_not_fit_is_refused_with_its_row(training, cell):
    with pytest.raises(ValueError, match=rf"row 1 \(counting from 0\), column 'x' has '{cell}'") as error:
        after([training], "", cell)
    assert "--" not in str(error.value)


def test_a_kind_alone_is_enough_for_a_column_that_came_typed_in_training():
    assert read_text("x", pd.Series(["$1,250.5"]), {"kind": "numbers"})[0].tolist() == [1250.5]
    with pytest.raises(ValueError, match="'12%', which is no number"):
        read_text("x", pd.Series(["12%"]), {"kind": "numbers"})


def test_numbers_may_stand_among_the_text():
    assert read_text("x", pd.Series([1.5, "2", 3, None]))[0].tolist()[:3] == [1.5, 2, 3]


def test_times_keep_their_local_clock_and_their_offset():
    winter, summer = "2024-01-10T09:00:00+01:00", "2024-07-10T09:00:00+02:00"
    assert read_text("x", pd.Series([winter, "", winter]))[0].dt.hour.tolist()[::2] == [9, 9]
    first, blank, last = read_text("x", pd.Series([summer, "", winter]))[0]
    assert (first.isoformat(), blank, last.isoformat()) == (summer, pd.NaT, winter)
