"""`train` on the kernel, for all the runs of a caller's `vmap`s at once.

Each `vmap` is an `Axis`, and a run has a position on each. Runs that see the same batches can share a block, so we
sort the runs into blocks, train those on all cores, and put the models back in the runs' order. A compiled program
calls this, so nothing here may compute with JAX.
"""

import collections
import functools
import itertools
import math
import threading
from collections.abc import Callable
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np

from ncjax.engines.native.callback import Axis
from ncjax.engines.native.engine import Native
from ncjax.engines.native.training import tabulated
from ncjax.engines.protocol import Starts
from ncjax.engines.work import Work
from ncjax.runtime.machine import count_cores
from ncjax.runtime.progress import Pace
from ncjax.runtime.sizes import ceil_div, even_part, round_up
from ncjax.training.loop import Block, history_of, with_history
from ncjax.training.model import Model
from ncjax.training.rows import Rows, TrainingData, with_stand_ins

Index = tuple[int, ...]  # of a run, on each axis


def _maps_rows(axis: Axis) -> bool:
    """Whether the runs along this axis have different rows."""
    data, _ = axis.is_mapped
    return any(jax.tree.leaves(replace(data, order_key=None)))


def _maps_key(axis: Axis) -> bool:
    data, _ = axis.is_mapped
    return data.order_key


def _maps_strength(axis: Axis) -> bool:
    _, strength = axis.is_mapped
    return strength


def _has_one_order(work: Work) -> bool:
    """Whether every key gives the same order of the rows."""
    return not work.recipe.shuffle or work.batch_rows == work.rows.capacity


def count_in_step(work: Work, axes: list[Axis]) -> int:
    """How many runs are sure to see the same batches, and so can be in one block."""
    keys_matter = not _has_one_order(work)
    return math.prod(axis.size for axis in axes if not _maps_rows(axis) and not (keys_matter and _maps_key(axis)))


def _part_at(index: Index, array: np.ndarray, *is_mapped: bool) -> np.ndarray:
    """One run's part of an array, which has some of the axes."""
    return array[tuple(i for i, has_axis in zip(index, is_mapped, strict=True) if has_axis)]


def _poisoned(rows: Rows, n_classes: Any) -> Rows:
    """The rows, with a weight of NaN where a label is no class, so that the run diverges as it would in JAX.

    Labels have no values while they are traced, so a bad one could not be refused then.
    """
    if rows.y.dtype.kind != "i":
        return rows
    is_bad = (rows.y < 0) | (rows.y >= n_classes)
    return replace(rows, weight=np.where(is_bad & (rows.weight.T != 0), np.nan, rows.weight.T).T)


def _awaited(future: Future[Model]) -> Model:
    """A block's result. It waits in short spells: once polars is imported, Ctrl-C cannot end a wait with no limit."""
    while not future.done():
        wait([future], timeout=0.2)
    return future.result()


@dataclass(frozen=True)
class WholeRuns:
    """The twin of `whole_run`: it trains the runs that see the same batches as blocks, and a block on each core."""

    engine: Native
    work: Work
    axes: list[Axis]
    workers: int
    keeps_history: bool  # or else the history is NaN, and `diverged` is not to be read

    @classmethod
    def of(cls, engine: Native, work: Work, axes: list[Axis], keeps_history: bool) -> "WholeRuns":
        """Prepare the runs. Whatever needs JAX is done here, while the program is being compiled."""
        engine = replace(engine, to_the_end=work.recipe.patience is None)
        work = replace(work, recipe=tabulated(work.recipe, work.steps), is_fit=all(axis.size == 1 for axis in axes))
        return cls(engine=engine, work=work, axes=axes, workers=count_cores(), keeps_history=keeps_history)

    def _for_each_run(self, array: Any, is_mapped: Callable[[Axis], bool]) -> np.ndarray:
        """A view of an array with an entry for every run, which repeats it along the axes that do not map it."""
        missing = tuple(i for i, axis in enumerate(self.axes) if not is_mapped(axis))
        array = np.expand_dims(array, missing)
        return np.broadcast_to(array, (*(axis.size for axis in self.axes), *array.shape[len(self.axes) :]))

    def _in_step(self, keys: np.ndarray) -> dict[tuple[Index, bytes | None], list[Index]]:
        """The runs that see the same batches, by which rows they have and by their order of those."""
        maps_rows = [_maps_rows(axis) for axis in self.axes]
        in_step = collections.defaultdict(list)
        for index in np.ndindex(keys.shape[:-1]):
            which_rows = tuple(itertools.compress(index, maps_rows))
            order = None if _has_one_order(self.work) else keys[index].tobytes()
            in_step[which_rows, order].append(index)
        return in_step

    def _blocks(self, keys: np.ndarray) -> list[list[Index]]:
        """The runs of each block. They have the same rows, and each span of them the same order. Some may repeat."""

        @functools.cache
        def shared_span(n_runs: int) -> int | None:
            return self.engine.shared_span(replace(self.work, n_runs=n_runs))

        @functools.cache
        def width(n_runs: int) -> int:
            return self.engine.width(replace(self.work, n_runs=n_runs))

        in_step = self._in_step(keys)
        sets = collections.defaultdict(list)
        for (which_rows, order), runs in in_step.items():
            span = shared_span(len(runs)) if len(in_step) > self.workers else None  # or sharing would idle a worker
            if span:  # the last run is repeated to fill its span
                sets[which_rows, None, span] += runs + runs[-1:] * (-len(runs) % span)
            else:
                sets[which_rows, order, 1] += runs

        least_blocks = ceil_div(self.workers, len(sets))  # for each set of runs, so that every worker has one
        blocks = []
        for (_, _, span), runs in sets.items():
            size = round_up(even_part(len(runs), width(ceil_div(len(runs), least_blocks))), span)
            blocks += [runs[start : start + size] for start in range(0, len(runs), size)]
        return blocks

    def _train(self, data: TrainingData, starts: Starts, abandoned: threading.Event) -> Model:
        """A block's models, with their histories. It trains in chunks, and gives up once the call is `abandoned`."""
        engine = self.engine
        work = replace(self.work, n_runs=len(starts.key))
        epochs = self.work.recipe.epochs
        train = with_stand_ins(_poisoned(data.train, work.recipe.n_outputs), data.probe)
        validation = data.validation and _poisoned(data.validation, work.recipe.n_outputs)
        data = replace(data, train=train, validation=validation)
        first = with_history(work.recipe, engine.start(work, data, starts), data)
        first = replace(
            first,
            running=jax.tree.map(lambda _: np.zeros((work.n_runs, 2), np.float32), first.running),
            history=jax.tree.map(lambda _: np.full((work.n_runs, epochs), np.nan, np.float32), first.history),
        )
        block = first if self.keeps_history else Block(runs=first.runs)
        pace = Pace(engine.first_budget(work, data))
        while block.epoch < epochs and (engine.to_the_end or not block.runs.stopped.all()):
            if abandoned.is_set():
                raise CancelledError
            block = pace.run(functools.partial(engine.train, work, block, data, until=epochs))
        models, _ = engine.finish(work, block.runs, data, epochs, scored={})
        return replace(models, history=history_of(block if self.keeps_history else first))

    def __call__(self, data: TrainingData, strength: np.ndarray) -> Model:
        """The models of all the runs, with the axes first."""
        keys = self._for_each_run(data.order_key, _maps_key)
        strengths = self._for_each_run(strength, _maps_strength)
        data_is_mapped = [axis.is_mapped[0] for axis in self.axes]
        abandoned = threading.Event()

        def train(runs: list[Index]) -> Model:
            block_data = jax.tree.map(functools.partial(_part_at, runs[0]), data, *data_is_mapped)
            starts = Starts(
                key=np.stack([keys[index] for index in runs]), strength=np.stack([strengths[index] for index in runs])
            )
            if not _has_one_order(self.work) and (starts.key != starts.key[0]).any():
                block_data = replace(block_data, order_key=starts.key)
            return self._train(block_data, starts, abandoned)

        blocks = self._blocks(keys)
        pool = ThreadPoolExecutor(self.workers)
        try:
            futures = [pool.submit(train, runs) for runs in blocks]
            models = [_awaited(future) for future in futures]
        finally:
            abandoned.set()  # after Ctrl-C, so that the pool need not wait for whole runs
            pool.shutdown(cancel_futures=True)

        # The models are in the blocks' order, and the caller needs them on the axes.
        positions = {index: i for i, index in enumerate(itertools.chain(*blocks))}
        order = np.reshape([positions[index] for index in np.ndindex(strengths.shape)], strengths.shape)
        return jax.tree.map(lambda *parts: np.concatenate(parts)[order], *models)
