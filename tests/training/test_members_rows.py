"""Members with rows of their own: a weight for each member and row, and resampling."""

from dataclasses import replace

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import ncjax
from ncjax.training.resample import draw_copies
from tests.helpers import KEY, SIGMOID_MLP, assert_trees_close, backward, binary, first_members, forward, stack

X, Y = binary()
WEIGHTS = np.random.default_rng(0).integers(3, size=(40, 3)) * (np.arange(40) != 7)[:, None]
RECIPE = ncjax.Recipe(member=SIGMOID_MLP, n_members=3, optimizer=ncjax.sgd(0.1), epochs=2, batch_size=1, shuffle=False)
BAGGED = replace(RECIPE, resample="bootstrap")


def copies_of(recipe):
    run_key = np.asarray(ncjax.init(KEY, recipe, X, Y).key)
    return draw_copies(recipe.resample, run_key, recipe.n_members, np.arange(40)).T


def by_hand(weights, strength=0.8):
    members = first_members(RECIPE, X, Y)
    for row, d, w in list(zip(X, Y, weights, strict=True)) * RECIPE.epochs:
        f = np.array([forward(layers, row)[1] for layers in members])
        for layers, own, weight in zip(members, f, w, strict=True):
            if weight:
                backward(layers, row, weight * ((1 - strength) * own + strength * np.average(f, weights=w) - d))
    return stack(members)


TRAINERS = {
    "native": lambda recipe, **options: ncjax.fit(KEY, recipe, X, Y, 0.8, engine="native", **options),
    "single": lambda recipe, **options: ncjax.fit(KEY, recipe, X, Y, 0.8, engine="single", **options),
    "train": lambda recipe, **options: ncjax.train(KEY, recipe, X, Y, 0.8, **options),
}


@pytest.mark.parametrize("trainer", TRAINERS.values(), ids=TRAINERS)
def test_training_equals_a_numpy_loop(trainer):
    weights, recipe = WEIGHTS / WEIGHTS.mean(), replace(RECIPE, resample=0.5)
    assert_trees_close(trainer(RECIPE, sample_weight=WEIGHTS).params, by_hand(weights))
    assert_trees_close(trainer(recipe, sample_weight=WEIGHTS).params, by_hand(weights * 2 * copies_of(recipe)))


def test_steps_take_the_weights_as_given():
    state = ncjax.init(KEY, RECIPE, X, Y)
    for i in list(range(40)) * RECIPE.epochs:
        state = ncjax.step(RECIPE, state, X[[i]], Y[[i]], 0.8, sample_weight=WEIGHTS[[i]])
    assert_trees_close(state.params, by_hand(WEIGHTS))


def test_bagging_is_a_bootstrap_at_strength_0():
    model = ncjax.family.bagging(KEY, replace(RECIPE, rule="full"), X, Y)
    assert_trees_close(model.params, ncjax.fit(KEY, BAGGED, X, Y, 0).params)
    assert_trees_close(model.params, by_hand(model.found["counts"].T, 0))


def test_the_draws_have_their_distributions_and_are_independent():
    key, positions = np.uint32([0, 1]), np.arange(50_000)
    copies, kept = draw_copies("bootstrap", key, 8, positions), draw_copies(0.3, key, 8, positions)
    assert_allclose(np.bincount(copies.ravel())[:6] / copies.size, stats.poisson.pmf(range(6), 1), atol=0.003)
    assert_allclose(np.bincount(kept.ravel()) / kept.size, [0.7, 0.3], atol=0.003)
    others = np.roll(copies, 1, axis=1), draw_copies("bootstrap", key + np.uint32(1), 8, positions)
    assert_allclose(np.corrcoef(np.vstack([copies, *others])), np.eye(24), atol=0.02)
    assert_array_equal(draw_copies("bootstrap", key, 3, positions[70:90]), copies[:3, 70:90])


def test_a_sweep_scores_the_whole_ensemble_and_every_engine_draws_alike():
    folds, grid = [(np.arange(30), np.arange(30, 40))], {"resample": ["bootstrap"]}
    options = {"folds": folds, "trials": 2, "sample_weight": WEIGHTS, "keep_models": True, "grid": grid}
    native, lanes = (ncjax.sweep(KEY, RECIPE, X, Y, [0, 0.8], engine=e, **options) for e in ("native", "lanes"))
    assert_allclose(lanes.test_loss, native.test_loss, rtol=1e-5)
    errors = [(ncjax.predict(model, X[30:]) - Y[30:]) ** 2 for model in native.models.flat]
    assert_allclose(native.test_loss.ravel(), np.average(errors, 1, WEIGHTS[30:].mean(1)), rtol=1e-5)


@pytest.mark.slow_after(1)
@pytest.mark.parametrize("engine", ["native", "single"])
def test_a_row_keeps_its_draw_in_any_slab(engine, monkeypatch, tmp_path):
    def fit(recipe, x, y, **options):
        return ncjax.fit(KEY, recipe, x, y, 0.8, engine=engine, **options).params

    monkeypatch.setattr("ncjax.engines.sources.SLAB_VALUES", 48)
    assert_trees_close(fit(BAGGED, [(X[:25], Y[:25]), (X[25:], Y[25:])], None), by_hand(copies := copies_of(BAGGED)))
    # A file's rows come in new slabs each epoch. Weights are scaled to a mean of 1, and copies are not.
    np.save(tmp_path / "x.npy", X)
    mapped, rate = np.load(tmp_path / "x.npy", mmap_mode="r"), ncjax.sgd(0.1 * copies.mean())
    expected = fit(replace(RECIPE, shuffle=True, optimizer=rate), mapped, Y, sample_weight=copies)
    assert_trees_close(fit(replace(BAGGED, shuffle=True), mapped, Y), expected)


def test_a_source_that_shuffles_cannot_be_resampled():
    class Shuffling:
        rng = np.random.default_rng(0)

        def __iter__(self):
            order = self.rng.permutation(40)
            yield X[order], Y[order]

    with pytest.raises(ValueError, match="another order"):
        ncjax.fit(KEY, BAGGED, Shuffling(), None, 0.5)


def test_a_resumed_run_has_the_same_bits_and_other_samples_are_other_work(tmp_path):
    def fit(recipe=BAGGED, sample_weight=WEIGHTS, **options):
        return ncjax.fit(KEY, recipe, X, Y, 0.8, sample_weight=sample_weight, **options)

    fit(replace(BAGGED, epochs=1), checkpoint=tmp_path)
    assert_trees_close(fit(checkpoint=tmp_path), fit(), atol=0)
    for changed, name in ({"recipe": RECIPE}, "resample"), ({"sample_weight": WEIGHTS[:, ::-1]}, "data"):
        with pytest.raises(ValueError, match=name):
            fit(checkpoint=tmp_path, **changed)


CALLS = {
    "fit": lambda recipe, w: ncjax.fit(KEY, recipe, X, Y, 0.5, sample_weight=w),
    "a source": lambda recipe, w: ncjax.fit(KEY, recipe, [(X, Y, w)], None, 0.5),
    "train": lambda recipe, w: ncjax.train(KEY, recipe, X, Y, 0.5, sample_weight=w),
    "sweep": lambda recipe, w: ncjax.sweep(KEY, recipe, X, Y, [0.5], folds=2, sample_weight=w),
}


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_bad_weights_are_named(call):
    for changes, weights, message in [
        ({}, WEIGHTS.T, r"or \(40, 3\)"),
        ({}, WEIGHTS[:, :1], r"or \(40, 3\)"),
        ({}, -WEIGHTS, "no negative weight"),
        ({}, WEIGHTS * [1, np.nan, 1], "NaN at row 0, column 1"),
        ({}, WEIGHTS * [1, 0, 1], "member 1 has no training rows"),
        ({"resample": 1e-6}, None, "member 0 has no training rows: resample"),
        ({"rule": "target"}, WEIGHTS, "needs rule='liu'"),
        ({"combiner": ncjax.Combiner(lambda f: f.max(0))}, WEIGHTS, r"\(f, weights\)"),
    ]:
        with pytest.raises(ValueError, match=message):
            call(replace(RECIPE, **changes), weights)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        *[(lambda bad=bad: ncjax.Recipe(resample=bad), "resample must be") for bad in (0, 1.5, np.nan, True, "bag")],
        (lambda: ncjax.Recipe(resample=0.5, rule="full"), "needs rule='liu'"),
        (lambda: ncjax.step(BAGGED, ncjax.init(KEY, BAGGED, X, Y), X, Y, 0.5), "only a batch"),
        (lambda: ncjax.fit(KEY, RECIPE, X, Y, 0.5, validation=(X, Y, WEIGHTS)), "one weight a row"),
        (lambda: ncjax.fit(KEY, RECIPE, [(X, Y), (X, Y, WEIGHTS)], None, 0.5), "one shape"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_a_mesh_draws_the_same_samples():
    mesh = jax.make_mesh((jax.device_count(),), ("members",))
    assert_trees_close(ncjax.fit(KEY, BAGGED, X, Y, 0.8, mesh=mesh).params, by_hand(copies_of(BAGGED)))
