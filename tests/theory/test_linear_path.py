import contextlib
import tracemalloc
from dataclasses import replace

import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose
from scipy import linalg

import ncjax
from tests.helpers import KEY, regression

X, Y = regression(60)
M, H = 4, 3
FEATURES = np.random.default_rng(0).normal(size=(M, 60, H)) + Y[:, None]
PHI = np.hstack(FEATURES)


@pytest.mark.parametrize("ridge", [0.0, 0.1])
def test_weights_freedom_and_loss_match_direct_solves(ridge):
    strengths, gram = [0, 0.5, 0.99, 1], PHI.T @ PHI / 60
    path = ncjax.linear_path(FEATURES, Y, strengths, ridge=ridge)
    blocks = linalg.block_diag(*(own.T @ own / 60 for own in FEATURES))
    for i, lam in enumerate(strengths):
        solve = np.linalg.solve(M * (1 - lam) * blocks + lam * gram + M * ridge * np.eye(M * H), PHI.T / 60)
        assert_allclose(path.weights[i].ravel(), M * solve @ Y, atol=1e-9)
        assert path.degrees_of_freedom[i] == pytest.approx(np.trace(PHI @ solve))
        assert path.training_loss[i] == pytest.approx(np.mean((PHI @ solve @ Y - Y) ** 2))


class OwnColumns:
    """Linear in its features, which it picks from a row by the one-hot `state`."""

    def init(self, key, x, n_outputs):
        return np.zeros((H, 1)), np.zeros(M)

    def apply(self, params, state, x, *, key, train):
        return (state @ x.reshape(-1, M, H)) @ params, state


def test_gradient_training_converges_to_it(float64):
    recipe = ncjax.Recipe(member=OwnColumns(), n_members=M, optimizer=optax.sgd(0.2))
    state = replace(ncjax.init(KEY, recipe, PHI, Y), member_state=np.eye(M))
    for _ in range(800):
        state = ncjax.step(recipe, state, PHI, Y, 0.8)
    assert_allclose(ncjax.linear_path(FEATURES, Y, [0.8]).predict(FEATURES)[0], ncjax.predict(state, PHI), atol=1e-8)


def test_dependent_features_at_strength_1_give_least_squares():
    features = np.concatenate([FEATURES, FEATURES[..., :1], np.ones((M, 60, 1))], axis=2)
    y = np.column_stack([Y, Y**2])
    path, phi = ncjax.linear_path(features, y, [0, 1]), np.hstack(features)
    assert_allclose(path.predict(features)[1], phi @ np.linalg.lstsq(phi, y)[0], atol=1e-8)
    assert_allclose(path.degrees_of_freedom, [H + 1, np.linalg.matrix_rank(phi)])


def test_features_in_very_different_units_are_all_used():
    features = np.column_stack([np.ones(60), X[:, 0], 1e7 * (10 + X[:, 1])])[None]
    path = ncjax.linear_path(features, 3 * X[:, 0] + 1, [0])
    assert (path.training_loss[0], path.degrees_of_freedom[0]) == pytest.approx((0, 3), abs=1e-9)


def test_leave_one_out_is_close_to_refitting():
    strengths = [0, 0.9, 1]
    refits = [
        ncjax.linear_path(np.delete(FEATURES, i, 1), np.delete(Y, i), strengths).predict(FEATURES[:, [i]])[:, 0] - Y[i]
        for i in range(60)
    ]
    path = ncjax.linear_path(FEATURES, Y, strengths)
    assert_allclose(path.leave_one_out_loss, np.mean(np.square(refits), 0), rtol=0.02)
    assert path.best_strength() == strengths[np.mean(np.square(refits), 0).argmin()]


def test_a_strength_without_a_minimum_is_refused():
    with pytest.raises(ValueError, match="no minimum"):
        ncjax.linear_path(FEATURES, Y, [1.4])


def test_fixed_features_follow_the_gaussian_kernel():
    x = X[:5]
    kernel = np.exp(-((x[:, None] - x) ** 2).sum(-1) / 8)
    assert_allclose(ncjax.rbf_features(x, x[None], length_scale=2.0)[0], kernel, rtol=1e-5)
    features = ncjax.fourier_features(KEY, x, n_members=2, n_features=20_000, length_scale=2.0)
    assert_allclose(features[1] @ features[1].T, kernel, atol=0.03)
    assert not np.allclose(features[0], features[1])


@pytest.mark.parametrize("shape", [(9, 8, 3), (3, 8, 11)])
@pytest.mark.parametrize("ridge", [0.0, 0.1])
def test_many_features_are_solved_by_rows_to_the_same_fit(shape, ridge):
    (m, n, h), strengths = shape, [0, 0.5, 0.99]
    features, y = np.random.default_rng(0).normal(size=shape), X[:8, :2]
    path, phi = ncjax.linear_path(features, y, strengths, ridge=ridge), np.hstack(features)
    blocks = linalg.block_diag(*(own.T @ own / n for own in features))
    for i, lam in enumerate(strengths):
        curvature = m * (1 - lam) * blocks + lam * phi.T @ phi / n + m * ridge * np.eye(m * h)
        solve = np.linalg.pinv(curvature, 1e-12) @ phi.T / n
        assert_allclose(path.predict(features)[i], phi @ solve @ y, atol=1e-8)
        assert path.degrees_of_freedom[i] == pytest.approx(np.trace(phi @ solve))
        if ridge or h < n:  # or the weights are not unique
            assert_allclose(path.weights[i].reshape(-1, 2), m * solve @ y, atol=1e-8)
            held_out = (phi @ solve @ y - y) / (1 - np.diag(phi @ solve))[:, None]
            assert path.leave_one_out_loss[i] == pytest.approx(np.mean(held_out**2))
    assert ridge or ncjax.linear_path(features, y, [1]).training_loss[0] < 1e-20
    for lam in (1.01, 1.2, 3):
        curvature = m * (1 - lam) * blocks + lam * phi.T @ phi / n + m * ridge * np.eye(m * h)
        has_minimum = np.linalg.eigvalsh(curvature)[0] > -1e-9
        with contextlib.nullcontext() if has_minimum else pytest.raises(ValueError, match="no minimum"):
            ncjax.linear_path(features, y, [lam], ridge=ridge)


def test_forty_thousand_features_need_no_square_of_them():
    features = np.random.default_rng(0).normal(size=(1000, 60, 40))
    tracemalloc.start()
    ncjax.linear_path(features, Y, [0, 0.9])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10 * features.nbytes


@pytest.mark.parametrize("ridge", [np.array([0.1, 1.0]), [0.1]])
def test_several_ridges_are_refused_with_the_remedy(ridge):
    with pytest.raises(ValueError, match="call linear_path once for each"):
        ncjax.linear_path(np.ones((2, 5, 3)), np.ones(5), [0.5], ridge=ridge)
