"""The members' disagreement on unlabelled rows, and its gradient."""

import jax
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit, softmax

import ncjax
from ncjax.theory.losses import LOSSES, SQUARED
from ncjax.theory.unlabelled import unlabelled_gradient

F = np.random.default_rng(0).normal(size=(3, 5, 2))
OWN = ncjax.Loss(optax.huber_loss, inverse_link=jax.nn.softplus, gradient_scale=0.25)
PREDICTIONS = {
    "squared": lambda f: f,
    "absolute": lambda f: f,
    "cross_entropy": lambda f: softmax(f, -1),
    "logistic": expit,
    "exponential": lambda f: expit(2 * f),
    "poisson": np.exp,
    "gaussian": lambda f: f[..., :1],
    "brier": lambda f: f,
    "own": lambda f: np.log1p(np.exp(f)),
}


def test_a_worked_value():
    f = np.array([[0.2], [0.5], [1.1]])  # the mean is 0.6
    assert_allclose(unlabelled_gradient(f, 0.5, SQUARED), [[0.2], [0.05], [-0.25]], rtol=1e-6)


@pytest.mark.parametrize("name", [name for name in LOSSES if name != "zero_one"] + ["own"])
def test_the_hand_gradient_is_that_of_the_variance_of_the_predictions(name, float64):
    loss = LOSSES.get(name, OWN)
    slopes = np.zeros_like(F)
    for index in np.ndindex(F.shape):
        nudge = np.zeros_like(F)
        nudge[index] = 1e-6
        slopes[index] = (PREDICTIONS[name](F + nudge).var(0) - PREDICTIONS[name](F - nudge).var(0)).sum() / 2e-6
    assert_allclose(unlabelled_gradient(F, -0.3, loss), 3 * 0.3 * loss.gradient_scale * slopes, atol=1e-8)


def test_members_are_parted_up_to_a_variance_of_1_and_drawn_back_beyond_it():
    f = np.array([[[-0.9, -2.0]], [[0.9, 2.0]]])
    assert_allclose(unlabelled_gradient(f, 0.5, SQUARED), [[[0.45, -1]], [[-0.45, 1]]], rtol=1e-6)
