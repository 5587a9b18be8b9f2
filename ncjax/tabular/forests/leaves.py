"""The leaves of grown trees at any strength, by one sparse solve."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, cg

TOLERANCE = 1e-7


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
    counts = matrix.T @ weight
    alone = (1 - strength) * counts + ridge
    diagonal = (alone + coupling * counts).ravel()

    def product(flat: np.ndarray) -> np.ndarray:
        values = flat.reshape(start.shape)
        return (alone * values + coupling * (matrix.T @ (weight * (matrix @ values)))).ravel()

    flat, failed = cg(
        LinearOperator(shape=(start.size,) * 2, matvec=product, dtype=float),  # ty: ignore[unknown-argument]
        (matrix.T @ (weight * targets)).ravel(),
        start.ravel(),
        rtol=TOLERANCE,
        maxiter=most_steps,
        M=sparse.diags_array(1 / np.where(diagonal > 0, diagonal, np.inf)),
    )
    return Solved(flat.reshape(start.shape), not failed)
