import functools

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import ncjax
from tests.helpers import rule_signal

pytestmark = pytest.mark.usefixtures("float64")
F = np.array([0.2, 0.5, 0.9, 0.8])
WORKED = {
    "liu": ([0.224, 0.119, -0.049, -0.004], [-0.56, -0.44, -0.28, -0.32], 1),
    "full": ([0.224, 0.119, -0.049, -0.004], [-0.44, -0.41, -0.37, -0.38], 0.325),
    "target": ([0.704, 0.455, 0.095, 0.188], [-1.28, -1.16, -1.00, -1.04], 1),
    "midpoint": ([0.194, 0.125, 0.005, 0.038], [-0.38, -0.26, -0.10, -0.14], 1),
}
each_rule = pytest.mark.parametrize("rule", WORKED)


def functions(rule):
    return getattr(ncjax, f"{rule}_loss"), getattr(ncjax, f"{rule}_gradient")


@each_rule
def test_worked_example(rule):
    (loss, gradient), (losses, gradients, curvature) = functions(rule), WORKED[rule]
    assert_allclose(loss(F, 1, 0.6), losses, atol=1e-12)
    assert_allclose(gradient(F, 1, 0.6), gradients, atol=1e-12)
    assert_allclose(jax.hessian(lambda f: loss(f, 1, 0.6)[0])(F)[0, 0], curvature)


@each_rule
@given(seed=st.integers(0, 999), members=st.sampled_from([1, 5]), strength=st.floats(0, 2))
def test_hand_gradient_equals_autodiff_a_loop_and_liu(rule, seed, members, strength):
    rng, (loss, gradient) = np.random.default_rng(seed), functions(rule)
    f, d = rng.normal(size=(members, 3, 2)), rng.normal(size=(3, 2))
    with jax.enable_x64(True):
        hand, same = gradient(f, d, strength), ncjax.as_liu(rule, strength, members)
        assert_allclose(hand, ncjax.autodiff_gradient(loss, f, d, strength), rtol=0, atol=1e-12)
        assert_allclose(hand[0, 1, 1], rule_signal(rule, f[:, 1, 1], 0, d[1, 1], strength), atol=1e-12)
        as_liu = same.step_scale * ncjax.liu_gradient(f, 0.5 + (d - 0.5) * same.target_scale, same.lam)
        assert_allclose(hand, as_liu, atol=1e-12)


@each_rule
def test_a_traced_strength_compiles_once_and_floats_keep_their_type(rule):
    chex.clear_trace_counter()
    gradient = jax.jit(chex.assert_max_traces(functions(rule)[1], 1))
    f = F.astype(np.float32)
    results = [gradient(f, 1.0, strength) for strength in (0.1, 0.6)]
    assert results[1].dtype == np.float32
    assert_allclose(jax.vmap(functions(rule)[1], (None, None, 0))(f, 1.0, jnp.array([0.1, 0.6])), results, atol=1e-6)


@pytest.mark.parametrize("function", [ncjax.liu_loss, ncjax.full_gradient, ncjax.joint_loss, ncjax.check_gradients])
@pytest.mark.parametrize("n_points", [3, 5])
def test_a_column_of_targets_is_refused_with_both_shapes(function, n_points):
    with pytest.raises(ValueError, match=rf"\(3, {n_points}\).*\({n_points}, 1\)"):
        function(np.ones((3, n_points)), np.ones((n_points, 1)), 0.5)


def test_a_losses_gradient_does_not_broadcast():
    averaged = ncjax.Loss(optax.l2_loss, gradient=lambda f, d: (f - d).mean(keepdims=True))
    with pytest.raises(ValueError, match=r"shape \(1,\).*a value for each output"):
        ncjax.liu_gradient(np.ones((3, 5)), np.zeros(5), 0.5, loss=averaged)


def test_several_strengths_do_not_broadcast():
    with pytest.raises(ValueError, match="one number"):
        ncjax.liu_gradient(F, 1.0, np.ones(4))


def test_the_gradient_of_summed_losses_has_twice_the_strength():
    for loss in (ncjax.liu_loss, ncjax.full_loss):
        assert_allclose(jax.grad(lambda f, loss=loss: loss(f, 1, 0.6).sum())(F), [-0.32, -0.38, -0.46, -0.44])


HUBER = ncjax.Loss(lambda f, d: jnp.where(abs(f - d) < 1, (f - d) ** 2 / 2, abs(f - d) - 0.5))


@pytest.mark.parametrize("loss", ["squared", "cross_entropy", "poisson", HUBER])
def test_check_gradients_agrees_three_ways(loss):
    rng = np.random.default_rng(0)
    f = rng.normal(size=(4, 6, 3) if loss == "cross_entropy" else (4, 6))
    checks = ncjax.check_gradients(f, rng.integers(3, size=6), 0.7, loss=loss)
    assert list(checks) == (list(WORKED) if loss == "squared" else ["liu"])
    for check in checks.values():
        assert check.autodiff_gap < 1e-12
        assert check.finite_difference_gap < 1e-8
    assert "jax.grad" in str(checks)


def test_check_gradients_takes_a_loss_over_whole_rows():
    f, d = np.random.default_rng(0).normal(size=(4, 6, 3)), np.eye(3)[[0, 1, 2] * 2]
    check = ncjax.check_gradients(f, d, 0.7, loss=ncjax.Loss(optax.softmax_cross_entropy))["liu"]
    assert check.finite_difference_gap < 1e-8


def test_check_gradients_catches_a_wrong_gradient():
    wrong = ncjax.Loss(lambda f, d: (f - d) ** 2, gradient=lambda f, d: f - d)  # its scale of ½ is not declared
    assert ncjax.check_gradients(F, 1.0, 0.5, loss=wrong)["liu"].autodiff_gap > 0.1


def test_a_loss_passes_through_jit_and_a_label_out_of_range_does_not_pass_silently():
    assert_allclose(jax.jit(ncjax.joint_loss)(F, 5.0, 0.5, loss=HUBER), 3.9)
    loss = jax.jit(functools.partial(ncjax.joint_loss, loss="cross_entropy"))(
        np.zeros((2, 2, 3)), np.array([2, 3]), 0.5
    )
    assert_allclose(loss, [np.log(3), np.nan])


@pytest.mark.parametrize("size", [2, 3, 1000])
def test_bounds_match_their_formulas(size):
    assert ncjax.lambda_upper(size) == pytest.approx(size / (size - 1), abs=1e-12)
    assert ncjax.gamma_upper(size) == pytest.approx(size**2 / (2 * (size - 1) ** 2), abs=1e-12)
    assert [ncjax.stable_upper(rule, size) for rule in WORKED] == pytest.approx([1, size / (2 * (size - 1)), 1, 1])


@each_rule
def test_the_joint_bound_is_where_the_jacobian_turns_singular(rule):
    jacobian = jax.jacobian(functions(rule)[1])(F, 1.0, ncjax.stable_upper(rule, 4))
    assert_allclose(np.linalg.eigvalsh(jacobian)[:3], 0, atol=1e-12)


def test_bounds_at_the_edges():
    assert ncjax.lambda_upper(1) == ncjax.gamma_upper(1) == ncjax.stable_upper("liu", 1) == np.inf
    assert jax.jit(lambda x: x * ncjax.lambda_upper(5))(1.0) == 1.25
    with pytest.raises(ValueError, match="n_members"):
        ncjax.lambda_upper(2.5)
