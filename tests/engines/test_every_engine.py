"""What must hold whichever engine trains."""

import dataclasses
import json
from dataclasses import replace

import jax
import numpy as np
import optax
import pytest
from flax import linen
from numpy.testing import assert_allclose, assert_array_equal

import ncjax
from ncjax.engines.choice import engine_named
from ncjax.engines.fingerprint import recipe_fingerprint
from ncjax.engines.protocol import Scored, Starts
from ncjax.engines.work import describe_work
from ncjax.training import measures
from ncjax.training.checks import check_rows, with_outputs
from ncjax.training.loop import with_history
from ncjax.training.rows import padded_data
from tests.helpers import KEY, assert_trees_close, regression

X, Y = regression()
COUNTS, WEIGHT = np.arange(40) % 3, 1.0 * (np.arange(40) != 7)
RECIPE = ncjax.Recipe(member=ncjax.MLP((4,)), n_members=2, loss="poisson", epochs=2, batch_size=8, n_outputs=1)


def with_wild_row(size):
    """`X` and `COUNTS`, where the row without weight would overflow."""
    return np.where(WEIGHT[:, None], X, size * np.array([1, -1, 1])), np.where(WEIGHT, COUNTS, 1e30)


def fit(engine):
    return lambda x, y: ncjax.fit(
        KEY, RECIPE, x, y, 0.5, sample_weight=WEIGHT, validation=(x, y, WEIGHT), engine=engine
    )


def sweep(engine):
    return lambda x, y: ncjax.sweep(KEY, RECIPE, x, y, [0.5], folds=2, sample_weight=WEIGHT, engine=engine).test_loss


CALLS = {
    **{f"fit on {engine}": fit(engine) for engine in ("native", "single")},
    **{f"sweep on {engine}": sweep(engine) for engine in ("native", "lanes", "vmap")},
    "a source": lambda x, y: ncjax.fit(KEY, RECIPE, [(x, y, WEIGHT)], None, 0.5),
    "train": lambda x, y: ncjax.train(KEY, RECIPE, x, y, 0.5, sample_weight=WEIGHT),
    "train in JAX": lambda x, y: ncjax.train(KEY, RECIPE, x, y, 0.5, sample_weight=WEIGHT, engine="single"),
    "step": lambda x, y: ncjax.step(RECIPE, ncjax.init(KEY, RECIPE, X, COUNTS), x, y, 0.5, sample_weight=WEIGHT),
}


@pytest.mark.slow_after(3)
@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_a_row_without_weight_is_ignored_whatever_it_holds(call):
    expected = call(X, 1.0 * COUNTS)
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(expected))
    for size in (999, 3e38):
        assert_trees_close(call(*with_wild_row(size)), expected, atol=0)


def test_a_traced_weight_of_0_ignores_an_overflow_and_keeps_its_derivative():
    recipe = replace(RECIPE, optimizer=ncjax.sgd(0.05), batch_size=None)

    def loss(weight, x, y):
        model = ncjax.train(KEY, recipe, x, y, 0.5, sample_weight=weight)
        return ncjax.predict(model, X)[7] + model.diverged

    measured, nudge = jax.jit(jax.value_and_grad(loss)), 0.2 * (1 - WEIGHT)
    value, slopes = measured(WEIGHT, X, 1.0 * COUNTS)
    assert measured(WEIGHT, *with_wild_row(999))[0] == value
    assert_allclose(slopes[7], (measured(WEIGHT + nudge, X, 1.0 * COUNTS)[0] - value) / 0.2, rtol=0.05)


def test_a_row_without_weight_stays_out_of_batch_statistics():
    class Normalised(linen.Module):
        @linen.compact
        def __call__(self, x, train):
            return linen.Dense(1)(linen.BatchNorm(use_running_average=not train)(x))

    recipe = replace(RECIPE, member=ncjax.from_flax(Normalised()))
    tame, wild = (ncjax.fit(KEY, recipe, *own, 0.5, sample_weight=WEIGHT) for own in map(with_wild_row, (0, 999)))
    assert_trees_close(wild, tame, atol=0)


@pytest.mark.parametrize("name", ["single", "native"])
def test_the_last_rows_of_a_very_long_epoch_still_count(name):
    """The sums begin as 2²⁴ rows with a loss of 1 would leave them, when float32 can add no 1 to them."""
    recipe = replace(RECIPE, loss="squared", optimizer=ncjax.sgd(0), epochs=1, batch_size=1)
    rows, engine = check_rows(recipe, np.zeros((20_000, 3)), np.ones(20_000)), engine_named(name)
    work, data = describe_work(recipe, rows, is_fit=True), padded_data(rows, np.zeros(2, np.uint32), 20_000)
    runs = engine.start(work, data, Starts(key=data.order_key[None], strength=np.zeros(1)))
    block, loss = with_history(recipe, runs, data), float(runs.initial_loss[0])
    block = replace(block, running={term: np.float32([2**24, 0]) for term in block.running})
    found = engine.train(work, block, data, 20_000, 1)[0].history["member_error"][0]
    assert_allclose(found, (2**24 + 20_000 * loss) / (2**24 + 20_000), rtol=1e-6)


def test_a_score_over_very_many_batches_is_right(monkeypatch):
    monkeypatch.setattr(measures, "rows_to_score", lambda *_: 1)
    rows, engine = check_rows(RECIPE, np.zeros((100_000, 3)), np.full(100_000, 3)), engine_named("single")
    work, data = describe_work(RECIPE, rows), padded_data(check_rows(RECIPE, X, COUNTS), np.zeros(2, np.uint32), 40)
    runs = engine.start(work, data, Starts(key=data.order_key[None], strength=np.zeros(1)))
    sets = {"all": rows, "one": check_rows(RECIPE, np.zeros((1, 3)), [3])}
    terms = engine.finish(
        work, runs, data, 1, {n: Scored(rows=own, terms=("member_error",)) for n, own in sets.items()}
    )[1]
    assert_allclose(terms["all"]["member_error"], terms["one"]["member_error"], rtol=1e-6)


OTHER_VALUES = {  # for every field of a recipe, one that is not `RECIPE`'s
    "member": ncjax.MLP((3,), "tanh"),
    "n_members": 3,
    "rule": "full",
    "loss": "squared",
    "optimizer": ncjax.sgd(0.01),
    "epochs": 3,
    "batch_size": 4,
    "patience": 1,
    "n_outputs": None,
    "shuffle": False,
    "network": ncjax.BatchEnsemble(),
    "combiner": "median",
    "keep_best": True,
    "strength_schedule": optax.linear_schedule(0, 1, 5),
    "augment": lambda key, x: -x,
    "divergence_factor": 1.001,
    "resample": 0.5,
    "disagreement": 0.1,
    "prior": 2.0,
}


@pytest.mark.parametrize("field", [field.name for field in dataclasses.fields(ncjax.Recipe)])
def test_the_kernel_follows_or_refuses_every_field_of_a_recipe(field):
    """A new field needs a value above. Those that the kernel follows are held to JAX by `test_native.py`."""
    recipe = with_outputs(ncjax.Recipe(**{field: OTHER_VALUES[field]}), COUNTS)
    obstacle = engine_named("native").obstacle(describe_work(recipe, check_rows(recipe, X, COUNTS)))
    assert (obstacle is not None) == (field in ("network", "combiner", "augment", "disagreement"))


def test_a_checkpoint_knows_every_field_of_a_recipe():
    @jax.tree_util.register_static
    @dataclasses.dataclass(frozen=True, kw_only=True)
    class Newer(ncjax.Recipe):
        noise: float | None = None
        widths: tuple = (1, 2)

    known = recipe_fingerprint(Newer(n_outputs=1, noise=np.float32(0.5)), check_rows(RECIPE, X, COUNTS))
    # A fit may resume with more epochs, and a network is known as the "member".
    assert {field.name for field in dataclasses.fields(Newer)} - set(known) == {"epochs", "network"}
    assert json.dumps([known["noise"], known["widths"]]) == '[0.5, "(1, 2)"]'


def test_a_setting_that_the_kernel_does_not_know_goes_to_jax(monkeypatch):
    @jax.tree_util.register_static
    @dataclasses.dataclass(frozen=True, kw_only=True)
    class Newer(ncjax.Recipe):
        noise: float = 0.0

    assert ncjax.fit(KEY, Newer(epochs=1), X, Y, 0.5).engine == "native"
    with pytest.raises(ValueError, match="cannot do noise"):
        ncjax.fit(KEY, Newer(noise=0.1), X, Y, 0.5, engine="native")
    monkeypatch.setattr(dataclasses.fields(ncjax.MLP)[0], "metadata", {})
    assert ncjax.fit(KEY, RECIPE, X, COUNTS, 0.5).engine == "single"


@pytest.mark.parametrize("engine", ["native", "single"])
def test_a_tiny_eps_trains_though_a_weight_has_no_gradient(engine):
    x, recipe = X * [1, 1, 0], replace(RECIPE, optimizer=ncjax.adamw(0.01, eps=1e-40, weight_decay=0))
    first, last = ncjax.init(KEY, recipe, x, COUNTS), ncjax.fit(KEY, recipe, x, COUNTS, 0.5, engine=engine)
    assert_array_equal(last.params[0]["kernel"][:, 2], first.params[0]["kernel"][:, 2])
    assert last.history.ensemble_error[1] < last.history.ensemble_error[0]


def test_a_category_code_must_be_whole():
    x = np.column_stack([X[:, 0], COUNTS])
    member = ncjax.TabularMLP().for_rows(x, categories=[1])
    model = ncjax.fit(KEY, replace(RECIPE, member=member), x, COUNTS, 0.5)
    x[5, 1] = 2.7
    for call in (
        lambda: ncjax.fit(KEY, replace(RECIPE, member=member), x, COUNTS, 0.5),
        lambda: ncjax.sweep(KEY, replace(RECIPE, member=[ncjax.MLP(), member]), x, COUNTS, [0.5]),
        lambda: ncjax.init(KEY, ncjax.Recipe(network=ncjax.Shared(member, ncjax.MLP())), x, COUNTS),
        lambda: ncjax.predict(model, x),
    ):
        with pytest.raises(ValueError, match=r"column 1 must hold whole category codes; got 2\.7.* row 5"):
            call()


def test_a_batch_of_models_is_refused_with_remedies_that_work():
    model = ncjax.fit(KEY, RECIPE, X, COUNTS, 0.5)
    models, states = jax.tree.map(lambda leaf: np.stack([leaf] * 3), (model, ncjax.init(KEY, RECIPE, X, COUNTS)))
    for call in (ncjax.predict, ncjax.member_outputs, ncjax.combination_weights, ncjax.select_members):
        for batch in (models, states):
            with pytest.raises(TypeError, match=r"shape \(3,\).*jax\.vmap"):
                call(batch, X)
    assert_allclose(jax.vmap(ncjax.predict, (0, None))(models, X)[2], ncjax.predict(model, X), rtol=1e-5)
    assert_array_equal(ncjax.predict(jax.tree.map(lambda leaf: leaf[0], models), X), ncjax.predict(model, X))
