import pickle
from dataclasses import replace

import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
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
    assert_allclose(ncjax.predict(model, NEW), dense(forest, Y[:300], strength, ridge, weight / 2), atol=1e-4)


def test_classes_match_it_too_and_get_probabilities():
    forest = ensemble.ExtraTreesClassifier(6, max_leaf_nodes=9, random_state=0).fit(X[:300], LABELS[:300])
    model = ncjax.refit_forest(forest, X[:300], LABELS[:300], 0.99)
    expected = dense(forest, 1.0 * (LABELS[:300, None] == forest.classes_), 0.99, 0, np.ones(300))
    f, d = ncjax.member_outputs(model, NEW), np.searchsorted(forest.classes_, LABELS[299:])
    assert_allclose(f.mean(0), expected, atol=1e-4)
    assert expected.min() < 0 < ncjax.predict(model, NEW).min()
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


@pytest.mark.parametrize("class_weight", ["balanced", "balanced_subsample", {False: 3, True: 1}])
@pytest.mark.parametrize("bootstrap", [False, True])
def test_at_no_strength_the_classes_keep_the_weights_that_they_were_grown_with(class_weight, bootstrap):
    y, weight = Y > 0.8, np.where(Y > 0.8, 5.0, 1.0)
    forest = ensemble.RandomForestClassifier(30, max_depth=3, class_weight=class_weight, bootstrap=bootstrap)
    forest.set_params(random_state=0).fit(X, y, weight)
    found = ncjax.predict(ncjax.refit_forest(forest, X, y, 0, sample_weight=weight), NEW)
    assert_allclose(found.mean(0), forest.predict_proba(NEW).mean(0), atol=0.02 if bootstrap else 1e-5)


def test_only_the_ratios_of_the_weights_matter(forest):
    def refit(rows, weight):
        return ncjax.predict(ncjax.refit_forest(forest, X[rows], Y[rows], 0.9, ridge=5, sample_weight=weight), NEW)

    expected = refit(slice(300), None)
    assert_allclose(refit(slice(300), np.full(300, 1 / 300)), expected, atol=1e-5)
    assert_allclose(refit(slice(600), 1e4 * (np.arange(600) < 300)), expected, atol=1e-5)


@pytest.mark.parametrize("form", [sparse.csr_matrix, sparse.csc_array, sparse.coo_matrix])
def test_sparse_rows_predict_as_dense_ones_in_any_number_of_chunks(form, monkeypatch):
    x = np.nan_to_num(X) * (X > 0)
    model = ncjax.refit_forest(ensemble.ExtraTreesRegressor(3, max_depth=4).fit(form(x), Y), form(x), Y, 0.5)
    expected = ncjax.predict(model, x)
    assert_array_equal(ncjax.predict(model, form(x)), expected)
    monkeypatch.setattr("ncjax.training.features.SCORED_VALUES", 1000)
    assert_allclose(ncjax.predict(model, form(x)), expected, atol=1e-6)


@pytest.mark.parametrize("criterion", ["poisson", "absolute_error"])
def test_leaves_that_are_no_least_squares_are_refused_by_name(criterion):
    x, y = np.nan_to_num(X), np.abs(Y)
    with pytest.raises(ValueError, match=f"criterion='{criterion}'"):
        ncjax.refit_forest(ensemble.RandomForestRegressor(2, criterion=criterion, max_depth=2).fit(x, y), x, y, 0.9)


def test_categorical_splits_are_refused_by_name():
    forest, x = ensemble.RandomForestRegressor(2, max_depth=2), 1.0 * (X > 0)
    if "categorical_features" not in forest.get_params():
        pytest.skip("this scikit-learn has no categorical splits")
    with pytest.raises(ValueError, match="categorical splits"):
        ncjax.refit_forest(forest.set_params(categorical_features=[1]).fit(x, Y), x, Y, 0.9)
