"""Heads on a trunk that was trained before, and is frozen."""

from dataclasses import replace

import jax
import numpy as np
import optax
import pytest
from flax import linen, nnx
from numpy.testing import assert_allclose

import ncjax
from tests.helpers import KEY, assert_trees_close, regression

X, Y = regression(32)
DECAYING = optax.adamw(0.02, weight_decay=0.5)


class Linen(linen.Module):
    @linen.compact
    def __call__(self, x, train):
        x = linen.BatchNorm(use_running_average=not train, momentum=0.5)(linen.Dense(7)(x))
        return linen.Dropout(0.5, deterministic=not train)(linen.tanh(x))


def linen_trunk():
    """A trunk with batch statistics that have moved, its weights and statistics, and its features in evaluation."""
    variables = Linen().init(KEY, X, False)
    variables |= Linen().apply(variables, X + 2, True, rngs=KEY, mutable="batch_stats")[1]
    return Linen().bind(variables), (variables["params"], variables["batch_stats"]), Linen().apply(variables, X, False)


def nnx_trunk():
    rngs = nnx.Rngs(0)
    trunk = nnx.Sequential(nnx.Linear(3, 7, rngs=rngs), nnx.BatchNorm(7, rngs=rngs), nnx.Dropout(0.5, rngs=rngs))
    trunk(X + 2)
    (judged := nnx.clone(trunk)).eval()
    return trunk, (nnx.state(trunk, nnx.Param), nnx.state(trunk, nnx.BatchStat)), judged(X)


def recipe_for(trunk, frozen=True):
    network = ncjax.Shared(ncjax.from_flax(trunk), ncjax.MLP(()), frozen=frozen)
    return ncjax.Recipe(network=network, n_members=3, optimizer=DECAYING, epochs=3, batch_size=16)


@pytest.mark.slow_after(1)
@pytest.mark.parametrize("make", [linen_trunk, nnx_trunk])
def test_it_keeps_its_bits_under_weight_decay_and_the_heads_see_its_features_without_dropout(make):
    trunk, arrays, features = make()
    recipe = recipe_for(trunk)
    model = ncjax.fit(KEY, recipe, X, Y, 0.5)
    assert_trees_close((model.shared_params, model.shared_state), arrays, atol=0)
    alone = ncjax.fit(KEY, replace(recipe, network=None, member=ncjax.MLP(())), features, Y, 0.5, engine="single")
    assert_trees_close(model.params, alone.params)


def test_it_has_no_backward_pass_and_no_optimiser_state():
    def count_products(frozen):
        recipe = recipe_for(linen_trunk()[0], frozen)
        state = ncjax.init(KEY, recipe, X, Y)
        assert (state.shared_optimizer_state is None) == frozen
        return str(jax.make_jaxpr(lambda state: ncjax.step(recipe, state, X, Y, 0.5))(state)).count("dot_general")

    # The trunk's and the heads' forward, and the heads' gradient. Then one back to the features, and the trunk's own.
    assert (count_products(True), count_products(False)) == (3, 5)


def test_a_gradient_by_the_features_still_passes_through_it():
    (trunk, _, _), row = linen_trunk(), X[:1].astype(np.float32)
    frozen = ncjax.init(KEY, recipe_for(trunk), X, Y)
    slope = jax.jit(jax.grad(lambda x, state: ncjax.predict(state, x).sum()))
    assert_allclose(slope(row, frozen), slope(row, replace(frozen, network=replace(frozen.network, frozen=False))))


def test_it_is_saved_and_thawed_and_never_mistaken_for_a_trunk_that_trains(tmp_path):
    frozen = ncjax.Recipe(network=ncjax.Shared(ncjax.MLP((4,)), ncjax.MLP(()), frozen=True), n_members=2, epochs=2)
    thawed = replace(frozen, network=replace(frozen.network, frozen=False))
    ncjax.save(ncjax.fit(KEY, frozen, X, Y, 0.5, checkpoint=tmp_path / "run"), tmp_path / "model")
    model = ncjax.load(tmp_path / "model")
    assert model.network == frozen.network
    tuned = ncjax.fit(KEY, thawed, X, Y, 0.5, init=model)
    assert (
        0 < abs(tuned.shared_params[0]["kernel"] - model.shared_params[0]["kernel"]).max() < 0.03
    )  # two steps of 0.01
    with pytest.raises(ValueError, match="differs in frozen"):
        ncjax.fit(KEY, thawed, X, Y, 0.5, checkpoint=tmp_path / "run")
    with pytest.raises(ValueError, match="stays frozen, or not"):
        ncjax.step(frozen, ncjax.init(KEY, thawed, X, Y), X, Y, 0.5)
    with pytest.raises(TypeError, match="True or False"):
        replace(frozen.network, frozen="no")
