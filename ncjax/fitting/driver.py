"""The host's loop over one run's compiled chunks, between which it reports, saves and answers Ctrl-C."""

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from ncjax.data.resample import require_rows_for_each_member
from ncjax.data.rows import Rows, TrainingData
from ncjax.data.sources import Streamed
from ncjax.engines.compiled import Single
from ncjax.engines.protocol import Engine, Scored, Starts, Work
from ncjax.fitting.checkpoint import Arrays, Checkpoint
from ncjax.runtime.machine import usable_devices
from ncjax.runtime.memory import require_memory
from ncjax.runtime.processes import from_every_process, to_host
from ncjax.runtime.progress import Pace, Report
from ncjax.runtime.sizes import ceil_div, count_bytes
from ncjax.storage import Stored
from ncjax.training.inputs import for_training, has_own_rows
from ncjax.training.layout import as_block, only_run
from ncjax.training.loop import Block, history_of, with_history
from ncjax.training.model import Model, State
from ncjax.training.recipe import Recipe, past_joint_bound

HISTORY_BYTES = 48  # an epoch
SINGLE = Single()


class DivergenceError(FloatingPointError):
    """Training diverged: a value is not finite, or the members' loss has grown by the `divergence_factor`."""


def check_memory(engine: Engine, work: Work, data: TrainingData) -> None:
    """Refuse a fit that would not fit in memory."""
    require_memory(HISTORY_BYTES * work.recipe.epochs, "epochs, each of which has a place in the history")
    reduce = "n_members, the member's width or batch_size; or shard members with mesh=, or memory-map x"
    require_memory(engine.memory(work) + count_bytes(data), reduce, usable_devices()[0])


def _first_block(engine: Engine, work: Work, data: TrainingData, starts: Starts, is_trained: bool) -> Block:
    """The run as a block of one, with an empty history."""
    runs = engine.start(work, data, engine.place(starts))
    if is_trained:  # trained members' loss may be tiny, and a thousand times that is no divergence
        untrained = engine.start(work, data, engine.place(replace(starts, state=None)))
        runs = replace(runs, initial_loss=max(runs.initial_loss, untrained.initial_loss))
    return replace(engine.place(replace(with_history(work.recipe, runs, data), runs=None)), runs=runs)


def _divergence(engine: Engine, work: Work, block: Block, data: TrainingData, strength: float) -> DivergenceError:
    """The error for a run that has diverged, with the likely cause."""
    scored = {"probe": Scored(rows=data.probe, terms=("ensemble_error", "member_error"))}
    found = engine.finish(work, replace(block.runs, best=None), data, int(block.epoch), scored)[1]
    terms, first = only_run(to_host((found["probe"], block.runs.initial_loss)))
    ensemble, members = terms["ensemble_error"], terms["member_error"]
    if not (cause := past_joint_bound(work.recipe, strength)):
        cause = "the learning rate is too high, or x and y need scaling"
        if strength > 0 and ensemble <= first < members:
            cause = (
                f"collusion, in which the members' errors cancel, so the ensemble's loss is only {ensemble:.4g}. "
                "Lower the strength, or to study it give the recipe divergence_factor=None"
            )
        if work.recipe.disagreement:
            cause = f"a disagreement too large for the learning rate; or else {cause}"
    return DivergenceError(
        f"training diverged in epoch {int(block.epoch)}: a weight has blown up, or the members' loss has, "
        f"from {first:.4g} to {members:.4g}. Likely cause: {cause}"
    )


def _as_stored(engine: Engine, block: Block) -> Block:
    """The block on the host, without its axis of runs."""
    block = engine.gather(block)
    return replace(block, runs=only_run(block.runs))


def _save(engine: Engine, checkpoint: Checkpoint, block: Block, stopped: bool) -> None:
    block = _as_stored(engine, block)
    if not engine.spans_processes or jax.process_index() == 0:
        checkpoint.save("run", block, {"ask_again": stopped})


def _restore(engine: Engine, checkpoint: Checkpoint, stored: Stored, new: Block, epochs: int) -> Block:
    """The stored block, like the `new` one, with room in its history for `epochs`."""

    def with_room_in_history(arrays: Arrays) -> Arrays:
        done = int(arrays.get("epoch", 0))
        if done + (arrays.get("slab", 0) + arrays.get("batch", 0) > 0) > epochs:
            raise ValueError(f"the checkpoint {checkpoint.folder} is already past epochs={epochs}")
        history = {path: values for path, values in arrays.items() if path.startswith("history.")}
        return arrays | {path: np.pad(values[:done], (0, epochs - done)) for path, values in history.items()}

    block = checkpoint.restore(stored, _as_stored(engine, new), with_room_in_history)
    return engine.place(replace(block, runs=as_block(block.runs)))


def _model(engine: Engine, work: Work, block: Block, data: TrainingData) -> Model:
    """The model that the run would return if it ended now."""
    model = engine.hand_over(engine.finish(work, block.runs, data, int(block.epoch), {})[0])
    history = jax.tree.map(lambda values: np.asarray(values)[: int(block.epoch)], history_of(block))
    return replace(
        model, history=history, engine=engine.name, best_epoch=int(model.best_epoch), diverged=bool(model.diverged)
    )


def fit_from(
    recipe: Recipe,
    state: State | None,
    data: TrainingData,
    strength: float,
    *,
    report: Report,
    engine: Engine = SINGLE,
    stream: Streamed | None = None,
    checkpoint: Checkpoint | None = None,
    on_epoch: Callable[[int, Model], Any] | None = None,
    is_trained: bool = False,
) -> Model:
    """`fit` on checked input, from `state` or else from new weights. `is_trained` says that `state` is."""
    work = Work(recipe, data.train, metrics=data.metrics, is_fit=True)
    given, probe = state and as_block(to_host(state)), data.probe
    starts = Starts(key=np.asarray(data.order_key)[None], strength=np.array([strength], float), state=given)

    def placed(rows: Rows) -> Rows:
        return engine.place(for_training(recipe, state or work.state, rows, probe))

    def asks_to_stop(block: Block) -> bool:
        if on_epoch is None or block.runs.diverged:
            return False
        current = replace(block, runs=replace(block.runs, best=None))
        stop = bool(on_epoch(int(block.epoch), _model(engine, work, current, data)))
        return any(from_every_process(stop)) if engine.spans_processes else stop

    data = replace(engine.place(replace(data, train=None)), train=placed(data.train))
    n_batches = ceil_div(data.train.capacity, work.batch_rows)
    pace, loaded, n_slabs, stopped = Pace(), None, stream.n_slabs if stream else 1, False
    block = _first_block(engine, work, data, starts, is_trained)
    if has_own_rows(recipe, work.rows):
        parts = stream.plain_pass() if stream else [work.rows]
        require_rows_for_each_member(recipe.resample, to_host(block.runs.state.key)[0], recipe.n_members, parts)
    if checkpoint and (stored := checkpoint.load("run")):
        block = _restore(engine, checkpoint, stored, block, recipe.epochs)
        stopped = bool(stored.metadata and stored.metadata["ask_again"]) and asks_to_stop(block)
    try:
        while (epoch := int(block.epoch)) < recipe.epochs and not (stopped or block.runs.stopped):
            slab, until = int(block.slab), epoch + 1 if stream or on_epoch else recipe.epochs
            if stream and loaded != (epoch, slab):
                last = engine.place(np.bool_(slab == n_slabs - 1))
                data, loaded = replace(data, train=placed(stream.slab(epoch, slab)), ends_epoch=last), (epoch, slab)
            block = pace.run(functools.partial(engine.train, work, block, data, until=np.int32(until)))
            if on_epoch and int(block.epoch) > epoch:
                stopped = True  # until it has answered, so that a resumed run asks again
                stopped = asks_to_stop(block)
            due = checkpoint is not None and checkpoint.due()
            if engine.spans_processes:  # they must make the same calls, so the first one's clock decides
                pace.budget, due = from_every_process((pace.budget, due))[0]
            if due and checkpoint:
                _save(engine, checkpoint, block, stopped)
            report((epoch + (slab + int(block.batch) / n_batches) / n_slabs) / recipe.epochs)
    except KeyboardInterrupt:
        if checkpoint and not engine.spans_processes:  # the other processes may not have been interrupted
            _save(engine, checkpoint, block, stopped)
        raise
    if checkpoint:
        _save(engine, checkpoint, block, stopped)
    if (model := _model(engine, work, block, data)).diverged:
        raise _divergence(engine, work, block, data, strength)
    return model
