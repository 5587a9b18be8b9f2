"""The compiled training loop. It can pause after any batch, and where it pauses changes no result."""

import functools
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ncjax.runtime.sizes import ceil_div, count_bytes
from ncjax.runtime.varying import varying_with
from ncjax.theory.arrays import record, static
from ncjax.theory.losses import Loss
from ncjax.training.ensemble import State
from ncjax.training.layout import Layout
from ncjax.training.measures import Terms, add_to_sum, gather_metrics, measure, term_names, weighted_sums
from ncjax.training.model import History
from ncjax.training.order import shuffled, unlabelled_batch
from ncjax.training.recipe import Recipe, batch_rows
from ncjax.training.rows import Rows, TrainingData
from ncjax.training.run import Run, judge
from ncjax.training.step import Batch, augmented, for_evaluation, update

WINDOW_ROWS = 4096  # rows gathered into batches at a time
WINDOW_BYTES = 2**25  # of features, likewise; a window is at least one batch


@record
class Block:
    """Runs that train in step on the same batches, and how far they have come."""

    runs: Run
    epoch: Any = np.int32(0)
    slab: Any = np.int32(0)
    batch: Any = np.int32(0)
    running: Terms | None = None  # this epoch's sums for the history, as `add_to_sum` keeps them
    history: Terms | None = None
    cache: Any = static(default=None)  # what an engine keeps between chunks. It is never saved, as it can be made again


def history_names(loss: Loss, data: TrainingData) -> tuple[str, ...]:
    """The curves of a run's history."""
    terms = term_names(loss, data.metrics)
    return terms + (() if data.validation is None else tuple(f"validation_{name}" for name in terms))


def with_history(recipe: Recipe, run: Run, data: TrainingData) -> Block:
    """The block of a lone run, with an empty history."""
    terms = term_names(run.state.loss, data.metrics)
    dtype = run.best_loss.dtype
    return Block(
        runs=run,
        running={name: np.zeros(2, dtype) for name in (*terms, "weight")},
        history={name: np.zeros(recipe.epochs, dtype) for name in history_names(run.state.loss, data)},
    )


def history_of(block: Block) -> History:
    """A block's curves as the user gets them."""
    assert block.history is not None
    return History(**gather_metrics(block.history))


def _window_batches(recipe: Recipe, rows: Rows) -> int:
    """The most batches to gather at a time, so that an epoch's windows are even."""
    size = batch_rows(recipe, rows.capacity)
    n_batches = ceil_div(rows.capacity, size)
    n_windows = max(ceil_div(n_batches * size, WINDOW_ROWS), ceil_div(count_bytes(rows.x), WINDOW_BYTES))
    return ceil_div(n_batches, n_windows)


def _train_window(
    layout: Layout, recipe: Recipe, block: Block, data: TrainingData, steps: Any, *, is_tail: bool = False
) -> Block:
    """Train on the next `steps` batches."""
    rows = data.train
    runs = block.runs
    stride = batch_rows(recipe, data.train.capacity)
    window, size = (1, rows.tail) if is_tail else (_window_batches(recipe, rows), stride)
    positions = block.batch * stride + jnp.arange(window * size, dtype=jnp.int32)
    real = (positions < rows.count).reshape(window, size)
    order = positions % rows.count  # weightless repeats fill a short batch
    if recipe.shuffle and rows.capacity > stride:
        order = shuffled(order, rows.count, data.order_key, block.epoch, block.slab)
    order = order.reshape(window, size)
    x, y = jax.tree.map(lambda array: jnp.asarray(array)[order], (rows.x, rows.y))
    weight = jnp.asarray(rows.weight).reshape(rows.capacity, -1)[order]
    weight *= real[..., None].astype(weight.dtype)
    share = weight / jnp.maximum(real.sum(1), 1)[:, None, None].astype(weight.dtype)
    position = order if rows.position is None else jnp.asarray(rows.position)[order]
    names = term_names(runs.state.loss, data.metrics)

    def train_batch(i: Array, carry: tuple[State, Array | None]) -> tuple[State, Array | None]:
        state, sums = carry
        place = (block.epoch, block.slab, block.batch + i)
        own_x = augmented(recipe, jax.tree.map(lambda array: array[i], x), data.order_key, *place)
        unlabelled = unlabelled_batch(recipe, data, state.steps)
        batch = Batch(x=own_x, y=y[i], share=share[i], position=position[i], unlabelled=unlabelled)
        state, outputs = update(layout, recipe, state, batch, strength=runs.strength, step_scale=runs.step_scale)
        if sums is None:
            return state, None
        terms = weighted_sums(names, state, outputs, batch.y, weight[i], data.metrics)
        return state, add_to_sum(sums, jnp.stack([*terms.values(), weight[i].mean(1).sum().astype(outputs.dtype)]))

    # In the loop the history's sums are one array, so that a step has one addition to make.
    sums = None if block.running is None else jnp.stack([block.running[name] for name in (*names, "weight")], 1)
    state, sums = layout.loop(steps, train_batch, (runs.state, sums))
    running = None if sums is None else dict(zip((*names, "weight"), sums.T, strict=True))
    return replace(block, runs=replace(runs, state=state), running=running, batch=block.batch + steps)


def _count_full_batches(recipe: Recipe, rows: Rows, count: Any) -> Any:
    """How many batches of `count` rows are trained at the full size, with padding or without."""
    return ceil_div(count - rows.tail, batch_rows(recipe, rows.capacity))


def _end_epoch(layout: Layout, recipe: Recipe, block: Block, data: TrainingData) -> Block:
    """The block at the start of its next epoch, with its runs judged and its history written."""
    runs = block.runs
    epoch = block.epoch + 1
    ended = replace(block, epoch=epoch, slab=jnp.zeros_like(epoch), batch=jnp.zeros_like(epoch))
    if runs.best is None and block.history is None:
        return ended  # nothing depends on this epoch's losses
    names = ("ensemble_error",) if block.history is None else term_names(runs.state.loss, data.metrics)
    state = for_evaluation(layout, runs.state)
    validation = {} if data.validation is None else measure(layout, names, state, data.validation, data.metrics)
    runs = judge(layout, recipe, runs, data, epoch, validation.get("ensemble_error"))
    if block.history is None or block.running is None:
        return replace(ended, runs=runs)
    row = {name: block.running[name].sum() / block.running["weight"].sum() for name in names}
    row |= {f"validation_{name}": value for name, value in validation.items()}
    history = {name: jnp.asarray(values).at[block.epoch].set(row[name]) for name, values in block.history.items()}
    return replace(ended, runs=runs, history=history, running=jax.tree.map(jnp.zeros_like, block.running))


def advance(
    layout: Layout, recipe: Recipe, block: Block, data: TrainingData, budget: Any, until: Any
) -> tuple[Block, Array]:
    """Train for at most `budget` batches, to epoch `until` or the end of a slab. Returns the batches done, too."""
    n_batches = ceil_div(data.train.count, batch_rows(recipe, data.train.capacity))

    def unfinished(carry: tuple[Block, Array]) -> Array:
        block, done = carry
        going = (done < budget) & (block.epoch < until) & (block.batch < n_batches)
        # Only with patience: under the caller's vmap, a condition that differs by run slows every step.
        return going if recipe.patience is None else going & ~block.runs.stopped.all()

    def train_on(carry: tuple[Block, Array]) -> tuple[Block, Array]:
        block, done = carry
        left = _count_full_batches(recipe, data.train, data.train.count) - block.batch
        steps = jnp.minimum(jnp.minimum(_window_batches(recipe, data.train), budget - done), left)
        window = functools.partial(_train_window, layout, recipe, block, data)
        if data.train.tail:
            block = jax.lax.cond(left > 0, lambda: window(steps), lambda: window(1, is_tail=True))
        else:
            block = window(steps)
        epoch_over = (block.batch == n_batches) & data.ends_epoch
        block = jax.lax.cond(epoch_over, lambda b: _end_epoch(layout, recipe, b, data), lambda b: b, block)
        return block, done + jnp.maximum(steps, 1)

    block, done = jax.lax.while_loop(unfinished, train_on, (block, varying_with(jnp.zeros((), jnp.int32), block)))
    slab_over = block.batch == n_batches
    slab = jnp.where(slab_over, block.slab + 1, block.slab)
    return replace(block, slab=slab, batch=jnp.where(slab_over, 0, block.batch)), done


def whole_epoch(layout: Layout, recipe: Recipe, block: Block, data: TrainingData) -> Block:
    """Train for one epoch of unpadded rows. It cannot pause, but its loops have fixed lengths, as `jax.grad` needs."""
    window = _window_batches(recipe, data.train)
    n_windows, rest = divmod(_count_full_batches(recipe, data.train, data.train.capacity), window)
    if n_windows:
        block = jax.lax.fori_loop(0, n_windows, lambda _, b: _train_window(layout, recipe, b, data, window), block)
    if rest:
        block = _train_window(layout, recipe, block, data, rest)
    if data.train.tail:
        block = _train_window(layout, recipe, block, data, 1, is_tail=True)
    return _end_epoch(layout, recipe, block, data)
