import pickle
from dataclasses import replace

import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import ensemble
from sklearn.exceptions import NotFittedError

import ncjax

RNG = np.random.default_rng(0)
X = RNG.normal(size=(600, 4))
Y = X[:, 0] * X[:, 1] + np.sin(2 * X[:, 2]) + 0.3 * RNG.normal(size=600)
LABELS = np.array(["low", "mid", "top"])[np.digitize(Y, [-0.5, 0.5])]
X = np.where(RNG.random(X.shape) < [0.2, 0, 0, 0], np.nan, X)
NEW = np.vstack([X[300:], np.full(4, np.nan)])


@pytest.fixture(scope="module")
def forest():
    return ensemble.RandomForestRegressor(6, max_leaf_nodes=7, random_state=0).fit(X[:300], Y[:300])


def dense(forest, y, strength, ridge, weight):
    """The predictions for `NEW`, from the normal equations in full."""
    leaves = forest.apply(np.vstack([X[:300], NEW])).T
    both = np.hstack([1.0 * (own[:, None] == np.unique(own[:300])) for own in leaves])
    p, mean = both[:300], np.average(y, 0, weight)
    matrix = np.diag((1 - strength) * (weight @ p) + ridge) + strength * (p.T * weight) @ p / len(leaves)
    return mean + both[300:] @ np.linalg.solve(matrix, (p.T * weight) @ (y - mean)) / len(leaves)


@pytest.mark.parametrize(("strength", "ridge"), [(0, 0), (0.5, 0), (0.99, 0), (0.99, 2), (1, 0.5)])
def test_it_matches_a_dense_solve(forest, strength, ridge):
    weight = 1.0 + np.arange(300) % 3
    model = ncjax.refit_forest(forest, X[:300], Y[:300], strength, ridge=ridge, sample_weight=weight)
    assert_allclose(ncjax.predict(model, NEW), dense(forest, Y[:300], strength, ridge, weight), atol=1e-4)


def test_classes_match_it_too_and_get_probabilities():
    forest = ensemble.ExtraTreesClassifier(6, max_leaf_nodes=9, random_state=0).fit(X[:300], LABELS[:300])
    model = ncjax.refit_forest(forest, X[:300], LABELS[:300], 0.99)
    expected = dense(forest, 1.0 * (LABELS[:300, None] == forest.classes_), 0.99, 0, np.ones(300))
    f, d = ncjax.member_outputs(model, NEW), np.searchsorted(forest.classes_, LABELS[299:])
    assert_allclose(f.mean(0), expected, atol=1e-4)
    assert expected.min() < 0 <= ncjax.predict(model, NEW).min()
    assert_allclose(ncjax.predict(model, NEW).sum(1), 1, rtol=1e-6)
    terms = ncjax.ambiguity_decomposition(f, d, loss=model.loss)
    assert_allclose(terms.average_error - terms.ambiguity, ((expected - np.eye(3)[d]) ** 2).sum(1), atol=1e-3)


@pytest.mark.parametrize(
    ("forest", "y"),
    [
        (ensemble.ExtraTreesRegressor(5), Y),
        (ensemble.ExtraTreesRegressor(5, min_samples_split=1000), Y),  # which never split
        (ensemble.RandomForestRegressor(5, bootstrap=False, max_features=2), np.column_stack([Y, Y**2])),
        (ensemble.ExtraTreesClassifier(5, max_depth=4, class_weight="balanced"), LABELS),
        (ensemble.RandomForestClassifier(5, bootstrap=False, max_depth=3), Y > 0),
    ],
)
def test_at_no_strength_trees_of_all_the_rows_are_unchanged(forest, y):
    forest.set_params(random_state=0).fit(X[:300], y[:300])
    model, rows = ncjax.refit_forest(forest, X[:300], y[:300], 0), np.vstack([NEW, X[:300]])
    assert_allclose(ncjax.predict(model, rows), getattr(forest, "predict_proba", forest.predict)(rows), atol=1e-5)


def test_it_is_a_model_like_any_other(forest, tmp_path):
    model = ncjax.refit_forest(forest, X[:300], Y[:300], 0.9)
    f = ncjax.member_outputs(model, NEW)
    assert_array_equal(jax.jit(ncjax.member_outputs)(model, NEW), f)  # on JAX, and on the kernel
    assert_array_equal(ncjax.member_outputs(ncjax.select_members(model, [4, 1]), NEW), f[np.array([4, 1])])
    ncjax.save(model, tmp_path / "m")
    for again in ncjax.load(tmp_path / "m"), pickle.loads(pickle.dumps(model)):
        assert_array_equal(ncjax.member_outputs(again, NEW), f)


@pytest.mark.parametrize("changed", [{"children": 0}, {"children": 99}, {"children": -99}, {"column": 4}])
def test_splits_that_lead_nowhere_are_refused(forest, changed, tmp_path):
    model = ncjax.refit_forest(forest, X[:300], Y[:300], 0)
    splits = model.member_state | {name: np.full_like(model.member_state[name], own) for name, own in changed.items()}
    with pytest.raises(ValueError, match="damaged"):
        ncjax.predict(replace(model, member_state=splits), NEW)


def test_a_frames_columns_may_not_move():
    table = pd.DataFrame(X, columns=list("abcd"))
    model = ncjax.refit_forest(ensemble.ExtraTreesRegressor(2).fit(table, Y), table, Y, 0.5)
    with pytest.raises(ValueError, match="order"):
        ncjax.predict(model, table[list("bacd")])


def test_bad_arguments_are_named(forest):
    classifier = ensemble.ExtraTreesClassifier(2).fit(X, Y > 0)
    for arguments, error, message in [
        ((ensemble.GradientBoostingRegressor(), X, Y, 0), TypeError, "got GradientBoostingRegressor"),
        ((ensemble.ExtraTreesRegressor(), X, Y, 0), NotFittedError, "not fitted"),
        ((forest, X, Y, 1.5), ValueError, "strength"),
        ((forest, X[:, :3], Y, 0), ValueError, "3 features"),
        ((forest, X, Y[1:], 0), ValueError, "y must have 600 rows"),
        ((forest, X, X[:, 0], 0), ValueError, "y holds NaN"),
        ((classifier, X, LABELS, 0), ValueError, "at row 0, which is not among"),
    ]:
        with pytest.raises(error, match=message):
            ncjax.refit_forest(*arguments)
    with pytest.raises(ValueError, match="ridge"):
        ncjax.refit_forest(forest, X, Y, 0, ridge=-1)
