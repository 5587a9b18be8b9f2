"""What the searches for related rows share: near and equal rows, whether targets agree, and chains of pairs."""

import numpy as np
import pandas as pd
from scipy import sparse

from ncjax.runtime.sizes import ceil_div

PROBES = 128  # the rows that are compared with all the others, to see whether a full search is needed
MOST_COLUMNS = 48  # more would only confirm what these show
NEAR_TARGET = 0.25  # of its spread: a copy's target may differ by so much, as after rounding
BY_CHANCE = 0.2  # the most that coincidence may explain, as a share of what is found


def nearest(points: np.ndarray, probes: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The distances to each probe's nearest other rows, rising, and those rows. Both are `(probes, count)`."""
    halves = np.square(points).sum(1) / 2
    found = []
    count = min(count, len(points) - 1)
    for block in np.array_split(probes, min(len(probes), ceil_div(len(probes) * len(points), 2**22))):
        order = halves - points[block] @ points.T  # as the distances rise, so does this
        order[np.arange(len(block)), block] = np.inf
        found.append(np.argpartition(order, count - 1, axis=1)[:, :count].copy())
    rows = np.concatenate(found)
    distances = np.linalg.norm(points[rows] - points[probes, None], axis=2)
    rising = np.argsort(distances, axis=1)
    return np.take_along_axis(distances, rising, 1), np.take_along_axis(rows, rising, 1)


def number_rows(points: np.ndarray) -> np.ndarray:
    """A number for each row, which equal rows share."""
    plain = np.where(np.isnan(points), np.nan, points + 0.0)  # bits are hashed, and NaN and 0 each have two signs
    table = pd.DataFrame(plain)
    hashes = pd.util.hash_pandas_object(table, index=False)  # ty: ignore[not-callable] (pandas loads it lazily)
    return pd.factorize(hashes)[0]


def conflict(targets: np.ndarray, left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Whether the two rows of each pair differ in their labels, or in their scaled targets."""
    return (np.abs(targets[left] - targets[right]) > NEAR_TARGET).any(-1)


def linked(n_rows: int, left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """A number for each row, which it shares with all that a chain of the pairs `left`, `right` joins it to."""
    graph = sparse.coo_array((np.ones(len(left), bool), (left, right)), shape=(n_rows, n_rows))
    return sparse.csgraph.connected_components(graph, directed=False)[1]


def joined(groups: np.ndarray, others: np.ndarray) -> np.ndarray:
    """A number for each row, which it shares with all that share its number in either grouping."""
    _, first, others = np.unique(others, return_index=True, return_inverse=True)
    return linked(groups.max() + 1, groups, groups[first[others]])[groups]
