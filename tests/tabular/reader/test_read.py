import datetime
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import ncjax
from ncjax.tabular.reader import grid, names

DATA = Path(__file__).parent / "data"
ROWS = [
    ["price", "city", "rooms", "sold"],
    ["1234.5", "São Paulo", "3", "2024-03-14"],
    ["-0.25", "New York", "", "2024-04-03"],
    ["98765.125", "Köln", "2", "2023-12-01"],
    ["7", "", "5", "2024-01-31"],
]
CLEAN = pd.DataFrame(
    {
        "price": [1234.5, -0.25, 98765.125, 7],
        "city": ["São Paulo", "New York", "Köln", None],
        "rooms": [3, np.nan, 2, 5],
        "sold": pd.to_datetime(["2024-03-14", "2024-04-03", "2023-12-01", "2024-01-31"]).as_unit("us"),
    }
)


def text(separator=",", end="\n", rows=ROWS, **replace):
    def cell(value):
        value = replace.get("cells", {}).get(value, value)
        return f'"{value}"' if separator.strip(" ") in ("", ",") and (separator[0] in value or not value) else value

    return "".join(separator.join(map(cell, row)) + end for row in rows)


COMMAS = {"1234.5": "1234,5", "-0.25": "-0,25", "98765.125": "98765,125"}
DAY_FIRST = {row[3]: "/".join(reversed(row[3].split("-"))) for row in ROWS[1:]}
FORMS = {
    "comma": text(),
    "semicolon": text(";"),
    "tab": text("\t"),
    "pipe": text("|"),
    "space": text(" "),
    "sep line": "sep=;\r\n" + text(";"),
    "decimal commas": text(";", cells=COMMAS),
    "quoted decimal commas": text(cells=COMMAS),
    "thousands commas": text(cells={"1234.5": "1,234.5", "98765.125": "98,765.125"}),
    "thousands points": text(";", cells=COMMAS | {"1234.5": "1.234,5", "98765.125": "98.765,125"}),
    "thousands spaces": text(";", cells=COMMAS | {"1234.5": "1\u00a0234,5", "98765.125": "98 765,125"}),
    "money": text(cells={"1234.5": "$1,234.50", "-0.25": "($0.25)", "98765.125": "$98765.125", "7": "$7"}),
    "currency codes": text(cells={row[0]: f"USD {row[0]}" for row in ROWS[1:]}),
    "day first": text(cells=DAY_FIRST),
    "month names": text(cells={"2024-03-14": "14 Mar 2024", "2024-04-03": "April 3, 2024"}),
    "utf-8 with a BOM": text().encode("utf-8-sig"),
    "utf-16": text("\t").encode("utf-16"),
    "utf-16 without a BOM": text().encode("utf-16-be"),
    "windows-1252": text().encode("cp1252"),
    "CRLF": text(end="\r\n"),
    "CR": text(end="\r"),
    "no last line end": text().rstrip(),
    "blank rows": "\n" + text(end="\n\n"),
    "rows of spaces": text(end="\n  \n"),
    "separator rows": text(end="\n,,,\n"),
    "trailing separator": text(end=",\n"),
    "trailing separator in the body": text(end=",\n").replace("sold,", "sold"),
    "title": "Houses sold\nExported 2024-05-01, by the office\n\n" + text(),
    "padded title": "Houses sold,,,\nRows,4,,\n,,,\n" + text(),
    "comments": "# run 7, in March, by hand, twice\n" * 500 + text(),
    "other comments": "% one two three four\n" * 40 + text(";"),
    "spaces": text(" ; "),
    "spaces before quotes": text(", "),
} | {f"missing as {word}": text(cells={"": word}) for word in ("?", "NA", "n/a", "#N/A")}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_clean_table(form, read):
    assert_frame_equal(read(FORMS[form]), CLEAN)


def test_the_table_can_be_changed(read):
    table = read(text())
    table.iloc[0] = CLEAN.iloc[2]
    assert table.iloc[0].tolist() == CLEAN.iloc[2].tolist()


def test_no_header(read):
    assert_frame_equal(read(text(rows=ROWS[1:])), CLEAN.set_axis([f"column_{i}" for i in range(1, 5)], axis=1))
    assert read("a,x\na,y\nb,x\n").shape == (3, 2)
    assert read("1,5;2,5\n3,5;4,25\n").to_numpy().tolist() == [[1.5, 2.5], [3.5, 4.25]]


@pytest.mark.parametrize("header", ["0,1,2,target", "2021,2022,2023,2024"])
def test_numbers_as_names(header, read):
    assert list(read(f"{header}\n" + "5,6,7.5,8\n" * 4).columns) == header.split(",")


def test_xlsx_parquet_and_arff(read, tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["notes"])
    sheet = book.create_sheet("houses")
    for row in [["Houses"], [], list(CLEAN), *CLEAN.astype(object).where(CLEAN.notna(), None).to_numpy().tolist()]:
        sheet.append([cell.date() if isinstance(cell, datetime.datetime) else cell for cell in row])
    book.save(tmp_path / "book.xlsx")
    assert_frame_equal(read((tmp_path / "book.xlsx").read_bytes()), CLEAN)
    assert_frame_equal(read(CLEAN.to_parquet()), CLEAN)
    arff = (
        "% houses\r\n@RELATION h\n@attribute price real\n@attribute 'city' {a}\n@attribute rooms integer\n"
        "@attribute sold date\n@data\n1234.5,'São Paulo',3,2024-03-14\n% a comment\n-0.25, \"New York\",?,2024-04-03\n"
        "98765.125,Köln,2,2023-12-01\n7,?,5,2024-01-31\n"
    )
    assert_frame_equal(read(arff), CLEAN.astype({"city": "category"}))
    assert read("@relation r\n@attribute k {1,2}\n@data\n1\n2\n").k.tolist() == ["1", "2"]


MANY = "".join(f"{i},{i}.5\n" for i in range(30))


@pytest.mark.parametrize(
    ("content", "message", "options", "value"),
    [
        ("a;b\n1;1,234\n2;5,678\n", "row 2, column 'b' has '1,234'.*--decimal", {"decimal": "."}, 1234),
        ("a;b\n1;1.234\n2;5.678\n", "row 2, column 'b' has '1.234'.*--decimal", {"decimal": ","}, 1234),
        ("a,b\n1,03/04/2024\n", "row 2, column 'b'.*--date-order", {"date_order": "mdy"}, pd.Timestamp("2024-03-04")),
        ("a,b\nm,kg\n" + MANY, "row 2 has 'm' in column 'a'.*--skip-rows 2", {"skip_rows": [2]}, 0.5),
        ("a,b\n" + MANY + "\n7,oops\n", "row 33, column 'b' has 'oops'.*--missing 'oops'", {"missing": ["oops"]}, 0.5),
        ("a,b\n" + MANY + "7,inf\n", "row 32, column 'b' has 'inf'.*--text 'b'", {"text": ["b"]}, "0.5"),
        ("a,b\nx,1\ny,2\nTotal,3\n", "row 4 starts with 'Total'.*--skip-rows 4", {"skip_rows": [4]}, 1),
        ("a,b,c\n1,1,x\n2,2,y\n,Total sales,3\n", "'Total sales'.*--skip-rows 4", {"skip_rows": 4}, 1),
        ("a,b\n" + MANY + "1,-\n" * 40, "row 32, column 'b' has '-'.*--missing '-'", {"missing": "-"}, 0.5),
        ("a,b\n1,24-01-15\n", "'24-01-15'.*--date-order ymd", {"date_order": "ymd"}, pd.Timestamp("2024-01-15")),
        ("a,b\n" + MANY + "1,2,3\n", "row 32 has 3 cells.*--skip-rows 32", {"skip_rows": [32]}, 0.5),
        ("a;b\n1.5;2,5\n", "disagree on the decimal mark", {"text": ["a"]}, 2.5),
        ("b\n1,5\n2,25\n", "one number with a comma.*--separator", {"separator": ";"}, 1.5),
    ],
)
def test_what_is_ambiguous_is_refused_and_its_option_settles_it(content, message, options, value, read):
    with pytest.raises(ValueError, match=message):
        read(content)
    assert read(content, **options).b[0] == value


def test_one_clear_cell_settles_the_whole_file(read):
    assert read("a;b\n1.234;0,5\n2.500;1,250\n").to_numpy().tolist() == [[1234, 0.5], [2500, 1.25]]
    assert read("a,b\n03/04/2024,12/25/2024\n").a[0] == pd.Timestamp("2024-03-04")


def test_codes_mixed_with_numbers_become_text_with_a_warning(tmp_path):
    (tmp_path / "t.csv").write_text("doors,n\n" + "2,1\n3,1\n4,1\n5more,1\n" * 5)
    with pytest.warns(UserWarning, match="'doors' has '5more'"):
        assert ncjax.read_table(tmp_path / "t.csv").doors[0] == "2"


def test_chosen_columns_are_found_loosely_and_others_go_unchecked(read):
    assert read("A,junk\n" + MANY + "1,oops\n", columns=["a"]).columns.tolist() == ["a"]
    with pytest.raises(ValueError, match="did you mean 'price'"):
        read(text(), columns=["prize"])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "no table"),
        ("a,b\n", "no rows"),
        ('a,b\n1,x\n2,"y\n3,z\n', "row 3 opens a quote"),
        (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR" + b"abc" * 9, "not a text table"),
        (b"PK\x03\x04 nonsense", "xlsx"),
        (b"PAR1 nonsense", "Parquet"),
        ("a,b\n1,2024-02-30\n", "no date"),
        (",".join(["1"] * 10_002), "limit is 10,000"),
    ],
    ids=range(8),
)
def test_broken_files(content, message, read):
    with pytest.raises(ValueError, match=message):
        read(content)


def test_too_many_cells(read, monkeypatch):
    monkeypatch.setattr(grid, "MAX_CELLS", 10)
    for content in (text(), CLEAN.to_parquet()):
        with pytest.raises(ValueError, match="cells, and the limit is 10"):
            read(content)


def test_a_workbooks_own_numbers_ignore_the_decimal_mark_of_its_text(read, tmp_path):
    pd.DataFrame({"a": [1.234, 2.125], "b": ["1,5", "2,5"]}).to_excel(tmp_path / "book.xlsx", index=False)
    assert read((tmp_path / "book.xlsx").read_bytes()).to_numpy().tolist() == [[1.234, 1.5], [2.125, 2.5]]


@pytest.mark.parametrize(
    ("content", "options", "expected"),
    [
        ("a,b\n1.234,$5\n", {}, {"a": [1.234], "b": [5]}),
        ("city\nNew York\nLos Angeles\nSan Diego\n", {}, {"city": ["New York", "Los Angeles", "San Diego"]}),
        ('"a" "b"\n"1" 0.5 2\n"2" 1.5 3\n', {}, {"column_1": [1, 2], "a": [0.5, 1.5], "b": [2, 3]}),
        ("x\n1\n1.5\n\nsoon\n2\n\n", {"skip_rows": 5}, {"x": [1, 1.5, np.nan, 2]}),
        ("1,,\n2,5,6\n3,7,8\n", {"columns": "column_1"}, {"column_1": [1, 2, 3]}),
        ("v,n\n1.2.10,1\n1.3.11,2\n", {"columns": "v"}, {"v": ["1.2.10", "1.3.11"]}),
        ("a,b\n-999.0,1\n2.5,2\n", {"missing": -999}, {"a": [np.nan, 2.5], "b": [1, 2]}),
        (pd.DataFrame({"k": [1, None]}).to_parquet(), {"text": "k"}, {"k": ["1", np.nan]}),
    ],
    ids=[
        "point",
        "one column",
        "R",
        "a gap in one column",
        "sparse first row",
        "versions",
        "missing by value",
        "parquet as text",
    ],
)
def test_odd_but_clear_files(content, options, expected, read):
    categories = dict.fromkeys(options.get("text", ()), "category")
    assert_frame_equal(read(content, **options), pd.DataFrame(expected).astype(categories))


@pytest.mark.parametrize("rows", ["02134,1\n10001,2\n", "010AB,1\n011AB,2\n"])
def test_leading_zeros_and_a_missing_header_are_pointed_out(rows, tmp_path):
    (tmp_path / "t.csv").write_text(rows)
    with pytest.warns(UserWarning, match="found no header"), pytest.warns(UserWarning, match="--text 'column_1'"):
        ncjax.read_table(tmp_path / "t.csv")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-32", "cp1252"])
@pytest.mark.parametrize("end", ["\n", ""])
def test_one_accent_at_the_end_of_a_long_file(encoding, end, read):
    assert (
        read(("n,word\n" + "1000000,abcdefghijklm\n" * 10_000 + "2,café" + end).encode(encoding)).word[10_000] == "café"
    )


def test_control_characters_are_text(read):
    assert read("a,b\n\x1b[31mé,1\n\x07,2\n").a.tolist() == ["\x1b[31mé", "\x07"]


def test_accents_are_composed(read):
    assert read("city,n\nZu\u0308rich,1\nZürich,2\n").city.tolist() == ["Z\u00fcrich"] * 2


@pytest.mark.parametrize("before", [1, 20_000])
@pytest.mark.parametrize("quote", ["", '"'])
def test_a_cell_has_one_limit_wherever_it_is(before, quote, read):
    def content(length):
        return "n,word\n" + "1,x\n" * before + f"2,{quote}{'é' * length}{quote}\n3,y\n"

    assert len(read(content(131_072)).word[before]) == 131_072
    with pytest.raises(ValueError, match=f"row {before + 2},.*limit of 131,072 characters"):
        read(content(131_073))


def test_every_short_row_is_named_at_once(read):
    with pytest.raises(ValueError, match="--skip-rows 33 34 or"):
        read("a,b\n" + MANY + "\nLegend\na is a count\n")


def test_a_surveys_questions_are_no_row_of_answers(read):
    content = (DATA / "survey-two-headers.csv").read_text()
    with pytest.raises(ValueError, match=r"row 2 has 'How was the service'.*--skip-rows 2, or --header-row 1"):
        read(content)
    assert (len(read(content, skip_rows=[2])), len(read(content, header_row=1))) == (120, 121)
    with pytest.raises(ValueError, match="like a second header"):
        read("id,Would you return\n,Response\n" + "".join(f"{i},{'Yes' if i % 3 else 'No'}\n" for i in range(200)))


@pytest.mark.parametrize(
    "top",
    [
        ",Sales,Costs\nshop,2024,2024",
        "Report 7,Draft,\nshop,2000,2010",
        "shop,Sales,Costs\n,2023,2024",
        "a,Sales,Sales\nshop,2023,2024",
        "shop,Sales,Costs\n,2020,",
    ],
)
def test_a_header_of_years_below_another_is_no_row_of_data(top, read):
    content = top + "".join(f"\ns{i},{i},7" for i in range(40))
    with pytest.raises(ValueError, match="row 2 has only years"):
        read(content)
    assert (len(read(content, header_row=2)), len(read(content, header_row=1))) == (40, 41)


@pytest.mark.parametrize(
    "top", ["shop,Sales,\n,2020,2021", ",Sales,Costs\nshop,2024,2024", "a,Sales,Sales\nb,2019,2021"]
)
def test_close_years_are_a_header_above_few_rows_too(top, read):
    with pytest.raises(ValueError, match="row 2 has only years"):
        read(top + "\nA,10,20\nB,30,45\nC,17,2")


def test_years_that_may_be_chance_are_data(read):
    assert len(read(",budget,actual\nRent,2000,1950\nFood,600,640\nCar,300,280")) == 3
    assert len(read(",rent,deposit\na,1850,2100\nb,950,1200\nc,1400,1600\nd,2500,3000")) == 4
    assert len(read(",born,wed" + "".join(f"\np{i},{1950 + i},{1980 + i}" for i in range(40)))) == 40


@pytest.mark.parametrize(
    "first", ["20 21 20 22", "31 25 47 60", "1.5 2.5 3.7 4.1", "a b a c", "2024-01-01 2024-01-02 2024-01-03"]
)
def test_a_header_that_lacks_a_name_is_refused_unless_the_rows_have_names(first, read):
    content = "age,income" + "".join(f"\n{cell},{1000 + i},{i % 2}" for i, cell in enumerate(first.split()))
    with pytest.raises(ValueError, match="row 1 names all columns but one: if"):
        read(content)
    assert read(content, header_row=1).income[:2].tolist() == [1000, 1001]


@pytest.mark.parametrize("first", ["1 2 3 4", "3 8 21 40", "Ann Bob Cy 4", '"5" "2" "9" "1"'])
def test_row_names_need_no_heading(first, saved):
    content = "# from R\n# by write.table\nincome,owner" + "".join(
        f"\n{cell},{1000 + i},{i % 2}" for i, cell in enumerate(first.split())
    )
    with pytest.warns(UserWarning, match="taken to be the first|taken as a title") as warned:
        assert ncjax.read_table(saved(content)).income[:2].tolist() == [1000, 1001]
    assert "taken to be the first" in str(warned[0].message)


@pytest.mark.parametrize("cells", ["cat dog cat emu", "3:45 4:10 2:58 3:01", "2h 1h30m 45m 3h", "1.5 2 3 4"])
def test_a_series_keeps_its_name_and_its_first_row(cells, read):
    table = read(pd.Series(cells.split(), list("wxyz"), name="value").to_csv())
    assert table.columns.tolist() == ["column_1", "value"]
    assert table.column_1.tolist() == list("wxyz")


@pytest.mark.parametrize("cells", ["Rome Oslo Rome", "8:00 9:30 8:15"])
def test_a_title_above_the_second_of_two_columns_is_no_header(cells, read):
    body = "".join(f"\np{i},{cell}" for i, cell in enumerate(cells.split()))
    assert read(",Staff list\nname,detail" + body).columns.tolist() == ["name", "detail"]


def test_a_first_row_of_times_may_be_data_unless_it_stands_above_numbers(read):
    with pytest.raises(ValueError, match="row 1 has '3:45' above other times"):
        read("Intro,3:45\nRain,4:10\nHome,2:58\n")
    assert read("name,800m\nAnn,2:12\nBob,2:11\nCy,2:15\n").columns.tolist() == ["name", "800m"]
    assert read("day,9:00,10:00\nMon,4,7\nTue,5,2\n").columns.tolist() == ["day", "9:00", "10:00"]


@pytest.mark.parametrize("separator", [";", "\t", "|"])
@pytest.mark.parametrize("when", ["13.01.2024, 10:10", "2 days, 2:10:00"])
def test_a_comma_before_a_time_is_no_separator(when, separator, read):
    content = "name;city;when\n" + "".join(f"{name};Rome;{when}\n" for name in ("Ann", "Bob", "Cy", "Di", "Ed"))
    assert read(content.replace(";", separator)).columns.tolist() == ["name", "city", "when"]


def test_quoted_row_names_may_stand_above_a_blank_line(read):
    assert read('"income","owner"\n"5",1000,0\n"2",1001,1\n"9",1002,0\n\n').income.tolist() == [1000, 1001, 1002]


def test_rare_categories_in_the_first_row_are_data(read):
    rng = np.random.default_rng(0)
    for n_rows in range(5, 200, 5):
        table = pd.DataFrame(rng.zipf(2, (n_rows, 2)), columns=["a", "b"]).map("kind {}".format)
        assert len(read(table.to_csv(index=False))) == n_rows


def test_a_header_may_be_mostly_blank(read):
    table = ncjax.read_table(DATA / "survey-grid-header.csv")
    assert list(table)[:3] == ["Respondent", "Rank these dishes", "column_3"]
    assert list(read(",,target\n" + "1,2,x\n3,1,y\n" * 3)) == ["column_1", "column_2", "target"]
    assert table.iloc[0].tolist() == [5000, 3, 5, 4, 1, 2, "Yes"]


def test_comments_and_what_only_looks_like_them(read):
    table = read((DATA / "comment-block-40-lines.csv").read_text())
    assert (len(table), list(table)) == (120, ["year", "month", "level"])
    prose = "".join("How the houses were chosen" + " and why" * (i % 7) + "\n" for i in range(60))
    assert read(prose + "a,b\n" + MANY).shape == (30, 2)
    assert list(read("# made today\n# a,b\n1,2\n3,4\n")) == ["# a", "b"]
    assert read("#tag,n\n#cats,1\n#dogs,2\nbirds,3\n#fish,4\n").shape == (4, 2)


def test_finding_columns_takes_work_in_proportion_to_their_number(read, monkeypatch):
    calls, tidy = [], names.tidy
    monkeypatch.setattr(names, "tidy", lambda text: calls.append(text) or tidy(text))
    header = [f"c{i}" for i in range(200)]
    table = read(
        ",".join(header) + "\n" + ",".join(map(str, range(5, 205))) + "\n",
        columns=[name.upper() for name in header[::-1]],
    )
    assert table.iloc[0].tolist() == list(range(204, 4, -1))
    assert len(calls) < 20 * len(header)
