"""GEFS (Opitz 1999) and ADDEMUP (Opitz & Shavlik 1996): genetic searches in which the population is the ensemble."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from jax import Array

from ncjax.engines.predict import member_outputs
from ncjax.networks.masked import hidden_widths
from ncjax.runtime.progress import part_of, progress_bar
from ncjax.runtime.sizes import check_count
from ncjax.studies.family.task import Task, member_losses, take_members
from ncjax.theory.combiners import combined
from ncjax.theory.decompositions import ambiguity_decomposition
from ncjax.theory.losses.base import disagreements, require_ambiguity
from ncjax.training.ensemble import State
from ncjax.training.join import join_members
from ncjax.training.model import Model
from ncjax.training.recipe import Recipe


def _rescaled(values: np.ndarray) -> np.ndarray:
    """The values, moved and stretched to run from 0 to 1."""
    return (values - values.min()) / (np.ptp(values) or 1)


def next_emphasis(emphasis: float, before: np.ndarray, after: np.ndarray) -> float:
    """The next generation's weight of ambiguity in the fitness.

    `before` and `after` each hold the ensemble error, the member error and the ambiguity. If the first has stopped
    falling, the weight moves by a tenth toward whichever of the others got worse.
    """
    ensemble, members, spread = after - before
    if ensemble < 0:
        return emphasis
    if members <= 0 and spread < 0:
        return emphasis * 1.1
    return emphasis * 0.9 if members > 0 and spread >= 0 else emphasis


def evolve(
    task: Task, first: State, breed: Callable[[Model, Model], State], generations: int, emphasis: float, held_out: float
) -> Model:
    """The ensemble that a genetic search from the members `first` ends with, after a last training on all rows.

    Each generation, `breed` makes a child for each member from two parents, and the fitter half of all survives.
    """
    check_count("generations", generations, least=0)
    if not 0 <= emphasis < np.inf:
        raise ValueError(f"emphasis must be a number of at least 0; got {emphasis!r}")
    loss = require_ambiguity(task.loss)
    size = task.recipe.n_members
    train, validation = task.split(held_out)
    data = task.data(train)

    def fitness(pool: Model) -> np.ndarray:
        f = member_outputs(pool, validation.x)
        spread = (
            np.asarray(disagreements(loss, combined(loss.centroid, f), f, validation.y)).reshape(len(f), -1).mean(1)
        )
        return _rescaled(-member_losses(pool, validation)) + emphasis * _rescaled(spread)

    def errors(ensemble: Model) -> np.ndarray:
        terms = ambiguity_decomposition(member_outputs(ensemble, validation.x), validation.y, loss=ensemble.loss)
        return np.array([np.mean(term) for term in (terms.ensemble_error, terms.average_error, terms.ambiguity)])

    with progress_bar(task.name, task.progress) as report:
        population = task.train(first, data, report=part_of(report, 0, generations + 2))
        record = [errors(population)]
        emphases = [emphasis]
        for generation in range(1, generations + 1):
            chances = fitness(population) + 1e-3
            parents = task.rng.choice(size, (2, size), p=chances / chances.sum())
            children = breed(*(take_members(population, side) for side in parents))
            children = task.train(children, data, report=part_of(report, generation, generations + 2))
            pool = join_members([population, children])
            population = take_members(pool, np.argsort(-fitness(pool), kind="stable")[:size])
            record.append(errors(population))
            emphasis = next_emphasis(emphasis, *record[-2:])
            emphases.append(emphasis)
        last = replace(first, params=population.params, member_state=population.member_state)
        model = task.train(last, task.data(), report=part_of(report, generations + 1, generations + 2))
    return replace(model, found={"held_out_error": np.array(record)[:, 0], "emphasis": np.array(emphases)})


def mutate(rng: np.random.Generator, masks: np.ndarray, rate: float) -> np.ndarray:
    """Flip each entry with chance `rate`, and leave no mask empty."""
    masks = masks ^ (rng.random(masks.shape) < rate)
    empty = np.flatnonzero(~masks.any(1))
    masks[empty, rng.integers(masks.shape[1], size=len(empty))] = True
    return masks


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

    A child has a uniform crossover of its parents' features, and one mutation on average. When the ensemble's error
    stops falling, the emphasis moves toward member error or ambiguity, if just one of those has slipped.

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
    rng = task.rng
    shape = (recipe.n_members, task.rows.x.shape[1])

    def breed(mother: Model, father: Model) -> State:
        features = np.where(rng.random(shape) < 0.5, mother.member_state["features"], father.member_state["features"])
        new_weights = rng.integers(2**32, size=2, dtype=np.uint32)
        return task.fresh_masked(new_weights, features=mutate(rng, features, 1 / shape[1]))

    first = task.fresh_masked(features=mutate(rng, np.ones(shape, bool), 0.5))
    model = evolve(task, first, breed, generations, emphasis, held_out)
    return replace(model, found=model.found | {"features": np.asarray(model.member_state["features"])})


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

    Children inherit weights, so later generations have also trained longer. When the ensemble's error stops falling,
    the emphasis moves toward member error or ambiguity, if just one of those has slipped.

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
    hidden = hidden_widths(task.member)
    if not hidden:
        raise ValueError(f"addemup needs an MLP with hidden layers; got {recipe.member}")
    rng = task.rng
    first_units = tuple(mutate(rng, np.ones((recipe.n_members, width), bool), 0.5) for width in hidden)
    first = task.fresh_masked(units=first_units)

    def breed(mother: Model, father: Model) -> State:
        layers = [dict(layer) for layer in mother.params]
        units = []
        for i, (mothers, fathers) in enumerate(
            zip(mother.member_state["units"], father.member_state["units"], strict=True)
        ):
            exchanged = rng.random(mothers.shape) < 0.5
            for layer, name, where in (
                (i, "kernel", exchanged[:, None]),
                (i, "bias", exchanged),
                (i + 1, "kernel", exchanged[..., None]),
            ):
                layers[layer][name] = np.where(where, father.params[layer][name], layers[layer][name])
            units.append(mutate(rng, np.where(exchanged, fathers, mothers), 1 / mothers.shape[1]))
        return replace(first, params=tuple(layers), member_state=mother.member_state | {"units": tuple(units)})

    def widths(units: Any) -> np.ndarray:
        return np.stack([np.sum(layer, axis=1) for layer in units], axis=1)

    model = evolve(task, first, breed, generations, emphasis, held_out)
    found = {"hidden": widths(model.member_state["units"]), "first_hidden": widths(first_units)}
    return replace(model, found=model.found | found)
