"""The kernel's two special steps, on blocks of rows and for a lone member, in each variant that this machine runs."""

from dataclasses import replace

import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose

import ncjax
from ncjax.engines.native import library
from ncjax.engines.native.engine import Native
from ncjax.runtime.progress import Pace
from tests.helpers import KEY, assert_trees_close, regression

X, Y = regression(71)  # an odd number, so that an epoch ends with half a block
VARIANTS = [Native(variant) for variant in library.kernels()]
BY_ROW = ncjax.Recipe(member=ncjax.MLP((8,), "tanh"), n_members=19, optimizer=ncjax.sgd(0.02), epochs=3, batch_size=1)
LONE = ncjax.Recipe(member=ncjax.MLP((5,), "tanh"), n_members=1, optimizer=ncjax.adamw(0.02), epochs=3, batch_size=21)


def fit(recipe, engine, x=X, y=Y, **options):
    return ncjax.fit(KEY, recipe, x, y, 0.7, engine=engine, **options)


def assert_agrees_with_jax(recipe, *data, **options):
    expected = fit(recipe, "single", *data, **options)
    for engine in VARIANTS:
        assert_trees_close(fit(recipe, engine, *data, **options), expected, 1e-4)


@pytest.mark.parametrize("n_rows", [1, 2, 71])
def test_blocks_of_rows_are_one_step_after_another_in_a_plain_loop(n_rows):
    recipe = replace(BY_ROW, shuffle=False)
    x, y = X[:n_rows], Y[:n_rows]
    first, last = ncjax.init(KEY, recipe, x, y).params
    w, b, v, c = (np.array(layer[name], float) for layer in (first, last) for name in ("kernel", "bias"))
    for row, target in 3 * list(zip(x, y, strict=True)):
        hidden = np.tanh(row @ w + b)
        f = np.einsum("mh,mho->mo", hidden, v) + c
        move = 0.02 * (f - target - 0.7 * (f - f.mean()))
        hidden_move = move * v[..., 0] * (1 - hidden**2)
        w -= row[:, None] * hidden_move[:, None]
        b -= hidden_move
        v -= (move * hidden)[..., None]
        c -= move
    for engine in VARIANTS:
        expected = ({"kernel": w, "bias": b}, {"kernel": v, "bias": c})
        assert_trees_close(fit(recipe, engine, x, y).params, expected, 2e-5)


@pytest.mark.slow_after(1)
@pytest.mark.parametrize(
    "changes",
    [
        {"member": ncjax.MLP((8,), "gelu"), "resample": "bootstrap"},
        {"member": ncjax.MLP((7,), "sigmoid"), "optimizer": ncjax.sgd(optax.linear_schedule(0.05, 0, 99))},
        {"member": ncjax.MLP((7, 4), "silu"), "resample": 0.6},
    ],
)
def test_blocks_agree_with_jax_where_members_have_rows_and_weights_of_their_own(changes):
    weights = np.random.default_rng(0).integers(3, size=(len(X), BY_ROW.n_members))
    assert_agrees_with_jax(replace(BY_ROW, **changes), sample_weight=weights)


@pytest.mark.slow_after(1)
@pytest.mark.parametrize("activation", ["relu", "silu", "linear"])  # the other tests have the rest
def test_blocks_agree_with_jax_for_each_activation(activation):
    assert_agrees_with_jax(replace(BY_ROW, member=ncjax.MLP((7,), activation)))


def test_rows_whose_overlap_is_beyond_a_float_leave_saturated_units_alone():
    x = X.copy()
    x[10:12, 0] = 1e25
    assert_agrees_with_jax(replace(BY_ROW, shuffle=False), x)


@pytest.mark.slow_after(2)
@pytest.mark.parametrize(
    ("changes", "y"),
    [
        ({"rule": "target", "strength_schedule": optax.linear_schedule(0, 1, 9)}, np.column_stack([Y, X[:, 0]])),
        ({"loss": "cross_entropy", "batch_size": 4, "optimizer": ncjax.sgd(0.05, 0.5)}, np.digitize(Y, [-0.5, 0.5])),
        ({"loss": "logistic", "member": ncjax.MLP(())}, Y > 0),
        ({"loss": "poisson", "member": ncjax.MLP((4, 3), "silu"), "keep_best": True}, np.round(np.exp(Y))),
    ],
)
def test_a_lone_member_agrees_with_jax(changes, y):
    weights = np.arange(len(X)) % 3
    assert_agrees_with_jax(replace(LONE, **changes), X, y, sample_weight=weights, validation=(X[:9], y[:9]))


def test_a_lone_members_batch_may_have_many_slices():
    assert_agrees_with_jax(replace(LONE, batch_size=None), *regression(1201))


@pytest.mark.parametrize("recipe", [BY_ROW, replace(BY_ROW, member=ncjax.MLP((3, 2))), LONE])
@pytest.mark.parametrize("budget", [1, 3])
def test_no_pause_changes_a_bit(recipe, budget, monkeypatch):
    whole = [fit(recipe, engine) for engine in VARIANTS]
    monkeypatch.setattr(Pace, "run", lambda self, chunk: chunk(budget)[0])
    for engine, expected in zip(VARIANTS, whole, strict=True):
        assert_trees_close(fit(recipe, engine), expected, atol=0)


def first_budget(monkeypatch, training):
    """The batches that a call allows its first chunk."""

    def interrupt(pace, chunk):
        raise KeyboardInterrupt(pace.budget)

    monkeypatch.setattr(Pace, "run", interrupt)
    with pytest.raises(KeyboardInterrupt) as interruption:
        training()
    return interruption.value.args[0]


def test_the_first_chunk_allows_for_the_rows_that_each_epoch_scores(monkeypatch):
    recipe = replace(BY_ROW, batch_size=None)
    scored = first_budget(monkeypatch, lambda: fit(recipe, "native", validation=regression(71_000)))
    assert scored < first_budget(monkeypatch, lambda: fit(recipe, "native")) / 400


def test_a_small_sweep_needs_only_one_chunk(monkeypatch):
    budget = first_budget(monkeypatch, lambda: ncjax.sweep(KEY, BY_ROW, X, Y, [0.5], folds=2, engine="native"))
    assert budget > BY_ROW.epochs * len(X)


def test_the_kernels_sigmoid_is_within_rounding():
    z = np.float32([-3e38, -104, *np.linspace(-80, 80, 4001), 104, 3e38])[:, None]
    model = fit(replace(LONE, member=ncjax.MLP((), output="sigmoid")), "native", X[:, :1], Y > 0)
    identity = ({"kernel": np.ones((1, 1, 1), np.float32), "bias": np.zeros((1, 1), np.float32)},)
    exact = np.exp(-np.logaddexp(0, -z[:, 0].astype(float)))
    assert_allclose(ncjax.predict(replace(model, params=identity), z), exact, rtol=1e-5, atol=1e-38)


def test_adams_first_step_is_its_rate_for_a_gradient_of_any_size():
    """It divides the gradient by the root of its square. One of 0, or whose square overflows, moves nothing."""
    rate, eps = 1e-20, 1e-19
    sizes = np.geomspace(1e-17, 1e15, 500)
    x = np.float32([[0, 1e25, *sizes]])
    optimizer = ncjax.adamw(rate, eps=eps, weight_decay=0)
    recipe = ncjax.Recipe(member=ncjax.MLP((), init_range=1e-30), n_members=2, optimizer=optimizer, epochs=1)
    for engine in VARIANTS:
        (layer,) = fit(recipe, engine, x, np.ones(1)).params
        assert_allclose(layer["kernel"][0, :, 0] / rate, [0, 0, *sizes / (sizes + eps)], atol=5e-7)
