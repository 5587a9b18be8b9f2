"""Rows as a service gets them: a dict, or a list of dicts."""

import datetime
import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from tests.tabular.helpers import T, Z, regressor

ROWS = np.arange(200)
TABLE = pd.DataFrame(
    {
        "size": np.where(ROWS % 7, Z[:200, 0], np.nan),
        "shop": pd.Series(["north", "south", None] * 67)[:200],
        "code": pd.Categorical(2**60 + ROWS % 2),
        "member": ROWS % 5 == 0,
        "day": pd.Timestamp("2024") + pd.to_timedelta(ROWS * 37 % 200, "D"),
    }
)


@pytest.fixture(scope="module")
def model():
    return regressor(steps=60).fit(TABLE, T[:200] + ROWS % 2 + ROWS % 3)


def test_dicts_give_what_the_frame_gives(model):
    expected = model.predict(TABLE[:9])
    from_json = json.loads(TABLE[:9].to_json(orient="records", date_format="iso", double_precision=15))
    for rows in from_json, TABLE[:9].to_dict("records"):
        assert_allclose(model.predict(rows), expected)
        assert_allclose(np.concatenate([model.predict(row) for row in rows]), expected)
    assert_allclose(model.predict(TABLE[:9].to_dict("list")), expected)
    assert model.predict_interval(from_json[0]).shape == (1, 2)
    assert model.explain(from_json[:2]).shape == (2, 6)


def test_keys_are_found_by_name_and_others_are_ignored(model):
    row = {"day": datetime.date(2024, 2, 7), "MEMBER": False, "code": 2**60 + 1, "shop": "south", "size": Z[1, 0]}
    assert_allclose(model.predict(row | {"tags": ["a", "b"]}), model.predict(TABLE[1:2]))
    with pytest.warns(UserWarning, match="'code' has no value"):
        beside_a_blank = model.predict([row | {"note": {"a": 1}}, row | {"code": None}])
    assert_allclose(beside_a_blank[0], model.predict(TABLE[1:2]))


ROW = TABLE.iloc[1].to_dict()
MISSPELT = {"sise" if name == "size" else name: value for name, value in ROW.items()}


@pytest.mark.parametrize(
    ("x", "message"),
    [
        (MISSPELT, "no column 'size'; did you mean 'sise'"),
        ([ROW, MISSPELT], "row 1 .* has no 'size': for a missing value, give None"),
        (ROW | {"size": [1.0, 2.0]}, "'size' must be one value in each row"),
        (ROW | {"size": "big"}, "'size'.*'big'"),
        ([ROW, [1, 2]], "row 1 is a list"),
        (TABLE[:2].to_dict("series") | {"size": TABLE["size"][2:4]}, "different indexes"),
        ({}, "at least one row"),
    ],
)
def test_a_wrong_row_is_named(model, x, message):
    with pytest.raises(ValueError, match=message):
        model.predict(x)


def test_a_dict_is_never_read_by_position():
    model = regressor(steps=20).fit(Z[:50, :2], T[:50])
    with pytest.raises(ValueError, match="no column '0'"):
        model.predict({"b": 0.0, "a": 1.0})
