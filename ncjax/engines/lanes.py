"""The lanes engine: many runs of a small MLP, with each member of each run in a SIMD lane.

Members and runs share the last axis, so each weight is a long vector and a layer is a few multiply-adds.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import Array
from typing_extensions import override

from ncjax.engines.compiled import advance_block, compiled_advance
from ncjax.engines.vmap import RunsFirst, Vmap
from ncjax.engines.work import Work
from ncjax.networks.mlp import ACTIVATIONS, MLP, layer_activations
from ncjax.networks.prior import Prior
from ncjax.networks.protocol import Variables, widened
from ncjax.runtime.sizes import ceil_div
from ncjax.runtime.xla import contract, loop_as_one_kernel, stored, tuned_or_plain
from ncjax.training.ensemble import State, map_members, variables_of
from ncjax.training.layout import Layout, PullBack
from ncjax.training.loop import Block
from ncjax.training.optimizers import is_list
from ncjax.training.recipe import needs_validation
from ncjax.training.rows import TrainingData

T = TypeVar("T")

LEAST_LANES = 64  # the compiler unrolls a shorter loop over lanes instead of vectorising it
MOST_LANES = 512
MOST_LANES_WITH_PATIENCE = 160  # narrow blocks empty sooner
KERNEL_VALUES = 20_000  # a block's largest kernel; past this a step leaves the cache
OUT_OF_CACHE_SLOWDOWN = 1.5
BLOCK_OVERHEAD = 24  # in lanes


def _ragged_overhead(width: int, lanes: int) -> float:
    """The lanes' worth of time that a block loses by not filling its vectors.

    A part-filled vector of 8 or 16 runs one lane at a time, and so does the mean over members.
    """
    return 4 * (lanes % 8) + lanes % 16 + (0.15 * lanes if width % 8 else 0)


def _layer_sums(a: Array, layer: dict[str, Array]) -> Array:
    """A layer's sums, before its activation. `a` is `(rows, inputs, lanes)`, and a kernel `(inputs, units, lanes)`."""
    return contract(a[:, :, None], layer["kernel"][None], axis=1) + layer["bias"][None]


def _prior_sums(member: MLP, prior: Prior, a: Array) -> Array:
    """What the priors add to the last layer's sums."""
    *hidden, last = prior.variables.params
    for layer in hidden:
        a = stored(ACTIVATIONS[member.activation](_layer_sums(a, layer)))
    return _layer_sums(a, last) * prior.scale[None, None]


@dataclass(frozen=True)
class MembersLast(RunsFirst):
    """The members of all runs on the last axis, with the MLP's forward pass and pull-back written out for that."""

    one_kernel: bool = False  # asks XLA's CPU back end to compile the loop over batches as a single function

    run_axis = -1
    measure_rows = 1

    @override
    def first_member(self, leaf: Array) -> Array:
        return leaf[..., 0]

    @override
    def each_member(self, function: Callable[..., tuple[Any, ...]], of_run: Array | None, *trees: Any) -> Any:
        if of_run is not None:
            n_lanes = jax.tree.leaves(trees)[0].shape[-1]
            of_run = stored(jnp.tile(of_run, n_lanes // len(of_run)) * 1.0).astype(of_run.dtype)
        return jax.vmap(function, -1, -1)(of_run, *trees)

    @override
    def forward(self, state: State, x: Array, train: bool) -> tuple[Array, PullBack, Variables]:
        assert isinstance(state.member, MLP)
        features = widened(state.member, x)[:, :, None]
        a = features
        tape = []
        for layer, activation in zip(state.params, layer_activations(state.member), strict=True):
            z = _layer_sums(a, layer)
            if state.prior is not None and layer is state.params[-1]:
                z += _prior_sums(state.member, state.prior, features)
            z = z if activation in (jax.nn.sigmoid, jnp.tanh) else stored(z)  # those two are stored anyway
            output, slope = jax.jvp(activation, (z,), (jnp.ones_like(z),))
            tape.append((a, layer["kernel"], slope))
            a = output

        def pull_back(signal: Array) -> Any:
            signal = jnp.moveaxis(stored(signal), 0, 2).reshape(a.shape)
            every_row = jnp.ones((len(x), 1, 1), signal.dtype)
            gradients = []
            for inputs, kernel, slope in reversed(tape):
                delta = stored(signal * slope)
                of_kernel = contract(inputs[:, :, None], delta[:, None], axis=0)
                gradients.append({"kernel": of_kernel, "bias": contract(every_row, delta, axis=0)})
                if len(gradients) < len(tape):
                    signal = contract(kernel[None], delta[:, None], axis=2)
            return tuple(reversed(gradients)), None

        outputs = jnp.moveaxis(a.reshape(*a.shape[:2], -1, len(state.steps)), 2, 0)
        return outputs, pull_back, variables_of(state)

    @override
    def loop(self, stop: Any, body: Callable[[Array, T], T], carry: T) -> T:
        return (loop_as_one_kernel if self.one_kernel else super().loop)(stop, body, carry)

    @override
    def pack(self, runs: Any) -> Any:
        def to_lanes(leaf: Array) -> Array:
            return jnp.moveaxis(leaf, (1, 0), (-2, -1)).reshape(*leaf.shape[2:], -1)

        return map_members(to_lanes, runs)

    @override
    def unpack(self, runs: Any) -> Any:
        def from_lanes(leaf: Array) -> Array:
            return jnp.moveaxis(leaf.reshape(*leaf.shape[:-1], -1, len(runs.strength)), (-2, -1), (1, 0))

        return map_members(from_lanes, runs)


def _advance_in_one_kernel(*arguments: Any) -> tuple[Block, Array]:
    return advance_block(MembersLast(one_kernel=True), *arguments)


_tuned_advance = tuned_or_plain(_advance_in_one_kernel, functools.partial(compiled_advance, MembersLast()))


@dataclass(frozen=True)
class Lanes(Vmap):
    """Many runs of a small MLP, in blocks that fill the processor's vectors and stay in its cache."""

    layout: Layout = MembersLast()

    name = "lanes"

    @override
    def obstacle(self, work: Work) -> str | None:
        if is_list(work.recipe.optimizer):
            return "needs one optimiser for all members"
        is_mlp = work.recipe.network is None and type(work.recipe.member) is MLP
        return super().obstacle(work) if is_mlp else "serves MLP members only"

    @override
    def width(self, work: Work) -> int:
        n_members = work.recipe.n_members
        kernels = [layer["kernel"].shape for layer in work.state.params]
        most = KERNEL_VALUES // max(max(n_in, work.batch_rows) * n_out for _, n_in, n_out in kernels)
        if needs_validation(work.recipe):
            most = min(most, MOST_LANES_WITH_PATIENCE)

        def cost(width: int) -> float:
            lanes = width * n_members
            slowdown = OUT_OF_CACHE_SLOWDOWN if lanes > max(most, LEAST_LANES) else 1
            return ceil_div(work.n_runs, width) * (lanes + BLOCK_OVERHEAD + _ragged_overhead(width, lanes)) * slowdown

        narrowest = ceil_div(LEAST_LANES, n_members)
        return min(range(narrowest, max(narrowest + 4, min(most, MOST_LANES) // n_members + 1)), key=cost)

    @override
    def train(self, work: Work, block: Block, data: TrainingData, budget: Any, until: Any) -> tuple[Block, Array]:
        if work.platform != "cpu":
            return super().train(work, block, data, budget, until)
        return _tuned_advance(work.compiled_recipe, block, data, budget, until)
