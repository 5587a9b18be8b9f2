"""Every numbered equation of the two papers that states an identity, with the paper's side in plain NumPy."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import ncjax
from tests.helpers import KEY, SIGMOID_MLP, forward, member_of

pytestmark = pytest.mark.usefixtures("float64")
RNG = np.random.default_rng(0)
T, M, G = 6, 5, 0.7
TRIALS, D = RNG.normal(size=(T, M)) + RNG.normal(size=M), 0.3
F, MEAN = TRIALS[0], TRIALS[0].mean()


def equal(a, b):
    np.testing.assert_allclose(a, b, rtol=0, atol=1e-12)


def others(values):
    return np.array([sum(values[j] for j in range(M) if j != i) for i in range(M)])


def ensemble_gradient():
    return jax.grad(lambda f: 0.5 * (f.mean() - D) ** 2)(F)


def test_2003_1_2_4_6_and_2005_14_17_the_penalty_is_minus_the_ambiguity():
    penalty = (F - MEAN) * others(F - MEAN)
    for loss in (ncjax.liu_loss, ncjax.full_loss):
        equal(loss(F, D, G), 0.5 * (F - D) ** 2 + G * penalty)
        equal(loss(F, D, G), 0.5 * (F - D) ** 2 - G * (F - MEAN) ** 2)
    equal(-penalty.mean(), ncjax.ambiguity(F))


def test_2003_3_liu_at_1_is_m_times_the_ensemble_gradient():
    equal(ensemble_gradient(), ncjax.liu_gradient(F, D, 1.0) / M)


def test_2003_5_weighted_ambiguity():
    w = np.array([0.1, 0.4, 0.0, 0.3, 0.2])
    terms = ncjax.ambiguity_decomposition(F, D, weights=w)
    equal([terms.ensemble_error, terms.average_error], [(w @ F - D) ** 2, w @ (F - D) ** 2])
    equal(terms.ensemble_error, terms.average_error - terms.ambiguity)


def test_2003_7_the_members_losses_average_to_the_ensembles():
    equal(0.5 * (MEAN - D) ** 2, ncjax.full_loss(F, D, 0.5).mean())


def test_2003_8_9_the_full_gradient_is_lius_at_another_strength():
    lam = G * 2 * (M - 1) / M
    equal(ncjax.autodiff_gradient(ncjax.full_loss, F, D, G), F - D - lam * (F - MEAN))
    equal(ncjax.as_liu("full", G, M).lam, lam)


def test_2003_10_to_16_gradients_at_the_weights():
    x, y = RNG.normal(size=(1, 4)), np.array([1.0])
    recipe = ncjax.Recipe(member=SIGMOID_MLP, n_members=M, optimizer=optax.sgd(1.0))
    state = ncjax.init(KEY, recipe, x, y)
    hidden, f = map(np.array, zip(*(forward(member_of(state.params, i), x[0]) for i in range(M)), strict=True))
    slope = (f * (1 - f))[:, None] * hidden

    def by_step(lam):
        return jax.tree.map(jnp.subtract, state.params, ncjax.step(recipe, state, x, y, lam).params)

    def outputs(params):
        return jax.vmap(lambda own: SIGMOID_MLP.apply(own, (), x, key=KEY, train=False)[0][0, 0])(params)

    one_network = jax.grad(lambda params: 0.5 * (outputs(params).mean() - 1) ** 2)(state.params)  # (12) to (15)
    equal(by_step(0.0)[1]["kernel"][..., 0], (f - 1)[:, None] * slope)  # (10)
    equal(by_step(1.0)[1]["kernel"][..., 0], (f.mean() - 1) * slope)  # (11)
    equal(one_network[1]["kernel"][..., 0], (f.mean() - 1) / M * slope)  # (16)
    joint = jax.grad(lambda params: ncjax.joint_loss(outputs(params), 1.0, G))(state.params)
    jax.tree.map(lambda hand, auto: equal(hand, M / 2 * auto), by_step(G), joint)


def test_2003_section_3_how_far_ambiguity_is_from_covariance():
    terms, means = ncjax.bias_variance_covariance(TRIALS, D), TRIALS.mean(0)
    equal(terms.covariance + terms.ambiguity / (M - 1), TRIALS.mean(1).var() + means.var() / (M - 1))


def test_2005_1_2_ambiguity():
    terms = ncjax.ambiguity_decomposition(F, D)
    equal(
        [terms.ensemble_error, terms.average_error, terms.ambiguity], [(MEAN - D) ** 2, np.mean((F - D) ** 2), F.var()]
    )
    equal(terms.ensemble_error, terms.average_error - terms.ambiguity)


def test_2005_3_to_6_8_9_bias_variance_covariance():
    t, matrix = ncjax.bias_variance_covariance(TRIALS, D), np.cov(TRIALS.T, ddof=0)
    equal([t.bias_squared, t.variance], [(TRIALS.mean() - D) ** 2, np.trace(matrix) / M])
    equal(t.covariance, matrix[~np.eye(M, dtype=bool)].mean())
    spread = t.variance / M + (1 - 1 / M) * t.covariance
    equal(t.error, t.bias_squared + spread)  # (3)
    equal(t.average_error, t.bias_squared + t.omega)  # (4)
    equal(t.ambiguity, t.omega - spread)  # (5)
    equal(t.omega, t.variance + TRIALS.mean(0).var())  # (6)
    equal(t.individual, (t.bias_squared + t.omega) / M)  # (8)
    equal(t.cross, (1 - 1 / M) * (t.bias_squared + t.omega) - t.omega + spread)  # (9)
    equal(t.cross, np.mean([(f - D) @ others(f - D) for f in TRIALS]) / M**2)


def test_2005_7_18_pairwise():
    terms = ncjax.pairwise_decomposition(F, D)
    equal([terms.individual, terms.cross], [np.sum((F - D) ** 2) / M**2, (F - D) @ others(F - D) / M**2])
    equal([terms.ensemble_error, terms.individual + terms.cross], [(MEAN - D) ** 2] * 2)


def test_2005_10_to_12_first_terms_are_a_single_estimators_gradient():
    single = 2 * (F - D)
    equal(jax.grad(lambda f: ncjax.joint_loss(f, D, 0.0))(F[:1]), single[:1])
    equal(jax.grad(lambda f: ncjax.ambiguity_decomposition(f, D).average_error)(F), single / M)
    equal(jax.grad(lambda f: ncjax.pairwise_decomposition(f, D).individual)(F), single / M**2)


def test_2005_13_the_joint_loss():
    equal(ncjax.joint_loss(F, D, G), np.mean((F - D) ** 2) - G * F.var())
    equal(jax.grad(ncjax.joint_loss)(F, D, G), 2 / M * ncjax.liu_gradient(F, D, G))


def test_2005_15_16_the_other_penalties():
    equal(ncjax.target_loss(F, D, G), 0.5 * (F - D) ** 2 + G * (F - D) * others(F - D))
    equal(ncjax.midpoint_loss(F, D, G), 0.5 * (F - D) ** 2 + G * (F - 0.5) * others(F - 0.5))


def test_2005_19_to_24_gradient_components():
    parts = ncjax.gradient_components(F, D)
    equal(ensemble_gradient(), np.full(M, (MEAN - D) / M))  # (19)
    equal(ensemble_gradient(), (parts.a + parts.b + parts.c) / M**2)  # (20)
    equal([parts.a, parts.b, parts.c], [F - D, others(F - D) / 2, others(F - D) / 2])  # (21), (22)
    equal(ncjax.target_gradient(F, D, 1.0), M**2 * ensemble_gradient())  # (23), (24)
