import pickle
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose

import ncjax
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
    rule_signal,
    stack,
)

X, Y = regression()
RECIPE = ncjax.Recipe(member=TANH_MLP, n_members=3, optimizer=ADAM, epochs=30, batch_size=16)


@pytest.mark.slow_after(2)
@pytest.mark.parametrize("rule", ["liu", "full", "target", "midpoint"])
def test_per_pattern_sgd_matches_a_numpy_loop(rule, float64):
    x, y = binary(12)
    recipe = ncjax.Recipe(
        member=SIGMOID_MLP, n_members=3, rule=rule, optimizer=SGD, epochs=4, batch_size=1, shuffle=False
    )
    members, errors = first_members(recipe, x, y), []
    for row, d in list(zip(x, y, strict=True)) * 4:
        f = [forward(layers, row)[1] for layers in members]
        errors.append([(np.mean(f) - d) ** 2, np.mean((f - d) ** 2), np.var(f)])
        for i, layers in enumerate(members):
            backward(layers, row, rule_signal(rule, f, i, d, 0.6))
    model = ncjax.fit(KEY, recipe, x, y, 0.6)
    assert_trees_close(model.params, stack(members), 1e-12)
    history = [model.history.ensemble_error, model.history.member_error, model.history.ambiguity]
    assert_allclose(np.transpose(history), np.reshape(errors, (4, 12, 3)).mean(1), atol=1e-12)


@pytest.mark.optimised
def test_minibatches_are_steps_and_the_last_may_be_short():
    recipe = replace(RECIPE, epochs=2, shuffle=False)
    state = ncjax.init(KEY, recipe, X, Y)
    for start in [0, 16, 32] * 2:
        state = ncjax.step(recipe, state, X[start : start + 16], Y[start : start + 16], 0.5)
    assert_allclose(ncjax.predict(ncjax.fit(KEY, recipe, X, Y, 0.5), X), ncjax.predict(state, X), atol=1e-5)
    with pytest.raises(ValueError, match=r"made for rows of x \(3,\)"):
        ncjax.step(recipe, state, X[:, :1], Y, 0.5)


def test_train_under_jit_and_vmap_gives_fits_model():
    models = jax.jit(jax.vmap(ncjax.train, (None, None, None, None, 0)))(KEY, RECIPE, X, Y, jnp.array([0.0, 1.0, 9.0]))
    model = ncjax.fit(KEY, RECIPE, X, Y, 1.0)
    assert_trees_close(jax.tree.map(lambda leaf: leaf[1], models.params), model.params, 1e-4)
    assert model.history.member_error[-1] > 2 * model.history.ensemble_error[-1]
    assert not models.diverged[:2].any()


def test_a_second_fit_compiles_nothing_and_a_model_pickles(compilations):
    ncjax.fit(KEY, RECIPE, X, Y, 0.1)
    compilations.clear()
    model = ncjax.fit(KEY, RECIPE, X + 1, Y, 0.7)
    assert not compilations
    assert_allclose(ncjax.predict(pickle.loads(pickle.dumps(model)), X), ncjax.predict(model, X))


def test_whole_sample_weights_equal_repeated_rows_with_several_outputs():
    recipe, y = replace(RECIPE, batch_size=None, optimizer=SGD), np.column_stack([Y, -Y])
    counts = np.tile([0, 2, 1, 1], 10)
    weighted = ncjax.fit(KEY, recipe, X, y, 0.5, sample_weight=7 * counts)
    assert_trees_close(weighted.params, ncjax.fit(KEY, recipe, X.repeat(counts, 0), y.repeat(counts, 0), 0.5).params)
    assert ncjax.member_outputs(weighted, X).shape == (3, 40, 2)


def test_early_stopping_returns_the_best_weights():
    x, y = regression(30, seed=1)
    model = ncjax.fit(KEY, replace(RECIPE, epochs=500, patience=5), X, Y, 0.5, validation=(x, y + x[:, 2]))
    curve = model.history.validation_ensemble_error
    assert model.best_epoch == curve.argmin() + 1 == len(curve) - 5 < 400
    assert np.mean((ncjax.predict(model, x) - y - x[:, 2]) ** 2) == pytest.approx(curve.min(), rel=1e-5)


def test_at_strength_0_clipping_leaves_each_member_on_its_solo_run():
    recipe = replace(RECIPE, optimizer=optax.chain(optax.clip_by_global_norm(0.05), optax.sgd(0.5)))
    together, solo = (ncjax.fit(KEY, replace(recipe, n_members=size), X, Y, 0.0) for size in (3, 1))
    assert_trees_close(jax.tree.map(lambda leaf: leaf[:1], together.params), solo.params)


def test_nothing_moves_once_a_schedule_reaches_zero():
    recipe = replace(RECIPE, optimizer=optax.adam(lambda count: 0.1 * (count < 5)), batch_size=None, epochs=9)
    errors = ncjax.fit(KEY, recipe, X, Y, 0.5).history.ensemble_error
    assert len(set(errors[:6])) == 6
    assert len(set(errors[5:])) == 1


def test_a_users_rule_trains_by_autodiff():
    own = ncjax.Rule(lambda f, d, gamma: 0.5 * (f - d[None]) ** 2 - gamma * (f - f.mean(0, keepdims=True)) ** 2)
    recipes = [replace(RECIPE, rule=rule, optimizer=KERNEL_ADAM) for rule in (own, "full")]
    assert_trees_close(*(ncjax.fit(KEY, recipe, X, Y, 0.4).params for recipe in recipes), 1e-4)


def test_other_losses_learn():
    x, y = regression(200)
    labels, counts = np.digitize(y, [-0.5, 0.5]), np.random.default_rng(0).poisson(np.exp(y + 1))
    on_kernel = replace(RECIPE, optimizer=KERNEL_ADAM)
    probabilities = ncjax.predict(ncjax.fit(KEY, replace(on_kernel, loss="cross_entropy"), x, labels, 0.5), x)
    assert_allclose(probabilities.sum(1), 1, rtol=1e-5)
    assert np.mean(probabilities.argmax(1) == labels) > 0.85
    rates = ncjax.predict(ncjax.fit(KEY, replace(on_kernel, loss="poisson"), x, counts, 0.5), x)
    assert np.abs(np.log(rates) - y - 1).mean() < 0.25
    huber = ncjax.fit(KEY, replace(RECIPE, loss=ncjax.Loss(optax.huber_loss)), x, y + 100 * (np.arange(200) < 3), 0.5)
    assert np.abs(ncjax.predict(huber, x) - y).mean() < 0.2
    assert huber.history.ambiguity is None


@pytest.mark.parametrize("member", [TANH_MLP, SIGMOID_MLP])
def test_a_huge_learning_rate_is_named(member):
    with pytest.raises(ncjax.DivergenceError, match=r"diverged.*learning rate"):
        ncjax.fit(KEY, replace(RECIPE, member=member, optimizer=optax.sgd(1e6)), *binary(), 0.5)


def test_a_strength_past_the_joint_bound_warns_and_is_named_though_finite():
    recipe = replace(RECIPE, optimizer=SGD, epochs=150)
    assert np.isfinite(ncjax.train(KEY, recipe, X, Y, 1.1).history.member_error).all()
    with pytest.warns(UserWarning, match="joint bound"), pytest.raises(ncjax.DivergenceError, match=r"λ = 1\.1"):
        ncjax.fit(KEY, recipe, X, Y, 1.1)


def test_learning_a_rare_large_target_is_not_divergence():
    x, y = regression(1000)[0], 30_000.0 * (np.arange(1000) == 3)
    recipe = replace(RECIPE, member=ncjax.MLP(()), optimizer=optax.sgd(0.2), batch_size=None)
    assert ncjax.predict(ncjax.fit(KEY, recipe, x, y, 0.0), x).mean() == pytest.approx(30, rel=0.01)


def with_cell(array, index, value):
    array = array.copy()
    array[index] = value
    return array


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"x": with_cell(X, (7, 2), np.nan)}, "x holds NaN at row 7, column 2"),
        ({"x": with_cell(X, (1, 0), 1e60)}, "too large for float32, at row 1, column 0"),
        ({"y": with_cell(Y, 3, np.inf)}, "y holds infinity.*row 3"),
        ({"x": X[:, 0]}, r"x\[:, None\]"),
        ({"x": X.astype(str)}, "array of numbers"),
        ({"y": Y[:-1]}, "same number of rows"),
        ({"strength": [0.1, 0.2]}, "one number"),
        ({"strength": np.nan}, "finite"),
        ({"sample_weight": -np.ones(40)}, "negative"),
        ({"sample_weight": np.zeros(40)}, "zero"),
        ({"validation": (X[:, :2], Y)}, "shaped like"),
        ({"key": 0}, "jax.random.key"),
        ({"recipe": replace(RECIPE, patience=3)}, "validation="),
        ({"recipe": replace(RECIPE, loss="cross_entropy")}, "class labels"),
        ({"recipe": replace(RECIPE, loss="poisson")}, "counts"),
        ({"recipe": replace(RECIPE, member=SIGMOID_MLP)}, r"\[0, 1\]"),
        ({"recipe": replace(RECIPE, optimizer=optax.lbfgs())}, "only gradients and parameters"),
        ({"recipe": replace(RECIPE, optimizer=optax.lookahead(SGD, 5, 0.5))}, "optimiser that it wraps"),
        ({"recipe": replace(RECIPE, loss=ncjax.Loss(lambda f, d: ((f - d) ** 2).mean()))}, "not their mean"),
        ({"recipe": [RECIPE]}, "one Recipe"),
    ],
)
def test_bad_input_names_its_cause(changes, message):
    with pytest.raises((ValueError, TypeError), match=message):
        ncjax.fit(**{"key": KEY, "recipe": RECIPE, "x": X, "y": Y, "strength": 0.5} | changes)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"rule": "full", "loss": "poisson"}, "only for squared loss"),
        ({"member": SIGMOID_MLP, "loss": "cross_entropy"}, "output='linear'"),
        ({"loss": "zero_one"}, "no gradient"),
        ({"n_members": 0}, "n_members"),
        ({"epochs": 2**31}, "epochs"),
        ({"combiner": "vote"}, "train with combiner='probabilities'"),
        ({"member": ncjax.MLP(), "network": TANH_MLP}, "did you mean member="),
        ({"optimizer": optax.sgd}, "optax optimiser"),
    ],
)
def test_bad_recipes(changes, message):
    with pytest.raises((ValueError, TypeError), match=message):
        replace(RECIPE, **changes)


def test_too_big_a_request_is_refused_with_its_size():
    with pytest.raises(MemoryError, match=r"about [\d,.]+ GB.*n_members"):
        ncjax.fit(KEY, replace(RECIPE, member=ncjax.MLP((4096, 4096)), n_members=10**5), X, Y, 0.5)


def test_every_member_and_key_gets_its_own_noise():
    recipe = replace(RECIPE, optimizer=optax.noisy_sgd(0.1, key=0))

    def noise(key):
        state = ncjax.init(key, recipe, X, Y)
        moved = ncjax.step(recipe, state, X, Y, 0.0, sample_weight=np.zeros(40))
        return (moved.params[0]["kernel"] - state.params[0]["kernel"]).reshape(3, -1)

    draws = np.concatenate([noise(KEY), noise(jax.random.key(1))])
    assert len(np.unique(draws.round(4), axis=0)) == 6


def test_a_schedule_free_optimiser_is_judged_at_its_evaluation_weights():
    optimizer = optax.chain(optax.clip(1.0), optax.contrib.schedule_free_adamw(0.05, b1=0.5))
    recipe = replace(RECIPE, optimizer=optimizer, epochs=6, batch_size=None)
    state = ncjax.init(KEY, recipe, X, Y)
    for _ in range(6):
        state = ncjax.step(recipe, state, X, Y, 0.5)
    expected = jax.vmap(optax.contrib.schedule_free_eval_params)(state.optimizer_state[1], state.params)
    assert np.abs(expected[0]["kernel"] - state.params[0]["kernel"]).max() > 0.01
    model = ncjax.fit(KEY, recipe, X, Y, 0.5, validation=(X, Y))
    assert_trees_close(model.params, expected, 1e-4)
    assert_allclose(ncjax.predict(state, X), ncjax.predict(model, X), atol=1e-4)
    assert model.history.validation_ensemble_error[-1] == pytest.approx(
        float(np.mean((ncjax.predict(model, X) - Y) ** 2)), rel=1e-4
    )


@pytest.mark.parametrize("weights", [np.ones(3), np.array([2.0, -1, 0]), np.ones(2) / 2])
def test_combination_weights_that_are_no_shares_are_refused(weights, tmp_path):
    model = replace(ncjax.fit(KEY, RECIPE, X, Y, 0.5), weights=weights)
    for call in (lambda: ncjax.predict(model, X), lambda: ncjax.save(model, tmp_path / "m")):
        with pytest.raises(ValueError, match="weights must"):
            call()


@pytest.mark.parametrize("kind", ["rbg", "philox2x32", "philox4x32"])
def test_any_kind_of_key_will_do(kind):
    if kind != "rbg" and jax.__version_info__ < (0, 11):
        pytest.skip("this JAX has no such keys")
    first, second = (ncjax.fit(jax.random.key(seed, impl=kind), RECIPE, X, Y, 0.5).params for seed in (1, 2))
    assert not np.allclose(first[0]["kernel"], second[0]["kernel"])
