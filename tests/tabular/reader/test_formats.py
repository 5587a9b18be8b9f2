import datetime
import decimal
import io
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
from ncjax.cli.formats import as_xlsx
from ncjax.tabular.reader import grid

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
    with pytest.warns(UserWarning, match="'double' has formulas with no saved value"):
        table = ncjax.read_table(DATA / "formulas-and-times.xlsx")
    assert table.opens[:2].tolist() == [datetime.timedelta(hours=6), datetime.timedelta(hours=7, minutes=1)]
    assert table.took.dt.total_seconds()[:2].tolist() == [180, 600]


def edited(path, old, new):
    """A workbook with some of its XML replaced."""
    with zipfile.ZipFile(path) as before, zipfile.ZipFile(content := io.BytesIO(), "w") as after:
        assert any(old in before.read(name) for name in before.namelist())
        for name in before.namelist():
            after.writestr(name, before.read(name).replace(old, new))
    return content.getvalue()


@pytest.mark.parametrize("value", [b"<v />", b"<v>0</v>"])
def test_a_formula_that_was_never_calculated_gives_no_number(value, read):
    content = edited(DATA / "formulas-and-times.xlsx", b"<v />", value)
    assert read(content).double.isna().all()
    with pytest.raises(ValueError, match="'double' has formulas with no saved value"):
        read(content, columns=["double"])


def test_a_formulas_saved_value_is_read(saved):
    content = edited(DATA / "formulas-and-times.xlsx", b"<v />", b"<v>42</v>")
    assert ncjax.read_table(saved(content)).double.tolist() == [42] * 24


def test_escaped_characters_in_a_sheet(read):
    table = read(book([["a_x000D_\nb", "n"], ["one_x000D_\ntwo_x000D_", 1], ["x_x0009__xD83D__xDE00_", 2]]))
    assert table["a b"].tolist() == ["one\ntwo", "x\t😀"]


@pytest.mark.parametrize("number", [27, 31, 55, 57, 58])
def test_east_asian_date_formats(number, read, saved):
    content = book([["day", "n"], [45322, 1]])
    content.active["A2"].number_format = "mm-dd-yy"
    assert read(edited(saved(content), b'numFmtId="14"', b'numFmtId="%d"' % number)).day[0] == pd.Timestamp(
        "2024-01-31"
    )


@pytest.mark.parametrize("state", ["hidden", "veryHidden"])
def test_a_hidden_sheet_is_read_only_by_name(state, read):
    content = book([["a", "b"], [1, 2]])
    lookup = content.create_sheet("lookup")
    lookup.sheet_state = state
    for row in [["c", "d"], [3, 4], [5, 6]]:
        lookup.append(row)
    assert (list(read(content)), list(read(content, sheet="lookup"))) == (["a", "b"], ["c", "d"])


@pytest.mark.parametrize(("old", "new"), [(b"</fills>", b"<fill/></fills>"), (b'<family val="2"', b'<family val="34"')])
def test_a_workbooks_looks_do_not_matter(old, new, read, saved):
    assert read(edited(saved(book([["a", "b"], [1, 2]])), old, new)).shape == (1, 2)


def test_strict_open_xml_is_named(read, saved):
    content = saved(book([["a", "b"], [1, 2]]))
    for part in (b"spreadsheetml/%smain", b"officeDocument/%srelationships"):
        old, new = b"schemas.openxmlformats.org/" + part % b"2006/", b"purl.oclc.org/ooxml/" + part % b""
        content = saved(edited(content, old, new))
    with pytest.raises(ValueError, match="Strict Open XML"):
        ncjax.read_table(content)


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


def test_sparks_timestamps_reach_the_year_9999(read):
    days = [datetime.datetime(9999, 12, 31), datetime.datetime(1, 1, 1)]
    assert read(parquet({"t": days}, use_deprecated_int96_timestamps=True, store_schema=False)).t.tolist() == days


@pytest.mark.parametrize("arrow_types", [False, True])
def test_times_decimals_and_zones_from_pandas(arrow_types, read):
    at = pd.to_datetime(["2024-07-01 09:00"]).tz_localize("Europe/Paris")
    columns = pa.table({"t": [datetime.time(6, 30)], "d": [decimal.Decimal("0.10")], "at": at})
    table = read(columns.to_pandas(types_mapper=pd.ArrowDtype if arrow_types else None).to_parquet())
    assert [dtype.kind for dtype in table.dtypes] == ["m", "f", "M"]
    assert (table.t[0], table.d[0], table["at"][0].hour) == (datetime.timedelta(hours=6.5), 0.1, 9)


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


def test_text_like_an_escape_is_unescaped_once_and_survives_our_own_workbooks(read):
    typed = ["img_x1024_y0768", "a_x005F_b", "x005F_c"]
    assert read(as_xlsx(pd.DataFrame({"file": typed, "n": [1, 2, 3]}))).file.tolist() == typed
    # Excel keeps text in a table of shared strings.
    with zipfile.ZipFile(DATA / "shared-escapes.xlsx") as archive:
        assert b"img_x005F_x1024_y0768" in archive.read("xl/sharedStrings.xml")
    assert ncjax.read_table(DATA / "shared-escapes.xlsx").file.tolist() == typed
