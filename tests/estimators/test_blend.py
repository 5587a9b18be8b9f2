import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special

import ncjax
from ncjax.estimators import blend, objectives

RNG = np.random.default_rng(0)
Y = RNG.normal(size=(4000, 1))


def held(outputs, targets=Y):
    outputs, n_rows = np.array(outputs), len(targets)
    sample = np.arange(0, n_rows, 3)
    members = np.stack([outputs[:, sample] - 2, outputs[:, sample] + 2], 2)
    return blend.OutOfFold(outputs, targets, np.ones(n_rows), np.arange(n_rows) % 2, sample, members)


def test_independent_errors_get_shares_by_their_precision_and_a_useless_setting_none():
    outputs = [Y + 1e9 + size * RNG.normal(size=Y.shape) for size in (1, 2, 50)]
    assert_allclose(blend.choose(objectives.SQUARED, held(outputs, Y + 1e9)), [0.8, 0.2, 0], atol=0.02)


def test_overconfident_logits_are_scaled_back():
    logits = np.hstack([Y, -Y])
    labels = (RNG.random(len(Y)) < special.softmax(logits, 1)[:, 1]).astype(int)
    assert_allclose(blend.choose(objectives.CROSS_ENTROPY, held([2 * logits], labels), (0.25, 2)), [0.5], atol=0.04)


def test_no_row_is_scored_by_its_own_choice():
    is_odd = np.arange(len(Y))[:, None] % 2
    each_right_on_one_part = held([Y + is_odd, Y - 1 + is_odd])
    assert_allclose(abs(blend.cross_fitted(objectives.SQUARED, each_right_on_one_part).outputs[0] - Y), 1, atol=0.01)


def test_the_path_has_a_row_for_each_strength():
    path = blend.strength_path(
        objectives.SQUARED, held([Y + 2, Y + 3, Y - 1]), np.array([0.9, 0, 0.9]), np.array([0.3, 0, 0.7])
    )
    assert_allclose(path[["member_loss", "ambiguity"]], [[13, 4], [4, 4]], atol=1e-4)
    assert_allclose(path[["strength", "loss", "gain", "share"]], [[0, 9, 0, 0], [0.9, 0, 9, 1]], atol=1e-4)


@pytest.mark.parametrize(
    "objective", [objectives.SQUARED, objectives.ABSOLUTE, objectives.POISSON, objectives.CROSS_ENTROPY]
)
def test_objectives_match_the_librarys_losses_and_finite_differences(objective):
    f, step = np.array([[0.3, -1.0], [2.5, 0.1]]), np.array([1e-6, 0])
    d = np.array([1, 0]) if objective is objectives.CROSS_ENTROPY else np.array([[0.0, 2.0], [1.0, 3.0]])
    expected = ncjax.ambiguity_decomposition(f[None], d, loss=objective.name).ensemble_error
    assert_allclose(objective.value(f, d), np.reshape(expected, (2, -1)).mean(1), rtol=1e-5)
    slope = (objective.value(f + step, d) - objective.value(f - step, d)) / 2e-6
    assert_allclose(objective.gradient(f, d)[:, 0], slope, rtol=1e-5)
