"""Keeps every core or device busy with chunks of blocks, while the calling thread stays free for Ctrl-C."""

import collections
import itertools
from collections.abc import Generator, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait

import numpy as np

from ncjax.engines.sweeps.groups import Group, LiveBlock
from ncjax.runtime.machine import count_workers, usable_devices, with_callers_settings
from ncjax.runtime.progress import Pace, Report
from ncjax.storage.checkpoint import Checkpoint
from ncjax.training.loop import Block


def train_groups(waiting: Iterator[Group], checkpoint: Checkpoint | None, report: Report) -> Generator[Group]:
    """Train the groups, a few at a time, and yield each as it finishes. `report` gets the runs done in the others."""
    workers = count_workers()
    pace = Pace()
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
            # More blocks than workers take turns, so that the last ones finish together.
            while len(pending) < 2 * workers:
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
