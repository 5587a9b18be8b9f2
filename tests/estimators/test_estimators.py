import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, GroupKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import ncjax
from ncjax.estimators import tuning
from tests.helpers import regression

SMALL = {"n_members": 2, "member": ncjax.MLP((8,), "tanh"), "steps": 200, "strength": 0.5, "cv": 2, "random_state": 0}
X, Y = regression(100)
UNEQUAL = {"check_sample_weight_equivalence_on_dense_data": "repeating a row changes the folds and the batches"}


@pytest.mark.parametrize("kind", [ncjax.NCRegressor, ncjax.NCClassifier])
def test_scikit_learns_checks(kind):
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "class .* has one row")
        results = check_estimator(kind(**SMALL), expected_failed_checks=UNEQUAL, on_skip=None, on_fail=None)
    assert len(results) > 40
    assert {result["check_name"]: result["exception"] for result in results if result["status"] == "failed"} == {}


def test_pipeline_grid_search_and_pickle():
    pipeline = make_pipeline(StandardScaler(), ncjax.NCRegressor(**SMALL))
    search = GridSearchCV(pipeline, {"ncregressor__learning_rate": [1e-6, 0.02]}, cv=2, n_jobs=2).fit(X, Y)
    assert search.best_params_ == {"ncregressor__learning_rate": 0.02}
    assert_array_equal(pickle.loads(pickle.dumps(search)).predict(X), search.predict(X))


def messy_table():
    return pd.DataFrame(
        {
            "colour": pd.array(np.where(X[:, 0] > 0, "red", "blue"), "string"),
            "count": pd.array(np.round(X[:, 1] * 3), "Int64"),
            "when": pd.Timestamp("2024-01-01") + pd.to_timedelta(np.round(X[:, 2] * 50), "D"),
        },
        index=np.arange(100)[::-1],
    ).mask(np.arange(300).reshape(100, 3) % 23 == 0)


def test_a_messy_table_with_string_labels():
    table, labels = messy_table(), np.array(["low", "mid", "top"])[np.digitize(Y, [-0.5, 0.5])]
    model = ncjax.NCClassifier(**SMALL).fit(table, labels)
    assert model.score(table, labels) > 0.7
    shuffled = table.iloc[:, ::-1].rename(columns=str.upper).assign(extra="x")
    assert_array_equal(model.predict_proba(shuffled), model.predict_proba(table))
    assert np.isfinite(model.predict_proba(table.assign(colour="green", count=pd.NA, when=pd.NaT))).all()
    log_loss = -np.log(model.predict_proba(table)[np.arange(100), np.searchsorted(model.classes_, labels)]).mean()
    assert model.decompose(table, labels).to_frame().value.iloc[-1] == pytest.approx(log_loss)
    with pytest.raises(ValueError, match="no column 'count'"):
        model.predict(table.drop(columns="count"))


def test_target_shapes_and_units():
    model = ncjax.NCRegressor(**SMALL)
    assert_array_equal(clone(model).fit(X, Y[:, None]).predict(X), clone(model).fit(X, Y).predict(X))
    y = np.column_stack([Y, 1e6 + 1e3 * X[:, 2]])
    assert model.fit(X, y).score(X, y) > 0.9
    assert model.predict_interval(X).shape == (100, 2, 2)
    assert_allclose(model.member_outputs(X).mean(0), model.predict(X))


def test_groups_and_splitters_keep_held_out_rows_out_of_the_scaling():
    groups, x = np.arange(100) // 50, X + 1e6 * (np.arange(100) == 99)[:, None]
    for cv in (2, GroupKFold(2)):
        clean, wild = (ncjax.NCRegressor(**SMALL | {"cv": cv}).fit(each, Y, groups=groups) for each in (X, x))
        same = [
            np.array_equal(a.scaler.statistics_, b.scaler.statistics_)
            for a, b in zip(clean.folds_, wild.folds_, strict=True)
        ]
        assert sorted(same) == [False, True]


def test_sample_weights_decide_between_conflicting_rows():
    x, y = np.vstack([X[:50]] * 2), np.repeat([0.0, 1.0], 50)
    model = ncjax.NCRegressor(**SMALL).fit(x, y, sample_weight=np.repeat([1, 9], 50))
    assert model.predict(x).mean() == pytest.approx(0.9, abs=0.07)


def test_auto_finds_the_gain_for_members_that_underfit():
    x, _ = regression(400)
    model = ncjax.NCRegressor(
        **SMALL | {"member": ncjax.MLP((1,), "tanh"), "n_members": 8, "strength": "auto", "steps": 1500}
    )
    model.fit(x, x[:, 0] * x[:, 1])  # which no single hidden unit can fit
    assert model.strength_ > 0 == model.path_.strength[0]
    assert_allclose(model.path_.loss, model.path_.member_loss - model.path_.ambiguity)


@pytest.mark.parametrize(("gain", "chosen"), [([0, 0.01, 0.02], 0), ([0, 0.3, 0.2], 1), ([0, np.nan, 0.2], 2)])
def test_strength_0_is_left_only_on_evidence(gain, chosen):
    assert (
        tuning.choose_strength(pd.DataFrame({"loss": 1 - np.array(gain), "gain": gain, "gain_standard_error": 0.05}))
        == chosen
    )


@pytest.mark.parametrize("strength", [0.0, 0.9, 1.0])
def test_intervals_cover_at_every_strength(strength):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(6000, 1))
    y = x[:, 0] + rng.normal(size=6000)
    low, high = ncjax.NCRegressor(**SMALL | {"strength": strength}).fit(x[:2000], y[:2000]).predict_interval(x[2000:]).T
    assert np.mean((low < y[2000:]) & (y[2000:] < high)) == pytest.approx(0.9, abs=0.03)


def test_few_rows():
    with pytest.warns(UserWarning, match="only 5 rows, so there are 5 folds"):
        model = ncjax.NCRegressor(**SMALL | {"cv": 6}).fit(X[:5], Y[:5])
    with pytest.raises(ValueError, match="at least 9 training rows"):
        model.predict_interval(X)
    with pytest.warns(UserWarning, match="class 'c' has one row"):
        assert ncjax.NCClassifier(**SMALL).fit(X, ["a", "b"] * 49 + ["a", "c"]).predict_proba(X).shape == (100, 3)
    with pytest.raises(ValueError, match="limit is 1,000"):
        ncjax.NCClassifier().fit(np.ones((1001, 1)), np.arange(1001))
