from dataclasses import replace

import jax
import numpy as np
import optax
import pytest
from flax import linen, nnx
from numpy.testing import assert_allclose, assert_array_equal

import ncjax
from tests.helpers import ADAM, KEY, regression

X, Y = regression(64)


class Nnx(nnx.Module):
    def __init__(self, rngs):
        self.hidden, self.norm = nnx.Linear(3, 8, rngs=rngs), nnx.BatchNorm(8, momentum=0.8, rngs=rngs)
        self.dropout, self.out = nnx.Dropout(0.2, rngs=rngs), nnx.Linear(8, 1, rngs=rngs)

    def __call__(self, x):
        return self.out(self.dropout(nnx.tanh(self.norm(self.hidden(x)))))


class Linen(linen.Module):
    @linen.compact
    def __call__(self, x, train):
        x = linen.tanh(linen.BatchNorm(use_running_average=not train, momentum=0.8)(linen.Dense(8)(x)))
        return linen.Dense(1)(linen.Dropout(0.2, deterministic=not train)(x))[:, 0]


NETWORKS = {"function": Nnx, "nnx instance": Nnx(nnx.Rngs(0)), "linen": Linen()}


@pytest.fixture(params=NETWORKS)
def recipe(request):
    return ncjax.Recipe(member=ncjax.from_flax(NETWORKS[request.param]), n_members=3, optimizer=ADAM, epochs=30)


def test_members_start_apart_and_drop_different_units_each_step(recipe):
    recipe = replace(
        recipe,
        optimizer=optax.GradientTransformation(lambda params: params, lambda g, *_: (optax.tree.zeros_like(g), g)),
    )
    state = ncjax.init(KEY, recipe, X, Y)
    f = ncjax.member_outputs(state, X)
    assert not np.allclose(f[0], f[1])
    # Twins that never move, with their gradients as the optimiser's state: those differ by dropout alone.
    state = replace(state, params=jax.tree.map(lambda leaf: leaf[np.zeros(3, int)], state.params))
    first = ncjax.step(recipe, state, X, Y, 0.0)
    one, two = (jax.tree.leaves(s.optimizer_state)[-1] for s in (first, ncjax.step(recipe, first, X, Y, 0.0)))
    assert not np.allclose(one[0], one[1])
    assert not np.allclose(one[0], two[0])


def test_it_learns_keeps_its_own_statistics_and_reloads(recipe, tmp_path):
    model = ncjax.fit(KEY, recipe, X + 2, Y, 0.5)
    means = jax.tree.leaves(model.member_state)[0]
    assert np.abs(means).max() > 0.5
    assert not np.allclose(means[0], means[1])
    predictions = ncjax.predict(model, X + 2)
    assert np.mean((predictions - Y) ** 2) < 0.15
    assert_allclose(ncjax.predict(model, X[:5] + 2), predictions[:5], atol=1e-5)
    ncjax.save(model, tmp_path / "model")
    assert_array_equal(ncjax.predict(ncjax.load(tmp_path / "model", member=recipe.member), X + 2), predictions)
    with pytest.raises(ValueError, match="member=from_flax"):
        ncjax.load(tmp_path / "model")
    with pytest.raises(ValueError, match="does not match"):
        ncjax.load(tmp_path / "model", member=ncjax.MLP())


def test_float32_statistics_train_in_float64(float64):
    recipe = ncjax.Recipe(member=ncjax.from_flax(Linen()), n_members=2)
    before = ncjax.init(KEY, recipe, X, Y)
    after = ncjax.step(recipe, before, X, Y, 0.5)
    assert jax.tree.map(jax.typeof, after.member_state) == jax.tree.map(jax.typeof, before.member_state)


def test_a_sweep_takes_the_general_engine():
    recipe = ncjax.Recipe(member=ncjax.from_flax(Nnx), n_members=2, optimizer=ADAM, epochs=40)
    result = ncjax.sweep(KEY, recipe, X, Y, [0, 0.5], folds=3)
    assert (result.engine, result.test_loss.mean() < 0.2) == ("vmap", True)
    with pytest.raises(ValueError, match="MLP members only"):
        ncjax.sweep(KEY, recipe, X, Y, [0], engine="lanes")


def test_mistakes_are_named():
    with pytest.raises(TypeError, match="from_flax"):
        ncjax.Recipe(member=Linen())
    with pytest.raises(ValueError, match=r"\(rows, 3\) outputs"):
        ncjax.fit(KEY, ncjax.Recipe(member=ncjax.from_flax(Nnx)), X, X, 0.0)
