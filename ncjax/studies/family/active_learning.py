"""Active learning by ambiguity: ask for the labels on which the members disagree most (Krogh & Vedelsby 1995)."""

import contextlib
import functools
from collections.abc import Callable, Generator, Sequence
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
from ncjax.training.checks import check_one_strength, check_rows, check_targets
from ncjax.training.model import Model
from ncjax.training.recipe import Recipe, warn_past_joint_bound

# What a label is taken to leave unexplained
NOISE_SHARE = 0.01  # of the upper quartile of the rows' variances; one far row would decide their mean
LEAST_NOISE_SHARE = 1e-4  # of its own row's variance, or what is left would be lost in rounding

QUARTILE_ROWS = 4096
LARGEST = 1e15  # the deviations are scaled to this, so that float32 holds the squares of far larger and smaller ones


@functools.partial(jax.jit, static_argnames="n_rows")
@full_precision()
def _diverse_rows(deviations: Array, is_open: Array, n_rows: int) -> Array:
    """The pivots of a Cholesky factorisation of the members' covariance between rows, which is never formed.

    `deviations` is `(rows, members × outputs)`, and the product of two of its rows is their covariance. Each label
    explains one direction among the members, so a row's variance falls by its square along that.
    """
    tiny = jnp.finfo(deviations.dtype).tiny
    deviations = deviations / (abs(deviations).max() + tiny) * LARGEST
    first = (deviations**2).sum(1)
    noise = NOISE_SHARE * jnp.quantile(first[:: ceil_div(len(first), QUARTILE_ROWS)], 0.75) + tiny

    def pick(carry: tuple[Array, Array], i: Array) -> tuple[tuple[Array, Array], Array]:
        variances, directions = carry
        row = variances.argmax()
        unexplained = deviations[row] - (directions @ deviations[row]) @ directions
        total = jnp.maximum(unexplained @ deviations[row], 0) + jnp.maximum(noise, LEAST_NOISE_SHARE * first[row])
        direction = unexplained / jnp.sqrt(total)
        along = deviations @ direction
        # Once the directions are used up, a copy would teach as much as any row. It goes below all that differ.
        is_copy = jnp.isclose(first, first[row], atol=0) & jnp.isclose(along, along[row], atol=0)
        variances = jnp.where(is_copy, jnp.minimum(variances, 0) - first.max(), variances - along**2)
        return (variances.at[row].set(-jnp.inf), directions.at[i].set(direction)), row

    directions = jnp.zeros((n_rows, deviations.shape[1]), deviations.dtype)
    return jax.lax.scan(pick, (jnp.where(is_open, first, -jnp.inf), directions), jnp.arange(n_rows))[1]


def _choose_rows(model: Model, candidates: Any, n_rows: int, diverse: bool, labelled: Sequence[int] = ()) -> Array:
    """`most_ambiguous`, among the candidates that are not at the positions `labelled`."""
    check_count("n_rows", n_rows)
    f = member_outputs(model, candidates)
    if len(f) < 2:
        raise ValueError("it takes at least 2 members to disagree; this model has 1")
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

    Here σ² is 1% of the upper quartile of the variances; see [Holzmüller et al. 2023](https://arxiv.org/abs/2203.09410).
    K is never formed, so time and memory are linear in the candidates. Copies of a row that was picked come last.
    M members differ in only M − 1 ways for each output, so a larger batch begins to return to the same places.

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


def _check_label(task: Task, position: int, answer: np.ndarray) -> None:
    """Refuse what `label` gave for this candidate, unless it could be a row of `y`."""
    shape = task.rows.y.shape[1:]
    if answer.shape != shape:
        raise ValueError(f"label must give one row's target, of shape {shape}; got {answer.shape}")
    try:
        check_targets(task.recipe, answer[None], [position], "label")
    except ValueError as error:
        if task.loss.labels:
            error.add_note("If the first rows lack a class, give the recipe n_outputs.")
        raise


@contextlib.contextmanager
def _keeping(labels: dict[int, np.ndarray]) -> Generator[None]:
    """A context whose errors list the labels so far, which may have been costly."""
    try:
        yield
    except BaseException as error:
        error.add_note(f"The labels so far, by candidate: { {row: label.tolist() for row, label in labels.items()} }")
        raise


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
    if not callable(label):
        raise TypeError(
            f"label must be a function from a position to a target, such as y.item; got {type(label).__name__}"
        )
    if n_queries > len(candidates) or recipe.n_members < 2:
        raise ValueError(
            f"active learning needs at least 2 members and n_queries={n_queries} candidates; "
            f"got {recipe.n_members} and {len(candidates)}"
        )
    start = task.fresh()
    capacity = len(task.rows.x) + n_queries
    n_batches = ceil_div(n_queries, batch)
    labels: dict[int, np.ndarray] = {}
    with progress_bar(task.name, progress) as report, _keeping(labels):
        model = task.train(start, task.data(task.rows, capacity), strength, report=part_of(report, 0, n_batches + 1))
        for number in range(1, n_batches + 1):
            size = min(batch, n_queries - len(labels))
            for position in _choose_rows(model, candidates, size, diverse=True, labelled=list(labels)).tolist():
                labels[position] = np.array(label(position))
                _check_label(task, position, labels[position])
            all_x = np.concatenate([task.rows.x, candidates[list(labels)]])
            all_y = np.concatenate([task.rows.y, list(labels.values())])
            data = task.data(check_rows(task.recipe, all_x, all_y), capacity)
            model = task.train(start, data, strength, report=part_of(report, number, n_batches + 1))
    return replace(model, found={"queried": np.array(list(labels))})
