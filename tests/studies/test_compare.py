from dataclasses import replace

import jax
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, stats
from sklearn.base import BaseEstimator
from sklearn.metrics import log_loss
from sklearn.preprocessing import StandardScaler

import ncjax
from tests.helpers import KEY, TANH_MLP, binary, regression

X, Y = regression(60)
RECIPE = ncjax.Recipe(member=TANH_MLP, n_members=3, epochs=10)


def at(strength, recipe=RECIPE, calls=None):
    def method(key, x, y):
        model = ncjax.fit(key, recipe, x, y, strength)
        if calls is not None:
            calls.append((np.asarray(jax.random.key_data(key)), x.copy(), model))
            x *= 0  # no other method may feel this
        return model

    return method


def test_methods_get_the_same_keys_and_rows_and_are_scored_on_the_others():
    calls = {"plain": [], "NC": []}
    methods = {"plain": at(0.0, calls=calls["plain"]), "NC": at(0.9, calls=calls["NC"])}
    result = ncjax.compare(
        KEY, methods, pd.DataFrame(X, index=range(60, 0, -1)), Y, folds=3, preprocess=StandardScaler()
    )
    errors = {name: [] for name in methods}
    for fold, (train, _, test) in enumerate(result.splits):
        z = (X - X[train].mean(0)) / X[train].std(0)
        for name, own in calls.items():
            key, x, model = own[fold]
            assert_array_equal(key, calls["plain"][fold][0])
            assert_allclose(x, z[train])
            errors[name].append(np.mean((ncjax.predict(model, z[test]) - Y[test]) ** 2))
    assert len({tuple(key) for key, _, _ in calls["NC"]}) == 3
    frame, tests, expected = result.to_frame(), result.paired_test(), stats.ttest_rel(errors["NC"], errors["plain"])
    assert list(frame) == ["method", "fold", "test_loss", "member_loss", "diverged"]
    assert_allclose(frame.test_loss[frame.method == "NC"], errors["NC"], rtol=1e-5)
    assert_allclose(
        tests.loc[1, ["p_value", "low", "high"]].astype(float),
        [expected.pvalue, *expected.confidence_interval()],
        rtol=1e-3,
    )
    assert result.paired_test(baseline="NC").difference[0] == -tests.difference[1]
    assert_allclose(ncjax.plot.comparison(result).containers[0][0].get_xdata().astype(float), tests.difference)
    plt.close("all")


def test_classes_are_scored_by_the_models_own_loss_weights_and_combiner_on_a_sweeps_folds():
    (x, y), models = binary(60), []
    recipe = replace(RECIPE, loss="cross_entropy", combiner="probabilities")

    def weighted(key, x, y):
        models.append(replace(ncjax.fit(key, recipe, x, y, 0.0), weights=np.array([0.7, 0.3, 0.0])))
        return models[-1]

    result = ncjax.compare(KEY, {"weighted": weighted}, x, y, folds=2)
    test, row = result.splits[0].test, result.to_frame().iloc[0]
    probabilities = np.asarray(ncjax.predict(models[0], x[test]))
    assert row.test_loss == pytest.approx(log_loss(y[test], probabilities), rel=1e-5)
    assert row.error_rate == np.mean(probabilities.argmax(1) != y[test])
    assert_array_equal(test, ncjax.sweep(KEY, replace(RECIPE, epochs=1), x, y, [0], folds=2).splits[0].test)


def test_validation_rows_choose_the_setting_whatever_the_test_rows_say():
    def constant(value):
        return lambda key, x, y: ncjax.fit(key, replace(RECIPE, epochs=100), x, np.full(len(y), value), 0.0)

    y, folds = np.repeat([0.0, 2.0, 4.0], 20), [np.split(np.arange(60), 3)]
    (row,) = (
        ncjax.compare(KEY, {"tuned": {v: constant(v) for v in (0, 2, 4)}}, X, y, folds=folds).to_frame().itertuples()
    )
    assert row.setting == 2
    assert row.test_loss == pytest.approx(4, rel=0.2)


def test_a_method_that_diverges_is_counted_and_stops_no_other():
    wild = at(0.0, replace(RECIPE, optimizer=ncjax.sgd(1e4)))
    result = ncjax.compare(KEY, {"plain": at(0.0), "wild": wild}, X, Y, folds=2)
    tests = result.paired_test()
    assert tests.diverged.tolist() == [0, 2]
    assert tests.p_value.isna().tolist() == [False, True]


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"methods": [at(0.0)]}, "a dict of names"),
        ({"methods": {"NC": RECIPE}}, "'NC' must be a function"),
        ({"methods": {"NC": lambda key, x, y: None}}, "(?s)must return an ncjax Model.*'NC' on fold 0"),
        ({"methods": {"NC": {0: at(0.0), 1: at(1.0)}}}, "pass validation"),
        ({"methods": {"a": at(0.0), "b": at(0.0, replace(RECIPE, loss="absolute"))}}, "share one loss"),
        ({"y": Y[:-1]}, "same number of rows"),
        ({"y": np.where(np.arange(60) == 7, np.nan, Y)}, "NaN at row 7"),
        ({"x": np.where(np.arange(60)[:, None] == 57, np.nan, X)}, "(?s)x holds NaN.*within that fold"),
        ({"folds": 1}, "folds must be from 2"),
    ],
)
def test_a_mistake_is_named(changes, cause):
    with pytest.raises((ValueError, TypeError), match=cause):
        ncjax.compare(**{"key": KEY, "methods": {"NC": at(0.5)}, "x": X, "y": Y} | changes)


class Join(BaseEstimator):
    def transform(self, parts):
        return np.hstack([parts["a"], parts["b"]])

    def fit_transform(self, parts, y):
        return self.transform(parts)


@pytest.mark.parametrize(
    "losses",
    [
        lambda x, **options: ncjax.compare(KEY, {"NC": at(0.5)}, x, Y, folds=2, **options).to_frame().test_loss,
        lambda x, **options: ncjax.sweep(KEY, RECIPE, x, Y, [0.5], folds=2, **options).test_loss,
    ],
    ids=["compare", "sweep"],
)
def test_a_preprocessor_may_take_a_pytree_but_no_sparse_matrix(losses):
    assert_array_equal(losses({"a": X[:, :1], "b": X[:, 1:]}, preprocess=Join()), losses(X))
    assert_array_equal(losses({"a": X[:, :1].tolist(), "b": X[:, 1:]}, preprocess=Join()), losses(X))
    for misaligned in ({"a": X, "b": X[1:]}, {"a": X, "b": np.vstack([X, X])}, {}):
        with pytest.raises(ValueError, match="same number of rows"):
            losses(misaligned, preprocess=Join())
    with pytest.raises(TypeError, match="x must be dense"):
        losses(sparse.csr_array(X), preprocess=Join())


def test_a_sweeps_checkpoint_knows_each_part_of_a_pytree_before_preprocessing(tmp_path):
    def sweep(b):
        x = {"a": X[:, :1], "b": b}
        return ncjax.sweep(KEY, RECIPE, x, Y, [0.5], folds=2, preprocess=Join(), checkpoint=tmp_path).test_loss

    assert_array_equal(sweep(X[:, 1:]), sweep(X[:, 1:]))
    with pytest.raises(ValueError, match="data"):
        sweep(X[::-1, 1:])


def test_a_users_scores_are_columns_with_paired_tests():
    x, y = binary(60)
    recipe = replace(RECIPE, loss="logistic")
    calls = []
    metrics = {
        "joint": lambda f, d: ncjax.joint_log_loss(f, d, loss="logistic"),
        "spread": lambda f, d: f.std(0),  # a value at each row, as `fit` takes it
    }
    result = ncjax.compare(
        KEY, {"plain": at(0.0, recipe), "NC": at(0.9, recipe, calls)}, x, y, folds=3, metrics=metrics
    )
    frame = result.to_frame().set_index(["method", "fold"])
    for fold, (_, _, test) in enumerate(result.splits):
        f = np.asarray(ncjax.member_outputs(calls[fold][2], x[test]), float)
        chances = 1 / (1 + np.exp(-f * (2 * y[test] - 1)))
        expected = -np.log(chances.prod(1).mean()), f.std(0).mean()
        assert_allclose(frame.loc[("NC", fold), ["joint", "spread"]].astype(float), expected, rtol=1e-5)
    expected = stats.ttest_rel(frame.joint["NC"], frame.joint["plain"]).pvalue
    assert_allclose(result.paired_test("joint").p_value[1], expected)


@pytest.mark.parametrize(
    ("metrics", "cause"),
    [
        ({"setting": lambda f, d: 0}, "cannot be called 'setting'"),
        ({"own": lambda f, d: f}, "'own' must give a number"),
        ({"own": lambda f, d: None}, "'own' must give a number"),
        ({"own": lambda f, d: np.nan}, "'own' is nan"),
    ],
)
def test_a_score_that_is_no_number_or_takes_a_columns_name_is_refused(metrics, cause):
    with pytest.raises(ValueError, match=cause):
        ncjax.compare(KEY, {"plain": at(0.0)}, X, Y, folds=2, metrics=metrics)
