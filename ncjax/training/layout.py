"""Where a block keeps its runs, and how it takes the forward pass and the pull-back.

The step and the loop are written for one run. A JAX engine has a layout that fits them to its arrays.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, ClassVar, TypeVar

import jax
from jax import Array

from ncjax.networks.protocol import Inputs, Params, Separate, Variables, for_each_member
from ncjax.runtime.keys import derive_key, typed_key
from ncjax.training.ensemble import State, apply_ensemble
from ncjax.training.optimizers import Optimizer, Optimizers, OptimizerState, is_list, optimise

T = TypeVar("T")
PullBack = Callable[[Array], tuple[Params, Params]]  # from a gradient at the outputs to the members' and the shared


def as_block(run: T) -> T:
    """One run's arrays as those of a block of one."""
    return jax.tree.map(lambda leaf: leaf[None], run)


def only_run(block: T) -> T:
    """The arrays of the run in a block of one."""
    return jax.tree.map(lambda leaf: leaf[0], block)


@dataclass(frozen=True)
class Layout:
    """One run on one device, differentiated by `jax.vjp`."""

    run_axis: ClassVar[int | None] = None
    measure_rows: ClassVar[int] = 1024  # rows a batch when only measuring

    def each_run(self, function: Callable[..., T]) -> Callable[..., T]:
        """A function of one run's arrays as one of a block's."""
        return function if self.run_axis is None else jax.vmap(function, self.run_axis, self.run_axis)

    def each_member(self, function: Callable[..., tuple[Any, ...]], of_run: Array | None, *trees: Any) -> Any:
        """`function` on its run's value in `of_run` and one member's part of `trees`, for every member."""

        def in_one_run(value: Array | None, *trees: Any) -> Any:
            return for_each_member(functools.partial(function, value), *trees)

        return self.each_run(in_one_run)(of_run, *trees)

    def forward(self, state: State, x: Inputs, train: bool) -> tuple[Array, PullBack, Variables]:
        """Outputs `(members, rows, outputs)` for each run, their pull-back, and the network's next state."""

        def apply(params: Params, shared_params: Params, state: State) -> tuple[Array, Variables]:
            key = typed_key(derive_key(state.key, state.steps))
            return apply_ensemble(replace(state, params=params, shared_params=shared_params), x, key, train)

        return jax.vjp(
            lambda *params: self.each_run(apply)(*params, state), state.params, state.shared_params, has_aux=True
        )

    def optimise_members(
        self, optimizer: Optimizers, state: State, gradients: Params, step_scale: Array | None
    ) -> tuple[Params, OptimizerState]:
        """The members' next weights and optimiser states. Each has its own optimiser."""
        if state.params is None:  # all weights are shared
            return None, None
        arguments = step_scale, state.params, state.optimizer_state, gradients
        if not is_list(optimizer):
            return self.each_member(functools.partial(optimise, optimizer), *arguments)

        def by_own_optimizers(step_scale: Array | None, *trees: Any) -> Any:
            def of_member(params: Params, optimizer_state: OptimizerState, gradients: Params, own: Optimizer) -> Any:
                return optimise(own, step_scale, params, optimizer_state, gradients)

            return for_each_member(of_member, *trees, Separate(optimizer))

        return self.each_run(by_own_optimizers)(*arguments)

    def optimise_shared(
        self, optimizer: Optimizers, state: State, gradients: Params, step_scale: Array | None
    ) -> tuple[Params, OptimizerState]:
        """The next shared weights, and their optimiser's state."""
        one = self.each_run(functools.partial(optimise, optimizer))
        return one(step_scale, state.shared_params, state.shared_optimizer_state, gradients)

    def loop(self, stop: Any, body: Callable[[Array, T], T], carry: T) -> T:
        """The innermost loop, over batches."""
        return jax.lax.fori_loop(0, stop, body, carry)

    def pack(self, runs: T) -> T:
        """From the arrays that the host sees, runs first, to this layout's own."""
        return only_run(runs)

    def unpack(self, runs: T) -> T:
        """Undo `pack`."""
        return as_block(runs)
