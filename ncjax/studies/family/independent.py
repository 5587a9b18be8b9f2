"""Members that share nothing in training: the fair baseline for any method that manages diversity."""

from dataclasses import replace
from typing import Any

import jax
import numpy as np
from jax import Array

from ncjax.runtime.keys import derive_key
from ncjax.runtime.progress import part_of, progress_bar
from ncjax.studies.family.task import Task, take_members
from ncjax.training.ensemble import variables_of
from ncjax.training.join import join_members
from ncjax.training.model import Model
from ncjax.training.recipe import Recipe
from ncjax.training.step import initial_state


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
    fresh = task.fresh()
    lone_task = task.with_recipe(n_members=1, rule="liu")
    keys = np.asarray(jax.vmap(derive_key, (None, 0))(task.key, np.arange(recipe.n_members)))
    members = []
    with progress_bar(task.name, progress) as report:
        for j in range(recipe.n_members):
            alone = replace(lone_task, key=keys[j])
            member = take_members(fresh, [j])
            start = replace(
                initial_state(alone.key, alone.recipe, alone.rows, variables_of(member)), prior=member.prior
            )
            members.append(alone.train(start, alone.data(), report=part_of(report, j, recipe.n_members)))
    return join_members(members)
