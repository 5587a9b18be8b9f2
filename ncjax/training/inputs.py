"""Checks on users' arrays. Values are checked where they are concrete, shapes always."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ncjax.members.mlp import MLP
from ncjax.members.protocol import Member
from ncjax.theory.arrays import is_traced, record
from ncjax.theory.losses import POISSON, SQUARED, resolve_loss
from ncjax.training.recipe import Recipe


@record
class Rows:
    """Rows of data. Those past `count` are padding, which gives differently sized sets one compiled shape."""

    x: Any
    y: Any
    weight: Any  # (rows,), or (rows, members) where members see different samples
    count: Any


def root_key(key: Any) -> Array:
    """Any kind of JAX key as two plain words, which NumPy and checkpoints can hold."""
    dtype, shape = getattr(key, "dtype", None), np.shape(key)
    typed = dtype is not None and jax.dtypes.issubdtype(dtype, jax.dtypes.prng_key)
    if not (typed and shape == ()) and not (dtype == np.uint32 and shape == (2,)):
        raise TypeError(f"key must be one JAX key, such as jax.random.key(0); got {key!r}")
    return (jax.random.key_data(key) if typed else jnp.asarray(key))[-2:]


def typed_key(words: Array) -> Array:
    return jax.random.wrap_key_data(words, impl="threefry2x32")


def derive_key(words: Array, *path: Any) -> Array:
    key = typed_key(words)
    for part in path:
        key = jax.random.fold_in(key, part)
    return jax.random.key_data(key)


def host_seed(words: Array, *path: int) -> np.random.Generator:
    return np.random.default_rng([*np.asarray(words).tolist(), *path])


def check_finite(name: str, values: np.ndarray, row_numbers: Any = None, *, allow_nan: bool = False) -> None:
    """Name the first bad cell. `row_numbers` maps these rows back to the user's."""
    bad = np.isinf(values) if allow_nan else ~np.isfinite(values)
    if bad.any():
        row, *rest = (int(i) for i in np.unravel_index(np.argmax(bad), bad.shape))
        what = "NaN" if np.isnan(values[row, *rest]) else f"infinity, or a value too large for {values.dtype},"
        column = f", column {rest[0] if len(rest) == 1 else tuple(rest)}" if rest else ""
        row = row if row_numbers is None else row_numbers[row]
        raise ValueError(f"{name} holds {what} at row {row}{column} (counting from 0)")


def as_numbers(name: str, values: Any, row_numbers: Any = None, *, keep_integers: bool = False) -> Any:
    """A finite array in JAX's float type, with rows first."""
    if is_traced(values):
        values = jnp.asarray(values)
        return values if keep_integers or jnp.issubdtype(values.dtype, jnp.floating) else values.astype(float)
    if hasattr(values, "toarray"):
        raise TypeError(f"{name} must be dense; got a sparse {type(values).__name__}. Call .toarray()")
    try:
        array = np.asarray(values)
        if array.dtype.kind == "O" and array.ndim:
            array = values.to_numpy(float, na_value=np.nan) if hasattr(values, "to_numpy") else array.astype(float)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be an array of numbers ({error})") from None
    if array.dtype.kind not in "biuf" or array.ndim == 0 or array.size == 0:
        raise ValueError(f"{name} must be a non-empty array of numbers; got {array.dtype} with shape {array.shape}")
    if keep_integers and array.dtype.kind != "f" and np.abs(array).max() < 2**31:
        return array.astype(np.int32)
    dtype = np.float32 if array.dtype == np.float32 else jax.dtypes.canonicalize_dtype(float)
    with np.errstate(over="ignore"):
        array = array.astype(dtype, copy=False)
    check_finite(name, array, row_numbers)
    return array


def check_features(member: Member, x: Any, row_numbers: Any = None, name: str = "x") -> Any:
    # A flax network may embed integers.
    x = as_numbers(name, x, row_numbers, keep_integers=not isinstance(member, MLP))
    if x.ndim < 2:
        raise ValueError(f"{name} must have shape (rows, features); got {x.shape}. For one feature use x[:, None]")
    return x


def check_targets(recipe: Recipe, y: Any, row_numbers: Any = None, name: str = "y") -> Any:
    loss = resolve_loss(recipe.loss)
    y = as_numbers(name, y, row_numbers, keep_integers=loss.labels)
    if y.ndim > 2 - loss.labels:
        shapes = "(rows,), a class label a row" if loss.labels else "(rows,) or (rows, outputs)"
        raise ValueError(f"{name} must have shape {shapes}; got {y.shape}")
    if is_traced(y):
        return y
    if loss.labels:
        limit = recipe.n_outputs or 2**31
        _refuse(name, y, (y < 0) | (y >= limit) | (y % 1 != 0), "class labels from 0 to classes − 1", row_numbers)
        return y.astype(np.int32)
    if loss == POISSON:
        _refuse(name, y, y < 0, "counts of at least 0 for Poisson loss", row_numbers)
    if loss == SQUARED and isinstance(recipe.member, MLP) and recipe.member.output != "linear":
        low = 0 if recipe.member.output == "sigmoid" else -1
        _refuse(name, y, (y < low) | (y > 1), f"values in [{low}, 1] for a {recipe.member.output} output", row_numbers)
    return y


def _refuse(name: str, values: np.ndarray, bad: np.ndarray, expected: str, row_numbers: Any = None) -> None:
    if bad.any():
        row = np.argwhere(bad)[0, 0]
        where = row if row_numbers is None else row_numbers[row]
        raise ValueError(f"{name} must hold {expected}; got {values[row]} at row {where}")


def check_weights(sample_weight: Any, n_rows: int, row_numbers: Any = None) -> Any:
    if sample_weight is None:
        return np.ones(n_rows, np.float32)
    weight = as_numbers("sample_weight", sample_weight, row_numbers)
    if weight.shape != (n_rows,):
        raise ValueError(f"sample_weight must have shape ({n_rows},), one weight a row; got {weight.shape}")
    if not is_traced(weight):
        _refuse("sample_weight", weight, weight < 0, "no negative weight", row_numbers)
    return weight


def check_rows(
    recipe: Recipe, x: Any, y: Any, sample_weight: Any = None, *, row_numbers: Any = None, prefix: str = ""
) -> Rows:
    x = check_features(recipe.member, x, row_numbers, f"{prefix}x")
    y = check_targets(recipe, y, row_numbers, f"{prefix}y")
    if len(x) != len(y):
        raise ValueError(f"{prefix}x and y must have the same number of rows; got shapes {x.shape} and {y.shape}")
    return Rows(x=x, y=y, weight=check_weights(sample_weight, len(x), row_numbers), count=np.int32(len(x)))


def with_unit_mean_weight(rows: Rows) -> Rows:
    """Weights say how much rows matter to one another; they do not change the learning rate."""
    if not is_traced(rows.weight) and not rows.weight.any():
        raise ValueError("sample_weight is zero for every row of a training, validation or test set")
    return dataclasses.replace(rows, weight=rows.weight / rows.weight.mean())


def check_validation(recipe: Recipe, validation: Any, train: Rows) -> Rows | None:
    if validation is None:
        if recipe.patience is not None:
            raise ValueError("patience needs rows to stop on: pass validation=(x, y)")
        return None
    if not isinstance(validation, tuple | list) or len(validation) not in (2, 3):
        raise TypeError("validation must be (x, y) or (x, y, sample_weight)")
    rows = check_rows(recipe, *validation, prefix="validation ")
    if rows.x.shape[1:] != train.x.shape[1:] or rows.y.shape[1:] != train.y.shape[1:]:
        raise ValueError(
            f"validation rows must be shaped like the training rows, x {train.x.shape} and y {train.y.shape}; "
            f"got {rows.x.shape} and {rows.y.shape}"
        )
    return with_unit_mean_weight(rows)


def with_outputs(recipe: Recipe, *targets: Any) -> Recipe:
    """The recipe with `n_outputs` filled in from checked targets."""
    if not resolve_loss(recipe.loss).labels:
        n_outputs = targets[0].shape[1] if targets[0].ndim == 2 else 1
        if recipe.n_outputs not in (None, n_outputs):
            raise ValueError(f"the recipe has n_outputs={recipe.n_outputs}, but y has shape {targets[0].shape}")
    elif recipe.n_outputs is not None:
        return recipe
    elif is_traced(targets):
        raise ValueError("class labels cannot be counted under jit or vmap: give Recipe(n_outputs=...)")
    else:
        n_outputs = max(2, *(int(y.max()) + 1 for y in targets))
    return dataclasses.replace(recipe, n_outputs=n_outputs)


def check_one_strength(strength: Any) -> Any:
    if np.ndim(strength):
        raise ValueError(f"strength must be one number (sweep takes several); got shape {np.shape(strength)}")
    if is_traced(strength):
        return strength
    if np.asarray(strength).dtype.kind not in "iuf" or not np.isfinite(strength):
        raise ValueError(f"strength must be a finite number; got {strength!r}")
    return float(strength)


def pad_rows(rows: Rows, capacity: int) -> Rows:
    def pad(array: np.ndarray) -> np.ndarray:
        return np.pad(array, [(0, capacity - len(array))] + [(0, 0)] * (array.ndim - 1))

    return Rows(x=pad(rows.x), y=pad(rows.y), weight=pad(rows.weight), count=rows.count)


def take_rows(rows: Rows, index: Any) -> Rows:
    x = rows.x[index]
    return Rows(x=x, y=rows.y[index], weight=rows.weight[index], count=np.int32(len(x)))
