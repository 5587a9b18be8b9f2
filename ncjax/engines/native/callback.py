"""A JAX function with a faster twin on the host, which a compiled program calls wherever it can.

`jax.pure_callback` cannot be differentiated or exported, and must be chosen before it is known how many times `vmap`
will repeat it. This primitive notes each `vmap`, and which results are read, and chooses only when the program is
compiled.
"""

import contextlib
from collections.abc import Callable, Generator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir, partial_eval


class Axis(NamedTuple):
    """What one `vmap` maps over."""

    size: int
    is_mapped: Any  # a pytree like the arguments, with a bool for each array


# From the axes, outermost first, and a bool for each result that says whether the program reads it, to the twin; or to
# None, if JAX would be faster. The twin takes NumPy arrays, each with the axes that map it in front, and its results
# have all the axes in front. It must not compute with JAX.
TwinFor = Callable[[list[Axis], Any], Callable[..., Any] | None]


class _Call(NamedTuple):
    """All of a call but its arrays."""

    function: Callable[..., Any]
    twin_for: TwinFor
    structure: Any  # of the arguments
    results: tuple[jax.ShapeDtypeStruct, ...]  # without the axes
    result_structure: Any
    is_read: tuple[bool, ...]  # for each result
    axes: tuple[Axis, ...] = ()  # with `is_mapped` as a flat tuple


def _in_jax(*arrays: Any, call: _Call) -> list[Any]:
    def function(*arrays: Any) -> list[Any]:
        return jax.tree.leaves(call.function(*call.structure.unflatten(arrays)))

    mapped: Any = function
    for axis in reversed(call.axes):
        mapped = jax.vmap(mapped, tuple(0 if is_mapped else None for is_mapped in axis.is_mapped))
    return mapped(*arrays)


def _result_types(first: Any, *_: Any, call: _Call) -> list[Any]:
    """Under `shard_map`, the results vary among the devices as the first argument does."""
    sizes = tuple(axis.size for axis in call.axes)
    whole = first.sharding.update(spec=jax.P())
    return [first.update(shape=sizes + r.shape, dtype=r.dtype, weak_type=False, sharding=whole) for r in call.results]


def _add_axis(arrays: Any, positions: Any, *, call: _Call) -> tuple[list[Any], list[int]]:
    arrays = [array if at is None else jnp.moveaxis(array, at, 0) for array, at in zip(arrays, positions, strict=True)]
    is_mapped = tuple(at is not None for at in positions)
    axis = Axis(arrays[is_mapped.index(True)].shape[0], is_mapped)
    return _primitive.bind(*arrays, call=call._replace(axes=(axis, *call.axes))), [0] * len(call.results)


def _derivative(arrays: Any, tangents: Any, *, call: _Call) -> Any:
    moving = {i: tangent for i, tangent in enumerate(tangents) if not isinstance(tangent, ad.Zero)}

    def of_moving(moved: dict[int, Any]) -> list[Any]:
        return _in_jax(*(moved.get(i, array) for i, array in enumerate(arrays)), call=call)

    results, slopes = jax.jvp(of_moving, ({i: arrays[i] for i in moving},), (moving,))
    return results, [ad.Zero(jax.typeof(slope)) if slope.dtype == jax.dtypes.float0 else slope for slope in slopes]


def _note_what_is_read(is_read: list[bool], *rest: Any) -> tuple[list[bool], Any]:
    """JAX calls this as it removes dead code. It returns which arguments are needed, and the equation to keep."""
    equation = rest[-1]  # later releases of JAX pass a further list before it
    if not any(is_read):
        return [False] * len(equation.invars), None
    call = equation.params["call"]._replace(is_read=tuple(is_read))
    return [True] * len(equation.invars), equation.replace(params={"call": call})


def _lower(context: Any, *operands: Any, call: _Call) -> Any:
    module = context.module_context
    # An exported program cannot hold a callback, and one that XLA spreads over devices would have to gather for it.
    can_call = not module.lowering_parameters.for_export and getattr(module.axis_context, "num_devices", 1) == 1
    axes = [Axis(axis.size, call.structure.unflatten(axis.is_mapped)) for axis in call.axes]
    is_read = call.result_structure.unflatten(call.is_read)
    twin = can_call and all(axis.size for axis in axes) and call.twin_for(axes, is_read)
    if not twin:
        return mlir.lower_fun(_in_jax)(context, *operands, call=call)

    def on_host(*arrays: np.ndarray) -> tuple[Any, ...]:
        return tuple(jax.tree.leaves(twin(*call.structure.unflatten(arrays))))

    types = context.avals_in, context.avals_out
    return mlir.emit_python_callback(context, on_host, None, list(operands), *types, has_side_effect=False)[0]


_primitive = Primitive("with_twin")
_primitive.multiple_results = True
_primitive.def_impl(_in_jax)
_primitive.def_abstract_eval(_result_types)
batching.primitive_batchers[_primitive] = _add_axis
ad.primitive_jvps[_primitive] = _derivative
partial_eval.dce_rules[_primitive] = _note_what_is_read
mlir.register_lowering(_primitive, _lower, cacheable=False)


def with_twin(function: Callable[..., Any], twin_for: TwinFor, like: Any, *arguments: Any) -> Any:
    """`function(*arguments)`, whose result has the shapes of `like`. Neither function may close over a traced value."""
    arrays, structure = jax.tree.flatten(arguments)
    results, result_structure = jax.tree.flatten(like)
    shapes = tuple(jax.ShapeDtypeStruct(result.shape, result.dtype) for result in results)
    call = _Call(
        function=function,
        twin_for=twin_for,
        structure=structure,
        results=shapes,
        result_structure=result_structure,
        is_read=(True,) * len(results),
    )
    return result_structure.unflatten(_primitive.bind(*arrays, call=call))


@contextlib.contextmanager
def interruptible() -> Generator[None]:
    """A context in which Ctrl-C in a twin is a `KeyboardInterrupt`. XLA keeps only the text of a callback's error."""
    try:
        yield
    except jax.errors.JaxRuntimeError as error:
        if "KeyboardInterrupt" in str(error):
            raise KeyboardInterrupt from None
        raise
