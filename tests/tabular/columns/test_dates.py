"""Times by the local clock, the calendar's parts, and what lies past the last training date."""

import datetime
import time

import numpy as np
import pandas as pd
import pytest
from dateutil import tz
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.model_selection import TimeSeriesSplit

import ncjax
from ncjax.tabular.columns.dates import PARTS, as_unix_seconds, date_values
from ncjax.tabular.columns.gaps import with_gaps
from ncjax.tabular.columns.schema import describe_columns
from ncjax.tabular.columns.stray_dates import _are_after_the_end, _are_remote
from ncjax.tabular.columns.values import as_floats
from tests.tabular.helpers import NOISE, Z, covered, error, regressor

CLOCK = pd.Series(pd.date_range("2024-01-01 08:00", periods=200, freq="2D")).where(np.arange(200) != 3)
OSLO = CLOCK.dt.tz_localize("Europe/Oslo")
OFFSETS = OSLO.dt.strftime("%Y-%m-%dT%H:%M:%S%z")


def days(training, new):
    return as_floats(describe_columns(training.to_frame("t")), new.to_frame("t"), by_name=True)[:, 0]


@pytest.mark.parametrize(
    ("training", "new"),
    [
        *((OSLO, new) for new in (OSLO, CLOCK, OFFSETS, OSLO.dt.tz_convert("Asia/Tokyo"), OSLO.astype(object))),
        (OSLO.astype("timestamp[us, Europe/Oslo][pyarrow]"), OSLO.dt.tz_convert("UTC")),
        (OSLO.dt.tz_convert("dateutil/Europe/Oslo"), OSLO.dt.tz_convert("UTC")),
        *((OFFSETS, new) for new in (OFFSETS, CLOCK, OSLO)),
        (OFFSETS[:30], OFFSETS),  # winter alone, and then summer too
        (CLOCK, OSLO),
    ],
)
def test_times_are_read_by_the_local_clock(training, new):
    assert_allclose(days(training, new), (CLOCK - pd.Timestamp(0)) / pd.Timedelta(days=1), rtol=1e-12)


def test_utc_is_refused_where_training_named_no_zone():
    with pytest.raises(ValueError, match="'t' is in UTC at row 0"):
        days(OFFSETS, OSLO.dt.tz_convert("UTC"))


@pytest.mark.parametrize("start", ["0001-01-01", "1899-11-27 22:41", "1967-02-27 22:41", "2398-03-01 23:59:59.999999"])
def test_the_calendar_is_pandas(start):
    times = pd.DatetimeIndex(np.datetime64(start, "us") + np.arange(900) * np.timedelta64(2001, "m"))
    values = date_values(as_unix_seconds(times.to_numpy()), tuple(PARTS))
    found = pd.DataFrame(values[:, 1:], columns=list(PARTS))
    left = np.minimum(times.days_in_month - times.day + 1, 4)
    expected = [times.day_of_week, times.month - 1, times.day - 1, left, times.hour, times.minute]
    assert_array_equal(found[["weekday", "month", "day_of_month", "end_of_month", "hour", "minute"]].T, expected)


def test_pay_days_are_learnt():
    date = pd.Timestamp("2021") + pd.to_timedelta(np.arange(2000) * 337 % 1000, "D")
    x, y = pd.DataFrame({"date": date}), 10 * date.day.isin([1, 15]) + 5 * date.is_month_end + NOISE[:2000]
    assert error(regressor().fit(x[:1500], y[:1500]), x[1500:], y[1500:]) < 1.3


def orders(rows, start="2021"):
    """Orders over two years, and the days that each took to come."""
    wait = np.exp(1.5 + 0.5 * Z[rows, 1])
    ordered = pd.Timestamp(start) + pd.to_timedelta(np.arange(4000)[rows] * 337 % 730, "D")
    return pd.DataFrame({"came": ordered + pd.to_timedelta(wait, "D"), "ordered": ordered, "z": Z[rows, 0]}), wait


def test_the_gap_between_two_dates_is_learnt_and_holds_in_later_years():
    x, wait = orders(slice(1500))
    x.loc[:9, "ordered"] = pd.NaT
    model = regressor().fit(x, wait + 0.3 * NOISE[:1500])
    assert [feature.gaps for feature in model.features_] == [("ordered",), (), ()]
    for start in "2021", "2023":
        new, wait = orders(slice(1500, 1800), start)
        assert error(model, new, wait) < 0.1 * wait.var()
    parts = model.explain(new)
    assert_allclose(parts.sum(axis=1), model.predict(new), atol=1e-4)
    for name in "came", "ordered":
        assert np.polyfit(wait, parts[name], 1)[0] == pytest.approx(0.5, abs=0.1)
    result = ncjax.evaluate(model, new, wait)
    assert set(result.importances.index[:2]) == {"came", "ordered"}
    effect = result.effects["days from ordered to came"]
    assert_allclose(effect.iloc[:, 0], effect.index, atol=0.7)


def test_a_gap_that_gives_the_answer_away_names_both_its_dates():
    x, wait = orders(slice(600))
    result = ncjax.evaluate(
        regressor(steps=100, cv=2).fit(x[:400], wait[:400] + 0.1 * NOISE[:400]), x[400:], wait[400:]
    )
    assert result.giveaways == {"target": ["came", "ordered"]}
    assert result.warnings[0].startswith("The gap between 'came' and 'ordered' alone predicts")
    assert "(--drop 'came' or 'ordered')" in result.warnings[0]


def gaps_of(table):
    features = describe_columns(table)
    features = with_gaps(features, as_floats(features, table, by_name=True))
    return {(earlier, feature.name) for feature in features for earlier in feature.gaps}


@pytest.mark.parametrize(("n_dates", "n_gaps"), [(2, 1), (5, 10), (8, 10), (60, 59)])
def test_many_dates_get_few_gaps_and_the_closest_pair_among_them(n_dates, n_gaps):
    days = np.random.default_rng(0).integers(0, 700, (300, n_dates))
    days[:, 0] = days[:, -1] + days[:, 0] % 9
    gaps = gaps_of(pd.DataFrame(days.astype("M8[D]")).add_prefix("d"))
    assert len(gaps) == n_gaps
    assert (f"d{n_dates - 1}", "d0") in gaps


def test_a_gap_that_is_constant_or_never_known_is_no_feature():
    start = pd.Series(pd.date_range("2020", periods=99, freq="1001min"))
    is_even = start.index % 2 == 0
    assert not gaps_of(pd.DataFrame({"start": start, "due": start + pd.Timedelta(days=30)}))
    assert not gaps_of(pd.DataFrame({"won": start.where(is_even), "lost": start.mask(is_even)}))


T = np.arange(1200)
DAILY = pd.DataFrame({"date": pd.date_range("2020", periods=1200), "z": Z[:1200, 0]})


@pytest.mark.slow_after(1)
@pytest.mark.parametrize(
    ("x", "y", "loss", "most_error"),
    [
        (DAILY, T / 50 + NOISE[:1200], "squared", 2),  # levelling off would give 6
        (DAILY, T / 50 + NOISE[:1200], "absolute", 3.5),
        (DAILY, np.random.default_rng(0).poisson(np.exp(T / 350)), "poisson", 40),  # and here 70
    ],
)
@pytest.mark.filterwarnings("ignore:on later dates")
def test_a_trend_continues_and_the_bounds_tell_the_truth(x, y, loss, most_error, tmp_path):
    full_size = {"n_members": 16, "steps": None, "cv": 5} if loss == "absolute" else {}  # which learns more slowly
    model = regressor(loss=loss, **full_size).fit(x[:1000], y[:1000])
    assert error(model, x[1000:], y[1000:]) < most_error
    assert covered(model, x[1000:], y[1000:]).mean() > 0.8
    outputs = model.member_outputs(x[1000:]).mean(0)
    assert_allclose(np.exp(outputs) if loss == "poisson" else outputs, model.predict(x[1000:]), rtol=1e-6)
    ncjax.save(model, tmp_path / "m")
    assert_array_equal(ncjax.load(tmp_path / "m").predict_interval(x[1000:]), model.predict_interval(x[1000:]))


def test_bounds_widen_with_distance_after_a_random_walk():
    walks, shares = Z[:1200, 1:7].cumsum(0).T / 2 + NOISE[:1200], []
    for y in walks:
        with pytest.warns(UserWarning, match="on later dates in column 'date' the loss is about"):
            model = regressor(steps=200).fit(DAILY[:1000], y[:1000])
        assert model.new_rows_.loss[0] > 3 * model.cv_loss_
        shares.append(covered(model, DAILY[1000:], y[1000:]).mean())
        widths = np.diff(model.predict_interval(DAILY[999:].assign(z=0.0)))[:, 0]
        assert widths[0] < widths[30] < widths[-1]
    assert np.mean(shares) > 0.75


def test_without_drift_the_future_is_like_the_past():
    y = Z[:1200, 0] + NOISE[:1200]
    model = regressor().fit(DAILY[:1000], y[:1000])
    assert error(model, DAILY[1000:], y[1000:]) < 1.2
    assert np.diff(model.predict_interval(DAILY[1000:])).mean() == pytest.approx(3.29, rel=0.2)
    assert model.new_rows_.loss[0] == pytest.approx(1, rel=0.2)


@pytest.mark.slow_after(2)
@pytest.mark.filterwarnings("ignore:on later dates")
@pytest.mark.parametrize(
    ("stray", "rows"),
    [
        ("9999-12-31", [100]),
        ("1900-01-01", [100]),
        ("2021-07-01", [100]),
        ("2019-03-16", [440]),
        ("2025-01-01", T[5:450:38]),
        ("9999-12-31", T[5:450:9]),
    ],
)
def test_a_stray_date_is_named_and_spoils_no_forecast(stray, rows):
    x, y = DAILY.astype({"date": "M8[us]"}), T / 20 + Z[:1200, 0] + 0.3 * NOISE[:1200]
    x.loc[rows, "date"] = np.datetime64(stray, "us")
    with pytest.warns(UserWarning, match=f"'date' has {stray} at row {rows[0]} "):
        model = regressor().fit(x[:450], y[:450])
    assert error(model, x[450:560], y[450:560]) < (1 if len(rows) == 1 else 2)  # levelling off would give 10
    assert covered(model, x[450:560], y[450:560]).mean() > 0.8
    if stray == "2021-07-01":  # which then comes
        assert x.date[547] == x.date[100]
        assert error(model, x[547:548], y[547:548]) < 4


@pytest.mark.parametrize(("rows", "years"), [([400, 401], 1), ([300, 301, 302, 400], 2), (T[400:407], 2), ([0, 1], -1)])
def test_slips_in_the_year_may_come_in_a_run(rows, years):
    days = T[:450] + 365.0 * years * np.isin(T[:450], rows)
    assert_array_equal(np.flatnonzero(_are_after_the_end(np.sign(years) * days)), rows)


@pytest.mark.filterwarnings("ignore:on later dates")
@pytest.mark.filterwarnings("error:.*far from its other dates")
def test_a_column_that_is_kept_has_no_strays():
    x = DAILY[:100].astype({"date": "M8[us]"})
    x.loc[5, "date"] = np.datetime64("2090-01-01", "us")
    assert not regressor(steps=20, keep="date").fit(x, NOISE[:100]).features_[0].has_missing


@pytest.mark.parametrize("draw", ["normal", "exponential", "uniform"])
def test_dates_that_tail_off_are_seldom_strays(draw):
    rng = np.random.default_rng(0)
    samples = (np.round(300 * getattr(rng, draw)(size=size)) for size in [30, 100, 1000] * 30)
    strays = (_are_remote(days) | _are_after_the_end(days) | _are_after_the_end(-days) for days in samples)
    assert np.mean([found.any() for found in strays]) < 0.06


@pytest.mark.slow_after(2)
@pytest.mark.filterwarnings("ignore:on later dates", "ignore:on new ids", "error:.*far from its other dates")
@pytest.mark.parametrize("direction", [1, -1], ids=["before", "after"])
@pytest.mark.parametrize(
    ("apart", "others"),
    [(np.arange(14), 60 + np.arange(700)), (np.zeros(150, int), 60 + np.arange(750) // 25)],
    ids=["a pilot", "one wave"],
)
def test_real_rows_that_are_apart_in_time_are_still_predicted(apart, others, direction):
    dates = pd.Timestamp("2020") + pd.to_timedelta(direction * np.r_[apart, others], "D")
    x, is_apart = pd.DataFrame({"date": dates, "z": Z[: len(dates), 0]}), np.arange(len(dates)) < len(apart)
    y = 5 * is_apart + x.z + 0.3 * NOISE[: len(x)]
    a_day_further = x.assign(date=dates - pd.Timedelta(days=direction))
    model = regressor().fit(x, y)
    assert error(model, x[is_apart], y[is_apart]) < 1
    assert error(model, a_day_further[is_apart], y[is_apart]) < 2


def test_a_name_does_not_make_a_number_a_time_and_folds_in_time_order_do():
    x, y = pd.DataFrame({"x": T / 50, "z": Z[:1200, 0]}), T / 50 + NOISE[:1200]
    found = []
    for named in (x, x.rename(columns={"x": "hours_per_week"}), x.rename(columns={"x": "year"})):
        with pytest.warns(UserWarning, match="has its unit changed"):
            found.append(regressor(steps=50).fit(named[:1000], y[:1000]).predict_interval(named[1000:]))
    assert_array_equal(found[1:], [found[0]] * 2)
    assert error(regressor(cv=TimeSeriesSplit(3)).fit(x[:1000], y[:1000]), x[1000:], y[1000:]) < 2


def test_a_week_with_an_effect_of_its_own_stays_a_time():
    week = np.arange(1248) // 12
    x = pd.DataFrame({"week": week, "z": Z[:1248, 0]})
    model = regressor(steps=100, cv=TimeSeriesSplit(3)).fit(x, 2 * Z[week, 9] + x.z + 0.3 * NOISE[:1248])
    assert model.features_[0].kind == "number"
    assert (model.trends_[0].first, model.trends_[0].last) == (0, 103)


def test_a_remote_date_in_new_rows_is_named():
    x = pd.DataFrame({"when": CLOCK, "z": Z[:200, 0]})
    model = regressor(steps=50).fit(x, x.z + NOISE[:200])
    new = x[:2].assign(when=np.array(["2026-01-01", "9999-12-31"], "M8[s]"))
    model.predict_interval(new[:1])
    with pytest.warns(UserWarning, match="'when' has 9999-12-31 at row 1"):
        model.predict_interval(new)


@pytest.fixture
def in_new_york(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "EST5EDT,M3.2.0,M11.1.0")
        time.tzset()
        yield
    time.tzset()


@pytest.mark.parametrize("zone", [tz.tzlocal, lambda: tz.tzoffset("BRST", -10800)])
@pytest.mark.parametrize("dtype", [None, object])
def test_a_zone_needs_no_name(zone, dtype, in_new_york):
    zone = zone()
    times = pd.Series([None if pd.isna(at) else at.to_pydatetime().replace(tzinfo=zone) for at in CLOCK], dtype=dtype)
    for new in (times, CLOCK):
        assert_allclose(days(times, new), (CLOCK - pd.Timestamp(0)) / pd.Timedelta(days=1), rtol=1e-12)


def test_a_time_of_day_may_have_a_zone_and_a_date_any_year():
    times = pd.Series([datetime.time(9, 30, tzinfo=tz.tzoffset("BRST", -10800)), None, datetime.time(18)])
    assert_array_equal(days(times, times), [34_200, np.nan, 64_800])
    for dates in ([datetime.date(1970, 1, 2), None, datetime.date(9999, 12, 31)], ["1970-01-02", "", "9999-12-31"]):
        assert_array_equal(days(pd.Series(dates), pd.Series(dates)), [1, np.nan, 2_932_896])


def test_a_few_dates_are_enough_to_tell_a_remote_one():
    assert _are_remote(np.array([18262.0, 18293, 18262, 2932896, np.nan])).tolist() == [False] * 3 + [True, False]
    assert not _are_remote(np.array([18262.0, 18263, 19000])).any()


def test_objects_may_be_in_a_zone_that_pandas_lacks():
    times = pd.Series(
        [datetime.datetime(1970, month, 1, 12, tzinfo=tz.tzstr("EST5EDT")) for month in (1, 7)], dtype=object
    )
    assert_array_equal(days(times, times), [0.5, 181.5])
