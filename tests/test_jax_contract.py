"""What JAX's users expect of any pure function, over all of ours."""

from dataclasses import dataclass, replace

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose

import ncjax
from ncjax.networks.mlp import as_layers
from ncjax.theory.losses import resolve_loss
from tests.helpers import ADAM, KEY, SGD, TANH_MLP, assert_trees_close, regression

X, Y = (array.astype(np.float32) for array in regression())
NATIVE = ncjax.Recipe(member=TANH_MLP, n_members=3, optimizer=ncjax.sgd(0.1), epochs=2, batch_size=16)
IN_JAX = replace(NATIVE, optimizer=ADAM, strength_schedule=optax.cosine_decay_schedule(1, 9))
STOPPING = replace(NATIVE, loss="cross_entropy", n_outputs=2, patience=1, resample="bootstrap", optimizer=SGD)
WITH_PRIORS = replace(NATIVE, prior=2.0)


MODEL = ncjax.Model(
    member=TANH_MLP,
    loss=resolve_loss("squared"),
    input_shape=(3,),
    output_shape=(),
    params=as_layers(np.random.default_rng(0).normal(size=(3, 21)).astype(np.float32), (3, 4, 1)),
    member_state=(),
)


def labels(y):
    return (y > 0).astype(np.int32)


def theory(x, y):
    """Every pure function of outputs and targets, with the columns of x as three members."""
    f, trials, logits = x.T, jnp.stack([x.T, x.T[::-1]]), jnp.stack([x.T, -x.T], -1)
    rules = [
        getattr(ncjax, f"{rule}_{part}")
        for rule in ("liu", "full", "target", "midpoint")
        for part in ("loss", "gradient")
    ]
    return (
        [function(f, y, 0.5) for function in (*rules, ncjax.joint_loss)],
        ncjax.autodiff_gradient(ncjax.liu_loss, f, y, 0.5),
        ncjax.liu_gradient(f, y, 0.5, member_weights=abs(f)),
        ncjax.joint_loss(logits, labels(y), 0.5, loss="cross_entropy"),
        [function(f, y) for function in (ncjax.ambiguity_decomposition, ncjax.pairwise_decomposition)],
        ncjax.gradient_components(f, y),
        [function(trials, y) for function in (ncjax.bias_variance_covariance, ncjax.bias_variance_diversity)],
        ncjax.ambiguity(f),
        ncjax.combine(f),
        ncjax.combine(logits, loss="cross_entropy", combiner="vote"),
        ncjax.joint_log_loss(logits, labels(y)) / 40,
        ncjax.uncertainty(logits, loss="cross_entropy"),
        ncjax.good_bad_diversity(labels(f), labels(y), loss="zero_one"),
    )


def predictions(x, y):
    return ncjax.predict(MODEL, x), ncjax.member_outputs(MODEL, x), ncjax.predict(MODEL, x, combiner="median")


PURE = {
    "theory": theory,
    "step": lambda x, y: ncjax.step(NATIVE, ncjax.init(KEY, NATIVE, x, y), x, y, 0.5),
    "train on the kernel": lambda x, y: ncjax.train(KEY, NATIVE, x, y, 0.5),
    "train in JAX": lambda x, y: ncjax.train(KEY, IN_JAX, x, y, 0.5),
    "train with patience": lambda x, y: ncjax.train(KEY, STOPPING, x, labels(y), 0.5, validation=(x, labels(y))),
    "train with priors": lambda x, y: ncjax.train(KEY, WITH_PRIORS, x, y, 0.5),
    "predict": predictions,
}
each_function = pytest.mark.parametrize("function", PURE.values(), ids=PURE)


@pytest.mark.slow_after(3)
@each_function
def test_under_shard_map(function):
    def on_a_device(x, y):
        return jax.tree.map(lambda leaf: jnp.asarray(leaf)[None], function(x, y))

    mesh = jax.sharding.Mesh(jax.devices()[:1], "rows")
    found = jax.jit(jax.shard_map(on_a_device, mesh=mesh, in_specs=jax.P("rows"), out_specs=jax.P("rows")))(X, Y)
    assert_trees_close(jax.tree.map(lambda leaf: leaf[0], jax.device_get(found)), function(X, Y))


@pytest.mark.slow_after(3)
@each_function
def test_with_strict_promotion(function):
    with jax.numpy_dtype_promotion("strict"):
        found = jax.jit(function)(X, Y)
    assert_trees_close(found, function(X, Y))


@pytest.mark.parametrize("name", ["step", "train on the kernel", "predict"])
def test_bfloat16_rows_are_widened_to_float32(name):
    x, y = X.astype(jnp.bfloat16), Y.astype(jnp.bfloat16)
    expected = PURE[name](x.astype(np.float32), y.astype(np.float32))
    for function in (PURE[name], jax.jit(PURE[name])):
        assert_trees_close(function(x, y), expected)


@pytest.mark.parametrize("name", ["theory", "predict"])
def test_exported_for_any_number_of_rows(name):
    (rows,) = jax.export.symbolic_shape("rows")
    like = jax.ShapeDtypeStruct((rows, 3), np.float32), jax.ShapeDtypeStruct((rows,), np.float32)
    exported = jax.export.export(jax.jit(lambda x, y: jax.tree.leaves(PURE[name](x, y))))(*like)
    assert_trees_close(exported.call(X, Y), PURE[name](X, Y))


@dataclass(frozen=True)
class AtEachPosition:
    """A linear member for sequences. With `swapped`, it mistakes the order of its axes."""

    swapped: bool = False

    def init(self, key, x, n_outputs):
        return jax.random.normal(key, (x.shape[-1], n_outputs)), ()

    def apply(self, params, state, x, *, key, train):
        return (x @ params).swapaxes(1, 2) if self.swapped else x @ params, state


SEQUENCES = {
    "squared": np.stack([Y, -Y], 1).reshape(10, 4, 2),
    "cross_entropy": np.digitize(Y, [-0.5, 0.5]).reshape(10, 4),
}


@pytest.mark.slow_after(1)
@pytest.mark.parametrize("loss", SEQUENCES)
def test_a_row_with_a_sequence_axis_trains_as_its_positions_would(loss, tmp_path):
    """A row's gradient is the sum of its positions', so four rows of one position need four times the rate."""
    x, y = X.reshape(10, 4, 3), SEQUENCES[loss]
    recipe = replace(NATIVE, member=AtEachPosition(), loss=loss, batch_size=None, epochs=1)
    flat = ncjax.train(KEY, replace(recipe, optimizer=ncjax.sgd(0.4)), X, y.reshape(40, *y.shape[2:]), 0.5)
    model = ncjax.train(KEY, recipe, x, y, 0.5)
    assert_trees_close(model, flat)
    assert_trees_close(ncjax.step(recipe, ncjax.init(KEY, recipe, x, y), x, y, 0.5).params, flat.params)
    if loss == "cross_entropy":  # whose rows would otherwise each have a class, by which to stratify
        assert np.isfinite(ncjax.sweep(KEY, recipe, x, y, [0.5], folds=2).test_loss).all()
    ncjax.save(model, tmp_path / "model")
    found = ncjax.predict(ncjax.load(tmp_path / "model", member=recipe.member), x)
    assert_allclose(found, ncjax.predict(flat, X).reshape(10, 4, -1), atol=1e-5)
    with pytest.raises(ValueError, match=r"give \(rows, 4, [23]\) outputs"):
        ncjax.train(KEY, replace(recipe, member=AtEachPosition(swapped=True)), x, y, 0.5)
