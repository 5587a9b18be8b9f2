"""Whether users' rows suit a recipe."""

import dataclasses
from typing import Any

import jax
import numpy as np

from ncjax.data.checks import as_numbers, check_column_order, check_features, check_weights, column_names
from ncjax.data.inputs import count_rows, is_tree, row_shape, shapes_of
from ncjax.data.rows import Rows, with_stand_ins, with_unit_mean_weight
from ncjax.networks.mlp import MLP
from ncjax.networks.protocol import output_range
from ncjax.networks.tabular import TabularMLP
from ncjax.theory.arrays import is_traced
from ncjax.theory.losses import differentiable, resolve_loss
from ncjax.theory.named_rules import require_own_rows
from ncjax.theory.targets import as_row_targets, count_outputs
from ncjax.training.model import State, network_of
from ncjax.training.recipe import Recipe, batch_rows, needs_validation


def check_targets(recipe: Recipe, y: Any, row_numbers: Any = None, name: str = "y") -> Any:
    loss, reach = resolve_loss(recipe.loss), output_range(network_of(recipe))
    y = as_numbers(name, y, row_numbers, keep_integers=loss.labels)
    is_flat = recipe.network is None and type(recipe.member) in (MLP, TabularMLP)
    return as_row_targets(loss, y, recipe.n_outputs, reach, name, row_numbers, sequences=not is_flat)


def check_training_weights(recipe: Recipe, sample_weight: Any, n_rows: int, row_numbers: Any = None) -> Any:
    """A weight for each row or, if the recipe can train so, for each row and member."""
    weight = check_weights(sample_weight, n_rows, row_numbers, int(recipe.n_members))
    if weight.ndim == 2:
        require_own_rows(
            "a sample_weight for each member", recipe.rule, differentiable(recipe.loss, recipe.combiner)[1]
        )
    return weight


def has_own_rows(recipe: Recipe, rows: Rows) -> bool:
    """Whether the members weigh these training rows differently."""
    return recipe.resample is not None or rows.weight.ndim == 2


def check_rows(
    recipe: Recipe,
    x: Any,
    y: Any,
    sample_weight: Any = None,
    *,
    row_numbers: Any = None,
    prefix: str = "",
    as_tree: bool | None = None,
) -> Rows:
    """A user's arrays as rows that suit the recipe. `prefix` names them, and a part has a range of `row_numbers`."""
    y, columns = check_targets(recipe, y, row_numbers, f"{prefix}y"), column_names(x)
    as_tree = is_tree(x, len(y)) if as_tree is None else as_tree
    x = check_features(network_of(recipe), x, row_numbers, f"{prefix}x", as_tree=as_tree)
    if count_rows(x) != len(y):
        raise ValueError(f"{prefix}x and y must have the same number of rows; got shapes {shapes_of(x)} and {y.shape}")
    weight, position = check_training_weights(recipe, sample_weight, len(y), row_numbers), None
    if recipe.resample is not None and row_numbers is not None:
        position = np.uint32(row_numbers[0] % 2**32) + np.arange(len(y), dtype=np.uint32)
    return Rows(x=x, y=y, weight=weight, position=position, count=np.int32(len(y)), columns=columns)


def for_training(recipe: Recipe, state: State, rows: Rows, probe: Rows) -> Rows:
    """The training rows, arranged so that neither padding nor a row without weight affects a network in this state."""
    buffers = jax.tree.leaves((state.member_state, state.shared_state))
    if any(jax.numpy.issubdtype(leaf.dtype, np.floating) for leaf in buffers):  # such as batch statistics
        tail = int(rows.count) % batch_rows(recipe, rows.capacity)  # which costs a second compiled step
        return dataclasses.replace(with_stand_ins(rows, probe), tail=tail)
    # The derivative by a weight of 0 needs that row's own values.
    return rows if is_traced(rows.weight) else with_stand_ins(rows, probe)


def check_validation(recipe: Recipe, validation: Any, train: Rows) -> Rows | None:
    if validation is None:
        if needs_validation(recipe):
            raise ValueError("patience and keep_best need rows to judge on: pass validation=(x, y)")
        return None
    if not isinstance(validation, tuple | list) or len(validation) not in (2, 3):
        raise TypeError("validation must be (x, y) or (x, y, sample_weight)")
    rows = check_rows(recipe, *validation, prefix="validation ", as_tree=not hasattr(train.x, "shape"))
    if row_shape(rows.x) != row_shape(train.x) or rows.y.shape[1:] != train.y.shape[1:]:
        raise ValueError(
            f"validation rows must be shaped like the training rows, x {shapes_of(train.x)} and y {train.y.shape}; "
            f"got {shapes_of(rows.x)} and {rows.y.shape}"
        )
    if rows.weight.ndim != 1:
        raise ValueError("validation rows score the whole ensemble, so their sample_weight must be one weight a row")
    check_column_order(train.columns, rows.columns, "validation x")
    return with_unit_mean_weight(rows)


def with_outputs(recipe: Recipe, *targets: Any) -> Recipe:
    """The recipe with `n_outputs` filled in from checked targets."""
    n_outputs = count_outputs(resolve_loss(recipe.loss), list(targets), recipe.n_outputs)
    return dataclasses.replace(recipe, n_outputs=n_outputs)


def check_one_strength(strength: Any) -> Any:
    if np.ndim(strength):
        raise ValueError(f"strength must be one number (sweep takes several); got shape {np.shape(strength)}")
    if is_traced(strength):
        return strength
    if np.asarray(strength).dtype.kind not in "iuf" or not np.isfinite(strength):
        raise ValueError(f"strength must be a finite number; got {strength!r}")
    return float(strength)
