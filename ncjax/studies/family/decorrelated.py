"""Decorrelated networks, the forerunner of NC (Rosen 1996)."""

from dataclasses import replace
from typing import Any

import numpy as np
from jax import Array

from ncjax.engines.predict import member_outputs
from ncjax.runtime.progress import part_of, progress_bar
from ncjax.studies.family.task import Task, take_members
from ncjax.training.checks import check_one_strength
from ncjax.training.join import join_members
from ncjax.training.model import Model
from ncjax.training.recipe import Recipe


def decorrelated(
    key: Array,
    recipe: Recipe,
    x: Any,
    y: Any,
    *,
    strength: float = 0.5,
    links: str = "neighbours",
    progress: bool = True,
) -> Model:
    r"""Train the members in turn, each penalised for errors like those of the frozen member before it (Rosen 1996).

    $$e_j = (d - f_j)^2 + \text{strength} \cdot (d - f_{j-1})(d - f_j)$$

    Each member is trained as a regression on a shifted target, which has the same gradient.

    Args:
        key: a JAX key, which fixes the initial weights and the row order.
        recipe: what to train and how. The loss must be squared.
        x: features, rows first.
        y: targets, `(rows,)` or `(rows, outputs)`.
        strength: the weight of the penalty.
        links: "neighbours" ties every member to the one before, and "pairs" every second member.
        progress: whether to draw a progress bar when stderr is a terminal.

    Returns:
        A `Model`. Its `found["error_correlation"]` is measured on the training rows, `(M, M)`.
    """
    if links not in ("neighbours", "pairs"):
        raise ValueError(f"links must be 'neighbours' or 'pairs'; got {links!r}")
    task = Task.of("decorrelated", key, recipe, x, y, progress)
    strength = check_one_strength(strength)
    task.require_squared_loss()
    rows = task.rows
    start = task.fresh()
    members = []
    residuals = []
    with progress_bar(task.name, progress) as report:
        for j in range(recipe.n_members):
            linked = j > 0 if links == "neighbours" else j % 2 == 1
            # Completing the square turns Rosen's loss into plain regression on a shifted target.
            target = rows.y + strength / 2 * residuals[-1] if linked else rows.y
            data = task.data(replace(rows, y=target))
            members.append(task.train(take_members(start, [j]), data, report=part_of(report, j, recipe.n_members)))
            residuals.append(rows.y - np.asarray(member_outputs(members[-1], rows.x))[0])
    correlation = np.atleast_2d(np.corrcoef(np.reshape(residuals, (len(members), -1))))
    return replace(join_members(members), found={"error_correlation": correlation})
