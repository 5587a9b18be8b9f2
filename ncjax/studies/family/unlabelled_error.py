"""The error estimated with unlabelled rows, and the combination weights that minimise it (Krogh & Vedelsby 1995)."""

from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from ncjax.engines.predict import member_outputs
from ncjax.runtime.machine import in_float64
from ncjax.studies.family.task import Task, member_losses
from ncjax.theory.decompositions import ambiguity
from ncjax.training.checks import check_one_strength
from ncjax.training.model import Model
from ncjax.training.recipe import Recipe, warn_past_joint_bound

ITERATIONS = 20_000


def unlabelled_error(
    key: Array,
    recipe: Recipe,
    x: Any,
    y: Any,
    *,
    unlabelled: Any,
    held_out: float = 0.25,
    strength: float = 0.0,
    progress: bool = True,
) -> Model:
    r"""Train, and estimate the ensemble's error as its members' held-out error less their ambiguity.

    $$E = \bar E - \bar A$$

    Ambiguity needs no labels, so it is measured on the unlabelled rows. The method is Krogh and Vedelsby's, and rests
    on equation 5 of [Brown & Wyatt 2003](https://doi.org/10.1007/3-540-44938-8_27).

    All members share one set of held-out rows.

    Args:
        key: a JAX key, which fixes the held-out rows, the initial weights and the row order.
        recipe: what to train and how. The loss must be a Bregman divergence.
        x: labelled features, rows first.
        y: their targets.
        unlabelled: further features, rows first.
        held_out: the fraction of the labelled rows that measures the members' errors, and is not trained on.
        strength: λ or γ, in the rule's own convention.
        progress: whether to draw a progress bar when stderr is a terminal.

    Returns:
        A `Model`. Its `found` has `estimated_error`, `member_errors` `(M,)` and `ambiguity`.
    """
    task = Task.of("unlabelled_error", key, recipe, x, y, progress)
    strength = check_one_strength(strength)
    if task.loss.divergence is None:
        raise ValueError("unlabelled_error needs a loss that is a Bregman divergence: no other's error splits so")
    unlabelled = task.check_unlabelled("unlabelled", unlabelled)
    warn_past_joint_bound(recipe, strength)
    train, validation = task.split(held_out)
    model = task.train(task.fresh(), task.data(train), strength)
    errors = member_losses(model, validation)
    spread = float(np.mean(ambiguity(member_outputs(model, unlabelled), loss=model.loss)))
    found = {"estimated_error": float(errors.mean()) - spread, "member_errors": errors, "ambiguity": spread}
    return replace(model, found=found)


@jax.jit
def _minimise_on_simplex(linear: Array, quadratic: Array) -> Array:
    """The shares w that minimise w·linear + wᵀ·quadratic·w, by accelerated projected descent with restarts."""
    step = 0.5 / jnp.maximum(jnp.trace(quadratic), 1e-9 * jnp.ptp(linear) + 1e-300)

    def iterate(_: Array, carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        weights, ahead, age = carry
        moved = optax.projections.projection_simplex(ahead - step * (linear - linear.min() + 2 * quadratic @ ahead))
        age = jnp.where((ahead - moved) @ (moved - weights) > 0, 0, age + 1)
        return moved, moved + age / (age + 3) * (moved - weights), age

    uniform = jnp.full_like(linear, 1 / len(linear))
    return jax.lax.fori_loop(0, ITERATIONS, iterate, (uniform, uniform, jnp.zeros(())))[0]


def solve_weights(member_errors: np.ndarray, f: np.ndarray) -> np.ndarray:
    """The weights that minimise Σwᵢ·errorᵢ less the weighted ambiguity of the outputs `f`."""
    f = np.asarray(f, float).reshape(len(f), -1)
    f = f - f.mean(0)
    products = f @ f.T / f.shape[1]
    with in_float64():
        weights = np.asarray(_minimise_on_simplex(member_errors - np.diag(products), products))
    return weights / weights.sum()


def optimal_weights(
    key: Array,
    recipe: Recipe,
    x: Any,
    y: Any,
    *,
    unlabelled: Any,
    held_out: float = 0.25,
    strength: float = 0.0,
    progress: bool = True,
) -> Model:
    r"""Train, and give the members the combination weights with the least estimated error.

    $$\min_w \sum_i w_i E_i - \sum_i w_i A_i(w)$$

    Eᵢ is member i's held-out error, and Aᵢ its ambiguity on the unlabelled rows, as in `unlabelled_error`. The method
    is Krogh and Vedelsby's; see [Brown & Wyatt 2003](https://doi.org/10.1007/3-540-44938-8_27), section 5.

    The weights are found by projected gradient descent on the simplex.

    Args:
        key: a JAX key, which fixes the held-out rows, the initial weights and the row order.
        recipe: what to train and how. The loss must be squared.
        x: labelled features, rows first.
        y: their targets.
        unlabelled: further features, rows first.
        held_out: the fraction of the labelled rows that measures the members' errors, and is not trained on.
        strength: λ or γ, in the rule's own convention.
        progress: whether to draw a progress bar when stderr is a terminal.

    Returns:
        A `Model` with `weights`, in which a member that does not help has exactly 0. Its `found` has
        `estimated_error`, `member_errors` and `ambiguity`, under those weights.
    """
    Task.of("optimal_weights", key, recipe, x, y, progress).require_squared_loss()
    model = unlabelled_error(
        key, recipe, x, y, unlabelled=unlabelled, held_out=held_out, strength=strength, progress=progress
    )
    errors = model.found["member_errors"]
    f = member_outputs(model, unlabelled)
    weights = solve_weights(errors, np.asarray(f))
    spread = float(np.mean(ambiguity(f, weights=weights)))
    found = model.found | {"estimated_error": float(weights @ errors) - spread, "ambiguity": spread}
    return replace(model, weights=jnp.asarray(weights, f.dtype), found=found)
