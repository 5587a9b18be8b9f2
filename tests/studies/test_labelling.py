"""Which rows to label next."""

from dataclasses import replace

import jax
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import special

import ncjax
from ncjax import family
from tests.helpers import KEY, TANH_MLP, assert_trees_close, regression

X, Y = regression(12)
POOL, POOL_Y = regression(150, seed=1)
RECIPE = ncjax.Recipe(member=TANH_MLP, n_members=6, epochs=20, batch_size=None, prior=2.0)


def pivots(predictions, n_rows, weights):
    """Pivoted Cholesky on the whole matrix of the members' covariances between rows."""
    deviations = predictions - np.average(predictions, 0, weights)
    covariance = np.einsum("m,mrc,msc->rs", weights, deviations, deviations)
    noise = 0.01 * np.quantile(covariance.diagonal(), 0.75)
    picked = []
    for _ in range(n_rows):
        j = max(set(range(len(covariance))) - set(picked), key=lambda row: covariance[row, row])
        covariance = covariance - np.outer(covariance[j], covariance[j]) / (covariance[j, j] + noise)
        picked.append(j)
    return picked


@pytest.mark.parametrize("weights", [None, np.arange(1, 7) / 21])
@pytest.mark.parametrize("loss", ["squared", "cross_entropy"])
def test_a_batch_is_the_pivots_of_the_members_covariance(loss, weights):
    model = ncjax.fit(KEY, replace(RECIPE, loss=loss), X, Y if loss == "squared" else X.argmax(1), 0.0)
    model = replace(model, weights=weights)
    f = np.asarray(ncjax.member_outputs(model, POOL), float)
    predictions = f[..., None] if loss == "squared" else special.softmax(f, -1)
    expected = pivots(predictions, 20, np.full(6, 1 / 6) if weights is None else weights)
    assert_array_equal(family.most_ambiguous(model, POOL, 20), expected)
    assert_array_equal(jax.jit(family.most_ambiguous, static_argnums=2)(model, POOL, 20), expected)


def test_a_batch_holds_no_copies_while_other_rows_would_teach_more():
    model = ncjax.fit(KEY, RECIPE, X, Y, 0.0)
    copies = np.repeat(POOL, 4, axis=0)
    assert len(np.unique(family.most_ambiguous(model, copies, 4, diverse=False) // 4)) == 1
    assert len(np.unique(family.most_ambiguous(model, copies, 40) // 4)) == 40


@pytest.mark.parametrize("far", [1e4, 1e30])
def test_one_far_candidate_does_not_make_the_batch_a_cluster(far):
    model = ncjax.fit(KEY, replace(RECIPE, member=ncjax.MLP((16,)), n_members=32), X, Y, 0.0)
    clusters = np.repeat(POOL, 8, axis=0) + 1e-3 * np.random.default_rng(0).normal(size=(1200, 3))
    clusters[7] = far
    assert len(np.unique(family.most_ambiguous(model, clusters, 8) // 8)) == 8


def test_every_candidate_is_picked_once_even_if_the_members_agree():
    model = ncjax.fit(KEY, RECIPE, X, Y, 0.0)
    for ensemble in (model, ncjax.select_members(model, [2, 2])):
        assert sorted(family.most_ambiguous(ensemble, POOL, 150).tolist()) == list(range(150))
    with pytest.raises(ValueError, match="at most the number of candidates, 150"):
        family.most_ambiguous(model, POOL, 151)
    with pytest.raises(ValueError, match="at least 2 members"):
        family.most_ambiguous(ncjax.select_members(model, [0]), POOL)


def test_memory_is_linear_in_the_candidates():
    model = ncjax.fit(KEY, RECIPE, X, Y, 0.0)
    many = jax.ShapeDtypeStruct((100_000, 3), np.float32)
    program = jax.jit(lambda x: family.most_ambiguous(model, x, 64)).lower(many).compile()
    assert program.memory_analysis().temp_size_in_bytes < 100_000 * 1000


def test_active_learning_asks_in_batches_and_trains_at_its_strength():
    answer = np.zeros(())

    def label(position):
        answer[()] = POOL_Y[position]  # it reuses its array
        return answer

    options = {"candidates": POOL, "label": label, "n_queries": 7, "batch": 5, "strength": 0.8}
    model = family.active_learning(KEY, RECIPE, X, Y, **options)
    queried = model.found["queried"]
    assert len(set(queried)) == 7
    assert_array_equal(queried[:5], family.most_ambiguous(ncjax.fit(KEY, RECIPE, X, Y, 0.8), POOL, 5))
    expected = ncjax.fit(KEY, RECIPE, np.vstack([X, POOL[queried]]), np.append(Y, POOL_Y[queried]), 0.8)
    assert_trees_close(model.params, expected.params, 1e-4)
    with pytest.raises(ValueError, match="batch must be"):
        family.active_learning(KEY, RECIPE, X, Y, **options | {"batch": 0})


def test_a_bad_label_stops_the_asking_at_once_and_the_others_are_not_lost():
    asked = []

    def label(position):
        asked.append(position)
        return np.nan if len(asked) == 3 else 0.5

    with pytest.raises(ValueError, match="label holds NaN") as caught:
        family.active_learning(KEY, RECIPE, X, Y, candidates=POOL, label=label, n_queries=8, batch=8)
    assert len(asked) == 3
    assert f"row {asked[2]}" in str(caught.value)
    assert f"{{{asked[0]}: 0.5, {asked[1]}: 0.5, " in caught.value.__notes__[-1]
