"""Features: one array, or a pytree of arrays, with the rows first."""

import json
import math
from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np

from ncjax.networks.protocol import Inputs
from ncjax.storage.arrays import as_json_and_arrays, from_json_and_arrays

SCORED_VALUES = 2**18  # of x in a batch that is only scored, as a network's activations may be many times that


@dataclass(frozen=True)
class TreeShape:
    """One row's shape, where features are a pytree."""

    structure: Any
    shapes: tuple[tuple[int, ...], ...]
    integers: tuple[bool, ...] = field(compare=False)  # a network may embed those, so a file must say which they are

    def __repr__(self) -> str:
        return repr(self.structure.unflatten(self.shapes))

    def zeros(self, n_rows: int) -> Inputs:
        """Features with rows of this shape."""
        dtypes = [np.int32 if is_whole else np.float32 for is_whole in self.integers]
        arrays = [np.zeros((n_rows, *shape), dtype) for shape, dtype in zip(self.shapes, dtypes, strict=True)]
        return self.structure.unflatten(arrays)


def _is_array(node: Any) -> bool:
    return isinstance(node, list)  # as everywhere, a list is a list of rows


def arrays_of(x: Any) -> list[Any]:
    """The arrays that the features consist of."""
    return jax.tree.leaves(x, _is_array)


def map_arrays(function: Any, x: Any) -> Any:
    """`function` on each array of the features."""
    return jax.tree.map(function, x, is_leaf=_is_array)


def is_tree(x: Any, n_rows: int | None = None) -> bool:
    """Whether `x` is a pytree of arrays, and not one array.

    A plain tuple may be a tuple of rows. It is a pytree only if each part has all `n_rows` and it has not.
    """
    if type(x) is not tuple:
        return x is not None and not _is_array(x) and not jax.tree_util.all_leaves([x])
    shapes = [np.shape(array) for array in arrays_of(x)]
    return n_rows is not None and all(shapes) and (len(x) != n_rows or len(set(shapes)) > 1)


def count_rows(x: Inputs) -> int:
    """How many rows the features have."""
    return len(arrays_of(x)[0])


def row_shape(x: Inputs) -> tuple[int, ...] | TreeShape:
    """The shape of one row of the features."""
    if hasattr(x, "shape"):
        return x.shape[1:]
    leaves, structure = jax.tree.flatten(x)
    return TreeShape(structure, *zip(*[(leaf.shape[1:], leaf.dtype.kind in "iu") for leaf in leaves], strict=True))


def row_shape_to_data(shape: tuple[int, ...] | TreeShape) -> Any:
    """The shape of a row as plain data. For features in a pytree, that is the pytree with no rows."""
    if not isinstance(shape, TreeShape):
        return shape
    empty = shape.zeros(n_rows=0)
    try:
        described, arrays = as_json_and_arrays(empty)
        survives = row_shape(from_json_and_arrays(json.loads(json.dumps(described)), arrays)) == shape
    except TypeError:
        survives = False
    if not survives:
        raise TypeError(f"only features in plain tuples, and in dicts with text keys, can be saved; got {shape}")
    return {"like": empty}


def row_shape_from_data(data: Any) -> tuple[int, ...] | TreeShape:
    """The shape that `row_shape_to_data` described."""
    return row_shape(data["like"]) if isinstance(data, dict) else data


def shapes_of(x: Inputs) -> Any:
    """The shape of each array in `x`, for a message."""
    return map_arrays(np.shape, x)


def row_values(x: Inputs) -> int:
    """How many numbers one row holds."""
    return max(1, sum(math.prod(np.shape(array)[1:]) for array in arrays_of(x)))


def rows_to_score(values_a_row: int, most: int) -> int:
    """How many rows to score or predict at a time."""
    return min(most, max(8, SCORED_VALUES // values_a_row))
