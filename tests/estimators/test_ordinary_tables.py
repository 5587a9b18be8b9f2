"""Tables on which a careless estimator is silently wrong."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_iris
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.model_selection import KFold, RepeatedKFold, TimeSeriesSplit
from threadpoolctl import threadpool_limits

import ncjax
from ncjax.estimators import values
from ncjax.estimators.folds import find_copies

RNG = np.random.default_rng(0)
Z, NOISE = RNG.normal(size=(4000, 10)), RNG.normal(size=4000)
T = 2 * Z[:, 0] + np.sin(2 * Z[:, 1]) + Z[:, 2] * Z[:, 3]


def regressor(**changes):
    return ncjax.NCRegressor(**{"n_members": 4, "steps": 400, "cv": 3, "random_state": 0} | changes)


def error(model, x, y):
    return np.mean((model.predict(x) - y) ** 2)


def covered(model, x, y):
    low, high = model.predict_interval(x).T
    return (low <= y) & (y <= high)


def test_copies_of_a_row_share_a_fold():
    x, y = Z[:, :4], T + NOISE
    repeated = np.repeat(x[:300], 3, 0), np.repeat(y[:300], 3)
    model = regressor(cv=5).fit(*repeated)
    assert 0.9 < model.cv_loss_ / error(model, x[300:], y[300:]) < 2  # each fold has only 240 different rows
    assert 0.87 < covered(model, x[300:], y[300:]).mean() < 0.96
    with pytest.warns(UserWarning, match="have a copy"):
        regressor(cv=KFold(2, shuffle=True, random_state=0), steps=1).fit(*repeated)


def test_copies_may_differ_a_little_in_their_targets():
    rows = np.arange(300) // 3
    assert_array_equal(find_copies(Z[rows], T[rows] + 0.01 * NOISE[:300]), rows)


def test_rows_that_are_equal_by_coincidence_are_not_copies():
    few_values, shop = 1.0 * (Z[:500, :3] > 0), Z[np.arange(500) % 25]
    assert find_copies(few_values, few_values[:, 0]) is None
    assert find_copies(shop, 1.0 * (NOISE[:500] > 0)) is None


def test_a_time_ordered_cv_refits_on_the_newest_rows(tmp_path):
    day = np.arange(1200)
    x = pd.DataFrame({"date": pd.date_range("2020-01-01", periods=1200)})
    y = 0.01 * day + 3 * np.sin(2 * np.pi * day / 365.25) + NOISE[:1200]
    fresh, stale = (regressor(cv=TimeSeriesSplit(5), refit=refit).fit(x[:1100], y[:1100]) for refit in (None, False))
    parts = np.column_stack([day, day % 365])
    with threadpool_limits(1):
        boosting = error(HistGradientBoostingRegressor().fit(parts[:1100], y[:1100]), parts[1100:], y[1100:])
    assert error(fresh, x[1100:], y[1100:]) < min(boosting, error(stale, x[1100:], y[1100:]))
    assert np.isnan(fresh.oof_predictions_).sum() == 1100 - 5 * (1100 // 6)
    ncjax.save(fresh, tmp_path / "model")
    assert ((loaded := ncjax.load(tmp_path / "model")).cv, loaded.refit) == (5, True)


@pytest.fixture(scope="module")
def shops():
    shop = np.arange(4000) % 200
    table = pd.DataFrame({"shop": [f"s{i}" for i in shop], "price": 20 + Z[:, 0], "size": Z[:, 1]})
    y = 2 * Z[shop, 9] + Z[:, 0] + 0.3 * NOISE
    return regressor().fit(table[:3000], y[:3000]), table[3000:], y[3000:]


def test_each_of_many_categories_is_learnt(shops):
    assert error(*shops) < 0.15  # the noise alone is 0.09


@pytest.mark.parametrize("convert", [pl.from_pandas, pa.Table.from_pandas, lambda table: pl.from_pandas(table).lazy()])
def test_any_frames_columns_are_found_by_name(shops, convert):
    model, table, y = shops
    assert_array_equal(model.predict(convert(table[["size", "price", "shop"]])), model.predict(table))
    assert list(regressor(steps=1).fit(convert(table), y).feature_names_in_) == ["shop", "price", "size"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda table: table.assign(price=np.nan), "'price' has no value in 1,000 of 1,000 rows$"),
        (lambda table: table.assign(price=table.price * 100), "'price' has a number outside .* in 1,000 of"),
        (lambda table: table.assign(price=table.price * 100)[:1], "'price' has a number outside .* in 1 of 1 rows$"),
        (lambda table: table.assign(price=table.price / 100), "'price' has a number outside"),
        (lambda table: table.replace({"s7": "shop 7"}), "'shop' has a category .* in 5 of 1,000 rows$"),
    ],
)
def test_rows_unlike_the_training_rows_get_one_warning(shops, change, message):
    with pytest.warns(UserWarning, match=message) as warned:
        shops[0].predict_interval(change(shops[1]))
    assert len(warned) == 1


def test_columns_are_not_searched_for_one_by_one(shops, monkeypatch):
    monkeypatch.delattr(values, "find_column")
    assert shops[0].predict(shops[1]).shape == (1000,)


def test_a_monotone_change_of_the_columns_changes_little():
    y = T + 0.5 * NOISE
    plain, skewed = (error(regressor().fit(x[:1500], y[:1500]), x[1500:], y[1500:]) for x in (Z, np.exp(2.5 * Z)))
    assert skewed < 1.2 * plain < 0.8


def test_a_wild_target_is_pointed_out():
    with pytest.warns(UserWarning, match="y is 99999 at row 17"):
        regressor(steps=1).fit(Z[:200], np.where(np.arange(200) == 17, 99999, T[:200]))


@pytest.mark.parametrize("loss", ["squared", "squared_log"])
def test_intervals_follow_a_skewed_amount(loss):
    x, y = Z[:, :4], np.exp(11 + 0.35 * T + 0.25 * NOISE)
    model, x, y = regressor(loss=loss).fit(x[:1500], y[:1500]), x[1500:], y[1500:]
    by_tenth = covered(model, x, y)[np.argsort(model.predict(x))].reshape(10, -1).mean(1)
    assert 0.8 <= by_tenth.min() <= by_tenth.max() <= 0.98
    quantiles = model.predict_quantiles(x, [0.05, 0.3, 0.8])
    assert quantiles.min() >= 0
    assert_allclose((y[:, None] < quantiles).mean(0), [0.05, 0.3, 0.8], atol=0.04)


def test_intervals_follow_noise_that_the_prediction_does_not_show():
    is_noisy = Z[:, 1] > 0
    model = regressor().fit(Z[:1500, :2], (Z[:, 0] + NOISE * (0.2 + is_noisy))[:1500])
    widths = np.diff(model.predict_interval(Z[1500:, :2]))[:, 0]
    assert_allclose([np.median(widths[is_noisy[1500:] == own]) for own in (0, 1)], [0.66, 3.95], rtol=0.25)


def test_the_reported_loss_of_a_tiny_table_is_not_too_good():
    x, y, reported, real = Z[:, :4], Z[:, 0] + NOISE, [], []
    for rows in np.arange(200).reshape(8, 25):
        model = regressor().fit(x[rows], y[rows])
        reported.append(model.cv_loss_), real.append(error(model, x[200:], y[200:]))
    assert np.mean(reported) > 0.85 * np.mean(real)


def test_a_row_counts_once_however_often_it_is_held_out():
    model = regressor(cv=RepeatedKFold(n_splits=2, n_repeats=3, random_state=0), steps=50).fit(Z[:60], T[:60])
    assert len(model.intervals_.scores) == 60
    assert model.cv_loss_ == pytest.approx(np.mean((model.oof_predictions_ - T[:60]) ** 2))


def test_cv_none_is_five_stratified_folds():
    x, y = load_iris(return_X_y=True)
    model = ncjax.NCClassifier(cv=None, steps=100, random_state=0).fit(x, y)
    assert_allclose(np.bincount(y[model._last_fold[0]]), 10, atol=1)  # one row has a copy
    assert (model.oof_predictions_.argmax(1) == y).mean() > 0.9


def test_counts_are_never_negative():
    counts = np.random.default_rng(1).poisson(np.exp(Z[:, 0] - 1))
    model = regressor(loss="poisson").fit(Z[:1000, :2], counts[:1000])
    assert model.predict_interval(Z[1000:, :2]).min() == 0 < model.predict(Z[1000:, :2]).min()
    assert np.median(abs(np.log(model.predict(Z[1000:, :2])) - Z[1000:, 0] + 1)) < 0.2


def test_a_few_rare_counts_are_predicted_at_their_level():
    counts = np.random.default_rng(1).poisson(0.04 * np.exp(0.5 * Z[:300, 0]))
    model = ncjax.NCRegressor(loss="poisson", random_state=0).fit(Z[:300, :5], counts)
    assert model.predict(Z[300:, :5]).mean() == pytest.approx(counts.mean(), rel=0.3)
    assert model.oof_predictions_.mean() == pytest.approx(counts.mean(), rel=0.3)


def test_a_small_noisy_table_is_not_overfitted():
    y = 0.5 * Z[:, 0] + NOISE  # the noise alone is 1, and a constant gets 1.25
    assert error(ncjax.NCRegressor(random_state=0).fit(Z[:300], y[:300]), Z[300:], y[300:]) < 1.1


def test_the_targets_of_rows_without_weight_change_nothing():
    weight = 1.0 * (np.arange(300) >= 10)
    plain, wild = (
        regressor(steps=50).fit(Z[:300], y, sample_weight=weight).predict_interval(Z[300:320])
        for y in (T[:300], np.where(weight, T[:300], 99999))
    )
    assert_array_equal(wild, plain)


def test_a_targets_unit_does_not_change_the_blend():
    y = np.column_stack([T, NOISE])[:300]
    plain, scaled = (regressor().fit(Z[:300], y * [1, unit]).path_.share for unit in (1, 1024))
    assert_allclose(scaled, plain, atol=1e-3)


def test_numbered_columns_in_another_order_get_a_warning():
    model = regressor(steps=1).fit(table := pd.DataFrame(Z[:100, :3]), T[:100])
    with pytest.warns(UserWarning, match="read by position"):
        model.predict(table[[1, 0, 2]])


def test_nullable_booleans_are_labels():
    y = pd.Series(T[:100] > 0, dtype="boolean")
    model = ncjax.NCClassifier(n_members=2, steps=20, cv=2, random_state=0).fit(Z[:100], y)
    found = model.decompose(Z[:100], y).decomposition.ensemble_error
    assert_allclose(found, -np.log(model.predict_proba(Z[:100])[np.arange(100), y.to_numpy(int)]), atol=1e-5)
