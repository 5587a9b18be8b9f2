"""0-1 loss, for decompositions only. Outputs are integer labels, and their centroid is the plurality vote."""

import jax.numpy as jnp
from jax import Array

from ncjax.theory.arrays import as_float
from ncjax.theory.combiners import VOTE
from ncjax.theory.losses.base import Loss


def _wrong(f: Array, d: Array) -> Array:
    return as_float(f != d)


class ZeroOne(Loss):
    """A loss on the labels that the members choose."""

    _outputs_are = "labels"
    _is_likelihood = False

    def _check_outputs(self, f: Array) -> Array:
        if jnp.issubdtype(f.dtype, jnp.floating):
            raise ValueError(f"loss='zero_one' needs f to hold integer labels; got dtype {f.dtype}")
        return f

    def _disagreement(self, centre: Array, member: Array, d: Array | None) -> Array:
        """Whether a member differs from the vote; or, given targets, what that does to the error, of either sign."""
        return _wrong(member, centre) if d is None else _wrong(member, d) - _wrong(centre, d)


ZERO_ONE = ZeroOne(_wrong, centroid=VOTE)
