"""Active learning by ambiguity: ask for the label on which the members disagree most (Krogh & Vedelsby 1995)."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ncjax.engines.predict import combination_weights, member_outputs
from ncjax.runtime.progress import part_of, progress_bar
from ncjax.runtime.sizes import check_count
from ncjax.studies.family.task import Task
from ncjax.theory.decompositions import ambiguity
from ncjax.training.checks import check_rows
from ncjax.training.model import Model
from ncjax.training.recipe import Recipe


def most_ambiguous(model: Model, candidates: Any, n_rows: int = 1) -> Array:
    """Find the rows on which the members disagree most, which are the ones to label next. It is pure.

    Args:
        model: a trained ensemble.
        candidates: unlabelled features, rows first.
        n_rows: how many to choose.

    Returns:
        The positions `(n_rows,)` of the candidates with the largest `ambiguity`, largest first.
    """
    check_count("n_rows", n_rows)
    if n_rows > len(candidates):
        raise ValueError(f"n_rows must be at most the number of candidates, {len(candidates)}; got {n_rows}")
    f = member_outputs(model, candidates)
    spread = ambiguity(f, weights=combination_weights(model, candidates), loss=model.loss, combiner=model.combiner)
    return jax.lax.top_k(jnp.reshape(spread, (len(spread), -1)).mean(1), n_rows)[1]


def active_learning(
    key: Array,
    recipe: Recipe,
    x: Any,
    y: Any,
    *,
    candidates: Any,
    label: Callable[[int], Any],
    n_queries: int,
    progress: bool = True,
) -> Model:
    """Label the most ambiguous candidate and train again, a given number of times.

    Each training starts from the same initial weights. The method is Krogh and Vedelsby's; see
    [Brown & Wyatt 2003](https://doi.org/10.1007/3-540-44938-8_27), section 5.

    Args:
        key: a JAX key, which fixes the initial weights and the row order.
        recipe: what to train and how. Give it `n_outputs` if `y` may lack a class.
        x: the features that are labelled at the start, rows first.
        y: their targets.
        candidates: unlabelled features, rows first.
        label: a function from a position in `candidates` to that row's target.
        n_queries: how many labels to ask for.
        progress: whether to draw a progress bar when stderr is a terminal.

    Returns:
        The last `Model`. Its `found["queried"]` has the positions, in the order in which they were asked for.
    """
    task = Task.of("active_learning", key, recipe, x, y, progress)
    candidates = task.check_unlabelled("candidates", candidates)
    check_count("n_queries", n_queries)
    if n_queries > len(candidates) or recipe.n_members < 2:
        raise ValueError(f"active learning needs at least 2 members and n_queries={n_queries} candidates")
    rows = task.rows
    start = task.fresh()
    capacity = len(task.rows.x) + n_queries
    queried: list[int] = []
    with progress_bar(task.name, progress) as report:
        while True:
            model = task.train(start, task.data(rows, capacity), report=part_of(report, len(queried), n_queries + 1))
            if len(queried) == n_queries:
                return replace(model, found={"queried": np.array(queried)})
            ranked = most_ambiguous(model, candidates, n_queries).tolist()
            queried.append(next(position for position in ranked if position not in queried))
            new_x = candidates[queried[-1]]
            new_y = np.asarray(label(queried[-1]))
            if new_y.shape != rows.y.shape[1:]:
                raise ValueError(f"label must give one row's target, of shape {rows.y.shape[1:]}; got {new_y.shape}")
            rows = check_rows(task.recipe, np.concatenate([rows.x, new_x[None]]), np.concatenate([rows.y, new_y[None]]))
