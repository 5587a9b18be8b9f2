"""Sets of rows, and all that one training run reads."""

from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ncjax.networks.protocol import Inputs
from ncjax.runtime.keys import Key
from ncjax.runtime.machine import full_precision
from ncjax.theory.arrays import is_traced, record, static

PROBE_ROWS = 128


@record
class Rows:
    """Rows of data. Those past `count` are padding, which gives differently sized sets one compiled shape."""

    x: Inputs
    y: Any
    weight: Any  # (rows,), or (rows, members) where each member has its own
    count: Any
    position: Any = None  # (rows,): where each is among all the rows, if these are a part and are to be resampled
    tail: int = static(default=0)  # if not 0, the rows of the short last batch, which is then not padded
    columns: tuple[str, ...] | None = static(default=None)  # the names of x's, if it was a table

    @property
    def capacity(self) -> int:
        """The rows with their padding."""
        return len(self.y)


@record
class TrainingData:
    """What a block of runs trains on. Data too big for memory come as several slabs an epoch."""

    train: Rows
    probe: Rows  # a few training rows, on which divergence is judged
    validation: Rows | None
    order_key: Key  # or one for each run, where a block of the native engine has several orders
    unlabelled: Inputs | None = None  # features alone, for a recipe with `disagreement`
    ends_epoch: Any = np.True_
    metrics: tuple[tuple[str, Any], ...] = static(default=())  # what else these rows are scored by


def map_rows(function: Any, *sets: Rows) -> Rows:
    """`function` on every array that has the rows first. All rows of the result count."""
    x, y, weight, position = jax.tree.map(function, *[(rows.x, rows.y, rows.weight, rows.position) for rows in sets])
    return Rows(x=x, y=y, weight=weight, position=position, count=np.int32(len(y)), columns=sets[0].columns)


def take_rows(rows: Rows, index: Any) -> Rows:
    """The rows at `index`, all of which count."""
    return map_rows(lambda array: array[index], rows)


def join_rows(sets: list[Rows]) -> Rows:
    """Several unpadded sets of rows as one."""
    return sets[0] if len(sets) == 1 else map_rows(lambda *arrays: np.concatenate(arrays), *sets)


def pad_rows(rows: Rows, capacity: int) -> Rows:
    """The rows with zeros after them, up to this capacity."""

    def pad(array: np.ndarray) -> np.ndarray:
        return np.pad(array, [(0, capacity - len(array))] + [(0, 0)] * (array.ndim - 1))

    return replace(map_rows(pad, rows), count=rows.count)


def positions_of(rows: Rows) -> Any:
    """Where each row is among all the rows, which is what a resampling knows it by."""
    return np.arange(rows.capacity, dtype=np.uint32) if rows.position is None else rows.position


@full_precision()
def row_weights(weight: Any) -> Any:
    """One weight a row, by which the whole ensemble is scored: the mean of its members', if each has its own."""
    return weight if weight.ndim == 1 else weight @ np.full(weight.shape[1], 1 / weight.shape[1], weight.dtype)


def with_unit_mean_weight(rows: Rows) -> Rows:
    """The rows with their weights scaled to a mean of 1, so that weights do not change the learning rate."""
    if not is_traced(rows.weight) and not rows.weight.any():
        raise ValueError("sample_weight is zero for every row of a training, validation or test set")
    return replace(rows, weight=rows.weight / rows.weight.mean())


def _has_weight(rows: Rows) -> Any:
    """Whether each row counts, for any member."""
    return rows.weight.reshape(rows.capacity, -1).any(1)


def probe_rows(train: Rows) -> Rows:
    """The rows on which divergence is judged: evenly spaced ones of an unpadded set that have weight, unweighted.

    The largest target is among them. Without it, learning of rare large targets could look like divergence.
    """
    n_rows = train.capacity
    xp = jnp if is_traced(train) else np
    counts = _has_weight(train)
    train = jax.tree.map(xp.asarray, train)
    index = np.linspace(0, n_rows - 1, min(PROBE_ROWS, n_rows)).astype(int)
    # A row without weight gives way to the next that has some, or else to the first.
    so_far = xp.cumsum(counts, dtype=np.int32)
    before = so_far[index] - counts[index].astype(np.int32)
    index = xp.searchsorted(so_far, before % xp.maximum(so_far[-1], 1) + 1)
    if n_rows > PROBE_ROWS:
        index = xp.append(index[:-1], xp.argmax(xp.where(counts, abs(train.y).reshape(n_rows, -1).max(1), -1)))
    probe = take_rows(train, index)
    return replace(probe, weight=np.ones(probe.capacity, np.float32))


def with_stand_ins(rows: Rows, probe: Rows) -> Rows:
    """The rows, with a probe row's values in place of each that has no weight.

    A weight of 0 cancels no overflow, and does not keep a row out of a network's batch statistics.
    """
    xp = jnp if is_traced(rows, probe) else np
    is_kept = _has_weight(rows) | (np.arange(rows.capacity) >= rows.count)
    if not is_traced(is_kept) and is_kept.all():
        return rows

    def filled(array: Any, spare: Any) -> Any:
        spare = spare[np.arange(rows.capacity) % probe.count]
        return xp.where(is_kept.reshape(-1, *[1] * (array.ndim - 1)), array, spare)

    x, y = jax.tree.map(filled, (rows.x, rows.y), (probe.x, probe.y))
    return replace(rows, x=x, y=y)


def padded_data(train: Rows, key: Key, capacity: int) -> TrainingData:
    """The data of a run that has only these training rows, padded to this capacity."""
    probe = pad_rows(probe_rows(train), min(PROBE_ROWS, capacity))
    return TrainingData(train=pad_rows(train, capacity), probe=probe, validation=None, order_key=key)
