"""A random order of the rows that is computed position by position.

`jax.random.permutation` sorts, which on a CPU costs as much as a small ensemble's epoch, and needs
the row count at compile time. A Feistel network needs neither, and no memory for a whole epoch.
"""

import jax
import jax.numpy as jnp
from jax import Array

from ncjax.runtime.keys import Key, mix
from ncjax.runtime.varying import varying_with

ROUNDS = 6


def shuffled(positions: Array, count: Array, key: Key, *path: Array) -> Array:
    """The rows at `positions` of the permutation of `range(count)` that `key` and `path` select."""
    seed = mix(jnp.asarray(key[0])) ^ key[1]
    for part in path:
        seed = mix(seed) + part.astype(jnp.uint32)
    count = jnp.asarray(count, jnp.uint32)
    side = jnp.ceil(jnp.sqrt(count.astype(jnp.float32))).astype(jnp.uint32)
    side += (side * side < count).astype(jnp.uint32)

    def permute(index: Array) -> Array:
        """A bijection on a side × side grid."""

        def one_round(i: Array, halves: tuple[Array, Array]) -> tuple[Array, Array]:
            left, right = halves
            noise = mix(right + mix(mix(seed) + i.astype(jnp.uint32)))
            moved = left + (((noise >> 16) * side) >> 16)
            return right, jnp.where(moved >= side, moved - side, moved)

        left = index // side
        left, right = jax.lax.fori_loop(0, ROUNDS, one_round, (left, index - left * side))
        return left * side + right

    # The grid's few cells past the last row are permuted again until they land on one.
    rows, _ = jax.lax.while_loop(
        lambda carry: carry[1].any(),
        lambda carry: (rows := jnp.where(carry[1], permute(carry[0]), carry[0]), rows >= count),
        varying_with((positions.astype(jnp.uint32), jnp.ones(positions.shape, bool)), seed, count),
    )
    return rows.astype(jnp.int32)
