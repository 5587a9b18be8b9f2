import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from ncjax.estimators.encoder import Encoder
from ncjax.estimators.schema import describe_columns
from ncjax.estimators.values import as_floats

N = 50
TABLE = pd.DataFrame(
    {
        "customerId": np.arange(N) * 7,
        "humid": np.arange(N),
        "note": [f"remark {i}" for i in range(N)],
        "same": "x",
        "nothing": np.nan,
        "size": pd.Categorical([1, 2] * 25),
        "when": pd.date_range("2024-01-01", periods=N, tz="Europe/Oslo"),
        "count": pd.array([1, None] * 25, "Int64"),
        "flag": [True, False] * 25,
    }
)


def test_kinds():
    kinds = ["id", "number", "free text", "constant", "empty", "category", "date", "number", "category"]
    assert [feature.kind for feature in describe_columns(TABLE)] == kinds
    assert describe_columns(TABLE, keep=("customerid",))[0].kind == "number"


def test_categories_are_matched_whatever_their_type_or_case():
    features = describe_columns(TABLE[["size", "flag"]])
    new = pd.DataFrame({"FLAG": ["TRUE", "maybe", None], "size": [2.0, "1", 3]})
    assert_array_equal(as_floats(features, new, by_name=True), [[1, 1], [0, -1], [-1, np.nan]])


def test_a_word_among_numbers_is_named():
    with pytest.raises(ValueError, match=r"'humid' needs finite numbers; row 1 .*'wet'"):
        as_floats(describe_columns(TABLE[["humid"]]), pd.DataFrame({"humid": [1, "wet"]}), by_name=True)


def test_an_outlier_hardly_moves_the_scaling_and_is_tamed():
    table = pd.DataFrame({"x": np.random.default_rng(0).normal(size=200)})
    features, values = describe_columns(table), table.to_numpy()
    wild = np.vstack([values, [[1e6]]])
    clean, spoilt = (Encoder(features, 3).fit(each) for each in (values, wild))
    assert_allclose(clean.statistics_[:2], spoilt.statistics_[:2], atol=0.03)
    assert np.abs(clean.transform(wild)).max() <= 5


def test_a_column_of_unknown_categories_is_pointed_out():
    features = describe_columns(TABLE[["flag"]])
    assert_array_equal(as_floats(features, pd.DataFrame({"flag": [1, 0]}), by_name=True), [[1], [0]])
    with pytest.warns(UserWarning, match="no value in column 'flag' was seen"):
        as_floats(features, pd.DataFrame({"flag": ["yes", "no"]}), by_name=True)
