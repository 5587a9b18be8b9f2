"""Each trick is compared with the plain way, in the program that XLA compiles with its optimisations on."""

import re
import tomllib
from dataclasses import replace
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import ncjax
from ncjax.engines import lanes
from ncjax.runtime import xla
from tests.helpers import ADAM, KEY, TANH_MLP, regression

pytestmark = [pytest.mark.optimised, pytest.mark.usefixtures("optimised")]
A = np.random.default_rng(0).normal(size=(6, 5, 64)).astype(np.float32)
AXES = ("NHWC", "HWIO", "NHWC")
RECIPE = ncjax.Recipe(member=TANH_MLP, n_members=2, optimizer=ADAM, epochs=2, batch_size=4)


def compiled(function, *arguments, **options):
    return jax.jit(function, **options).lower(*arguments).compile().as_text()


def count(operation, program):
    return len(re.findall(rf"= \S+ {operation}\(", program))


def test_stored_values_are_computed_once_and_unchanged():
    def two_users(keep):
        return lambda a: ((shared := keep(jnp.floor(a) + 1)) * 2, (shared * 3)[::-1])

    assert count("floor", compiled(two_users(xla.stored), A)) == 1 < count("floor", compiled(two_users(lambda a: a), A))
    odd = np.array([np.inf, -np.inf, np.nan, 0, 3e38, 1e-30], np.float32)
    assert_array_equal(jax.jit(xla.stored)(odd), odd)


def test_a_contraction_fuses_into_one_pass():
    program = compiled(lambda a, b: jnp.tanh(xla.contract(a, b, 1)), A, A[:1])
    assert (count("fusion", program), count("reduce", program), count("dot", program)) == (1, 0, 0)
    long = np.random.default_rng(0).normal(size=(2, 75, 3)).astype(np.float32)
    assert_allclose(xla.contract(long, long[:1], 1), (long * long[:1]).sum(1), atol=1e-4)


def test_a_mean_over_the_first_axis_is_no_reduction():
    def mean(a):
        return xla.mean_over(len(a), lambda i: a[i] ** 2)

    assert "reduce" in compiled(lambda a: (a**2).mean(0), A)
    assert count("reduce", compiled(mean, A)) == count("reduce-window", compiled(mean, A)) == 0
    assert_allclose(jax.jit(mean)(A), (A**2).mean(0), rtol=1e-5)


@pytest.fixture(scope="module")
def lanes_call():
    """The arguments with which a sweep trains a block on the lanes engine."""
    calls = []

    class Spy(lanes.Lanes):
        def train(self, *arguments):
            calls.append(arguments)
            return super().train(*arguments)

    ncjax.sweep(KEY, RECIPE, *regression(), [0.5], folds=2, engine=Spy())
    return calls[0]


def test_the_lanes_loop_is_one_kernel_with_one_count_of_steps(lanes_call):
    work, *rest = lanes_call
    program = compiled(lanes._advance_in_one_kernel, work.recipe, *rest, compiler_options=xla.CPU_OPTIONS)
    kernels = re.findall(r"call\(.*to_apply=%?([\w.-]+).*xla_cpu_small_call", program)
    bodies = [re.search(rf"^%?{re.escape(name)} \(.*?^}}", program, re.DOTALL | re.MULTILINE)[0] for name in kernels]
    assert any(" while(" in body and "f32[3,4,64]" in body for body in bodies)  # the loop that carries the weights
    assert "ynn" not in program
    assert set(re.findall(r"= (\w+\[[\d,]*\])\S* power\(", program)) == {"f32[]"}


def test_a_one_kernel_loop_may_ignore_what_it_captures():
    x, y = regression()
    recipe = replace(RECIPE, optimizer=optax.sgd(0.01), batch_size=1, augment=lambda unused_key, x: 2 * x)
    fast, plain = (ncjax.sweep(KEY, recipe, x, y, [0.5], folds=2, engine=engine) for engine in ("lanes", "vmap"))
    assert_allclose(fast.test_loss, plain.test_loss, rtol=1e-4)


def test_refused_tuning_falls_back_with_one_warning(monkeypatch):
    monkeypatch.setitem(xla.CPU_OPTIONS, "xla_cpu_no_such_option", 1)
    call = xla.tuned_or_plain(lambda recipe, a: a, lambda recipe, a: -a)
    with pytest.warns(UserWarning, match="slower.*no_such_option"):
        assert call(RECIPE, 1.0) == -1
    assert call(RECIPE, 2.0) == -2


def test_cpu_tuning_stays_off_other_back_ends(lanes_call, monkeypatch):
    monkeypatch.setattr("ncjax.engines.protocol.Work.platform", "gpu")
    monkeypatch.setattr("ncjax.engines.compiled.compiled_advance", lambda *_: "plain")
    assert lanes.Lanes().train(*lanes_call) == "plain"


def test_a_gradients_convolutions_keep_the_fast_order_of_axes_inside_a_loop():
    def orders(wrap):
        def descend(_, kernel):
            def twice(kernel):
                first = jax.lax.conv_general_dilated(
                    A[:, :, :8, None] + jnp.zeros((1, 1, 1, 2)), kernel, (2, 1), "SAME", dimension_numbers=AXES
                )
                return jax.lax.conv_general_dilated(jnp.tanh(first), kernel, (1, 1), "SAME", dimension_numbers=AXES)

            outputs, pull_back = jax.vjp(twice, kernel)
            return kernel - 1e-4 * wrap(pull_back)(outputs)[0]

        loop, kernel = (
            jax.jit(lambda n, kernel: jax.lax.fori_loop(0, n, descend, kernel)),
            A[:3, :3, :4].reshape(3, 3, 2, 2) / 3,
        )
        return set(re.findall(r"dim_labels=([\w>-]+)", compiled(loop, 2, kernel))), loop(2, kernel)

    (fast, kernel), (plain, expected) = orders(xla.with_fast_convolutions), orders(lambda pull_back: pull_back)
    assert fast == {"b01f_01io->b01f"} < plain
    assert_allclose(kernel, expected, atol=1e-5)


JAX_INTERNALS_CHECKED_BELOW = "0.12.2"


def test_no_jax_is_allowed_whose_internals_have_not_been_checked():
    """Before raising this, run the tests of `train` and of processes on the new JAX.

    `runtime/processes.py` waits at a barrier of `jax._src.distributed`. `engines/native/callback.py` reads
    `lowering_parameters.for_export` and `axis_context.num_devices`, and adds to `dce_rules`. JAX has no public way
    to do any of these.
    """
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    assert f"jax>=0.10,<{JAX_INTERNALS_CHECKED_BELOW}" in project["dependencies"]
