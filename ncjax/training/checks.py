"""The door: users' arrays in, and checked `Rows` out, which everything behind it trusts.

Values are checked where they are concrete, and shapes always.
"""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ncjax.networks.mlp import MLP
from ncjax.networks.protocol import Inputs, Network, code_columns, output_range, takes_integers, takes_missing
from ncjax.networks.tabular import TabularMLP
from ncjax.runtime.keys import Key
from ncjax.theory.arrays import as_float, check_finite, is_traced, refuse
from ncjax.theory.losses import differentiable, resolve_loss
from ncjax.theory.named_rules import require_own_rows
from ncjax.theory.targets import as_row_targets, count_outputs
from ncjax.training.ensemble import network_of
from ncjax.training.features import arrays_of, count_rows, is_tree, map_arrays, row_shape, shapes_of
from ncjax.training.measures import check_metrics
from ncjax.training.recipe import Recipe, needs_validation
from ncjax.training.rows import Rows, TrainingData, with_unit_mean_weight


def require_dense(name: str, values: Any) -> None:
    """Refuse a sparse matrix, which NumPy would take for one object."""
    if hasattr(values, "toarray"):
        raise TypeError(f"{name} must be dense; got a sparse {type(values).__name__}. Call .toarray()")


def as_numbers(
    name: str, values: Any, row_numbers: Any = None, *, keep_integers: bool = False, allow_nan: bool = False
) -> Any:
    """A finite array in JAX's float type, with rows first."""
    if is_traced(values):
        values = jnp.asarray(values)
        return values if keep_integers and not jnp.issubdtype(values.dtype, jnp.floating) else as_float(values)
    require_dense(name, values)
    try:
        array = np.asarray(values)
        if array.dtype.kind == "O" and array.ndim:
            array = values.to_numpy(float, na_value=np.nan) if hasattr(values, "to_numpy") else array.astype(float)
        if jnp.issubdtype(array.dtype, jnp.floating) and array.dtype.itemsize < 4:  # such as bfloat16
            array = array.astype(np.float32)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be an array of numbers ({error})") from None
    if array.dtype.kind not in "biuf" or array.ndim == 0 or array.size == 0:
        raise ValueError(f"{name} must be a non-empty array of numbers; got {array.dtype} with shape {array.shape}")
    if keep_integers and array.dtype.kind != "f" and np.max(np.abs(array)) < 2**31:
        return array.astype(np.int32)
    dtype = np.float32 if array.dtype == np.float32 else jax.dtypes.canonicalize_dtype(float)
    with np.errstate(over="ignore"):
        array = array.astype(dtype, copy=False)
    check_finite(name, array, row_numbers, allow_nan=allow_nan)
    return array


def _check_array(network: Network, array: Any, row_numbers: Any, name: str) -> Any:
    if getattr(array, "dtype", None) == np.uint8 and array.ndim and array.size:  # it is widened a batch at a time
        return array if is_traced(array) else np.asarray(array)
    return as_numbers(name, array, row_numbers, keep_integers=takes_integers(network), allow_nan=takes_missing(network))


def check_features(
    network: Network, x: Any, row_numbers: Any = None, name: str = "x", *, as_tree: bool | None = None
) -> Inputs:
    """A user's features as arrays that this network takes. `row_numbers` map these rows back to the user's."""
    if as_tree is None:
        as_tree = is_tree(x)
    if as_tree:
        x = map_arrays(lambda array: _check_array(network, array, row_numbers, name), x)
        if len({array.shape[0] for array in arrays_of(x)}) != 1:
            raise ValueError(f"{name} must hold arrays with the same number of rows; got shapes {shapes_of(x)}")
        return x
    x = _check_array(network, x, row_numbers, name)
    if x.ndim < 2:
        raise ValueError(f"{name} must have shape (rows, features); got {x.shape}. For one feature use x[:, None]")
    if not is_traced(x):
        for column in code_columns(network):
            if column < x.shape[1]:  # a network itself refuses too few columns
                codes = x[:, column]
                refuse(f"{name}'s column {column}", codes, codes != codes.round(), "whole category codes", row_numbers)
    return x


def column_names(x: Any) -> tuple[str, ...] | None:
    """The names of a pandas, polars or Arrow table's columns, if they are text."""
    names = tuple(getattr(x, "column_names" if hasattr(x, "num_columns") else "columns", ()))
    return names if names and all(isinstance(name, str) for name in names) else None


def check_column_order(known: tuple[str, ...] | None, given: tuple[str, ...] | None, name: str = "x") -> None:
    """Refuse a table in which a column of the training rows has moved, since a network reads them by position."""
    if not known or not given or given == known:
        return
    for position, column in enumerate(given):
        if column in known and known[position : position + 1] != (column,):
            raise ValueError(
                f"{name} has {column!r} as its column {position}, and in training that was column "
                f"{known.index(column)}: put the columns in the order {list(known)}"
            )


def check_weights(sample_weight: Any, n_rows: int, row_numbers: Any = None, n_members: int | None = None) -> Any:
    """A weight for each row or, only where `n_members` is given, for each row and member."""
    if sample_weight is None:
        return np.ones(n_rows, np.float32)
    weight = as_numbers("sample_weight", sample_weight, row_numbers)
    if weight.shape not in ((n_rows,), (n_rows, n_members)):
        by_member = f", or {(n_rows, n_members)}, one a row and member" if n_members else ""
        raise ValueError(f"sample_weight must have shape ({n_rows},), one weight a row{by_member}; got {weight.shape}")
    if not is_traced(weight):
        refuse("sample_weight", weight, weight < 0, "no negative weight", row_numbers)
    return weight


def check_targets(recipe: Recipe, y: Any, row_numbers: Any = None, name: str = "y") -> Any:
    """A user's targets as the recipe's loss takes them."""
    loss = resolve_loss(recipe.loss)
    reach = output_range(network_of(recipe))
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


def require_as_many_rows(x: Any, y: Any, prefix: str = "") -> None:
    """Refuse features and targets that differ in their number of rows."""
    if getattr(x, "ndim", 1) == 0 or count_rows(x) != len(y):
        raise ValueError(f"{prefix}x and y must have the same number of rows; got shapes {shapes_of(x)} and {y.shape}")


def as_indexable(x: Any, y: np.ndarray) -> Any:
    """Features whose values are checked later: a frame, an array or a pytree of those, with a row for each target."""

    def checked(part: Any) -> Any:
        require_dense("x", part)
        if not hasattr(part, "iloc"):
            part = np.asarray(part)
        require_as_many_rows(part, y)
        return part

    return map_arrays(checked, x) if is_tree(x, len(y)) and arrays_of(x) else checked(x)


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
    y = check_targets(recipe, y, row_numbers, f"{prefix}y")
    columns = column_names(x)
    if as_tree is None:
        as_tree = is_tree(x, len(y))
    x = check_features(network_of(recipe), x, row_numbers, f"{prefix}x", as_tree=as_tree)
    require_as_many_rows(x, y, prefix)
    weight = check_training_weights(recipe, sample_weight, len(y), row_numbers)
    position = None
    if recipe.resample is not None and row_numbers is not None:
        position = np.uint32(row_numbers[0] % 2**32) + np.arange(len(y), dtype=np.uint32)
    return Rows(x=x, y=y, weight=weight, position=position, count=np.int32(len(y)), columns=columns)


def _check_validation(recipe: Recipe, validation: Any, train: Rows) -> Rows | None:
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
    """The strength as one finite float, unless it is traced."""
    if np.ndim(strength):
        raise ValueError(f"strength must be one number (sweep takes several); got shape {np.shape(strength)}")
    if is_traced(strength):
        return strength
    if np.asarray(strength).dtype.kind not in "iuf" or not np.isfinite(strength):
        raise ValueError(f"strength must be a finite number; got {strength!r}")
    return float(strength)


def refuse_disagreement(recipe: Recipe) -> None:
    """Refuse a recipe that needs unlabelled rows, where there are none."""
    if recipe.disagreement:
        raise ValueError(
            f"disagreement={recipe.disagreement:g} acts on unlabelled rows, and there are none. "
            "Only fit, train and step take them, as unlabelled=x"
        )


def check_features_like(train: Rows, recipe: Recipe, x: Any, name: str) -> Inputs:
    """Further features, with no targets, whose rows must be like the training rows."""
    checked = check_features(network_of(recipe), x, name=name, as_tree=not hasattr(train.x, "shape"))
    if row_shape(checked) != row_shape(train.x):
        raise ValueError(f"{name} must have rows like those of x, {shapes_of(train.x)}; got {shapes_of(checked)}")
    check_column_order(train.columns, column_names(x), name)
    return checked


def check_unlabelled(recipe: Recipe, unlabelled: Any, train: Rows) -> Inputs | None:
    """A user's unlabelled features, if the recipe has a use for them and they are like the training rows'."""
    if unlabelled is None:
        refuse_disagreement(recipe)
        return None
    if recipe.disagreement is None:
        raise ValueError(
            "unlabelled rows need Recipe(disagreement=): above 0 the members differ on them, and below 0 they agree"
        )
    return check_features_like(train, recipe, unlabelled, "unlabelled")


def check_training_data(
    key: Key,
    recipe: Recipe,
    train: Rows,
    probe: Rows,
    *,
    targets: Any = None,
    validation: Any = None,
    unlabelled: Any = None,
    metrics: Any = None,
) -> tuple[Recipe, TrainingData]:
    """All that one run reads, from its checked rows and the rest as the user gave it; and the recipe for those.

    Where `train` is only the first slab, `targets` stand for those of all the rows.
    """
    held_out = _check_validation(recipe, validation, train)
    every_target = [train.y if targets is None else targets]
    if held_out is not None:
        every_target.append(held_out.y)
    recipe = with_outputs(recipe, *every_target)
    return recipe, TrainingData(
        train=train,
        probe=probe,
        validation=held_out,
        order_key=key,
        unlabelled=check_unlabelled(recipe, unlabelled, train),
        metrics=check_metrics(metrics),
    )
