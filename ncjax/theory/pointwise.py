"""The host side of a decomposition: checks that need values, and chunks for arrays too big to copy."""

import functools
import inspect
import mmap
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from ncjax.theory.arrays import as_array, compiled, is_traced
from ncjax.theory.losses import CROSS_ENTROPY, POISSON

P = ParamSpec("P")
T = TypeVar("T")

CHUNK_VALUES = 2**22


def release_pages(array: Any) -> None:
    """Hand back the pages read from a memory-mapped file, so that resident memory stays flat."""
    # Not a copy-on-write map, whose changes live in those pages alone.
    if isinstance(array, np.memmap) and array.mode != "c" and hasattr(mmap, "MADV_DONTNEED"):
        mapping = getattr(array, "_mmap", None)
        if mapping is not None:
            mapping.madvise(mmap.MADV_DONTNEED)


def _check_weights(weights: Any) -> None:
    weights = np.atleast_1d(weights)
    if not ((weights >= 0).all() and np.allclose(weights.sum(0), 1, rtol=0, atol=1e-5)):
        raise ValueError(f"weights must be non-negative and sum to 1 over the members; got {weights}")


def _explain_non_finite(arguments: dict[str, Any]) -> str:
    f, d, loss = np.asarray(arguments["f"]), np.asarray(arguments.get("d", 0)), arguments.get("loss")
    for name, bad in (("f", np.isnan(f) | (f == np.inf)), ("d", ~np.isfinite(d))):
        if bad.any():
            return f"{name} holds NaN or infinity at index {tuple(np.argwhere(bad)[0].tolist())}"
    if loss in ("cross_entropy", CROSS_ENTROPY):
        if d.min() < 0 or d.max() >= f.shape[-1]:
            return f"labels must run from 0 to {f.shape[-1] - 1}; got {d.min()} to {d.max()}"
        return (
            "a probability of exactly 0 leaves no finite cross-entropy decomposition: "
            "use loss='squared' on the probabilities (Brier) or loss='zero_one'"
        )
    if loss in ("poisson", POISSON):
        return "Poisson loss needs counts of at least 0 and finite log-rates; otherwise use loss='squared'"
    return f"the terms are not finite: f is infinite or overflows {f.dtype}"


def pointwise(point_axis: int) -> Callable[[Callable[P, T]], Callable[P, T]]:
    """Compile a decomposition whose points start at `point_axis` of `f`.

    Outside the caller's jit it also refuses bad values, and reads a memory-mapped `f` chunk by chunk.
    """

    def decorate(function: Callable[P, T]) -> Callable[P, T]:
        signature = inspect.signature(function)
        jitted: Callable[..., T] = compiled(function)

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
            f, weights = arguments["f"], arguments.get("weights")
            if weights is not None and not is_traced(weights):
                _check_weights(weights)
            mapped = isinstance(f, np.memmap) and f.ndim > point_axis and f.size > CHUNK_VALUES
            result = in_chunks(arguments) if mapped else jitted(**arguments)
            if not is_traced(result) and not all(np.isfinite(term).all() for term in jax.tree.leaves(result)):
                raise ValueError(_explain_non_finite(arguments))
            return result

        return wrapper

    return decorate
