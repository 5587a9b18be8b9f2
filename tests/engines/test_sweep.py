import io
import itertools
import sys
from dataclasses import replace

import jax
import numpy as np
import optax
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.impute import SimpleImputer
from sklearn.model_selection import KFold, LeaveOneOut, TimeSeriesSplit
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.random_projection import GaussianRandomProjection

import ncjax
from ncjax.engines.native.engine import Native
from ncjax.engines.protocol import Engine
from ncjax.engines.sweeps import groups
from tests.helpers import (
    ADAM,
    KERNEL_ADAM,
    KEY,
    SGD,
    SIGMOID_MLP,
    TANH_MLP,
    backward,
    binary,
    forward,
    member_of,
    regression,
)

X, Y = regression(50)
RECIPE = ncjax.Recipe(member=TANH_MLP, n_members=2, optimizer=SGD, epochs=5, batch_size=4)
RISING = optax.linear_schedule(0, 1, 99)
EVERY_OTHER_STEP = optax.MultiSteps(optax.lamb(0.01), 2)
OWN_RULE = ncjax.Rule(lambda f, d, s: 0.5 * (f - d[None]) ** 2 - s * abs(f - f.mean(0, keepdims=True)) / 10)


def sweep(recipe=RECIPE, x=X, y=Y, strengths=(0.0, 0.5), **options):
    return ncjax.sweep(KEY, recipe, x, y, strengths, **{"folds": 3, "trials": 2} | options)


@pytest.mark.slow_after(1)
@pytest.mark.parametrize(
    ("changes", "x", "y"),
    [
        ({"member": SIGMOID_MLP, "rule": "target", "batch_size": 1, "strength_schedule": RISING}, *binary(50)),
        ({"member": ncjax.MLP((5, 4, 3), "relu"), "optimizer": ADAM, "loss": "cross_entropy"}, X, np.arange(50) % 3),
        ({"member": ncjax.MLP(()), "loss": "poisson", "batch_size": None}, regression(50, 35)[0], np.arange(50) % 4),
        (
            {"member": ncjax.MLP((3,), "gelu"), "rule": OWN_RULE, "optimizer": EVERY_OTHER_STEP},
            X,
            X[:, :2],
        ),
        ({"optimizer": optax.apply_if_finite(optax.noisy_sgd(0.1, key=0), 3)}, X, Y),
    ],
)
def test_the_engines_agree(changes, x, y):
    lanes, general = (sweep(replace(RECIPE, **changes), x, y, engine=engine) for engine in ("lanes", "vmap"))
    assert (lanes.engine, general.engine, lanes.test_loss.shape) == ("lanes", "vmap", (2, 3, 2))
    assert not lanes.diverged.any()
    for name in ("test_loss", "member_loss", "ambiguity"):
        assert_allclose(getattr(lanes, name), getattr(general, name), rtol=2e-4, atol=1e-6)


@pytest.mark.optimised
def test_lanes_match_a_numpy_loop_on_uneven_folds(float64):
    x, y = binary(14)
    recipe = ncjax.Recipe(member=SIGMOID_MLP, n_members=2, optimizer=SGD, epochs=1, batch_size=1, shuffle=False)
    before, after = (sweep(replace(recipe, epochs=n), x, y, engine="lanes", keep_models=True) for n in (1, 2))
    for fold, (train, _, test) in enumerate(after.splits):
        members = [member_of(before.models[1, fold, 1].params, i) for i in range(2)]
        for row in train:
            f = np.array([forward(layers, x[row])[1] for layers in members])
            for own, layers in zip(f, members, strict=True):
                backward(layers, x[row], own - y[row] - 0.5 * (own - f.mean()))
        predictions = np.array([np.mean([forward(layers, x[row])[1] for layers in members]) for row in test])
        assert after.test_loss[1, fold, 1] == pytest.approx(np.mean((predictions - y[test]) ** 2), abs=1e-12)
        assert after.error_rate[1, fold, 1] == pytest.approx(np.mean((predictions > 0.5) != y[test]))


def test_strengths_are_paired_and_a_run_does_not_depend_on_the_others():
    few, many = sweep(engine="lanes"), sweep(strengths=[0.9, 0.5, 0.5], trials=9, engine="lanes")
    assert_allclose(many.test_loss[1, :, :2], few.test_loss[1], rtol=1e-5)
    assert_allclose(many.test_loss[1], many.test_loss[2], rtol=1e-5)
    assert len(np.unique(many.test_loss[0])) == 27


def test_new_strengths_data_and_epochs_compile_nothing(compilations):
    sweep(engine="lanes")
    compilations.clear()
    sweep(replace(RECIPE, epochs=7), x=X + 1, strengths=[0.2, 0.4], step_scale=[1, 2], engine="lanes")
    assert not compilations


def test_liu_at_the_converted_step_is_the_target_rule():
    same = ncjax.as_liu("target", [0.2, 0.7], 2)
    target = sweep(replace(RECIPE, rule="target"), strengths=[0.2, 0.7], engine="lanes")
    assert_allclose(
        sweep(strengths=same.lam, step_scale=same.step_scale, engine="lanes").test_loss, target.test_loss, rtol=1e-4
    )


@pytest.mark.optimised
def test_repacking_changes_no_result_and_keeps_the_best_weights(monkeypatch):
    recipe, options = (replace(RECIPE, epochs=300, patience=4), {"validation": 0.3, "trials": 60, "keep_models": True})
    whole = sweep(recipe, engine="lanes", **options)
    monkeypatch.setattr(Engine, "round_batches", 1)
    repacked = sweep(recipe, engine="lanes", **options)
    assert_array_equal(repacked.best_epoch, whole.best_epoch)
    assert_allclose(repacked.test_loss, whole.test_loss, rtol=1e-5)
    assert len(np.unique(whole.best_epoch)) > 5
    rows = whole.splits[2].validation
    error = np.mean((ncjax.predict(repacked.models[1, 2, 33], X[rows]) - Y[rows]) ** 2)
    assert repacked.validation_loss[1, 2, 33] == pytest.approx(float(error), rel=1e-4)
    assert whole.best_strength() == whole.strengths[whole.validation_loss.mean((1, 2)).argmin()]


@pytest.mark.parametrize(("folds", "workers", "together"), [(5, 2, 5), (8, 2, 4), (21, 2, 4), (10, 4, 10), (3, 1, 2)])
def test_a_few_more_folds_take_turns_if_that_fills_the_last_wave(folds, workers, together, monkeypatch):
    in_flight = []
    wait = groups.wait
    monkeypatch.setattr(groups, "wait", lambda pending, **how: in_flight.append(len(pending)) or wait(pending, **how))
    monkeypatch.setattr(Native, "count_workers", lambda self: workers)
    ncjax.sweep(KEY, replace(RECIPE, optimizer=ncjax.sgd(0.01)), X, Y, [0.5], folds=folds, engine="native")
    assert max(in_flight) == together


def test_preprocessing_sees_training_rows_only_by_position():
    frame = pd.DataFrame(X, index=np.arange(50)[::-1])
    result = sweep(x=frame, preprocess=StandardScaler(), folds=TimeSeriesSplit(2), validation=0.2, keep_models=True)
    for split, scaler in zip(result.splits, result.preprocessors, strict=True):
        assert_allclose(scaler.mean_, X[split.train].mean(0))
        assert not set(split.train) & set(split.validation)
        assert split.train.max() < split.test.min()


def test_weightless_rows_count_for_nothing():
    weight, y = np.arange(50) % 5 > 0, np.where(np.arange(50) % 5, Y, 3.0)
    assert_array_equal(*(sweep(y=y, sample_weight=weight, engine="lanes").test_loss for y in (Y, y)))


def test_divergence_flags_its_own_runs_alone():
    with pytest.warns(UserWarning, match="joint bound"):
        result = sweep(replace(RECIPE, epochs=60), strengths=[0.5, 1.1], engine="lanes")
    assert_array_equal(result.summary().diverged, [0, 6])
    assert np.isnan(result.summary().test_loss).tolist() == [False, True]
    assert result.member_loss[1].min() > 100 * result.member_loss[0].max()


@pytest.mark.parametrize(("hidden", "batch_size", "engine"), [((5,), 1, "lanes"), ((48,), 64, "vmap")])
def test_auto_chooses(hidden, batch_size, engine, on_the_cpu):
    assert sweep(replace(RECIPE, member=ncjax.MLP(hidden), batch_size=batch_size), trials=16).engine == engine


def test_progress_shows_on_a_terminal_only(monkeypatch, capsys):
    sweep(engine="lanes")
    assert capsys.readouterr() == ("", "")
    terminal = io.StringIO()
    terminal.isatty = lambda: True
    monkeypatch.setattr(sys, "stderr", terminal)
    monkeypatch.setenv("TERM", "xterm")
    sweep(engine="lanes")
    assert "left" in terminal.getvalue()


NAN_X = np.where(np.arange(150).reshape(50, 3) == 61, np.nan, X)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"x": NAN_X}, "row 20, column 1"),
        ({"x": NAN_X, "preprocess": StandardScaler()}, "row 20, column 1"),
        ({"x": np.nan_to_num(NAN_X, nan=np.inf), "preprocess": SimpleImputer()}, "row 20, column 1"),
        ({"strengths": 0.5}, "list"),
        ({"folds": 51}, "folds"),
        ({"folds": [([0, 1], [1, 2])]}, "trains on"),
        ({"folds": [([0, 1], [50])]}, "row positions"),
        ({"validation": 0.001}, "too few rows"),
        ({"step_scale": [1, 2, 3]}, "step_scale"),
        ({"engine": "fast"}, "engine"),
        ({"trials": 10**12}, "GB"),
    ],
)
@pytest.mark.filterwarnings("ignore:this long run would be faster")
def test_bad_input_names_its_cause(options, message):
    with pytest.raises((ValueError, MemoryError), match=message):
        sweep(**options)


def test_statistics_match_scipy():
    runs = np.random.default_rng(0).normal(size=(2, 4, 5)) + np.arange(4)[:, None]
    result = ncjax.Sweep(
        strengths=np.array([0.0, 1.0]),
        rule="liu",
        engine="lanes",
        splits=(),
        test_loss=runs,
        member_loss=runs,
        best_epoch=runs,
        diverged=np.zeros(runs.shape, bool),
    )
    intervals, tests = result.intervals().iloc[1], result.paired_test().iloc[1]
    for prefix, samples in (("", runs.reshape(2, -1)), ("fold_", runs.mean(2))):
        expected = stats.ttest_1samp(samples[1], 0).confidence_interval()
        assert_allclose([intervals[f"{prefix}low"], intervals[f"{prefix}high"]], expected)
        assert_allclose([tests[f"{prefix}t"], tests[f"{prefix}p_value"]], stats.ttest_rel(samples[1], samples[0])[:2])
    with pytest.raises(ValueError, match="validation"):
        result.best_strength()


def test_key_kinds_agree():
    assert_array_equal(
        *(
            ncjax.sweep(key, RECIPE, X, Y, [0.0, 0.5], folds=3, trials=2).test_loss
            for key in (KEY, jax.random.PRNGKey(0))
        )
    )


def test_the_kept_preprocessor_is_the_one_that_was_used():
    recipe, projection = replace(RECIPE, optimizer=KERNEL_ADAM), make_pipeline(GaussianRandomProjection(2))
    result, again = (sweep(recipe, preprocess=projection, keep_models=True) for _ in range(2))
    assert_array_equal(result.test_loss, again.test_loss)
    assert not np.allclose(*(fitted[0].components_ for fitted in result.preprocessors[:2]))
    for found in (result, sweep(recipe, preprocess=Shifted(), keep_models=True)):
        for fold, (fitted, split) in enumerate(zip(found.preprocessors, found.splits, strict=True)):
            predictions = ncjax.predict(found.models[0, fold, 0], fitted.transform(X[split.test]))
            assert np.mean((predictions - Y[split.test]) ** 2) == pytest.approx(found.test_loss[0, fold, 0], rel=1e-4)


class Shifted(TransformerMixin, BaseEstimator):
    """Random, with no seed to set."""

    shifts = itertools.count()

    def fit(self, x, y=None):
        self.shift_ = next(self.shifts) % 7 / 3
        return self

    def transform(self, x):
        return x + self.shift_


def test_pairs_share_their_step_scale_and_every_table_shows_it():
    result = sweep(strengths=[0, 0, 0.9, 0.9], step_scale=[0.3, 1, 0.3, 1], engine="lanes")
    loss = result.test_loss.mean((1, 2))
    assert_allclose(result.paired_test().difference, [0, 0, loss[2] - loss[0], loss[3] - loss[1]], atol=1e-6)
    for table in (result.summary(), result.intervals(), result.paired_test()):
        assert_allclose(table.step_scale, [0.3, 1, 0.3, 1])
    assert "step_scale" in str(result)
    assert sweep(step_scale=[1, 2], engine="lanes").paired_test().baseline_step_scale.tolist() == [1, 1]
    with pytest.raises(ValueError, match=r"each step_scale, and 2\.0 has none"):
        sweep(strengths=[0, 0, 0.9, 0.9], step_scale=[0.3, 1, 0.3, 2], engine="lanes").paired_test()


def test_several_recipes_and_too_many_folds_are_named():
    with pytest.raises(TypeError, match="one Recipe"):
        sweep([RECIPE, RECIPE])
    for folds in (300_003, LeaveOneOut()):
        with pytest.raises(MemoryError, match="reduce folds"):
            sweep(x=np.zeros((300_003, 1)), y=np.arange(300_003.0), folds=folds)


def test_a_grid_is_paired_and_survives_a_file(tmp_path):
    grid = {"n_members": [1, 2], "member": {"small": TANH_MLP, "linear": ncjax.MLP(())}}
    options = {"keep_models": True, "engine": "vmap", "metrics": {"size": lambda f, y: abs(f).mean(0)}}
    shuffling = KFold(3, shuffle=True, random_state=np.random.RandomState(0))  # other folds at every call
    ncjax.save(sweep(grid=grid, folds=shuffling, validation=0.2, **options), tmp_path / "s")
    result = ncjax.load(tmp_path / "s")
    table, alone = result.to_frame(), sweep(folds=result.splits, **options)
    chosen = table[(table.n_members == 2) & (table.member == "small")]
    assert len(table) == 8 * 3 * 2
    pd.testing.assert_frame_equal(chosen.drop(columns=list(grid)).reset_index(drop=True), alone.to_frame())
    assert_allclose(result.paired_test().difference[4:6], alone.paired_test().difference)
    one, two = (ncjax.member_outputs(result.models[entry, 1, 1], X) for entry in (0, 4))
    assert_allclose(one[0], two[0], atol=1e-5)
    assert result.metrics["size"][4, 1, 1] == pytest.approx(float(abs(two[:, result.splits[1].test]).mean()), rel=1e-5)
    assert {"n_members", "member", "size", "validation_size"} < set(result.summary())
    with pytest.raises(ValueError, match="preprocessors=None"):
        ncjax.save(replace(result, preprocessors=(StandardScaler(),)), tmp_path / "s")


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"n_members": [2, 2, 4, 4, 8, 8]}, {4: 0.5, 2: 0.0, 8: np.nan}),
        ({"step_scale": [1, 1, 2, 2, 3, 3]}, {2: 0.5, 1: 0.0, 3: np.nan}),
        ({"n_members": [2, 2, 4, 4, 8, 8], "step_scale": [1, 2] * 3}, {4: 0.5, 2: 0.0, 8: np.nan}),
        ({"n_members": [2] * 6}, 0.5),
    ],
)
def test_each_setting_has_its_own_best_strength(settings, expected):
    losses = np.reshape([2.0, 9, 3, 1, 0, 0], (6, 1, 1))
    scores = dict.fromkeys(("test_loss", "member_loss", "validation_loss", "best_epoch"), losses)
    settings = {name: np.array(values) for name, values in settings.items()}
    about = {"rule": "liu", "engine": "native", "splits": (), "settings": settings, "diverged": losses == 0}
    best = ncjax.Sweep(strengths=np.array([0, 0.5] * 3), **about, **scores).best_strength()
    if isinstance(expected, dict):
        assert_array_equal(list(best.items()), list(expected.items()))
    else:
        assert best == expected
