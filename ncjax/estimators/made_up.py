"""Finds rows that were made up between two others, as SMOTE makes them (Chawla et al. 2002).

Such a row lies exactly on the line between two near rows of its class, which real measurements never do. It tells a
model of both its parents, so it is never scored, and trains only a fold that trains on both.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from ncjax.estimators.encoder import robust_scale
from ncjax.estimators.folds import Splits
from ncjax.estimators.neighbours import MOST_COLUMNS, PROBES, nearest
from ncjax.estimators.schema import Feature, first_slots
from ncjax.runtime.sizes import ceil_div

NEIGHBOURS = 32
BENDS = 10.0 ** np.arange(-6, -1)  # the angles, in radians, by which rounding may have bent a line
LEAST_FOUND = 4  # among the probes
LEAST_PARENTS = 6  # in a class. SMOTE needs as many, and with fewer its rows simply lie along a line
MOST_MADE_UP = 0.9  # of the rows. With more, the columns follow one another by a rule
CHUNK_ROWS = 1024


class MadeUp(NamedTuple):
    """The made-up rows, and for each a row on either side of it along its line, which may be made up too."""

    rows: np.ndarray
    ends: np.ndarray  # (rows, 2)


class _Lines(NamedTuple):
    """The rows as points, among which to look for one that lies between two others."""

    points: np.ndarray
    is_novel: np.ndarray  # for each cell, whether no other row has its value
    labels: np.ndarray

    def _cosines(self, rows: np.ndarray, near: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The cosine of the angle at each row between each two of its `near` rows, and the distances to those."""
        offsets = self.points[near] - self.points[rows, None]
        lengths = np.linalg.norm(offsets, axis=2)
        directions = offsets / np.where(lengths > 0, lengths, 1)[..., None]
        # Rows on a grid line up too, so a line must cross two columns in which this row's value is novel.
        directions *= ((offsets != 0) & self.is_novel[rows, None]).sum(2, keepdims=True) >= 2
        return directions @ directions.swapaxes(1, 2), lengths

    def _with_neighbours(
        self, rows: np.ndarray, among: np.ndarray, places: np.ndarray
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Chunks of the `rows`, each with the nearest by their `places` of its class's rows `among` these."""
        for label in np.unique(self.labels[rows]):
            own, pool = rows[self.labels[rows] == label], among[self.labels[among] == label]
            if len(pool) >= LEAST_PARENTS:
                pool_places = places[pool]
                for chunk in np.array_split(own, ceil_div(len(own), CHUNK_ROWS)):
                    yield chunk, pool[nearest(pool_places, np.searchsorted(pool, chunk), NEIGHBOURS)[1]]

    def find_bend(self, places: np.ndarray) -> float | None:
        """The bend to allow, if a few probes show made-up rows. Chance lines up fewer rows at a tighter one."""
        rows = np.arange(len(places))
        chunks = self._with_neighbours(np.random.default_rng(0).permutation(rows)[:PROBES], rows, places)
        straightest = np.concatenate([[1], *(self._cosines(*chunk)[0].min((1, 2)) for chunk in chunks)])
        for bend in BENDS:
            n_within, n_closer = (np.sum(straightest < -np.cos(angle)) for angle in (bend, bend / 10))
            if n_closer >= max(LEAST_FOUND, 0.95 * n_within):
                return bend
        return None

    def search(self, rows: np.ndarray, places: np.ndarray, bend: float) -> Iterator[MadeUp]:
        """Those of the `rows` that lie between two others, each with the two that are furthest apart."""
        for chunk, near in self._with_neighbours(rows, rows, places):
            cosines, lengths = self._cosines(chunk, near)
            spans = ((cosines < -np.cos(bend)) * (lengths[:, :, None] + lengths[:, None])).reshape(len(chunk), -1)
            ends = np.column_stack(np.divmod(spans.argmax(1), near.shape[1]))
            is_between = spans.max(1) > 0
            yield MadeUp(chunk[is_between], np.take_along_axis(near, ends, 1)[is_between])


def _is_by_design(found: MadeUp, labels: np.ndarray) -> bool:
    """Whether these rows look added to a table. Oversampling leaves one class alone, and needs real rows in each."""
    sizes = np.bincount(labels)
    made_up = np.bincount(labels[found.rows], minlength=len(sizes))[sizes > 0]
    sizes = sizes[sizes > 0]
    spares_a_class = len(sizes) == 1 or (made_up <= 0.02 * sizes)[sizes >= sizes.max() / 2].any()
    has_parents = (sizes - made_up >= LEAST_PARENTS)[made_up > 0].all()
    return bool(spares_a_class and has_parents and made_up.sum() <= MOST_MADE_UP * len(labels))


def find_made_up(features: tuple[Feature, ...], values: np.ndarray, targets: np.ndarray) -> MadeUp | None:
    """The made-up rows, if there are any. `targets` are `(rows,)` labels, or `(rows, targets)` numbers."""
    slots = [slot for feature, slot in first_slots(features) if feature.kind == "number" and not feature.has_missing]
    slots = slots[:: ceil_div(len(slots), MOST_COLUMNS) or 1]
    # Whole numbers may have been rounded after the rows were made, so they tell which rows are near, but draw no line.
    has_fractions = [(values[:, slot] != np.floor(values[:, slot])).any() for slot in slots]
    if sum(has_fractions) < 2:
        return None
    numbers, labels = values[:, slots], targets
    if targets.ndim > 1:
        numbers, labels = np.hstack([numbers, targets]), np.zeros(len(values), int)
        has_fractions += [(column % 1).any() for column in targets.T]
    centres, spreads = robust_scale(numbers[:: ceil_div(len(numbers), 2000)])
    points = np.ascontiguousarray((numbers - centres) / spreads).clip(-1e6, 1e6)
    is_novel = np.column_stack([~pd.Index(column).duplicated(keep=False) for column in numbers.T[has_fractions]])
    lines, scaled = _Lines(points[:, has_fractions], is_novel, labels), points.astype(np.float32)
    if (bend := lines.find_bend(scaled)) is None:
        return None
    # The parents were near in scaled units or in the table's own. Each round also looks past the rows found so far.
    in_own_units = (points * (spreads / spreads.max())).astype(np.float32)
    unknown, parts = np.arange(len(values)), []
    for places in (scaled, in_own_units, scaled, in_own_units):
        parts += lines.search(unknown, places, bend)
        found = MadeUp(*map(np.concatenate, zip(*parts, strict=True)))
        unknown = np.setdiff1d(unknown, found.rows)
    return found if _is_by_design(found, labels) else None


def without_leaks(splits: Splits, made_up: MadeUp, n_rows: int) -> Splits:
    """The splits with no made-up row held out, and with those in training whose parents both are."""
    kept = []
    for train, held in splits:
        is_trained = np.isin(np.arange(n_rows), train)
        is_trained[made_up.rows] = True
        while (leaks := is_trained[made_up.rows] & ~is_trained[made_up.ends].all(1)).any():
            is_trained[made_up.rows[leaks]] = False
        if len(real_held := np.setdiff1d(held, made_up.rows)):
            kept.append((np.flatnonzero(is_trained), real_held))
    if not kept:
        raise ValueError("every row that cv holds out was made up between two others, as by SMOTE: give cv a number")
    return kept
