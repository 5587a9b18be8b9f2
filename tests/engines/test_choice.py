"""What `engine="auto"` does under other settings of JAX and beside an accelerator, and what it says when it is slow."""

import functools
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from types import SimpleNamespace

import jax
import numpy as np
import optax
import pytest

import ncjax
from ncjax.engines import choice
from ncjax.engines.choice import choose_engine
from ncjax.engines.work import describe_work
from ncjax.runtime import machine
from ncjax.training.checks import check_rows
from tests.helpers import KEY, TANH_MLP, assert_trees_close, regression

X, Y = regression()
RECIPE = ncjax.Recipe(member=TANH_MLP, n_members=3, optimizer=ncjax.sgd(0.1), epochs=4, batch_size=16, n_outputs=1)


def chosen(x=X, n_runs=1, **changes):
    recipe = replace(RECIPE, **changes)
    return choose_engine("auto", describe_work(recipe, check_rows(recipe, x, Y), n_runs=n_runs)).name


def test_with_x64_float32_rows_stay_on_the_kernel_and_float64_ones_keep_their_precision():
    x, expected = X.astype(np.float32), ncjax.fit(KEY, RECIPE, X, Y, 0.5)
    with jax.enable_x64(True):
        assert_trees_close(ncjax.fit(KEY, RECIPE, x, Y, 0.5, engine="native"), expected, atol=0)
        assert ncjax.sweep(KEY, RECIPE, x, Y, [0, 0.5], folds=2).engine == "native"
        for engine in ("native", "single"):
            model = jax.jit(functools.partial(ncjax.train, KEY, RECIPE, x, Y, engine=engine))(0.5)
            assert model.params[0]["bias"].dtype == model.history.member_error.dtype == np.float32
            assert_trees_close(model, expected)
        assert chosen(X) == "vmap"


def test_a_lone_member_stays_on_the_kernel_if_its_batches_fill_the_lanes():
    lone = {"n_members": 1, "member": ncjax.MLP((32, 32))}
    assert chosen(batch_size=32, **lone) == "native"
    assert chosen(batch_size=16, **lone) == chosen(batch_size=32, resample="bootstrap", **lone) == "vmap"


@pytest.fixture
def accelerator(monkeypatch):
    """A stand-in for a default device that is no CPU. Nothing can run on it, and it has no memory."""
    real, device = jax.local_devices, SimpleNamespace(platform="gpu", memory_stats=lambda: {"bytes_limit": 0})
    monkeypatch.setattr(jax, "local_devices", lambda backend=None: real(backend=backend) if backend else [device])


def test_beside_an_accelerator_small_steps_get_the_kernel_and_large_ones_do_not(accelerator):
    assert chosen(n_runs=100) == "native"
    assert chosen(n_runs=100, member=ncjax.MLP((16, 16))) == "vmap"
    for width, engine in ((16, "native"), (1024, "single")):
        recipe = replace(RECIPE, member=ncjax.TabularMLP((width, width)).for_rows(X))
        assert choose_engine("auto", describe_work(recipe, check_rows(recipe, X, Y), is_fit=True)).name == engine


@pytest.mark.parametrize(
    ("module", "work"),
    [
        ("engines.sweeps.groups", lambda: ncjax.sweep(KEY, RECIPE, X, Y, [0, 0.5], folds=2)),
        ("engines.native.whole_runs", lambda: ncjax.train(KEY, replace(RECIPE, epochs=7), X, Y, 0.5).diverged.item()),
        ("tabular.estimators.kinds.trees", lambda: ncjax.NCRegressor(steps=5, cv=2).fit(*regression(7000))),
    ],
)
def test_beside_an_accelerator_work_on_the_host_has_all_its_cores(accelerator, monkeypatch, module, work):
    sizes = set()
    monkeypatch.setattr("joblib.cpu_count", lambda: 3)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    monkeypatch.setattr(f"ncjax.{module}.ThreadPoolExecutor", lambda size: sizes.add(size) or ThreadPoolExecutor(size))
    work()
    assert (sizes, machine.count_device_threads()) == ({3}, 1)


def test_beside_an_accelerator_a_fit_on_the_kernel_has_the_hosts_memory(accelerator):
    assert ncjax.fit(KEY, RECIPE, X, Y, 0.5).engine == "native"


def test_beside_an_accelerator_float64_is_computed_on_the_host(accelerator):
    with machine.in_float64():
        assert machine.usable_devices()[0].platform == "cpu"
        assert jax.numpy.zeros(1).dtype == np.float64


@pytest.fixture
def every_run_is_long(monkeypatch):
    monkeypatch.setattr(choice, "LONG_RUN_PRODUCTS", 1)
    choice._warn_of.cache_clear()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"optimizer": optax.sgd(0.1)}, "needs ncjax.sgd or ncjax.adamw"),
        ({"augment": lambda key, x: x}, "cannot do augment"),
        ({"x": np.ones((40, 3), np.uint8)}, "needs x in float32"),
    ],
)
def test_a_long_run_is_told_once_of_the_one_change_that_would_allow_the_kernel(changes, message, every_run_is_long):
    with pytest.warns(UserWarning, match=message) as warned:
        chosen(**changes), chosen(**changes)
    assert len(warned) == 1


@pytest.mark.parametrize(
    "changes",
    [
        {"optimizer": optax.sgd(0.1), "combiner": "median"},
        {"member": [TANH_MLP] * 3},
        {"optimizer": optax.sgd(0.1), "member": ncjax.MLP((256, 256))},
    ],
    ids=["two obstacles", "other members", "too wide to gain"],
)
def test_nothing_is_said_where_no_one_change_would_help(changes, every_run_is_long):
    assert chosen(**changes) == "vmap"  # and any warning is an error
