"""Each loss and combiner, from training to a saved file and its diagnosis."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

import ncjax
from tests.helpers import ADAM, KERNEL_ADAM, KEY, SIGMOID_MLP, TANH_MLP, regression

X, Y = regression(120)
SOFT = special.softmax(3 * X, 1)
RECIPE = ncjax.Recipe(member=TANH_MLP, n_members=3, optimizer=ADAM, epochs=40)
ON_THE_KERNEL = replace(RECIPE, optimizer=KERNEL_ADAM)
CASES = {  # the loss, the combiner, the targets, and how far predictions are from the truth
    "absolute": ("absolute", "centroid", Y, lambda p: abs(p - Y).mean()),
    "median": ("squared", "median", Y, lambda p: abs(p - Y).mean()),
    "logistic": ("logistic", "probabilities", Y > 0, lambda p: abs(p - (Y > 0)).mean()),
    "exponential": ("exponential", "centroid", np.sign(Y), lambda p: abs(p - (Y > 0)).mean()),
    "gaussian": ("gaussian", "centroid", Y, lambda p: abs(p[:, 0] - Y).mean() + p[:, 1].mean()),
    "soft": ("cross_entropy", "probabilities", SOFT, lambda p: abs(p - SOFT).sum(1).mean()),
}


@pytest.mark.slow_after(1)
@pytest.mark.parametrize("case", CASES)
def test_one_combiner_serves_the_history_the_sweep_the_file_and_the_diagnosis(case, tmp_path):
    loss, combiner, y, distance = CASES[case]
    recipe, y = replace(RECIPE, loss=loss, combiner=combiner, patience=40), np.asarray(y, np.float32)

    def error(model, rows=slice(None)):
        f = ncjax.member_outputs(model, X[rows])
        return float(ncjax.joint_loss(f, y[rows], 1.0, loss=loss, combiner=combiner).mean())

    ncjax.save(ncjax.fit(KEY, recipe, X, y, 0.5, validation=(X, y)), tmp_path / "m")
    model = ncjax.load(tmp_path / "m")
    assert distance(np.asarray(ncjax.predict(model, X))) < 0.16
    assert model.history.validation_ensemble_error.min() == pytest.approx(error(model), abs=1e-5)
    assert ncjax.diagnose(model, X, y).decomposition.ensemble_error.mean() == pytest.approx(error(model), abs=1e-5)
    result = ncjax.sweep(KEY, recipe, X, y, [0.5], folds=2, validation=0.2, keep_models=True, engine="lanes")
    assert result.test_loss[0, 1, 0] == pytest.approx(error(result.models[0, 1, 0], result.splits[1].test), abs=1e-4)
    assert (result.error_rate is not None and result.error_rate.max() < 0.2) == (
        case in ("logistic", "exponential", "soft")
    )


def test_a_median_moves_only_the_middle_member_at_strength_1():
    recipe = replace(RECIPE, combiner="median")
    state = ncjax.init(KEY, recipe, X, Y)
    moved = ncjax.step(recipe, state, X[:1], Y[:1], 1.0).params[1]["bias"] != state.params[1]["bias"]
    assert_array_equal(moved.ravel(), np.argsort(np.argsort(ncjax.member_outputs(state, X[:1]).ravel())) == 1)


def test_votes_are_shares_and_need_classes():
    model = ncjax.fit(KEY, replace(ON_THE_KERNEL, loss="cross_entropy"), X, SOFT.argmax(1), 0.9)
    model, labels = replace(model, weights=np.array([0.6, 0.3, 0.1])), SOFT.argmax(1)
    expected = np.tensordot(model.weights, np.eye(3)[ncjax.member_outputs(model, X).argmax(-1)], 1)
    assert_allclose(ncjax.predict(model, X, combiner="vote"), expected, atol=1e-6)
    found = ncjax.diagnose(model, X, labels, combiner="vote").decomposition
    assert_array_equal(found.ensemble_error, expected.argmax(1) != labels)
    state = ncjax.init(KEY, replace(RECIPE, member=SIGMOID_MLP), X, Y > 0)
    assert_allclose(ncjax.predict(state, X, combiner="vote"), (ncjax.member_outputs(state, X) > 0.5).mean(0), atol=1e-6)
    with pytest.raises(ValueError, match="use combiner='median'"):
        ncjax.predict(ncjax.init(KEY, RECIPE, X, Y), X, combiner="vote")


def test_selected_members_keep_their_outputs_and_their_share():
    model = replace(ncjax.fit(KEY, ON_THE_KERNEL, X, Y, 0.5), weights=np.array([0.6, 0.3, 0.1]))
    f = ncjax.member_outputs(model, X)
    assert_allclose(ncjax.predict(ncjax.select_members(model, [2, 1]), X), 0.25 * f[2] + 0.75 * f[1], atol=1e-6)
    assert_allclose(ncjax.predict(ncjax.select_members(model, [False, True, False]), X), f[1], atol=1e-6)
    for indices in ([], [3], [0.5], [True, False]):
        with pytest.raises(ValueError, match="members 0 to 2"):
            ncjax.select_members(model, indices)
    for indices in ([0, 1, 1], np.ones(3, np.uint8), [1.0, 0.0, 0.0]):
        with pytest.raises(ValueError, match=r"mask or positions.*bool.*int\) - 3"):
            ncjax.select_members(model, indices)
    assert_allclose(
        ncjax.member_outputs(ncjax.select_members(model, np.array([0, 1, 1]) - 3), X), f[np.array([0, 1, 1])], atol=1e-6
    )


@pytest.mark.parametrize(
    ("loss", "y", "message"),
    [
        ("logistic", np.sign(Y), "labels 0 and 1"),
        ("exponential", Y, "labels −1 and"),
        ("cross_entropy", SOFT * (1 + (np.arange(120) == 7))[:, None], "sum to 1.*row 7"),
    ],
)
def test_bad_targets_are_named(loss, y, message):
    with pytest.raises(ValueError, match=message):
        ncjax.fit(KEY, replace(RECIPE, loss=loss), X, y, 0.5)
