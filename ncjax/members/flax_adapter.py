"""Members from users' flax networks."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
from flax import linen, nnx
from jax import Array

from ncjax.members.protocol import Member


def _arguments(function: Callable[..., Any], **offered: Any) -> dict[str, Any]:
    """Those of the offered keywords that `function` names."""
    wanted = inspect.signature(function).parameters
    return {name: value for name, value in offered.items() if name in wanted}


def _mode(train: bool) -> dict[str, bool]:
    """Flax has no one name for the training flag."""
    on, off = ("train", "training", "is_training"), ("deterministic", "use_running_average")
    return dict.fromkeys(on, train) | dict.fromkeys(off, not train)


def _with_output_axis(outputs: Array) -> Array:
    return outputs[:, None] if outputs.ndim == 1 else outputs


@dataclass(frozen=True)
class LinenMember:
    module: Any

    def __hash__(self) -> int:
        return hash(type(self.module))  # a module with a list among its fields does not hash

    def init(self, key: Array, x: Array, n_outputs: int) -> tuple[Any, Any]:
        variables = dict(self.module.init(key, x, **_arguments(self.module.__call__, **_mode(False))))
        return variables.pop("params"), variables

    def apply(self, params: Any, state: Any, x: Array, *, key: Array, train: bool) -> tuple[Array, Any]:
        outputs, changed = self.module.apply(
            {"params": params, **state},
            x,
            rngs=key,  # every random stream falls back to this one
            mutable=list(state),
            **_arguments(self.module.__call__, **_mode(train)),
        )
        return _with_output_axis(outputs), dict(changed) if train else state


def _split(module: nnx.Module) -> tuple[Any, Any]:
    """Parameters and state as plain dictionaries. Random streams are not state: each step brings its key."""
    _, params, _, rest = nnx.split(module, nnx.Param, nnx.RngState, ...)
    return nnx.to_pure_dict(params), nnx.to_pure_dict(rest)


@dataclass(frozen=True)
class NnxMember:
    build: Callable[..., nnx.Module]

    def _build(self, key: Array) -> Any:
        rngs = nnx.Rngs(key)
        module = self.build(rngs=rngs) if _arguments(self.build, rngs=rngs) else self.build(rngs)
        if not isinstance(module, nnx.Module):
            raise TypeError(f"the function given to from_flax must return an nnx.Module; got {type(module)}")
        return module

    def init(self, key: Array, x: Array, n_outputs: int) -> tuple[Any, Any]:
        return _split(self._build(key))

    def apply(self, params: Any, state: Any, x: Array, *, key: Array, train: bool) -> tuple[Array, Any]:
        # Building from this step's key seeds dropout. The compiler drops the initial weights, unused.
        build_key, call_key = jax.random.split(key)
        module = self._build(build_key)
        nnx.update(module, params, state)
        (module.train if train else module.eval)()
        outputs = module(x, **_arguments(module.__call__, rngs=nnx.Rngs(call_key), **_mode(train)))
        return _with_output_axis(outputs), _split(module)[1] if train else state


class _Redraw:
    """Builds copies of an nnx instance, whose constructor is out of reach, by shuffling each parameter.

    That keeps the distribution of any initialiser that draws its entries independently.
    """

    def __init__(self, module: nnx.Module) -> None:
        self.template = nnx.clone(module)

    def __call__(self, rngs: nnx.Rngs) -> nnx.Module:
        graph, params, keys, rest = nnx.split(self.template, nnx.Param, nnx.RngKey, ...)
        params = jax.tree.map(lambda p: jax.random.permutation(rngs(), p.ravel()).reshape(p.shape), params)
        keys = jax.tree.map(lambda k: jax.random.split(rngs(), k.shape), keys)
        return nnx.merge(graph, params, keys, rest, copy=True)


def from_flax(network: Any) -> Member:
    """A member from a flax network that maps a batch to `(rows, n_outputs)`.

    `network` is a function from `nnx.Rngs` to an nnx module, a linen module, or an nnx module.
    Every member gets its own initial weights, dropout masks and batch statistics. An nnx module's
    weights are redrawn by shuffling each array, so pass a function to keep structured or pretrained ones.
    """
    if isinstance(network, linen.Module):
        return LinenMember(network)
    if isinstance(network, nnx.Module):
        return NnxMember(_Redraw(network))
    if isinstance(network, type) and issubclass(network, linen.Module):
        raise TypeError(f"from_flax needs an instance of a linen module; got the class {network.__name__}")
    if callable(network):
        return NnxMember(network)
    raise TypeError(f"from_flax needs a flax module or a function from nnx.Rngs to one; got {type(network)}")
