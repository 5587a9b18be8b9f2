import itertools
import math
import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit

import ncjax
from ncjax.tabular.columns.schema import Feature
from ncjax.tabular.estimators import explain
from ncjax.tabular.estimators.explain import log_odds, shapley_values
from ncjax.tabular.estimators.summary import typical_rows
from tests.helpers import FIXTURES
from tests.tabular.helpers import NOISE, Z, regressor


def numbers(n_columns):
    return tuple(Feature(str(i), "number") for i in range(n_columns))


def parts_of(f, rows, background, seed=0):
    outputs, rng = np.zeros(len(rows), int), np.random.default_rng(seed)
    return shapley_values(lambda x: f(x)[:, None], numbers(rows.shape[1]), rows, outputs, background, rng)


def exact_parts(f, rows, background):
    """Shapley's formula, over every subset of the columns."""
    n, parts = rows.shape[1], np.zeros(rows.shape)
    for subset in itertools.product([False, True], repeat=n):
        worth = f(np.where(subset, rows[:, None], background).reshape(-1, n)).reshape(len(rows), -1).mean(1)
        for j, is_in in enumerate(subset):
            parts[:, j] += (1 if is_in else -1) * worth / (n * math.comb(n - 1, sum(subset) - is_in))
    return parts


def test_an_additive_truth_is_recovered_exactly():
    def terms(x):
        return np.sin(x * np.arange(10)) + x**2 * (np.arange(10) == 3)

    parts, baselines = parts_of(lambda x: terms(x).sum(1), Z[:20], Z[100:200])
    assert_allclose(parts, terms(Z[:20]) - terms(Z[100:200]).mean(0), atol=1e-12)
    assert_allclose(baselines, terms(Z[100:200]).sum(1).mean())


def test_pairs_of_columns_get_their_exact_shapley_values_against_a_small_background():
    def f(x):
        return x[:, 0] * x[:, 1] + np.maximum(x[:, 1], x[:, 2]) + x[:, 3]

    assert_allclose(parts_of(f, Z[:9, :5], Z[10:15, :5])[0], exact_parts(f, Z[:9, :5], Z[10:15, :5]), atol=1e-12)


@pytest.mark.parametrize("seed", range(3))
def test_deeper_interactions_are_near_their_exact_shapley_values(seed):
    def f(x):
        return np.maximum(0, x[:, :4].sum(1)) + x[:, 0] * x[:, 1] * (x[:, 2] > 0)

    parts, exact = parts_of(f, Z[:50, :5], Z[100:228, :5], seed)[0], exact_parts(f, Z[:50, :5], Z[100:228, :5])
    assert np.linalg.norm(parts - exact) < 0.2 * np.linalg.norm(exact)  # it is an estimate
    assert_allclose(parts[:, 4], 0, atol=1e-12)


def test_the_predictions_needed_grow_linearly_with_rows_and_columns():
    def count(n_rows, n_columns):
        sizes, x = [], np.tile(Z, 4)[:, :n_columns]
        parts_of(lambda rows: sizes.append(len(rows)) or rows.sum(1), x[:n_rows], x[-128:])
        return sum(sizes)

    assert count(200, 20) - count(100, 20) == count(300, 20) - count(200, 20) < 100 * 280
    assert count(100, 40) < 2.1 * count(100, 20)


def test_log_odds_keep_their_digits_when_a_class_is_certain():
    assert_allclose(log_odds(np.array([[0.0, 800.0], [1.0, 1.0]])), [[-800, 800], [0, 0]], atol=1e-12)
    assert_allclose(log_odds(np.log([[0.2, 0.3, 0.5]])), np.log([[1 / 4, 3 / 7, 1]]), atol=1e-12)


def test_typical_rows_keep_the_columns_and_their_correlation_but_no_row():
    x = np.column_stack([Z[:, 0], np.exp(Z[:, 0] + Z[:, 1] / 2), Z[:, 2], np.where(Z[:, 3] > 0, np.nan, 1)])
    rows = typical_rows(numbers(4), x, np.ones(len(x)), 128, np.random.default_rng(0))
    assert_allclose(np.sort(rows[:, 1]), np.quantile(x[:, 1], np.arange(0.5, 128) / 128), rtol=0.03)
    assert_allclose(pd.DataFrame(rows[:, :3]).corr("spearman"), pd.DataFrame(x[:, :3]).corr("spearman"), atol=0.2)
    assert np.isnan(rows[:, 3]).mean() == pytest.approx(0.5, abs=0.03)
    assert not (rows[:, None, :3] == x[:, :3]).all(2).any()
    weighted = typical_rows(numbers(4), x, (x[:, 0] > 0) * (1.0 + 2 * (x[:, 2] > 0)), 128, np.random.default_rng(0))
    assert (weighted[:, 0].min() > 0, (weighted[:, 2] > 0).mean()) == (True, pytest.approx(0.75, abs=0.03))


TABLE = pd.DataFrame(
    {
        "size": Z[:900, 0],
        "baseline": np.where(Z[:900, 1] > 0.5, "high", "low"),
        "day": pd.Timestamp("2020-01-01") + pd.to_timedelta((200 * Z[:900, 2]).round(), unit="D"),
        "same": 1,
        "noise": np.where(Z[:900, 4] > 1, np.nan, Z[:900, 3]),
    },
    index=np.arange(900)[::-1],
)
TRUTH = pd.DataFrame(
    {
        "size": 2 * TABLE["size"],
        "baseline_given": 3 * (TABLE.baseline == "high"),
        "day": 4 * (TABLE.day.dt.day_of_week > 4),
    }
).assign(same=0, noise=0)
PRICE = TRUTH.sum(axis=1) + NOISE[:900] / 5


@pytest.fixture(scope="module")
def model():
    return regressor(strength=0.5).fit(TABLE, pd.DataFrame({"price": PRICE, "area": TABLE["size"]}))


def test_a_fitted_model_gives_each_of_the_users_columns_its_true_part(model):
    parts = model.explain(TABLE[:60].iloc[:, ::-1])
    assert (list(parts), parts.columns.name) == ([*TRUTH, "baseline"], "price")
    assert parts.index.equals(TABLE[:60].index)
    assert_allclose(parts.sum(axis=1), model.predict(TABLE[:60])[:, 0], atol=1e-9)
    assert (parts[list(TRUTH)] - (TRUTH - TRUTH.mean())[:60]).abs().mean().max() < 0.25
    assert parts.baseline.tolist() == pytest.approx([PRICE.mean()] * 60, abs=0.3)


def test_a_target_is_named_or_counted(model):
    parts = model.explain(TABLE[:5], "area")
    assert_allclose(parts.sum(axis=1), model.predict(TABLE[:5])[:, 1], atol=1e-9)
    assert parts.equals(model.explain(TABLE[:5], 1))
    for wrong, message in [("aria", "did you mean 'area'"), (2, "must be one of")]:
        with pytest.raises(ValueError, match=message):
            model.explain(TABLE[:5], wrong)


def test_a_rows_parts_depend_on_the_seed_and_on_nothing_else(model, tmp_path, monkeypatch):
    ncjax.save(model, tmp_path / "model")
    parts = model.explain(TABLE[:9])
    assert parts.equals(ncjax.load(tmp_path / "model").explain(TABLE[:9]))
    assert parts.equals(pickle.loads(pickle.dumps(model)).explain(TABLE[:9]))
    assert not parts.equals(model.explain(TABLE[:9], random_state=1))
    monkeypatch.setattr(explain, "CHUNK_VALUES", 300)
    assert_allclose(model.explain(TABLE[2:9]), parts[2:], atol=1e-5)


def test_a_row_differs_from_one_background_row_only_by_the_columns_that_differ(model):
    changed = TABLE[:1].assign(size=1.5)
    before, after = model.predict(pd.concat([TABLE[:1], changed]))[:, 0]
    assert_allclose(model.explain(changed, background=TABLE[:1]), [[after - before, 0, 0, 0, 0, before]], atol=1e-5)


@pytest.mark.parametrize("changes", [{"loss": "poisson"}, {"loss": "squared_log", "member": ncjax.MLP((4,))}])
def test_parts_add_up_in_the_targets_units_under_any_loss_and_member(changes):
    model = regressor(strength=0.5, steps=50, **changes).fit(Z[:200, :3], np.exp(Z[:200, 0]))
    assert_allclose(model.explain(Z[:5, :3]).sum(axis=1), model.predict(Z[:5, :3]), atol=1e-9)


def classifier(y):
    return ncjax.NCClassifier(n_members=4, steps=100, cv=3, strength=0.5, random_state=0).fit(Z[:300, :3], y[:300])


def test_two_classes_are_explained_in_the_log_odds_of_the_rarer():
    model = classifier(np.where(Z[:, 0] + NOISE > 1, "left", "stayed"))
    parts = model.explain(Z[:20, :3])
    assert parts.columns.name == "log-odds of 'left'"
    assert_allclose(expit(parts.sum(axis=1)), model.predict_proba(Z[:20, :3])[:, 0])
    assert_allclose(model.explain(Z[:20, :3], "stayed"), -parts, atol=1e-9)


def test_of_several_classes_the_likeliest_is_explained_unless_one_is_named():
    model, x = classifier(np.digitize(Z[:, 0], [-0.5, 0.5])), Z[:20, :3]
    assert_allclose(expit(model.explain(x).sum(axis=1)), model.predict_proba(x).max(1))
    assert_allclose(expit(model.explain(x, 2).sum(axis=1)), model.predict_proba(x)[:, 2])
    assert_array_equal(model.explain(x, model.predict(x)), model.explain(x))
    for wrong, message in [(3, "3 is not among the model's classes: 0, 1, 2"), ([0, 1], "each of 20 rows")]:
        with pytest.raises(ValueError, match=message):
            model.explain(x, wrong)


@pytest.mark.filterwarnings("ignore:these rows are unlike")
def test_a_model_that_kept_no_background_asks_for_one():
    model = ncjax.load(FIXTURES / "command-1.ncjax")
    x = pd.DataFrame({"size": [1.25, 2], "share": [5, 6], "day": pd.to_datetime(["2024-01-02", "2024-01-03"])})
    with pytest.raises(ValueError, match="background="):
        model.explain(x)
    assert_allclose(model.explain(x, background=x).sum(axis=1), model.predict(x), atol=1e-5)
