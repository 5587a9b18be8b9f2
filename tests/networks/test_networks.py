"""One battery for every kind of network. `tests/runtime/test_processes.py` runs them on a mesh."""

import functools
from dataclasses import replace

import jax
import numpy as np
import pytest
from flax import linen, nnx
from numpy.testing import assert_allclose, assert_array_equal

import ncjax
from ncjax.networks.protocol import apply_network
from ncjax.runtime.keys import derive_key, typed_key
from ncjax.training import loop
from ncjax.training.checks import check_rows
from ncjax.training.ensemble import network_of, variables_of
from tests.helpers import SGD, TANH_MLP, assert_trees_close, regression

KEY = np.zeros(2, np.uint32)  # jax.random.key would start the back end before a worker has set its devices
X, Y = regression(40)


class Trunk(linen.Module):
    dropout: float = 0.1

    @linen.compact
    def __call__(self, x, train):
        x = linen.BatchNorm(use_running_average=not train, momentum=0.7)(linen.Dense(6, use_bias=False)(x))
        return linen.Dropout(self.dropout, deterministic=not train)(linen.tanh(x))


class AllThree(linen.Module):
    @linen.compact
    def __call__(self, x):
        return linen.DenseGeneral((3, 1))(linen.tanh(linen.Dense(5)(x)))


LINEAR = ncjax.from_flax(lambda rngs: nnx.Sequential(nnx.Dropout(0.01, rngs=rngs), nnx.Linear(3, 1, rngs=rngs)))
NETWORKS = {  # what the recipe has, and what `load` needs
    "shared": ({"network": ncjax.Shared(ncjax.from_flax(Trunk()), TANH_MLP)}, {"member": ncjax.from_flax(Trunk())}),
    "batch ensemble": ({"network": ncjax.BatchEnsemble((5, 4), "tanh")}, {}),
    "all at once": 2 * ({"network": ncjax.from_flax(AllThree(), members_axis=1)},),
    "list": ({"member": [TANH_MLP, ncjax.MLP((2, 2)), LINEAR]}, {"member": LINEAR}),
}
every_network = pytest.mark.parametrize("name", NETWORKS)


def recipe_for(name, **changes):
    return ncjax.Recipe(
        **{"n_members": 3, "optimizer": SGD, "epochs": 30, "batch_size": 16} | NETWORKS[name][0] | changes
    )


@pytest.mark.slow_after(2)
@every_network
def test_a_step_descends_the_joint_loss(name):
    recipe = recipe_for(name)
    state = ncjax.init(KEY, recipe, X, Y)

    def joint(params, shared):
        variables = replace(variables_of(state), params=params, shared_params=shared)
        f, _ = apply_network(network_of(state), variables, X, typed_key(derive_key(state.key, 0)), True)
        return ncjax.joint_loss(f[..., 0], Y, 0.7).mean() / 2

    own, shared = jax.jit(jax.grad(joint, (0, 1)))(state.params, state.shared_params)
    moved = ncjax.step(recipe, state, X, Y, 0.7)
    assert_trees_close(moved.params, jax.tree.map(lambda p, g: p - 0.1 * 3 * g, state.params, own), 1e-6)
    assert_trees_close(moved.shared_params, jax.tree.map(lambda p, g: p - 0.1 * g, state.shared_params, shared), 1e-6)


@pytest.mark.slow_after(1)
@every_network
def test_it_trains_resumes_saves_decomposes_and_is_pruned(name, tmp_path):
    fit = functools.partial(ncjax.fit, KEY, recipe_for(name, keep_best=True), X, Y, 0.5, validation=(X, Y))
    fit(checkpoint=tmp_path / "work", on_epoch=lambda epoch, model: epoch == 4)
    model = fit(checkpoint=tmp_path / "work")
    assert_trees_close(model, fit(), atol=0)
    assert_trees_close(model, ncjax.train(*fit.args, **fit.keywords), atol=1e-4)
    f, error = ncjax.member_outputs(model, X), ncjax.diagnose(model, X, Y).decomposition.ensemble_error.mean()
    assert error == pytest.approx(model.history.validation_ensemble_error.min(), rel=1e-4)
    assert error < 0.2 * Y.var()
    ncjax.save(ncjax.select_members(model, [2, 0]), tmp_path / "m")
    assert_allclose(
        ncjax.member_outputs(ncjax.load(tmp_path / "m", **NETWORKS[name][1]), X), f[np.array([2, 0])], atol=1e-6
    )


@pytest.mark.slow_after(1)
@every_network
def test_it_sweeps(name, tmp_path):
    result = ncjax.sweep(KEY, recipe_for(name, patience=5), X, Y, [0, 0.5], folds=2, validation=0.2, keep_models=True)
    ncjax.save(result, tmp_path / "s")
    model, rows = ncjax.load(tmp_path / "s", **NETWORKS[name][1]).models[1, 1, 0], result.splits[1].test
    assert result.test_loss[1, 1, 0] == pytest.approx(
        float(np.mean((ncjax.predict(model, X[rows]) - Y[rows]) ** 2)), rel=1e-4
    )
    assert result.engine == "vmap"
    assert np.ptp(result.ambiguity.mean((1, 2))) > 0
    assert result.test_loss.min() < Y.var() / 2


def test_a_list_of_equal_members_is_the_papers_ensemble():
    listed, copies = (recipe_for("list", member=member, epochs=3) for member in ([TANH_MLP] * 3, TANH_MLP))
    assert_allclose(*(ncjax.member_outputs(ncjax.fit(KEY, r, X, Y, 0.5), X) for r in (listed, copies)), atol=1e-5)
    assert replace(ncjax.Recipe(member=[TANH_MLP] * 3), member=[TANH_MLP] * 2).n_members == 2


def test_the_trunk_runs_once_and_equal_heads_move_it_as_one_network_would():
    recipe = ncjax.Recipe(network=ncjax.Shared(ncjax.MLP((7,), "tanh"), ncjax.MLP(())), n_members=5, optimizer=SGD)
    state = ncjax.select_members(ncjax.init(KEY, recipe, X, Y), [0] * 5)
    many, one = (ncjax.step(recipe, own, X, Y, 0.3) for own in (state, ncjax.select_members(state, [0])))
    assert_trees_close(many.shared_params, one.shared_params, 1e-6)
    tanhs = [line for line in jax.jit(ncjax.predict).lower(state, X).as_text().splitlines() if "tanh" in line]
    assert [line.split()[-1] for line in tanhs] == ["tensor<40x7xf32>"]


def test_a_batch_ensembles_member_is_a_network_with_rank_one_factors():
    model = ncjax.fit(KEY, recipe_for("batch ensemble"), X, Y, 0.5)
    own, a = jax.tree.map(lambda leaf: np.asarray(leaf[1]), model.params), X
    for kernel, layer in zip(jax.device_get(model.shared_params), own["factors"], strict=True):
        a = np.tanh(a @ (kernel * np.outer(layer["before"], layer["after"])) + layer["bias"])
    assert_allclose(
        ncjax.member_outputs(model, X)[1], (a @ own["head"]["kernel"] + own["head"]["bias"])[:, 0], atol=1e-5
    )


def test_padding_rows_stay_out_of_batch_statistics():
    network = ncjax.Shared(ncjax.from_flax(Trunk(0.0)), TANH_MLP)
    recipe, rows = recipe_for("shared", network=network, epochs=1, shuffle=False), np.arange(35)

    def by_steps(state):
        for batch in np.split(rows, [16, 32]):
            state = ncjax.step(recipe, state, X[batch], Y[batch], 0.5)
        return variables_of(state)

    expected = by_steps(ncjax.init(KEY, recipe, X, Y))
    for run in (ncjax.fit, ncjax.train):
        assert_trees_close(variables_of(run(KEY, recipe, X[rows], Y[rows], 0.5)), expected)
    sweep = functools.partial(ncjax.sweep, KEY, x=X, y=Y, strengths=[0.5], folds=[(rows, [39])], keep_models=True)
    one, two = (sweep(replace(recipe, epochs=epochs)).models.item() for epochs in (1, 2))
    assert_trees_close(variables_of(two), by_steps(replace(ncjax.init(KEY, recipe, X, Y), **vars(variables_of(one)))))


class TwoInputs(linen.Module):
    @linen.compact
    def __call__(self, x):
        image, shop = (x["image"], x["shop"]) if isinstance(x, dict) else x
        return linen.Dense(1)(image.reshape(len(image), -1) / 255) + linen.Embed(3, 1)(shop)


@pytest.mark.slow_after(1)
@pytest.mark.parametrize("pack", [lambda image, shop: {"image": image, "shop": shop}, lambda *parts: parts])
def test_features_may_be_a_pytree(pack, tmp_path, monkeypatch):
    images, shops = np.random.default_rng(0).integers(256, size=(40, 2, 2), dtype=np.uint8), np.arange(40) % 3
    x, y = pack(images, shops), images[:, 0, 0] / 255 + shops
    recipe = ncjax.Recipe(member=ncjax.from_flax(TwoInputs()), n_members=2, optimizer=SGD, epochs=200, batch_size=16)
    ncjax.save(ncjax.fit(KEY, recipe, x, y, 0.5, validation=(x, y), checkpoint=tmp_path / "work"), tmp_path / "m")
    model = ncjax.load(tmp_path / "m", member=recipe.member)
    monkeypatch.setattr("ncjax.training.features.SCORED_VALUES", 100)
    assert_allclose(ncjax.predict(model, x), y, atol=0.05)
    assert ncjax.sweep(KEY, recipe, x, y, [0.5], folds=2).test_loss.max() < 0.01
    assert ncjax.step(recipe, ncjax.init(KEY, recipe, x, y), x, y, 0.5).steps == 1
    with pytest.raises(ValueError, match="same number of rows"):
        ncjax.fit(KEY, recipe, pack(images, shops[1:]), y, 0.5)
    with pytest.raises(ValueError, match="trained on rows of shape"):
        ncjax.predict(model, images)


def test_images_stay_uint8_in_windows_of_bounded_size():
    recipe, pixels = recipe_for("batch ensemble", epochs=2), np.abs(X * 3).astype(np.uint8)
    assert check_rows(recipe, pixels, Y).x is pixels
    assert_array_equal(*(ncjax.fit(KEY, recipe, x, Y, 0.5).shared_params[0] for x in (pixels, 1.0 * pixels)))
    photos = check_rows(recipe, np.broadcast_to(np.uint8(0), (10_000, 224, 224, 3)), np.zeros(10_000))
    assert 16 * 224 * 224 * 3 * loop._window_batches(recipe, photos) < 1.1 * loop.WINDOW_BYTES


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: ncjax.init(KEY, recipe_for("all at once", n_members=8), X, Y), "needs n_members=3"),
        (lambda: recipe_for("list", n_members=2), "list has 3 members"),
        (lambda: ncjax.Recipe(member=ncjax.BatchEnsemble()), "did you mean network="),
        (lambda: ncjax.Shared(Trunk(), TANH_MLP), "trunk=from_flax"),
        (lambda: ncjax.family.bagging(KEY, recipe_for("shared"), X, Y), "takes no network"),
        (lambda: ncjax.sweep(KEY, recipe_for("list"), X, Y, [0], engine="lanes"), "MLP members only"),
    ],
)
def test_mistakes_are_named(make, message):
    with pytest.raises((ValueError, TypeError), match=message):
        make()
