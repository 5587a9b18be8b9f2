"""Training on unlabelled rows."""

import functools
from dataclasses import replace

import jax
import numpy as np
import optax
import pandas as pd
import pytest

import ncjax
from ncjax.runtime.progress import Pace
from ncjax.training.order import unlabelled_batch
from ncjax.training.rows import TrainingData
from tests.helpers import KEY, SGD, SIGMOID_MLP, assert_trees_close, backward, binary, first_members, forward, stack
from tests.networks.test_networks import Trunk

X, Y = binary(8)
U = np.random.default_rng(1).normal(size=(5, 3))
RECIPE = ncjax.Recipe(member=SIGMOID_MLP, n_members=3, optimizer=SGD, epochs=3, batch_size=2, disagreement=0.4)
PLAIN = replace(RECIPE, disagreement=None)


def fit(recipe=RECIPE, **options):
    return ncjax.fit(KEY, recipe, X, Y, 0.5, **{"unlabelled": U} | options)


def test_fit_and_train_match_a_numpy_loop():
    recipe = replace(RECIPE, shuffle=False)
    members = first_members(recipe, X, Y)
    for step in range(12):
        labelled, unlabelled = [2 * step % 8, 2 * step % 8 + 1], [[0, 1], [2, 3], [4, 0]][step % 3]
        f, u = (
            np.array([[forward(own, row)[1] for row in x] for own in members]) for x in (X[labelled], U[unlabelled])
        )
        signals = np.hstack([f - Y[labelled] - 0.5 * (f - f.mean(0)), -0.4 * (u - u.mean(0))]) / 2
        for i, own in enumerate(members):  # the batch's step is the sum of its rows', each from the same weights
            moved = [jax.tree.map(np.copy, own) for _ in range(4)]
            for copy, row, signal in zip(moved, [*X[labelled], *U[unlabelled]], signals[i], strict=True):
                backward(copy, row, signal)
            members[i] = jax.tree.map(lambda old, *new: sum(new) - 3 * old, own, *moved)
    model = fit(recipe)
    assert model.engine == "single"
    assert_trees_close(model.params, stack(members), 1e-6)
    assert_trees_close(ncjax.train(KEY, recipe, X, Y, 0.5, unlabelled=U).params, stack(members), 1e-6)


def test_a_step_on_a_trunk_adds_the_gradient_of_the_predictions_variance_and_moves_no_statistic():
    network = ncjax.Shared(ncjax.from_flax(Trunk()), ncjax.MLP(()))  # with dropout and batch norm
    recipe = ncjax.Recipe(network=network, n_members=3, loss="cross_entropy", combiner="median", optimizer=SGD)
    state = ncjax.init(KEY, recipe, X, Y.astype(int))
    plain = ncjax.step(recipe, state, X, Y.astype(int), 0.5)
    after = ncjax.step(replace(recipe, disagreement=-2), state, X, Y.astype(int), 0.5, unlabelled=U)

    def variance(params, shared):
        own = replace(state, params=params, shared_params=shared)
        return jax.nn.softmax(ncjax.member_outputs(own, U)).var(0).sum(-1).mean()

    own, shared = jax.jit(jax.grad(variance, (0, 1)))(state.params, state.shared_params)
    assert_trees_close(after.params, jax.tree.map(lambda w, g: w - 0.1 * 2 * 3 * g, plain.params, own), 1e-6)
    assert_trees_close(
        after.shared_params, jax.tree.map(lambda w, g: w - 0.1 * 2 * g, plain.shared_params, shared), 1e-6
    )
    assert_trees_close(after.shared_state, plain.shared_state, 1e-7)


def test_each_pass_takes_every_unlabelled_row_in_a_new_order():
    data = TrainingData(
        train=None, probe=None, validation=None, order_key=np.ones(2, np.uint32), unlabelled=np.arange(9)
    )
    batches = jax.jit(jax.vmap(functools.partial(unlabelled_batch, RECIPE, data)))(np.arange(10, dtype=np.uint32))
    first, second = np.reshape(batches, (2, 10)).tolist()
    assert sorted(first[:9]) == sorted(second[:9]) == list(range(9))
    assert first != second


def test_a_run_resumes_within_an_epoch_to_the_same_bits_and_only_on_the_same_rows(tmp_path, monkeypatch):
    whole, run, calls = fit(), Pace.run, iter(range(100))

    def one_batch(pace, train):
        if next(calls) == 7:
            raise KeyboardInterrupt
        pace.budget = 1
        return run(pace, train)

    monkeypatch.setattr(Pace, "run", one_batch)
    with pytest.raises(KeyboardInterrupt):
        fit(checkpoint=tmp_path)
    assert_trees_close(fit(checkpoint=tmp_path), whole, atol=0)
    assert next(calls) == 13  # twelve batches, and the interruption
    with pytest.raises(ValueError, match=r"differs in unlabelled\."):
        fit(checkpoint=tmp_path, unlabelled=U[::-1])
    with pytest.raises(ValueError, match=r"differs in disagreement\."):
        fit(replace(RECIPE, disagreement=0.5), checkpoint=tmp_path)


@pytest.mark.parametrize("loss", ["squared", "poisson"])
def test_unbounded_predictions_stop_parting(loss):
    x = X * [1, 1, 0]  # so no label holds the members' weights of the last column
    recipe = ncjax.Recipe(member=ncjax.MLP(()), n_members=3, loss=loss, disagreement=0.3, epochs=3000)
    f = ncjax.member_outputs(ncjax.fit(KEY, recipe, x, Y, 0.0, unlabelled=U), U)
    variances = np.var(np.exp(f) if loss == "poisson" else f, 0)
    assert 0.9 < variances.max() < 20


def test_too_large_a_disagreement_is_blamed():
    with pytest.raises(ncjax.DivergenceError, match="Likely cause: a disagreement"):
        fit(replace(RECIPE, member=ncjax.MLP(()), disagreement=500))


NO_ROWS, NO_USE = "acts on unlabelled rows, and there are none", r"need Recipe\(disagreement=\)"
FRAME = pd.DataFrame(X, columns=list("abc"))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: fit(unlabelled=None), NO_ROWS),
        (lambda: ncjax.train(KEY, RECIPE, X, Y, 0.5), NO_ROWS),
        (lambda: ncjax.step(RECIPE, ncjax.init(KEY, RECIPE, X, Y), X, Y, 0.5), NO_ROWS),
        (lambda: ncjax.sweep(KEY, RECIPE, X, Y, [0]), NO_ROWS),
        (lambda: ncjax.sweep(KEY, PLAIN, X, Y, [0], grid={"disagreement": [0, 0.1]}), NO_ROWS),
        (lambda: ncjax.bias_variance_sweep(KEY, RECIPE, X, Y, [0], test=(X, Y)), NO_ROWS),
        (lambda: ncjax.diagnose(RECIPE, X, Y, train=(X, Y), strength=0), NO_ROWS),
        (lambda: ncjax.family.bagging(KEY, RECIPE, X, Y), NO_ROWS),
        (lambda: fit(PLAIN), NO_USE),
        (lambda: ncjax.train(KEY, PLAIN, X, Y, 0.5, unlabelled=U), NO_USE),
        (lambda: fit(engine="native"), "cannot do disagreement"),
        (lambda: fit(unlabelled=U[:, :2]), "rows like those of x"),
        (lambda: fit(unlabelled=U[:0]), "unlabelled must be a non-empty"),
        (lambda: fit(unlabelled=U * [1, np.nan, 1]), "unlabelled holds NaN at row 0, column 1"),
        (
            lambda: ncjax.fit(KEY, RECIPE, FRAME, Y, 0, unlabelled=FRAME[list("bac")]),
            "unlabelled has 'b' as its column",
        ),
        (lambda: replace(RECIPE, disagreement=np.nan), "finite number"),
        (lambda: replace(RECIPE, disagreement=True), "finite number"),
        (lambda: replace(RECIPE, loss=ncjax.Loss(optax.losses.multiclass_hinge_loss, labels=True)), "inverse_link"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
