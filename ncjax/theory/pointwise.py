"""The host side of a decomposition: checks that need values, and chunks for arrays too big to copy."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from ncjax.runtime.machine import release_pages
from ncjax.theory.arrays import as_array, as_float, compiled, is_traced
from ncjax.theory.losses import Loss, resolve_loss
from ncjax.theory.targets import refusing_invalid_targets

P = ParamSpec("P")
T = TypeVar("T")

CHUNK_VALUES = 2**22


def check_weights(weights: ArrayLike | None, shape: tuple[int, ...]) -> Array | None:
    """Combination weights for outputs of this shape: one a member, or one a member and point."""
    if weights is None:
        return None
    if np.shape(weights) not in (shape[:1], shape[:2]):
        raise ValueError(f"f has shape {shape}, so weights must have shape {shape[:1]}; got {np.shape(weights)}")
    refuse_unless_shares(weights)
    return as_float(weights)


def refuse_unless_shares(weights: Any) -> None:
    """Refuse combination weights that are negative or do not sum to 1. Under jit they have no values to check."""
    if weights is not None and not is_traced(weights):
        weights = np.atleast_1d(weights)
        if not ((weights >= 0).all() and np.allclose(weights.sum(0), 1, rtol=0, atol=1e-5)):
            raise ValueError(f"weights must be non-negative and sum to 1 over the members; got {weights}")


def _explain_non_finite(f: np.ndarray, d: np.ndarray, loss: Loss) -> str:
    for name, bad in (("f", np.isnan(f) | (f == np.inf)), ("d", ~np.isfinite(d))):
        if bad.any():
            return f"{name} holds NaN or infinity at index {tuple(np.argwhere(bad)[0].tolist())}"
    return loss._not_finite


def pointwise(point_axis: int) -> Callable[[Callable[P, T]], Callable[P, T]]:
    """Compile a decomposition whose points start at `point_axis` of `f`.

    Outside the caller's jit it also refuses bad values, and reads a memory-mapped `f` chunk by chunk.
    """

    def decorate(function: Callable[P, T]) -> Callable[P, T]:
        signature = inspect.signature(function)
        jitted: Callable[..., T] = refusing_invalid_targets(compiled(function))

        def in_chunks(arguments: dict[str, Any]) -> T:
            f = arguments["f"]
            jax.eval_shape(lambda a: jitted(**arguments | a), {k: arguments[k] for k in arguments.keys() & {"f", "d"}})
            size = max(1, CHUNK_VALUES * f.shape[point_axis] // f.size)
            parts = []
            for start in range(0, f.shape[point_axis], size):
                points = slice(start, start + size)
                chunk = {"f": np.array(f[(slice(None),) * point_axis + (points,)])}
                release_pages(f)
                if "d" in arguments:
                    chunk["d"] = arguments["d"][points]
                if np.ndim(arguments.get("weights", 0)) > 1:
                    chunk["weights"] = arguments["weights"][:, points]
                parts.append(jax.block_until_ready(jitted(**arguments | chunk)))
            return jax.tree.map(lambda *leaves: jnp.asarray(np.concatenate(leaves)), *parts)

        @functools.wraps(function)
        def wrapper(*args: P.args, **kwargs: P.kwargs) -> T:
            arguments = {k: as_array(v) for k, v in signature.bind(*args, **kwargs).arguments.items()}
            f = arguments["f"]
            d = arguments.get("d", 0)
            loss = resolve_loss(arguments.get("loss", "squared"))
            refuse_unless_shares(arguments.get("weights"))
            mapped = isinstance(f, np.memmap) and f.ndim > point_axis and f.size > CHUNK_VALUES
            result = in_chunks(arguments) if mapped else jitted(**arguments)
            if not is_traced(result) and not all(np.isfinite(term).all() for term in jax.tree.leaves(result)):
                raise ValueError(_explain_non_finite(np.asarray(f), np.asarray(d), loss))
            return result

        return wrapper

    return decorate
