"""A call of the kernel that trains: a block in, and the block's next state out."""

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import jax
import numpy as np
import optax

from ncjax.data.rows import TrainingData
from ncjax.engines.native.call import TERMS, Call
from ncjax.engines.native.library import Kernel
from ncjax.theory.named_rules import linear_form
from ncjax.training.loop import Block
from ncjax.training.model import State
from ncjax.training.recipe import Recipe, batch_rows
from ncjax.training.stated import settings_of

RUNNING = (*TERMS[:3], "weight")
HISTORY = (*TERMS[:3], *(f"validation_{name}" for name in TERMS[:3]))

SCHEDULED_STEPS = 2**14  # a schedule is evaluated for this many at a time


@functools.partial(jax.jit, static_argnums=0)
def _compiled_schedule(schedule: Callable[[Any], Any], first: Any) -> Any:
    return jax.vmap(lambda step: jax.numpy.float32(schedule(step)))(first + jax.numpy.arange(SCHEDULED_STEPS))


def _evaluate(schedule: Callable[[Any], Any], first: np.int32) -> Any:
    if getattr(schedule, "takes_numpy", False):
        return schedule(first + np.arange(SCHEDULED_STEPS))
    return _compiled_schedule(schedule, first)


def _is_moment(part: Any) -> bool:
    return isinstance(part, optax.TraceState | optax.ScaleByAdamState)


def _moments(optimizer_state: Any) -> list[Any]:
    parts = [part for part in jax.tree.leaves(optimizer_state, _is_moment) if _is_moment(part)]
    return [own for part in parts for own in (part if isinstance(part, optax.TraceState) else (part.mu, part.nu))]


def _after(optimizer_state: Any, moments: list[Any], steps: int) -> Any:
    """All else in the state of `sgd` and `adamw` counts steps."""

    def updated(part: Any) -> Any:
        if isinstance(part, optax.ScaleByAdamState):
            return optax.ScaleByAdamState(updated(part.count), *moments)
        if isinstance(part, optax.TraceState):
            return optax.TraceState(*moments)
        return np.minimum(part + np.int64(steps), 2**31 - 1).astype(np.int32)

    return jax.tree.map(updated, optimizer_state, is_leaf=_is_moment)


class Job(Call):
    def __init__(self, kernel: Kernel, recipe: Recipe, state: State, data: TrainingData) -> None:
        super().__init__(kernel, state, batch_rows(recipe, data.train.capacity))
        self.recipe, self.state = recipe, state

    def _set_optimiser(self, budget: int) -> None:
        c, state, settings = self.c, self.state, settings_of(self.recipe.optimizer)
        assert settings is not None
        moments = [self.packing.pack(own) for own in _moments(state.optimizer_state)]
        self._give(**{f"moment{i}": own for i, own in enumerate(moments, 1)})
        counts = [leaf for leaf in jax.tree.leaves(state.optimizer_state) if leaf.dtype == np.int32]
        c.optimizer, c.steps, c.budget = len(moments), int(counts[0].flat[0]) if counts else 0, budget
        c.decay1, c.decay2, c.epsilon, c.weight_decay = settings[1:]
        c.rate = 0 if callable(settings.learning_rate) else settings.learning_rate
        for name, schedule, first in (
            ("rates", settings.learning_rate, c.steps),
            ("strength_factors", self.recipe.strength_schedule, int(state.steps[0])),
        ):
            if callable(schedule):
                c.budget = min(budget, SCHEDULED_STEPS)
                setattr(c, name, self._point(_evaluate(schedule, np.int32(first)), np.float32, (SCHEDULED_STEPS,)))

    def _set_loop(self, block: Block, data: TrainingData, until: int) -> None:
        c, recipe, runs = self.c, self.recipe, block.runs
        c.epoch, c.slab, c.batch, c.until = int(block.epoch), int(block.slab), int(block.batch), until
        if min(c.epoch, c.slab, c.batch) < 0 or c.batch * c.batch_size >= data.train.count:
            raise ValueError(f"a run cannot be at epoch {c.epoch}, slab {c.slab}, batch {c.batch} of these rows")
        c.own, c.pull, c.shift = linear_form(str(recipe.rule), recipe.n_members)
        c.shuffle, c.ends_epoch = recipe.shuffle and data.train.capacity > c.batch_size, bool(data.ends_epoch)
        c.patience, c.divergence_factor = recipe.patience or 0, recipe.divergence_factor or np.inf
        c.key = self._point(data.order_key, np.uint32, (2,))
        c.train, c.probe = self._rows(data.train), self._rows(data.probe)
        if data.validation is not None:
            c.validation = self._rows(data.validation)
        scale = np.ones_like(runs.strength) if runs.step_scale is None else runs.step_scale
        self._each_run(step_scale=(scale, np.float32))
        self._each_run(
            **{name: (getattr(runs, name), np.float32) for name in ("strength", "initial_loss", "best_loss")}
        )
        self._each_run(**{name: (getattr(runs, name), np.int32) for name in ("best_epoch", "stopped", "diverged")})
        if runs.best is not None:
            c.keep = 2 if recipe.keep_best is False else 1
            self._give(best=self.packing.pack(runs.best.params))
        if block.history is not None and block.running is not None:
            blank = block.history[HISTORY[0]]
            c.history_length, c.until = len(blank), min(until, len(blank))
            self._give(history=np.array([block.history.get(name, blank) for name in HISTORY], np.float32))
            self._give(running=np.array([block.running[name] for name in RUNNING], np.float32))

    def train(self, block: Block, data: TrainingData, budget: int, until: int, threads: int) -> tuple[Block, int]:
        self.c.threads = min(threads, self.packing.most_threads(self.c.batch_size))
        self._set_optimiser(budget)
        self._set_loop(block, data, until)
        done, runs, arrays, unpack = self._run(self.c), block.runs, self.arrays, self.packing.unpack
        moments = [unpack(arrays[name]) for name in ("moment1", "moment2") if name in arrays]
        optimizer_state = _after(self.state.optimizer_state, moments, done)
        steps = self.state.steps + np.uint32(done)
        state = replace(self.state, params=unpack(self.weights), optimizer_state=optimizer_state, steps=steps)
        verdict = {
            name: arrays[name][: self.packing.n_runs].astype(getattr(runs, name).dtype)
            for name in ("best_loss", "best_epoch", "stopped", "diverged")
        }
        runs = replace(
            runs, state=state, best=runs.best and replace(runs.best, params=unpack(arrays["best"])), **verdict
        )
        block = replace(
            block, runs=runs, **{name: np.int32(getattr(self.c, name)) for name in ("epoch", "slab", "batch")}
        )
        if block.history is None:
            return block, done
        history = {name: arrays["history"][HISTORY.index(name)] for name in block.history}
        return replace(block, history=history, running=dict(zip(RUNNING, arrays["running"], strict=True))), done
