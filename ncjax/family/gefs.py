"""Genetic ensemble feature selection (Opitz 1999)."""

from dataclasses import replace
from typing import Any

import numpy as np
from jax import Array

from ncjax.family.evolution import evolve, mutate
from ncjax.family.task import Task
from ncjax.training.model import Model, State
from ncjax.training.recipe import Recipe


def gefs(
    key: Array,
    recipe: Recipe,
    x: Any,
    y: Any,
    *,
    generations: int = 10,
    emphasis: float = 0.1,
    held_out: float = 0.25,
    progress: bool = True,
) -> Model:
    """Evolve which features each member sees, with a fitness of accuracy + `emphasis` × ambiguity.

    This is Opitz's genetic ensemble feature selection; see
    [Brown & Wyatt 2003](https://doi.org/10.1007/3-540-44938-8_27), section 5.

    Args:
        key: a JAX key, which fixes the initial weights, the row order and the search.
        recipe: what to train and how.
        x: features, `(rows, features)`.
        y: targets, as for `fit`.
        generations: how many times the population breeds.
        emphasis: the first weight of ambiguity in the fitness. The search moves it by steps of 10%.
        held_out: the fraction of the rows on which fitness is measured. The survivors finish on all rows.
        progress: whether to draw a progress bar when stderr is a terminal.

    Returns:
        A `Model`. Its `found` has `features`, a mask `(M, features)`, and each generation's `held_out_error` and
        `emphasis`.
    """
    task = Task.of("gefs", key, recipe, x, y, progress)
    if task.rows.x.ndim != 2:
        raise ValueError(f"gefs needs x with shape (rows, features); got {task.rows.x.shape}")
    rng, shape = task.rng, (recipe.n_members, task.rows.x.shape[1])

    def breed(mother: Model, father: Model) -> State:
        features = np.where(rng.random(shape) < 0.5, mother.member_state["features"], father.member_state["features"])
        new_weights = rng.integers(2**32, size=2, dtype=np.uint32)
        return task.fresh_masked(new_weights, features=mutate(rng, features, 1 / shape[1]))

    first = task.fresh_masked(features=mutate(rng, np.ones(shape, bool), 0.5))
    model = evolve(task, first, breed, generations, emphasis, held_out)
    return replace(model, found=model.found | {"features": np.asarray(model.member_state["features"])})
