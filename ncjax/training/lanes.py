"""The lanes engine: many runs of a small MLP, one run to a SIMD lane.

Runs lie on the last axis, so each weight is a vector and a layer is a few vector multiply-adds.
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

UNROLL = 32  # the longest chain; compile time grows with it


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

    def forward(self, state: Any, x: Array, train: bool) -> tuple[Array, PullBack, Any]:
        # Activations are (members, rows, units, lanes); a kernel is (members, inputs, units, lanes).
        a = x[None, :, :, None]
        tape = []
        for layer, activation in zip(state.params, layer_activations(state.member), strict=True):
            z = contract(a[:, :, :, None], layer["kernel"][:, None], axis=2) + layer["bias"][:, None]
            output, slope = jax.jvp(activation, (z,), (jnp.ones_like(z),))
            tape.append((a, layer["kernel"], slope))
            a = output

        def pull_back(signal: Array) -> Any:
            gradients = []
            for a, kernel, slope in reversed(tape):
                delta = signal * slope
                every_row = jnp.ones((1, len(x), 1, 1), delta.dtype)
                gradients.append(
                    {"kernel": contract(a[:, :, :, None], delta[:, :, None], 1), "bias": contract(every_row, delta, 1)}
                )
                if len(gradients) < len(tape):
                    signal = contract(kernel[:, None], delta[:, :, None], axis=3)
            return tuple(reversed(gradients))

        return a, pull_back, state.member_state

    def loop(self, stop: Any, body: Callable[[Array, Any], Any], carry: Any) -> Any:
        if not self.one_kernel:
            return super().loop(stop, body, carry)
        # Otherwise the runtime schedules each of a step's tiny kernels apart, which costs more than they do.
        carry = jax.jit(lambda stop, carry: jax.lax.fori_loop(0, stop, body, carry))(stop, carry)
        return set_xla_metadata(carry, xla_cpu_small_call="true", inlineable="false")

    def pack(self, runs: Any) -> Any:
        return jax.tree.map(lambda leaf: jnp.moveaxis(leaf, 0, -1), runs)

    def unpack(self, runs: Any) -> Any:
        return jax.tree.map(lambda leaf: jnp.moveaxis(leaf, -1, 0), runs)
