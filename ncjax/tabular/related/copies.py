"""Finds rows that are copies of each other, exact or near, so that one fold can hold all of a row's copies.

A copy among the training rows makes a held-out row look easy. But rows are also alike by coincidence, where columns
are few or coarse. New rows will be too, so those must not be hidden. Three signs tell copies from coincidence:

1. their targets agree;
2. the next nearest rows are unlike them: a gap lies between, or their labels differ far more often;
3. shuffling each column leaves few rows that are as close.

A few rows are compared with all the others to look for these signs, which takes time in proportion to the rows. Only a
table that shows them is searched in full.
"""

from typing import NamedTuple

import numpy as np
from scipy import spatial

from ncjax.runtime.machine import count_cores
from ncjax.runtime.sizes import ceil_div
from ncjax.tabular.columns.encoder import robust_scale, standardised
from ncjax.tabular.columns.schema import Feature, first_slots
from ncjax.tabular.related.neighbours import (
    BY_CHANCE,
    MOST_COLUMNS,
    PROBES,
    conflict,
    joined,
    linked,
    nearest,
    number_rows,
)
from ncjax.tabular.related.partial_copies import find_partial_copies

NEIGHBOURS = 128  # of each probe
RADII = 2.0 ** np.arange(-7, 3, 0.125)  # that are tried, in standard deviations
GAP = 1.3  # the other rows begin this many radii away
TARGET_STRETCH = 300  # of a numeric target's axis, which parts noisy copies from their neighbours
TREE_AXES = 10  # a k-d tree is slow in more


class Likeness(NamedTuple):
    """How close the copies in a table are."""

    score: float  # the pairs of a probe and a copy within the radius, less a price for each stranger there
    radius: float
    points: np.ndarray  # the rows, on the axes along which copies are close


def _points(features: tuple[Feature, ...], values: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Each row as a point, with an axis for each of the user's columns. A category is a random position on its axis."""
    used = first_slots(features)
    used = used[:: ceil_div(len(used), MOST_COLUMNS)]
    points = np.empty((len(values), len(used)), np.float32, order="F")
    for axis, (feature, slot) in enumerate(used):
        column = values[:, slot]
        n_categories = len(feature.categories)
        if n_categories:
            positions = rng.permutation(np.linspace(-1.5, 1.5, n_categories))
            column = np.where(np.isnan(column), np.nan, positions[np.nan_to_num(column).astype(int)])
        else:
            centre, spread = robust_scale(column[:: ceil_div(len(column), 10_000), None])
            z = standardised(column, centre, spread, limit=1e300)
            column = np.arcsinh(z / 3) * 3  # so that a wild value swamps no distance
        points[:, axis] = np.nan_to_num(column, nan=-4)
    return points


def _steady_columns(points: np.ndarray, probes: np.ndarray) -> np.ndarray:
    """A mask of the columns in which copies are close, if there are copies. A load time is not one of them.

    A probe's likeliest copy is the neighbour with the least product of differences, on which one column has little
    hold. A tie counts for less where many neighbours tie.
    """
    apart = np.abs(points[nearest(points, probes, NEIGHBOURS)[1]] - points[probes, None])
    scores = np.log(apart + (apart == 0).mean(1, keepdims=True, dtype=np.float32) + 1e-4).sum(2)
    clearest = np.argsort(scores.min(1) - np.median(scores, axis=1))[: ceil_div(len(probes), 4)]
    typical = np.quantile(apart[clearest, scores[clearest].argmin(1)], 0.75, axis=0)
    return typical <= max(0.05, 3 * np.quantile(typical, 0.5, method="lower"))


def _likeness(points: np.ndarray, probes: np.ndarray, targets: np.ndarray, least_found: int) -> Likeness:
    """The radius that best takes in copies and no strangers, among those at which all three signs show."""
    distances, rows = nearest(points, probes, NEIGHBOURS)
    shuffled = np.sort(nearest(np.random.default_rng(0).permuted(points, axis=0), probes, NEIGHBOURS)[0], axis=None)
    conflicts = conflict(targets, rows, probes[:, None])
    usual = conflict(targets, probes, probes[:, None]).mean()
    n_pairs = np.searchsorted(np.sort(distances, axis=None), RADII, "right")  # within each radius
    by_chance = np.searchsorted(shuffled, RADII, "right")
    best = Likeness(score=0, radius=0, points=points)
    is_tried = (n_pairs >= least_found) & (by_chance <= BY_CHANCE * n_pairs)
    for radius, strangers in zip(RADII[is_tried], by_chance[is_tried], strict=True):
        found = distances[:, 0] <= radius
        within = distances[found] <= radius
        own_conflicts = conflicts[found]
        counts = within.sum(1)
        further = (distances[found] <= GAP * radius).sum(1)
        own_conflict = np.mean((own_conflicts & within).sum(1) / counts)
        next_ones = np.minimum(counts[:, None] + np.arange(8), rows.shape[1] - 1)
        next_conflict = np.take_along_axis(own_conflicts, next_ones, 1).mean()
        sees_an_end = (further < rows.shape[1]) | (distances[found, -1] == 0)
        has_gap = np.mean((further <= 1.1 * counts) & sees_an_end) >= 1 - BY_CHANCE
        labels_leak = targets.dtype.kind != "f" and next_conflict > max(0.1, own_conflict / BY_CHANCE)
        score = counts.sum() * (1 - 3 * own_conflict / max(0.1, next_conflict)) - 3 * strangers
        shows_signs = found.sum() >= least_found and own_conflict <= BY_CHANCE * usual and (has_gap or labels_leak)
        if shows_signs and score > 1.01 * best.score:
            best = Likeness(score=score, radius=radius, points=points)
    return best


def _clusters(points: np.ndarray, radius: float, targets: np.ndarray) -> np.ndarray:
    """A number for each row, which it shares with the rows within `radius` whose targets agree with its own."""
    equal = number_rows(points)
    first = np.unique(equal, return_index=True)[1]
    targets = targets[first]
    points = points[first]
    n_rows, n_axes = points.shape
    axes = np.linalg.qr(np.random.default_rng(0).normal(size=(n_axes, n_axes)))[0][:, :TREE_AXES]
    tree = spatial.KDTree(points @ axes)  # candidates come from this shadow of the points, where none is further apart
    reach = radius * min(1.5, 2 * np.sqrt(tree.m / n_axes))
    near = tree.query(tree.data[tree.indices], k=6, eps=0.5, distance_upper_bound=reach, workers=count_cores())[1]
    position, rank = np.nonzero(near < n_rows)
    left = tree.indices[position]
    right = near[position, rank]
    lengths = np.sqrt(sum(np.square(column[left] - column[right]) for column in points.T))
    is_link = (lengths <= radius) & ~conflict(targets, left, right)
    while True:  # where rows are dense, links chain into a crowd that no fold could hold, so only shorter ones count
        clusters = linked(n_rows, left[is_link], right[is_link])
        in_crowd = is_link & (np.bincount(clusters)[clusters[left]] > min(NEIGHBOURS, max(4, n_rows / 20)))
        if not in_crowd.any():
            return clusters[equal]
        is_link &= ~in_crowd | (lengths < 0.9 * lengths[in_crowd].max())


def _is_coarse(points: np.ndarray, probes: np.ndarray, targets: np.ndarray) -> bool:
    """Whether rows are often equal by coincidence: with other targets, or after the columns are shuffled."""
    distances, rows = nearest(points, probes, 8)
    has_rival = ((distances == 0) & conflict(targets, rows, probes[:, None])).any(1)
    has_twin = nearest(np.random.default_rng(0).permuted(points, axis=0), probes, 1)[0] == 0
    return max(has_rival.mean(), has_twin.mean()) > BY_CHANCE


def _with_equal_targets(points: np.ndarray, targets: np.ndarray) -> np.ndarray | None:
    """Copies among coarse columns, which only a target with many values can give away."""
    cells = number_rows(points)
    whole = number_rows(np.hstack([points, targets]))
    shuffled = number_rows(np.hstack([points, np.random.default_rng(0).permutation(targets)]))
    has_own_targets = len(np.unique(targets)) > max(1.1 * (cells.max() + 1), 0.9 * (whole.max() + 1))
    repeats, by_chance = (len(points) - numbers.max() - 1 for numbers in (whole, shuffled))
    return whole if has_own_targets and by_chance < BY_CHANCE * repeats else None


def _close_copies(features: tuple[Feature, ...], values: np.ndarray, targets: np.ndarray) -> np.ndarray | None:
    """The copies that lie close together."""
    rng = np.random.default_rng(0)
    is_number = targets.dtype.kind == "f"
    points = _points(features, values, rng)
    probes = rng.permutation(len(values))[:PROBES]
    is_steady = _steady_columns(points, probes)
    views = [points] if is_steady.all() else [points, points[:, is_steady]]
    is_coarse = is_number and _is_coarse(views[-1], probes, targets)
    found = [_likeness(view, probes, targets, least_found=3) for view in views]
    if is_number and not is_coarse:  # on this axis targets always agree, so more rows must show the other signs
        stretched = np.hstack([views[-1], TARGET_STRETCH * np.arcsinh(targets[:, :1], dtype=np.float32)])
        found.append(_likeness(stretched, probes, targets, least_found=max(3, len(probes) // 5)))
    best = max(found, key=lambda likeness: likeness.score)
    if best.score:
        copies = _clusters(best.points, 1.1 * best.radius, targets)  # a little wider than the probes needed
        sizes = np.bincount(copies, minlength=3)
        # A row or two that are far commoner than any other, such as a row of zeros, will recur among new rows.
        is_common = sizes > max(len(copies) / 20, 3 * np.sort(sizes)[-3])
        return np.where(is_common[copies], len(copies) + np.arange(len(copies)), copies)
    return _with_equal_targets(views[-1], targets) if is_coarse else None


def find_copies(features: tuple[Feature, ...], values: np.ndarray, targets: np.ndarray) -> np.ndarray | None:
    """A number for each row, which its copies share; or None if no row looks like a copy of another.

    `targets` are `(rows,)` labels, or `(rows, targets)` numbers.
    """
    if len(values) < 8 or not values.size:
        return None
    targets = targets.reshape(len(targets), -1)
    if targets.dtype.kind == "f":
        centres, spreads = robust_scale(targets)
        targets = (targets - centres) / spreads
    close = _close_copies(features, values, targets)
    partial = find_partial_copies(features, values, targets)
    if close is None or partial is None:
        return partial if close is None else close
    return joined(close, partial)
