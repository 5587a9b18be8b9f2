"""A forest, checked and packed, with which the kernel predicts."""

import numpy as np

from ncjax.engines.native import structures
from ncjax.engines.native.library import Kernel
from ncjax.networks.forest import Forest, from_leaf_means, target_encoded
from ncjax.training.model import Model


class ForestCall:
    """A `Forest` of forest.h, with the arrays that it points to."""

    def __init__(self, kernel: Kernel, forest: Forest, model: Model) -> None:
        self.kernel = kernel
        self.forest = forest
        self.encodings = np.asarray(model.shared_state)
        self.leaves = np.ascontiguousarray(model.params, np.float32)
        members, trees, n_leaves, outputs = self.leaves.shape
        splits = {name: np.asarray(array) for name, array in model.member_state.items()}
        column = splits["column"].astype(np.int32)
        children = splits["children"]
        (features,) = model.input_shape
        # The kernel follows these blindly, and they may come from a file.
        leads_on = (children > np.arange(n_leaves - 1)[:, None]) & (children < n_leaves - 1)
        is_leaf = (children < 0) & (~children < n_leaves)
        if not ((leads_on | is_leaf).all() and ((column >= 0) & (column < features)).all()):
            raise ValueError("this forest is damaged: a split names a child or a column that it cannot have")
        self.splits = np.empty((members, trees, n_leaves - 1, 4), np.int32)
        self.splits[..., 0] = splits["threshold"].astype(np.float32).view(np.int32)
        self.splits[..., 1] = np.where(splits["missing_goes_right"], ~column, column)
        self.splits[..., 2:] = children
        pointers = self.splits.ctypes.data, self.leaves.ctypes.data
        self.c = structures.Forest(members, trees, n_leaves, features, outputs, *pointers)

    def outputs(self, x: np.ndarray) -> np.ndarray:
        """`(members, rows, outputs)`."""
        if x.shape[1:] != (self.c.features,):
            raise ValueError(f"this forest takes rows of {self.c.features} features; got {x.shape}")
        x = np.ascontiguousarray(target_encoded(self.forest, self.encodings, x), np.float32)
        sums = np.zeros((self.c.members, len(x), self.c.outputs), np.float32)
        self.kernel.sum_leaves(self.c, x.ctypes.data, len(x), sums.ctypes.data)
        return from_leaf_means(self.forest, sums / np.float32(self.c.trees))
