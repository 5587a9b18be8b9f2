"""Forests in the graph. Their trees are plain arrays, and one loop takes every row down all of them at once.

ONNX has an operator for trees, but it is built from its nodes at each start of a session, and an estimator may have
millions. Arrays need only be copied.
"""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, cast

import numpy as np
import spox
import spox.opset.ai.onnx.v21 as op

from ncjax.exporting.tensor import Tensor, as_tensor, constant
from ncjax.networks.forest import Forest, from_leaf_means, target_encoded
from ncjax.training.model import Model

STEPS_A_TURN = 4  # of the loop, as each turn has a cost of its own


class Trees(NamedTuple):
    """Trees without their padding. A node is a split's position or, if negative, the bitwise not of a leaf's."""

    roots: np.ndarray  # (trees,)
    column: np.ndarray  # (splits,)
    threshold: np.ndarray
    missing_goes_right: np.ndarray
    children: np.ndarray  # (splits, 2)
    leaves: np.ndarray  # (leaves, outputs)


def _trees_of(model: Model, first_split: int, first_leaf: int, first_column: int) -> Trees:
    """A forest's trees, member after member. Its splits, leaves and columns are numbered from these."""
    splits = {name: np.concatenate(np.asarray(array)) for name, array in model.member_state.items()}
    leaves = np.concatenate(np.asarray(model.params, np.float32))
    children = splits["children"].astype(np.int64)
    n_splits = np.maximum(1, (children[..., 0] != children[..., 1]).sum(1))  # padding has one leaf as both children
    is_split = np.arange(children.shape[1]) < n_splits[:, None]
    is_leaf = np.arange(leaves.shape[1]) <= n_splits[:, None]
    roots = first_split + n_splits.cumsum() - n_splits
    first_leaves = first_leaf + (n_splits + 1).cumsum() - (n_splits + 1)
    children = np.where(children < 0, children - first_leaves[:, None, None], children + roots[:, None, None])
    return Trees(
        roots=roots,
        column=first_column + splits["column"][is_split].astype(np.int64),
        threshold=splits["threshold"][is_split],
        missing_goes_right=splits["missing_goes_right"][is_split],
        children=children[is_split],
        leaves=leaves[is_leaf],
    )


def _joined(models: Sequence[Model]) -> Trees:
    """Several forests' trees, for their inputs side by side. The splits are numbered from 1."""
    parts: list[Trees] = []
    for number, model in enumerate(models):
        first_split = 1 + sum(len(part.column) for part in parts)
        first_leaf = sum(len(part.leaves) for part in parts)
        parts.append(_trees_of(model, first_split, first_leaf, first_column=number * model.input_shape[0]))
    return Trees(*map(np.concatenate, zip(*parts, strict=True)))


def _leaves_reached(trees: Trees, x: Any) -> Any:
    """`(rows, trees)`: the position of the leaf that each row falls in."""
    # NaN is above no threshold. A split that sends it right reads a second copy of the row, which has infinity for it.
    column = trees.column + x.shape[1] * trees.missing_goes_right
    x = np.hstack([x, np.where(np.isnan(x), np.inf, x)])
    n_trees = len(trees.roots)
    # Split 0 belongs to no tree, and its children are 0. A row that has reached its leaf waits there for the others.
    columns = as_tensor(np.append([0], column), np.min_scalar_type(column.max()))
    thresholds = as_tensor(np.append([0], np.minimum(trees.threshold, np.finfo(np.float32).max)), np.float32)
    children = as_tensor(np.append([0, 0], trees.children), np.int32)

    def descend(node: Any) -> Any:
        split: Any = np.maximum(node, 0)
        column = np.take_along_axis(columns, split, 0).astype(np.int32)
        value = np.take_along_axis(x, column.reshape(-1, n_trees), 1).reshape(-1)
        is_right = value > np.take_along_axis(thresholds, split, 0)
        return np.take_along_axis(children, split + split + is_right, 0) + (node - split)

    def turn(_count: spox.Var, _goes_on: spox.Var, nodes: spox.Var) -> Iterable[spox.Var]:
        node = Tensor(nodes)
        for _ in range(STEPS_A_TURN):
            node = descend(node)
        return [(node.max(0, keepdims=True) >= 0).var, node.var]

    roots: Any = np.ones_like(x[:, :1]).astype(np.int32) * trees.roots.astype(np.int32)
    (nodes,) = op.loop(None, constant([True]), [roots.reshape(-1).var], body=turn)
    return -1 - Tensor(nodes).reshape(-1, n_trees)


def forest_outputs(models: Sequence[Model], inputs: Sequence[Tensor]) -> list[Tensor]:
    """Each forest's `(members, rows, outputs)` for its own inputs, which must all be of one width."""
    forests = [cast(Forest, model.network) for model in models]
    encoded = [
        target_encoded(forest, as_tensor(model.shared_state, np.float32), x.astype(np.float32))
        for forest, model, x in zip(forests, models, inputs, strict=True)
    ]
    trees = _joined(models)
    leaves = as_tensor(trees.leaves)[_leaves_reached(trees, np.hstack(encoded))]
    outputs = []
    first_tree = 0
    for forest, model in zip(forests, models, strict=True):
        n_members, n_trees, _, n_outputs = model.params.shape
        own_leaves = leaves[:, first_tree : first_tree + n_members * n_trees]
        means = own_leaves.reshape(-1, n_members, n_trees, n_outputs).mean(2).transpose(1, 0, 2)
        outputs.append(from_leaf_means(forest, means))
        first_tree += n_members * n_trees
    return outputs
