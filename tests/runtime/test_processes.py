"""Real subprocesses: killed, interrupted, on four devices, and joined by `jax.distributed`."""

import functools
import shlex
import shutil
import signal
import subprocess
import sys
import time

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from ncjax.storage.file import read_file
from tests.runtime import worker

pytestmark = pytest.mark.slow


@functools.cache
def unbroken(mode):
    return getattr(worker, mode)()


def command(*arguments):
    return [sys.executable, "-m", worker.__name__, *map(str, arguments)]


def wait_for(condition, process):
    deadline = time.monotonic() + 90
    while not condition():
        assert process.poll() is None, "the worker ended before it could be stopped"
        assert time.monotonic() < deadline
        time.sleep(0.005)


def finished_groups(folder):
    return {path.stem for path in folder.glob("runs-*.safetensors") if "scores" in read_file(path, "checkpoint")[0]}


@pytest.mark.parametrize(
    ("mode", "stop"), [("fit", signal.SIGKILL), ("sweep", signal.SIGKILL), ("sweep", signal.SIGINT)]
)
def test_a_stopped_process_resumes_to_the_same_bits(mode, stop, tmp_path):
    folder = tmp_path / "work"
    with subprocess.Popen(command(mode, folder), stderr=subprocess.DEVNULL) as process:
        try:
            wait_for(lambda: finished_groups(folder) or (folder / "run.safetensors").exists(), process)
            process.send_signal(signal.SIGSTOP)
            with pytest.raises(OSError, match="in use by another process"):
                getattr(worker, mode)(folder)
            process.send_signal(stop)
            process.send_signal(signal.SIGCONT)
            assert process.wait(60) == -stop
        finally:
            process.kill()
    assert_array_equal(getattr(worker, mode)(folder), unbroken(mode))


def test_four_devices_give_one_devices_results_and_members_exchange_only_outputs(tmp_path):
    subprocess.run(command("devices", tmp_path / "work"), check=True, timeout=300)
    with np.load(tmp_path / "work-0.npz") as found:
        assert_allclose(found["sweep"], unbroken("sweep"), rtol=1e-5)
        assert_allclose(found["fit"], [worker.fit(epochs=8)] * 3, atol=1e-5)
        assert found["used"].tolist() == [2]
        assert_allclose(found["fits in a mesh"], found["fit"][:2], atol=1e-5)
        assert_allclose(*found["sweeps"], rtol=1e-5)
        # (padded members, rows, outputs) for a batch, the validation rows and the divergence probe.
        assert {tuple(sorted(map(int, shape.split(",")))) for shape in found["traffic"]} == {
            (1, 7, 8),
            (1, 8, 11),
            (1, 8, 90),
        }


def test_every_kind_of_network_trains_alike_on_a_mesh(tmp_path):
    subprocess.run(command("networks", tmp_path / "work"), check=True, timeout=300)
    with np.load(tmp_path / "work-0.npz") as found:
        assert found["gaps"].max() < 1e-4


# Gloo listens on the host name's address. In a namespace of its own, that is loopback and nothing else.
ISOLATED = ["unshare", "--map-root-user", "--net", "--uts", "--pid", "--fork", "--kill-child", "sh", "-c"]
LOOPBACK = "hostname localhost && ip link set lo up"


@functools.cache
def can_isolate():
    return bool(shutil.which("unshare")) and subprocess.run([*ISOLATED, LOOPBACK], capture_output=True).returncode == 0


def two_processes(mode, folder, then):
    first, second = (shlex.join(command(mode, folder, 12345, 2, index)) for index in range(2))
    return subprocess.Popen(
        [*ISOLATED, f"{LOOPBACK} || exit; {first} & a=$!; {second} & b=$!; {then}"], stdin=subprocess.PIPE
    )


def modification_times(folder, groups):
    return {name: (folder / f"{name}.safetensors").stat().st_mtime_ns for name in groups}


def test_two_processes_survive_the_death_of_one(tmp_path, request):
    if not can_isolate():
        assert not request.config.getoption("--require-namespaces"), "cannot make a network namespace"
        pytest.skip("needs unshare and ip, to keep the processes on loopback")
    folder = tmp_path / "work"
    with two_processes("sweep", folder, "read line; kill -9 $b; sleep 0.1; kill -9 $a") as job:
        wait_for(lambda: finished_groups(folder), job)
        job.communicate(b"\n", timeout=60)
    finished = finished_groups(folder)
    assert 0 < len(finished) < 9
    shutil.copytree(folder, tmp_path / "alone")

    with two_processes("hosts", folder, "wait $a && wait $b") as job:
        try:
            # One of the two starts late, which leaves time for what they are compared with.
            written = modification_times(tmp_path / "alone", finished)
            assert_array_equal(worker.sweep(tmp_path / "alone"), unbroken("sweep"))
            assert written == modification_times(tmp_path / "alone", finished)
            after_8, after_9 = worker.fit(epochs=8), worker.fit(epochs=9)
            assert job.wait(300) == 0
        finally:
            job.kill()
    started = []
    for index in range(2):
        with np.load(tmp_path / f"work-{index}.npz") as found:
            assert_array_equal(found["sweep"], unbroken("sweep"))
            assert_allclose(found["fit"][0], after_8, atol=1e-5)
            assert "differs from process 0 in key, folds" in str(found["refusal"])
            started.append(set(found["started"]))
    assert len(started[0]) + len(started[1]) == len((started[0] | started[1]) - finished) == 9 - len(finished)
    assert_allclose(worker.fit(tmp_path / "work-fit-0", epochs=9), after_9, atol=1e-5)
