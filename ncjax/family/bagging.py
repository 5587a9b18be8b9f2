"""Bagging (Breiman 1996)."""

from dataclasses import replace
from typing import Any

import numpy as np
from jax import Array

from ncjax.data.resample import draw_copies
from ncjax.data.rows import positions_of
from ncjax.family.task import Task
from ncjax.training.model import Model
from ncjax.training.recipe import Recipe


def resampled(task: Task) -> tuple[Task, np.ndarray]:
    """The task with a recipe that resamples, and how many copies of each row its `fresh` members have."""
    resample = task.recipe.resample or "bootstrap"
    task, key = task.with_recipe(resample=resample, rule="liu"), np.asarray(task.fresh().key)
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
