from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special

from ncjax.tabular.estimators import blend
from ncjax.tabular.estimators.kinds import CAUTIOUS
from ncjax.tabular.estimators.targets import CLASSES, REGRESSION, Targets, class_targets

RNG = np.random.default_rng(0)
Y = RNG.normal(size=(4000, 1))


def held(outputs, targets=Y):
    outputs, n_rows = np.array(outputs), len(targets)
    sample = np.arange(0, n_rows, 3)
    members = np.stack([outputs[:, sample] - 2, outputs[:, sample] + 2], 2)
    own = Targets(REGRESSION["squared"], targets, 1, np.array([[0.0], [1.0]]))
    targets = class_targets(targets) if targets.ndim == 1 else own
    return blend.OutOfFold(outputs, targets, np.ones(n_rows), np.arange(n_rows) % 2, sample, members)


def test_independent_errors_get_shares_by_their_precision_and_a_useless_setting_none():
    outputs = [Y + 1e9 + size * RNG.normal(size=Y.shape) for size in (1, 2, 50)]
    assert_allclose(blend.fit_blend(held(outputs, Y + 1e9)).coefficients, [0.8, 0.2, 0], atol=0.02)


def test_overconfident_and_shifted_logits_are_brought_back():
    logits = np.hstack([Y, -Y])
    labels = (RNG.random(len(Y)) < special.softmax(logits, 1)[:, 1]).astype(int)
    found = blend.fit_blend(held([2 * logits + [0, 1]], labels))
    assert_allclose(found.coefficients, [0.5], atol=0.04)
    assert_allclose(np.diff(found.offset), -0.5, atol=0.1)


def test_no_row_is_scored_by_its_own_choice():
    is_odd = np.arange(len(Y))[:, None] % 2
    each_right_on_one_part = held([Y + is_odd, Y - 1 + is_odd])
    assert_allclose(abs(blend.fit_blend(each_right_on_one_part).cross_fitted.outputs[0] - Y), 1, atol=0.01)


def test_the_path_has_a_row_for_each_strength():
    path = blend.strength_path(
        held([Y + 2, Y + 3, Y - 1]), [replace(CAUTIOUS, strength=own) for own in (0.9, 0, 0.9)], np.array([0.3, 0, 0.7])
    )
    assert_allclose(path[["member_loss", "ambiguity"]], [[13, 4], [4, 4]], atol=1e-4)
    assert_allclose(path[["strength", "loss", "gain", "share"]], [[0, 9, 0, 0], [0.9, 0, 9, 1]], atol=1e-4)


@pytest.mark.parametrize(
    ("objective", "first_row"),
    [
        (REGRESSION["squared"], (0.3**2 + 3**2) / 2),
        (REGRESSION["absolute"], (0.3 + 3) / 2),
        (REGRESSION["poisson"], (np.exp(0.3) + np.exp(-1) + 2 * np.log(2)) / 2),
        (CLASSES, np.log(1 + np.exp(1.3))),
    ],
)
def test_objectives_match_worked_values_and_finite_differences_and_compile_nothing(objective, first_row, compilations):
    f, step = np.array([[0.3, -1.0], [2.5, 0.1]]), np.array([1e-6, 0])
    d = np.array([1, 0]) if objective is CLASSES else np.array([[0.0, 2.0], [1.0, 3.0]])
    assert objective.value(f, d)[0] == pytest.approx(first_row)
    slope = (objective.value(f + step, d) - objective.value(f - step, d)) / 2e-6
    assert_allclose(objective.gradient(f, d)[:, 0], slope, rtol=1e-5)
    assert not compilations


def test_no_row_is_scored_by_its_own_shift():
    labels = 1 * ((np.arange(len(Y)) % 2 == 1) & (np.arange(len(Y)) < 40))  # the 20 events are all in the odd part
    found = blend.fit_blend(held([np.zeros((len(Y), 2))], labels))
    chance = special.softmax(found.cross_fitted.outputs[0], 1)[:2, 1]
    assert_allclose(chance, [20 / 2000, 0.5 / 2000], rtol=0.1)
    assert special.softmax(found.offset)[1] == pytest.approx(20 / 4000, rel=0.05)
