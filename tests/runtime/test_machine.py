import tracemalloc
from dataclasses import replace

import jax
import joblib
import numpy as np
import psutil
import pytest

import ncjax
from ncjax.engines.vmap import Vmap
from ncjax.runtime import machine
from tests.helpers import KEY, TANH_MLP, regression

X, Y = regression()
RECIPE = ncjax.Recipe(member=TANH_MLP, n_members=2, epochs=3)


def test_the_callers_settings_reach_a_sweeps_threads():
    seen = set()

    class Spy(Vmap):
        def train(self, *arguments):
            seen.add((jax.default_matmul_precision.value, jax.numpy_rank_promotion.value))
            return super().train(*arguments)

    with jax.default_matmul_precision("highest"), jax.numpy_rank_promotion("warn"):
        ncjax.sweep(KEY, RECIPE, X, Y, [0.5], folds=2, engine=Spy())
    assert seen == {("highest", "warn")}


def test_healthy_work_passes_jaxs_checks_for_nan_and_infinity(tmp_path):
    recipe, counts = replace(RECIPE, loss="poisson", patience=9), np.arange(40) % 3
    with jax.debug_nans(True), jax.debug_infs(True):
        model = ncjax.fit(KEY, recipe, X, counts, 0.5, validation=(X, counts), checkpoint=tmp_path)
        result = ncjax.sweep(KEY, recipe, X, counts, [0.5], folds=2, validation=0.3)
    assert (len(model.history.ensemble_error), result.diverged.any()) == (3, False)


def test_many_cores_need_no_more_copies_of_the_data_than_there_are_folds(monkeypatch):
    monkeypatch.setattr(joblib, "cpu_count", lambda: 96)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    monkeypatch.setattr(machine, "available_bytes", lambda device=None: 150e6)
    x = np.zeros((25_000, 100), np.float32)  # 10 MB
    assert machine.count_cores() == 96
    assert not ncjax.sweep(KEY, replace(RECIPE, epochs=1), x, x[:, 0], [0.5], engine="vmap").diverged.any()
    monkeypatch.setattr(machine, "available_bytes", lambda device=None: 30e6)
    with pytest.raises(MemoryError):
        ncjax.sweep(KEY, RECIPE, x, x[:, 0], [0.5])


@pytest.mark.parametrize(
    ("line", "file"), [("0::/a/b", "a/memory.max"), ("4:memory:/a/b", "memory/a/memory.limit_in_bytes")]
)
def test_the_limit_of_a_group_above_ours_holds(line, file, tmp_path, monkeypatch):
    (tmp_path / file).parent.joinpath("b").mkdir(parents=True)
    (tmp_path / file).write_text("12345\n")
    (tmp_path / file).parent.joinpath("b", (tmp_path / file).name).write_text("max\n")
    (tmp_path / "own").write_text(f"{line}\n")
    monkeypatch.setattr(machine, "OWN_GROUPS", tmp_path / "own")
    monkeypatch.setattr(machine, "GROUPS", tmp_path)
    assert machine.available_bytes() == 12345


@pytest.mark.skipif(not hasattr(psutil.Process, "rlimit"), reason="psutil reads no limits on this system")
@pytest.mark.parametrize(("kind", "usage"), [("RLIMIT_DATA", "data"), ("RLIMIT_AS", "vms")])
def test_what_is_left_under_the_processs_own_limit_holds(kind, usage, monkeypatch):
    limit = getattr(psutil.Process().memory_info(), usage) + 10**8
    limits = {getattr(psutil, kind): (limit, limit)}
    monkeypatch.setattr(psutil.Process, "rlimit", lambda self, asked: limits.get(asked, (psutil.RLIM_INFINITY,) * 2))
    assert machine.available_bytes() == pytest.approx(10**8, rel=0.2)


@pytest.mark.parametrize("call", [ncjax.fit, ncjax.sweep])
def test_the_estimate_bounds_the_memory_of_a_lone_member_in_the_kernels_vectors(call, monkeypatch):
    def train():
        options = {"strength": 0.0} if call is ncjax.fit else {"strengths": [0.0], "folds": 2}
        return call(KEY, recipe, np.arange(40.0)[:, None], Y, engine="native", **options)

    recipe = ncjax.Recipe(member=ncjax.TabularMLP(columns=(10_000,)), n_members=1, epochs=1)
    train()
    tracemalloc.start()  # which sees NumPy's arrays
    train()
    used = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    monkeypatch.setattr(machine, "available_bytes", lambda device=None: used)
    with pytest.raises(MemoryError):
        train()


@pytest.mark.parametrize(("limit", "n_jobs", "threads"), [("2", None, 2), ("3,1", -2, 2), ("2", 4, 4), ("", -1, 8)])
def test_openmps_limit_on_threads_holds_unless_a_number_is_asked_for(limit, n_jobs, threads, monkeypatch):
    monkeypatch.setattr(joblib, "cpu_count", lambda: 8)
    monkeypatch.setenv("OMP_NUM_THREADS", limit)
    with machine.limited_threads(n_jobs):
        assert machine.count_cores() == threads


@pytest.mark.slow
def test_a_worker_of_joblib_keeps_to_its_share_of_the_cores():
    with joblib.parallel_config("loky", inner_max_num_threads=1):
        assert joblib.Parallel(2)([joblib.delayed(machine.count_cores)()]) == [1]
