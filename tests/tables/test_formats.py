import datetime
import decimal
import io
import warnings
import zipfile
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest
from pandas.testing import assert_frame_equal

import ncjax
from ncjax.tables import grid

DATA = Path(__file__).parent / "data"


def book(rows, merged=()):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    for area in merged:
        book.active.merge_cells(area)
    return book


def parquet(columns, **options):
    pyarrow.parquet.write_table(pa.table(columns), sink := pa.BufferOutputStream(), **options)
    return sink.getvalue().to_pybytes()


def test_each_merged_cell_has_its_value(read):
    assert ncjax.read_table(DATA / "merged-cells.xlsx").depot.tolist() == ["east"] * 12 + ["west"] * 12
    rows = [["Stock"], ["a", "b", "c"], [1, None, 7], [None, None, 8], [3, 4, 9], [5, 6, 0], [], ["In crates"]]
    table = read(book(rows, ["A1:C1", "A3:B4", "A8:C8"]), skip_rows=[8])
    assert table.to_dict("list") == {"a": [1, 1, 3, 5], "b": [1, 1, 4, 6], "c": [7, 8, 9, 0]}


def test_merging_for_looks_adds_no_column(read):
    rows = [["a", None, "b"], [1, None, 2], [3, None, 4]]
    assert read(book(rows, ["A1:B1", "A2:B2", "A3:B3"])).to_dict("list") == {"a": [1, 3], "b": [2, 4]}


def test_a_name_merged_over_two_header_rows(read):
    rows = [["id", "sales"], [None, "spring", "autumn"], [1, 2, 3]]
    assert list(read(book(rows, ["A1:A2", "B1:C1"]), header_row=2)) == ["id", "spring", "autumn"]


def test_unsaved_formulas_are_pointed_out_and_times_are_durations():
    with pytest.warns(UserWarning, match="formulas with no saved value, such as B2"):
        table = ncjax.read_table(DATA / "formulas-and-times.xlsx")
    assert table.opens[:2].tolist() == [datetime.timedelta(hours=6), datetime.timedelta(hours=7, minutes=1)]
    assert table.took.dt.total_seconds()[:2].tolist() == [180, 600]


@pytest.mark.parametrize(("value", "n_warnings"), [(0, 1), (42, 0)])
def test_formulas_that_were_all_saved_as_zero_are_pointed_out(value, n_warnings, saved):
    with zipfile.ZipFile(DATA / "formulas-and-times.xlsx") as old, zipfile.ZipFile(content := io.BytesIO(), "w") as new:
        for name in old.namelist():
            new.writestr(name, old.read(name).replace(b"<v />", b"<v>%d</v>" % value))
    with warnings.catch_warnings(record=True, action="always") as given:
        assert ncjax.read_table(saved(content.getvalue())).double.tolist() == [value] * 24
    assert len(given) == n_warnings


def test_an_error_in_a_sheet_is_not_silently_missing(read):
    with pytest.raises(ValueError, match="row 32, column 'b' has '#DIV/0!'"):
        read(book([["a", "b"], *([i, i] for i in range(30)), [1, "#DIV/0!"]]))


def test_formatted_empty_cells_are_no_part_of_the_table(read):
    content = book([["a", "b", "c"], *([i, 2, 3] for i in range(100))])
    for cell in ("XFD1", "XFD50", "A1048576"):
        content.active[cell].number_format = "0.00"
    assert read(content).shape == (100, 3)


def test_a_sheets_text_has_a_limit(read, monkeypatch):
    monkeypatch.setattr(grid, "MAX_TEXT", 2_000_000)
    with pytest.raises(ValueError, match="past the limit of 2,000,000 characters"):
        read(book([["a", "b"], ["x" * 30_000, 0], *([None, i] for i in range(99))], ["A2:A101"]))


def test_parquet_decimals_and_an_index_of_dates():
    table = ncjax.read_table(DATA / "decimal-and-date-index.parquet")
    assert table["index"].tolist() == pd.date_range("2022-01-03", periods=24).tolist()
    assert table.price.dtype == float
    assert table.price[:2].tolist() == [75.4, 36.3]


@pytest.mark.parametrize(
    ("index", "names"), [([5, 9], []), (["p", "q"], ["index"]), (pd.Index([5, 9], name="id"), ["id"])]
)
def test_a_parquet_index_is_a_column_unless_it_numbers_the_rows(index, names, read):
    assert list(read(pd.DataFrame({"a": [1, 2]}, index).to_parquet())) == [*names, "a"]


def test_parquet_types(read):
    table = read(parquet({"t": [datetime.time(6, 30), None], "d": [decimal.Decimal("0.10"), None], "s": ["NA", None]}))
    assert table.iloc[0].tolist() == [datetime.timedelta(hours=6.5), 0.1, "NA"]
    assert table.iloc[1].isna().all()
    frame = pd.DataFrame({"c": pd.Categorical(["b", "a"], ["b", "a"]), "n": pd.array([1, None]), "l": [["x"], ["y"]]})
    assert_frame_equal(read(frame.to_parquet()), frame)


@pytest.mark.parametrize("encoding", ["RLE_DICTIONARY", "DELTA_BYTE_ARRAY", "PLAIN"])
@pytest.mark.parametrize("nested", [False, True])
def test_a_text_that_repeats_in_parquet_has_a_limit(encoding, nested, read, monkeypatch):
    options = {} if encoding == "RLE_DICTIONARY" else {"use_dictionary": False, "column_encoding": encoding}
    cell = ["x" * 3000] if nested else "x" * 3000
    content = parquet({"note": [cell] * 1000}, compression="zstd", **options)
    assert read(content).note[999] == cell
    monkeypatch.setattr(grid, "MAX_TEXT", 2_000_000)
    with pytest.raises(ValueError, match="past the limit of 2,000,000 characters"):
        read(content)


def test_parquet_categories_stay_encoded(read):
    table = read(
        parquet({"note": pa.DictionaryArray.from_arrays(np.zeros(30_000, np.int32), ["x" * 10_000])}), text="note"
    )
    assert table.note[29_999] == "x" * 10_000
    assert table.memory_usage(deep=True).sum() < 100_000
