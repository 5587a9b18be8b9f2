"""The engine for one ensemble on a mesh: members, rows or both are sharded, and XLA adds the communication."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec

from ncjax.training.engines import Engine, PullBack
from ncjax.training.loop import Run, map_members

AXES = ("members", "rows")


@dataclass(frozen=True)
class Sharded(Engine):
    """The state is padded with idle members, so that every device holds as many."""

    mesh: Mesh
    n_members: int

    @classmethod
    def on(cls, mesh: Mesh, n_members: int) -> "Sharded":
        if not isinstance(mesh, Mesh) or not set(mesh.axis_names) <= set(AXES):
            raise ValueError(f"mesh must be a jax.sharding.Mesh with axes named from {AXES}; got {mesh}")
        # Explicit axes, the default of jax.make_mesh, do not pass through vmap.
        return cls(Mesh(mesh.devices, mesh.axis_names, (AxisType.Auto,) * len(mesh.axis_names)), n_members)

    @property
    def member_shards(self) -> int:
        return self.mesh.shape.get("members", 1)

    @property
    def padded_members(self) -> int:
        return -(-self.n_members // self.member_shards) * self.member_shards

    def sharding(self, *axes: str | None) -> NamedSharding:
        return NamedSharding(self.mesh, PartitionSpec(*(axis if axis in self.mesh.shape else None for axis in axes)))

    def _constrain(self, tree: Any, *axes: str | None) -> Any:
        return jax.lax.with_sharding_constraint(tree, self.sharding(*axes))

    def forward(self, state: Any, x: Array, train: bool) -> tuple[Array, PullBack, Any]:
        outputs, pull_back, member_state = super().forward(state, self._constrain(x, "rows"), train)
        # Every device gets all members' outputs, so any rule works. Nothing else crosses between members.
        outputs = self._constrain(self._constrain(outputs, "members", "rows"), None, "rows")

        def padded_pull_back(signal: Array) -> Any:
            signal = jnp.pad(signal, [(0, self.padded_members - self.n_members), (0, 0), (0, 0)])
            return pull_back(self._constrain(self._constrain(signal, None, "rows"), "members", "rows"))

        return outputs[: self.n_members], padded_pull_back, member_state

    def pack(self, runs: Run) -> Run:
        return map_members(lambda leaf: self._constrain(leaf, "members"), runs)

    unpack = pack

    def place(self, array: Any, *axes: str) -> Array:
        """A host array on the mesh. Each process reads only its own part."""
        array = np.asarray(array)
        return jax.make_array_from_callback(array.shape, self.sharding(*axes), lambda index: array[index])
