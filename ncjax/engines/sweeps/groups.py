"""Groups of runs that train together, and the scheduler that keeps every core or device busy with their blocks.

A group is some runs of one fold. It trains in rounds, between which the live runs are repacked. Rounds end at fixed
epochs, never by the clock, so a resumed group packs its blocks as an unbroken one does.
"""

import collections
import itertools
from collections.abc import Generator, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np

from ncjax.engines.protocol import Engine, Starts
from ncjax.engines.sweeps.folds import Fold
from ncjax.engines.vmap import Vmap
from ncjax.engines.work import Work
from ncjax.runtime.machine import usable_devices, with_callers_settings
from ncjax.runtime.progress import Pace, Report
from ncjax.storage.checkpoint import Checkpoint
from ncjax.storage.file import Stored
from ncjax.training.loop import Block
from ncjax.training.measures import PREFIX, Terms
from ncjax.training.model import Model
from ncjax.training.resample import require_rows_for_each_member
from ncjax.training.run import Run, has_own_rows

Scores = dict[str, Any]  # an array under each of `Sweep`'s names
SCORE_NAMES = {  # where they are not the terms' own
    "ensemble_error": "test_loss",
    "member_error": "member_loss",
    "validation_ensemble_error": "validation_loss",
}


@dataclass(eq=False)
class LiveBlock:
    """A block in training, with its runs' positions in their group. Runs past `len(positions)` are padding."""

    positions: np.ndarray
    block: Block
    device: Any = None


def _take(tree: Any, index: Any) -> Any:
    return jax.tree.map(lambda leaf: leaf[index], tree)


def _join(trees: list[Any], size: int) -> Any:
    """The first `size` runs of these blocks' arrays, on the host."""
    return jax.tree.map(lambda *leaves: np.concatenate(leaves)[:size], *jax.device_get(trees))


def _with_scores(models: Model, terms: dict[str, Terms]) -> tuple[Scores, Model]:
    """Finished runs' terms under `Sweep`'s names, and their models. One whose loss is not finite has diverged."""
    measured = dict(terms.get("test", {}))
    for term, values in terms.get("validation", {}).items():
        measured[f"validation_{term}"] = values
    scores = {}
    diverged = np.asarray(models.diverged)
    for name, values in measured.items():
        scores[SCORE_NAMES.get(name, name)] = np.where(np.isfinite(values), values, np.nan)
        if PREFIX not in name:  # a user's own metric may be NaN
            diverged = diverged | ~np.isfinite(values)
    return scores | {"best_epoch": models.best_epoch, "diverged": diverged}, replace(models, diverged=diverged)


def blank_results(work: Work, fold: Fold, starts: Starts) -> tuple[Scores, Model]:
    """Zeros, shaped like the `results` of a group with these starts."""
    engine = Vmap()
    data = fold.data
    shapes = jax.eval_shape(lambda: engine.finish(work, engine.start(work, data, starts), data, 0, fold.scored))
    return _with_scores(*jax.tree.map(lambda like: np.zeros(like.shape, like.dtype), shapes))


class Group:
    """Runs of one fold. `blocks` are those in training until epoch `until`, and `runs` has all as the round began."""

    def __init__(self, name: str, engine: Engine, work: Work, fold: Fold, starts: Starts, width: int) -> None:
        self.name = name
        self.engine = engine
        self.work = work
        self.fold = fold
        self.width = width
        self.size = len(starts.key)
        self.until = 0
        self.blocks: list[LiveBlock] = []
        started = [engine.start(work, fold.data, block) for block in self._in_blocks(starts)]
        self.runs: Run = _join(started, self.size)
        if has_own_rows(work.recipe, fold.data.train):
            for key in np.unique(self.runs.state.key, axis=0):
                require_rows_for_each_member(work.recipe.resample, key, work.recipe.n_members, [fold.data.train])
        self.next_round()

    def _parts(self, positions: np.ndarray) -> list[np.ndarray]:
        """These positions, a block's worth at a time."""
        return [positions[start : start + self.width] for start in range(0, len(positions), self.width)]

    def _block_at(self, tree: Any, positions: np.ndarray) -> Any:
        """The arrays of the runs at these positions. Any padding repeats them, so it stops when they do."""
        return _take(tree, np.resize(positions, self.width) if self.engine.pads_blocks else positions)

    def _in_blocks(self, tree: Any) -> Iterator[Any]:
        """The arrays of all runs, a block at a time."""
        for positions in self._parts(np.arange(self.size)):
            yield self._block_at(tree, positions)

    def is_done(self, live: LiveBlock) -> bool:
        """Whether a block has reached the end of this round, or all its runs have stopped."""
        return int(live.block.epoch) >= self.until or bool(np.all(np.asarray(live.block.runs.stopped)))

    def next_round(self) -> None:
        """Take in the finished round's blocks and repack. No blocks are left when the group is done."""
        for live in self.blocks:
            for kept, new in zip(jax.tree.leaves(self.runs), jax.tree.leaves(live.block.runs), strict=True):
                kept[live.positions] = np.asarray(new)[: len(live.positions)]
        recipe = self.work.recipe
        epoch = np.int32(self.until)
        parts = self._parts(np.flatnonzero(~self.runs.stopped & (epoch < recipe.epochs)))
        self.blocks = [
            LiveBlock(positions, Block(runs=self._block_at(self.runs, positions), epoch=epoch)) for positions in parts
        ]
        length = recipe.epochs
        if recipe.patience is not None:
            worthwhile = self.engine.round_batches * self.work.batch_rows // self.work.rows.capacity
            length = max(1, recipe.patience // 8, worthwhile)
        self.until = min(self.until + length, recipe.epochs)

    def runs_done(self) -> float:
        """How many runs are done, for the progress bar. A live run counts by its share of the most epochs."""
        left = 0.0
        for live in self.blocks:
            epochs = int(live.block.epoch) + int(live.block.batch) * self.work.batch_rows / self.work.rows.capacity
            left += len(live.positions) * (1 - epochs / self.work.recipe.epochs)
        return self.size - left

    def results(self) -> tuple[Scores, Model]:
        """The scores and the models of a group that is done."""
        finished = [
            self.engine.finish(self.work, runs, self.fold.data, self.work.recipe.epochs, self.fold.scored)
            for runs in self._in_blocks(self.runs)
        ]
        return _with_scores(*_join(finished, self.size))

    def save(self, checkpoint: Checkpoint) -> None:
        """Keep the runs as the round began, and the blocks as far as they have come."""
        metadata = {"until": self.until, "blocks": [live.positions.tolist() for live in self.blocks]}
        checkpoint.save(self.name, {"runs": self.runs, "blocks": [live.block for live in self.blocks]}, metadata)

    def restore(self, checkpoint: Checkpoint, stored: Stored) -> None:
        """Take up what `save` kept."""
        positions = [np.array(in_block) for in_block in stored.metadata["blocks"]]
        blocks = [Block(runs=self._block_at(self.runs, in_block)) for in_block in positions]
        saved: Any = checkpoint.restore(stored, {"runs": self.runs, "blocks": blocks})
        self.runs = saved["runs"]
        self.until = stored.metadata["until"]
        self.blocks = list(map(LiveBlock, positions, saved["blocks"]))


def count_in_flight(n_blocks: int, workers: int) -> int:
    """How many of the blocks take turns at a time: two for each worker, or a few more.

    Blocks that take turns finish together, as a wave. A few more are taken if the last wave then fills the workers.
    """
    for in_flight in range(2 * workers, 3 * workers):
        last_wave = n_blocks % in_flight or in_flight
        if last_wave >= workers:
            return in_flight
    return 2 * workers


def train_groups(
    waiting: Iterator[Group], workers: int, in_flight: int, pace: Pace, checkpoint: Checkpoint | None, report: Report
) -> Generator[Group]:
    """Train the groups, `in_flight` blocks at a time, and yield each as it finishes.

    `report` gets the runs done in the others.
    """
    active: list[Group] = []
    pool = ThreadPoolExecutor(workers)
    pending: dict[Future[Block], tuple[Group, LiveBlock]] = {}

    @with_callers_settings
    def train_chunk(group: Group, live: LiveBlock) -> Block:
        engine = group.engine
        until = np.int32(group.until)
        block = engine.place(live.block, live.device)
        data = group.fold.data_on(engine, group.work, live.device)
        return pace.run(lambda budget: engine.train(group.work, block, data, budget, until))

    def submit(group: Group, blocks: list[LiveBlock]) -> None:
        """Queue the next chunk of these idle blocks, or the group's next round if it has finished this one."""
        if all(map(group.is_done, group.blocks)):
            group.next_round()
            blocks = group.blocks
        for live in itertools.filterfalse(group.is_done, blocks):
            if live.device is None:
                load = collections.Counter(other.device for _, other in pending.values())
                live.device = min(usable_devices(), key=lambda device: load[device])
            pending[pool.submit(train_chunk, group, live)] = group, live

    def save() -> None:
        if checkpoint:
            for group in active:
                group.save(checkpoint)

    try:
        while True:
            while len(pending) < in_flight:
                group = next(waiting, None)
                if group is None:
                    break
                active.append(group)
                submit(group, group.blocks)
            for group in [group for group in active if not group.blocks]:
                active.remove(group)
                yield group
            if not pending:
                return
            for future in wait(pending, timeout=0.2, return_when=FIRST_COMPLETED).done:
                group, live = pending.pop(future)
                live.block = future.result()
                submit(group, [live])
            report(sum(group.runs_done() for group in active))
            if checkpoint and checkpoint.due():
                save()
    except (KeyboardInterrupt, GeneratorExit):  # GeneratorExit comes if the caller was interrupted between groups
        save()
        raise
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
