"""One row for each set of copies. Three copies would fill a leaf, which would then give their target away."""

import numpy as np

from ncjax.tabular.estimators.kinds.setting import EncodedTable
from ncjax.tabular.related.neighbours import joined

FEW_VALUES = 16  # a target with up to this many different values is treated as classes are


def _equal_rows(cells: np.ndarray) -> np.ndarray:
    """A number for each row, which those that are equal to it share."""
    as_bytes = np.ascontiguousarray(cells).view(f"V{cells[0].nbytes}")
    return np.unique(as_bytes.ravel(), return_inverse=True)[1]


def distinct_rows(table: EncodedTable, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The first of each set of copies among these `rows`, in their order, and the whole set's weight.

    Equal rows count as copies, unless the target has few values. Then leaves whose rows agree are common anyway, and
    coarse columns would be left with too few rows for a leaf.
    """
    targets = table.targets.at(rows).scaled().reshape(len(rows), -1)
    numbers = np.arange(len(rows))
    n_values = _equal_rows(targets).max() + 1
    if n_values > FEW_VALUES:
        numbers = _equal_rows(np.hstack([table.x[rows], targets], dtype=np.float32))
    if table.copies is not None:
        numbers = joined(numbers, table.copies[rows])
    _, firsts, numbers = np.unique(numbers, return_index=True, return_inverse=True)
    weight = np.bincount(numbers, table.weight[rows])
    order = np.argsort(firsts)
    return rows[firsts[order]], weight[order]
