"""The benchmarks reach into the engines, so a change there can break them. No time is judged here."""

import importlib
import itertools
import pkgutil

import pytest

import benchmarks
import ncjax
from benchmarks import kernels
from ncjax.engines.choice import engine_named


def test_every_suite_can_be_run_by_name():
    modules = {
        found.name: importlib.import_module(f"benchmarks.{found.name}")
        for found in pkgutil.iter_modules(benchmarks.__path__)
    }
    runnable = {name for name, module in modules.items() if hasattr(module, "main")}
    command = modules["__main__"]
    assert runnable == {*command.SUITES, *command.PARTS_OF_SPEED, *command.ON_OTHER_MACHINES}


@pytest.mark.parametrize("engine", ["native", "vmap"])
def test_a_step_is_timed_for_one_run(engine):
    work, data = kernels.work_of(ncjax.Recipe(n_members=2), n_inputs=3, n_runs=1)
    a_second_a_call = itertools.count().__next__
    assert kernels.nanoseconds(engine_named(engine), work, data, clock=a_second_a_call, timings=1) == 1e9
