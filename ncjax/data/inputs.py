"""Features: one array, or a pytree of arrays, with the rows first."""

import math
from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np

from ncjax.networks.protocol import Inputs

SCORED_VALUES = 2**18  # of x in a batch that is only scored, as a network's activations may be many times that


@dataclass(frozen=True)
class TreeShape:
    """One row's shape, where features are a pytree."""

    structure: Any
    shapes: tuple[tuple[int, ...], ...]
    integers: tuple[bool, ...] = field(compare=False)  # a network may embed those, so a file must say which they are

    def __repr__(self) -> str:
        return repr(self.structure.unflatten(self.shapes))


def _is_array(node: Any) -> bool:
    return isinstance(node, list)  # as everywhere, a list is a list of rows


def arrays_of(x: Any) -> list[Any]:
    return jax.tree.leaves(x, _is_array)


def map_arrays(function: Any, x: Any) -> Any:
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
    return len(arrays_of(x)[0])


def row_shape(x: Inputs) -> tuple[int, ...] | TreeShape:
    if hasattr(x, "shape"):
        return x.shape[1:]
    leaves, structure = jax.tree.flatten(x)
    return TreeShape(structure, *zip(*[(leaf.shape[1:], leaf.dtype.kind in "iu") for leaf in leaves], strict=True))


def shapes_of(x: Inputs) -> Any:
    """The shape of each array in `x`, for a message."""
    return map_arrays(np.shape, x)


def row_values(x: Inputs) -> int:
    return max(1, sum(math.prod(np.shape(array)[1:]) for array in arrays_of(x)))


def rows_to_score(values_a_row: int, most: int) -> int:
    """How many rows to score or predict at a time."""
    return min(most, max(8, SCORED_VALUES // values_a_row))
