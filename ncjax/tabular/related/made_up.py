"""Finds rows that were made up between two others, as SMOTE makes them (Chawla et al. 2002).

Such a row lies on the line between two near rows of its class, but for rounding. It tells a model of both its parents,
so it is never scored, and trains only a fold that trains on both. Real rows line up too, by chance, on a grid, or where
one column is worked out from another, and each of those is ruled out below.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from ncjax.runtime.sizes import ceil_div
from ncjax.tabular.columns.encoder import robust_scale, standardised
from ncjax.tabular.columns.schema import Feature, first_slots
from ncjax.tabular.related.neighbours import MOST_COLUMNS, PROBES, nearest, number_rows

NEIGHBOURS = 32
TOLERANCES = 1e-6 * 3.0 ** np.arange(11)  # in standard deviations: how far rounding may have moved a row off its line
MOST_BEND = 0.1  # in radians, so that a row is not between two others merely by being close to one
COARSE = 0.005  # in standard deviations: a column that is rounded by more is left out, if enough others remain
ENOUGH_COLUMNS = 4
RARE = 0.01  # the share of the rows that may have a value, for it to be off any grid
LEAST_FOUND = 6  # among the probes
LEAST_PARENTS = 6  # in a class. SMOTE needs as many, and with fewer its rows simply lie along a line
MOST_MADE_UP = 0.9  # of the rows. With more, the columns follow one another by a rule
# SMOTE's is 0.8 with its usual five neighbours, and 0.3 with one. Numbers need more, with no large class to compare.
LEAST_BRANCHING_OF_CLASSES = 0.15
LEAST_BRANCHING_OF_NUMBERS = 0.5
OVER_CHANCE = 4  # how much more often an oversampled class's rows lie on lines than a large class's
SAMPLE_ROWS = 512
CHUNK_ROWS = 1024


class MadeUp(NamedTuple):
    """The made-up rows, and for each a row on either side of it along its line, which may be made up too."""

    rows: np.ndarray
    ends: np.ndarray  # (rows, 2)


def _together(parts: list[MadeUp]) -> MadeUp:
    return MadeUp(np.concatenate([part.rows for part in parts]), np.concatenate([part.ends for part in parts]))


class _Lines(NamedTuple):
    """The rows as points, among which to look for one that lies between two others."""

    points: np.ndarray
    is_rare: np.ndarray  # for each cell, whether few rows have its value
    labels: np.ndarray

    def _pairs(self, rows: np.ndarray, near: np.ndarray) -> np.ndarray:
        """`(3, rows, pairs of near rows)`: a row's distance from the pair's line, the bend there, and its length."""
        offsets = self.points[near] - self.points[rows, None]
        lengths = np.maximum(np.linalg.norm(offsets, axis=2), 1e-12)
        directions = offsets / lengths[..., None]
        # Rows on a grid line up too, so a line must cross two columns in which this row's value is rare.
        directions *= ((offsets != 0) & self.is_rare[rows, None]).sum(2, keepdims=True) >= 2
        bends = np.sqrt(2 * np.abs(1 + directions @ directions.swapaxes(1, 2)))
        spans = lengths[:, :, None] + lengths[:, None]
        distances = np.where(bends < MOST_BEND, bends * lengths[:, :, None] * lengths[:, None] / spans, np.inf)
        return np.reshape([distances, bends, spans], (3, len(rows), -1))

    def _with_neighbours(
        self, rows: np.ndarray, among: np.ndarray, coordinates: np.ndarray
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Chunks of the `rows`, and for each row its nearest neighbours by `coordinates`, in its class and `among`."""
        for label in np.unique(self.labels[rows]):
            in_class = rows[self.labels[rows] == label]
            pool = among[self.labels[among] == label]
            if len(pool) >= LEAST_PARENTS:
                pool_coordinates = coordinates[pool]
                for chunk in np.array_split(in_class, ceil_div(len(in_class), CHUNK_ROWS)):
                    yield chunk, pool[nearest(pool_coordinates, np.searchsorted(pool, chunk), NEIGHBOURS)[1]]

    def find_tolerance(self, coordinates: np.ndarray) -> float | None:
        """The distance to allow, if probes show made-up rows. Chance puts far fewer rows within a third of it."""
        rows = np.arange(len(coordinates))
        chunks = self._with_neighbours(np.random.default_rng(0).permutation(rows)[:PROBES], rows, coordinates)
        pairs = [self._pairs(*chunk) for chunk in chunks]
        least = np.concatenate([[np.inf], *(distances.min(1) for distances, _, _ in pairs)])
        for tolerance in TOLERANCES:
            if np.sum(least < tolerance / 3) >= max(LEAST_FOUND, 0.9 * np.sum(least < tolerance)):
                # Where rows are dense, all are close to some line, but they bend it by any angle alike.
                within = np.concatenate([bends[distances < tolerance] for distances, bends, _ in pairs])
                return tolerance if np.median(within) < MOST_BEND / 4 else None
        return None

    def search(
        self, rows: np.ndarray, among: np.ndarray, coordinates: np.ndarray, tolerance: float
    ) -> Iterator[MadeUp]:
        """Those of the `rows` that lie between two rows `among` these, each with the two that are furthest apart."""
        for chunk, near in self._with_neighbours(rows, among, coordinates):
            distances, _, spans = self._pairs(chunk, near)
            spans *= distances < tolerance
            ends = np.column_stack(np.divmod(spans.argmax(1), near.shape[1]))
            is_between = spans.max(1) > 0
            yield MadeUp(chunk[is_between], np.take_along_axis(near, ends, 1)[is_between])


def _branching(lines: _Lines, found: MadeUp) -> float:
    """How often two made-up rows with a parent in common lie on different lines.

    SMOTE joins a parent to several neighbours. Where columns are worked out from others, a row is on one line only.
    """
    first, second = lines.points[found.ends.T]
    directions = (first - second) / np.linalg.norm(first - second, axis=1, keepdims=True)
    children, sides = np.nonzero(~np.isin(found.ends, found.rows))
    parents = found.ends[children, sides]
    children = children[np.argsort(parents, kind="stable")]
    are_siblings = np.diff(np.sort(parents)) == 0
    cosines = np.sum(directions[children[:-1]] * directions[children[1:]], axis=1)[are_siblings]
    return float(np.sum(np.abs(cosines) < np.cos(MOST_BEND)) / max(1, len(cosines)))


def _above_chance(counts: np.ndarray, sizes: np.ndarray, factor: float) -> np.ndarray:
    """Which classes have `factor` times as many rows on lines as a large one, which oversampling leaves alone."""
    shares = counts / np.maximum(sizes, 1)
    by_chance = shares[sizes >= sizes.max() / 2].min() if len(sizes) > 1 else 0
    return shares > factor * by_chance


def _could_be_oversampled(lines: _Lines, coordinates: np.ndarray, tolerance: float) -> bool:
    """Whether a sample's classes differ enough to be worth a search of every row."""
    rows = np.arange(len(coordinates))
    sample = np.random.default_rng(0).permutation(rows)[:SAMPLE_ROWS]
    found = np.concatenate([part.rows for part in lines.search(sample, rows, coordinates, tolerance)])
    sizes = np.bincount(lines.labels[sample])
    counts = np.bincount(lines.labels[found], minlength=len(sizes))
    return bool(_above_chance(counts, sizes, OVER_CHANCE / 2).any())


def _in_oversampled_classes(found: MadeUp, labels: np.ndarray) -> MadeUp | None:
    """The rows that look added to a table. Oversampling needs real rows in each class."""
    sizes = np.bincount(labels)
    counts = np.bincount(labels[found.rows], minlength=len(sizes))
    is_oversampled = _above_chance(counts, sizes, OVER_CHANCE) & (sizes - counts >= LEAST_PARENTS)
    is_added = is_oversampled[labels[found.rows]]
    if not 0 < is_added.sum() <= MOST_MADE_UP * len(labels):
        return None
    return MadeUp(found.rows[is_added], found.ends[is_added])


def _with_those_between_twins(found: MadeUp, records: np.ndarray, labels: np.ndarray) -> MadeUp:
    """The made-up rows, and those whose two parents are equal `records`. Such a row equals both, and shows no line.

    Nothing tells which of many equal rows are real, so the first are taken to be, in the share that their class's are.
    """
    rest = np.setdiff1d(np.flatnonzero(np.isin(labels, labels[found.rows])), found.rows)
    equal_rows = number_rows(records[rest])
    is_among_many = np.bincount(equal_rows)[equal_rows] > 2
    n_real = np.bincount(labels[rest[~is_among_many]], minlength=labels.max() + 1)
    n_found = np.bincount(labels[found.rows])

    parts = [found]
    for _, group in pd.Series(rest[is_among_many]).groupby(equal_rows[is_among_many]):
        twins = group.to_numpy()
        label = labels[twins[0]]
        real_share = n_real[label] / (n_real[label] + n_found[label])
        real, added = np.split(twins, [max(2, round(real_share * len(twins)))])
        parents = np.resize(real, (len(added), 2))  # the real ones take turns
        parts.append(MadeUp(added, parents))
    return _together(parts)


def _line_columns(numbers: np.ndarray, spreads: np.ndarray) -> np.ndarray:
    """Which columns can show a line. Rounding after the rows were made, as to whole numbers, takes them off it."""
    steps = np.diff(np.sort(numbers[:: ceil_div(len(numbers), 2000)], axis=0), axis=0)
    has_fractions = (numbers != np.floor(numbers)).any(0)
    is_fine = has_fractions & (steps.min(0, where=steps > 0, initial=np.inf) < COARSE * spreads)
    return is_fine if is_fine.sum() >= ENOUGH_COLUMNS else has_fractions


def _is_linear(x: np.ndarray, y: np.ndarray) -> bool:
    """Whether the targets are a weighted sum of the columns, and so lie on every line that those do."""
    x, y = (array - array.mean(0) for array in (x, y))
    return bool(np.abs(y - x @ np.linalg.lstsq(x, y)[0]).max() < 1e-6 * np.abs(y).max())


def find_made_up(features: tuple[Feature, ...], values: np.ndarray, targets: np.ndarray) -> MadeUp | None:
    """The made-up rows, if there are any. `targets` are `(rows,)` labels, or `(rows, targets)` numbers."""
    slots = [slot for feature, slot in first_slots(features) if feature.kind == "number" and not feature.has_missing]
    slots = slots[:: ceil_div(len(slots), MOST_COLUMNS) or 1]
    numbers = values[:, slots]
    labels = targets
    if (numbers != np.floor(numbers)).any(0).sum() < 2:
        return None
    if targets.ndim > 1:
        if not (targets % 1).any():  # a made-up target would be a fraction too
            return None
        numbers = np.hstack([numbers, targets])
        labels = np.zeros(len(values), int)
    centres, spreads = robust_scale(numbers[:: ceil_div(len(numbers), 2000)])
    points = np.ascontiguousarray(standardised(numbers, centres, spreads))
    on_lines = _line_columns(numbers, spreads)
    on_lines[len(slots) :] = True
    codes = [pd.factorize(column)[0] for column in numbers.T[on_lines]]
    is_rare = np.column_stack(
        [np.bincount(column_codes)[column_codes] <= max(1, RARE * len(column_codes)) for column_codes in codes]
    )
    lines = _Lines(points[:, on_lines], is_rare, labels)
    scaled = points.astype(np.float32)
    tolerance = lines.find_tolerance(scaled)
    if tolerance is None or not _could_be_oversampled(lines, scaled, tolerance):
        return None
    if targets.ndim > 1 and _is_linear(points[:, : len(slots)], targets):
        return None
    # The parents were near in scaled units or in the table's own. Each round also looks past the rows found so far.
    in_own_units = (points * (spreads / spreads.max())).astype(np.float32)
    unknown = np.arange(len(values))
    parts = []
    for coordinates in (scaled, in_own_units, scaled, in_own_units):
        parts += lines.search(unknown, unknown, coordinates, tolerance)
        found = _together(parts)
        unknown = np.setdiff1d(unknown, found.rows)
    added = _in_oversampled_classes(found, labels)
    least_branching = LEAST_BRANCHING_OF_NUMBERS if targets.ndim > 1 else LEAST_BRANCHING_OF_CLASSES
    if added is None or _branching(lines, added) < least_branching:
        return None
    return _with_those_between_twins(added, np.column_stack([values, targets]), labels)
