"""The array conventions of the theory: members first, floats, and no silent broadcasting."""

import dataclasses
import functools
import inspect
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar, dataclass_transform

import jax
import jax.core
import jax.numpy as jnp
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


def as_float(array: ArrayLike) -> Array:
    array = jnp.asarray(array)
    return array if jnp.issubdtype(array.dtype, jnp.floating) else array.astype(float)


def check_members(f: ArrayLike) -> Array:
    f = jnp.asarray(f)
    if f.ndim == 0 or f.shape[0] == 0:
        raise ValueError(f"f must have shape (members, ...) with at least one member; got {f.shape}")
    return f


def check_pair(f: ArrayLike, d: ArrayLike, *, labels: bool = False) -> tuple[Array, Array]:
    """Outputs `(M, ...)` as floats, and targets of exactly the shape that they imply."""
    f, d = as_float(check_members(f)), jnp.asarray(d)
    if labels and f.ndim < 2:
        raise ValueError(f"f must have shape (members, ..., classes); got {f.shape}")
    expected = f.shape[1:-1] if labels else f.shape[1:]
    if d.shape != expected:
        axes = "members first, classes last" if labels else "members first"
        raise ValueError(f"f has shape {f.shape} ({axes}), so d must have shape {expected}; got {d.shape}")
    if labels and not jnp.issubdtype(d.dtype, jnp.integer):
        raise ValueError(f"d must hold integer class labels; got dtype {d.dtype}")
    return f, d if labels else d.astype(f.dtype)


def check_strength(strength: ArrayLike, f: Array) -> Array:
    strength = jnp.asarray(strength, f.dtype)
    if strength.ndim:
        raise ValueError(f"the strength must be one number (vmap over several); got shape {strength.shape}")
    return strength


def each_member(function: Callable[[Array, Array], Array], f: Array, shared: Array) -> Array:
    """`function(fᵢ, shared)` for every member."""
    return jax.vmap(function, in_axes=(0, None))(f, shared)


def sum_of_others(values: Array) -> Array:
    """Σⱼ≠ᵢ valuesⱼ for every member i."""
    return values.sum(0, keepdims=True) - values
