"""The C kernel, in each variant that this machine runs, against the JAX choice."""

import itertools
import os
import pickle
import platform
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import jax
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import ncjax
from ncjax.engines import choice
from ncjax.engines.native import library
from ncjax.engines.native.engine import Native
from ncjax.engines.native.packs import Packing
from ncjax.engines.predict import predictor
from ncjax.runtime.progress import Pace
from tests.helpers import KEY, TANH_MLP, assert_trees_close, regression

X, Y = regression(70)
RECIPE = ncjax.Recipe(member=TANH_MLP, n_members=3, optimizer=ncjax.adamw(0.02), epochs=4, batch_size=8)
VARIANTS = [Native(variant) for variant in library.kernels()]
SCORES = ("test_loss", "member_loss", "ambiguity", "error_rate", "validation_loss", "validation_error_rate")
OPTIMIZERS = [
    ncjax.sgd(0.02),
    ncjax.adamw(optax.cosine_decay_schedule(0.01, 50), b2=0.9, eps=1e-4, weight_decay=0.1),
    ncjax.sgd(optax.linear_schedule(0.02, 0.001, 30), momentum=0.5),
]


N_CASES = 12
OPTIONS = {
    "loss": ["squared", "cross_entropy", "squared", "logistic", "squared", "poisson"],
    "other_targets": [False, True],  # real numbers in place of 0 and 1, or probabilities in place of labels
    "n_hidden": [0, 1, 2, 3],
    "activation": ["tanh", "relu", "sigmoid", "silu", "gelu", "linear"],
    "output": ["tanh", "linear", "sigmoid"],
    "init_range": [None, 0.3],
    "rule": ["liu", "full", "target", "midpoint"],
    "optimizer": [OPTIMIZERS[0], *OPTIMIZERS],  # plain SGD twice, as on single rows it has a step of its own
    "batch_size": [1, 1, 1, 1, 1, 1, 4, 5, 7, 33, 64, None],
    "shuffle": [True, True, False],
    "patience": [None, 1],
    "keep_best": [None, True, False],
    "strength_schedule": [None, None, optax.linear_schedule(0, 1, 20)],
    "resample": [None, "bootstrap", None, 0.6],
    "weight_a_member": [False, False, True],
}


def dealt(seed):
    """A value of each option. Each has a shuffled deck of its own, so all values turn up and no two are tied."""
    rng = np.random.default_rng(seed // N_CASES)
    decks = {name: rng.permutation(N_CASES) for name in OPTIONS}
    is_squared = np.take(OPTIONS["loss"], decks["loss"], mode="wrap") == "squared"
    for name in ("rule", "output"):  # only squared loss has a choice of these, so its cases must meet them all
        decks[name][is_squared] = rng.permutation(is_squared.sum())
    drawn = {name: values[decks[name][seed % N_CASES] % len(values)] for name, values in OPTIONS.items()}
    return SimpleNamespace(**drawn)


def random_case(seed):
    rng, case = np.random.default_rng(seed), dealt(seed)
    x, n_outputs = rng.normal(size=(rng.integers(60, 130), rng.integers(1, 12))), int(rng.integers(1, 4))
    scores = x @ rng.normal(size=(x.shape[1], n_outputs + 1)) / 3
    y = {
        "squared": (1 + np.tanh(scores[:, 1:])) / 2 if case.other_targets else 1.0 * (scores[:, 1:] > 0),
        "cross_entropy": np.asarray(jax.nn.softmax(scores)) if case.other_targets else scores.argmax(1),
        "logistic": scores[:, 0] > 0,
        "poisson": rng.poisson(np.exp(np.tanh(scores[:, 1:]))),
    }[case.loss]
    output, rule = (case.output, case.rule) if case.loss == "squared" else ("linear", "liu")
    recipe = ncjax.Recipe(
        resample=case.resample if rule == "liu" else None,
        member=ncjax.MLP(tuple(rng.integers(1, 20, case.n_hidden).tolist()), case.activation, output, case.init_range),
        n_members=int(rng.integers(1, 20)),
        rule=rule,
        epochs=4,
        **{name: getattr(case, name) for name in ("loss", "optimizer", "batch_size", "shuffle", "patience")},
        **{name: getattr(case, name) for name in ("keep_best", "strength_schedule")},
    )
    options = {
        "trials": int(rng.integers(1, 12)),
        "sample_weight": rng.integers(3, size=len(x)),
        "step_scale": [1, 0.5],
    }
    if case.weight_a_member and rule == "liu":
        options["sample_weight"] = rng.integers(3, size=(len(x), recipe.n_members))
    return (KEY, recipe, x, y, [-0.02, 0.15]), options | {"folds": 2, "validation": 0.25, "keep_models": True}


def largest_gaps(one, other):
    """For each run, in any score or weight."""

    def numbers(result, run):
        scores = [getattr(result, name)[run] for name in SCORES if getattr(result, name) is not None]
        return np.concatenate([scores, *map(np.ravel, jax.tree.leaves(result.models[run].params))])

    return np.array([abs(numbers(one, run) - numbers(other, run)).max() for run in np.ndindex(one.models.shape)])


def test_a_kernel_was_built():
    assert "baseline" in library.kernels(), "the tests need a C compiler"


@pytest.mark.slow_after(3)
@pytest.mark.parametrize("seed", range(N_CASES))
def test_it_agrees_with_vmap(seed):
    arguments, options = random_case(seed)
    expected = ncjax.sweep(*arguments, engine="vmap", **options)
    assert not expected.diverged.any()
    for engine in VARIANTS:
        found = ncjax.sweep(*arguments, engine=engine, **options)
        assert_array_equal([found.best_epoch, found.diverged], [expected.best_epoch, expected.diverged])
        # Rounding can put a row on the other side of a ReLU's kink, after which that one run goes its own way.
        kinked = arguments[1].member.activation == "relu"
        assert (largest_gaps(found, expected) < 1e-4).sum() >= found.models.size - kinked


@pytest.mark.slow_after(1)
@pytest.mark.parametrize(
    ("hidden", "dropout", "changes"),
    [
        # With a tiny eps, Adam makes a whole step of a gradient that is only rounding.
        ((13, 3), 0.3, {"loss": "cross_entropy", "batch_size": 40, "optimizer": ncjax.adamw(0.02, eps=1e-4)}),
        ((), 0, {"loss": "absolute", "combiner": "probabilities", "batch_size": 1, "optimizer": ncjax.sgd(0.002)}),
    ],
)
def test_a_tabular_member_agrees_with_vmap(hidden, dropout, changes):
    x = np.random.default_rng(0).normal(size=(100, 6))
    x[:, 1], x[:, 5] = np.arange(100) % 7 - 1, x[:, 5] > 0  # codes past both ends of the five categories
    columns = ((-1, 0, 0.5, 2), 5, (-2, 2), tuple(np.linspace(-2, 2, 12)), (0, 1, 3), 2)
    member = ncjax.TabularMLP(hidden, ramp_scale=0.7, penalty=0.01, gate_penalty=0.01, columns=columns, dropout=dropout)
    recipe, y = replace(RECIPE, member=member, n_members=19, **changes), (x[:, 0] > x[:, 2]) + (x[:, 1] > 2) * 1
    expected, *others = (
        ncjax.sweep(KEY, recipe, x, y, [0, 0.8], folds=2, trials=3, validation=0.2, keep_models=True, engine=engine)
        for engine in ("vmap", *VARIANTS)
    )
    for found in others:
        assert largest_gaps(found, expected).max() < 2e-5
    model = expected.models[1, 0, 0]
    assert_allclose(ncjax.member_outputs(model, x), jax.jit(ncjax.member_outputs)(model, x), atol=1e-5)
    assert predictor(model)(np.float32([[np.nan, np.inf, -1e38, 1e38, 0, 3e9]])).shape[:2] == (19, 1)


@pytest.mark.slow_after(1)
@pytest.mark.parametrize("optimizer", OPTIMIZERS[1:])
def test_categories_that_a_batch_lacks_catch_up_exactly(optimizer, monkeypatch):
    def fit(engine):
        return ncjax.fit(KEY, recipe, x, Y, 0.7, validation=(x, Y), engine=engine)

    x = np.column_stack([np.arange(70) % 45 - 1, X[:, 0], np.arange(70) % 3, np.arange(70) ** 2 % 19])
    member = ncjax.TabularMLP((3,), penalty=0.1, columns=(50, (-1, 0, 1), 3, 17), dropout=0.2)
    recipe = replace(RECIPE, member=member, optimizer=optimizer, n_members=9, keep_best=True)
    expected, models = fit("single"), [fit(engine) for engine in VARIANTS]
    for model in models:
        assert_trees_close(model, expected)
    monkeypatch.setattr(Pace, "run", lambda self, chunk: chunk(4)[0])
    assert_trees_close(fit(VARIANTS[0]), models[0], atol=0)


def test_the_same_key_gives_the_same_weights_to_the_bit():
    still = ncjax.fit(KEY, replace(RECIPE, optimizer=ncjax.sgd(0)), X, Y, 0.5, engine="native")
    assert_trees_close(still.params, ncjax.init(KEY, RECIPE, X, Y).params, atol=0)


@pytest.mark.slow_after(1)
@pytest.mark.parametrize(
    "changes",
    [
        {"patience": 3, "epochs": 99},
        {"optimizer": ncjax.sgd(0.02), "batch_size": 1},
        {"member": ncjax.TabularMLP((3,), dropout=0.3).for_rows(X, ramps=2), "resample": "bootstrap"},
    ],
)
def test_a_fit_has_the_same_history_and_pauses_change_no_bit(changes, tmp_path, monkeypatch):
    def fit(engine, **options):
        return ncjax.fit(
            KEY, replace(RECIPE, **changes), X, Y, 0.7, validation=(X[:9], X[:9, 0]), engine=engine, **options
        )

    expected, models = fit("single"), [fit(engine) for engine in VARIANTS]
    for model in models:
        assert_trees_close(model, expected, 1e-4)
    assert (fit("auto").engine, expected.engine) == ("native", "single")
    monkeypatch.setattr(Pace, "run", lambda self, chunk: chunk(4)[0])
    fit(VARIANTS[0], checkpoint=tmp_path, on_epoch=lambda epoch, model: epoch == 2)
    assert_trees_close(fit(VARIANTS[0], checkpoint=tmp_path), models[0], atol=0)


def test_threads_that_share_a_run_change_no_bit(monkeypatch):
    def fit(engine, threads):
        monkeypatch.setattr("ncjax.engines.native.engine.count_cores", lambda: threads)
        return ncjax.fit(KEY, recipe, x, y, 0.7, validation=(X, Y), sample_weight=np.arange(330) % 3, engine=engine)

    (x, y), recipe = regression(330), replace(RECIPE, member=ncjax.MLP((7, 1, 5), "gelu"), n_members=19, batch_size=150)
    monkeypatch.setattr("ncjax.engines.native.packs.THREAD_WORK", 1)
    assert Packing((3, 7, 1, 5, 1), 19, 1, 4, 1).most_threads(150) == 5
    for engine, threads in itertools.product(VARIANTS, (2, 3)):
        assert_trees_close(fit(engine, threads), fit(engine, 1), atol=0)


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="it needs to confine threads to a core")
def test_a_team_that_stalls_and_gives_up_changes_no_bit(monkeypatch):
    def fit(threads):
        monkeypatch.setattr("ncjax.engines.native.engine.count_cores", lambda: threads)
        return ncjax.fit(KEY, recipe, *regression(2000), 0.7, engine=Native("baseline"))

    member, optimizer = ncjax.MLP((40, 40)), OPTIMIZERS[1]  # its schedule tells one step from another
    recipe, cores = (
        replace(RECIPE, member=member, optimizer=optimizer, n_members=8, batch_size=48),
        os.sched_getaffinity(0),
    )
    assert Packing((3, 40, 40, 1), 8, 1, 4, 1).most_threads(48) == 2
    os.sched_setaffinity(0, [min(cores)])  # so each of the two waits for the other's turn
    try:
        assert_trees_close(fit(2), fit(1), atol=0)
    finally:
        os.sched_setaffinity(0, cores)


@pytest.mark.skipif(not os.path.exists("/proc/cpuinfo"), reason="it compares with what Linux found")
def test_the_widest_vectors_are_those_that_the_system_lists():
    flags = set(Path("/proc/cpuinfo").read_text().split()) if platform.machine() == "x86_64" else set()
    assert next(iter(library.kernels())) == (
        "avx512" if "avx512dq" in flags else "avx2" if "avx2" in flags else "baseline"
    )


@pytest.mark.skipif("avx512" not in library.kernels(), reason="there is a choice of vectors only with AVX-512")
@pytest.mark.parametrize(("n_members", "width", "lanes"), [(8, 4, 8), (16, 4, 16), (16, 64, 8), (17, 64, 16)])
def test_a_lone_run_gets_narrow_vectors_where_they_waste_less_or_can_be_shared(n_members, width, lanes, monkeypatch):
    used, start = set(), Native.start
    monkeypatch.setattr(
        Native, "start", lambda self, work, *rest: used.add(self._kernel(work).lanes) or start(self, work, *rest)
    )
    recipe = replace(RECIPE, member=ncjax.MLP((width, width)), n_members=n_members, batch_size=32, epochs=1)
    ncjax.fit(KEY, recipe, X, Y, 0.5, engine="native")
    assert used == {lanes}


def test_slabs_and_warm_starts(monkeypatch):
    monkeypatch.setattr("ncjax.engines.sources.SLAB_VALUES", 80)
    state = ncjax.step(RECIPE, ncjax.init(KEY, RECIPE, X, Y), X, Y, 0.5)
    found, expected = (ncjax.fit(KEY, RECIPE, [(X, Y)], None, 0.5, init=state, engine=e) for e in ("native", "single"))
    assert_trees_close(found, expected, 1e-4)


@pytest.mark.slow_after(1)
@pytest.mark.parametrize(
    "changes", [{}, {"loss": "poisson", "patience": 9}, {"member": ncjax.MLP((4,), "relu", "sigmoid")}]
)
def test_overflow_and_nan_get_the_same_flags_and_spare_the_other_runs(changes):
    def sweep(engine):
        recipe, scales = replace(RECIPE, optimizer=ncjax.sgd(0.05), **changes), [1, 1e8, 1e30, 1]
        return ncjax.sweep(KEY, recipe, X, Y > 0, [0.5] * 4, step_scale=scales, folds=2, validation=0.2, engine=engine)

    expected = sweep("vmap")
    for engine in VARIANTS:
        assert_array_equal((found := sweep(engine)).diverged, expected.diverged)
        assert found.diverged.any((1, 2)).tolist() == [False, True, True, False]
        assert_allclose(found.test_loss[[0, 3]], expected.test_loss[[0, 3]], rtol=1e-4)


@pytest.mark.parametrize("batch_size", [1, 8])
@pytest.mark.parametrize("value", [999, 3e38])
def test_the_kernel_ignores_a_row_of_weight_0_whatever_it_holds(batch_size, value):
    class Spoilt(Native):
        def train(self, work, block, data, budget, until):
            x = np.where(data.train.weight[:, None] > 0, data.train.x, np.float32(value))
            return super().train(work, block, replace(data, train=replace(data.train, x=x)), budget, until)

    def fit(engine):
        recipe = replace(RECIPE, member=ncjax.MLP((9, 4)), loss="poisson", optimizer=ncjax.sgd(0.01))
        return ncjax.fit(
            KEY, replace(recipe, batch_size=batch_size), X, Y > 0, 0.5, sample_weight=weights, engine=engine
        )

    weights = np.arange(70) % 3
    for engine in VARIANTS:
        assert_trees_close(fit(Spoilt(engine.variant)), fit(engine), atol=0)


def test_an_eps_too_small_for_float32_trains_as_a_small_one_does():
    for engine in VARIANTS:
        tiny, small = (
            ncjax.fit(KEY, replace(RECIPE, optimizer=ncjax.adamw(0.02, eps=eps)), X, Y, 0.5, engine=engine)
            for eps in (1e-40, 1e-12)
        )
        assert_trees_close(tiny, small)


def test_the_floating_point_mode_is_left_as_it_was():
    ncjax.fit(KEY, RECIPE, X, Y, 0.5, engine="native")
    assert np.float32(1e-30) * np.float32(1e-10) > 0


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"optimizer": optax.adam(0.1)}, "ncjax.sgd or ncjax.adamw"),
        ({"optimizer": ncjax.sgd(0.1)._replace(update=optax.sgd(1.0).update)}, "ncjax.sgd or ncjax.adamw"),
        ({"loss": "gaussian"}, "losses"),
        ({"loss": "absolute"}, "mean of the outputs"),
        ({"combiner": "median"}, "mean of the outputs"),
        ({"member": [TANH_MLP] * 3}, "MLP members"),
        ({"augment": lambda key, x: x}, "augment"),
    ],
)
def test_what_is_in_the_way_is_named(changes, message):
    with pytest.raises(ValueError, match=message):
        ncjax.fit(KEY, replace(RECIPE, **changes), X, Y, 0.5, engine="native")


@pytest.mark.parametrize(
    "spoil",
    [
        lambda block, data: (replace(block, batch=np.int32(-1)), data),
        lambda block, data: (block, replace(data, train=replace(data.train, count=71))),
        lambda block, data: (block, replace(data, probe=replace(data.probe, x=data.probe.x[:, :2]))),
    ],
)
def test_sizes_are_checked_before_c_sees_them(spoil):
    class Spoilt(Native):
        def train(self, work, block, data, budget, until):
            return super().train(work, *spoil(block, data), budget, until)

    with pytest.raises(ValueError, match=r"cannot|needs an array"):
        ncjax.fit(KEY, RECIPE, X, Y, 0.5, engine=Spoilt())


def test_each_weight_of_a_large_member_goes_to_its_lane_and_comes_back():
    packing = Packing(widths=(5000, 1), n_members=3, n_runs=2, lanes=4, runs=2)
    weights = np.random.default_rng(0).standard_normal((2, 3, 5001), np.float32)
    layers = ({"kernel": weights[..., :-1, None], "bias": weights[..., -1:]},)
    packed = packing.pack(layers)
    for run, member in np.ndindex(2, 3):
        group, lane = divmod(2 * member + run, 4)
        assert_array_equal(packed[0, group, :, lane], weights[run, member])
    assert_trees_close(packing.unpack(packed), layers, atol=0)


def test_weights_of_another_shape_are_not_packed():
    with pytest.raises(ValueError, match="does not fit"):
        Packing((3, 5, 1), 3, 1, 4, 1).pack(jax.tree.map(lambda leaf: leaf[None], ncjax.init(KEY, RECIPE, X, Y).params))


def test_without_a_kernel_jax_does_the_work_and_a_long_run_says_why_once(monkeypatch):
    monkeypatch.setattr("ncjax.engines.native.engine.kernels", dict)
    assert ncjax.fit(KEY, RECIPE, X, Y, 0.5).engine == "single"
    monkeypatch.setattr(choice, "LONG_RUN_PRODUCTS", 1)
    choice._warn_of.cache_clear()
    with pytest.warns(UserWarning, match="C compiler") as warned:
        ncjax.fit(KEY, RECIPE, X, Y, 0.5), ncjax.fit(KEY, RECIPE, X, Y, 0.5)
    assert len(warned) == 1


def test_a_wide_table_with_narrow_members_goes_to_the_native_engine(on_the_cpu):
    x = np.random.default_rng(0).normal(size=(256, 80))
    recipe = ncjax.Recipe(member=ncjax.MLP((8, 8), "silu"), n_members=16, epochs=1, batch_size=128)
    assert ncjax.sweep(KEY, recipe, x, x[:, 0], [0, 0.5, 0.8, 0.9], folds=2).engine == "native"


def test_a_new_shape_compiles_nothing(compilations):
    ncjax.sweep(KEY, RECIPE, X, Y, [0.5], folds=2)
    compilations.clear()
    recipe = replace(RECIPE, member=ncjax.MLP((5, 2), "gelu"), n_members=7, patience=2)
    assert ncjax.sweep(KEY, recipe, X[:, :2], Y, [0, 0.3], validation=0.2).engine == "native"
    assert ncjax.fit(KEY, recipe, X, Y, 0.3, validation=(X, Y)).engine == "native"
    assert not compilations


def test_our_optimisers_are_optaxs_and_pickle():
    for ours, theirs in ((ncjax.adamw(0.1), optax.adamw(0.1)), (ncjax.sgd(0.1, 0.5), optax.sgd(0.1, 0.5))):
        assert pickle.loads(pickle.dumps(ours)) is ours
        assert_trees_close(*(own.update(Y, own.update(Y, own.init(Y), Y)[1], Y) for own in (ours, theirs)), atol=0)
    with pytest.raises(ValueError, match="momentum"):
        ncjax.sgd(0.1, 1.0)
