"""The host's loop over one run's chunks of training, between which it reports, saves and answers Ctrl-C."""

import contextlib
import functools
from collections.abc import Callable, Generator
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from ncjax.engines.choice import choose_engine
from ncjax.engines.protocol import Engine, Scored, Starts
from ncjax.engines.sources import Streamed
from ncjax.engines.work import Work, describe_work
from ncjax.runtime.machine import require_memory, usable_devices
from ncjax.runtime.processes import from_every_process, to_host
from ncjax.runtime.progress import Pace, Report
from ncjax.runtime.sizes import ceil_div, count_bytes
from ncjax.storage.arrays import Arrays
from ncjax.storage.checkpoint import Checkpoint
from ncjax.training.ensemble import State
from ncjax.training.layout import as_block, only_run
from ncjax.training.loop import Block, history_of, with_history
from ncjax.training.model import Model
from ncjax.training.recipe import Recipe, past_joint_bound
from ncjax.training.resample import require_rows_for_each_member
from ncjax.training.rows import Rows, TrainingData
from ncjax.training.run import Run, for_training, has_own_rows

HISTORY_BYTES = 48  # an epoch
OnEpoch = Callable[[int, Model], Any]  # a true result stops the run


class DivergenceError(FloatingPointError):
    """Training diverged: a value is not finite, or the members' loss has grown by the `divergence_factor`."""


@contextlib.contextmanager
def open_driver(recipe: Recipe, data: TrainingData, engine: str | Engine = "auto") -> Generator["Driver"]:
    """The driver of one run, on the engine that was asked for or suits it."""
    work = describe_work(recipe, data.train, metrics=data.metrics, is_fit=True)
    chosen = choose_engine(engine, work)
    with chosen.devices():
        yield Driver(chosen, work, data)


class Driver:
    """Trains one run on an engine, once. `fit` and every method of the Family go through it."""

    block: Block  # the run as a block of one, as far as it has come

    def __init__(self, engine: Engine, work: Work, data: TrainingData) -> None:
        self.engine = engine
        self.work = work
        self.data = data  # once training starts, it is where the engine works
        self.stop_asked = False  # whether `on_epoch` has said to stop, or has yet to answer

    def check_memory(self) -> None:
        """Refuse a run that would not fit in memory."""
        require_memory(HISTORY_BYTES * self.work.recipe.epochs, "epochs, each of which has a place in the history")
        remedy = "n_members, the member's width or batch_size; or shard members with mesh=, or memory-map x"
        require_memory(self.engine.memory(self.work) + count_bytes(self.data), remedy, usable_devices()[0])

    def train(
        self,
        strength: float,
        report: Report,
        *,
        state: State | None = None,
        is_trained: bool = False,
        stream: Streamed | None = None,
        checkpoint: Checkpoint | None = None,
        on_epoch: OnEpoch | None = None,
    ) -> Model:
        """Train from `state`, or else from new weights. `is_trained` says that `state` has been trained before."""
        recipe = self.work.recipe
        probe = self.data.probe

        def placed(rows: Rows) -> Rows:
            return self.engine.place(for_training(recipe, state or self.work.state, rows, probe))

        starts = Starts(
            key=np.asarray(self.data.order_key)[None],
            strength=np.array([strength], float),
            state=state and as_block(to_host(state)),
        )
        self.data = replace(self.engine.place(replace(self.data, train=None)), train=placed(self.data.train))
        self._start(starts, is_trained)
        if has_own_rows(recipe, self.work.rows):
            parts = stream.plain_pass() if stream else [self.work.rows]
            run_key = to_host(self.block.runs.state.key)[0]
            require_rows_for_each_member(recipe.resample, run_key, recipe.n_members, parts)
        if checkpoint:
            self._resume(checkpoint, on_epoch)

        try:
            self._train_chunks(placed, report, stream, checkpoint, on_epoch)
        except KeyboardInterrupt:
            if checkpoint and not self.engine.spans_processes:  # the other processes may not have been interrupted
                self._save(checkpoint)
            raise
        if checkpoint:
            self._save(checkpoint)

        model = self._model(self.block.runs)
        if model.diverged:
            raise self._divergence(strength)
        return model

    def _start(self, starts: Starts, is_trained: bool) -> None:
        """Make the run, with an empty history."""
        engine = self.engine
        runs = engine.start(self.work, self.data, engine.place(starts))
        if is_trained:  # trained members' loss may be tiny, and a thousand times that is no divergence
            untrained = engine.start(self.work, self.data, engine.place(replace(starts, state=None)))
            runs = replace(runs, initial_loss=max(runs.initial_loss, untrained.initial_loss))
        without_runs = replace(with_history(self.work.recipe, runs, self.data), runs=None)
        self.block = replace(engine.place(without_runs), runs=runs)

    def _train_chunks(
        self,
        placed: Callable[[Rows], Rows],
        report: Report,
        stream: Streamed | None,
        checkpoint: Checkpoint | None,
        on_epoch: OnEpoch | None,
    ) -> None:
        epochs = self.work.recipe.epochs
        n_slabs = stream.n_slabs if stream else 1
        n_batches = ceil_div(self.work.rows.capacity, self.work.batch_rows)
        pace = Pace(self.engine.first_budget(self.work, self.data))
        loaded = None  # the epoch and the slab of the streamed rows that are in memory
        while int(self.block.epoch) < epochs and not (self.stop_asked or self.block.runs.stopped):
            epoch = int(self.block.epoch)
            slab = int(self.block.slab)
            if stream and loaded != (epoch, slab):
                ends_epoch = self.engine.place(np.bool_(slab == n_slabs - 1))
                self.data = replace(self.data, train=placed(stream.slab(epoch, slab)), ends_epoch=ends_epoch)
                loaded = (epoch, slab)

            until = np.int32(epoch + 1 if stream or on_epoch else epochs)
            self.block = pace.run(functools.partial(self.engine.train, self.work, self.block, self.data, until=until))
            if on_epoch and int(self.block.epoch) > epoch:
                self._ask(on_epoch)

            is_due = checkpoint is not None and checkpoint.due()
            if self.engine.spans_processes:  # they must make the same calls, so the first one's clock decides
                pace.budget, is_due = from_every_process((pace.budget, is_due))[0]
            if is_due and checkpoint:
                self._save(checkpoint)
            report((epoch + (slab + int(self.block.batch) / n_batches) / n_slabs) / epochs)

    def _ask(self, on_epoch: OnEpoch) -> None:
        """Show the callback the model as it now is, and note whether it says to stop."""
        if self.block.runs.diverged:
            return
        self.stop_asked = True  # until it has answered, so that a run that is interrupted here asks again
        answer = bool(on_epoch(int(self.block.epoch), self._model(replace(self.block.runs, best=None))))
        self.stop_asked = any(from_every_process(answer)) if self.engine.spans_processes else answer

    def _model(self, runs: Run) -> Model:
        """The model that the run would return if it ended now."""
        epoch = int(self.block.epoch)
        models, _ = self.engine.finish(self.work, runs, self.data, epoch, scored={})
        model = self.engine.hand_over(models)
        return replace(
            model,
            history=jax.tree.map(lambda values: np.asarray(values)[:epoch], history_of(self.block)),
            engine=self.engine.name,
            best_epoch=int(model.best_epoch),
            diverged=bool(model.diverged),
        )

    def _divergence(self, strength: float) -> DivergenceError:
        """The error for a run that has diverged, with the likely cause."""
        recipe = self.work.recipe
        runs = replace(self.block.runs, best=None)
        epoch = int(self.block.epoch)
        scored = {"probe": Scored(rows=self.data.probe, terms=("ensemble_error", "member_error"))}
        _, measured = self.engine.finish(self.work, runs, self.data, epoch, scored)
        terms, first_loss = only_run(to_host((measured["probe"], runs.initial_loss)))
        cause = past_joint_bound(recipe, strength)
        if not cause:
            cause = "the learning rate is too high, or x and y need scaling"
            if strength > 0 and terms["ensemble_error"] <= first_loss < terms["member_error"]:
                cause = (
                    "collusion, in which the members' errors cancel, so the ensemble's loss is only "
                    f"{terms['ensemble_error']:.4g}. Lower the strength, or to study it give the recipe "
                    "divergence_factor=None"
                )
            if recipe.disagreement:
                cause = f"a disagreement too large for the learning rate; or else {cause}"
        return DivergenceError(
            f"training diverged in epoch {epoch}: a weight has blown up, or the members' loss has, "
            f"from {first_loss:.4g} to {terms['member_error']:.4g}. Likely cause: {cause}"
        )

    def _as_stored(self) -> Block:
        """The block on the host, without its axis of runs."""
        block = self.engine.gather(self.block)
        return replace(block, runs=only_run(block.runs))

    def _save(self, checkpoint: Checkpoint) -> None:
        block = self._as_stored()  # which every process takes part in
        if not self.engine.spans_processes or jax.process_index() == 0:
            checkpoint.save("run", block, {"ask_again": self.stop_asked})

    def _resume(self, checkpoint: Checkpoint, on_epoch: OnEpoch | None) -> None:
        """Take up the run that the checkpoint holds, if any, with room in its history for this call's epochs."""
        stored = checkpoint.load("run")
        if stored is None:
            return
        epochs = self.work.recipe.epochs

        def with_room_in_history(arrays: Arrays) -> Arrays:
            finished = int(arrays.get("epoch", 0))
            is_within_epoch = arrays.get("slab", 0) > 0 or arrays.get("batch", 0) > 0
            if finished + is_within_epoch > epochs:
                raise ValueError(f"the checkpoint {checkpoint.folder} is already past epochs={epochs}")
            history = {path: values for path, values in arrays.items() if path.startswith("history.")}
            return arrays | {
                path: np.pad(values[:finished], (0, epochs - finished)) for path, values in history.items()
            }

        block = checkpoint.restore(stored, self._as_stored(), with_room_in_history)
        self.block = self.engine.place(replace(block, runs=as_block(block.runs)))
        if on_epoch and stored.metadata and stored.metadata["ask_again"]:
            self._ask(on_epoch)
