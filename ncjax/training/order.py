"""The order in which rows are trained on: a random one, which is computed position by position.

`jax.random.permutation` sorts, which on a CPU costs as much as a small ensemble's epoch, and needs
the row count at compile time. A Feistel network needs neither, and no memory for a whole epoch.
"""

import jax
import jax.numpy as jnp
from jax import Array

from ncjax.networks.protocol import Inputs
from ncjax.runtime.keys import Key, mix
from ncjax.runtime.sizes import ceil_div
from ncjax.runtime.varying import varying_with
from ncjax.training.features import count_rows
from ncjax.training.recipe import Recipe, batch_rows
from ncjax.training.rows import TrainingData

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

    def permute_pending(carry: tuple[Array, Array]) -> tuple[Array, Array]:
        rows, is_pending = carry
        rows = jnp.where(is_pending, permute(rows), rows)
        return rows, rows >= count

    # The grid's few cells past the last row are permuted again until they land on one.
    start = varying_with((positions.astype(jnp.uint32), jnp.ones(positions.shape, bool)), seed, count)
    rows, _ = jax.lax.while_loop(lambda carry: carry[1].any(), permute_pending, start)
    return rows.astype(jnp.int32)


def unlabelled_batch(recipe: Recipe, data: TrainingData, steps: Array) -> Inputs | None:
    """The unlabelled rows of the step with this count, which is all that a resumed run needs to find its place.

    They go round in passes of their own, each in a new order. A pass's first rows also fill its last batch.
    """
    if data.unlabelled is None:
        return None
    n_rows = count_rows(data.unlabelled)
    size = batch_rows(recipe, n_rows)
    passes, batch = jnp.divmod(steps, ceil_div(n_rows, size))
    order = (batch * size + jnp.arange(size, dtype=steps.dtype)) % n_rows
    if recipe.shuffle and n_rows > size:
        order = shuffled(order, jnp.asarray(n_rows), data.order_key, passes)
    return jax.tree.map(lambda array: jnp.asarray(array)[order], data.unlabelled)
