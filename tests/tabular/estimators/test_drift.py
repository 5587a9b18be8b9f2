"""Drift: what is named, what is not, and how far it moves the predictions."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import ncjax
from ncjax.tabular.columns.schema import describe_columns
from ncjax.tabular.columns.values import as_floats
from ncjax.tabular.estimators.distributions import Distributions
from ncjax.tabular.estimators.drift import find_changes, shifts
from tests import stored_table as stored
from tests.helpers import FIXTURES
from tests.tabular.helpers import covered, regressor


def draw(n_rows, seed, start="2022"):
    rng = np.random.default_rng(seed)
    ordered = pd.Timestamp(start) + pd.to_timedelta(rng.integers(0, 700, n_rows), "D")
    x = pd.DataFrame(
        {
            "income": rng.lognormal(0, 0.4, n_rows),
            "idle": np.where(rng.random(n_rows) < 0.1, np.nan, rng.normal(size=n_rows)),
            "rooms": rng.poisson(3, n_rows) / 10,
            "flag": 1.0 * (rng.random(n_rows) < 0.02),
            "town": pd.Categorical(rng.choice(list("abcd"), n_rows, p=[0.5, 0.3, 0.15, 0.05])),
            "street": pd.Categorical(rng.zipf(1.3, n_rows) % 3000),
            "ordered": ordered,
            "came": ordered + pd.to_timedelta(rng.integers(1, 9, n_rows), "D"),
        }
    )
    return x, 3 * x.income + (x.town == "b") + 0.3 * rng.normal(size=n_rows)


NEW, TRUTH = draw(1000, 1)


@pytest.fixture(scope="module")
def model():
    return regressor().fit(*draw(2000, 0))


def named(found):
    return set(found.index[found.drifted])


def compare(old, new, groups=None, new_groups=None):
    features = describe_columns(old)
    values = as_floats(features, old, by_name=True)
    training = Distributions.of(features, values, np.ones(len(old)), [], [] if groups is None else [groups])
    return shifts(find_changes([training], features, as_floats(features, new, by_name=True), new_groups))


def test_rows_like_the_training_rows_have_small_shifts_and_effects(model):
    found = model.drift(NEW)
    assert list(found) == ["shift", "effect", "drifted"]
    assert list(found.index) == list(NEW)
    assert not named(found)
    assert found["shift"].drop("street").max() < 0.07  # hundreds of categories differ more by chance
    assert found.effect.max() < 0.05


@pytest.mark.parametrize("n_rows", [50, 1000])
@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("income", lambda x: 2 * x.income),
        ("income", lambda x: 1.0),
        ("income", lambda x: x.income.mask(x.index % 3 == 0)),
        ("idle", lambda x: x.idle.fillna(0) * 5),
        ("flag", lambda x: 1.0 * (x.index % 3 == 0)),
        ("town", lambda x: "d"),
        ("town", lambda x: x.town.astype(str).replace("b", "renamed")),
        ("street", lambda x: x.street.astype(str) + " Road"),
    ],
)
def test_a_changed_column_is_named_alone(model, name, change, n_rows):
    assert named(model.drift(NEW.assign(**{name: change})[:n_rows])) == {name}


@pytest.mark.slow_after(2)
@pytest.mark.parametrize(("n_old", "n_new"), [(30, 50), (2000, 50), (300, 5000), (5000, 5000)])
def test_at_most_one_batch_in_twenty_is_a_false_alarm(n_old, n_new):
    alarms = [compare(draw(n_old, seed)[0], draw(n_new, 100 + seed)[0]).drifted.any() for seed in range(40)]
    assert np.mean(alarms) <= 0.05


def test_the_training_rows_have_not_drifted_from_themselves(model):
    found = model.drift(draw(2000, 0)[0])
    assert_allclose(found[["shift", "effect"]], 0, atol=1e-12)


def test_the_rows_of_a_group_are_not_taken_for_independent():
    rng = np.random.default_rng(0)
    customer = np.arange(2000) // 20

    def visits():
        street = pd.Categorical(rng.integers(0, 200, 100)[customer])
        return pd.DataFrame({"age": rng.normal(size=100)[customer], "street": street, "basket": rng.normal(size=2000)})

    pairs = [(visits(), visits()) for _ in range(20)]
    assert np.mean([compare(*pair).drifted.any() for pair in pairs]) > 0.5
    assert np.mean([compare(*pair, customer, customer).drifted.any() for pair in pairs]) <= 0.05
    assert named(compare(visits(), visits().assign(basket=lambda x: x.basket + 0.3), customer, customer)) == {"basket"}
    assert np.mean([compare(*pair, new_groups=customer).drifted["age"] for pair in pairs]) <= 0.05
    logged = visits().loc[np.arange(2000).repeat(20)]  # far more rows of each customer than training had
    assert "age" in named(compare(visits(), logged.assign(age=logged.age + 2), customer, customer.repeat(20)))
    first_visits = visits()[::40]
    assert named(compare(visits(), first_visits.assign(age=first_visits.age + 2), customer)) == {"age"}


def test_new_rows_may_follow_the_weights_or_not_and_have_the_copies_or_not():
    x, y = draw(1500, 0)
    x = x[["income", "idle", "town"]]
    weight = np.where(x.town == "c", 8, 1)
    as_weighted = NEW.sample(frac=1, replace=True, weights=np.where(NEW.town == "c", 8, 1), random_state=0)[:300]
    weighted = regressor(steps=20, cv=2).fit(x, y, sample_weight=weight)
    oversampled = regressor(steps=20, cv=2).fit(x.loc[x.index.repeat(weight)], y.repeat(weight))
    for model in weighted, oversampled:
        assert not named(model.drift(NEW))
        assert not named(model.drift(as_weighted))
        assert named(model.drift(NEW.assign(town="d"))) == {"town"}
    by_income = regressor(steps=20, cv=2).fit(x, y, sample_weight=x.income**2)  # as if each were 38% higher
    assert named(by_income.drift(NEW.assign(income=1.38 * NEW.income))) == {"income"}


@pytest.mark.parametrize("n_categories", [64, 1000])
def test_the_loss_of_many_categories_is_named(n_categories):
    old = pd.DataFrame({"code": pd.Categorical([f"{i % n_categories:04}" for i in range(5000)])})
    assert named(compare(old, old[old.code.cat.codes >= n_categories * 3 // 4])) == {"code"}


def test_a_shift_is_the_share_of_the_rows_that_moved():
    old = pd.DataFrame({"number": np.arange(3200.0), "label": list("aabc") * 800, "grade": [0.1, 0.2, 0.3, 0.4] * 800})
    new = pd.DataFrame({"number": old.number + 800, "label": list("abbb") * 800, "grade": old.grade.astype("f4")})
    assert_allclose(compare(old, new)["shift"], [0.25, 0.5, 0], atol=1e-12)


def test_an_effect_is_how_far_the_predictions_moved(model):
    changed = NEW.assign(income=NEW.income + 0.3, idle=NEW.idle + 1)
    moved = np.abs(model.predict(changed) - model.predict(NEW)).mean() / TRUTH.std()
    found = model.drift(changed)
    assert named(found) == {"income", "idle"}
    assert found.effect["income"] == pytest.approx(moved, rel=0.15)
    assert found.effect["idle"] < 0.05 * moved


def test_a_classifiers_effect_is_in_probability():
    x, y = draw(1000, 0)
    model = ncjax.NCClassifier(n_members=4, steps=200, cv=2, random_state=0).fit(x[["income"]], y > 3.5)
    new = NEW[["income"]]
    moved = np.abs(model.predict_proba(new + 0.3) - model.predict_proba(new))[:, 1].mean()
    assert model.drift(new + 0.3).effect["income"] == pytest.approx(moved, rel=0.15)


def test_time_may_pass_but_not_for_ever_and_a_gap_may_not_change(model):
    later, _ = draw(500, 2, start="2023-11-01")
    assert not named(model.drift(later))
    assert named(model.drift(later.assign(came=later.came + pd.Timedelta(days=5)))) == {"ordered", "came"}
    next_day = later.assign(ordered=pd.Timestamp("2023-12-02"))
    assert not named(model.drift(next_day.assign(came=next_day.ordered + (later.came - later.ordered))))
    born = pd.DataFrame({"born": pd.date_range("1940", "2000", periods=500)})
    assert named(compare(born, born.assign(born=pd.Timestamp("2026")))) == {"born"}
    for start in "2019", "2027":
        assert named(model.drift(draw(500, 2, start)[0])) == {"ordered", "came"}


@pytest.mark.parametrize("income", [2 * NEW.income, 1.0])
def test_a_verdict_fails_with_the_intervals_and_the_drift_is_shown(model, income, recwarn):
    changed = NEW.assign(income=income)
    result = ncjax.evaluate(model, changed, TRUTH)
    assert result.verdict.startswith(
        f"The model fails on these rows: its 90% intervals hold only {covered(model, changed, TRUTH).mean():.1%}"
    )
    assert not result.passes
    assert named(result.drift) == {"income"}
    assert result.warnings[-1] == "The column 'income' has drifted from the training rows."
    assert set(result.warnings[:-1]) == {str(warning.message) for warning in recwarn}
    assert result.warnings[-1] in repr(result)


def test_a_model_that_beats_the_baseline_fails_if_its_intervals_do(model):
    result = ncjax.evaluate(model, NEW, TRUTH)
    assert (result.passes, result.warnings) == (True, [])
    assert "No column has drifted" in repr(result)
    noisier = ncjax.evaluate(model, NEW, TRUTH + np.where(NEW.index % 2, 0.4, -0.4))
    assert noisier.beats_baseline
    assert not noisier.passes
    assert "beats" not in noisier.verdict


def test_leaving_out_the_training_rows_makes_no_drift(recwarn):
    x = NEW[["income"]].where(NEW.index.to_series() % 5 > 0, 0.0, axis=0)
    model = regressor(steps=20, cv=2).fit(x[:600], x.income[:600])
    result = ncjax.evaluate(model, x, x.income)
    assert "without 680 that it was trained on" in result.description
    assert not named(result.drift)


def test_the_summaries_are_saved_and_do_not_grow_with_the_rows(model, tmp_path):
    ncjax.save(model, tmp_path / "model")
    changed = NEW.assign(income=2 * NEW.income)
    for copy in ncjax.load(tmp_path / "model"), pickle.loads(pickle.dumps(model)):
        pd.testing.assert_frame_equal(copy.drift(changed), model.drift(changed))
    (kept,) = model._distributions
    assert max(max(np.shape(part), default=0) for part in vars(kept).values()) <= 258


def test_an_earlier_releases_model_says_how_to_get_summaries(recwarn):
    model = ncjax.load(FIXTURES / "regressor-4.ncjax")
    with pytest.raises(ValueError, match=r"Fit it again, or .*reference=rows"):
        model.drift(stored.TABLE)
    result = ncjax.evaluate(model, stored.TABLE, stored.AMOUNT)
    assert result.drift is None
    assert "Fit it again" in result.warnings[-1]
    assert named(model.drift(stored.TABLE.assign(depth=0.0), reference=stored.TABLE)) == {"depth"}
