"""One row for each set of copies. Three copies would fill a leaf, which would then give their target away."""

import numpy as np

from ncjax.tabular.estimators.kinds.setting import EncodedTable
from ncjax.tabular.related.neighbours import joined


def _equal_rows(table: EncodedTable, rows: np.ndarray) -> np.ndarray:
    """A number for each row, which those with the same inputs and targets share."""
    cells = np.hstack([table.x[rows], table.targets.at(rows).scaled()], dtype=np.float32)
    as_bytes = np.ascontiguousarray(cells).view(f"V{cells[0].nbytes}")
    return np.unique(as_bytes.ravel(), return_inverse=True)[1]


def distinct_rows(table: EncodedTable, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The first of each set of copies among these `rows`, in their order, and the whole set's weight.

    Equal rows count as copies, unless their target is a class. Any leaf whose rows agree shows their class, and coarse
    columns would be left with too few rows for a leaf.
    """
    has_classes = table.targets.values.ndim == 1
    numbers = np.arange(len(rows)) if has_classes else _equal_rows(table, rows)
    if table.copies is not None:
        numbers = joined(numbers, table.copies[rows])
    _, firsts, numbers = np.unique(numbers, return_index=True, return_inverse=True)
    weight = np.bincount(numbers, table.weight[rows])
    order = np.argsort(firsts)
    return rows[firsts[order]], weight[order]
