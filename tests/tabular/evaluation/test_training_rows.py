"""`evaluate` knows the rows that a model was trained on."""

import io

import numpy as np
import pandas as pd
import pytest

import ncjax
from tests.tabular.helpers import NOISE, T, Z, regressor

X, Y = pd.DataFrame(Z[:600, :4]).add_prefix("x"), (T + NOISE)[:600]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    ncjax.save(regressor(steps=100).fit(X[:300], Y[:300]), path := tmp_path_factory.mktemp("seen") / "model")
    return ncjax.load(path)


@pytest.mark.parametrize("rows", [np.arange(300), np.arange(299, 0, -30)])
def test_they_give_no_verdict_in_any_order_and_after_a_trip_through_text(model, rows, tmp_path):
    again = pd.read_csv(io.StringIO(X.assign(y=Y).iloc[rows].to_csv(index=False)))
    with pytest.warns(UserWarning, match=f"trained on {len(rows)} of these {len(rows)} rows"):
        found = ncjax.evaluate(model, again.drop(columns="y").astype(np.float32), again.y)
    assert found.beats_baseline is found.to_dict()["evaluation"][0]["beats_baseline"] is None
    assert found.verdict.startswith("There is no verdict")
    assert "beats" not in str(found)


def test_among_new_rows_they_are_left_out(model):
    with pytest.warns(UserWarning, match="left out 300 rows that the model was trained on"):
        found = ncjax.evaluate(model, X, Y)
    assert found.beats_baseline
    assert found.to_frame().equals(ncjax.evaluate(model, X[300:], Y[300:]).to_frame())


@pytest.mark.parametrize("n_columns", [3, 9])
def test_new_rows_that_equal_old_ones_by_chance_are_still_new(n_columns):
    x, y = 1 * (Z[:2000, :n_columns] > 0), Z[:2000, 0] + NOISE[:2000] > 0
    model = ncjax.NCClassifier(n_members=2, steps=50, cv=2, random_state=0).fit(x[:500], y[:500])
    assert ncjax.evaluate(model, x[500:], y[500:]).description == "1,500 labelled rows"


@pytest.mark.filterwarnings("ignore:these rows are unlike")
def test_one_whose_date_was_taken_for_a_slip_is_known_too():
    x = X.assign(date=pd.date_range("2020", periods=600))
    x.loc[7, "date"] = pd.Timestamp("2023")
    with pytest.warns(UserWarning, match="far from its other dates"):
        model = regressor(steps=50).fit(x, Y)
    with pytest.warns(UserWarning, match="trained on 600 of these 600 rows"):
        assert ncjax.evaluate(model, x, Y).beats_baseline is None
