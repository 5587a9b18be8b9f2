"""Which rows of a table hold the sums of other rows, by their numbers alone."""

import collections
import functools
from collections.abc import Callable

import numpy as np
import pandas as pd

MANY = 20  # of so many rows of one sort, a few add up by chance, and nearly all do only by design
LEAST_DIGITS = 8  # in the sums of a column's groups together, for them to be no chance
LONGEST_SCAN = 4096  # suspects that are tried at once


def _n_digits(value: float) -> int:
    """How many significant digits a number has."""
    return len(f"{abs(value):.9e}".partition("e")[0].rstrip("0")) - 1


def _adds_up(sums: np.ndarray, cells: np.ndarray) -> np.ndarray:
    """Which cells, other than 0, are these sums. They may be rounded."""
    return np.abs(sums - cells) < 1e-3 * np.abs(cells)


def _is_zero(sums: np.ndarray, cells: np.ndarray) -> np.ndarray:
    """Which cells are 0, as their sums are."""
    return (cells == 0) & (np.abs(sums) < 1e-6)


def _a_third_add_up(adds_up: np.ndarray, cells: np.ndarray) -> np.ndarray:
    """Whether a third of a row's cells are sums, leaving aside those that are 0 or blank."""
    return 3 * adds_up.sum(-1) >= (cells != 0).sum(-1)


def _cells_and_sums_above(columns: list[np.ndarray], at: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    cells = np.column_stack([values[at] for values in columns])
    return cells, np.column_stack([values.cumsum()[at] for values in columns]) - cells


def _lie_within_their_groups(values: np.ndarray, at: np.ndarray) -> np.ndarray:
    """Which of a column's cells `at` these rows lie within the range of the group above, as any average does."""
    starts = np.r_[0, at[:-1] + 1]
    edges = np.column_stack([starts, at]).ravel()
    least = np.minimum.reduceat(values, edges)[::2]
    greatest = np.maximum.reduceat(values, edges)[::2]
    return (least <= values[at]) & (values[at] <= greatest)


def _are_varied(sums: np.ndarray) -> bool:
    """Whether these sums say enough. The commonest says nothing: visits 1, 2 and 3 add up for every patient."""
    distinct, counts = np.unique(sums, return_counts=True)
    others = sums[sums != distinct[np.argmax(counts)]]
    return sum(map(_n_digits, others[:LEAST_DIGITS])) >= LEAST_DIGITS


def close_their_groups(columns: list[np.ndarray], ends: np.ndarray, *, are_called: bool) -> np.ndarray:
    """Which of the `ends` hold the sum of the rows since the last one, in a column where nearly all of them do.

    A few such rows are enough if they `are_called` totals, but not to show that a 0 is a sum.
    """
    at = np.flatnonzero(ends)
    found = np.zeros_like(ends)
    if not len(at):
        return found
    cells, sums_above = _cells_and_sums_above(columns, at)
    group_sums = np.diff(sums_above + cells, axis=0, prepend=0) - cells
    group_sizes = np.diff(at, prepend=-1) - 1
    adds_up = _adds_up(group_sums, cells)
    is_zero = _is_zero(group_sums, cells)

    # A total may sum few of its columns, but then it averages the others, or leaves them blank.
    is_average = np.column_stack([_lie_within_their_groups(values, at) for values in columns])
    is_summary = _a_third_add_up(adds_up, cells) | (adds_up | is_average | (cells == 0)).all(1)
    is_tried = (group_sizes > 1)[:, None] & ~is_zero  # below a group of one row, whatever is repeated adds up
    is_passed = is_tried & adds_up & is_summary[:, None]
    summed = np.flatnonzero(is_passed.sum(0) >= np.maximum(1, 0.9 * is_tried.sum(0)))
    surely_summed = [j for j in summed if _are_varied(cells[is_passed[:, j], j])]

    found[at] = adds_up[:, summed if are_called else surely_summed].any(1)
    if surely_summed:
        found[at] |= (group_sizes > 0) & is_zero[:, surely_summed].all(1)
    return found


def _telling_sums(row: np.ndarray, sums: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Of the `sums` of some runs of rows with these `sizes`, those that can show a row to be a total.

    A year repeats, and so is the sum of a run of one row. There, every cell must add up, or be blank.
    """
    is_repeated = (_adds_up(sums, row) | (row == 0)).all(1)
    return sums[(sizes > 1) | is_repeated]


def _is_past_coincidence(
    columns: list[np.ndarray], i: int, sums: np.ndarray, largest: list[float], is_new: Callable[[int], np.ndarray]
) -> bool:
    """Whether row `i` is a sum, though it has no label. Small counts add up by chance, and so do 1, 2, 4, 8."""
    row = np.array([values[i] for values in columns])
    adds_up = _adds_up(sums, row).any(0)
    is_exact = (np.abs(sums - row) < 1e-9 * np.abs(row)).any(0)
    telling = [j for j in np.flatnonzero(adds_up).tolist() if row[j] != 2 * columns[j][i - 1]]
    stands_out = sum(abs(row[j]) > largest[j] for j in telling)
    exact = [row[j] for j in telling if is_exact[j] and is_new(j)[i]]
    return i >= 3 and (stands_out * i >= 8 or sum(map(_n_digits, exact)) >= 4)


class _EarlierSums:
    """The sums that a scan down the table has passed. A run of rows may start at the top, or below one of them.

    Only the last few are tried as starts, and the last of each depth, which keeps the work in proportion to the rows.
    A sum of sums stands right below one, so a sum's depth is its position in such a stack of them.
    """

    def __init__(self, n_columns: int) -> None:
        self.last_row = -2
        self._total = np.zeros(n_columns)  # of these rows themselves, which no later sum counts again
        self._depth = 0
        # Where runs may start, each as the sum of the real rows above it.
        self._recent: collections.deque[np.ndarray] = collections.deque(maxlen=4)
        self._by_depth = {-1: np.zeros(n_columns)}

    def runs(self, sums_above: np.ndarray) -> np.ndarray:
        """`(rows, starts, columns)`: the sum of the real rows from each start down to each of these rows."""
        starts = np.array([*self._recent, *self._by_depth.values()])
        return sums_above[:, None] - self._total - starts

    def add(self, row: int, cells: np.ndarray, sums_above: np.ndarray) -> None:
        self._depth = min(self._depth + 1, MANY) if row == self.last_row + 1 else 0
        self.last_row = row
        start = sums_above - self._total
        self._by_depth[self._depth] = start
        self._recent.append(start)
        self._total = self._total + cells


def _believable(found: np.ndarray, is_nil: np.ndarray, called: np.ndarray, n_called: int) -> np.ndarray:
    """The rows that were `found` to add up, unless all of them together could be chance; and any totals of 0."""
    if not found[3:].any():  # the sum of a row or two shows nothing by itself
        return np.zeros_like(found)
    if n_called >= MANY and found[called].mean() < 0.5:  # "Total" is a real label, and a few add up by chance
        return found & ~called
    if found[called].any():  # real rows of zeros are common, so one is a total only beside others
        return found | is_nil
    return found


def find_sums(columns: list[np.ndarray], called: np.ndarray, closing: np.ndarray, suspects: np.ndarray) -> np.ndarray:
    """Which of the suspect rows hold the sum of the rows above, from the top or from an earlier sum.

    Some are `called` totals by their labels, and those that are `closing` their groups are known to be.
    """
    suspect_rows = np.flatnonzero(suspects)
    ends_a_run = called | closing
    # A last column of ones goes along, as its sum is the number of rows in a run.
    cells, sums_above = _cells_and_sums_above([*columns, np.ones(len(suspects))], suspect_rows)
    largest = [np.abs(values).max(where=~suspects, initial=0) for values in columns]
    is_new = functools.cache(lambda j: ~pd.Index(columns[j]).duplicated())

    found = closing.copy()
    is_nil = np.zeros_like(closing)  # a row of zeros below a run whose sums are 0
    earlier = _EarlierSums(cells.shape[1])
    k = 0  # the next suspect
    n_tried = 1
    while k < len(suspect_rows):
        # Most suspects are no sums, so we try ever more of them at once, until one could be.
        tried = slice(k, k + n_tried)
        runs = earlier.runs(sums_above[tried])
        adds_up = np.asarray(_adds_up(runs, cells[tried, None])[..., :-1].any(1))
        hits = np.flatnonzero(adds_up.any(1) | ends_a_run[suspect_rows[tried]])
        if not len(hits):
            k += n_tried
            n_tried = min(4 * n_tried, LONGEST_SCAN)
            continue

        hit = int(hits[0])
        k += hit
        i = int(suspect_rows[k])
        row = cells[k, :-1]
        sums = runs[hit, :, :-1]
        sizes = runs[hit, :, -1]
        may_repeat_a_row = called[i] or found[earlier.last_row]  # otherwise two equal rows are just that
        telling_sums = _telling_sums(row, sums, sizes) if may_repeat_a_row else sums[sizes > 1]
        if not ends_a_run[i]:
            is_likely = i == earlier.last_row + 1 or _a_third_add_up(adds_up[hit], row)
            found[i] = is_likely and _is_past_coincidence(columns, i, telling_sums, largest, is_new)
        elif not closing[i]:
            found[i] = _adds_up(telling_sums, row).any()
            is_nil[i] = _is_zero(sums[sizes > 0], row).all(1).any()
        if found[i] or called[i]:
            earlier.add(i, cells[k], sums_above[k])
        k += 1
        n_tried = 1
    return _believable(found, is_nil, called, n_called=int((called & suspects).sum()))
