import functools
import subprocess
import sys
from dataclasses import replace

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import ncjax
from tests.helpers import KEY, SGD, regression

X, Y = (array.astype(np.float32) for array in regression(37))
RECIPE = ncjax.Recipe(n_members=3, optimizer=SGD, epochs=4, batch_size=None)
MLP = functools.partial(eqx.nn.MLP, 3, "scalar", 5, 1)


class Net(eqx.Module):
    """It has state, noise, an array that is not trained, and a draw that no array of its holds."""

    norm: eqx.nn.BatchNorm
    dropout: eqx.nn.Dropout
    out: eqx.nn.Linear
    order: jax.Array
    hidden: eqx.nn.Lambda

    def __init__(self, key, mode="batch"):
        keys = jax.random.split(key, 3)
        self.norm = eqx.nn.BatchNorm(3, axis_name="rows", momentum=0.5, mode=mode)
        self.dropout = eqx.nn.Dropout(0.3)
        self.out = eqx.nn.Linear(3, 1, key=keys[0])
        self.order = jax.random.permutation(keys[1], 3)
        shift = jax.random.normal(keys[2])
        self.hidden = eqx.nn.Lambda(lambda x: jnp.tanh(x + shift))

    def __call__(self, x, state, *, key=None, inference=None):
        x, state = self.norm(x, state, inference=inference)
        return self.out(self.dropout(self.hidden(x[self.order]), key=key)), state


def fit(build, strength=0.5, **changes):
    return ncjax.fit(KEY, replace(RECIPE, member=ncjax.from_equinox(build), **changes), X, Y, strength)


def test_at_strength_0_a_member_trains_as_in_equinoxs_own_loop():
    start = ncjax.init(KEY, replace(RECIPE, member=ncjax.from_equinox(MLP)), X, Y)
    module = ncjax.member_module(start, 1)
    gradient = eqx.filter_jit(eqx.filter_grad(lambda module: jnp.mean((jax.vmap(module)(X) - Y) ** 2) / 2))
    for _ in range(4):
        module = eqx.apply_updates(module, jax.tree.map(lambda g: -0.1 * g, gradient(module)))
    f = ncjax.member_outputs(fit(MLP, 0.0), X)
    assert_allclose(f[1], jax.vmap(module)(X), atol=1e-5)
    assert f.std(0).min() > 0


@pytest.mark.slow_after(1)
@pytest.mark.parametrize("build", [Net, eqx.nn.make_with_state(Net)], ids=["a module", "with its state"])
def test_a_stateful_module_trains_saves_and_comes_back(build, tmp_path):
    model = fit(build, epochs=30)
    f = ncjax.member_outputs(model, X)
    assert_allclose(ncjax.member_outputs(model, X[:1]), f[:, :1], atol=1e-6)
    module, state = ncjax.member_module(model, 2)
    assert_allclose(jax.vmap(lambda row: module(row, state)[0][0])(X), f[2], atol=1e-5)
    assert_allclose(state.get(module.norm.batch_state_index), (X.mean(0), X.var(0)), atol=1e-5)
    assert_allclose(
        ncjax.diagnose(model, X, Y).decomposition.ensemble_error.mean(), np.mean((f.mean(0) - Y) ** 2), rtol=1e-4
    )
    ncjax.save(model, tmp_path / "model")
    assert_array_equal(ncjax.member_outputs(ncjax.load(tmp_path / "model", member=ncjax.from_equinox(build)), X), f)


def test_dropout_differs_by_row_in_training_and_is_off_in_prediction():
    member = ncjax.from_equinox(lambda k: eqx.nn.Sequential([eqx.nn.Linear(3, 64, key=k), eqx.nn.Dropout(0.5)]))
    same_rows = np.ones((2, 3), np.float32)
    arrays = member.init(KEY, same_rows, 64)
    training, predicting = (member.apply(*arrays, same_rows, key=KEY, train=train)[0] for train in (True, False))
    assert 0.2 < np.mean((training[0] == 0) != (training[1] == 0)) < 0.8
    assert predicting.all()


class Switched(eqx.Module):
    out: eqx.nn.Linear
    dropout: eqx.nn.Dropout
    default: bool = eqx.field(static=True)

    @eqx.filter_jit
    def __call__(self, x, noisy=None, key=None):
        return self.out(self.dropout(x, key=key, inference=not (self.default if noisy is None else noisy)))


def test_a_flag_that_we_do_not_know_is_asked_for_and_then_set():
    def start(default, **options):
        member = ncjax.from_equinox(
            lambda key: Switched(eqx.nn.Linear(3, 1, key=key), eqx.nn.Dropout(), default), **options
        )
        return ncjax.init(KEY, replace(RECIPE, member=member), X, Y)

    with pytest.raises(ValueError, match=r"random in prediction.*train_flag"):
        start(True)
    with pytest.warns(UserWarning, match="dropout is off in training"):
        start(False)
    with pytest.raises(ValueError, match="'noise' is no argument"):
        start(True, train_flag="noise")
    assert_array_equal(*(ncjax.predict(start(default, train_flag="noisy"), X) for default in (True, False)))


class Normed(eqx.Module):
    norm: eqx.nn.BatchNorm | None
    default: bool = eqx.field(static=True, default=True)

    def __call__(self, x, state, moves=None):
        if self.norm is not None:
            x, state = self.norm(x, state, inference=not (self.default if moves is None else moves))
        return x.sum(), state


def test_batch_statistics_must_move_in_training_alone():
    def start(default, **options):
        member = ncjax.from_equinox(lambda key: Normed(eqx.nn.BatchNorm(3, "rows", mode="batch"), default), **options)
        return ncjax.init(KEY, replace(RECIPE, member=member), X, Y)

    with pytest.raises(ValueError, match=r"depends on the rest of its batch.*train_flag"):
        start(True)
    with pytest.warns(UserWarning, match="stand still in training"):
        start(False)
    assert_allclose(ncjax.predict(start(True, train_flag="moves"), X[:1]), X[0].sum(), rtol=1e-4)


def test_a_module_that_asks_for_its_state_gets_even_an_empty_one():
    class Plain(Normed):
        slopes: jax.Array = eqx.field(default_factory=lambda: jnp.ones(3))

    state = ncjax.init(KEY, replace(RECIPE, member=ncjax.from_equinox(lambda key: Plain(None))), X, Y)
    assert_allclose(ncjax.predict(state, X), X.sum(1), atol=1e-6)


@pytest.mark.slow_after(1)
@pytest.mark.parametrize(
    ("layers", "x"),
    [
        (lambda key: [eqx.nn.Lambda(jnp.squeeze), eqx.nn.Embedding(5, 1, key=key)], np.arange(37)[:, None] % 5),
        (lambda key: [eqx.nn.Conv1d(1, 1, 3, key=key), eqx.nn.Lambda(jnp.ravel)], X[:, None].astype(float)),
    ],
    ids=["integers", "float64"],
)
def test_a_layer_that_takes_one_type_of_rows_is_loaded(layers, x, float64, tmp_path):
    member = ncjax.from_equinox(lambda key: eqx.nn.Sequential(layers(key)))
    model = ncjax.fit(KEY, replace(RECIPE, member=member, epochs=1), x, Y, 0.5)
    ncjax.save(model, tmp_path / "model")
    assert_array_equal(ncjax.predict(ncjax.load(tmp_path / "model", member=member), x), ncjax.predict(model, x))


def test_a_part_that_was_built_in_inference_mode_stays_so():
    with pytest.warns(UserWarning, match="trains in inference mode"):
        model = fit(lambda key: eqx.nn.inference_mode(Net(key)))
    module, state = ncjax.member_module(model, 0)
    assert_array_equal(state.get(module.norm.batch_state_index), [[0] * 3, [1] * 3])


@pytest.mark.slow_after(1)
@pytest.mark.parametrize("wrap", [eqx.filter_jit, eqx.filter_checkpoint, eqx.Partial])
def test_a_wrapped_module_that_takes_no_key_is_given_none(wrap):
    class Line(eqx.Module):
        slopes: jax.Array

        def __call__(self, x):
            return x @ self.slopes

    def build(key):
        return Line(jax.random.normal(key, (3,)))

    assert_allclose(ncjax.predict(fit(lambda key: wrap(build(key))), X), ncjax.predict(fit(build), X), atol=1e-5)


def test_a_prior_with_a_batch_norm_that_has_seen_no_batch_leaves_its_inputs_as_they_are():
    def prior_outputs(mode):
        state = ncjax.init(KEY, replace(RECIPE, member=ncjax.from_equinox(lambda key: Net(key, mode)), prior=1.0), X, Y)
        return ncjax.member_outputs(state, X)

    assert_allclose(prior_outputs("ema"), prior_outputs("batch"), atol=1e-6)


def test_a_trained_module_keeps_its_weights_as_a_trunk_and_members_sweep():
    trunk = eqx.nn.Linear(3, 4, key=KEY)
    heads = ncjax.from_equinox(lambda key: eqx.nn.Linear(4, 1, key=key))
    recipe = replace(RECIPE, network=ncjax.Shared(ncjax.from_equinox(lambda key: trunk), heads, frozen=True))
    result = ncjax.sweep(KEY, recipe, X, Y, [0, 0.9], folds=2, keep_models=True)
    assert_array_equal(result.models[1, 0, 0].shared_params["weight"], trunk.weight)
    assert (result.ambiguity[1] > result.ambiguity[0]).all()


def test_what_is_no_builder_of_a_module_is_refused_with_the_remedy():
    module = MLP(key=KEY)
    with pytest.raises(TypeError, match="lambda key: network"):
        ncjax.from_equinox(module)
    with pytest.raises(TypeError, match=r"from_equinox\(lambda key: MLP"):
        ncjax.Recipe(member=module)
    with pytest.raises(TypeError, match=r"must return a callable eqx\.Module"):
        fit(lambda key: 3)
    with pytest.raises(ValueError, match=r"lambda key: \(module, state\)"):
        fit(lambda key: eqx.nn.make_with_state(Net)(key)[0])
    with pytest.raises(ValueError, match="no weights to train"):
        fit(lambda key: eqx.nn.Identity())


@pytest.mark.slow
def test_nothing_else_needs_equinox():
    code = "import sys; sys.modules['equinox'] = None; import ncjax; ncjax.from_equinox, ncjax.member_module"
    subprocess.run([sys.executable, "-c", code], check=True)
