"""What the host does between compiled chunks: pacing, progress, and fitting the work to the machine."""

import contextlib
import dataclasses
import functools
import math
import os
import sys
import time
from collections.abc import Callable, Generator
from pathlib import Path
from typing import Any

import jax
import numpy as np
import psutil
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

from ncjax.training.engines import Engine
from ncjax.training.inputs import Rows
from ncjax.training.loop import batch_rows
from ncjax.training.recipe import Recipe
from ncjax.training.step import State, initial_state

CHUNK_SECONDS = 0.4


class Pace:
    """Sizes each compiled chunk so that it is long enough to hide its overhead and short enough for Ctrl-C."""

    def __init__(self) -> None:
        self.budget = 2

    def run(self, chunk: Callable[[np.int32], tuple[Any, Any]]) -> Any:
        """`chunk(budget)` gives a result and the number of batches that it did."""
        budget, started = self.budget, time.perf_counter()
        result, done = jax.block_until_ready(chunk(np.int32(budget)))
        seconds = time.perf_counter() - started
        if int(done) == budget or seconds > CHUNK_SECONDS:
            self.budget = int(np.clip(int(done) * CHUNK_SECONDS / seconds, 1, min(64 * budget, 2**30)))
        return result


@contextlib.contextmanager
def progress_bar(label: str, show: bool) -> Generator[Callable[[float], None]]:
    """Yields a function that takes the fraction done. It draws on stderr, and only if that is a terminal."""
    if not (show and sys.stderr is not None and sys.stderr.isatty()):
        yield lambda fraction: None
        return
    columns = TextColumn(label), BarColumn(), TaskProgressColumn(), TimeRemainingColumn(), TextColumn("left")
    with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(label, total=1.0)
        yield lambda fraction: bar.update(task, completed=fraction)


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def count_bytes(tree: Any) -> int:
    return sum(math.prod(leaf.shape) * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree))


def shape_of(array: Any, rows: int) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct((rows, *array.shape[1:]), array.dtype)


def like_state(recipe: Recipe, rows: Rows) -> State:
    """The shapes of a run's state."""
    return jax.eval_shape(initial_state, np.zeros(2, np.uint32), recipe, shape_of(rows.x, 1), shape_of(rows.y, 1))


@functools.lru_cache(maxsize=64)
def _run_bytes(recipe: Recipe, x: jax.ShapeDtypeStruct, y: jax.ShapeDtypeStruct) -> tuple[int, int]:
    def trace(x: Any, y: Any) -> Any:
        state = initial_state(np.zeros(2, np.uint32), recipe, x[:1], y[:1])
        # What the pull-back holds on to is the batch's activations.
        return state, jax.vjp(
            lambda p: Engine().forward(dataclasses.replace(state, params=p), x, True)[0], state.params
        )

    state, activations = jax.eval_shape(trace, x, y)
    return count_bytes(state), count_bytes(activations)


def run_bytes(recipe: Recipe, rows: Rows) -> int:
    """An estimate of one run's working memory, from shapes alone."""
    size = batch_rows(recipe, len(rows.x))
    state, activations = _run_bytes(recipe, shape_of(rows.x, size), shape_of(rows.y, size))
    return 3 * state + activations  # the state before a chunk, after it, and its gradients or best weights


def available_bytes(device: Any = None) -> int:
    stats = device.memory_stats() if device is not None and device.platform != "cpu" else None
    if stats and "bytes_limit" in stats:
        return stats["bytes_limit"]
    available = psutil.virtual_memory().available
    with contextlib.suppress(OSError, ValueError):  # a container's limit, which psutil does not see
        available = min(available, int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return available


def require_memory(needed: float, reduce: str, device: Any = None) -> None:
    available = available_bytes(device)
    if needed > available:
        raise MemoryError(
            f"this needs about {needed / 1e9:,.1f} GB and {available / 1e9:,.1f} GB are available: reduce {reduce}"
        )
