"""`train` on the kernel, under the caller's own transformations. The loop in JAX is what it is held to."""

import functools
import signal
import threading
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose

import ncjax
from ncjax.engines import choice
from ncjax.engines.native.library import kernels
from ncjax.engines.native.whole_runs import WholeRuns
from tests.helpers import KEY, TANH_MLP, assert_trees_close, regression

X, Y = (array.astype(np.float32) for array in regression())
RECIPE = ncjax.Recipe(member=TANH_MLP, n_members=3, optimizer=ncjax.sgd(0.1), epochs=4, batch_size=16)
BY_ROW = replace(RECIPE, batch_size=1, optimizer=ncjax.sgd(0.02))
KEYS, STRENGTHS = jax.random.split(KEY, 2), np.linspace(0, 1, 19, dtype=np.float32)


@pytest.fixture
def blocks(monkeypatch):
    """A list that gains the number of runs of each block that the kernel trains for `train`, on one thread."""
    seen, train = [], WholeRuns._train
    monkeypatch.setattr("ncjax.engines.native.whole_runs.count_cores", lambda: 1)
    monkeypatch.setattr(WholeRuns, "_train", lambda *given: seen.append(len(given[2].key)) or train(*given))
    return seen


def grid(recipe, strengths=STRENGTHS, y=Y, keys=KEYS, **options):
    def run(key, strength):
        return ncjax.train(key, recipe, X, y, strength, **options)

    return jax.block_until_ready(jax.jit(jax.vmap(jax.vmap(run, (None, 0)), (0, None)))(keys, strengths))


def assert_same_models(found, expected):
    assert jax.tree.structure(found) == jax.tree.structure(expected)
    assert list(map(jax.typeof, jax.tree.leaves(found))) == list(map(jax.typeof, jax.tree.leaves(expected)))
    assert_trees_close(found, expected, atol=5e-5)


CASES = {
    "one row at a time": (replace(BY_ROW, n_members=5), {}),
    "early stopping": (replace(RECIPE, epochs=40, patience=2, optimizer=ncjax.sgd(0.02)), {"validation": (X, 0.8 * Y)}),
    "schedules, classes and members' own rows": (
        replace(
            RECIPE,
            loss="cross_entropy",
            optimizer=ncjax.adamw(optax.cosine_decay_schedule(0.05, 12)),
            strength_schedule=optax.linear_schedule(0, 1, 8),
            resample="bootstrap",
        ),
        {"y": np.digitize(Y, [-0.5, 0.5]), "sample_weight": np.arange(120).reshape(40, 3) % 4},
    ),
    "dropout": (replace(RECIPE, member=ncjax.TabularMLP((3,), dropout=0.3).for_rows(X, ramps=2)), {}),
}


@pytest.mark.slow_after(1)
@pytest.mark.parametrize("case", CASES)
def test_nested_vmaps_give_the_loops_models_from_a_block_for_each_key(case, blocks):
    recipe, options = CASES[case]
    found = grid(recipe, **options)
    assert blocks == [19, 19]
    assert_same_models(found, grid(recipe, engine="single", **options))
    assert blocks == [19, 19]
    if recipe.patience:  # runs of one block stop apart
        assert len(set(np.isnan(found.history.member_error[0]).sum(1))) > 1


@pytest.mark.slow_after(1)
@pytest.mark.parametrize(
    ("changes", "options"),
    [
        ({}, {"sample_weight": np.arange(40) % 3}),
        ({"member": ncjax.MLP((4, 3), "silu"), "loss": "cross_entropy"}, {"y": np.digitize(Y, [-0.5, 0.5])}),
        ({"resample": "bootstrap"}, {"sample_weight": np.arange(120).reshape(40, 3) % 4}),
    ],
)
def test_keys_share_a_block_of_steps_on_one_row_and_keep_their_own_orders(changes, options, blocks, monkeypatch):
    recipe, keys = replace(BY_ROW, **changes), jax.random.split(KEY, 24)  # enough for several packs of several spans
    expected = grid(recipe, STRENGTHS[:15], keys=keys, engine="single", **options)
    monkeypatch.setattr("ncjax.engines.native.engine.MOST_RUNS", 1000)
    for kernel in kernels().values():
        monkeypatch.setattr("ncjax.engines.native.engine._fastest_kernel", lambda kernel=kernel: kernel)
        n_strengths = kernel.lanes - 1  # so that a run is repeated to fill each span
        found = grid(recipe, STRENGTHS[:n_strengths], keys=keys, **options)
        assert_trees_close(found, jax.tree.map(lambda leaf, n=n_strengths: leaf[:, :n], expected), atol=5e-5)
    assert blocks == [24 * kernel.lanes for kernel in kernels().values()]


@pytest.mark.parametrize(
    ("changes", "n_strengths", "workers", "expected"),
    [
        ({}, 4, 1, [8]),
        ({}, 4, 2, [4, 4]),
        ({}, 4, 4, [2, 2, 2, 2]),
        ({"n_members": 2}, 2, 1, [2, 2]),
        ({"n_members": 16}, 4, 1, [4, 4]),
        ({"batch_size": 2}, 4, 1, [4, 4]),
        ({"patience": 2}, 4, 1, [4, 4]),
        ({"optimizer": ncjax.sgd(0.01, momentum=0.5)}, 4, 1, [4, 4]),
        ({"member": ncjax.TabularMLP((3,)).for_rows(X, ramps=2)}, 4, 1, [4, 4]),
    ],
)
def test_keys_share_a_block_only_where_that_is_right_and_gains(
    changes, n_strengths, workers, expected, blocks, monkeypatch
):
    monkeypatch.setattr("ncjax.engines.native.engine._fastest_kernel", lambda: kernels()["baseline"])  # of 4 lanes
    monkeypatch.setattr("ncjax.engines.native.whole_runs.count_cores", lambda: workers)
    grid(replace(BY_ROW, **changes), STRENGTHS[:n_strengths], validation=(X, Y), engine="native")
    assert blocks == expected


@pytest.mark.parametrize("case", ["one row at a time", "early stopping"])
def test_a_history_is_kept_only_if_the_program_reads_it_and_no_weight_depends_on_that(case, monkeypatch):
    def read(part):
        def run(strength):
            return getattr(ncjax.train(KEY, recipe, X, Y, strength, **options), part)

        return jax.block_until_ready(jax.jit(jax.vmap(run))(strengths))

    (recipe, options), strengths = CASES[case], np.float32([0, 0.5, 30])
    whole = jax.jit(jax.vmap(lambda strength: ncjax.train(KEY, recipe, X, Y, strength, **options)))(strengths)
    assert whole.diverged.tolist() == [False, False, True]
    kept, call = [], WholeRuns.__call__
    monkeypatch.setattr(WholeRuns, "__call__", lambda *given: kept.append(given[0].keeps_history) or call(*given))
    for part in ("params", "best_epoch", "history", "diverged"):
        assert_trees_close(read(part), getattr(whole, part), atol=0)
    assert kept == [False, False, True, True]


def test_a_run_that_diverges_goes_on_and_leaves_the_others_alone():
    recipe, strengths = replace(RECIPE, divergence_factor=2, epochs=8), np.float32([0.5, 2.5])
    found, expected = grid(recipe, strengths), grid(recipe, strengths, engine="single")
    assert found.diverged.tolist() == expected.diverged.tolist() == [[False, True]] * 2
    assert_allclose(found.history.member_error, expected.history.member_error, rtol=1e-3)
    alone = ncjax.train(KEYS[0], recipe, X, Y, 2.5)
    assert_allclose(alone.history.member_error, expected.history.member_error[0, 1], rtol=1e-3)


@pytest.mark.parametrize("batch_size", [1, 16])
def test_a_traced_label_that_is_no_class_is_never_trained_on_in_silence(batch_size):
    recipe, y = replace(RECIPE, loss="cross_entropy", n_outputs=2, batch_size=batch_size), (Y > 0).astype(int)
    ys = np.stack([y, np.append(y[:-1], 2), np.append(y[:-1], -1)])
    models = jax.vmap(lambda own: ncjax.train(KEY, recipe, X, own, 0.5, engine="native"))(ys)
    assert models.diverged.tolist() == [False, True, True]
    models = jax.vmap(lambda own: ncjax.train(KEY, recipe, X, y, 0.5, validation=(X, own), engine="native"))(ys)
    assert np.isnan(models.history.validation_ensemble_error).all(1).tolist() == [False, True, True]


def test_a_lone_run_has_the_bits_of_a_fit():
    assert_trees_close(ncjax.train(KEY, RECIPE, X, Y, 0.5), ncjax.fit(KEY, RECIPE, X, Y, 0.5), atol=0)


def test_runs_share_a_block_only_if_their_rows_and_keys_are_equal(blocks):
    keys, ys = KEYS[np.array([0, 1, 0])], np.stack([Y, -Y], 1)
    over_rows = jax.vmap(lambda key, strength, y: ncjax.train(key, RECIPE, X, y, strength), (None, None, 1))
    found = jax.block_until_ready(jax.vmap(over_rows, (0, 0, None))(keys, STRENGTHS[:3], ys))
    assert sorted(blocks) == [1, 1, 2, 2]
    for i, j in np.ndindex(3, 2):
        expected = ncjax.fit(keys[i], RECIPE, X, ys[:, j], STRENGTHS[i])
        assert_trees_close(jax.tree.map(lambda leaf, at=(i, j): np.asarray(leaf)[at], found), expected)


def test_a_scan_can_train_on_what_the_last_run_left(blocks):
    def boost(left, key, train=ncjax.train):
        return left - ncjax.predict(train(key, RECIPE, X, left, 0.5), X), None

    found = jax.block_until_ready(jax.lax.scan(boost, Y, KEYS)[0])
    assert blocks == [1, 1]
    assert_allclose(found, functools.reduce(lambda left, key: boost(left, key, ncjax.fit)[0], KEYS, Y), atol=1e-5)


@jax.jit
def final_error(strength):
    return ncjax.train(KEY, replace(RECIPE, batch_size=None), X, Y, strength).history.ensemble_error[-1]


def test_derivatives_go_through_the_loop_and_match_the_kernels_differences(blocks):
    below, at, above = np.asarray(jax.vmap(final_error)(np.float32([0.3, 0.5, 0.7])), float)
    assert_allclose(jax.grad(lambda s: jax.vmap(final_error)(s).sum())(np.float32([0.5])), (above - below) / 0.4, 0.02)
    assert_allclose(jax.jvp(final_error, (0.5,), (1.0,)), (at, (above - below) / 0.4), 0.02)
    assert_allclose(jax.hessian(final_error)(0.5), (above - 2 * at + below) / 0.04, 0.1)
    assert blocks == [3]


def test_an_exported_program_holds_the_loop(blocks):
    exported = jax.export.export(final_error)(np.float32(0))
    found = exported.call(np.float32(0.5)).block_until_ready()
    assert not blocks
    assert_allclose(found, final_error(0.5), rtol=1e-5)


def test_a_schedule_may_depend_on_a_traced_value():
    def run(factor):
        return ncjax.train(KEY, replace(RECIPE, strength_schedule=lambda step: factor), X, Y, 1.0)

    assert_trees_close(jax.jit(run)(0.5), ncjax.train(KEY, RECIPE, X, Y, 0.5))


def test_very_many_tiny_blocks_stay_in_jax(blocks, monkeypatch):
    monkeypatch.setattr("ncjax.engines.train.FEW_BLOCKS", 1)
    grid(RECIPE, STRENGTHS[:2])
    assert not blocks


@pytest.mark.parametrize(
    ("changes", "options", "message"),
    [
        ({"optimizer": optax.sgd(0.1)}, {"engine": "native"}, "ncjax.sgd or ncjax.adamw"),
        ({"disagreement": 0.1}, {"engine": "native", "unlabelled": X}, "cannot do disagreement"),
        ({}, {"engine": "lanes"}, "'auto', 'native' or 'single'"),
    ],
)
def test_an_engine_that_cannot_do_the_work_is_refused(changes, options, message):
    with pytest.raises(ValueError, match=message):
        ncjax.train(KEY, replace(RECIPE, **changes), X, Y, 0.5, **options)


def test_runs_that_are_long_only_together_are_told_once_what_to_change(monkeypatch):
    choice._warn_of.cache_clear()
    monkeypatch.setattr(choice, "LONG_RUN_PRODUCTS", 1e5)  # a run has 12,096
    recipe = replace(RECIPE, optimizer=optax.sgd(0.1))

    def lower(n_runs):
        jax.jit(jax.vmap(lambda strength: ncjax.train(KEY, recipe, X, Y, strength))).lower(jnp.zeros(n_runs))

    lower(2)
    with pytest.warns(UserWarning, match="faster on the native engine, which needs ncjax.sgd") as warned:
        lower(20), lower(21)
    assert len(warned) == 1


@pytest.mark.slow_after(1)
@pytest.mark.parametrize(("ours", "theirs"), [(ncjax.sgd, optax.sgd), (ncjax.adamw, optax.adamw)])
def test_a_traced_rate_trains_as_it_does_in_optax(ours, theirs):
    def run(optimizer, rate):
        return ncjax.train(KEY, replace(RECIPE, optimizer=optimizer(rate)), X, Y, 0.5)

    rates = jnp.array([0.01, 0.1])
    found = jax.vmap(functools.partial(run, ours))(rates)
    assert_trees_close(found, jax.vmap(functools.partial(run, theirs))(rates), atol=0)
    assert_trees_close(jax.tree.map(lambda leaf: leaf[1], found), run(ours, rates[1]), atol=1e-4)


@pytest.mark.slow_after(1)
@pytest.mark.parametrize("engine", ["auto", "single"])
def test_runs_may_be_spread_over_a_meshs_explicit_axis(engine):
    mesh = jax.make_mesh((1,), ("runs",), axis_types=(jax.sharding.AxisType.Explicit,))
    runs = jax.jit(jax.vmap(lambda key, strength: ncjax.train(key, RECIPE, X, Y, strength, engine=engine)))
    spread = jax.device_put((KEYS, STRENGTHS[:2]), jax.NamedSharding(mesh, jax.P("runs")))
    with jax.set_mesh(mesh):
        found = runs(*spread)
    assert jax.typeof(found.diverged).sharding.spec == jax.P("runs")
    assert_trees_close(found, runs(KEYS, STRENGTHS[:2]))


@pytest.fixture
def waits_that_restart():
    """As importing polars leaves them: a signal does not end a wait."""
    signal.siginterrupt(signal.SIGINT, False)
    yield
    signal.siginterrupt(signal.SIGINT, True)


def mapped_on_the_cpu(run):
    def mapped(strength):
        with jax.default_device(jax.devices("cpu")[0]):  # a GPU would hold the error back until the result is read
            return jax.vmap(run)(np.float32([strength, strength]))

    return mapped


@pytest.mark.parametrize("transform", [lambda run: run, mapped_on_the_cpu])
def test_ctrl_c_abandons_a_run_on_the_kernel(transform, monkeypatch, waits_that_restart):
    recipe = replace(RECIPE, batch_size=1, epochs=2_000_000, optimizer=ncjax.sgd(0.001))
    epochs, train, first = [], choice.Native.train, threading.Lock()

    def interrupted(*arguments, **options):
        if first.acquire(blocking=False):
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        block, done = train(*arguments, **options)
        epochs.append(block.epoch)
        return block, done

    monkeypatch.setattr(choice.Native, "train", interrupted)
    with pytest.raises(KeyboardInterrupt):
        transform(lambda strength: ncjax.train(KEY, recipe, X, Y, strength))(0.5)
    assert max(epochs) < recipe.epochs


def test_chunks_leave_a_runs_bits_as_they_are(monkeypatch):
    whole = ncjax.train(KEY, RECIPE, X, Y, 0.5)
    monkeypatch.setattr("ncjax.engines.native.engine.FIRST_STEPS", 1)
    assert_trees_close(ncjax.train(KEY, RECIPE, X, Y, 0.5), whole, atol=0)
