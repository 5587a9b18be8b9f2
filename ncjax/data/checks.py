"""Checks on users' arrays. Values are checked where they are concrete, shapes always."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ncjax.data.inputs import arrays_of, is_tree, map_arrays, shapes_of
from ncjax.networks.protocol import Inputs, Network, code_columns, takes_integers
from ncjax.theory.arrays import as_float, check_finite, is_traced, refuse


def as_numbers(
    name: str, values: Any, row_numbers: Any = None, *, keep_integers: bool = False, allow_nan: bool = False
) -> Any:
    """A finite array in JAX's float type, with rows first."""
    if is_traced(values):
        values = jnp.asarray(values)
        return values if keep_integers and not jnp.issubdtype(values.dtype, jnp.floating) else as_float(values)
    if hasattr(values, "toarray"):
        raise TypeError(f"{name} must be dense; got a sparse {type(values).__name__}. Call .toarray()")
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


def check_features(
    network: Network, x: Any, row_numbers: Any = None, name: str = "x", *, as_tree: bool | None = None
) -> Inputs:
    def check(array: Any) -> Any:
        if getattr(array, "dtype", None) == np.uint8 and array.ndim and array.size:  # widened a batch at a time
            return array if is_traced(array) else np.asarray(array)
        allow_nan = getattr(network, "_takes_missing", False)
        return as_numbers(name, array, row_numbers, keep_integers=takes_integers(network), allow_nan=allow_nan)

    if is_tree(x) if as_tree is None else as_tree:
        x = map_arrays(check, x)
        if len({array.shape[0] for array in arrays_of(x)}) != 1:
            raise ValueError(f"{name} must hold arrays with the same number of rows; got shapes {shapes_of(x)}")
    elif (x := check(x)).ndim < 2:
        raise ValueError(f"{name} must have shape (rows, features); got {x.shape}. For one feature use x[:, None]")
    elif not is_traced(x):
        for column in (own for own in code_columns(network) if own < x.shape[1]):  # a network refuses too few itself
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
