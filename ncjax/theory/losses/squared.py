"""Squared loss, the papers' own. Outputs are values."""

from typing import Any

import jax.numpy as jnp
from jax import Array
from typing_extensions import override

from ncjax.theory.arrays import is_traced
from ncjax.theory.losses.base import Loss, variance_split


def _squared(f: Array, d: Array) -> Array:
    return (f - d) ** 2


def _residual(f: Array, d: Array) -> Array:
    return f - d


class OnValues(Loss):
    """A loss on the targets' own scale. Targets that are all 0 or 1, or one-hot, also stand for classes."""

    _outputs_are = "values"
    _is_likelihood = False

    @override
    def classes(self, d: Any) -> Any:
        one_output = d.size == len(d)
        if not is_traced(d) and not (((d == 0) | (d == 1)).all() and (one_output or (d.sum(1) == 1).all())):
            return None
        return d.ravel().astype(int) if one_output else d.argmax(1)

    @override
    def decide(self, f: Array) -> Array:
        return f > 0.5 if f.size == len(f) else f.argmax(-1)

    def _uncertainty(self, f: Array, weights: Array | None) -> tuple[Array, Array, Array]:
        return variance_split(f, jnp.zeros_like(f), weights)


SQUARED = OnValues(_squared, _residual, gradient_scale=0.5, divergence=_squared)
