"""The benchmarks reach into the engines, so a change there can break them. No time is judged here."""

import importlib
import itertools
import pkgutil

import numpy as np
import pandas as pd
import pytest
from scipy import special

import benchmarks
import ncjax
from benchmarks import kernels, labels, testbed
from ncjax.engines.choice import engine_named


def test_every_suite_can_be_run_by_name():
    modules = {
        found.name: importlib.import_module(f"benchmarks.{found.name}")
        for found in pkgutil.iter_modules(benchmarks.__path__)
    }
    runnable = {name for name, module in modules.items() if hasattr(module, "main")}
    command = modules["__main__"]
    assert runnable == {*command.TIMED, *command.UNTIMED, *command.ON_OTHER_MACHINES}


@pytest.mark.parametrize("engine", ["native", "vmap"])
def test_a_step_is_timed_for_one_run(engine):
    work, data = kernels.work_of(ncjax.Recipe(n_members=2), n_inputs=3, n_runs=1)
    a_second_a_call = itertools.count().__next__
    assert kernels.nanoseconds(engine_named(engine), work, data, clock=a_second_a_call, timings=1) == 1e9


def test_the_testbeds_kl_is_the_worked_one_for_a_lone_guess():
    data = testbed.draw(testbed.Problem(inputs=2, rows_an_input=10, noise=0.1, seed=0))
    assert (np.ptp(data.batches, axis=1) <= 1).all()
    scored = data.true_logits, data.batches, data.labels
    assert testbed.mean_kl(np.stack([data.true_logits] * 2), *scored) == pytest.approx(0, abs=1e-5)
    p = special.expit(data.true_logits[data.batches])
    expected = (special.rel_entr(p, 0.5) + special.rel_entr(1 - p, 0.5)).sum(1).mean()
    assert testbed.mean_kl(np.zeros((1, len(data.test_x))), *scored) == pytest.approx(expected, abs=0.3)


@pytest.mark.slow
def test_the_testbed_scores_the_settings_that_tuning_found_best(monkeypatch):
    monkeypatch.setattr(testbed, "STEPS", 20)
    monkeypatch.setattr(testbed, "MEMBERS", 4)
    monkeypatch.setattr(testbed, "SETTINGS", [s for s in testbed.SETTINGS if s.decay == 1])
    problem = testbed.Problem(inputs=2, rows_an_input=1, noise=0.1, seed=testbed.TUNING_SEEDS[0])
    tried = testbed.try_every_setting(problem)
    scores = testbed.score(problem, testbed.best_settings(tried)).set_index(["tempered", "method"]).joint
    pd.testing.assert_series_equal(scores[True].sort_index(), tried.groupby("method").joint.min(), atol=1e-4)
    untempered = tried[tried.temperature == 1].groupby("method").joint.min()
    pd.testing.assert_series_equal(scores[False].sort_index(), untempered, atol=1e-4)
    assert not set(testbed.TUNING_SEEDS) & set(testbed.SCORED_SEEDS)


@pytest.mark.slow
@pytest.mark.parametrize("problem", [labels.waves, labels.friedman])
def test_a_diverse_batch_beats_random_rows(problem):
    at_random, diverse = (
        np.mean([labels.errors_by_batch(problem, labels.CHOICES[name], seed)[-1] for seed in range(2)])
        for name in ("at random", "a diverse batch")
    )
    assert diverse < at_random
