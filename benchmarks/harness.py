"""Times contenders in turns, each in its own process, so that all meet the same noise and none another's memory."""

import contextlib
import ctypes
import importlib.metadata
import multiprocessing
import os
import platform
import re
import resource
import statistics
import subprocess
import sys
import tempfile
import time
import timeit
from dataclasses import dataclass
from pathlib import Path

import psutil

RESULTS = Path("results")


@dataclass(frozen=True)
class Timing:
    seconds: float  # the median of the calls after the first, scaled to the whole work
    first_extra: float  # what the first call took beyond that: compilation
    peak_mb: float
    value: object
    share: float


def peak_mb():
    with contextlib.suppress(OSError):  # getrusage would count the parent's memory at the fork
        return int(re.search(r"VmHWM:\s+(\d+)", Path("/proc/self/status").read_text())[1]) / 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 1024)


def cores():
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()


def compile_c(name, *flags, **sizes):
    """A C file of this folder as a library, for this processor alone."""
    options = ["-O3", "-march=native", "-ffast-math", "-shared", "-fPIC", *(f"-D{k}={v}" for k, v in sizes.items())]
    options += ["-mprefer-vector-width=512"] * (platform.machine() == "x86_64")
    source = Path(__file__).with_name(name)
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(["cc", *options, *flags, source, "-o", f"{folder}/own.so", "-lm"], check=True)
        return ctypes.CDLL(f"{folder}/own.so")


def _serve(pipe, prepare, clock):
    try:
        call, share = prepare()
    except (ModuleNotFoundError, FileNotFoundError) as error:
        pipe.send(f"not measured: {error}")
        return
    pipe.send(share)
    while pipe.recv():
        started = clock()
        value = call()
        pipe.send((clock() - started, peak_mb(), value))


def race(contenders, rounds=5, clock=time.perf_counter):
    """Each of `contenders` is `prepare() -> (call, the share of the work that a call does)`.

    Returns a `Timing` for each, or the reason why it is missing. With no rounds, the first call is the timing.
    """
    context, running, results = multiprocessing.get_context("spawn"), {}, {}
    for name, prepare in contenders.items():
        ours, theirs = context.Pipe()
        process = context.Process(target=_serve, args=(theirs, prepare, clock))
        process.start()
        theirs.close()
        results[name] = ours.recv()
        if not isinstance(results[name], str):
            running[name] = process, ours, []
    try:
        for _ in range(rounds + 1):
            for _, pipe, calls in running.values():
                pipe.send(True)
                calls.append(pipe.recv())
    finally:
        for process, _, _ in running.values():
            with contextlib.suppress(psutil.NoSuchProcess):  # joblib's idle workers would linger for minutes
                for child in psutil.Process(process.pid).children():
                    child.terminate()
            process.kill()
    for name, (_, _, calls) in running.items():
        steady, share = statistics.median(call[0] for call in calls[1:] or calls), results[name]
        results[name] = Timing(steady / share, max(0, calls[0][0] - steady), calls[-1][1], calls[-1][2], share)
    return results


def in_turns(calls, clock, rounds):
    """Each call's median time by this clock, all in this process."""
    times = [[timeit.timeit(call, timer=clock, number=1) for call in calls] for _ in range(rounds)]
    return [statistics.median(own) for own in zip(*times, strict=True)]


def report(title, results, value="loss"):
    """A Markdown table, with each time as a multiple of the first."""
    first = next(iter(results.values()))
    print(
        f"\n{title}\n\n| | seconds | ratio | first call, extra s | peak MB | {value} | share timed |\n|---|{'--:|' * 6}"
    )
    for name, t in results.items():
        if isinstance(t, str):
            print(f"| {name} | {t} |")
        else:
            cells = f"{t.seconds:.3g} | {t.seconds / first.seconds:.3g} | {t.first_extra:.1f} | {t.peak_mb:.0f}"
            print(f"| {name} | {cells} | {t.value:.4g} | {t.share:.2g} |", flush=True)


def hardware():
    import jax

    details = Path("/proc/cpuinfo").read_text() if sys.platform == "linux" else ""
    name = re.search(r"model name\s*: (.*)", details)
    vectors = "AVX-512" if "avx512f" in details else "AVX2" if "avx2" in details else platform.machine()
    versions = []
    for package in ("jax", "numpy", "torch", "scikit-learn"):
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            versions.append(f"{package} {importlib.metadata.version(package)}")
    machine = f"{name[1] if name else platform.processor()}, {cores()} cores, {vectors}"
    return (
        f"{machine}; JAX on {jax.devices()[0].device_kind}; Python {platform.python_version()}, {', '.join(versions)}"
    )
