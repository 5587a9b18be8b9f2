"""Bagging (Breiman 1996)."""

from dataclasses import replace
from typing import Any

import numpy as np
from jax import Array

from ncjax.data.rows import TrainingData
from ncjax.family.task import Task
from ncjax.training.model import Model
from ncjax.training.recipe import Recipe


def bootstrap(task: Task) -> tuple[np.ndarray, TrainingData]:
    """How often each member drew each row, and data that have those counts as their weights."""
    n_rows = len(task.rows.x)
    counts = task.rng.multinomial(n_rows, np.full(n_rows, 1 / n_rows), task.recipe.n_members)
    return counts, task.data(replace(task.rows, weight=counts.T.astype(np.float32)))


def bagging(key: Array, recipe: Recipe, x: Any, y: Any, *, progress: bool = True) -> Model:
    """Train each member on its own bootstrap sample of the rows (Breiman 1996).

    Args:
        key: a JAX key, which fixes the samples, the initial weights and the row order.
        recipe: what to train and how.
        x: features, rows first.
        y: targets, as for `fit`.
        progress: whether to draw a progress bar when stderr is a terminal.

    Returns:
        A `Model`. Its `found["counts"]` says how often each member drew each row, `(M, rows)`.
    """
    task = Task.of("bagging", key, recipe, x, y, progress)
    counts, data = bootstrap(task)
    return replace(task.train(task.fresh(), data), found={"counts": counts})
