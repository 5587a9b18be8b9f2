"""scikit-learn's trees as the plain arrays of a `Forest`."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ncjax.networks.forest import Forest
from ncjax.theory.losses import Loss
from ncjax.training.model import Model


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
    n_leaves = max(2, *(tree.n_leaves for tree in trees))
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
        in_tree = (i, slice(tree.n_leaves - 1))
        number = np.where(is_leaf, ~(np.cumsum(is_leaf) - 1), np.cumsum(~is_leaf) - 1)
        splits["column"][in_tree] = tree.feature[~is_leaf]
        splits["threshold"][in_tree] = _rounded_down(tree.threshold[~is_leaf])
        splits["missing_goes_right"][in_tree] = tree.missing_go_to_left[~is_leaf] == 0
        splits["children"][in_tree] = number[np.column_stack([tree.children_left, tree.children_right])[~is_leaf]]
        leaves[i, : tree.n_leaves] = values[start : start + tree.node_count][is_leaf]
        start += tree.node_count

    def dealt(array: np.ndarray) -> np.ndarray:
        return np.ascontiguousarray(array.reshape(-1, n_members, *array.shape[1:]).swapaxes(0, 1))

    return Model(
        member=None,
        network=replace(Forest(len(trees) // n_members, int(n_leaves)), **settings),
        loss=loss,
        input_shape=(n_features,),
        output_shape=values.shape[1:],
        params=dealt(leaves),
        member_state={name: dealt(array) for name, array in splits.items()},
        shared_state=np.zeros(0, np.float32),
    )
