"""On a machine with a GPU: the tests of all that runs there, and the device's time beside the host's kernel."""

import os
import subprocess
import sys
import time
from dataclasses import replace
from typing import NamedTuple

import jax
import numpy as np

import ncjax
from benchmarks.harness import RESULTS, cores, hardware

TABLE = RESULTS / "gpu.md"
TESTS = [  # the others work on the host alone
    *(f"tests/{room}" for room in ("theory", "networks", "training", "engines", "storage", "studies")),
    "tests/runtime/test_precision.py",
    "tests/tabular/estimators/test_kinds.py",
    "tests/tabular/test_forests.py",
    "tests/test_jax_contract.py",
]
ROWS, FOLDS = 8192, 4
LEAST_SECONDS = 0.5  # of a timed call, so that training is most of it


class Case(NamedTuple):
    members: int
    inputs: int
    hidden: tuple[int, ...]
    batch_size: int
    runs: int | None = None  # in each fold of a sweep; None for a fit
    is_tabular: bool = False


CASES = [
    Case(8, 20, (16,), 32),
    Case(16, 20, (32, 32), 32),
    Case(16, 20, (32, 32), 128),
    Case(16, 20, (64, 64), 128),
    Case(8, 100, (256, 256), 256),
    Case(16, 20, (8, 16), 128, is_tabular=True),
    Case(64, 100, (32, 32), 1024, is_tabular=True),
    Case(2, 9, (5,), 1, runs=840),
    Case(20, 5, (6,), 1, runs=64),
    Case(20, 5, (6,), 1, runs=4096),
    Case(8, 20, (16,), 32, runs=8),
    Case(8, 20, (16,), 32, runs=32),
    Case(8, 20, (16,), 32, runs=128),
    Case(8, 20, (16,), 32, runs=1024),
    Case(8, 20, (64, 64), 128, runs=1),
    Case(8, 20, (64, 64), 128, runs=32),
    Case(16, 20, (8, 16), 128, runs=32, is_tabular=True),
]


def trainer(case):
    """A function that trains for some epochs on an engine, and returns the name of the engine that it had."""
    x = np.random.default_rng(0).normal(size=(ROWS, case.inputs)).astype(np.float32)
    member = ncjax.TabularMLP(case.hidden).for_rows(x) if case.is_tabular else ncjax.MLP(case.hidden, "tanh")
    optimizer = ncjax.sgd(1e-3) if case.batch_size == 1 else ncjax.adamw(1e-3)
    plain = ncjax.Recipe(member=member, n_members=case.members, optimizer=optimizer, batch_size=case.batch_size)

    def train(engine, epochs):
        arguments = jax.random.key(0), replace(plain, epochs=epochs), x, np.sin(x[:, 0])
        if case.runs is None:
            return ncjax.fit(*arguments, 0.5, engine=engine, progress=False).engine
        return ncjax.sweep(*arguments, [0.5], folds=FOLDS, trials=case.runs, engine=engine, progress=False).engine

    return train


def timed(train, engine, epochs):
    started = time.perf_counter()
    train(engine, epochs)
    return time.perf_counter() - started


def epoch_and_compile_seconds(train, engine):
    first, least = timed(train, engine, 1), timed(train, engine, 1)
    epochs, seconds = 1, least
    while seconds < max(LEAST_SECONDS, 3 * least):
        epochs *= 6
        timed(train, engine, epochs)  # a fit's history has a new shape
        seconds = timed(train, engine, epochs)
    return (seconds - least) / (epochs - 1), first - least


def table_lines(cases=CASES):
    yield "| ensemble | batch | runs | kernel, ms an epoch | GPU, ms an epoch | compile s | `auto` | over the best |"
    yield "|---|--:|--:|--:|--:|--:|---|--:|"
    for case in cases:
        train = trainer(case)
        on_kernel, _ = epoch_and_compile_seconds(train, "native")
        on_gpu, compilation = epoch_and_compile_seconds(train, "vmap" if case.runs else "single")
        picked = train("auto", 1)
        regret = (on_kernel if picked == "native" else on_gpu) / min(on_kernel, on_gpu)
        shape = "-".join(map(str, (case.inputs, *case.hidden, 1)))
        name = f"{case.members} × {shape}{', tabular' if case.is_tabular else ''}"
        runs = f"{FOLDS} × {case.runs:,}" if case.runs else "a fit"
        times = f"{1e3 * on_kernel:,.1f} | {1e3 * on_gpu:,.1f} | {compilation:.1f}"
        yield f"| {name} | {case.batch_size} | {runs} | {times} | {picked} | {regret:.2f} |"


def run_tests():
    """Whether they pass, and pytest's last line."""
    chosen = "not slow or slow_after"
    command = [sys.executable, "-m", "pytest", "-q", "-m", chosen, f"-n={cores()}", "--dist=worksteal", *TESTS]
    command += ["-p", "no:benchmark"]  # where that plugin is installed, it warns of workers, and warnings are errors
    # The workers share the GPU's memory, and the tests' own products must be as exact as ncjax's.
    settings = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false", "JAX_DEFAULT_MATMUL_PRECISION": "highest"}
    finished = subprocess.run(
        command, env=os.environ | settings, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )
    print(finished.stdout)
    return finished.returncode == 0, finished.stdout.strip().splitlines()[-1]


def main():
    if jax.default_backend() == "cpu":
        sys.exit("JAX finds no GPU. Install its plugin, as with: pip install '.[cuda13,test]'")
    passed, summary = run_tests()
    TABLE.parent.mkdir(exist_ok=True)
    with TABLE.open("w", encoding="utf-8") as file:
        print(f"{hardware()}\n\nTests: {summary}\n", file=file)
        for line in table_lines():
            print(line, flush=True)
            print(line, file=file, flush=True)
    print(f"\nWrote {TABLE}")
    if not passed:
        sys.exit("Some tests failed.")
