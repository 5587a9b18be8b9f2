"""Every place where we lean on how XLA compiles today. Each changes speed and no result.

`tests/runtime/test_xla.py` reads the compiled programs, and fails when one stops working.
"""

import functools
import itertools
import operator
from collections.abc import Callable
from typing import Any

import jax
import jax.core
import jax.numpy as jnp
from jax import Array
from jax.experimental.xla_metadata import set_xla_metadata
from jax.extend.core import subjaxprs
from jax.interpreters.partial_eval import dce_jaxpr_consts

from ncjax.runtime.messages import warn

UNROLL = 32  # the longest chain of additions; compile time grows with it
CPU_OPTIONS: dict[str, Any] = {
    "xla_cpu_prefer_vector_width": 512,  # used where the processor has AVX-512
    "xla_cpu_experimental_ynn_fusion_type": "",  # library calls cannot be part of one kernel
}


def stored(values: Array) -> Array:
    """`values`, which XLA then computes once instead of again inside each of their users.

    It recomputes whatever it thinks cheap, whole layers included, and sees through `optimization_barrier`.
    It never recomputes a division. This one is by 1, or of a NaN.
    """
    return values / jnp.where(jnp.isnan(values), 2, 1).astype(values.dtype)


def contract(a: Array, b: Array, axis: int) -> Array:
    """`(a * b).sum(axis)` as a chain of additions, which XLA fuses into one pass; `.sum` and `dot` it does not."""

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


def mean_over(n: int, term: Callable[[Any], Array]) -> Array:
    """The mean of `term(i)` as additions, which XLA fuses with it. Its reductions over a first axis are far slower."""
    return jax.lax.fori_loop(1, n, lambda i, total: total + term(i), term(0), unroll=10) / n


def _without_dead_code(program: Any, like: Any) -> Callable[..., Any]:
    """A traced function whose results are `like`, capturing no value that they do not need."""
    jaxpr, captures, takes = dce_jaxpr_consts(program.jaxpr, [True] * len(program.out_avals))

    def run(*arguments: Any) -> Any:
        taken = itertools.compress(jax.tree.leaves(arguments), takes)
        results = jax.core.eval_jaxpr(jaxpr, list(itertools.compress(program.consts, captures)), *taken)
        return jax.tree.unflatten(jax.tree.structure(like), results)

    return run


def _sorts(jaxpr: Any) -> bool:
    return any(equation.primitive is jax.lax.sort_p for equation in jaxpr.eqns) or any(map(_sorts, subjaxprs(jaxpr)))


def loop_as_one_kernel(stop: Any, body: Callable[[Array, Any], Any], carry: Any) -> Any:
    """`fori_loop` as a single CPU function. Scheduling a step's tiny kernels apart costs more than they do."""
    program, like = jax.make_jaxpr(body, return_shape=True)(stop, carry)
    body = _without_dead_code(program, like)  # JAX 0.10 aborts the process if such a loop has an unused input
    if _sorts(program.jaxpr):  # as a median does; JAX 0.10 cannot link a sort into one function
        return jax.lax.fori_loop(0, stop, body, carry)
    carry = jax.jit(lambda stop, carry: jax.lax.fori_loop(0, stop, body, carry))(stop, carry)
    return set_xla_metadata(carry, xla_cpu_small_call="true", inlineable="false")


def tuned_or_plain(tuned: Callable[..., Any], plain: Callable[..., Any]) -> Callable[..., Any]:
    """`tuned` compiled with `CPU_OPTIONS`, or with a warning `plain` if XLA refuses. The first argument is static."""
    tuned = jax.jit(tuned, compiler_options=dict(CPU_OPTIONS))
    refused = set()

    def call(case: Any, *arguments: Any) -> Any:
        if case in refused:
            return plain(case, *arguments)
        try:
            return tuned(case, *arguments)
        except jax.errors.JaxRuntimeError as error:
            result = plain(case, *arguments)  # first, as it raises if the tuning was not to blame
            refused.add(case)
            cause = str(error).splitlines()[0]
            warn(f"this XLA refused our CPU tuning, so training is slower: {cause}")
            return result

    return call


def _channels_last(lhs: Array, rhs: Array, *, dimension_numbers: Any, **settings: Any) -> Array:
    """The same convolution, with its operands transposed to rows, space, channels."""
    (lhs_rows, lhs_channels, *lhs_space), (rhs_out, rhs_in, *rhs_space), (rows, channels, *space) = dimension_numbers
    last = lhs.ndim - 1
    data = (0, last, *range(1, last))
    kernel = (last, last - 1, *range(last - 1))
    result = jax.lax.conv_general_dilated_p.bind(
        lhs.transpose(lhs_rows, *lhs_space, lhs_channels),
        rhs.transpose(*rhs_space, rhs_in, rhs_out),
        dimension_numbers=jax.lax.ConvDimensionNumbers(data, kernel, data),
        **settings,
    )
    return jnp.moveaxis(result, range(lhs.ndim), (rows, *space, channels))


def with_fast_convolutions(function: Callable[[Array], Any]) -> Callable[[Array], Any]:
    """`function`, with each convolution in the one order of axes for which XLA's CPU back end has a fast routine.

    It transposes the others itself, but not inside a loop. A gradient's are all in other orders.
    """

    def rewritten(equation: Any) -> Any:
        if equation.primitive is not jax.lax.conv_general_dilated_p:
            return equation
        call = jax.jit(functools.partial(_channels_last, **equation.params))
        (new,) = jax.make_jaxpr(call)(*(operand.aval for operand in equation.invars)).eqns
        return new.replace(invars=equation.invars, outvars=equation.outvars)

    def run(argument: Array) -> Any:
        program, like = jax.make_jaxpr(function, return_shape=True)(argument)
        jaxpr = program.jaxpr.replace(eqns=[rewritten(equation) for equation in program.eqns])
        return jax.tree.unflatten(jax.tree.structure(like), jax.core.eval_jaxpr(jaxpr, program.consts, argument))

    return run


def step_counters(update: Callable[[Any, Any], Any], params: Any, state: Any) -> list[bool]:
    """Which leaves of an optimiser's `state` only count steps, so that a whole block of runs can share one.

    XLA would redo Adam's powers of a batched count for every weight. `update(params, state)` is the next state.
    """
    leaves, structure = jax.tree.flatten(state)
    counters = [leaf.shape == () and leaf.dtype == jnp.int32 for leaf in leaves]

    def next_counts(params: Any, per_member: list[Any], shared: list[Any]) -> list[Any]:
        leaves = [b if is_counter else a for a, b, is_counter in zip(per_member, shared, counters, strict=True)]
        return list(itertools.compress(jax.tree.leaves(update(params, structure.unflatten(leaves))), counters))

    two = jax.tree.map(lambda leaf: jax.ShapeDtypeStruct((2, *leaf.shape), leaf.dtype), (params, leaves))
    try:
        jax.eval_shape(jax.vmap(next_counts, in_axes=(0, 0, None), out_axes=None), *two, leaves)
    except ValueError:  # vmap found a count that depends on the member, as optax.apply_if_finite's does
        return [False] * len(counters)
    return counters
