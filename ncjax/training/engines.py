"""Engines: where a block keeps its runs, and how it takes the forward pass and the pull-back.

Rules, optimisers and loops are written for one run and shared by every engine.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

import jax
from jax import Array

from ncjax.training.inputs import derive_key, typed_key
from ncjax.training.model import apply_members

PullBack = Callable[[Array], Any]


@dataclass(frozen=True)
class Engine:
    """One run on one device, differentiated by `jax.vjp`."""

    run_axis: ClassVar[int | None] = None
    measure_rows: ClassVar[int] = 1024  # rows a batch when only measuring

    def each_run(self, function: Callable[..., Any]) -> Callable[..., Any]:
        return function if self.run_axis is None else jax.vmap(function, self.run_axis, self.run_axis)

    def each_member(self, function: Callable[..., Any], of_run: Any, *trees: Any) -> Any:
        """`function` on its run's value in `of_run` and one member's part of `trees`, for every member."""
        return self.each_run(jax.vmap(function, (None, *[0] * len(trees))))(of_run, *trees)

    def forward(self, state: Any, x: Array, train: bool) -> tuple[Array, PullBack, Any]:
        """Outputs, the map from a gradient at the outputs to one at the weights, and the members' next state."""

        def apply(params: Any, state: Any) -> tuple[Array, Any]:
            key = typed_key(derive_key(state.key, state.steps))
            return apply_members(state.member, params, state.member_state, x, key, train)

        outputs, vjp, member_state = jax.vjp(lambda p: self.each_run(apply)(p, state), state.params, has_aux=True)
        return outputs, lambda signal: vjp(signal)[0], member_state

    def loop(self, stop: Any, body: Callable[[Array, Any], Any], carry: Any) -> Any:
        """The innermost loop, over batches."""
        return jax.lax.fori_loop(0, stop, body, carry)

    def pack(self, runs: Any) -> Any:
        """From the layout that the host sees, runs first, to the engine's own."""
        return runs

    def unpack(self, runs: Any) -> Any:
        return runs


@dataclass(frozen=True)
class Vmap(Engine):
    """Many runs of any member, on the first axis."""

    run_axis = 0
    measure_rows = 256
