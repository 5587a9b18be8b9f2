import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import ncjax

RNG = np.random.default_rng(0)
F = RNG.normal(size=(4, 6, 2))
LABELS = RNG.integers(2, size=6)
COUNTS = RNG.integers(5, size=6)
VALUES = RNG.normal(size=6)
CASES = {  # the outputs, the targets, and each member's chance of each
    "cross_entropy": (F, LABELS, special.softmax(F, -1)[:, np.arange(6), LABELS]),
    "logistic": (F[..., 0], LABELS, stats.bernoulli.pmf(LABELS, special.expit(F[..., 0]))),
    "poisson": (F[..., 0], COUNTS, stats.poisson.pmf(COUNTS, np.exp(F[..., 0]))),
    "gaussian": (F, VALUES, stats.norm.pdf(VALUES, F[..., 0], np.exp(F[..., 1] / 2))),
    ncjax.Loss(lambda f, d: abs(f - d) + np.log(2)): (F[..., 0], VALUES, stats.laplace.pdf(VALUES, F[..., 0])),
}


@pytest.mark.parametrize("loss", CASES)
def test_it_is_the_mixtures_chance_of_all_the_targets(loss):
    f, d, chances = CASES[loss]
    assert_allclose(ncjax.joint_log_loss(f, d, loss=loss), -np.log(chances.prod(1).mean()), rtol=1e-5)


def test_it_tells_apart_ensembles_that_agree_at_every_row():
    unsure = np.zeros((2, 2))
    divided = special.logit([[0.9, 0.9], [0.1, 0.1]])
    scores = jax.jit(jax.vmap(lambda f: ncjax.joint_log_loss(f, [1, 1], loss="logistic")))(np.stack([unsure, divided]))
    assert_allclose(scores, [1.3863, 0.8916], atol=1e-4)


def test_a_long_batch_has_a_finite_score_and_gradient():
    f = 20 * np.random.default_rng(0).normal(size=(3, 200_000))
    score, gradient = jax.value_and_grad(lambda f: ncjax.joint_log_loss(f, np.ones(200_000), loss="logistic"))(f)
    assert_allclose(score, np.log(3) - special.logsumexp(special.log_expit(f).sum(1)), rtol=1e-5)
    assert np.isfinite(gradient).all()


def test_a_member_that_rules_a_target_out_counts_for_nothing():
    f = np.array([[[0, -np.inf]], [[0, 0]]])
    assert_allclose(ncjax.joint_log_loss(f, [1]), np.log(4), rtol=1e-6)
    assert ncjax.joint_log_loss(f[:1], [1]) == np.inf


def test_bad_input_is_refused_by_name():
    for loss in ("squared", "absolute", "exponential"):
        with pytest.raises(ValueError, match="needs outputs that give a probability"):
            ncjax.joint_log_loss(F[..., 0], LABELS, loss=loss)
    with pytest.raises(ValueError, match="labels must run from 0 to 1"):
        ncjax.joint_log_loss(F, LABELS + 1)
    with pytest.raises(ValueError, match="each member must give"):
        ncjax.joint_log_loss(F, LABELS[:1])
    with pytest.raises(ValueError, match="pass loss='logistic'"):
        ncjax.joint_log_loss(F[..., 0], LABELS)
    with pytest.raises(ValueError, match="holds NaN"):
        ncjax.joint_log_loss(F * np.nan, LABELS)
