"""A file for prediction is read as the training file was."""

import io
import json

import pandas as pd
import pytest

from ncjax.tables.options import Conventions, Options
from ncjax.tables.read import read_with_conventions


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


def test_conventions_of_an_earlier_release(saved):
    stored = {"separator": ",", "decimal": None, "date_order": None, "units": {"share": "%"}, "padded": []}
    with pytest.warns(UserWarning, match="0.12 is read as 12%"):
        table, _ = read_with_conventions(
            saved(as_xlsx(pd.DataFrame({"share": [0.12]}))), Options(), Conventions(**stored)
        )
    assert table.share[0] == 12


@pytest.mark.parametrize(("before", "now"), [("12%", "0.12"), ("12", "12%"), ("$5", "€5"), ("1.5", "1.5k")])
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
