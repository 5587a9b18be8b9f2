"""Copies of a row share a fold, however they arose. Rows that are alike by coincidence do not."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import ncjax
from ncjax.tabular.columns.schema import describe_columns
from ncjax.tabular.columns.values import as_floats
from ncjax.tabular.related.copies import find_copies

RNG = np.random.default_rng(0)
Z, JITTER = RNG.normal(size=(3700, 8)), RNG.normal(size=(2100, 8))
Y = 0.5 * Z[:, 0] + 0.3 * Z[:, 1] + 0.7 * RNG.normal(size=3700)
SOURCE = np.arange(2100) % 700
LOADED = pd.Timestamp("2024-01-01") + pd.to_timedelta(RNG.integers(10**7, size=5100), "s")


def copies(x, y):
    features = describe_columns(table := pd.DataFrame(x))
    return find_copies(features, as_floats(features, table, by_name=False), y)


@pytest.mark.parametrize("y", [Y[SOURCE], 1 * (Y[SOURCE] > 0)], ids=["number", "label"])
@pytest.mark.parametrize(
    "x",
    [
        Z[SOURCE],
        pd.DataFrame(Z[SOURCE]).assign(loaded=LOADED[:2100]),
        pd.DataFrame(Z[SOURCE]).assign(loaded=LOADED[:2100], batch=np.repeat(["a", "b", "c"], 700)),
        np.vstack([Z[:700], Z[:700].round(1), Z[:700].round(2)]),
        Z[SOURCE] + 0.1 * JITTER,
        np.column_stack([Z[SOURCE] + 0.03 * JITTER, np.arange(2100)]),
        np.where(Z[SOURCE] > 2.5, np.finfo(float).max, Z[SOURCE] / 10),
    ],
    ids=["exact", "load time", "and batch", "rounded", "noisy", "noisy and numbered", "largest float"],
)
def test_copies_are_found(x, y):
    found = copies(x, y).reshape(3, 700)
    assert (found == found[0]).all(0).mean() > 0.97
    assert len(np.unique(found)) > 650


def test_a_table_with_the_largest_float_for_a_blank_is_fitted_as_one_with_any_far_value():
    def predictions(far):
        x = np.where(Z[SOURCE] > 2.5, far, Z[SOURCE] / 10)
        model = ncjax.NCClassifier(member=ncjax.TabularMLP(), steps=20, cv=2, random_state=0)
        return model.fit(x, Y[SOURCE] > 0).predict_proba(x)

    assert_allclose(predictions(np.finfo(float).max), predictions(1e6), atol=1e-3)


@pytest.mark.parametrize(("noise", "times"), [(0, 200), (0.05, 30)])
def test_an_oversampled_class_is_found_and_the_other_left_alone(noise, times):
    source = np.r_[np.arange(700), np.repeat(np.arange(700, 706), times)]
    found = copies(Z[source] + noise * (source >= 700)[:, None] * JITTER[: len(source)], 1 * (source >= 700))
    sizes = np.bincount(found)[found]
    assert np.mean(sizes[:700] == 1) > 0.98
    assert_array_equal(sizes[700:], times)


@pytest.mark.parametrize("y", [Y[SOURCE], 1 * (Y[SOURCE] > 0)], ids=["number", "label"])
@pytest.mark.parametrize(("x", "filler"), [(Z, np.nan), (Z, 0.0), (np.hstack([Z, Z[::-1]]).round(), np.nan)])
def test_copies_with_some_cells_blank_or_filled_in_are_found(x, filler, y):
    is_lost = np.random.default_rng(1).random((2100, x.shape[1])) < 0.15
    found = copies(np.where(is_lost, filler, x[SOURCE]), y).reshape(3, 700)
    assert (found == found[0]).all(0).mean() > 0.9
    assert len(np.unique(found)) > 650
    assert copies(np.where(is_lost, filler, x[:2100]), y) is None


def test_copies_may_differ_a_little_in_their_targets():
    assert_array_equal(copies(Z[SOURCE], Y[SOURCE] + 0.01 * JITTER[:, 0]), SOURCE)


def test_a_noisy_target_gives_away_copies_among_coarse_columns():
    assert_array_equal(copies(1.0 * (Z[SOURCE] > 0), Y[SOURCE]), SOURCE)


@pytest.mark.parametrize("x", [Z, Z[:, :2], 1.0 * (Z > 0), Z[:, :4].round(), Z[np.arange(3700) % 25]])
def test_rows_that_are_alike_by_coincidence_are_not_copies(x):
    assert copies(x, Y) is None
    assert copies(x, 1 * (Y > 0)) is None


def test_nor_are_coarse_rows_that_follow_a_rule():
    x = Z[:, :4].round()
    assert copies(x, x @ Z[0, :4]) is None
    assert copies(x, 1 * (x.sum(1) > 0)) is None


def test_a_common_row_of_zeros_is_spread_over_the_folds():
    is_zero = np.arange(3700) % 3 == 0
    found = copies(Z * ~is_zero[:, None], Y * ~is_zero)
    assert found is None or len(np.unique(found)) == 3700


@pytest.mark.slow_after(1)
@pytest.mark.parametrize("groups", [None, np.arange(2100) // 2])
def test_near_copies_give_the_model_of_the_original_rows_and_its_true_loss(groups):
    table = pd.DataFrame(np.vstack([Z[SOURCE], Z[700:]])).assign(loaded=LOADED).rename(columns=str)
    model = ncjax.NCRegressor(n_members=4, random_state=0).fit(table[:2100], Y[SOURCE], groups=groups)
    real = np.mean((model.predict(table[2100:]) - Y[700:]) ** 2)
    low, high = model.predict_interval(table[2100:]).T
    assert real < 0.54  # the noise alone is 0.49
    assert model.cv_loss_ == pytest.approx(real, rel=0.12)
    assert np.mean((low <= Y[700:]) & (Y[700:] <= high)) == pytest.approx(0.9, abs=0.03)
