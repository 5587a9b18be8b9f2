"""The array conventions of the theory: members first, floats, and no silent broadcasting."""

import dataclasses
import functools
import inspect
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar, dataclass_transform

import jax
import jax.core
import jax.numpy as jnp
import jax.scipy.special
import numpy as np
from jax import Array
from jax.typing import ArrayLike

P = ParamSpec("P")
T = TypeVar("T")

_STATIC = ("loss", "loss_fn", "combiner", "rule", "n_members")


@dataclass_transform(frozen_default=True, kw_only_default=True, eq_default=False)
def record(cls: type[T]) -> type[T]:
    """Make `cls` a frozen, keyword-only dataclass pytree."""
    return jax.tree_util.register_dataclass(dataclasses.dataclass(frozen=True, kw_only=True, eq=False)(cls))


def static(**options: Any) -> Any:
    """A field of a `record` that is part of its structure, not one of its arrays."""
    return dataclasses.field(metadata={"static": True}, **options)


def compiled(function: Callable[P, T]) -> Callable[P, T]:
    """`jax.jit` that keeps the signature, and takes lists and pandas objects as single arrays."""
    names = [name for name in inspect.signature(function).parameters if name in _STATIC]
    jitted = jax.jit(function, static_argnames=names)

    @functools.wraps(function)
    def wrapper(*args: P.args, **kwargs: P.kwargs) -> T:
        return jitted(*map(as_array, args), **{name: as_array(value) for name, value in kwargs.items()})

    return wrapper


def as_array(value: Any) -> Any:
    """Lists and pandas objects become arrays; anything else passes through."""
    if hasattr(value, "to_numpy"):
        return value.to_numpy()
    if isinstance(value, list | tuple):
        return jnp.asarray(value) if is_traced(value) else np.asarray(value)
    return value


def is_traced(*values: Any) -> bool:
    """Whether any value is abstract, so that only its shape can be checked."""
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(values))


def libraries(*arrays: Any) -> tuple[Any, Any]:
    """NumPy and SciPy's special functions if the arrays are all NumPy's; otherwise JAX's twins of the two.

    So one formula serves both training and code that scores arrays of ever new shapes, which JAX would compile for.
    The tensors of an export take NumPy's calls, and so count as its arrays.
    """
    if all(isinstance(array, np.ndarray | np.lib.mixins.NDArrayOperatorsMixin) for array in arrays):
        import scipy.special  # which takes a while, and training never needs

        return np, scipy.special
    return jnp, jax.scipy.special


def depends_on_argument(function: Callable[[Any], Any], like: Any) -> bool:
    """Whether the result may change with the argument. It traces the function, and computes nothing."""
    two = jax.tree.map(lambda leaf: jax.ShapeDtypeStruct((2, *leaf.shape), leaf.dtype), like)
    try:
        jax.eval_shape(jax.vmap(function, out_axes=None), two)
    except ValueError as error:
        if "out_axes" not in str(error):
            raise
        return True
    return False


def as_float(array: ArrayLike) -> Array:
    """The array as floats of at least 32 bits: in half precision a sum stalls, and a strength of 0.999 rounds to 1."""
    array = jnp.asarray(array)
    if not jnp.issubdtype(array.dtype, jnp.floating):
        return array.astype(float)
    return array if array.dtype.itemsize >= 4 else array.astype(jnp.float32)


def check_members(f: ArrayLike) -> Array:
    """`f` as an array, which must have at least one member on its first axis."""
    f = jnp.asarray(f)
    if f.ndim == 0 or f.shape[0] == 0:
        raise ValueError(f"f must have shape (members, ...) with at least one member; got {f.shape}")
    return f


def check_strength(strength: ArrayLike, f: Array) -> Array:
    """The strength as one number in the type of `f`."""
    strength = jnp.asarray(strength, f.dtype)
    if strength.ndim:
        raise ValueError(f"the strength must be one number (vmap over several); got shape {strength.shape}")
    return strength


def each_member(function: Callable[[Array, Array], Array], f: Array, shared: Array) -> Array:
    """The values of `function(fᵢ, shared)` for every member i."""
    return jax.vmap(function, in_axes=(0, None))(f, shared)


def sum_of_others(values: Array) -> Array:
    """Σⱼ≠ᵢ valuesⱼ for every member i."""
    return values.sum(0, keepdims=True) - values


def refuse(name: str, values: np.ndarray, bad: np.ndarray, expected: str, row_numbers: Any = None) -> None:
    """Raise an error that names the first `bad` row, if any. `row_numbers` maps these rows back to the user's."""
    if bad.any():
        row = np.argwhere(np.atleast_1d(bad))[0, 0]
        where = row if row_numbers is None else row_numbers[row]
        raise ValueError(f"{name} must hold {expected}; got {np.atleast_1d(values)[row]} at row {where}")


def check_finite(name: str, values: np.ndarray, row_numbers: Any = None, *, allow_nan: bool = False) -> None:
    """Raise an error that names the first cell that is not finite. `row_numbers` maps these rows back to the user's."""
    bad = np.isinf(values) if allow_nan else ~np.isfinite(values)
    if bad.any():
        row, *rest = (int(i) for i in np.unravel_index(np.argmax(bad), bad.shape))
        what = "NaN" if np.isnan(values[row, *rest]) else f"infinity, or a value too large for {values.dtype},"
        column = f", column {rest[0] if len(rest) == 1 else tuple(rest)}" if rest else ""
        row = row if row_numbers is None else row_numbers[row]
        raise ValueError(f"{name} holds {what} at row {row}{column} (counting from 0)")
