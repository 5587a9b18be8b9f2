"""A file for prediction is read as the training file was."""

import io
import json

import openpyxl
import pandas as pd
import pytest

from ncjax.storage.upgrades.files import _upgrade_conventions
from ncjax.tabular.columns.schema import Feature
from ncjax.tabular.columns.values import as_floats
from ncjax.tabular.reader.options import Conventions, Options
from ncjax.tabular.reader.read import read_with_conventions


def as_xlsx(table):
    table.to_excel(buffer := io.BytesIO(), index=False, engine="openpyxl")
    return buffer.getvalue()


FORMATS = pytest.mark.parametrize("write", [as_xlsx, pd.DataFrame.to_parquet])


@pytest.fixture
def after(saved):
    def after(training, new, **options):
        stored = json.dumps(vars(read_with_conventions(saved(training), Options())[1]))
        return read_with_conventions(saved(new), Options(), Conventions(**json.loads(stored)), **options)[0]

    return after


@FORMATS
@pytest.mark.parametrize(("stored", "expected"), [([0.12, 0.07], [12, 7]), ([12, 7], [12, 7]), ([0, 1], [0, 100])])
def test_stored_numbers_become_the_percentages_of_training(write, stored, expected, after):
    with pytest.warns(UserWarning, match=f"'Share' was in % in training: its .* is read as {max(expected)}%"):
        assert after("share\n12%\n80%\n", write(pd.DataFrame({"Share": stored}))).Share.tolist() == expected


@FORMATS
def test_small_percentages_are_not_taken_for_fractions(write, after):
    with pytest.warns(UserWarning, match="is read as 0.5%"):
        assert after("rate\n0.5%\n3%\n", write(pd.DataFrame({"rate": [0.5]}))).rate[0] == 0.5


@FORMATS
def test_percentages_become_the_fractions_of_training(write, after):
    assert after(write(pd.DataFrame({"share": [0.12, 0.8]})), "share\n12%\n").share[0] == 0.12


def test_the_booleans_of_parquet_may_come_as_words(after):
    training = pd.DataFrame({"n": [1, 2], "flag": [True, False]}).to_parquet()
    assert after(training, "n,flag\n1,TRUE\n2,false\n3,\n").flag.fillna(-1).tolist() == [1, 0, -1]


@FORMATS
def test_one_wild_value_does_not_change_how_the_others_are_read(write, after):
    with pytest.warns(UserWarning, match="0.12 is read as 12%"):
        table = after("share\n12%\n80%\n", write(pd.DataFrame({"share": [0.12, 0.5, 0.3, 7]})))
    assert table.share.tolist() == [12, 50, 30, 700]


@FORMATS
def test_a_number_that_training_allows_as_a_fraction_and_as_a_percentage_is_refused(write, after):
    with pytest.raises(ValueError, match=r"may mean 0\.5% or 50%"):
        after("share\n0.2%\n80%\n", write(pd.DataFrame({"share": [0.5]})))


def test_a_workbook_that_shows_percentages_settles_it(after):
    book = openpyxl.Workbook()
    for row in (["share"], [0.005], [2.5]):
        book.active.append(row)
    book.active["A2"].number_format = book.active["A3"].number_format = "0.0%"
    assert after("share\n0.2%\n80%\n", book).share.tolist() == [0.5, 250]
    assert after(book, "share\n12%\n").share[0] == 0.12


@pytest.mark.parametrize(
    ("training", "cell", "expected"),
    [
        (["900K", "1.2M"], "3M", 3e6),
        (["112A", "130A"], "067A", 67),
        (["59:10", "1:02:10"], "12:30", pd.Timedelta(seconds=750)),
        (["00.00.00", "18.30.00"], "10.10.10", pd.Timedelta("10:10:10")),
        (["25/03/31", "25/03/55", "25/03/77", "25/03/99"], "25/03/33", pd.Timestamp("1933-03-25")),
    ],
)
def test_one_row_is_read_as_the_training_file_was(training, cell, expected, after):
    assert after("n,x\n" + "".join(f"1,{each}\n" for each in training), f"n,X\n1,{cell}\n").X[0] == expected


@pytest.mark.parametrize("largest", [{}, {"largest": {"share": 80}}])
def test_a_model_of_formats_1_to_3_reads_files_as_its_release_did(largest, saved):
    old = {"separator": ",", "decimal": None, "date_order": "dmy", "units": {"share": "%"}, "padded": [], **largest}
    _upgrade_conventions(notes := {"targets": ["y"], "conventions": old}, ["share", "born", "took"])
    new = as_xlsx(pd.DataFrame({"share": [0.12, 0.5], "born": ["25/03/55", "25/03/99"], "took": ["59:10", "1:02:10"]}))
    with pytest.warns(UserWarning, match="0.12 is read as 12%"):
        table, _ = read_with_conventions(saved(new), Options(), Conventions(**notes["conventions"]))
    assert table.iloc[0].tolist() == [12, pd.Timestamp("2055-03-25"), pd.Timedelta(hours=59, minutes=10)]


@pytest.mark.parametrize(
    ("before", "now"), [("12%", "0.12"), ("12", "12%"), ("$5", "€5"), ("1.5", "1.5k"), ("5K", "950")]
)
def test_another_unit_is_refused(before, now, after):
    with pytest.raises(ValueError, match=r"column 'x' has .*, but in training it had"):
        after(f"n,x\n1,{before}\n", f"n,x\n1,{now}\n")


@pytest.mark.parametrize("write", [as_xlsx, pd.DataFrame.to_parquet, lambda table: table.to_csv(index=False)])
@pytest.mark.parametrize("word", ["NA", "null", "?"])
def test_a_missing_word_is_a_category_only_if_the_model_knows_it(write, word, after):
    content = write(pd.DataFrame({"Region": [word, "EU", None], "n": [1, 2, 3]}))
    known = after(content, content, categories={"region": [word, "EU"]}).Region
    assert (known[0], known.isna().tolist()) == (word, [False, False, True])
    assert after(content, content, categories={"region": ["EU"]}).Region.isna().tolist() == [True, False, True]


def test_a_line_break_that_was_left_escaped_in_training_is_the_same_label_and_name():
    feature = Feature("a_x000D_ b", "category", categories=("x", "y_x000D_ z"))
    assert as_floats((feature,), pd.DataFrame({"a b": ["y\nz", "y_x000D_\nz"]}), by_name=True).tolist() == [[1], [1]]
