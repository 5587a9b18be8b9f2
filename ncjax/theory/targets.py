"""Whether outputs and targets suit a loss and each other. Nothing broadcasts."""

import functools
import inspect
import math
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from ncjax.theory.arrays import as_array, check_members, is_traced, refuse
from ncjax.theory.losses import SQUARED, Loss, loss_name, resolve_loss

P = ParamSpec("P")
T = TypeVar("T")
Range = tuple[float, float]
UNBOUNDED: Range = (-math.inf, math.inf)


def has_labels(loss: Loss, d: Any) -> bool:
    """Whether these targets are integer class labels."""
    return loss.labels and not jnp.issubdtype(d.dtype, jnp.floating)


def check_outputs(f: ArrayLike, loss: Loss) -> Array:
    """Outputs `(M, ...)` as this loss takes them."""
    return loss._check_outputs(check_members(f))


def check_pair(f: ArrayLike, d: ArrayLike, loss: Loss = SQUARED) -> tuple[Array, Array]:
    """Outputs `(M, ...)`, and targets of exactly the shape that they imply."""
    f = check_outputs(f, loss)
    d = jnp.asarray(d)
    expected = loss.output_shape(d, f.shape[-1])
    if f.shape[1:] != expected:
        hint = ". Class labels are integers, and soft ones floats" if loss.labels else ""
        raise ValueError(
            f"f has shape {f.shape}, with the members first, but for d of shape {d.shape} and dtype {d.dtype} "
            f"each member must give {expected}{hint}"
        )
    return f, in_type_of(f, d, loss)


def in_type_of(f: Array, d: Array, loss: Loss) -> Array:
    """Targets in the float type of the outputs, unless either are labels."""
    return d if has_labels(loss, d) or not jnp.issubdtype(f.dtype, jnp.floating) else d.astype(f.dtype)


def count_leading_axes(f: Any, d: Any, loss: Loss) -> int:
    """How many axes `f` has before one member's outputs: 1 for members, 2 for trials and members."""
    return f.ndim - len(loss.output_shape(d, 0))


def refuse_invalid(loss: Loss, d: Any, n_classes: int | None, name: str = "d", row_numbers: Any = None) -> None:
    """Refuse targets that the loss cannot score. Under jit they have no values to check."""
    if is_traced(d):
        return
    invalid = loss.invalid_targets(np.asarray(d), n_classes)
    if invalid:
        refuse(name, np.asarray(d), *invalid, row_numbers)


def refusing_invalid_targets(function: Callable[P, T]) -> Callable[P, T]:
    """A decorator that refuses bad targets and weights for a compiled `function(f, d, ..., loss=)`, which cannot."""
    signature = inspect.signature(function)

    @functools.wraps(function)
    def wrapper(*args: P.args, **kwargs: P.kwargs) -> T:
        result = function(*args, **kwargs)  # first, as it checks the shapes
        given = signature.bind(*args, **kwargs).arguments
        for name in ("d", "member_targets"):
            if given.get(name) is not None:
                n_classes = np.shape(as_array(given["f"]))[-1]
                refuse_invalid(resolve_loss(given.get("loss", "squared")), given[name], n_classes, name)
        if given.get("member_weights") is not None and not is_traced(given["member_weights"]):
            weights = np.asarray(given["member_weights"])
            refuse("member_weights", weights, ~np.isfinite(weights) | (weights < 0), "finite numbers of at least 0")
        return result

    return wrapper


def _are_soft_labels(loss: Loss, y: Any, n_outputs: int | None, sequences: bool) -> bool:
    """Whether the last axis of `y` is that of the classes. Integers there are one-hot, unless they cannot be."""
    if not loss._soft_labels or y.ndim < 2 or y.shape[-1] == 1:
        return False
    if not sequences or jnp.issubdtype(y.dtype, jnp.floating):
        return True
    return n_outputs in (None, y.shape[-1]) and (is_traced(y) or y.max() <= 1)


def has_sequence_axis(loss: Loss, y: Any) -> bool:
    """Whether each row of these checked targets is a sequence, or a grid, with a target at each position."""
    return y.ndim > (1 if has_labels(loss, y) else 2)


def row_classes(loss: Loss, y: Any) -> Any:
    """The class of each row of these checked targets; None if a row has no one class."""
    return None if has_sequence_axis(loss, y) else loss.classes(y)


def as_row_targets(
    loss: Loss,
    y: Any,
    n_outputs: int | None,
    reach: Range = UNBOUNDED,
    name: str = "y",
    row_numbers: Any = None,
    *,
    sequences: bool = False,
) -> Any:
    """A training set's targets, rows first, for a network whose outputs lie within `reach`, and may be `sequences`."""
    soft = _are_soft_labels(loss, y, n_outputs, sequences)
    is_column = loss.labels and y.shape[1:] == (1,)
    if y.ndim > (1 if loss.labels and not soft else 2) and (is_column or not sequences):
        shapes = "(rows,), a class label a row" if loss.labels else "(rows,) or (rows, outputs)"
        raise ValueError(f"{name} must have shape {shapes}; got {y.shape}")
    if soft:
        y = y if jnp.issubdtype(y.dtype, jnp.floating) else y.astype(np.float32)
    elif loss.labels:
        invalid = None if is_traced(y) else Loss.invalid_targets(loss, y, n_outputs)
        if invalid:  # before a cast can hide them
            refuse(name, y, *invalid, row_numbers)
        y = y.astype(np.int32)
    refuse_invalid(loss, y, n_outputs, name, row_numbers)
    if loss._outputs_are == "values" and reach != UNBOUNDED and not is_traced(y):
        expected = f"values in [{reach[0]:g}, {reach[1]:g}], as the network's outputs are"
        refuse(name, y, (y < reach[0]) | (y > reach[1]), expected, row_numbers)
    return y


def outputs_a_position(loss: Loss, output_shape: tuple[int, ...]) -> int:
    """A member's `n_outputs`: the size of a row's outputs of this shape, less any sequence axes."""
    axes = 1 if loss.labels else len(loss.output_shape(np.zeros((1, 1)), 0)) - 1
    return math.prod(output_shape[-axes:])


def count_outputs(loss: Loss, targets: list[Any], stated: int | None) -> int:
    """How many outputs a member needs for these sets of targets, at each row or position."""
    n_classes = stated
    if has_labels(loss, targets[0]) and stated is None:
        if is_traced(targets):
            raise ValueError("class labels cannot be counted under jit or vmap: give Recipe(n_outputs=...)")
        n_classes = max(2, *(int(y.max()) + 1 for y in targets))
    n_outputs = outputs_a_position(loss, loss.output_shape(targets[0], n_classes or 0)[1:])
    if stated not in (None, n_outputs):
        raise ValueError(f"the recipe has n_outputs={stated}, but y of shape {targets[0].shape} needs {n_outputs}")
    return n_outputs


def check_reach(loss: Loss, reach: Range) -> None:
    """Refuse a network with bounded outputs under a loss that needs unbounded ones, such as logits."""
    if reach != UNBOUNDED and loss._outputs_are not in (None, "values"):
        raise ValueError(f"loss={loss_name(loss)!r} takes {loss._outputs_are}, so the network needs output='linear'")
