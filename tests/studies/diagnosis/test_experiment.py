import tracemalloc
from dataclasses import replace

import jax
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose
from sklearn.preprocessing import StandardScaler

import ncjax
from ncjax.studies.diagnosis import trials
from tests.helpers import KERNEL_ADAM, KEY, TANH_MLP, regression

(X, Y), TEST = regression(60), regression(50, seed=1)
RECIPE = ncjax.Recipe(member=TANH_MLP, n_members=3, optimizer=KERNEL_ADAM, epochs=10)


def experiment(recipe=RECIPE, x=X, y=Y, strengths=(0, 0.9), **options):
    return ncjax.bias_variance_sweep(KEY, recipe, x, y, strengths, **{"test": TEST, "trials": 5} | options).to_frame()


def test_terms_errors_and_corrections_match_numpy(monkeypatch):
    monkeypatch.setattr(trials, "CHUNK_VALUES", 300)
    row, drawn = experiment().iloc[1], trials.Trials.draw(KEY, (X, Y), TEST, 5, "bootstrap", None, None)
    models = ncjax.sweep(KEY, RECIPE, drawn.x, drawn.y, [0, 0.9], folds=drawn.splits, keep_models=True).models[1]
    f, d = np.array([ncjax.member_outputs(model, TEST[0]) for model in models.flat], float), TEST[1]
    errors, pairs = ((f.mean(1) - d) ** 2).mean(1), np.mean([np.cov(at.T)[np.triu_indices(3, 1)] for at in f.T.mT])
    expected = {
        "error": errors.mean(),
        "error_standard_error": errors.std(ddof=1) / 5**0.5,
        "bias": ((f.mean(0) - d) ** 2).mean(),
        "bias_corrected": ((f.mean(0) - d) ** 2 - f.var(0, ddof=1) / 5).mean(),
        "variance": f.var(0).mean(),
        "variance_corrected": f.var(0, ddof=1).mean(),
        "variance_standard_error": 2 * np.std([np.delete(f, t, 0).var(0).mean() for t in range(5)]),
        "diversity": f.var(1).mean(),
        "covariance_corrected": pairs,
    }
    assert dict(row[list(expected)]) == pytest.approx(expected, rel=1e-4)
    assert all(len(train) == 60 > len(set(train)) for train, _, _ in drawn.splits)


def test_fresh_data_and_the_truth_recover_the_variance_of_least_squares():
    """A linear fit with p weights on n rows has no bias, and a variance of about σ²p/(n − p − 1)."""

    def draw(key, n_rows=40):
        rng = np.random.default_rng(jax.random.key_data(key).tolist())
        x = rng.normal(size=(n_rows, 3))
        return x, x[:, 0] + rng.normal(size=n_rows)

    recipe = ncjax.Recipe(member=ncjax.MLP(()), n_members=2, optimizer=optax.sgd(0.4), batch_size=None)
    options = {"test": draw(KEY, 3000), "trials": 30, "resample": draw, "truth": lambda x: x[:, 0]}
    row = experiment(recipe, None, None, [0], **options).iloc[0]
    assert abs(row.variance_corrected - 4 / 35) < 3 * row.variance_standard_error < 0.07
    assert abs(row.bias_corrected) < 3 * row.bias_standard_error < 0.02
    assert row.noise == pytest.approx(1, abs=0.08)
    assert row.error == pytest.approx(row.noise + row.bias + row.variance - row.diversity + row.remainder)
    assert abs(row.remainder) < 0.01


def test_a_grid_of_sizes_under_another_loss():
    recipe, test = replace(RECIPE, loss="logistic", combiner="median", patience=3), (TEST[0], TEST[1] > 0)
    options = {"test": test, "resample": "subsample", "validation": 0.2, "preprocess": StandardScaler()}
    table = experiment(recipe, y=Y > 0, grid={"n_members": [1, 3]}, **options)
    assert table[["n_members", "strength"]].to_numpy().tolist() == [[1, 0], [1, 0.9], [3, 0], [3, 0.9]]
    assert_allclose(table.error, table.bias + table.variance - table.diversity + table.remainder)
    assert (table.diversity > 1e-9).tolist() == [False, False, True, True]
    assert "covariance" not in table


def test_outputs_are_reduced_as_they_come(monkeypatch):
    monkeypatch.setattr(trials, "CHUNK_VALUES", 2**16)
    recipe, test = replace(RECIPE, n_members=40, epochs=1), regression(10_000)
    experiment(recipe, strengths=[0], test=test)  # the compiler's own memory is not the subject
    tracemalloc.start()
    experiment(recipe, strengths=[0], test=test)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 5 * 40 * 10_000 * 8 / 3


def test_diagnose_trains_our_recipes_and_estimators():
    found = ncjax.diagnose(RECIPE, *TEST, train=(X, Y), strength=0.9, trials=5)
    key = jax.random.key(np.random.default_rng(0).integers(2**31))
    row = ncjax.bias_variance_sweep(key, RECIPE, X, Y, [0.9], test=TEST, trials=5).to_frame().iloc[0]
    assert (found.decomposition.bias.mean(), found.covariance.covariance.mean()) == pytest.approx(
        (row.bias, row.covariance)
    )
    estimator = ncjax.NCRegressor(n_members=2, member=TANH_MLP, steps=100, strength=0.5, cv=2)
    found = ncjax.diagnose(estimator, *TEST, train=(X, Y), trials=3)
    assert (found.n_trials, found.n_members) == (3, 4)
    assert found.covariance.variance.mean() > 0
    assert found.decomposition.error.mean() < 0.3 * Y.var()
    with pytest.raises(ValueError, match="strength="):
        ncjax.diagnose(RECIPE, *TEST, train=(X, Y))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"trials": 1}, "single trial"),
        ({"resample": "jackknife"}, "resample must"),
        ({"test": (X[:, :2], Y)}, "shaped alike"),
        ({"truth": Y}, "truth must"),
        ({"grid": {"members": [2]}}, "Recipe's fields"),
        ({"recipe": replace(RECIPE, loss=ncjax.Loss(optax.huber_loss))}, "Bregman"),
    ],
)
def test_mistakes_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        experiment(**options)
