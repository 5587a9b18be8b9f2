"""Where `fit` gets its rows: memory, a memory-mapped file, or a re-iterable source of batches."""

import functools
import zlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from ncjax.runtime.keys import Key, host_seed
from ncjax.runtime.machine import release_pages
from ncjax.training.checks import check_column_order, check_rows
from ncjax.training.features import row_shape, row_values, shapes_of
from ncjax.training.recipe import Recipe
from ncjax.training.rows import Rows, join_rows, pad_rows, probe_rows, row_weights, take_rows, with_unit_mean_weight

Check = Callable[..., Rows]  # (x, y, sample_weight, row_numbers=) as checked rows
Digest = Callable[..., str] | None  # of arrays; None where no one will ask for one

SLAB_VALUES = 2**22  # of x, in memory at a time
STRIPES = 64  # pieces of a file in one slab, so that a sorted file still mixes


class InMemory:
    """All rows as the first slab, and the only one."""

    def __init__(self, rows: Rows, digest: Digest) -> None:
        self.first = with_unit_mean_weight(rows)
        self.probe = probe_rows(rows)
        self.targets = rows.y
        self.digest = digest(self.first) if digest else ""


class Streamed:
    """Rows read a slab at a time. `read(epoch)` yields checked pieces of any size; epoch None is a plain pass."""

    def __init__(self, read: Callable[[int | None], Iterable[Rows]], batch_size: int | None, digest: Digest) -> None:
        if batch_size is None:
            raise ValueError("full-batch training needs all rows in memory: give the recipe a batch_size")
        self._read = read
        self._batch_size = batch_size
        self._epoch = -1  # of the slab that was read last
        self._index = -1
        self._slabs = iter(())
        self._targets_at: dict[int, int] = {}  # from a checksum of a slab's positions to one of its targets
        # One pass before training finds bad cells, and counts the rows, the classes and the weight.
        self._count = 0
        total_weight = 0.0
        self.digest = ""
        largest = []
        probes = []
        for index, slab in enumerate(self.plain_pass()):
            self._check_order(slab)
            if index == 0:
                self.first = slab
            self.n_slabs = index + 1
            self._count += slab.capacity
            total_weight += float(row_weights(slab.weight).sum(dtype=np.float64))
            largest.append(slab.y.max(0))
            if slab.weight.any():
                probes.append(probe_rows(slab))
            if digest:
                self.digest = digest(slab, np.frombuffer(self.digest.encode(), np.uint8))
        if total_weight == 0:
            raise ValueError("the source gave no rows, or none with a weight above zero")
        self._mean_weight = total_weight / self._count
        self.targets = np.stack(largest)
        self.probe = probe_rows(join_rows(probes))

    def plain_pass(self) -> Iterator[Rows]:
        """The slabs in the source's own order, unpadded and with their weights as given."""
        return self._regroup(epoch=None)

    def _check_order(self, slab: Rows) -> None:
        """Refuse rows that are to be resampled, if their positions had other targets in an earlier pass."""
        if slab.position is None:
            return
        positions, targets = (zlib.crc32(array.tobytes()) for array in (slab.position, slab.y))
        if self._targets_at.setdefault(positions, targets) != targets:
            raise ValueError(
                "resample knows a row by its position, but the source gave its rows in another order this time. "
                "Turn its shuffling off: fit shuffles them itself"
            )

    def _regroup(self, epoch: int | None) -> Iterator[Rows]:
        """An epoch's pieces, joined and cut into slabs of whole batches."""
        held: list[Rows] = []
        n_held = 0
        shapes = None
        for piece in self._read(epoch):
            piece_shapes = (row_shape(piece.x), piece.y.shape[1:], piece.weight.shape[1:])
            shapes = shapes or piece_shapes
            if piece_shapes != shapes:
                raise ValueError(
                    f"batches must have rows of one shape; one has x {shapes_of(piece.x)}, y {piece.y.shape} "
                    f"and weights {piece.weight.shape}"
                )
            size = max(1, SLAB_VALUES // row_values(piece.x) // self._batch_size) * self._batch_size
            held.append(piece)
            n_held += piece.capacity
            while n_held >= size:
                rows = join_rows(held)
                yield take_rows(rows, slice(size))
                held = [take_rows(rows, slice(size, None))]
                n_held = n_held - size
        if n_held:
            yield join_rows(held)

    def slab(self, epoch: int, index: int) -> Rows:
        """An epoch's slab, padded to the size of the first. They are asked for in order."""
        if self._epoch != epoch:
            self._epoch = epoch
            self._index = -1
            self._slabs = self._regroup(epoch)
        size = self.first.capacity
        while self._index < index:
            self._index += 1
            rows = next(self._slabs, None)
            expected = min(size, self._count - self._index * size)
            is_last = self._index == self.n_slabs - 1
            if rows is None or rows.capacity != expected or (is_last and next(self._slabs, None) is not None):
                raise ValueError(f"the source gave {self._count} rows at first and another number in epoch {epoch}")
            self._check_order(rows)
            self._current = pad_rows(replace(rows, weight=rows.weight / self._mean_weight), size)
        return self._current


def _read_mapped(check: Check, arrays: list[Any], order_key: Key | None, epoch: int | None) -> Iterator[Rows]:
    """The rows of a memory-mapped file in checked stripes, which come in a new order each epoch."""
    size = max(1, SLAB_VALUES // arrays[0][0].size // STRIPES)
    starts = np.arange(0, len(arrays[0]), size)
    if epoch is not None and order_key is not None:
        starts = host_seed(order_key, epoch).permutation(starts)
    for start in starts:
        stripe = [np.array(array[start : start + size]) for array in arrays]
        for array in arrays:
            release_pages(array)
        yield check(*stripe, row_numbers=range(start, start + size))


def _read_batches(check: Check, batches: Iterable[Any]) -> Iterator[Rows]:
    """A source's batches, each checked."""
    start = 0
    columns = None
    for batch in batches:
        if not isinstance(batch, tuple | list) or len(batch) not in (2, 3):
            raise TypeError("with y=None, x must yield batches (x, y) or (x, y, sample_weight)")
        rows = check(*batch, row_numbers=range(start, 2**62))
        columns = columns or rows.columns
        check_column_order(columns, rows.columns, "a batch")
        start += rows.capacity
        yield jax.tree.map(np.array, rows)  # a loader may reuse its buffers


def open_source(recipe: Recipe, x: Any, y: Any, sample_weight: Any, key: Key, digest: Digest) -> InMemory | Streamed:
    """The source of a fit's rows that suits `x`. The `key` sets the order in which a file is read."""
    check = functools.partial(check_rows, recipe)
    if y is None:
        if not isinstance(x, Iterable) or isinstance(x, Iterator):
            raise TypeError("with y=None, x must be a source of batches that restarts each epoch: not a generator")
        if sample_weight is not None:
            raise ValueError("a source gives its weights in its batches, as (x, y, sample_weight)")
        return Streamed(lambda epoch: _read_batches(check, x), recipe.batch_size, digest)
    if isinstance(x, np.memmap) and x.size > SLAB_VALUES:
        arrays = [np.asanyarray(array) for array in (x, y, sample_weight) if array is not None]
        if len({len(array) for array in arrays}) > 1:
            raise ValueError(f"x, y and sample_weight must have as many rows; got {[a.shape for a in arrays]}")
        order_key = key if recipe.shuffle else None
        return Streamed(lambda epoch: _read_mapped(check, arrays, order_key, epoch), recipe.batch_size, digest)
    return InMemory(check(x, y, sample_weight), digest)
