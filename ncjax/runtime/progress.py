"""What keeps a long run responsive: short compiled chunks, and a progress bar."""

import contextlib
import sys
import time
from collections.abc import Callable, Generator
from typing import Any

import jax
import numpy as np
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

CHUNK_SECONDS = 0.4

Report = Callable[[float], None]  # takes the fraction done


class Pace:
    """Sizes each compiled chunk so that it is long enough to hide its overhead and short enough for Ctrl-C."""

    def __init__(self, budget: int) -> None:
        self.budget = budget  # of batches, for the next chunk

    def run(self, chunk: Callable[[np.int32], tuple[Any, Any]]) -> Any:
        """The result of `chunk(budget)`, which also gives the number of batches that it did."""
        budget = self.budget
        started = time.perf_counter()
        result, done = jax.block_until_ready(chunk(np.int32(budget)))
        seconds = time.perf_counter() - started
        if int(done) >= budget or seconds > CHUNK_SECONDS:
            self.budget = int(np.clip(int(done) * CHUNK_SECONDS / seconds, 1, min(64 * budget, 2**30)))
        return result


def silent(fraction: float) -> None:
    """The `Report` that shows nothing."""


@contextlib.contextmanager
def progress_bar(label: str, show: bool) -> Generator[Report]:
    """A `Report` that draws a bar on stderr, if that is a terminal."""
    if not (show and sys.stderr is not None and sys.stderr.isatty()):
        yield silent
        return
    columns = TextColumn(label), BarColumn(), TaskProgressColumn(), TimeRemainingColumn(), TextColumn("left")
    with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(label, total=1.0)
        yield lambda fraction: bar.update(task, completed=fraction)


def part_of(report: Report, i: int, n: int) -> Report:
    """The `Report` for the `i`th of `n` equal parts of the work."""
    return lambda fraction: report((i + fraction) / n)
