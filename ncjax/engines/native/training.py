"""Training by the kernel: a block in, and the block's next state out."""

import ctypes
import functools
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax
import jax.core
import numpy as np
import optax

from ncjax.engines.native import structures
from ncjax.engines.native.call import Call, succeeded
from ncjax.engines.native.library import Kernel
from ncjax.engines.native.packs import Packing
from ncjax.engines.native.structures import BLOCK_ROWS, CURVES, KEEP_BEST, KEEP_LAST, KEEP_NONE
from ncjax.theory.named_rules import linear_form
from ncjax.training.ensemble import State
from ncjax.training.loop import Block
from ncjax.training.measures import Terms
from ncjax.training.optimizers import schedule_at, settings_of, with_rate
from ncjax.training.recipe import Recipe, batch_rows
from ncjax.training.resample import sampling_of
from ncjax.training.rows import TrainingData
from ncjax.training.run import Run

SCHEDULED_STEPS = 2**14  # a schedule is evaluated for this many at a time
VERDICT = {"best_loss": np.float32, "best_epoch": np.int32, "stopped": np.int32, "diverged": np.int32}


class Limits(NamedTuple):
    """How far one call of the kernel may train, and on how many threads."""

    budget: int  # of batches, beyond which it finishes a block of rows
    until: int  # the epoch at which it stops
    threads: int
    to_the_end: bool  # whether it goes on with runs that have diverged


@functools.partial(jax.jit, static_argnums=0)
def _compiled_schedule(schedule: Callable[[Any], Any], first: Any) -> Any:
    steps = first + jax.numpy.arange(SCHEDULED_STEPS, dtype=np.int32)
    return jax.vmap(lambda step: jax.numpy.float32(schedule_at(schedule, step)))(steps)


def schedules_of(recipe: Recipe) -> list[Callable[[Any], Any]]:
    """The recipe's schedules that the kernel would follow: of the strength, and of the learning rate."""
    settings = settings_of(recipe.optimizer)
    return [
        schedule for schedule in (recipe.strength_schedule, settings and settings.learning_rate) if callable(schedule)
    ]


class _Tabulated:
    """A schedule's values for some steps, which can then be looked up without JAX."""

    takes_numpy = True

    def __init__(self, schedule: Callable[[Any], Any], steps: int) -> None:
        with jax.core.eval_context():
            parts = [_compiled_schedule(schedule, np.int32(first)) for first in range(0, steps, SCHEDULED_STEPS)]
        self.values = np.concatenate(parts)

    def __call__(self, steps: Any) -> Any:
        return self.values.take(steps, mode="clip")


def tabulated(recipe: Recipe, steps: int) -> Recipe:
    """The recipe with each schedule as a table, so that training for these steps computes nothing with JAX."""
    if recipe.strength_schedule is not None:
        recipe = replace(recipe, strength_schedule=_Tabulated(recipe.strength_schedule, steps))
    settings = settings_of(recipe.optimizer)
    if settings and callable(settings.learning_rate):
        recipe = replace(recipe, optimizer=with_rate(recipe.optimizer, _Tabulated(settings.learning_rate, steps)))
    return recipe


def _scheduled(call: Call, schedule: Any, first: int) -> int | None:
    """The address of a schedule's values from this step on, or None for what is no schedule."""
    if not callable(schedule):
        return None
    if getattr(schedule, "takes_numpy", False):
        values = schedule(first + np.arange(SCHEDULED_STEPS))
    else:
        values = _compiled_schedule(schedule, np.int32(first))
    return call.point(values, np.float32, (SCHEDULED_STEPS,))


def _is_moment(part: Any) -> bool:
    return isinstance(part, optax.TraceState | optax.ScaleByAdamState)


def moments_of(optimizer_state: Any) -> list[Any]:
    """The moments in an optimiser's state: none for SGD, one with momentum, and two for AdamW."""
    parts = [part for part in jax.tree.leaves(optimizer_state, _is_moment) if _is_moment(part)]
    moments = []
    for part in parts:
        moments += [part.trace] if isinstance(part, optax.TraceState) else [part.mu, part.nu]
    return moments


def _after(optimizer_state: Any, moments: list[Any], steps: int) -> Any:
    """The optimiser's state with these moments, some steps later. All else in that of `sgd` or `adamw` is a count."""

    def updated(part: Any) -> Any:
        if isinstance(part, optax.ScaleByAdamState):
            return optax.ScaleByAdamState(updated(part.count), *moments)
        if isinstance(part, optax.TraceState):
            return optax.TraceState(*moments)
        return np.minimum(part + np.int64(steps), 2**31 - 1).astype(np.int32)

    return jax.tree.map(updated, optimizer_state, is_leaf=_is_moment)


def _set_step(call: Call, recipe: Recipe, state: State) -> list[np.ndarray]:
    """Give the call its rule, resampling and optimiser. Returns the packed moments, which the kernel will change."""
    settings = settings_of(recipe.optimizer)
    moments = list(map(call.packing.pack, moments_of(state.optimizer_state)))
    assert settings is not None
    counts = [leaf for leaf in jax.tree.leaves(state.optimizer_state) if leaf.dtype == np.int32]
    steps = int(counts[0].flat[0]) if counts else 0
    factors = _scheduled(call, recipe.strength_schedule, int(state.steps[0]))
    call.c.rule = structures.Rule(*linear_form(str(recipe.rule), recipe.n_members), strength_factors=factors)
    if recipe.resample is not None:
        limits, copy_weight = sampling_of(recipe.resample)
        call.c.sampling = structures.Sampling(len(limits), call.point(limits, np.uint32, (len(limits),)), copy_weight)
    call.c.optimizer = structures.Optimizer(
        kind=len(moments),
        steps=steps,
        rate=0 if callable(settings.learning_rate) else settings.learning_rate,
        rates=_scheduled(call, settings.learning_rate, steps),
        decay1=settings.decay1,
        decay2=settings.decay2,
        epsilon=settings.epsilon,
        weight_decay=settings.weight_decay,
        **{f"moment{i}": moment.ctypes.data for i, moment in enumerate(moments, 1)},
    )
    return moments


@dataclass(frozen=True, eq=False)
class _PriorOutputs:
    """The priors' outputs on each set of a block's rows. They never change, so the block keeps them as its cache."""

    x: np.ndarray  # the training features that they are for, which differ from slab to slab
    train: np.ndarray | None
    probe: np.ndarray | None
    validation: np.ndarray | None


def _set_rows(call: Call, data: TrainingData, priors: _PriorOutputs | None) -> _PriorOutputs:
    """Give the call its rows. Returns the priors' outputs on them, which it finds unless they are given."""
    if priors is None or priors.x is not data.train.x:
        priors = _PriorOutputs(
            x=data.train.x,
            train=call.prior_on(data.train.x[: data.train.count]),
            probe=call.prior_on(data.probe.x[: data.probe.count]),
            validation=None if data.validation is None else call.prior_on(data.validation.x[: data.validation.count]),
        )
    call.c.train = call.rows(data.train, priors.train)
    call.c.probe = call.rows(data.probe, priors.probe)
    if data.validation is not None:
        call.c.validation = call.rows(data.validation, priors.validation)
    return priors


def _set_loop(call: Call, recipe: Recipe, block: Block, data: TrainingData, limits: Limits) -> None:
    """Give the call its place among the rows, and its limits."""
    c = call.c
    size = batch_rows(recipe, data.train.capacity)
    epoch = int(block.epoch)
    slab = int(block.slab)
    batch = int(block.batch)
    if min(epoch, slab, batch) < 0 or batch * size >= data.train.count:
        raise ValueError(f"a run cannot be at epoch {epoch}, slab {slab}, batch {batch} of these rows")
    has_schedule = c.optimizer.rates or c.rule.strength_factors
    history_lengths = [np.shape(curve)[-1] for curve in (block.history or {}).values()]
    keep = KEEP_LAST if recipe.keep_best is False else KEEP_BEST
    keys = np.asarray(data.order_key)
    if keys.ndim > 1:  # each run's, as `Native.shared_span` allows; a pack may be narrower than a span
        keys = call.packing.each_run(keys, np.uint32)[:: min(call.packing.runs, call.packing.lanes)]
    c.loop = structures.Loop(
        epoch=epoch,
        slab=slab,
        batch=batch,
        steps=int(block.runs.state.steps[0]),
        ends_epoch=bool(data.ends_epoch),
        budget=min(limits.budget, SCHEDULED_STEPS - BLOCK_ROWS) if has_schedule else limits.budget,
        until=min([limits.until, *history_lengths]),
        batch_size=size,
        shuffle=recipe.shuffle and data.train.capacity > size,
        orders_differ=keys.ndim > 1,
        keys=call.point(keys, np.uint32, keys.shape),
        keep=KEEP_NONE if block.runs.best is None else keep,
        patience=recipe.patience or 0,
        divergence_factor=recipe.divergence_factor or np.inf,
        threads=min(limits.threads, call.packing.most_threads(size)),
        to_the_end=limits.to_the_end,
    )


def _set_runs(call: Call, runs: Run) -> dict[str, np.ndarray]:
    """Give the call what it needs of each run. Returns those arrays, some of which the kernel will change."""
    scale = np.ones_like(runs.strength) if runs.step_scale is None else runs.step_scale
    given = {"strength": runs.strength, "step_scale": scale, "initial_loss": runs.initial_loss}
    arrays = {name: call.packing.each_run(values, np.float32) for name, values in given.items()}
    arrays |= {name: call.packing.each_run(getattr(runs, name), dtype) for name, dtype in VERDICT.items()}
    arrays["key"] = call.packing.each_run(runs.state.key, np.uint32)
    if runs.best is not None:
        arrays["best"] = call.packing.pack(runs.best.params)
    call.c.runs = structures.Runs(**{name: array.ctypes.data for name, array in arrays.items()})
    return arrays


class _History(NamedTuple):
    """A copy of a block's history, into which the kernel writes."""

    curves: dict[str, np.ndarray]
    sums: dict[str, np.ndarray]


def _set_history(call: Call, curves: Terms, running: Terms) -> _History:
    """Give the call a copy of a block's `history` and `running`. Those of a lone run have no axis of runs."""
    copy = _History(
        curves={name: call.packing.each_run(np.atleast_2d(values), np.float32) for name, values in curves.items()},
        sums={name: call.packing.pack_sums(np.atleast_2d(pairs)) for name, pairs in running.items()},
    )
    history = structures.History(epochs=copy.curves["member_error"].shape[1], weight=copy.sums["weight"].ctypes.data)
    for name in CURVES:
        curve = getattr(history, name)
        curve.running = copy.sums[name].ctypes.data
        curve.train = copy.curves[name].ctypes.data
        if f"validation_{name}" in copy.curves:
            curve.validation = copy.curves[f"validation_{name}"].ctypes.data
    call.c.history = ctypes.pointer(history)
    return copy


def _with_history(block: Block, written: _History, packing: Packing) -> Block:
    """The block with the history that the kernel wrote, in the shapes that it had."""
    assert block.history is not None
    assert block.running is not None
    curves = {
        name: written.curves[name][: packing.n_runs].reshape(np.shape(old)) for name, old in block.history.items()
    }
    running = {
        name: packing.unpack_sums(written.sums[name]).reshape(np.shape(old)) for name, old in block.running.items()
    }
    return replace(block, history=curves, running=running)


def train_block(kernel: Kernel, recipe: Recipe, block: Block, data: TrainingData, limits: Limits) -> tuple[Block, int]:
    """`advance` of training/loop.py, for a block whose runs are on the first axis."""
    runs = block.runs
    call = Call(kernel, runs.state, batch_rows(recipe, data.train.capacity))
    moments = _set_step(call, recipe, runs.state)
    run_arrays = _set_runs(call, runs)
    history = None
    if block.history is not None and block.running is not None:
        history = _set_history(call, block.history, block.running)
    priors = _set_rows(call, data, block.cache)
    _set_loop(call, recipe, block, data, limits)

    n_batches = succeeded(kernel.train(call.c))

    packing = call.packing
    state = replace(
        runs.state,
        params=packing.unpack(call.weights),
        optimizer_state=_after(runs.state.optimizer_state, [packing.unpack(moment) for moment in moments], n_batches),
        steps=runs.state.steps + np.uint32(n_batches),
    )
    best = runs.best and replace(runs.best, params=packing.unpack(run_arrays["best"]))
    verdict = {name: run_arrays[name][: packing.n_runs].astype(getattr(runs, name).dtype) for name in VERDICT}
    loop = call.c.loop
    block = replace(
        block,
        runs=replace(runs, state=state, best=best, **verdict),
        epoch=np.int32(loop.epoch),
        slab=np.int32(loop.slab),
        batch=np.int32(loop.batch),
        cache=None if state.prior is None else priors,
    )
    if history is not None:
        block = _with_history(block, history, packing)
    return block, n_batches
