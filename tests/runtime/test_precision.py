"""A GPU rounds the factors of a product to three digits, unless it is told not to."""

import re

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import ncjax
from ncjax.engines.predict import gate_weights
from ncjax.studies.diagnosis.members import _tally
from ncjax.theory.combiners import MEAN
from ncjax.theory.losses import SQUARED
from tests.helpers import KEY, regression

X, Y = regression(64)
X = np.float32(X).round()  # so that a column can be codes


def step(weights=None, **changes):
    recipe = ncjax.Recipe(n_members=2, **changes)
    return lambda x: ncjax.step(recipe, ncjax.init(KEY, recipe, X, Y), x, Y, 0.5, sample_weight=weights).params


WITH_PRODUCTS = {
    "MLP": step(),
    "TabularMLP": step(member=ncjax.TabularMLP(columns=((-1, 0, 1), 3, (0, 1)))),
    "BatchEnsemble": step(network=ncjax.BatchEnsemble((4,))),
    "Shared": step(network=ncjax.Shared(ncjax.MLP((4,)), ncjax.MLP(()))),
    "members' weights": lambda x: ncjax.train(
        KEY, ncjax.Recipe(n_members=3, epochs=1), x, Y, 0.5, sample_weight=x**2, engine="single"
    ),
    "features": lambda x: ncjax.fourier_features(KEY, x, n_members=2, n_features=3),
    "gate": lambda x: gate_weights({"kernel": x[:2], "bias": x[0, :2]}, x),
    "diagnosis": lambda x: _tally(SQUARED, MEAN, x.T, x[:, 0], None),
}


def precisions(function):
    return set(re.findall(r"dot_general .*precision = \[(\w+)", jax.jit(function).lower(X).as_text()))


@pytest.mark.slow_after(3)
@pytest.mark.parametrize("function", WITH_PRODUCTS.values(), ids=WITH_PRODUCTS)
def test_our_products_ask_for_every_digit_unless_the_user_has_chosen(function):
    with jax.default_matmul_precision(None):
        assert precisions(function) == {"HIGHEST"}
    with jax.default_matmul_precision("high"):
        assert precisions(function) == {"HIGH"}


def test_a_model_predicts_on_the_device_as_in_float64():
    x = np.random.default_rng(0).normal(size=(256, 64)).astype(np.float32)
    state = ncjax.init(KEY, ncjax.Recipe(member=ncjax.MLP((64,), "tanh")), x, x[:, 0])
    first, last = jax.tree.map(lambda leaf: np.asarray(leaf, float), state.params)
    expected = np.tanh(x @ first["kernel"] + first["bias"][:, None]) @ last["kernel"] + last["bias"][:, None]
    with jax.default_matmul_precision(None):
        assert_allclose(jax.jit(ncjax.member_outputs)(state, x), expected[..., 0], atol=5e-6)
