"""One row for each set of copies. Three copies would fill a leaf, which would then give their target away."""

import numpy as np

from ncjax.tabular.estimators.kinds.setting import EncodedTable
from ncjax.tabular.related.neighbours import joined

# Of a table's rows. Where more repeat, its columns may be coarse, and a leaf needs its equal rows. `find_copies` tells
# those from copies, but from a sample, in which fewer may not show.
FEW_REPEATS = 0.1


def _numbered(table: EncodedTable, rows: np.ndarray) -> np.ndarray:
    """A number for each row, which those with the same inputs and targets share."""
    targets = table.targets.at(rows).scaled().reshape(len(rows), -1)
    cells = np.hstack([table.x[rows], targets], dtype=np.float32)
    as_bytes = np.ascontiguousarray(cells).view(f"V{cells[0].nbytes}")
    return np.unique(as_bytes.ravel(), return_inverse=True)[1]


def distinct_rows(table: EncodedTable, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The first of each set of copies among these `rows`, in their order, and the whole set's weight."""
    numbers = _numbered(table, rows)
    n_distinct = numbers.max() + 1
    if n_distinct < (1 - FEW_REPEATS) * len(rows):
        numbers = np.arange(len(rows))
    if table.copies is not None:
        numbers = joined(numbers, table.copies[rows])
    _, firsts, numbers = np.unique(numbers, return_index=True, return_inverse=True)
    weight = np.bincount(numbers, table.weight[rows])
    order = np.argsort(firsts)
    return rows[firsts[order]], weight[order]
