"""A user's rule is checked, bounded and warned of, as the built-in ones are."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import ncjax
from ncjax import Rule
from tests.helpers import KEY, TANH_MLP, regression

F, D = np.random.default_rng(0).normal(size=(4, 3)), np.array([1.0, 0.0, -1.0])


def others(f):
    return (f.sum(0, keepdims=True) - f) / (len(f) - 1)


def error(f, d):
    return (f - d[None]) ** 2 / 2


def away_from_the_others(f, d, strength):
    return error(f, d) - strength * (f - others(f)) ** 2 / 2


def by_hand(f, d, strength):
    return f - d[None] - strength * (f - others(f))


def frozen_mean(f, d, strength):
    return error(f, d) - strength * (f - jax.lax.stop_gradient(f.mean(0, keepdims=True))) ** 2


def covariance_over_rows(f, d, strength):
    centred = f - f.mean(1, keepdims=True)
    return error(f, d).sum(1) + strength * (centred * others(centred)).sum(1)


def chain(f, d, strength):
    """Rosen's: each member is tied to the one before, so the Jacobian is triangular."""
    return error(f, d) + strength * (f - d[None]) * jnp.pad(f[:-1] - d[None], ((1, 0), (0, 0)))


AWAY = Rule(away_from_the_others, by_hand)


@pytest.mark.parametrize("rule", [AWAY, Rule(covariance_over_rows)])
def test_a_right_gradient_agrees_three_ways_under_the_rules_own_name(rule):
    ((name, check),) = ncjax.check_gradients(F, D, 0.6, rule=rule).items()
    assert name == rule.loss.__name__
    assert check.autodiff_gap < 1e-12
    assert check.finite_difference_gap < 1e-8


def test_a_wrong_gradient_shows_in_both_gaps():
    (check,) = ncjax.check_gradients(F, D, 0.6, rule=Rule(away_from_the_others, ncjax.liu_gradient)).values()
    gap = 0.6 / 3 * abs(F - F.mean(0)).max()
    assert (check.autodiff_gap, check.finite_difference_gap) == pytest.approx((gap, gap))


def test_the_table_says_why_differences_alone_disagree():
    assert "stop_gradient" in str(ncjax.check_gradients(F, D, 0.6, rule=Rule(frozen_mean)))
    assert "stop_gradient" not in str(ncjax.check_gradients(F, D, 0.6, rule=AWAY))


@pytest.mark.parametrize(
    ("rule", "size", "bounds"),
    [
        (AWAY, 4, (0.75, 1)),
        (Rule(away_from_the_others), 3, (2 / 3, 1)),
        (Rule(ncjax.full_loss), 4, (2 / 3, 8 / 9)),
        (Rule(frozen_mean), 4, (0.5, 2 / 3)),  # Liu's at twice the strength, which jax.hessian alone gets wrong
        (Rule(lambda f, d, s: away_from_the_others(f, d, (s / 10) ** 2)), 4, (75**0.5, 10)),
        (Rule(lambda f, d, s: away_from_the_others(f, d, s / (1 - s))), 4, (3 / 7, 0.5)),
        (Rule(lambda f, d, s: error(f, d) - s * (f - d[None]) * others(f - d[None])), 4, (1, np.inf)),  # all together
        (Rule(covariance_over_rows), 4, (3, np.inf)),
        (Rule(chain), 4, (np.inf, np.inf)),
        (Rule(lambda f, d, s: error(f, d) - s * abs(f - others(f))), 4, (np.inf, np.inf)),
        ("liu", 4, (1, 4 / 3)),
        ("full", 4, (2 / 3, 8 / 9)),
        ("target", 4, (1, np.inf)),
    ],
)
def test_both_bounds_have_their_worked_values(rule, size, bounds):
    assert_allclose([ncjax.stable_upper(rule, size, joint=joint) for joint in (True, False)], bounds, rtol=1e-9)


def test_a_rule_with_no_single_bound_is_refused_with_both():
    def saturating(f, d, strength):
        return jnp.log(jnp.cosh(f - d[None])) - strength * (f - others(f)) ** 2 / 2

    with pytest.raises(ValueError, match=r"no single bound: it is 0\.7\d* where"):
        ncjax.stable_upper(Rule(saturating), 4)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: ncjax.stable_upper(away_from_the_others, 4), r"Rule\(function\)"),
        (lambda: ncjax.check_gradients(F, D, 0.5, rule=away_from_the_others), r"Rule\(function\)"),
        (lambda: ncjax.stable_upper(AWAY, 257), "from 1 to 256"),
        (lambda: ncjax.stable_upper(Rule(lambda f, d, s: -error(f, d)), 4), "no stable strength"),
        (lambda: ncjax.stable_upper(Rule(lambda f, d, s: error(f, d).sum()), 4), "a loss for each of 4 members"),
        (lambda: ncjax.check_gradients(F, D, 0.5, rule=Rule(chain, lambda f, d, s: d)), r"shape of f, \(4, 3\)"),
        (lambda: Rule("liu"), "takes functions"),
    ],
)
def test_a_mistake_is_named(call, cause):
    with pytest.raises((ValueError, TypeError), match=cause):
        call()


def test_fit_and_sweep_warn_only_past_the_rules_own_bound():
    recipe, (x, y) = ncjax.Recipe(member=TANH_MLP, n_members=4, rule=AWAY, epochs=1), regression()
    message = r"strength = 0\.8 is past the joint bound of 0\.75 for rule='away_from_the_others'"
    ncjax.fit(KEY, recipe, x, y, 0.75)
    with pytest.warns(UserWarning, match=message):
        ncjax.fit(KEY, recipe, x, y, 0.8)
    with pytest.warns(UserWarning, match=message):
        ncjax.sweep(KEY, recipe, x, y, [0, 0.8], folds=2)


@pytest.mark.slow_after(1)
@pytest.mark.parametrize(
    "repulsion",
    [lambda z: jax.numpy.tanh(z**2 / 2), lambda z: jax.numpy.minimum(z**2, 100) / 2, lambda z: 1 - jax.numpy.cos(z)],
    ids=["tanh", "clipped", "periodic"],
)
def test_a_bounded_repulsion_is_not_said_to_fly_apart(repulsion):
    def loss(f, d, strength):
        return (f - d[None]) ** 2 / 2 - strength * repulsion(f - jax.lax.stop_gradient(f.mean(0, keepdims=True)))

    recipe, x = ncjax.Recipe(rule=ncjax.Rule(loss), n_members=4, epochs=50), np.eye(4)
    model = ncjax.fit(jax.random.key(0), recipe, x, x[0], 1.2)  # a warning would be an error
    assert np.abs(ncjax.member_outputs(model, x)).max() < 20


def test_a_repulsion_that_grows_past_any_float_is_said_to():
    def loss(f, d, strength):
        return (f - d[None]) ** 2 / 2 - strength * jax.numpy.cosh(f - jax.lax.stop_gradient(f.mean(0, keepdims=True)))

    with pytest.warns(UserWarning, match="fly apart"):
        ncjax.fit(KEY, ncjax.Recipe(rule=ncjax.Rule(loss), n_members=4, epochs=1), *regression(), 1.2)
