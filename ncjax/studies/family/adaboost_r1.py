"""AdaBoost.R1: boosting for regression, in which a row is a miss when its error passes a threshold."""

from dataclasses import replace
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from ncjax.engines.predict import predict
from ncjax.runtime.progress import part_of, progress_bar
from ncjax.studies.family.task import Task, take_members
from ncjax.training.join import join_members
from ncjax.training.model import Model
from ncjax.training.recipe import Recipe


def adaboost_r1(key: Array, recipe: Recipe, x: Any, y: Any, *, threshold: float, progress: bool = True) -> Model:
    r"""Train the members in turn, each with more weight on the rows that the earlier ones missed.

    A member whose weighted share of misses is ε gets a combination weight in proportion to

    $$\log \frac{1 - ε}{ε}$$

    Boosting ends early at a member that misses nothing, or before one that misses half.

    Args:
        key: a JAX key, which fixes the initial weights and the row order.
        recipe: what to train and how. The loss must be squared, and `n_members` is the most that are trained.
        x: features, rows first.
        y: targets, `(rows,)` or `(rows, outputs)`.
        threshold: an absolute error above this is a miss.
        progress: whether to draw a progress bar when stderr is a terminal.

    Returns:
        A `Model` with combination `weights`. Its `found["miss_rates"]` has each member's ε.
    """
    if not 0 < threshold < np.inf:
        raise ValueError(f"threshold must be a positive number, in the units of y; got {threshold!r}")
    task = Task.of("adaboost_r1", key, recipe, x, y, progress)
    task.require_squared_loss()
    rows = task.rows
    start = task.fresh()
    members = []
    rates = []
    weight = np.full(len(rows.x), 1 / len(rows.x))
    with progress_bar(task.name, progress) as report:
        for j in range(recipe.n_members):
            data = task.data(replace(rows, weight=weight.astype(rows.y.dtype)))
            member = task.train(take_members(start, [j]), data, report=part_of(report, j, recipe.n_members))
            missed = (np.abs(np.asarray(predict(member, rows.x)) - rows.y) > threshold).reshape(len(weight), -1).any(1)
            rate = weight[missed].sum()
            if rate >= 0.5:
                break
            members.append(member)
            rates.append(rate)
            if rate == 0:
                break
            weight = np.where(missed, weight / (2 * rate), weight / (2 * (1 - rate)))
    if not members:
        raise ValueError(f"the first member misses {rate:.0%} of the rows at threshold={threshold:g}: raise it")
    floored = np.maximum(rates, 1e-10)
    votes = np.log((1 - floored) / floored)
    return replace(
        join_members(members), weights=jnp.asarray(votes / votes.sum()), found={"miss_rates": np.array(rates)}
    )
