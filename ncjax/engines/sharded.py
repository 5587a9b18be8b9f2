"""The engine for one ensemble on a mesh: members, rows or both are sharded, and XLA adds the communication."""

from dataclasses import dataclass
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec
from typing_extensions import override

from ncjax.engines.compiled import Compiled
from ncjax.engines.work import Work
from ncjax.networks.protocol import Inputs, Variables
from ncjax.runtime.sizes import round_up
from ncjax.training.ensemble import State, map_members
from ncjax.training.layout import Layout, PullBack, as_block, only_run
from ncjax.training.model import Model

T = TypeVar("T")

AXES = ("members", "rows")


@dataclass(frozen=True)
class OnMesh(Layout):
    """One run on a mesh. Its state is padded with idle members, so that every device holds as many."""

    mesh: Mesh
    n_members: int

    @property
    def member_shards(self) -> int:
        """Among how many devices the members are divided."""
        return self.mesh.shape.get("members", 1)

    @property
    def padded_members(self) -> int:
        """The members, with the idle ones."""
        return round_up(self.n_members, self.member_shards)

    def sharding(self, *axes: str | None) -> NamedSharding:
        """An array's first axes divided along these axes of the mesh, where it has them."""
        return NamedSharding(self.mesh, PartitionSpec(*(axis if axis in self.mesh.shape else None for axis in axes)))

    def _constrain(self, tree: Any, *axes: str | None) -> Any:
        return jax.lax.with_sharding_constraint(tree, self.sharding(*axes))

    @override
    def forward(self, state: State, x: Inputs, train: bool) -> tuple[Array, PullBack, Variables]:
        outputs, pull_back, after = super().forward(state, self._constrain(x, "rows"), train)
        # Every device gets all members' outputs, so any rule works. Nothing else crosses between members.
        outputs = self._constrain(self._constrain(outputs, "members", "rows"), None, "rows")

        idle = len(outputs) - self.n_members

        def padded_pull_back(signal: Array) -> Any:
            signal = jnp.pad(signal, [(0, idle), (0, 0), (0, 0)])
            return pull_back(self._constrain(self._constrain(signal, None, "rows"), "members", "rows"))

        return outputs[: self.n_members], padded_pull_back, after

    def padded(self, leaf: Any) -> Any:
        """A block's array with its idle members, which are copies of real ones so that their outputs are finite."""
        return leaf if leaf.shape[1] == self.padded_members else leaf[:, np.arange(self.padded_members) % leaf.shape[1]]

    @override
    def pack(self, runs: T) -> T:
        return map_members(lambda leaf: self._constrain(leaf, "members"), only_run(map_members(self.padded, runs)))

    @override
    def unpack(self, runs: T) -> T:
        return map_members(lambda leaf: self._constrain(leaf, None, "members"), as_block(runs))


@dataclass(frozen=True)
class Sharded(Compiled):
    """One run, spread over the devices of a mesh."""

    layout: OnMesh
    spans_processes: bool = False

    name = "sharded"

    @override
    def memory(self, work: Work) -> float:
        on_cpu = self.layout.mesh.devices.flat[0].platform == "cpu"  # whose devices share one memory
        return super().memory(work) / (jax.process_count() if on_cpu else self.layout.member_shards)

    @override
    def place(self, tree: T, device: Any = None) -> T:
        def on_mesh(array: np.ndarray, *axes: str | None) -> Array:
            """The array with these axes sharded. Each process reads only its own part."""
            return jax.make_array_from_callback(array.shape, self.layout.sharding(*axes), lambda index: array[index])

        tree = jax.tree.map(np.asarray, tree)
        tree = map_members(lambda leaf: on_mesh(self.layout.padded(leaf), None, "members"), tree)
        return jax.tree.map(lambda leaf: on_mesh(leaf) if isinstance(leaf, np.ndarray) else leaf, tree)

    @override
    def gather(self, tree: T) -> T:
        return map_members(lambda leaf: leaf[:, : self.layout.n_members], super().gather(tree))

    @override
    def hand_over(self, models: Model) -> Model:
        can_stay = not self.spans_processes and self.layout.padded_members == self.layout.n_members
        return super().hand_over(models) if can_stay else only_run(self.gather(models))


def sharded_engine(mesh: Mesh, n_members: int) -> Sharded:
    """The engine for an ensemble of this size on a user's mesh."""
    if not isinstance(mesh, Mesh) or not set(mesh.axis_names) <= set(AXES):
        raise ValueError(f"mesh must be a jax.sharding.Mesh with axes named from {AXES}; got {mesh}")
    # Explicit axes, the default of jax.make_mesh, do not pass through vmap.
    mesh = Mesh(mesh.devices, mesh.axis_names, (AxisType.Auto,) * len(mesh.axis_names))
    return Sharded(OnMesh(mesh, n_members), mesh.is_multi_process)
