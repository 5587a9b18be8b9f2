"""Active learning by ambiguity: ask for the labels on which the members disagree most (Krogh & Vedelsby 1995)."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ncjax.engines.predict import combination_weights, member_outputs
from ncjax.runtime.machine import full_precision
from ncjax.runtime.progress import part_of, progress_bar
from ncjax.runtime.sizes import ceil_div, check_count
from ncjax.studies.family.task import Task
from ncjax.theory.decompositions import ambiguity
from ncjax.theory.unlabelled import deviations_by_row
from ncjax.training.checks import check_one_strength, check_rows
from ncjax.training.model import Model
from ncjax.training.recipe import Recipe, warn_past_joint_bound

NOISE_SHARE = 0.01  # of the mean variance: what a label is taken to leave unexplained


@functools.partial(jax.jit, static_argnames="n_rows")
@full_precision()
def _diverse_rows(deviations: Array, is_open: Array, n_rows: int) -> Array:
    """The pivots of a Cholesky factorisation of the members' covariance between rows, which is never formed.

    `deviations` is `(rows, members × outputs)`, and the product of two of its rows is their covariance. Each label
    explains one direction among the members, so a row's variance falls by its square along that.
    """
    variances = (deviations**2).sum(1)
    noise = NOISE_SHARE * variances.mean() + jnp.finfo(variances.dtype).tiny

    def pick(carry: tuple[Array, Array], i: Array) -> tuple[tuple[Array, Array], Array]:
        variances, directions = carry
        row = variances.argmax()
        unexplained = deviations[row] - (directions @ deviations[row]) @ directions
        direction = unexplained / jnp.sqrt(jnp.maximum(variances[row], 0) + noise)
        variances = (variances - (deviations @ direction) ** 2).at[row].set(-jnp.inf)
        return (variances, directions.at[i].set(direction)), row

    directions = jnp.zeros((n_rows, deviations.shape[1]), deviations.dtype)
    return jax.lax.scan(pick, (jnp.where(is_open, variances, -jnp.inf), directions), jnp.arange(n_rows))[1]


def _choose_rows(model: Model, candidates: Any, n_rows: int, diverse: bool, labelled: Sequence[int] = ()) -> Array:
    """`most_ambiguous`, among the candidates that are not at the positions `labelled`."""
    check_count("n_rows", n_rows)
    f = member_outputs(model, candidates)
    if n_rows > f.shape[1]:
        raise ValueError(f"n_rows must be at most the number of candidates, {f.shape[1]}; got {n_rows}")
    is_open = ~np.isin(np.arange(f.shape[1]), labelled)
    weights = combination_weights(model, candidates)
    if diverse:
        return _diverse_rows(deviations_by_row(f, weights=weights, loss=model.loss), is_open, n_rows)
    spread = ambiguity(f, weights=weights, loss=model.loss, combiner=model.combiner)
    return jax.lax.top_k(jnp.where(is_open, spread.reshape(len(spread), -1).mean(1), -jnp.inf), n_rows)[1]


def most_ambiguous(model: Model, candidates: Any, n_rows: int = 1, *, diverse: bool = True) -> Array:
    r"""Choose the rows to label next: those on which the members disagree most, and in different ways. It is pure.

    Let K be the covariance of the members' predictions between rows. It picks the row j with the greatest variance,
    takes from every other row what that label would explain, and picks again:

    $$K \leftarrow K - \frac{K_{:,j} K_{j,:}}{K_{j,j} + σ^2}$$

    Here σ² is 1% of the mean variance; see [Holzmüller et al. 2023](https://arxiv.org/abs/2203.09410). K is never
    formed, so time and memory are linear in the candidates.

    Args:
        model: a trained ensemble.
        candidates: unlabelled features, rows first.
        n_rows: how many to choose.
        diverse: False gives the rows with the largest `ambiguity`, which are often neighbours.

    Returns:
        The positions `(n_rows,)` of different candidates, in the order in which they were picked.

    Examples:
        >>> import ncjax
        >>> x, y = ncjax.datasets.friedman(500)
        >>> model = ncjax.fit(jax.random.key(0), ncjax.Recipe(prior=3), x[:20], y[:20], 0.0)
        >>> most_ambiguous(model, x[20:], 16).shape
        (16,)
    """
    return _choose_rows(model, candidates, n_rows, diverse)


def _one_target(answer: Any, y: np.ndarray) -> np.ndarray:
    """What `label` gave, if it is shaped like a row of `y`."""
    if np.shape(answer) != y.shape[1:]:
        raise ValueError(f"label must give one row's target, of shape {y.shape[1:]}; got {np.shape(answer)}")
    return np.asarray(answer)


def active_learning(
    key: Array,
    recipe: Recipe,
    x: Any,
    y: Any,
    *,
    candidates: Any,
    label: Callable[[int], Any],
    n_queries: int,
    batch: int = 1,
    strength: float = 0.0,
    progress: bool = True,
) -> Model:
    """Label the batch of candidates that `most_ambiguous` chooses and train again, until enough are labelled.

    Each training starts from the same initial weights. The method is Krogh and Vedelsby's; see
    [Brown & Wyatt 2003](https://doi.org/10.1007/3-540-44938-8_27), section 5.

    Args:
        key: a JAX key, which fixes the initial weights and the row order.
        recipe: what to train and how. Give it `n_outputs` if `y` may lack a class.
        x: the features that are labelled at the start, rows first.
        y: their targets.
        candidates: unlabelled features, rows first.
        label: a function from a position in `candidates` to that row's target.
        n_queries: how many labels to ask for in all.
        batch: how many to ask for between trainings. The last batch may be smaller.
        strength: λ or γ, in the rule's own convention.
        progress: whether to draw a progress bar when stderr is a terminal.

    Returns:
        The last `Model`. Its `found["queried"]` has the positions, in the order in which they were asked for.
    """
    task = Task.of("active_learning", key, recipe, x, y, progress)
    candidates = task.check_unlabelled("candidates", candidates)
    check_count("n_queries", n_queries)
    check_count("batch", batch)
    strength = check_one_strength(strength)
    warn_past_joint_bound(recipe, strength)
    if n_queries > len(candidates) or recipe.n_members < 2:
        raise ValueError(f"active learning needs at least 2 members and n_queries={n_queries} candidates")
    rows = task.rows
    start = task.fresh()
    capacity = len(task.rows.x) + n_queries
    n_batches = ceil_div(n_queries, batch)
    queried: list[int] = []
    with progress_bar(task.name, progress) as report:
        model = task.train(start, task.data(rows, capacity), strength, report=part_of(report, 0, n_batches + 1))
        for number in range(1, n_batches + 1):
            size = min(batch, n_queries - len(queried))
            chosen = _choose_rows(model, candidates, size, diverse=True, labelled=queried).tolist()
            queried += chosen
            new_y = np.stack([_one_target(label(position), rows.y) for position in chosen])
            rows = check_rows(
                task.recipe, np.concatenate([rows.x, candidates[chosen]]), np.concatenate([rows.y, new_y])
            )
            model = task.train(
                start, task.data(rows, capacity), strength, report=part_of(report, number, n_batches + 1)
            )
    return replace(model, found={"queried": np.array(queried)})
