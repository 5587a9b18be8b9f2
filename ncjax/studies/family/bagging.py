"""Bagging (Breiman 1996), also with its training time tuned on the out-of-bag error (Carney & Cunningham 1999)."""

from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ncjax.engines.predict import member_outputs
from ncjax.studies.family.task import Task
from ncjax.theory.arrays import each_member
from ncjax.theory.combiners import combined
from ncjax.training.model import Model
from ncjax.training.recipe import Recipe
from ncjax.training.resample import draw_copies
from ncjax.training.rows import Rows, positions_of
from ncjax.training.run import choose

_keep = jax.jit(jax.vmap(choose))


def resampled(task: Task) -> tuple[Task, np.ndarray]:
    """The task with a recipe that resamples, and how many copies of each row its `fresh` members have."""
    resample = task.recipe.resample or "bootstrap"
    key = np.asarray(task.fresh().key)
    task = task.with_recipe(resample=resample, rule="liu")
    return task, draw_copies(resample, key, task.recipe.n_members, positions_of(task.rows))


def bagging(key: Array, recipe: Recipe, x: Any, y: Any, *, progress: bool = True) -> Model:
    """Train each member on its own bootstrap sample of the rows (Breiman 1996).

    It is `fit` at strength 0 with `Recipe(resample="bootstrap")`, or with the recipe's own fraction if it has one.

    Args:
        key: a JAX key, which fixes the samples, the initial weights and the row order.
        recipe: what to train and how.
        x: features, rows first.
        y: targets, as for `fit`.
        progress: whether to draw a progress bar when stderr is a terminal.

    Returns:
        A `Model`. Its `found["counts"]` says how often each member drew each row, `(M, rows)`.
    """
    task, counts = resampled(Task.of("bagging", key, recipe, x, y, progress))
    return replace(task.train(task.fresh(), task.data()), found={"counts": counts})


@jax.jit
def _out_of_bag_errors(model: Model, rows: Rows, unseen: Array) -> tuple[Array, Array]:
    """The ensemble's loss, and each member's, counting a member only on the rows that it did not draw."""
    loss = model.loss
    f = member_outputs(model, rows.x)

    def mean_where(losses: Array, counted: Array) -> Array:
        return jnp.where(counted, losses.reshape(*counted.shape, -1).mean(-1), 0).sum(-1) / counted.sum(-1)

    shares = jnp.where(unseen.any(0, keepdims=True), unseen, True)  # a row that all have seen is not counted
    ensemble = loss.value(combined(loss.centroid, f, shares / shares.sum(0, keepdims=True)), rows.y)
    return mean_where(ensemble, unseen.any(0)), mean_where(each_member(loss.value, f, rows.y), unseen)


def tuned_training_time(
    key: Array, recipe: Recipe, x: Any, y: Any, *, stop: str = "ensemble", progress: bool = True
) -> Model:
    """Bag the members, and return them from the epoch with the least error on the rows that they did not draw.

    The method is Carney and Cunningham's; see [Brown & Wyatt 2003](https://doi.org/10.1007/3-540-44938-8_27),
    section 5.

    Args:
        key: a JAX key, which fixes the samples, the initial weights and the row order.
        recipe: what to train and how.
        x: features, rows first.
        y: targets, as for `fit`.
        stop: "ensemble" chooses one epoch by the ensemble's out-of-bag error, and "member" one for each member by
            its own.
        progress: whether to draw a progress bar when stderr is a terminal.

    Returns:
        A `Model`. Its `found` has each member's `epochs`, the ensemble's `out_of_bag_error` at each epoch, and
        `counts`, as for `bagging`.
    """
    if stop not in ("ensemble", "member"):
        raise ValueError(f"stop must be 'ensemble' or 'member'; got {stop!r}")
    task, counts = resampled(Task.of("tuned_training_time", key, recipe, x, y, progress))
    if counts.all(1).any():
        raise ValueError(f"too few rows: with {len(task.rows.x)}, a member's sample left none out")
    start = task.fresh()
    data = task.data()
    curve = []
    best = (np.full(recipe.n_members, np.inf), np.zeros(recipe.n_members, int), start.params, start.member_state)

    def keep_the_best(epoch: int, model: Model) -> None:
        nonlocal best
        ensemble, members = _out_of_bag_errors(replace(model, history=None), data.train, counts == 0)
        errors = members if stop == "member" else jnp.full_like(members, ensemble)
        best = _keep(errors < best[0], (errors, np.full(len(errors), epoch), model.params, model.member_state), best)
        curve.append(float(ensemble))

    model = task.train(start, data, on_epoch=keep_the_best)
    found = {"epochs": np.asarray(best[1]), "out_of_bag_error": np.array(curve), "counts": counts}
    return replace(
        model, params=best[2], member_state=best[3], history=None, best_epoch=int(best[1].max()), found=found
    )
