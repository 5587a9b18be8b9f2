"""Members that share nothing in training: the fair baseline for any method that manages diversity."""

from dataclasses import replace
from typing import Any

from jax import Array

from ncjax.family.task import Task, join_members, take_members
from ncjax.fitting.fit import fit
from ncjax.runtime.keys import derive_key
from ncjax.runtime.progress import progress_bar
from ncjax.training.model import Model, as_model
from ncjax.training.recipe import Recipe


def independent(key: Array, recipe: Recipe, x: Any, y: Any, *, progress: bool = True) -> Model:
    """Train each member on its own, so that it takes the rows in an order of its own.

    At strength 0 `fit`'s members do not feel one another, but they see the same batches, and so share some of their
    noise. These start from the same weights as those, and share none.

    Args:
        key: a JAX key, which fixes the initial weights and each member's row order.
        recipe: what to train and how.
        x: features, rows first.
        y: targets, as for `fit`.
        progress: whether to draw a progress bar when stderr is a terminal.

    Returns:
        A `Model`.
    """
    task = Task.of("independent", key, recipe, x, y, progress)
    start, alone, members = as_model(task.fresh()), replace(task.recipe, n_members=1, rule="liu"), []
    with progress_bar(task.name, progress) as report:
        for j in range(recipe.n_members):
            own_key, weights = derive_key(task.key, j), take_members(start, [j])
            members.append(fit(own_key, alone, x, y, 0.0, init=weights, progress=False))
            report((j + 1) / recipe.n_members)
    return join_members(*members)
