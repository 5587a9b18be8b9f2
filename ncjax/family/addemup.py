"""ADDEMUP: a genetic search for accurate and diverse topologies (Opitz & Shavlik 1996)."""

from dataclasses import replace
from typing import Any

import numpy as np
from jax import Array

from ncjax.family.evolution import evolve, mutate
from ncjax.family.task import Task
from ncjax.networks.masked import hidden_widths
from ncjax.training.model import Model, State
from ncjax.training.recipe import Recipe


def addemup(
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
    """Evolve which hidden units each member has, with a fitness of accuracy + `emphasis` × ambiguity.

    A child takes each unit, with its weights, from one parent or the other, and may add or drop some. The method
    is Opitz and Shavlik's; see [Brown & Wyatt 2003](https://doi.org/10.1007/3-540-44938-8_27), section 5.

    Args:
        key: a JAX key, which fixes the initial weights, the row order and the search.
        recipe: what to train and how. Its `MLP` is the largest topology.
        x: features, `(rows, features)`.
        y: targets, as for `fit`.
        generations: how many times the population breeds.
        emphasis: the first weight of ambiguity in the fitness. The search moves it by steps of 10%.
        held_out: the fraction of the rows on which fitness is measured. The survivors finish on all rows.
        progress: whether to draw a progress bar when stderr is a terminal.

    Returns:
        A `Model`. Its `found` has `hidden` and `first_hidden`, the `(M, layers)` widths of the last and the first
        generation, and each generation's `held_out_error` and `emphasis`.
    """
    task = Task.of("addemup", key, recipe, x, y, progress)
    if not (hidden := hidden_widths(task.member)):
        raise ValueError(f"addemup needs an MLP with hidden layers; got {recipe.member}")
    rng = task.rng
    first_units = tuple(mutate(rng, np.ones((recipe.n_members, width), bool), 0.5) for width in hidden)
    first = task.fresh_masked(units=first_units)

    def breed(mother: Model, father: Model) -> State:
        layers, units = [dict(layer) for layer in mother.params], []
        for i, (own, other) in enumerate(zip(mother.member_state["units"], father.member_state["units"], strict=True)):
            exchanged = rng.random(own.shape) < 0.5
            for layer, name, where in (
                (i, "kernel", exchanged[:, None]),
                (i, "bias", exchanged),
                (i + 1, "kernel", exchanged[..., None]),
            ):
                layers[layer][name] = np.where(where, father.params[layer][name], layers[layer][name])
            units.append(mutate(rng, np.where(exchanged, other, own), 1 / own.shape[1]))
        return replace(first, params=tuple(layers), member_state=mother.member_state | {"units": tuple(units)})

    def widths(units: Any) -> np.ndarray:
        return np.stack([np.sum(layer, axis=1) for layer in units], axis=1)

    model = evolve(task, first, breed, generations, emphasis, held_out)
    found = {"hidden": widths(model.member_state["units"]), "first_hidden": widths(first_units)}
    return replace(model, found=model.found | found)
