from dataclasses import replace

import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, special

import ncjax
from ncjax import family
from ncjax.studies.family.genetic import next_emphasis
from ncjax.studies.family.unlabelled_error import solve_weights
from tests.helpers import (
    ADAM,
    KERNEL_ADAM,
    KEY,
    SGD,
    SIGMOID_MLP,
    TANH_MLP,
    assert_trees_close,
    backward,
    binary,
    first_members,
    forward,
    regression,
    stack,
)

(X, Y), (X_TEST, Y_TEST) = regression(200, 6), regression(2000, 6, seed=1)
RECIPE = ncjax.Recipe(member=TANH_MLP, n_members=6, optimizer=KERNEL_ADAM, epochs=20)
IN_JAX = replace(RECIPE, optimizer=ADAM)
TINY = ncjax.Recipe(member=SIGMOID_MLP, n_members=3, optimizer=SGD, epochs=25, batch_size=1, shuffle=False)
TINY_X, TINY_Y = binary(12)
TINY_ROWS = list(range(12)) * 25
CLASSES = X[:, :3].argmax(1)
METHODS = {
    "unlabelled_error": {"unlabelled": X_TEST},
    "optimal_weights": {"unlabelled": X_TEST},
    "active_learning": {"candidates": X_TEST, "label": Y_TEST.item, "n_queries": 2},
    "gefs": {"generations": 2},
    "addemup": {"generations": 2},
    "tuned_training_time": {},
    "decorrelated": {},
    "input_decimation": {"n_features": 3},
    "bagging": {},
    "independent": {},
    "mixture_of_experts": {},
    "adaboost_r1": {"threshold": 0.3},
}
FOUND = {  # programs read these names
    "unlabelled_error": "ambiguity estimated_error member_errors",
    "optimal_weights": "ambiguity estimated_error member_errors",
    "active_learning": "queried",
    "gefs": "emphasis features held_out_error",
    "addemup": "emphasis first_hidden held_out_error hidden",
    "tuned_training_time": "counts epochs out_of_bag_error",
    "decorrelated": "error_correlation",
    "input_decimation": "features",
    "bagging": "counts",
    "independent": "",
    "mixture_of_experts": "share",
    "adaboost_r1": "miss_rates",
}


def error(model):
    return float(np.mean((ncjax.predict(model, X_TEST) - Y_TEST) ** 2))


def outputs(layers):
    return np.array([forward(layers, row)[1] for row in TINY_X])


@pytest.mark.slow_after(2)
@pytest.mark.parametrize("name", METHODS)
def test_every_method_gives_a_model_that_learns_decomposes_and_reloads(name, tmp_path, compilations):
    y = np.eye(3)[CLASSES] if name == "input_decimation" else Y
    model = getattr(family, name)(KEY, IN_JAX, X, y, **METHODS[name])
    assert sorted(model.found) == FOUND[name].split()
    predictions = ncjax.predict(model, X)
    terms = ncjax.ambiguity_decomposition(
        ncjax.member_outputs(model, X), y, weights=ncjax.combination_weights(model, X)
    )
    assert_allclose(terms.ensemble_error, (predictions - y) ** 2, atol=1e-5)
    assert terms.ensemble_error.mean() < 0.5 * y.var()
    ncjax.save(model, tmp_path / "m")
    loaded = ncjax.load(tmp_path / "m")
    assert_array_equal(ncjax.predict(loaded, X), ncjax.predict(jax.device_get(model), X))
    assert_trees_close(loaded.found, model.found, atol=0)
    compilations.clear()
    getattr(family, name)(
        KEY, IN_JAX, X, y, **METHODS[name] | ({"generations": 4} if "generations" in METHODS[name] else {})
    )
    assert not compilations


def test_independent_members_differ_from_those_at_strength_0_only_by_their_row_orders():
    in_order = replace(RECIPE, shuffle=False, optimizer=ncjax.sgd(0.1))
    assert_trees_close(family.independent(KEY, in_order, X, Y).params, ncjax.fit(KEY, in_order, X, Y, 0.0).params)
    twins = replace(in_order, shuffle=True, member=ncjax.MLP((), init_range=1e-9))  # they start alike
    apart, together = family.independent(KEY, twins, X, Y), ncjax.fit(KEY, twins, X, Y, 0.0)
    assert np.ptp(ncjax.member_outputs(together, X), axis=0).max() < 1e-5
    assert np.ptp(ncjax.member_outputs(apart, X), axis=0).mean() > 1e-2


@pytest.mark.parametrize(
    ("name", "argument"), [("unlabelled_error", "unlabelled"), ("active_learning", "candidates"), ("independent", None)]
)
def test_a_table_with_its_columns_in_another_order_is_refused(name, argument):
    table = pd.DataFrame(X, columns=list("abcdef"))
    swapped = table[list("bacdef")]
    options = METHODS[name] | ({argument: swapped} if argument else {})
    with pytest.raises(ValueError, match=f"{argument or 'x'} .*put the columns in the order"):
        ncjax.predict(getattr(family, name)(KEY, RECIPE, table, Y, **options), swapped)


def test_the_unlabelled_estimate_tracks_test_error():
    x, y = regression(1000, 6)
    noise = np.random.default_rng(2).normal(size=x.shape)
    pairs = []
    for blur in (0, 0.3, 0.6, 1.0, 2.0):  # inputs of falling quality
        x_test = X_TEST + blur * np.random.default_rng(3).normal(size=X_TEST.shape)
        model = family.unlabelled_error(KEY, RECIPE, x + blur * noise, y, unlabelled=x_test)
        pairs.append((model.found["estimated_error"], np.mean((ncjax.predict(model, x_test) - Y_TEST) ** 2)))
    estimates, errors = np.transpose(pairs)
    assert np.corrcoef(estimates, errors)[0, 1] > 0.95
    assert_allclose(estimates, errors, rtol=0.3)


def test_optimal_weights_equal_scipys_and_drop_a_useless_member():
    rng = np.random.default_rng(0)
    d = rng.normal(size=300)
    f = d + rng.normal(size=(5, 300)) * np.array([[0.5], [0.6], [0.7], [1], [1]])
    f[4] = d + 3 * (f[0] - d)  # the first member's mistakes, tripled
    errors = ((f - d) ** 2).mean(1)

    def estimate(w):
        return w @ errors - (w @ (f - w @ f) ** 2).mean()

    simplex = {"bounds": [(0, 1)] * 5, "constraints": {"type": "eq", "fun": lambda w: w.sum() - 1}}
    weights = solve_weights(errors, f)
    assert_allclose(weights, optimize.minimize(estimate, np.full(5, 0.2), tol=1e-14, **simplex).x, atol=1e-5)
    assert weights[4] == 0


def test_active_learning_asks_for_the_most_ambiguous_rows():
    first = ncjax.fit(KEY, RECIPE, X, Y, 0.0)
    ranked = np.argsort(-np.var(ncjax.member_outputs(first, X_TEST), axis=0))
    assert_array_equal(jax.jit(lambda x: family.most_ambiguous(first, x, 3, diverse=False))(X_TEST), ranked[:3])
    queried = family.active_learning(KEY, RECIPE, X, Y, **METHODS["active_learning"]).found["queried"]
    assert queried[0] == ranked[0] != queried[1]


def test_gefs_drops_planted_noise_and_members_ignore_what_they_dropped():
    (x, y), recipe = regression(200, 12), replace(RECIPE, n_members=12, epochs=40)
    models = [family.gefs(jax.random.key(seed), recipe, x, y, generations=15) for seed in range(4)]
    kept = np.mean([model.found["features"] for model in models], (0, 1))  # each starts at one half
    assert kept[:2].mean() > 0.9
    assert kept[2:].mean() < 0.4
    spoilt = np.where(models[0].found["features"][0], x, 99)
    assert_allclose(*(ncjax.member_outputs(models[0], rows)[0] for rows in (x, spoilt)), atol=1e-6)


def test_addemup_changes_topologies_and_improves():
    model = family.addemup(KEY, RECIPE, X, Y, generations=6)
    assert sorted(model.found["hidden"][:, 0]) != sorted(model.found["first_hidden"][:, 0])
    assert error(model) < error(family.addemup(KEY, RECIPE, X, Y, generations=0))
    (used,), (hidden, out) = jax.device_get((model.member_state["units"], model.params))
    by_hand = (np.tanh(X @ hidden["kernel"][0] + hidden["bias"][0]) * used[0]) @ out["kernel"][0]
    assert_allclose(ncjax.member_outputs(model, X)[0], by_hand[:, 0] + float(out["bias"][0, 0]), atol=1e-5)


@pytest.mark.parametrize(("after", "factor"), [((0.9, 2, 0), 1), ((1, 0.9, 0.9), 1.1), ((1, 1.1, 1.1), 0.9)])
def test_emphasis_moves_only_when_the_error_stops_falling(after, factor):
    assert next_emphasis(1.0, np.ones(3), np.array(after)) == factor


def test_tuned_training_time_returns_the_least_out_of_bag_error():
    y, recipe = Y + np.random.default_rng(0).normal(size=200), replace(RECIPE, epochs=60)
    model, alone = (family.tuned_training_time(KEY, recipe, X, y, stop=stop) for stop in ("ensemble", "member"))
    unseen, f = model.found["counts"] == 0, np.asarray(ncjax.member_outputs(model, X))
    by_hand = np.mean([(f[unseen[:, n], n].mean() - y[n]) ** 2 for n in range(200) if unseen[:, n].any()])
    assert model.found["out_of_bag_error"].min() == pytest.approx(by_hand, rel=1e-5)
    assert set(model.found["epochs"]) == {model.found["out_of_bag_error"].argmin() + 1} != {60}
    own = ((np.asarray(ncjax.member_outputs(alone, X)) - y) ** 2 * unseen).sum(1)
    assert (own <= ((f - y) ** 2 * unseen).sum(1) + 1e-4).all()
    assert len(set(alone.found["epochs"])) > 1


@pytest.mark.parametrize("links", ["neighbours", "pairs"])
def test_the_shifted_target_equals_descent_on_rosens_loss(links):
    members = first_members(TINY, TINY_X, TINY_Y)
    for j, layers in enumerate(members):
        earlier = (TINY_Y - outputs(members[j - 1])) * (j == 1 or (j == 2 and links == "neighbours"))
        for n in TINY_ROWS:  # half the derivative of (d−f)² + λ(d−fᵢ)(d−f)
            backward(layers, TINY_X[n], (-2 * (TINY_Y[n] - forward(layers, TINY_X[n])[1]) - 0.8 * earlier[n]) / 2)
    assert_trees_close(family.decorrelated(KEY, TINY, TINY_X, TINY_Y, strength=0.8, links=links).params, stack(members))


def test_decorrelation_lowers_error_correlation():
    plain, strong = (family.decorrelated(KEY, RECIPE, X, Y, strength=s).found["error_correlation"] for s in (0.0, 1.5))
    assert np.diag(strong, 1).mean() < np.diag(plain, 1).mean() - 0.1


def test_input_decimation_picks_by_correlation():
    recipe = replace(RECIPE, loss="cross_entropy")
    chosen = family.input_decimation(KEY, recipe, X * [1, 100, 1, 1000, 1, 0] / 100, CLASSES, n_features=1)
    assert_array_equal(chosen.found["features"], np.eye(3, 6))
    with pytest.raises(ValueError, match="at least 3 classes"):
        family.input_decimation(KEY, recipe, X, CLASSES % 2, n_features=1)


def test_bagging_equals_numpy_on_the_resampled_rows():
    model, members = (
        family.bagging(KEY, replace(TINY, batch_size=None), TINY_X, TINY_Y),
        first_members(TINY, TINY_X, TINY_Y),
    )
    for i, counts in enumerate(model.found["counts"]):
        assert counts.min() == 0 < counts.max()
        for _ in range(25):  # a full-batch step is the sum of its copies' steps, over the 12 rows
            moved = [jax.tree.map(np.copy, members[i]) for _ in range(counts.sum())]
            for layers, n in zip(moved, np.repeat(np.arange(12), counts), strict=True):
                backward(layers, TINY_X[n], forward(layers, TINY_X[n])[1] - TINY_Y[n])
            members[i] = jax.tree.map(lambda old, new: old + (new - old[None]).sum(0) / 12, members[i], stack(moved))
    assert_trees_close(model.params, stack(members))


def test_mixture_of_experts_equals_numpy():
    members, kernel, bias = first_members(TINY, TINY_X, TINY_Y), np.zeros((3, 3)), np.zeros(3)
    for n in TINY_ROWS:
        row, residuals = (TINY_X[n], np.array([forward(layers, TINY_X[n])[1] - TINY_Y[n] for layers in members]))
        gate = special.softmax(kernel @ row + bias)
        posterior = gate * np.exp(-(residuals**2) / 2) / (gate @ np.exp(-(residuals**2) / 2))
        for layers, signal in zip(members, posterior * residuals, strict=True):
            backward(layers, row, signal)
        kernel, bias = kernel - 0.1 * np.outer(gate - posterior, row), bias - 0.1 * (gate - posterior)
    expected = (special.softmax(TINY_X @ kernel.T + bias, 1).T * [outputs(layers) for layers in members]).sum(0)
    assert_allclose(ncjax.predict(family.mixture_of_experts(KEY, TINY, TINY_X, TINY_Y), TINY_X), expected, atol=1e-5)


def test_a_mixture_of_classifiers_mixes_probabilities():
    model = family.mixture_of_experts(KEY, replace(RECIPE, loss="cross_entropy"), X, CLASSES)
    each, gate = special.softmax(ncjax.member_outputs(model, X), -1), ncjax.combination_weights(model, X)
    expected = np.einsum("mn,mnk->nk", gate, each)
    assert_allclose(ncjax.predict(model, X), expected, atol=1e-5)
    losses = ncjax.diagnose(model, X, CLASSES).decomposition.ensemble_error
    assert_allclose(losses, -np.log(expected[np.arange(200), CLASSES]), atol=1e-4)


def test_adaboost_r1_equals_numpy():
    weight, votes, kept = np.full(12, 1 / 12), [], []
    for layers in first_members(TINY, TINY_X, TINY_Y):
        for n in TINY_ROWS:
            backward(layers, TINY_X[n], 12 * weight[n] * (forward(layers, TINY_X[n])[1] - TINY_Y[n]))
        missed = np.abs(outputs(layers) - TINY_Y) > 0.5
        if (beta := weight[missed].sum() / weight[~missed].sum()) >= 1:
            break
        votes.append(-np.log(beta))
        kept.append(outputs(layers))
        weight = np.where(missed, weight, beta * weight)
        weight /= weight.sum()
    assert len(kept) > 1
    model = family.adaboost_r1(KEY, TINY, TINY_X, TINY_Y, threshold=0.5)
    assert_allclose(ncjax.predict(model, TINY_X), np.average(kept, 0, votes), atol=1e-5)
    with pytest.raises(ValueError, match="raise it"):
        family.adaboost_r1(KEY, TINY, TINY_X, TINY_Y, threshold=1e-4)


@pytest.mark.slow_after(2)
@pytest.mark.parametrize(
    ("method", "options", "engine"),
    [
        (family.bagging, {}, "native"),
        (family.independent, {}, "native"),
        (family.decorrelated, {}, "native"),
        (family.tuned_training_time, {}, "native"),
        (family.adaboost_r1, {"threshold": 2.0}, "native"),
        (family.gefs, {"generations": 0}, "single"),  # the kernel has no masks
    ],
)
def test_a_method_trains_on_the_engine_that_fit_would_choose(method, options, engine):
    recipe = ncjax.Recipe(member=ncjax.MLP((2,), "tanh"), n_members=2, epochs=1)
    assert method(KEY, recipe, *ncjax.datasets.friedman(60), **options).engine == engine
