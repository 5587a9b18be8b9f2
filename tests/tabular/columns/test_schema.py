from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from ncjax.tabular.columns.encoder import Encoder
from ncjax.tabular.columns.schema import describe_columns
from ncjax.tabular.columns.values import as_floats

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
    with pytest.raises(ValueError, match=r"row 1 .*'humid' has 'wet', which is no number"):
        as_floats(describe_columns(TABLE[["humid"]]), pd.DataFrame({"humid": [1, "wet"]}), by_name=True)


def test_an_outlier_hardly_moves_the_scaling_and_is_tamed():
    table = pd.DataFrame({"x": np.random.default_rng(0).normal(size=200)})
    features, values = describe_columns(table), table.to_numpy()
    wild = np.vstack([values, [[1e6]]])
    clean, spoilt = (Encoder(features, 3).fit(each) for each in (values, wild))
    assert_allclose(clean.statistics_[:2], spoilt.statistics_[:2], atol=0.03)
    assert np.abs(clean.transform(wild)).max() <= 5


def test_whole_numbers_are_one_category_however_they_are_written():
    features = describe_columns(
        pd.DataFrame({"flag": [True, False], "grade": ["1", "2"], "size": ["1.0", "x"]}).astype(
            {"grade": "category", "size": "category"}
        )
    )
    new = pd.DataFrame({"flag": [1, 0], "grade": ["2.0", 1.0], "size": [1, "1"]})
    assert_array_equal(as_floats(features, new, by_name=True), [[1, 1, 0], [0, 0, 0]])


DAYS = pd.Series(pd.date_range("2024-01-01", periods=N)).where(np.arange(N) != 3)
SPANS = pd.Series(pd.to_timedelta(np.arange(N) * 7, "min")).where(np.arange(N) != 3)
CLOCK = DAYS[0] + SPANS


@pytest.mark.parametrize(
    ("plain", "other"),
    [
        (DAYS, DAYS.dt.strftime("%Y-%m-%d")),
        (DAYS, DAYS.dt.strftime("%Y-%m-%dT%H:%M:%SZ")),
        (DAYS, DAYS.dt.to_period("D")),
        (DAYS, DAYS.dt.date),
        (DAYS, DAYS.astype("timestamp[ns][pyarrow]")),
        (DAYS, DAYS.astype("date32[pyarrow]")),
        (SPANS.dt.total_seconds(), SPANS),
        (SPANS, SPANS.astype(object)),
        (SPANS, SPANS.astype("duration[ns][pyarrow]")),
        (SPANS, CLOCK.dt.time),
        (SPANS, CLOCK.dt.strftime("%H:%M")),
        (pd.Series(np.arange(N) / 4), pd.Series([Decimal(i) / 4 for i in range(N)])),
        (pd.Series(np.arange(N)), pd.Series(np.arange(N), dtype="int64[pyarrow]")),
    ],
)
def test_a_column_reads_the_same_in_any_type(plain, other):
    plain, other = plain.to_frame("x"), other.to_frame("x")
    features = describe_columns(other)
    assert features == describe_columns(plain)
    assert_array_equal(as_floats(features, other, by_name=True), as_floats(features, plain, by_name=True))


def test_an_id_is_left_out_in_any_integer_type():
    for dtype in ("int64[pyarrow]", "Int64", "float64", object):
        assert describe_columns(TABLE[["customerId"]].astype(dtype))[0].kind == "id"


def test_one_hot_inputs_go_to_the_commonest_categories():
    table = pd.DataFrame({"shop": pd.Categorical([*range(100), 99, 99])})
    values = as_floats(features := describe_columns(table), table, by_name=True)
    inputs = Encoder(features).fit_transform(values)
    assert (len(features[0].categories), inputs.shape[1], inputs.sum(), inputs[-1].sum()) == (100, 64, 66, 1)
