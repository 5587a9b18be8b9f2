"""Tables on which a careless estimator is silently wrong."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special
from sklearn.datasets import load_iris
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.model_selection import KFold, RepeatedKFold, TimeSeriesSplit
from threadpoolctl import threadpool_limits

import ncjax
from ncjax.tabular.estimators.kinds import FINE
from tests.tabular.helpers import NOISE, ONE_SETTING, T, Z, covered, error, regressor


def test_copies_of_a_row_share_a_fold():
    x, y = Z[:, :4], T + NOISE
    repeated = np.repeat(x[:300], 3, 0), np.repeat(y[:300], 3)
    model = regressor(cv=5).fit(*repeated)
    assert 0.9 < model.cv_loss_ / error(model, x[300:], y[300:]) < 2  # each fold has only 240 different rows
    assert 0.87 < covered(model, x[300:], y[300:]).mean() < 0.96
    with pytest.warns(UserWarning, match="have a copy"):
        regressor(cv=KFold(2, shuffle=True, random_state=0), steps=1).fit(*repeated)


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
    with pytest.warns(UserWarning, match="new ids in column 'shop'"):
        model = regressor().fit(table[:3000], y[:3000])
    return model, table[3000:], y[3000:]


def test_each_of_many_categories_is_learnt(shops):
    assert error(*shops) < 0.15  # the noise alone is 0.09


@pytest.mark.parametrize(
    "convert",
    [
        pl.from_pandas,
        pa.Table.from_pandas,
        pa.RecordBatch.from_pandas,
        lambda table: pl.from_pandas(table).lazy(),
        lambda table: table.to_records(index=False),
    ],
)
@pytest.mark.filterwarnings("ignore:on new ids")
def test_any_frames_columns_are_found_by_name(shops, convert):
    model, table, y = shops
    assert_array_equal(model.predict(convert(table[["size", "price", "shop"]])), model.predict(table))
    assert list(regressor(steps=1, **ONE_SETTING).fit(convert(table), y).feature_names_in_) == ["shop", "price", "size"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda table: table.assign(price=np.nan), "'price' has no value in 1,000 of 1,000 rows$"),
        (lambda table: table.assign(price=table.price * 100), "'price' has a number outside .* in 1,000 of"),
        (lambda table: table.assign(price=table.price * 100)[:1], "'price' has a number outside .* in 1 of 1 rows$"),
        (lambda table: table.assign(price=table.price / 100), "'price' has a number outside"),
        (lambda table: table.assign(price=table.price / 100)[:1], "'price' has a number outside .* in 1 of 1 rows$"),
        (lambda table: table.assign(price=np.r_[0.2, table.price[1:]]), "'price' has a number .* in 1 of 1,000 rows$"),
        (lambda table: table.to_numpy(), "X does not have valid feature names, but NCRegressor was fitted with"),
        (lambda table: table.replace({"s7": "shop 7"}), "'shop' has a category .* in 5 of 1,000 rows$"),
    ],
)
def test_rows_unlike_the_training_rows_get_one_warning(shops, change, message):
    with pytest.warns(UserWarning, match=message) as warned:
        shops[0].predict_interval(change(shops[1]))
    assert len(warned) == 1


def test_a_monotone_change_of_the_columns_changes_little():
    y = T + 0.5 * NOISE
    plain, skewed = (error(regressor().fit(x[:1500], y[:1500]), x[1500:], y[1500:]) for x in (Z, np.exp(2.5 * Z)))
    assert skewed < 1.2 * plain < 0.8


def test_a_wild_target_is_pointed_out():
    with pytest.warns(UserWarning, match="y is 99999 at row 17"):
        regressor(steps=1).fit(Z[:200], np.where(np.arange(200) == 17, 99999, T[:200]))


@pytest.mark.slow_after(3)
@pytest.mark.parametrize("share", [0.07, 0.4, 0.8])
@pytest.mark.parametrize(("loss", "y"), [("squared", T), ("absolute", T), ("poisson", np.arange(4000) % 5)])
def test_so_is_one_far_value_in_any_share_of_the_rows(share, loss, y):
    with pytest.warns(UserWarning, match=f"y is 99999 at row 0 .* and {round(200 * share) - 1} more"):
        regressor(steps=1, loss=loss, **ONE_SETTING).fit(
            Z[:200], np.where(np.arange(200) < round(200 * share), 99999, y[:200])
        )


@pytest.mark.parametrize("loss", ["squared", "squared_log"])
def test_intervals_follow_a_skewed_amount(loss):
    x, y = Z[:, :4], np.exp(11 + 0.35 * T + 0.25 * NOISE)
    model, x, y = regressor(loss=loss).fit(x[:1500], y[:1500]), x[1500:], y[1500:]
    by_tenth = covered(model, x, y)[np.argsort(model.predict(x))].reshape(10, -1).mean(1)
    assert 0.8 <= by_tenth.min() <= by_tenth.max() < 1  # seeds give 0.96 to 0.99 for the highest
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
    assert len(model.intervals_[0].scores) == 60
    assert model.cv_loss_ == pytest.approx(np.mean((model.oof_predictions_ - T[:60]) ** 2))


def test_cv_none_is_five_stratified_folds():
    x, y = load_iris(return_X_y=True)
    model = ncjax.NCClassifier(cv=None, steps=100, random_state=0).fit(x, y)
    assert_allclose(np.bincount(y[model._last_fold[0]]), 10, atol=1)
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


def test_numbered_columns_are_found_by_their_numbers():
    model = regressor(steps=1).fit(table := pd.DataFrame(Z[:100, :3]), T[:100])
    assert_array_equal(model.predict(table[[1, 0, 2]]), model.predict(table))


def test_nullable_booleans_are_labels():
    y = pd.Series(T[:100] > 0, dtype="boolean")
    model = ncjax.NCClassifier(n_members=2, steps=20, cv=2, random_state=0).fit(Z[:100], y)
    found = model.decompose(Z[:100], y).decomposition.ensemble_error
    assert_allclose(found, -np.log(model.predict_proba(Z[:100])[np.arange(100), y.to_numpy(int)]), atol=1e-5)


DATES = pd.Series(pd.Timestamp("2023") + pd.to_timedelta(np.arange(300) * 7 % 400, "D")).where(np.arange(300) != 5)
NUMBERS = pd.Series(np.round(1500 + 400 * Z[:300, 0], 2)).where(np.arange(300) != 5)


@pytest.mark.slow_after(3)
@pytest.mark.parametrize(
    ("typed", "text"),
    [
        (DATES, DATES.dt.strftime("%Y-%m-%d").fillna("")),
        (DATES, DATES.dt.strftime("%d/%m/%Y").fillna("N/A")),
        (DATES, DATES.astype(object).where(DATES.notna(), "")),
        (NUMBERS, NUMBERS.map("{:.2f}".format)),
        (NUMBERS, NUMBERS.map("${:,.2f}".format, na_action="ignore")),
        (NUMBERS, NUMBERS.astype(object).where(NUMBERS.notna(), "?")),
        (pd.Series(["a", None, "b"] * 100), pd.Series([" a", "", "b"] * 100)),
    ],
)
def test_a_frames_text_is_read_as_a_files_is(typed, text):
    typed, text = typed.to_frame("x"), text.to_frame("x")
    expected, model = (regressor(steps=20, **ONE_SETTING).fit(table, T[:300]) for table in (typed, text))
    assert_array_equal(model.predict(text), expected.predict(typed))
    assert_array_equal(model.predict(text[1:2]), expected.predict(typed[1:2]))  # 08/01/2023, which alone is unclear


def test_an_array_of_strings_holds_numbers():
    plain, text = (regressor(steps=20).fit(x, T[:100]).predict(x) for x in (Z[:100], Z[:100].astype(str)))
    assert_array_equal(text, plain)


def test_integers_too_wide_for_arrow_are_read():
    table = pl.DataFrame({"n": np.arange(100) % 37})
    model = regressor(steps=20).fit(table.cast(pl.Int128), T[:100])
    assert_array_equal(model.predict(table), regressor(steps=20).fit(table, T[:100]).predict(table))


def test_columns_that_vary_are_never_left_out_in_silence():
    table = pd.DataFrame({"note": [f"remark {i}" for i in range(100)], "row_id": range(100), "same": 1})
    with pytest.raises(ValueError, match=r"every column would be left out: 'note' \(free text\), 'row_id' \(id\)"):
        regressor(steps=1).fit(table, T[:100])
    with pytest.warns(UserWarning, match=r"left out 'note' \(free text\), 'row_id' \(id\)\.") as warned:
        regressor(steps=1).fit(table.assign(z=Z[:100, 0]), T[:100])
    assert len(warned) == 1


@pytest.mark.slow_after(1)
@pytest.mark.parametrize("loss", ["squared", "absolute", "poisson", "squared_log"])
def test_intervals_follow_the_weights(loss):
    x, y = Z[:, :3], np.exp(0.4 * Z[:, 0] + 0.4 * NOISE)
    chance = np.where(y > 1.1, 0.1, 1)
    kept = np.flatnonzero((special.ndtr(Z[:, 9]) < chance)[:2500])
    model = regressor(loss=loss).fit(x[kept], y[kept], sample_weight=1 / chance[kept])
    assert covered(model, x[2500:], y[2500:]).mean() == pytest.approx(0.9, abs=0.04)


@pytest.mark.slow_after(1)
@pytest.mark.filterwarnings("ignore:y is .* far from the other values")
@pytest.mark.parametrize("loss", ["squared", "absolute", "poisson", "squared_log"])
def test_intervals_hold_an_amount_that_is_mostly_zero_at_every_risk(loss):
    risk, least = special.expit(Z[:, 0] - 1.7), float(loss == "squared_log")
    amount = least + (special.ndtr(Z[:, 9]) < risk) * np.exp(6 + 0.5 * Z[:, 1] + NOISE)
    x, y = Z[:, :3], np.column_stack([amount, 9 + np.tanh(T)])
    low, high = regressor(loss=loss).fit(x[:2000], y[:2000]).predict_interval(x[2000:]).transpose(2, 0, 1)
    is_covered = (low <= y[2000:]) & (y[2000:] <= high)
    assert is_covered[np.argsort(risk[2000:]), 0].reshape(10, -1).mean(1).min() >= 0.85
    assert is_covered[:, 1].mean() == pytest.approx(0.9, abs=0.04)
    assert (low[:, 0] == least).all()
    assert np.median(high[risk[2000:] < 0.02, 0]) == least


@pytest.mark.slow_after(1)
@pytest.mark.parametrize("seed", range(3))
def test_calibration_keeps_each_classs_share(seed):
    logits = np.column_stack([0 * NOISE, 1.5 * Z[:, 0] - 5.3, Z[:, 1] - 2.5])
    y = (logits + np.random.default_rng(seed).gumbel(size=logits.shape)).argmax(1)[:1000]
    model = ncjax.NCClassifier(n_members=4, steps=300, random_state=0).fit(Z[:1000, :4], y)
    assert_allclose(model.oof_predictions_.mean(0), np.bincount(y) / 1000, rtol=0.02, atol=0.0005)  # half a row
    assert_allclose(model.predict_proba(Z[:1000, :4]).mean(0), np.bincount(y) / 1000, rtol=0.1)


@pytest.mark.parametrize("unit", [1e160, 1e-170])
def test_any_unit_gives_the_same_fit(unit):
    x, y = Z[:300, :4], T[:300] + NOISE[:300]
    expected = regressor(steps=50).fit(x, y).predict_interval(x)
    assert_allclose(regressor(steps=50).fit(x * unit, y * unit).predict_interval(x * unit) / unit, expected, atol=1e-3)


def test_absolute_loss_has_the_terms_that_decompose_gives(monkeypatch):
    # With several settings, the held-out rows would be scored by other shares than those of the model.
    monkeypatch.setattr("ncjax.tabular.estimators.kinds.SETTINGS", (FINE,))
    x, y = Z[:600, :4], T[:600] + NOISE[:600]
    model = regressor(loss="absolute", cv=[(np.arange(300), np.arange(300, 600))], refit=False, steps=50).fit(x, y)
    f = model.member_outputs(x[300:])
    expected = [np.mean(abs(own)) for own in (f.mean(0) - y[300:], f - y[300:], f - f.mean(0))]
    loss, member_loss, ambiguity, remainder = model.cv_terms_.values()
    assert_allclose([loss, member_loss, ambiguity], expected, rtol=0.05)
    assert remainder == pytest.approx(model.decompose(x[300:], y[300:]).decomposition.remainder.mean(), rel=0.1)
