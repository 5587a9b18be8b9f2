"""Rows without labels, on which a recipe's `disagreement` acts: their checks, and which of them each step takes."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from ncjax.data.checks import check_column_order, check_features, column_names
from ncjax.data.inputs import count_rows, row_shape, shapes_of
from ncjax.data.rows import Rows, TrainingData
from ncjax.data.shuffle import shuffled
from ncjax.networks.protocol import Inputs
from ncjax.runtime.sizes import ceil_div
from ncjax.training.model import network_of
from ncjax.training.recipe import Recipe, batch_rows


def refuse_disagreement(recipe: Recipe) -> None:
    """Refuse a recipe that needs unlabelled rows, where there are none."""
    if recipe.disagreement:
        raise ValueError(
            f"disagreement={recipe.disagreement:g} acts on unlabelled rows, and there are none. "
            "Only fit, train and step take them, as unlabelled=x"
        )


def check_unlabelled(recipe: Recipe, unlabelled: Any, train: Rows) -> Inputs | None:
    """A user's unlabelled features, if the recipe has a use for them and they are like the training rows'."""
    if unlabelled is None:
        return refuse_disagreement(recipe)
    if recipe.disagreement is None:
        raise ValueError(
            "unlabelled rows need Recipe(disagreement=): above 0 the members differ on them, and below 0 they agree"
        )
    x = check_features(network_of(recipe), unlabelled, name="unlabelled", as_tree=not hasattr(train.x, "shape"))
    if row_shape(x) != row_shape(train.x):
        raise ValueError(f"unlabelled must have rows like those of x, {shapes_of(train.x)}; got {shapes_of(x)}")
    check_column_order(train.columns, column_names(unlabelled), "unlabelled")
    return x


def unlabelled_batch(recipe: Recipe, data: TrainingData, steps: Array) -> Inputs | None:
    """The unlabelled rows of the step with this count, which is all that a resumed run needs to find its place.

    They go round in passes of their own, each in a new order. A pass's first rows also fill its last batch.
    """
    if data.unlabelled is None:
        return None
    n_rows = count_rows(data.unlabelled)
    size = batch_rows(recipe, n_rows)
    passes, batch = jnp.divmod(steps, ceil_div(n_rows, size))
    order = (batch * size + jnp.arange(size, dtype=steps.dtype)) % n_rows
    if recipe.shuffle and n_rows > size:
        order = shuffled(order, jnp.asarray(n_rows), data.order_key, passes)
    return jax.tree.map(lambda array: jnp.asarray(array)[order], data.unlabelled)
