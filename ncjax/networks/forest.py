"""Grown trees as an ensemble. Their splits are fixed, and their leaves are the weights."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ncjax.networks.mlp import check_table
from ncjax.networks.protocol import Variables
from ncjax.theory.arrays import libraries

LEAST_MEAN = 1e-5  # of a probability or a rate whose logarithm is taken


@dataclass(frozen=True)
class Forest:
    """A network in which each member is the mean of a few trees. All trees are padded to one size.

    The `params` are the leaves, `(members, trees, leaves, outputs)`. The `member_state` has each split's `column`,
    `threshold`, whether a `missing_goes_right`, and its two `children`. A row goes to the second child if its value is
    above the threshold. A child is a later split's position or, if negative, the bitwise not of a leaf's. The
    `shared_state` is the target encodings of all categories, column after column.

    Attributes:
        trees: in each member.
        n_leaves: the most that a tree has.
        categories: the position of each column of codes, and its count of them. A tree sees a code's target
            encoding, which puts like categories side by side. That of a code out of range is 0.
        gives_logs: whether the leaves are probabilities or rates, and the outputs their logarithms.
    """

    trees: int
    n_leaves: int
    categories: tuple[tuple[int, int], ...] = ()
    gives_logs: bool = False

    _takes_integers = False
    _takes_missing = True

    def init(self, key: Array, x: Array, n_members: int, n_outputs: int) -> Variables:
        """Trees that send every row to their first leaf, which is 0."""
        shape = n_members, self.trees, self.n_leaves - 1
        splits = {
            "column": jnp.zeros(shape, jnp.int32),
            "threshold": jnp.zeros(shape, jnp.float32),
            "missing_goes_right": jnp.zeros(shape, bool),
            "children": jnp.full((*shape, 2), ~0),
        }
        leaves = jnp.zeros((n_members, self.trees, self.n_leaves, n_outputs), jnp.float32)
        encodings = jnp.zeros(sum(count for _, count in self.categories), jnp.float32)
        return Variables(params=leaves, member_state=splits, shared_state=encodings)

    def apply(self, variables: Variables, x: Array, *, key: Array, train: bool) -> tuple[Array, Variables]:
        """Every member's outputs, `(members, rows, outputs)`."""
        check_table("a forest", x)
        x = target_encoded(self, jnp.asarray(variables.shared_state), jnp.asarray(x, jnp.float32))
        each_tree = jax.vmap(jax.vmap(lambda splits, leaves: leaves[_leaf_of(splits, x)]))
        return from_leaf_means(self, each_tree(variables.member_state, variables.params).mean(1)), variables


def _leaf_of(splits: dict[str, Array], x: Array) -> Array:
    """The leaf of one tree that each row falls in."""

    def descend(node: Array) -> Array:
        value = jnp.take_along_axis(x, splits["column"][node, None].astype(int), axis=1)[:, 0]
        is_right = jnp.where(jnp.isnan(value), splits["missing_goes_right"][node], value > splits["threshold"][node])
        return jnp.where(node < 0, node, splits["children"][node, is_right.astype(int)].astype(node.dtype))

    return ~jax.lax.while_loop(lambda node: (node >= 0).any(), descend, jnp.zeros(len(x), jnp.int32))


def target_encoded(forest: Forest, encodings: Any, x: Any) -> Any:
    """The rows with each category's target encoding in place of its code."""
    if not forest.categories:
        return x
    xp, _ = libraries(x)
    columns, counts = np.array(forest.categories).T
    firsts = counts.cumsum() - counts  # where each column's encodings start
    codes = x[:, columns].astype(int)
    is_known = (codes >= 0) & (codes < counts[None])
    encoded = encodings[firsts[None] + codes * is_known] * is_known
    # JAX's arrays cannot be written to, so the new columns go beside the old, and then take their positions.
    order = np.arange(x.shape[1])
    order[columns] = x.shape[1] + np.arange(len(columns))
    return xp.concatenate([x, encoded], axis=1)[:, order]


def from_leaf_means(forest: Forest, means: Any) -> Any:
    """The members' outputs, from the mean of each one's leaves."""
    if not forest.gives_logs:
        return means
    xp, _ = libraries(means)
    logs = xp.log(xp.maximum(means, LEAST_MEAN))
    log_mean = xp.log(xp.maximum(means.mean(0, keepdims=True), LEAST_MEAN))
    return logs - logs.mean(0, keepdims=True) + log_mean  # so that their mean is the log of all the trees' mean
