"""Bagging with the training time tuned on the ensemble's out-of-bag error (Carney & Cunningham 1999)."""

from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ncjax.family.bagging import bootstrap
from ncjax.family.task import Task
from ncjax.theory.arrays import each_member
from ncjax.theory.combiners import average
from ncjax.training.engines import Engine
from ncjax.training.fit import raise_if_diverged
from ncjax.training.host import progress_bar
from ncjax.training.loop import Block, Fold, advance, choose
from ncjax.training.model import Model, as_model, member_outputs
from ncjax.training.recipe import Recipe
from ncjax.training.train import NO_LIMIT


@jax.jit
def _epoch(recipe: Recipe, block: Block, fold: Fold) -> tuple[Block, Array, Array]:
    """One more epoch, then the out-of-bag errors of the ensemble and of each member."""
    block, _ = advance(Engine(), recipe, block, fold, NO_LIMIT, block.epoch + 1)
    state, rows = block.runs.state, fold.train
    f, unseen = member_outputs(state, rows.x), rows.weight.T == 0

    def mean_where(losses: Array, counted: Array) -> Array:
        return jnp.where(counted, losses.reshape(*counted.shape, -1).mean(-1), 0).sum(-1) / counted.sum(-1)

    combined = average(f, unseen / jnp.maximum(unseen.sum(0, keepdims=True), 1))
    ensemble = mean_where(state.loss.value(combined, rows.y), unseen.any(0))
    return block, ensemble, mean_where(each_member(state.loss.value, f, rows.y), unseen)


def tuned_training_time(
    key: Array, recipe: Recipe, x: Any, y: Any, *, stop: str = "ensemble", progress: bool = True
) -> Model:
    """Bag the members, and return them from the epoch at which the ensemble's out-of-bag error was least.

    `stop="member"` instead stops each member at its own least out-of-bag error. Finds `epochs`, one a
    member, `out_of_bag_error`, the ensemble's at each epoch, and `counts`, as `bagging` does.
    """
    if stop not in ("ensemble", "member"):
        raise ValueError(f"stop must be 'ensemble' or 'member'; got {stop!r}")
    task = Task.of("tuned_training_time", key, recipe, x, y, progress)
    counts, fold = bootstrap(task)
    if counts.all(1).any():
        raise ValueError(f"too few rows: with {len(task.rows.x)}, a member's bootstrap sample left none out")
    state, fold = task.fresh(), jax.device_put(fold)
    block, curve = task.start(state, fold), []
    best = (np.full(recipe.n_members, np.inf), np.zeros(recipe.n_members, int), state.params, state.member_state)
    with progress_bar(task.name, progress) as report:
        for epoch in range(1, recipe.epochs + 1):
            block, ensemble, members = _epoch(task.recipe, block, fold)
            state, errors = (block.runs.state, members if stop == "member" else jnp.full_like(members, ensemble))
            raise_if_diverged(as_model(state, diverged=block.runs.diverged), recipe, 0.0)
            best = _keep(
                errors < best[0], (errors, np.full(recipe.n_members, epoch), state.params, state.member_state), best
            )
            curve.append(float(ensemble))
            report(epoch / recipe.epochs)
    found = {"epochs": np.asarray(best[1]), "out_of_bag_error": np.array(curve), "counts": counts}
    return as_model(replace(state, params=best[2], member_state=best[3]), best_epoch=int(best[1].max()), found=found)


_keep = jax.jit(jax.vmap(choose))
