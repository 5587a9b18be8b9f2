"""Members with optimisers of their own, members that are joined, and members that leave as the user's modules."""

from dataclasses import replace

import jax
import numpy as np
import optax
import pandas as pd
import pytest
from flax import linen, nnx
from numpy.testing import assert_allclose

import ncjax
from ncjax.networks.protocol import Separate, for_each_member
from tests.helpers import ADAM, KERNEL_ADAM, KEY, SGD, TANH_MLP, assert_trees_close, regression

X, Y = regression()
RECIPE = ncjax.Recipe(member=TANH_MLP, n_members=3, epochs=3, batch_size=16)
OPTIMIZERS = [SGD, ADAM, optax.contrib.schedule_free_adamw(0.02, warmup_steps=1)]
HEADS = ncjax.Recipe(network=ncjax.Shared(TANH_MLP, ncjax.MLP(())), n_members=3)


class Net(nnx.Module):
    def __init__(self, rngs):
        self.norm = nnx.BatchNorm(3, rngs=rngs, momentum=0.5)
        self.dropout = nnx.Dropout(0.5, rngs=rngs)
        self.out = nnx.Linear(3, 1, rngs=rngs)

    def __call__(self, x):
        return self.out(self.dropout(self.norm(x)))


NNX = ncjax.from_flax(Net)


def outputs(model):
    return np.asarray(ncjax.member_outputs(model, X))


def fresh(seed=0, x=X, y=Y, **changes):
    return ncjax.init(jax.random.key(seed), replace(RECIPE, **changes), x, y)


def assert_works_as_a_model(model, path, **code):
    f = outputs(model)
    expected = np.average(f, 0, model.weights)
    assert_allclose(ncjax.predict(model, X), expected, atol=1e-5)
    assert_allclose(
        ncjax.diagnose(model, X, Y).decomposition.ensemble_error.mean(), np.mean((expected - Y) ** 2), rtol=1e-4
    )
    ncjax.save(model, path / "model")
    assert_allclose(outputs(ncjax.load(path / "model", **code)), f, atol=1e-6)


@pytest.mark.slow_after(1)
@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"member": [TANH_MLP, ncjax.MLP(()), TANH_MLP]},
        {"member": ncjax.MLP(), "network": replace(HEADS.network, frozen=True)},
    ],
    ids=["copies", "a list", "heads"],
)
def test_at_strength_0_each_member_trains_as_it_would_with_its_optimiser_for_all(changes, tmp_path):
    model = ncjax.fit(KEY, replace(RECIPE, optimizer=OPTIMIZERS, **changes), X, Y, 0.0)
    for i, optimizer in enumerate(OPTIMIZERS):
        alike = ncjax.fit(KEY, replace(RECIPE, optimizer=optimizer, **changes), X, Y, 0.0)
        assert_allclose(outputs(model)[i], outputs(alike)[i], atol=1e-5)
    assert_works_as_a_model(model, tmp_path)


@pytest.mark.slow_after(1)
@pytest.mark.parametrize(
    "call",
    [
        lambda recipe: ncjax.fit(KEY, recipe, X, Y, 0.7, mesh=jax.sharding.Mesh(jax.devices()[:1], "members")),
        lambda recipe: ncjax.sweep(KEY, recipe, X, Y, [0, 0.7], folds=2, trials=9, step_scale=[1, 0.5]).test_loss,
        lambda recipe: jax.grad(lambda strength: ncjax.predict(ncjax.train(KEY, recipe, X, Y, strength), X).sum())(0.7),
    ],
    ids=["a mesh", "a sweep", "a gradient"],
)
def test_a_list_of_equal_optimisers_is_the_one_in_every_way_to_train(call):
    assert_trees_close(call(replace(RECIPE, optimizer=[ADAM] * 3)), call(replace(RECIPE, optimizer=KERNEL_ADAM)), 1e-4)


def test_a_derivative_passes_a_gradient_of_0_under_sgd_and_stays_finite_under_adam():
    def slopes(optimizer):
        zeros = ncjax.from_flax(linen.Dense(1, kernel_init=linen.initializers.zeros))
        recipe = replace(RECIPE, member=zeros, n_members=2, optimizer=optimizer, divergence_factor=None)
        by_targets = jax.jacobian(lambda y: ncjax.member_outputs(ncjax.train(KEY, recipe, X, y, 0.0), X[:1]))
        return np.asarray(jax.jit(by_targets)(0 * Y))

    mixed = slopes([SGD, ADAM])
    assert np.isfinite(mixed).all()
    assert mixed[0].any()
    assert_allclose(mixed[0], slopes(SGD)[0], atol=1e-6)


def test_a_meshs_idle_members_are_left_alone_by_a_list():
    (moved,) = for_each_member(lambda weight, step: (weight + step,), np.zeros(4), Separate([1.0, 2.0, 3.0]))
    assert moved.tolist() == [1, 2, 3, 0]


def test_optimisers_resume_and_follow_the_members_that_are_selected(tmp_path):
    recipe = replace(RECIPE, optimizer=OPTIMIZERS)
    ncjax.fit(KEY, replace(recipe, epochs=1), X, Y, 0.0, checkpoint=tmp_path)
    assert_trees_close(ncjax.fit(KEY, recipe, X, Y, 0.0, checkpoint=tmp_path), ncjax.fit(KEY, recipe, X, Y, 0.0), 0)
    with pytest.raises(ValueError, match="differs in optimizer"):
        ncjax.fit(
            KEY, replace(recipe, optimizer=[SGD, optax.adam(0.01), OPTIMIZERS[2]]), X, Y, 0.0, checkpoint=tmp_path
        )
    state = ncjax.step(recipe, ncjax.init(KEY, recipe, X, Y), X, Y, 0.0)
    two = ncjax.step(ncjax.Recipe(optimizer=[ADAM, SGD]), ncjax.select_members(state, [1, 0]), X, Y, 0.0)
    assert_allclose(outputs(two), outputs(ncjax.step(recipe, state, X, Y, 0.0))[[1, 0]], atol=1e-6)


def test_a_list_of_optimisers_sets_the_size_or_is_refused_by_name():
    assert ncjax.Recipe(optimizer=[SGD, ADAM]).n_members == 2
    for changes in ({"n_members": 3}, {"member": [TANH_MLP] * 3}):
        with pytest.raises(ValueError, match="2 optimizers, but n_members=3"):
            ncjax.Recipe(optimizer=[SGD, ADAM], **changes)
    with pytest.raises(TypeError, match="must be an optax optimiser"):
        ncjax.Recipe(optimizer=[SGD, 0.1])
    with pytest.raises(ValueError, match="none for the weights that they share"):
        ncjax.init(KEY, replace(HEADS, optimizer=OPTIMIZERS), X, Y)
    for engine in ("native", "lanes"):
        with pytest.raises(ValueError, match="needs one optimiser for all members"):
            ncjax.sweep(KEY, replace(RECIPE, optimizer=OPTIMIZERS), X, Y, [0], engine=engine)
    with pytest.raises(ValueError, match="no list of them"):
        ncjax.family.independent(KEY, replace(RECIPE, optimizer=OPTIMIZERS), X, Y)


@pytest.mark.parametrize(
    "recipe",
    [
        replace(RECIPE, prior=1.0),
        replace(RECIPE, member=[TANH_MLP, ncjax.MLP(()), NNX]),
        replace(HEADS, prior=1.0),
        ncjax.Recipe(network=ncjax.from_flax(linen.Dense(3), members_axis=1), n_members=3),
    ],
    ids=["copies", "a list", "heads", "all at once"],
)
def test_joining_undoes_selecting(recipe):
    state = ncjax.init(KEY, recipe, X, Y)
    joined = ncjax.join_members(ncjax.select_members(state, part) for part in ([0], [1, 2]))
    assert_trees_close((joined.params, joined.prior), (state.params, state.prior), 0)
    assert_allclose(outputs(joined), outputs(state), atol=1e-6)


@pytest.mark.slow_after(1)
@pytest.mark.parametrize("other", [{"prior": 3.0}, {"member": ncjax.MLP((2, 2))}, {"member": NNX, "prior": 1.0}])
def test_members_of_any_kind_and_prior_join(other, tmp_path):
    parts = [ncjax.fit(KEY, RECIPE, X, Y, 0.5), fresh(1, n_members=2, **other)]
    joined = ncjax.join_members(parts)
    assert_allclose(outputs(joined), np.concatenate([outputs(part) for part in parts]), atol=1e-5)
    assert_works_as_a_model(joined, tmp_path, member=NNX)


def test_members_without_priors_train_on_after_a_join_with_some_that_have_them():
    plain = ncjax.select_members(ncjax.join_members([fresh(prior=3.0), fresh(1)]), [3, 4, 5])
    assert_trees_close(*(ncjax.fit(KEY, RECIPE, X, Y, 0.5, init=start).params for start in (plain, fresh(1))))


def test_joined_models_count_by_their_members_and_keep_their_weights(tmp_path):
    model = ncjax.fit(KEY, RECIPE, X, Y, 0.5)
    joined = ncjax.join_members([replace(model, weights=np.array([0.5, 0.5, 0])), fresh(n_members=1)])
    assert_allclose(joined.weights, [3 / 8, 3 / 8, 0, 1 / 4])
    assert_works_as_a_model(joined, tmp_path)


def test_one_member_cannot_be_loaded_for_two_different_ones(tmp_path):
    doubled = ncjax.from_flax(linen.Sequential([linen.Dense(1), lambda f: 2 * f]))
    plain = ncjax.from_flax(linen.Sequential([linen.Dense(1)]))
    joined = ncjax.join_members([fresh(member=plain), fresh(member=doubled)])
    assert_works_as_a_model(joined, tmp_path, member=joined.member)
    with pytest.raises(ValueError, match="not the one that this model was saved with"):
        ncjax.load(tmp_path / "model", member=plain)
    with pytest.raises(ValueError, match="has 6 members, and your list 2"):
        ncjax.load(tmp_path / "model", member=[plain, doubled])
    with pytest.raises(TypeError, match="from from_flax or from_equinox"):
        ncjax.load(tmp_path / "model", member=[Net] * 6)


def test_models_that_cannot_be_one_are_refused_with_the_cause():
    model = ncjax.fit(KEY, RECIPE, pd.DataFrame(X, columns=list("abc")), Y, 0.5)
    others = {
        "same loss: model 0 has 'squared', and model 1 has 'absolute'": fresh(loss="absolute"),
        r"outputs: model 0 has \(\), and model 1 has \(3,\)": fresh(y=X),
        "one row of x": fresh(x=X[:, :2]),
        "same columns": fresh(x=pd.DataFrame(X, columns=list("acb"))),
        "same combiner": fresh(combiner="median"),
        "share weights": ncjax.init(KEY, HEADS, X, Y),
        "a gate": replace(model, gate={"kernel": np.zeros((3, 3)), "bias": np.zeros(3)}),
        "diverged": replace(model, diverged=True),
    }
    for cause, other in others.items():
        with pytest.raises(ValueError, match=cause):
            ncjax.join_members([model, other])
    with pytest.raises(ValueError, match="share the very same"):
        ncjax.join_members([ncjax.init(jax.random.key(seed), HEADS, X, Y) for seed in (0, 1)])
    with pytest.raises(ValueError, match="at least one"):
        ncjax.join_members([])
    with pytest.raises(TypeError, match="a list of models"):
        ncjax.join_members(model)


def test_a_member_leaves_as_its_module_in_evaluation_mode():
    recipe = replace(RECIPE, member=[NNX, ncjax.from_flax(linen.Dense(1)), NNX])
    model = ncjax.fit(KEY, recipe, X, Y, 0.5)
    before = outputs(model)
    for i, kind in ((0, Net), (1, linen.Dense), (-1, Net)):
        module = ncjax.member_module(model, i)
        assert isinstance(module, kind)
        assert_allclose(module(X)[:, 0], before[i], atol=1e-5)
    module.train()
    module(X + 9)
    assert_allclose(outputs(model), before, atol=0)


def test_a_member_that_is_no_module_alone_is_refused():
    for state, i, cause in [
        (fresh(), 0, "from MLP"),
        (ncjax.init(KEY, HEADS, X, Y), 0, "from Shared"),
        (fresh(member=NNX, prior=1.0), 0, "plus a prior"),
        (fresh(member=NNX), 3, "members 0 to 2"),
    ]:
        with pytest.raises(ValueError, match=cause):
            ncjax.member_module(state, i)


@pytest.mark.parametrize("combiner", ["centroid", "median"])
def test_a_greedy_pruning_adds_the_member_that_helps_most(combiner, tmp_path):
    model = ncjax.fit(KEY, replace(RECIPE, n_members=7), X, Y, 0.9)
    f = outputs(model)
    curve = ncjax.subset_curve(f, Y, combiner=combiner)

    def error(members):
        return np.mean(((np.mean if combiner == "centroid" else np.median)(f[members], 0) - Y) ** 2)

    kept = []
    for chosen, chosen_error in zip(curve.chosen, curve.chosen_error, strict=True):
        kept.append(min(set(range(7)) - set(kept), key=lambda i: error([*kept, i])))
        assert chosen.tolist() == kept
        assert_allclose(chosen_error, error(kept), rtol=1e-5)
    assert_works_as_a_model(ncjax.select_members(model, curve.chosen[2]), tmp_path)
