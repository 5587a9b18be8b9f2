"""One run, driven from the host: input checks, progress, Ctrl-C, checkpoints and meshes."""

import contextlib
import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import jax
import numpy as np
from jax import Array
from jax.sharding import Mesh

from ncjax.storage import PathLike
from ncjax.training.checkpoint import Checkpoint, open_checkpoint
from ncjax.training.engines import Engine
from ncjax.training.fingerprint import digest, recipe_fingerprint
from ncjax.training.host import Pace, count_bytes, progress_bar, require_memory, run_bytes
from ncjax.training.inputs import check_one_strength, check_validation, root_key, with_outputs
from ncjax.training.loop import DIVERGENCE_FACTOR, Block, Fold, advance, batch_rows, map_members
from ncjax.training.model import Model
from ncjax.training.processes import from_every_process, to_host
from ncjax.training.recipe import Recipe, past_joint_bound, warn_past_joint_bound
from ncjax.training.sharding import Sharded
from ncjax.training.sources import Streamed, open_source
from ncjax.training.step import initial_state
from ncjax.training.train import finish_block, start_block

_advance = jax.jit(advance, static_argnums=0)
_finish = jax.jit(finish_block, static_argnums=0)


class DivergenceError(FloatingPointError):
    """Training diverged: a value is not finite, or the members' loss has grown a thousandfold."""


@functools.partial(jax.jit, static_argnums=0)
def _start(engine: Engine, recipe: Recipe, fold: Fold, strength: float) -> Block:
    """Inside one jit, so that a sharded ensemble is never whole on one device."""
    padded = replace(recipe, n_members=engine.padded_members) if isinstance(engine, Sharded) else recipe
    state = initial_state(fold.order_key, padded, fold.probe.x[:1], fold.probe.y[:1])
    return start_block(engine, recipe, state, fold, strength)


def raise_if_diverged(model: Model, recipe: Recipe, strength: float) -> None:
    if np.any(model.diverged):
        cause = past_joint_bound(recipe, strength) or "the learning rate is too high, or x and y need scaling"
        raise DivergenceError(
            f"training diverged: a value is not finite or has blown up, or the members' loss passed "
            f"{DIVERGENCE_FACTOR} times its first value. Likely cause: {cause}"
        )


class Fitting:
    """The host's loop over compiled chunks."""

    def __init__(self, engine: Engine, recipe: Recipe, fold: Fold, stream: Streamed | None = None) -> None:
        self.engine, self.recipe, self.stream = engine, recipe, stream
        self.shared = isinstance(engine, Sharded) and engine.mesh.is_multi_process
        self.fold = self._place(fold)

    def _place(self, tree: Any) -> Any:
        return jax.tree.map(self.engine.place, tree) if isinstance(self.engine, Sharded) else jax.device_put(tree)

    def _agree(self, value: Any) -> Any:
        """Processes that share a mesh must make the same calls, so the first one's clock decides."""
        return from_every_process(value)[0] if self.shared else value

    def save(self, checkpoint: Checkpoint, block: Block) -> None:
        block = to_host(block)
        if not self.shared or jax.process_index() == 0:
            runs = map_members(lambda leaf: leaf[: self.recipe.n_members], block.runs)
            checkpoint.save("run", replace(block, runs=runs))

    def restore(self, checkpoint: Checkpoint, new: Block) -> Block:
        """The saved block, with room for this call's epochs and its mesh's idle members."""
        if (stored := checkpoint.load("run")) is None:
            return new
        saved = jax.tree.unflatten(jax.tree.structure(new), stored[0])
        if saved.epoch + (saved.slab + saved.batch > 0) > self.recipe.epochs:
            raise ValueError(f"the checkpoint {checkpoint.folder} is already past epochs={self.recipe.epochs}")

        def resize(leaf: np.ndarray, like: Array) -> Array:
            leaf = leaf if leaf.shape == like.shape else np.resize(leaf, like.shape)
            if isinstance(self.engine, Sharded):
                return jax.make_array_from_callback(like.shape, like.sharding, lambda index: leaf[index])
            return jax.device_put(leaf)

        return jax.tree.map(resize, saved, new)

    def run(self, block: Block, checkpoint: Checkpoint | None, report: Callable[[float], None]) -> Model:
        recipe, stream, pace = self.recipe, self.stream, Pace()
        fold, loaded, n_slabs = self.fold, None, stream.n_slabs if stream else 1
        n_batches = -(-len(fold.train.x) // batch_rows(recipe, len(fold.train.x)))
        try:
            while (epoch := int(block.epoch)) < recipe.epochs and not block.runs.stopped:
                slab, until = int(block.slab), recipe.epochs
                if stream:
                    until = epoch + 1
                    if loaded != (loaded := (epoch, slab)):
                        rows, last = self._place((stream.slab(epoch, slab), np.bool_(slab == n_slabs - 1)))
                        fold = replace(fold, train=rows, ends_epoch=last)
                chunk = functools.partial(_advance, self.engine, recipe, block, fold, until=np.int32(until))
                block = pace.run(chunk)
                pace.budget, due = self._agree((pace.budget, checkpoint is not None and checkpoint.due()))
                if due and checkpoint:
                    self.save(checkpoint, block)
                report((epoch + (slab + int(block.batch) / n_batches) / n_slabs) / recipe.epochs)
        except KeyboardInterrupt:
            if checkpoint and not self.shared:  # the other processes may not have been interrupted
                self.save(checkpoint, block)
            raise
        if checkpoint:
            self.save(checkpoint, block)
        return self._trim(_finish(self.engine, recipe, block, fold), int(block.epoch))

    def _trim(self, model: Model, epochs: int) -> Model:
        """Without the epochs that never ran, or the idle members."""
        model = replace(model, history=jax.tree.map(lambda values: np.asarray(values)[:epochs], model.history))
        if isinstance(self.engine, Sharded) and (self.shared or self.engine.padded_members > self.recipe.n_members):
            model = to_host(model)
            params, state = jax.tree.map(lambda leaf: leaf[: self.recipe.n_members], (model.params, model.member_state))
            model = replace(model, params=params, member_state=state)
        return replace(model, best_epoch=int(model.best_epoch), diverged=bool(model.diverged))


def check_memory(engine: Engine, recipe: Recipe, fold: Fold) -> None:
    device, shards = jax.local_devices()[0], 1
    if isinstance(engine, Sharded):  # a CPU's devices share one memory
        shards = engine.member_shards if device.platform != "cpu" else jax.process_count()
    needed = run_bytes(recipe, fold.train) / shards + count_bytes(fold) + 48 * recipe.epochs
    reduce = "n_members, the member's width or batch_size; or shard members with mesh=, or memory-map x"
    require_memory(needed, reduce, device)


def fit(
    key: Array,
    recipe: Recipe,
    x: Any,
    y: Any,
    strength: float,
    *,
    validation: Any = None,
    sample_weight: Any = None,
    mesh: Mesh | None = None,
    checkpoint: PathLike | None = None,
    progress: bool = True,
) -> Model:
    """Train one ensemble.

    Args:
        key: a JAX key, which fixes the initial weights, the row order and any dropout.
        recipe: what to train and how.
        x: features, rows first. A large `np.memmap` is read a part at a time. With `y=None`, a
            re-iterable source of `(x, y)` or `(x, y, sample_weight)` batches.
        y: targets `(rows,)` or `(rows, outputs)`, or integer class labels for cross-entropy.
        strength: λ or γ, in the rule's own convention.
        validation: `(x, y)` or `(x, y, sample_weight)`, for the history and for `recipe.patience`.
        sample_weight: a weight a row. Only their ratios matter.
        mesh: a mesh with an axis named "members", "rows" or both, to shard those.
        checkpoint: a folder. The same call resumes from it, also with more epochs.
        progress: whether to draw a progress bar when stderr is a terminal.

    Raises:
        DivergenceError: if training diverged.
    """
    key, strength = root_key(key), check_one_strength(strength)
    source = open_source(recipe, x, y, sample_weight, key, fingerprinted=checkpoint is not None)
    rows = source.first
    held_out = check_validation(recipe, validation, rows)
    recipe = with_outputs(recipe, source.targets, *([] if held_out is None else [held_out.y]))
    engine = Engine() if mesh is None else Sharded.on(mesh, recipe.n_members)
    fold = Fold(train=rows, probe=source.probe, validation=held_out, order_key=key)
    check_memory(engine, recipe, fold)
    warn_past_joint_bound(recipe, strength)

    fitting = Fitting(engine, recipe, fold, source if isinstance(source, Streamed) else None)
    with contextlib.ExitStack() as stack:
        block, store = _start(engine, recipe, fitting.fold, strength), None
        if checkpoint is not None:
            fingerprint = recipe_fingerprint(recipe, rows) | {
                "call": "fit",
                "data": source.digest(),
                "validation": digest(held_out),
                "key": digest(key),
                "strength": strength,
            }
            store = stack.enter_context(open_checkpoint(checkpoint, fingerprint, {}, shared=fitting.shared))
            block = fitting.restore(store, block)
        model = fitting.run(block, store, stack.enter_context(progress_bar("fit", progress)))
    raise_if_diverged(model, recipe, strength)
    return model
