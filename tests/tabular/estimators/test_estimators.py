import itertools
import pickle
import types
import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, GroupKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import get_tags
from sklearn.utils.estimator_checks import check_estimator

import ncjax
from ncjax.runtime.machine import count_cores
from ncjax.tabular.estimators import schedule
from ncjax.tabular.estimators.cross_validation import CrossValidation
from ncjax.tabular.evaluation.evaluate import held_out, oof_intervals
from tests.helpers import regression

SMALL = {"n_members": 2, "steps": 200, "strength": 0.5, "cv": 2, "random_state": 0}
X, Y = regression(100)
UNEQUAL = {"check_sample_weight_equivalence_on_dense_data": "repeating a row changes the folds and the batches"}


@pytest.mark.slow_after(1)
@pytest.mark.parametrize("kind", [ncjax.NCRegressor, ncjax.NCClassifier])
def test_scikit_learns_checks(kind):
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "class .* has one row|these rows are unlike")
        results = check_estimator(
            kind(**SMALL | {"steps": 60}), expected_failed_checks=UNEQUAL, on_skip=None, on_fail=None
        )
    assert len(results) > 40
    assert {result["check_name"]: result["exception"] for result in results if result["status"] == "failed"} == {}


@pytest.mark.slow
def test_pipeline_grid_search_and_pickle():
    pipeline = make_pipeline(StandardScaler(), ncjax.NCRegressor(**SMALL))
    grid = {"ncregressor__learning_rate": [1e-6, 0.02], "ncregressor__member__hidden": [(5,)]}
    search = GridSearchCV(pipeline, grid, cv=2, n_jobs=2).fit(X, Y)
    assert search.best_params_["ncregressor__learning_rate"] == 0.02
    assert search.best_estimator_[-1].folds_[0].models[0].params[0]["bias"].shape == (2, 5)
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
    with pytest.warns(UserWarning, match="'count' has no value in 100 of 100 rows"):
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


@pytest.mark.parametrize("cv", [2, GroupKFold(2)])
def test_no_row_is_predicted_by_a_model_that_saw_its_group(cv):
    groups = np.arange(100) // 50
    model = ncjax.NCRegressor(**SMALL | {"cv": cv}).fit(X, 1.0 * groups + X[:, 0] / 100, groups=groups)
    assert_allclose(model.oof_predictions_, 1 - groups, atol=0.2)
    assert model.cv_loss_ == pytest.approx(np.mean((model.oof_predictions_ - groups - X[:, 0] / 100) ** 2))
    rows, alone = held_out(model)
    assert_allclose(alone.predict(X[rows]), 1 - groups[rows], atol=0.2)
    assert oof_intervals(model, 0.5).shape == (100, 2)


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


def test_an_explicit_strength_and_member_are_what_is_trained(tmp_path):
    member, table = ncjax.MLP((3,), "tanh"), messy_table()
    model = ncjax.NCRegressor(**SMALL, member=member).fit(table, Y)
    assert (model.strength_, model.path_.strength.tolist(), model.member_outputs(table).shape) == (0.5, [0.5], (4, 100))
    assert {own.member for fold in model.folds_ for own in fold.models} == {member}
    ncjax.save(model, tmp_path / "m")
    assert_array_equal(ncjax.load(tmp_path / "m").predict_interval(table), model.predict_interval(table))


def test_jax_predicts_what_the_kernel_does(monkeypatch):
    model = ncjax.NCClassifier(**SMALL).fit(table := messy_table(), Y > 0)
    expected = model.predict_proba(table)
    monkeypatch.setattr("ncjax.engines.native.engine.kernels", dict)
    assert_allclose(pickle.loads(pickle.dumps(model)).predict_proba(table), expected, atol=1e-5)


@pytest.mark.parametrize(
    ("loss", "statistic"),
    [("squared", np.mean), ("poisson", np.mean), ("absolute", np.median), ("squared_log", stats.gmean)],
)
def test_each_loss_predicts_its_own_statistic(loss, statistic, tmp_path):
    group = np.arange(900) % 2
    y = np.random.default_rng(0).choice([1.0, 2.0, 13.0], 900) * (1 + group)  # the three statistics are far apart
    model = ncjax.NCRegressor(**SMALL, loss=loss).fit(group[:, None], y)
    assert_allclose(model.predict([[0], [1]]), [statistic(y[group == i]) for i in (0, 1)], rtol=0.1)
    assert model.decompose(group[:, None], y).to_frame().value.iloc[-1] == pytest.approx(model.cv_loss_, rel=0.05)
    ncjax.save(model, tmp_path / "m")
    assert_array_equal(ncjax.load(tmp_path / "m").predict_quantiles([[1]]), model.predict_quantiles([[1]]))


def test_a_time_limit_shortens_the_settings_and_an_ample_one_changes_nothing(monkeypatch):
    expected = ncjax.NCClassifier(**SMALL).fit(X, Y > 0).predict_proba(X)
    assert_array_equal(ncjax.NCClassifier(**SMALL, time_limit=1e6).fit(X, Y > 0).predict_proba(X), expected)
    steps, train = [], CrossValidation.train

    def counted(trainer, setting, own_steps, *rest):
        steps.append(own_steps)
        return train(trainer, setting, own_steps, *rest)

    monkeypatch.setattr(CrossValidation, "train", counted)
    monkeypatch.setattr(schedule, "time", types.SimpleNamespace(monotonic=lambda: sum(steps)))  # a second a step
    ncjax.NCClassifier(**SMALL | {"steps": 10**6}, time_limit=1000).fit(X, Y > 0)
    assert 500 < sum(steps) <= 1000


def test_n_jobs_limits_the_threads_and_changes_no_result(monkeypatch):
    counts = []
    monkeypatch.setattr("joblib.cpu_count", lambda: 4)
    monkeypatch.setattr("ncjax.engines.native.engine.count_cores", lambda: counts.append(count_cores()) or counts[-1])
    found = [ncjax.NCClassifier(**SMALL, n_jobs=n).fit(X, Y > 0).predict_proba(X) for n in (1, -2, None)]
    assert [count for count, _ in itertools.groupby(counts)] == [1, 3, 4]
    assert_array_equal(found[0], found[2])


def test_a_checkpoint_is_resumed_and_refuses_other_work(tmp_path, monkeypatch):
    model, x, y = ncjax.NCRegressor(**SMALL, refit=True), X[:99], Y[:99]  # too few rows for the widths' ensemble
    expected = model.fit(x, y, checkpoint=tmp_path).predict_interval(X)
    monkeypatch.delattr("ncjax.engines.native.engine.Native.train")
    monkeypatch.delattr("ncjax.engines.compiled.Compiled.train")
    monkeypatch.delattr("ncjax.tabular.estimators.stages.make_plan")
    assert_array_equal(model.fit(x, y, checkpoint=tmp_path).predict_interval(X), expected)
    for changes, data in [({}, (x, -y)), ({}, (-x, y)), ({"cv": 3}, (x, y)), ({"strength": 0}, (x, y))]:
        with pytest.raises(ValueError, match="other work"):
            clone(model).set_params(**changes).fit(*data, checkpoint=tmp_path)


@pytest.mark.parametrize(
    "bad",
    [{"loss": "huber"}, {"loss": "poisson"}, {"time_limit": 0}, {"n_jobs": 0}, {"refit": "yes"}, {"member__x": 1}],
)
def test_a_bad_argument_is_named(bad):
    with pytest.raises(ValueError, match=next(iter(bad)).removesuffix("__x")):
        ncjax.NCRegressor().set_params(**bad).fit(X, Y)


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
        model.predict_interval(X[:5])
    with pytest.warns(UserWarning, match="class 'c' has one row"):
        assert ncjax.NCClassifier(**SMALL).fit(X, ["a", "b"] * 49 + ["a", "c"]).predict_proba(X).shape == (100, 3)
    with pytest.raises(ValueError, match="limit is 1,000"):
        ncjax.NCClassifier().fit(np.ones((1001, 1)), np.arange(1001))


def test_parameters_and_tags_follow_scikit_learns_conventions():
    model = ncjax.NCClassifier()
    assert (model.get_params()["member__hidden"], "member__hidden" in model.get_params(deep=False)) == ((8, 16), False)
    assert model.set_params(**model.get_params()).member is None
    assert model.set_params(member__hidden=(3,)).get_params()["member__hidden"] == (3,)
    assert ncjax.NCRegressor(member=ncjax.MLP((5,))).get_params()["member__hidden"] == (5,)
    assert (get_tags(model).input_tags.string, get_tags(model).input_tags.categorical) == (True, True)


def test_the_strength_is_the_one_with_the_greatest_share_over_all_kinds(monkeypatch):
    path = pd.DataFrame(
        {"strength": [0, 0.99, 0], "share": [0.3, 0.4, 0.3], "kind": ["networks", "networks", "deep trees"]}
    )
    monkeypatch.setattr("ncjax.tabular.estimators.blend.strength_path", lambda *_: path)
    assert ncjax.NCRegressor(**SMALL | {"steps": 5}).fit(X, Y).strength_ == 0


TABLE = pd.DataFrame({"a": X[:, 0], "b": 1.0, "c": np.where(X[:, 2] > 0, "up", "down")})


@pytest.mark.parametrize(
    ("table", "changes"),
    [
        (TABLE.assign(b=X[:, 1]), {}),
        (TABLE.assign(a=TABLE.a * 1000), {}),
        (TABLE.assign(a="many"), {}),
        (TABLE.assign(c=TABLE.c[::-1].to_numpy()), {}),
        (TABLE, {"loss": "poisson"}),
        (TABLE, {"member": ncjax.MLP()}),
    ],
)
def test_a_checkpoint_that_holds_only_its_plan_refuses_other_work(table, changes, tmp_path, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr("ncjax.tabular.estimators.stages.train_settings", interrupt)
    model = ncjax.NCRegressor(**SMALL, member=ncjax.TabularMLP())
    for same in (TABLE, TABLE.astype({"c": object})):
        with pytest.raises(KeyboardInterrupt):
            model.fit(same, Y**2, checkpoint=tmp_path)
    with pytest.raises(ValueError, match="other work: it differs in data"):
        model.set_params(**changes).fit(table, Y**2, checkpoint=tmp_path)
