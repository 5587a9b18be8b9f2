"""The genetic search of GEFS and ADDEMUP, in which the population is the ensemble."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ncjax.engines.predict import member_outputs
from ncjax.family.task import Task, join_members, member_losses, take_members
from ncjax.runtime.progress import part_of, progress_bar
from ncjax.runtime.sizes import check_count
from ncjax.theory.combiners import combined
from ncjax.theory.decompositions import ambiguity_decomposition
from ncjax.theory.losses.base import disagreements, require_ambiguity
from ncjax.training.model import Model, State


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
    loss, size = require_ambiguity(task.loss), task.recipe.n_members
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
        record, emphases = [errors(population)], [emphasis]
        for generation in range(1, generations + 1):
            chances = fitness(population) + 1e-3
            parents = task.rng.choice(size, (2, size), p=chances / chances.sum())
            children = breed(*(take_members(population, side) for side in parents))
            pool = join_members(
                population, task.train(children, data, report=part_of(report, generation, generations + 2))
            )
            population = take_members(pool, np.argsort(-fitness(pool), kind="stable")[:size])
            record.append(errors(population))
            emphases.append(emphasis := next_emphasis(emphasis, *record[-2:]))
        last = replace(first, params=population.params, member_state=population.member_state)
        model = task.train(last, task.data(), report=part_of(report, generations + 1, generations + 2))
    return replace(model, found={"held_out_error": np.array(record)[:, 0], "emphasis": np.array(emphases)})


def mutate(rng: np.random.Generator, masks: np.ndarray, rate: float) -> np.ndarray:
    """Flip each entry with chance `rate`, and leave no mask empty."""
    masks = masks ^ (rng.random(masks.shape) < rate)
    empty = np.flatnonzero(~masks.any(1))
    masks[empty, rng.integers(masks.shape[1], size=len(empty))] = True
    return masks
