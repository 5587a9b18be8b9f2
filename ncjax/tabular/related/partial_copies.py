"""Finds copies of a row in which some cells are blank or were filled in anew, so that they lie far apart.

What gives them away is that their other cells are exactly equal, in values too rare for chance. Rows that are equal in
a few random columns are the candidates, so a search takes a few sorts of the table.
"""

import numpy as np
import pandas as pd

from ncjax.runtime.sizes import ceil_div
from ncjax.tabular.columns.schema import Feature, first_slots
from ncjax.tabular.related.neighbours import BY_CHANCE, MOST_COLUMNS, conflict, linked

FIRST_SORTS = 3  # show whether there is anything to find
SORTS = 40
RARE_ROWS = 8  # that have a value, at most, for it to single them out
LEAST_PAIRS = 3
LARGEST_GROUP = 32  # more rows than this are a crowd of similar ones, and no copies


class _Cells:
    """A table's cells as codes, `(columns, rows)`, with −1 for a blank, and how many rows have each cell's value."""

    def __init__(self, columns: np.ndarray) -> None:
        self.codes = np.array([pd.factorize(column)[0] for column in columns], np.int32)
        self.counts = np.array([np.bincount(codes + 1)[codes + 1] for codes in self.codes], np.int32)

    def surprise(self, column: int, rows: np.ndarray) -> np.ndarray:
        """The negative logarithm of the chance that another row has the same value as each of these."""
        return np.log(self.codes.shape[1] / np.maximum(self.counts[column, rows] - 1, 1))


def _candidates(cells: _Cells, targets: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Pairs `(2, pairs)` of rows that are equal in enough random columns to tell most rows apart."""
    n_columns, n_rows = cells.codes.shape
    rows = np.arange(n_rows)
    keys = np.zeros(n_rows, np.int64)
    for column in rng.permutation(n_columns):
        is_filled = cells.codes[column, rows] >= 0
        if is_filled.mean() < 0.5:
            continue
        rows = rows[is_filled]
        keys = pd.factorize(keys[is_filled] * n_rows + cells.codes[column, rows])[0]
        if keys.max() >= len(rows) / RARE_ROWS:
            break
    is_shared = np.bincount(keys)[keys] > 1
    rows = rows[is_shared]
    keys = keys[is_shared]
    order = np.lexsort([rng.random(len(rows)), targets[rows, 0] * (targets.dtype.kind == "f"), keys])
    is_pair = np.diff(keys[order]) == 0
    return np.array([rows[order][:-1][is_pair], rows[order][1:][is_pair]])


def _are_alike(cells: _Cells, targets: _Cells, pairs: np.ndarray) -> np.ndarray:
    """Which pairs agree past coincidence, and are not simply equal."""
    left, right = pairs
    surprise, n_equal, n_rare, n_different, n_one_blank = np.zeros((5, len(left)))
    for column, codes in enumerate(cells.codes):
        first = codes[left]
        second = codes[right]
        is_equal = (first == second) & (first >= 0)
        surprise += is_equal * cells.surprise(column, left)
        n_equal += is_equal
        n_rare += is_equal & (cells.counts[column, left] <= RARE_ROWS)
        n_different += (first != second) & (first >= 0) & (second >= 0)
        n_one_blank += (first < 0) != (second < 0)
    surprise += (targets.codes[0, left] == targets.codes[0, right]) * targets.surprise(0, left)
    # In units of the surprise at one given row. Similar rows often agree in part, so a part must tell more.
    evidence = surprise / np.log(cells.codes.shape[1])
    differs_in_blanks = (n_different == 0) & (n_one_blank > 0) & (evidence >= 1.5)
    differs_in_a_few = (n_different > 0) & (n_different <= n_equal) & (n_rare >= 2) & (evidence >= 2.5)
    return differs_in_blanks | differs_in_a_few


def find_partial_copies(features: tuple[Feature, ...], values: np.ndarray, targets: np.ndarray) -> np.ndarray | None:
    """A number for each row, which such copies share; or None. `targets` are labels or scaled numbers, by column."""
    slots = [slot for _, slot in first_slots(features)]
    cells = _Cells(values.T[slots[:: ceil_div(len(slots), MOST_COLUMNS)]])
    target_cells = _Cells(targets.T[:1])
    rng = np.random.default_rng(0)
    usual_conflict = conflict(targets, np.arange(len(values)), rng.permutation(len(values))).mean()
    pairs = np.zeros((2, 0), int)
    for n_sorts in (FIRST_SORTS, SORTS):
        candidates = np.hstack([_candidates(cells, targets, rng) for _ in range(n_sorts)])
        candidates = np.sort(np.hstack([pairs, candidates]), axis=0)
        candidates = np.array(np.divmod(pd.unique(candidates[0] * len(values) + candidates[1]), len(values)))
        pairs = candidates[:, _are_alike(cells, target_cells, candidates)]
        conflicts = conflict(targets, *pairs)
        if len(conflicts) < LEAST_PAIRS or conflicts.mean() > BY_CHANCE * usual_conflict:
            return None
    groups = linked(len(values), *pairs[:, ~conflicts])
    is_crowd = np.bincount(groups)[groups] > min(LARGEST_GROUP, max(4, len(values) / 20))
    return np.where(is_crowd, len(values) + np.arange(len(values)), groups)
