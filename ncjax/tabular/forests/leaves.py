"""Trees that scikit-learn has grown: their leaves at any strength, by one sparse solve, and the trees as a `Model`."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, cg

from ncjax.networks.forest import Forest
from ncjax.theory.losses import Loss
from ncjax.training.model import Model

TOLERANCE = 1e-7


def node_values(trees: Sequence[Any]) -> np.ndarray:
    """`(nodes of all the trees, outputs)`: the mean target, or the classes' shares, of the rows that each grew on."""
    return np.concatenate([tree.value.reshape(tree.node_count, -1) for tree in trees])


def _rounded_down(thresholds: np.ndarray) -> np.ndarray:
    """Thresholds in float32 that part float32 values as the given ones do."""
    nearest = thresholds.astype(np.float32)
    return np.where(nearest > thresholds, np.nextafter(nearest, np.float32(-np.inf)), nearest)


def forest_model(trees: Sequence[Any], values: np.ndarray, n_members: int, loss: Loss, **settings: Any) -> Model:
    """A model of these trees, with `values` at their nodes. They are dealt to the members in turn.

    Each tree is an estimator's `tree_`, and `settings` are the `Forest`'s.
    """
    leaf_counts = [(tree.node_count + 1) // 2 for tree in trees]  # `tree.n_leaves` would count them at each use
    n_leaves = max(2, *leaf_counts)
    n_features = trees[0].n_features
    shape = (len(trees), n_leaves - 1)
    small = np.min_scalar_type(-max(n_leaves, n_features))
    leaves = np.zeros((len(trees), n_leaves, values.shape[1]), np.float32)
    start = 0
    splits = {
        "column": np.zeros(shape, small),
        "threshold": np.zeros(shape, np.float32),
        "missing_goes_right": np.zeros(shape, bool),
        "children": np.full((*shape, 2), ~0, small),
    }
    for i, tree in enumerate(trees):
        is_leaf = tree.children_left < 0
        in_tree = (i, slice(leaf_counts[i] - 1))
        number = np.where(is_leaf, ~(np.cumsum(is_leaf) - 1), np.cumsum(~is_leaf) - 1)
        splits["column"][in_tree] = tree.feature[~is_leaf]
        splits["threshold"][in_tree] = _rounded_down(tree.threshold[~is_leaf])
        splits["missing_goes_right"][in_tree] = tree.missing_go_to_left[~is_leaf] == 0
        splits["children"][in_tree] = number[np.column_stack([tree.children_left, tree.children_right])[~is_leaf]]
        leaves[i, : leaf_counts[i]] = values[start : start + tree.node_count][is_leaf]
        start += tree.node_count

    def dealt(array: np.ndarray) -> np.ndarray:
        return np.ascontiguousarray(array.reshape(-1, n_members, *array.shape[1:]).swapaxes(0, 1))

    return Model(
        member=None,
        network=replace(Forest(len(trees) // n_members, n_leaves), **settings),
        loss=loss,
        input_shape=(n_features,),
        output_shape=values.shape[1:],
        params=dealt(leaves),
        member_state={name: dealt(array) for name, array in splits.items()},
        shared_state=np.zeros(0, np.float32),
    )


class Solved(NamedTuple):
    """The result of `solve_leaves`."""

    values: np.ndarray  # (nodes of all the trees, outputs)
    converged: bool


def membership(trees: Sequence[Any], nodes: Sequence[np.ndarray]) -> sparse.csr_array:
    """The 0/1 matrix of rows by all the trees' nodes, from the node of each tree that each row falls in."""
    starts = np.cumsum([0, *(tree.node_count for tree in trees)])
    n_rows = len(nodes[0])
    index = np.int32 if max(starts[-1], n_rows * len(trees)) < 2**31 else np.int64
    columns = np.array(nodes, index).T + starts[:-1].astype(index)
    rows = np.arange(n_rows + 1, dtype=index) * len(trees)
    return sparse.csr_array((np.ones(columns.size), columns.ravel(), rows), shape=(n_rows, starts[-1]))


def solve_leaves(
    matrix: sparse.csr_array,
    targets: np.ndarray,
    weight: np.ndarray,
    strength: float,
    *,
    ridge: float,
    start: np.ndarray,
    most_steps: int,
) -> Solved:
    """The leaves with the least joint loss, by conjugate gradients from `start`.

    `matrix` is their `membership`. `targets` are centred, `(rows, outputs)`, and `weight` broadcasts to them. With no
    ridge, a leaf that no row falls in keeps its start.
    """
    weight = np.broadcast_to(weight, targets.shape)
    coupling = strength * matrix.shape[0] / matrix.nnz  # λ/M
    transposed = matrix.T
    counts = transposed @ weight
    alone = (1 - strength) * counts + ridge
    diagonal = (alone + coupling * counts).ravel()

    def product(flat: np.ndarray) -> np.ndarray:
        values = flat.reshape(start.shape)
        return (alone * values + coupling * (transposed @ (weight * (matrix @ values)))).ravel()

    shape = (start.size, start.size)
    system = LinearOperator(shape=shape, matvec=product, dtype=float)  # ty: ignore[unknown-argument] (of its __new__)
    flat, failed = cg(
        system,
        (transposed @ (weight * targets)).ravel(),
        start.ravel(),
        rtol=TOLERANCE,
        maxiter=most_steps,
        M=sparse.diags_array(1 / np.where(diagonal > 0, diagonal, np.inf)),
    )
    return Solved(flat.reshape(start.shape), not failed)
