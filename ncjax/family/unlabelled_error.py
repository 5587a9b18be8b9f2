"""Generalisation error estimated with unlabelled rows (Krogh & Vedelsby 1995)."""

from dataclasses import replace
from typing import Any

import numpy as np
from jax import Array

from ncjax.engines.predict import member_outputs
from ncjax.family.task import Task, member_losses
from ncjax.theory.decompositions import ambiguity
from ncjax.training.inputs import check_one_strength
from ncjax.training.model import Model
from ncjax.training.recipe import Recipe, warn_past_joint_bound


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
    task, strength = Task.of("unlabelled_error", key, recipe, x, y, progress), check_one_strength(strength)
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
