"""Absolute loss. Outputs are values, and their centroid is the median."""

import jax.numpy as jnp
from jax import Array

from ncjax.theory.arrays import libraries
from ncjax.theory.combiners import MEDIAN, average
from ncjax.theory.losses.squared import OnValues


def _absolute(f: Array, d: Array) -> Array:
    return abs(f - d)


def _sign(f: Array, d: Array) -> Array:
    xp, _ = libraries(f, d)
    return xp.sign(f - d)


def good_and_bad(f: Array, weights: Array | None, output: Array, d: Array) -> tuple[Array, Array]:
    """How far members lie outside the interval from `output` to `d`, and how far into it."""
    clipped = jnp.clip(f, jnp.minimum(output, d)[None], jnp.maximum(output, d)[None])
    return average(jnp.abs(f - clipped), weights), average(jnp.abs(clipped - output[None]), weights)


class Absolute(OnValues):
    """It is no Bregman divergence, so it has its own disagreement and remainder."""

    def _disagreement(self, centre: Array, member: Array, d: Array | None) -> Array:
        return _absolute(member, centre)

    def _remainder(self, f: Array, weights: Array | None, output: Array, centroid: Array, d: Array) -> Array:
        """The ambiguity counts bad diversity as a gain, where it is a cost."""
        return 2 * good_and_bad(f, weights, output, d)[1]


ABSOLUTE = Absolute(_absolute, _sign, centroid=MEDIAN)
