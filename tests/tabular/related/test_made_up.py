"""Rows that were made up between two others never vouch for them."""

import numpy as np
import pandas as pd
import pytest
from scipy.spatial import KDTree
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import StratifiedKFold

import ncjax
from ncjax.tabular.columns.schema import describe_columns
from ncjax.tabular.estimators.folds import warn_of_starved_classes, without_leaks
from ncjax.tabular.related.made_up import find_made_up
from ncjax.tabular.related.neighbours import number_rows
from tests.tabular.helpers import NOISE, T, Z

N_REAL = 1000
X, Y = Z[:, :6] * [1, 10, 100, 1, 1, 1], 1 * (Z[:, 0] + NOISE > 1.8)


def smote(x, y, n_neighbours=5):
    """The rows and labels with the rare class made as large as the other, and each new row's two parents."""
    rng, rare = np.random.default_rng(0), np.flatnonzero(y)
    first = rng.integers(len(rare), size=len(y) - 2 * len(rare))
    second = KDTree(x[rare]).query(x[rare], 6)[1][first, rng.integers(1, 1 + n_neighbours, len(first))]
    parents = rare[np.column_stack([first, second])]
    share = rng.random((len(first), 1))
    new = share * x[parents[:, 0]] + (1 - share) * x[parents[:, 1]]
    return np.vstack([x, new]), np.r_[y, np.ones(len(new), int)], parents


def made_up(x, y):
    return find_made_up(describe_columns(pd.DataFrame(x)), x, y)


@pytest.mark.slow_after(2)
@pytest.mark.parametrize(
    "stored",
    [
        lambda x: x,
        lambda x: x.astype(np.float32).astype(float),
        lambda x: x.round(3),
        lambda x: np.hstack([x[:, :2], x[:, 2:].round()]),
    ],
    ids=["exactly", "float32", "three decimals", "some columns rounded"],
)
def test_they_are_found_and_train_only_beside_both_their_parents(stored):
    x, y, parents = smote(X[:N_REAL], Y[:N_REAL])
    found = made_up(stored(x), y)
    assert np.isin(np.arange(N_REAL, len(x)), found.rows).mean() > 0.97
    assert np.isin(np.arange(N_REAL), found.rows).mean() < 0.04
    is_held = np.arange(len(x)) % 5 == 0
    ((train, held),) = without_leaks(
        [(np.union1d(np.flatnonzero(~is_held), found.rows), np.flatnonzero(is_held))], found, len(x)
    )
    trained_parents = parents[train[train >= N_REAL] - N_REAL]
    assert len(trained_parents) > len(parents) / 3
    assert is_held[trained_parents].any(1).mean() < 0.05
    assert (held >= N_REAL).mean() < 0.03


@pytest.mark.parametrize("n_neighbours", [1, 2])
def test_so_are_those_made_with_few_neighbours(n_neighbours):
    x, y, _ = smote(X[:N_REAL], Y[:N_REAL], n_neighbours)
    assert len(made_up(x, y).rows) == pytest.approx(len(x) - N_REAL, rel=0.06)


def test_so_are_those_between_equal_rows_and_the_real_ones_keep_their_number():
    x, y = X[:2000].copy(), Y[:2000]
    x[np.flatnonzero(y)[:40]] = 5.0
    x, y, _ = smote(x, y)
    found, twins = made_up(x, y), np.flatnonzero((np.abs(x - 5) < 1e-9).all(1))
    assert len(twins) > 200
    assert len(np.setdiff1d(twins, found.rows)) == pytest.approx(40, rel=0.3)
    assert np.isin(found.ends[np.isin(found.rows, twins)], np.setdiff1d(twins, found.rows)).all()


def test_rows_are_equal_whatever_the_sign_of_a_zero_or_a_blank():
    assert number_rows(np.array([[0.0], [-0.0], [np.nan], [np.copysign(np.nan, -1)]])).tolist() == [0, 0, 1, 1]


def test_so_are_those_of_a_numeric_target():
    both = smote(np.column_stack([X, T])[:N_REAL], Y[:N_REAL])[0]
    assert len(made_up(both[:, :-1], both[:, -1:]).rows) == pytest.approx(len(both) - N_REAL, rel=0.06)


GRID = np.stack(np.meshgrid(*[np.linspace(0, 1, 10)] * 3), -1).reshape(-1, 3)
TAXED = np.column_stack([Z[:, 0], Z[:, 0] * np.where(Z[:, 1] > 0, 1.2, 1.05)])


@pytest.mark.parametrize("x", [Z, Z[:, :2], Z[:, :3].round(1), GRID, TAXED, np.where(Z[:, 2:3] > 0, TAXED, Z[:, :2])])
def test_real_rows_that_line_up_are_not_made_up(x):
    assert made_up(x, 1 * (NOISE[: len(x)] > 0)) is None
    assert made_up(x, NOISE[: len(x), None]) is None


def test_the_reported_measures_are_those_of_real_rows():
    x, y, _ = smote(X[:N_REAL], Y[:N_REAL])
    with pytest.warns(UserWarning, match="lie on the line between two others"):
        model = ncjax.NCClassifier(n_members=4, steps=300, random_state=0).fit(x, y)
    is_scored, real = ~np.isnan(model.oof_predictions_[:, 1]), model.predict_proba(X[N_REAL:])[:, 1]
    reported = roc_auc_score(y[is_scored], model.oof_predictions_[is_scored, 1])
    assert reported == pytest.approx(roc_auc_score(Y[N_REAL:], real), abs=0.04)
    assert real.mean() == pytest.approx(Y.mean(), rel=0.25)


@pytest.mark.parametrize("most", [4, 30])
def test_nor_are_rows_whose_columns_are_worked_out_from_others(most):
    rng = np.random.default_rng(0)
    price, count = rng.uniform(1, 100, 1000).round(2), rng.integers(1, most + 1, 1000)
    x = np.column_stack([price, count, price * count])
    for y in (1.0 * rng.poisson(count)[:, None], x[:, 2:] * 1.2, 1 * (count > 2), 1 * (price > 80)):
        assert made_up(x, y) is None


@pytest.mark.parametrize("n_rows", [200, 500, 1000])
@pytest.mark.parametrize("decimals", [2, 10])
def test_nor_are_invoices_on_a_line_for_each_rate_and_count(n_rows, decimals):
    rng = np.random.default_rng(0)
    price, rate, count = (
        rng.uniform(1, 100, n_rows).round(2),
        rng.integers(1, 13, n_rows) / 50,
        rng.integers(1, 6, n_rows),
    )
    x = np.column_stack([price, (price * rate).round(decimals), count, rate])
    total = (price * (1 + rate) * count).round(decimals)
    assert made_up(x, total[:, None]) is None
    assert made_up(x[:, :3], total[:, None]) is None


@pytest.mark.filterwarnings("ignore:.*lie on the line between two others")
def test_folds_that_leave_the_real_rows_of_a_class_together_are_named():
    x, y, _ = smote(X[:N_REAL], Y[:N_REAL])
    model = ncjax.NCClassifier(n_members=2, steps=20, random_state=0)
    model.set_params(cv=StratifiedKFold(3, shuffle=True, random_state=0)).fit(x, y)
    with pytest.warns(UserWarning, match="few real rows of an oversampled class"):
        model.set_params(cv=StratifiedKFold(3)).fit(x, y)


def test_folds_that_hold_out_most_real_rows_at_once_are_named_or_refused():
    x, y, _ = smote(X[:N_REAL], Y[:N_REAL])
    found, rows = made_up(x, y), np.arange(len(x))
    with pytest.warns(UserWarning, match="few real rows"):
        warn_of_starved_classes([(rows[900:], rows[:900])], found, y)
    with pytest.raises(ValueError, match="trains only on rows that were made up"):
        without_leaks([(found.rows, np.setdiff1d(rows, found.rows))], found, len(x))


@pytest.mark.filterwarnings("error")
def test_shuffled_folds_may_hold_out_none_of_the_real_rows_of_a_rare_class():
    x, y, _ = smote(X[:400], 1 * (np.arange(400) < 12))
    splits = list(StratifiedKFold(20, shuffle=True, random_state=0).split(x, y))
    assert any(held.min() >= 12 for _, held in splits)
    warn_of_starved_classes(splits, made_up(x, y), y)
