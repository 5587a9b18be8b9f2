"""The compiled training loop. It can pause after any batch, and where it pauses changes no result."""

from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ncjax.theory.arrays import is_traced, record
from ncjax.training.engines import Engine
from ncjax.training.inputs import Rows, pad_rows, take_rows
from ncjax.training.measures import Terms, history_terms, measure, weighted_sums
from ncjax.training.recipe import Recipe, has_bounded_outputs
from ncjax.training.shuffle import shuffled
from ncjax.training.step import State, update

DIVERGENCE_FACTOR = 1000  # loose enough for λ = 1, where members are rightly poor
SATURATED_WEIGHT = 1e4  # a bounded output keeps the loss small however far its weights have flown
PROBE_ROWS = 128
WINDOW_ROWS = 4096  # rows gathered into batches at a time


@record
class Fold:
    """What a block trains on. Data too big for memory come as several slabs an epoch."""

    train: Rows
    probe: Rows  # a few training rows, on which divergence is judged
    validation: Rows | None
    order_key: Array
    ends_epoch: Any = np.True_


@record
class Run:
    """One training run, or a block's runs on the engine's run axis."""

    state: State
    strength: Array
    step_scale: Array | None
    initial_loss: Array
    best: tuple[Any, Any] | None  # params and member state, kept only with patience
    best_loss: Array
    best_epoch: Array
    stopped: Array
    diverged: Array


@record
class Block:
    """Runs that train in step on the same batches, and how far they have come."""

    runs: Run
    epoch: Any = np.int32(0)
    slab: Any = np.int32(0)
    batch: Any = np.int32(0)
    running: Terms | None = None  # this epoch's sums for the history
    history: Terms | None = None


def map_members(function: Any, run: Run) -> Run:
    """`function` on every array of `run` that has a member axis."""
    state = run.state
    params, member_state, optimizer_state, best = jax.tree.map(
        function, (state.params, state.member_state, state.optimizer_state, run.best)
    )
    state = replace(state, params=params, member_state=member_state, optimizer_state=optimizer_state)
    return replace(run, state=state, best=best)


def probe_rows(train: Rows) -> Rows:
    """Evenly spaced rows of an unpadded set, unweighted so that zero weights cannot empty it.

    The largest target is among them. Without it, learning of rare large targets could look like divergence.
    """
    n_rows, xp = len(train.x), jnp if is_traced(train.y) else np
    index = np.linspace(0, n_rows - 1, min(PROBE_ROWS, n_rows)).astype(int)
    if n_rows > PROBE_ROWS:
        index = xp.append(index[:-1], abs(train.y).reshape(n_rows, -1).max(1).argmax())
    probe = take_rows(train if xp is np else jax.tree.map(jnp.asarray, train), index)
    return replace(probe, weight=np.ones(len(probe.x), np.float32))


def padded_fold(train: Rows, validation: Rows | None, key: Any, capacities: tuple[int, ...]) -> Fold:
    return Fold(
        train=pad_rows(train, capacities[0]),
        probe=pad_rows(probe_rows(train), min(PROBE_ROWS, capacities[0])),
        validation=None if validation is None else pad_rows(validation, capacities[1]),
        order_key=key,
    )


def batch_rows(recipe: Recipe, n_rows: int) -> int:
    return min(recipe.batch_size or n_rows, n_rows)


def _probe_loss(engine: Engine, state: State, fold: Fold) -> Array:
    return measure(engine, ("member_error",), state, fold.probe)["member_error"]


def start_run(engine: Engine, recipe: Recipe, state: State, fold: Fold, strength: Any, step_scale: Any) -> Run:
    loss = _probe_loss(engine, state, fold)
    return Run(
        state=state,
        strength=jnp.asarray(strength, loss.dtype),
        step_scale=None if step_scale is None else jnp.asarray(step_scale, loss.dtype),
        initial_loss=jnp.abs(loss),
        best=None if recipe.patience is None else (state.params, state.member_state),
        best_loss=jnp.full((), jnp.inf, loss.dtype),
        best_epoch=jnp.zeros((), jnp.int32),
        stopped=jnp.zeros((), bool),
        diverged=jnp.zeros((), bool),
    )


def block_with_history(recipe: Recipe, run: Run, fold: Fold) -> Block:
    terms, dtype = history_terms(run.state.loss), run.best_loss.dtype
    names = terms + (() if fold.validation is None else tuple(f"validation_{name}" for name in terms))
    return Block(
        runs=run,
        running={name: jnp.zeros((), dtype) for name in (*terms, "weight")},
        history={name: jnp.full(recipe.epochs, jnp.nan, dtype) for name in names},
    )


def _exploded(run: Run, probe_loss: Array) -> Array:
    return ~(jnp.abs(probe_loss) <= DIVERGENCE_FACTOR * run.initial_loss)  # true for NaN too


def _train_window(engine: Engine, recipe: Recipe, block: Block, fold: Fold, budget: Array) -> tuple[Block, Array]:
    """Train on the next few batches; returns how many, too."""
    rows, runs = fold.train, block.runs
    size = batch_rows(recipe, len(rows.x))
    most = -(-len(rows.x) // size)
    window = -(-most // -(-most * size // WINDOW_ROWS))
    steps = jnp.minimum(jnp.minimum(window, budget), -(-rows.count // size) - block.batch)

    positions = block.batch * size + jnp.arange(window * size, dtype=jnp.int32)
    real = (positions < rows.count).reshape(window, size)
    # Weightless repeats of real rows fill the last batch, so that batch statistics stay sensible.
    order = positions % rows.count
    if recipe.shuffle and most > 1:
        order = shuffled(order, rows.count, fold.order_key, block.epoch, block.slab)
    order = order.reshape(window, size)
    x, y = jnp.asarray(rows.x)[order], jnp.asarray(rows.y)[order]
    weight = jnp.asarray(rows.weight).reshape(len(rows.x), -1)[order] * real[..., None]
    share = weight / jnp.maximum(real.sum(1), 1)[:, None, None].astype(weight.dtype)

    def train_batch(i: Array, carry: tuple[State, Terms | None]) -> tuple[State, Terms | None]:
        state, running = carry
        state, outputs = update(engine, recipe, state, x[i], y[i], share[i], runs.strength, runs.step_scale)
        if running is not None:
            sums = weighted_sums(history_terms(state.loss), state, outputs, y[i], weight[i])
            sums["weight"] = weight[i].mean(1).sum().astype(outputs.dtype)
            running = jax.tree.map(jnp.add, running, sums)
        return state, running

    state, running = engine.loop(steps, train_batch, (runs.state, block.running))
    return replace(block, runs=replace(runs, state=state), running=running, batch=block.batch + steps), steps


def choose(condition: Array, new: Any, old: Any) -> Any:
    return jax.tree.map(lambda new, old: jnp.where(condition, new, old), new, old)


def _judge(engine: Engine, recipe: Recipe, run: Run, fold: Fold, epoch: Array, validation_loss: Array | None) -> Run:
    """A stopped run goes on in its lane, but nothing that is reported of it changes."""
    diverged = run.diverged | (~run.stopped & _exploded(run, _probe_loss(engine, run.state, fold)))
    stopped = run.stopped | diverged
    if recipe.patience is not None and validation_loss is not None:
        improved = ~stopped & (validation_loss < run.best_loss)
        best = engine.each_member(choose, improved, (run.state.params, run.state.member_state), run.best)
        best_loss, best_epoch = choose(improved, (validation_loss, epoch), (run.best_loss, run.best_epoch))
        run = replace(run, best=best, best_loss=best_loss, best_epoch=best_epoch)
        stopped |= epoch - best_epoch >= recipe.patience
    return replace(run, stopped=stopped, diverged=diverged)


def _end_epoch(engine: Engine, recipe: Recipe, block: Block, fold: Fold) -> Block:
    runs, epoch = block.runs, block.epoch + 1
    ended = replace(block, epoch=epoch, slab=jnp.zeros_like(epoch), batch=jnp.zeros_like(epoch))
    if recipe.patience is None and block.history is None:
        return ended  # nothing depends on this epoch's losses
    names = ("ensemble_error",) if block.history is None else history_terms(runs.state.loss)
    validation = {} if fold.validation is None else measure(engine, names, runs.state, fold.validation)
    runs = _judge(engine, recipe, runs, fold, epoch, validation.get("ensemble_error"))
    if block.history is None or block.running is None:
        return replace(ended, runs=runs)
    row = {name: block.running[name] / block.running["weight"] for name in names}
    row |= {f"validation_{name}": value for name, value in validation.items()}
    history = {name: values.at[block.epoch].set(row[name]) for name, values in block.history.items()}
    return replace(ended, runs=runs, history=history, running=jax.tree.map(jnp.zeros_like, block.running))


def advance(engine: Engine, recipe: Recipe, block: Block, fold: Fold, budget: Any, until: Any) -> tuple[Block, Array]:
    """Train for at most `budget` batches, to epoch `until` or the end of a slab. Returns the batches done, too."""
    n_batches = -(-fold.train.count // batch_rows(recipe, len(fold.train.x)))

    def unfinished(carry: tuple[Block, Array]) -> Array:
        block, done = carry
        going = (done < budget) & (block.epoch < until) & (block.batch < n_batches)
        # Only with patience: under the caller's vmap, a condition that differs by run slows every step.
        return going if recipe.patience is None else going & ~block.runs.stopped.all()

    def train_on(carry: tuple[Block, Array]) -> tuple[Block, Array]:
        block, steps = _train_window(engine, recipe, carry[0], fold, budget - carry[1])
        epoch_over = (block.batch == n_batches) & fold.ends_epoch
        block = jax.lax.cond(epoch_over, lambda b: _end_epoch(engine, recipe, b, fold), lambda b: b, block)
        return block, carry[1] + steps

    block = replace(block, runs=engine.pack(block.runs))
    block, done = jax.lax.while_loop(unfinished, train_on, (block, jnp.zeros((), jnp.int32)))
    slab_over = block.batch == n_batches
    runs = engine.unpack(block.runs)
    return replace(block, runs=runs, slab=block.slab + slab_over, batch=jnp.where(slab_over, 0, block.batch)), done


def finish_run(engine: Engine, recipe: Recipe, run: Run, fold: Fold, epochs: Any) -> Run:
    """The run with the weights that it returns in its state, and its last verdict on divergence."""
    if run.best is None:
        run = replace(run, best_epoch=jnp.asarray(epochs, jnp.int32))
    else:
        run = replace(run, state=replace(run.state, params=run.best[0], member_state=run.best[1]), best=None)
    limit = SATURATED_WEIGHT if has_bounded_outputs(recipe.member) else jnp.inf
    tame = jnp.stack([(jnp.abs(leaf) < limit).all() for leaf in jax.tree.leaves(run.state.params)]).all()
    never_finite = run.best_epoch == 0
    diverged = run.diverged | ~tame | never_finite | _exploded(run, _probe_loss(engine, run.state, fold))
    return replace(run, diverged=diverged)
