"""The lanes engine: many runs of a small MLP, with each member of each run in a SIMD lane.

Members and runs share the last axis, so each weight is a long vector and a layer is a few multiply-adds.
Contractions are written as chains of additions, which XLA fuses into one pass; `.sum` and `dot` it does not.
"""

import functools
import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.experimental.xla_metadata import set_xla_metadata

from ncjax.members.mlp import layer_activations
from ncjax.training.engines import Engine, PullBack
from ncjax.training.loop import Run, map_members

UNROLL = 32  # the longest chain; compile time grows with it


def stored(values: Array) -> Array:
    """`values`, which XLA then computes once instead of again inside each of their users.

    It recomputes whatever it thinks cheap, whole layers included, and sees through `optimization_barrier`.
    It never recomputes a division.
    """
    return values / (values * 0 + 1)


def contract(a: Array, b: Array, axis: int) -> Array:
    """`(a * b).sum(axis)` for arrays of one rank that broadcast on the other axes."""

    def chain(a: Array, b: Array) -> Array:
        pairs = zip(jnp.unstack(a, axis=axis), jnp.unstack(b, axis=axis), strict=True)
        return functools.reduce(operator.add, (p * q for p, q in pairs))

    size = a.shape[axis]
    if size <= UNROLL:
        return chain(a, b)

    def part(start: Any, length: int) -> Array:
        return chain(*(jax.lax.dynamic_slice_in_dim(array, start, length, axis) for array in (a, b)))

    first = size % UNROLL or UNROLL
    return jax.lax.fori_loop(
        0, (size - first) // UNROLL, lambda i, total: total + part(first + i * UNROLL, UNROLL), part(0, first)
    )


@dataclass(frozen=True)
class Lanes(Engine):
    """`one_kernel` asks XLA's CPU back end to compile the loop over batches as a single function."""

    one_kernel: bool = False

    run_axis = -1
    measure_rows = 1

    def each_member(self, function: Callable[..., Any], of_run: Any, *trees: Any) -> Any:
        n_lanes = jax.tree.leaves(trees)[0].shape[-1]
        of_lane = stored(jnp.tile(of_run, n_lanes // len(of_run)) * 1.0).astype(of_run.dtype)
        return jax.vmap(function, -1, -1)(of_lane, *trees)

    def forward(self, state: Any, x: Array, train: bool) -> tuple[Array, PullBack, Any]:
        # Activations are (rows, units, lanes) and a kernel is (inputs, units, lanes).
        a = x[:, :, None]
        tape = []
        for layer, activation in zip(state.params, layer_activations(state.member), strict=True):
            z = contract(a[:, :, None], layer["kernel"][None], axis=1) + layer["bias"][None]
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
            return tuple(reversed(gradients))

        outputs = jnp.moveaxis(a.reshape(*a.shape[:2], -1, len(state.steps)), 2, 0)
        return outputs, pull_back, state.member_state

    def loop(self, stop: Any, body: Callable[[Array, Any], Any], carry: Any) -> Any:
        if not self.one_kernel:
            return super().loop(stop, body, carry)
        # Otherwise the runtime schedules each of a step's tiny kernels apart, which costs more than they do.
        carry = jax.jit(lambda stop, carry: jax.lax.fori_loop(0, stop, body, carry))(stop, carry)
        return set_xla_metadata(carry, xla_cpu_small_call="true", inlineable="false")

    def pack(self, runs: Run) -> Run:
        def to_lanes(leaf: Array) -> Array:
            return jnp.moveaxis(leaf, (1, 0), (-2, -1)).reshape(*leaf.shape[2:], -1)

        return map_members(to_lanes, runs)

    def unpack(self, runs: Run) -> Run:
        def from_lanes(leaf: Array) -> Array:
            return jnp.moveaxis(leaf.reshape(*leaf.shape[:-1], -1, len(runs.strength)), (-2, -1), (1, 0))

        return map_members(from_lanes, runs)
