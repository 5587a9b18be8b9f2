"""The vmap engine: many runs of any network, on the first axis."""

from dataclasses import dataclass
from typing import Any

import jax
from jax import Array
from typing_extensions import override

from ncjax.engines.compiled import Compiled
from ncjax.engines.work import Work
from ncjax.networks.protocol import Params, Separate
from ncjax.runtime.sizes import even_part
from ncjax.runtime.xla import step_counters
from ncjax.training.ensemble import State
from ncjax.training.layout import Layout
from ncjax.training.optimizers import Optimizers, OptimizerState, optimise

CPU_BYTES = 2**21  # a block must stay in the cache
ACCELERATOR_BYTES = 2**30


@dataclass(frozen=True)
class RunsFirst(Layout):
    """Many runs on the first axis, as the host has them, and then their members."""

    run_axis = 0
    measure_rows = 256

    @override
    def pack(self, runs: Any) -> Any:
        return runs

    unpack = pack

    def first_member(self, leaf: Array) -> Array:
        """One member's part of a block's array."""
        return leaf[0, 0]

    @override
    def optimise_members(
        self, optimizer: Optimizers, state: State, gradients: Params, step_scale: Array | None
    ) -> tuple[Params, OptimizerState]:
        """The members' next weights and optimiser state, with one count of steps for the whole block."""
        if isinstance(state.optimizer_state, Separate) or not jax.tree.leaves(state.params):
            return super().optimise_members(optimizer, state, gradients, step_scale)

        def next_state(params: Params, optimizer_state: OptimizerState) -> OptimizerState:
            return optimise(optimizer, None, params, optimizer_state, gradients=params)[1]

        leaves, structure = jax.tree.flatten(state.optimizer_state)
        of_one_member = jax.eval_shape(
            lambda trees: jax.tree.map(self.first_member, trees), (state.params, state.optimizer_state)
        )
        is_counter = step_counters(next_state, *of_one_member)
        counts = {i: self.first_member(leaf) for i, leaf in enumerate(leaves) if is_counter[i]}

        def of_member(step_scale: Array | None, params: Params, leaves: list[Any], gradients: Params) -> Any:
            optimizer_state = structure.unflatten([counts.get(i, leaf) for i, leaf in enumerate(leaves)])
            return optimise(optimizer, step_scale, params, optimizer_state, gradients)

        return self.each_member(of_member, step_scale, state.params, leaves, gradients)


@dataclass(frozen=True)
class Vmap(Compiled):
    """Many runs of any network, in blocks that JAX's `vmap` trains together."""

    layout: Layout = RunsFirst()

    name = "vmap"

    @override
    def obstacle(self, work: Work) -> str | None:
        return "keeps no history, so it serves sweep and not fit" if work.is_fit else None

    @override
    def width(self, work: Work) -> int:
        budget = CPU_BYTES if work.platform == "cpu" else ACCELERATOR_BYTES
        return even_part(work.n_runs, max(1, budget // work.run_bytes))
