"""An MLP's weights as the kernel holds them: member m of a pack's run r is in lane m × runs + r."""

import math
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from ncjax.networks.mlp import MLP, Layers, as_layers, count_weights
from ncjax.networks.tabular import TabularMLP, table_of
from ncjax.runtime.sizes import ceil_div
from ncjax.training.ensemble import Ensemble

ALIGNMENT = 64  # bytes, as the widest vectors need
PART_WEIGHTS = 2048  # of each member, that are packed or unpacked at a time
CACHE_BYTES = 30_000  # of weights that a step on one row can keep in the nearest cache
SLICE_ROWS = 33  # pack.h's SLICE: the most rows between two meetings of a team
THREAD_WORK = 50_000  # weights × rows, in vectors: about 40 µs
UNCACHED_COST = 1.15  # of such a step, with more weights than that
PACK_OVERHEAD = 1.5  # in vectors: what a step on one row waits for, whatever the pack's size


def count_gates(member: MLP | TabularMLP) -> int:
    """How many gates a member has: one for each column of a `TabularMLP`."""
    return len(member.columns) if isinstance(member, TabularMLP) else 0


def widths_of(ensemble: Ensemble) -> tuple[int, ...]:
    """The rows of the first layer's kernel, and then each layer's units."""
    member: Any = ensemble.member
    n_inputs = len(table_of(member).column) if isinstance(member, TabularMLP) else ensemble.input_shape[0]
    return (n_inputs, *member.hidden, math.prod(ensemble.output_shape))


def aligned_zeros(shape: tuple[int, ...]) -> np.ndarray:
    """A float32 array that the kernel can read as vectors."""
    n_bytes = 4 * math.prod(shape)
    memory = np.zeros(n_bytes + ALIGNMENT, np.uint8)
    return memory[-memory.ctypes.data % ALIGNMENT :][:n_bytes].view(np.float32).reshape(shape)


@dataclass(frozen=True)
class Packing:
    """How some runs' members are dealt into packs, and into the lanes of each pack's vectors."""

    widths: tuple[int, ...]  # of the inputs, and then of each layer
    n_members: int
    n_runs: int
    lanes: int
    runs: int  # in a pack: a power of two, so that each run has the same lanes in every vector
    n_gates: int = 0  # a TabularMLP's, which follow the last layer

    @classmethod
    def of(
        cls, widths: tuple[int, ...], n_members: int, n_runs: int, lanes: int, batch_rows: int, n_gates: int = 0
    ) -> "Packing":
        """The packing that leaves fewest lanes idle, among those that suit the cache."""

        def cost(packing: Packing) -> float:
            if batch_rows > 1:
                return packing.packs * packing.groups
            is_cached = packing.groups * packing.size * lanes * 4 <= CACHE_BYTES
            return packing.packs * (packing.groups + PACK_OVERHEAD) * (1 if is_cached else UNCACHED_COST)

        return min((cls(widths, n_members, n_runs, lanes, 2**power, n_gates) for power in range(7)), key=cost)

    @property
    def packs(self) -> int:
        """How many packs hold all the runs."""
        return ceil_div(self.n_runs, self.runs)

    @property
    def groups(self) -> int:
        """How many vectors hold one weight of all the members in a pack."""
        return ceil_div(self.n_members * self.runs, self.lanes)

    @property
    def size(self) -> int:
        """How many weights a member has."""
        return count_weights(self.widths) + self.n_gates

    def prior_shape(self, n_rows: int) -> tuple[int, ...]:
        """The shape of the priors' outputs on so many rows."""
        return self.packs, n_rows, self.groups, self.widths[-1], self.lanes

    def most_threads(self, batch_rows: int) -> int:
        """How many threads can share one run's step: each needs a group, and work enough to be worth a meeting."""
        if self.n_runs > 1 or self.n_gates or batch_rows == 1:
            return 1
        return max(1, min(self.groups, self.groups * self.size * min(batch_rows, SLICE_ROWS) // THREAD_WORK))

    def each_run(self, values: Any, dtype: type) -> np.ndarray:
        """A new array with an entry for every run of every pack. Spare ones repeat the first runs."""
        if len(values) != self.n_runs:
            raise ValueError(f"the block has {self.n_runs} runs, but one of its arrays has shape {values.shape}")
        return np.asarray(values)[np.arange(self.packs * self.runs) % self.n_runs].astype(dtype, copy=False)

    def _places(self, n_runs: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The pack, the group and the lane of each member of the first runs. They broadcast to `(runs, members)`."""
        pack, run = np.divmod(np.arange(n_runs)[:, None], self.runs)
        group, lane = np.divmod(np.arange(self.n_members) * self.runs + run, self.lanes)
        return pack, group, lane

    def _parts(self) -> list[slice]:
        """A member's weights, in parts whose vectors stay in the cache while one lane after another is copied."""
        return [slice(first, first + PART_WEIGHTS) for first in range(0, self.size, PART_WEIGHTS)]

    def pack(self, layers: Layers) -> np.ndarray:
        """Layers of `(runs, members, ...)` as a new `(packs, groups, weights, lanes)`."""
        first = (self.n_runs, self.n_members)
        parts = []
        for layer, n_in, n_out in zip(layers, self.widths[:-1], self.widths[1:], strict=True):
            if (layer["kernel"].shape, layer["bias"].shape) != ((*first, n_in, n_out), (*first, n_out)):
                raise ValueError(f"a layer of shape {layer['kernel'].shape} does not fit the recipe's {self.widths}")
            parts += [np.reshape(layer["kernel"], (*first, -1)), layer["bias"]]
        weights = np.concatenate([*parts, layers[0]["gates"]] if self.n_gates else parts, -1)
        if self.packs * self.runs > self.n_runs:
            weights = self.each_run(weights, np.float32)
        packed = aligned_zeros((self.packs, self.groups, self.size, self.lanes))
        places = self._places(len(weights))
        for part in self._parts():
            packed.swapaxes(2, 3)[(*places, part)] = weights[..., part]
        return packed

    def unpack(self, packed: np.ndarray) -> Layers:
        """Undo `pack`."""
        weights = np.empty((self.n_runs, self.n_members, self.size), np.float32)
        places = self._places(self.n_runs)
        for part in self._parts():
            weights[..., part] = packed.swapaxes(2, 3)[(*places, part)]
        return jax.tree.map(np.ndarray.copy, as_layers(weights, self.widths))

    def pack_sums(self, sums: np.ndarray) -> np.ndarray:
        """Each run's sum, `(runs, 2)`, as a new `(packs, spans, 2, lanes)`."""
        by_run = self.each_run(sums, np.float32).reshape(self.packs, self.runs, 2)
        by_lane = by_run[:, np.arange(max(self.runs, self.lanes)) % self.runs]
        packed = aligned_zeros((self.packs, ceil_div(self.runs, self.lanes), 2, self.lanes))
        packed[...] = by_lane.reshape(self.packs, -1, self.lanes, 2).swapaxes(2, 3)
        return packed

    def unpack_sums(self, packed: np.ndarray) -> np.ndarray:
        """Undo `pack_sums`."""
        return packed.swapaxes(2, 3).reshape(self.packs, -1, 2)[:, : self.runs].reshape(-1, 2)[: self.n_runs]
