"""Members from users' Equinox modules. Equinox is not a dependency, so it is imported only where it is used."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from ncjax.networks.flags import argument_names, flags_among
from ncjax.networks.protocol import BUILD_KEY, Buffers, Inputs, Member, Params
from ncjax.runtime.keys import is_typed_key, root_key, typed_key
from ncjax.runtime.messages import warn
from ncjax.storage.arrays import by_path
from ncjax.theory.arrays import depends_on_argument


def _layers(module: Any, kind: type) -> list[Any]:
    """The module's layers of this class."""
    nodes = jax.tree.leaves(module, is_leaf=lambda node: isinstance(node, kind))
    return [node for node in nodes if isinstance(node, kind)]


def _call_arguments(module: Any) -> Mapping[str, inspect.Parameter]:
    """The arguments of the module's call, under any wrappers of either, such as `eqx.filter_jit`."""
    return inspect.signature(inspect.unwrap(type(inspect.unwrap(module)).__call__)).parameters


def _takes_state(module: Any, state: Buffers) -> bool:
    """Whether the module is called with its `State`. One whose stateful layers are switched off still asks for it."""
    argument = _call_arguments(module).get("state")
    return bool(state["layers"]) or (argument is not None and argument.default is argument.empty)


def _with_first_statistics(module: Any, state: Any) -> Any:
    """The state, with a mean of 0 and a variance of 1 in each batch norm that has seen no batch.

    In its "ema" mode Equinox leaves them undefined until the first step of training, and a prior never takes one.
    """
    import equinox as eqx

    state = jax.tree.map(lambda leaf: leaf, state)  # a copy, as `set` uses up the one that it is called on
    for layer in _layers(module, eqx.nn.BatchNorm):
        if layer.mode == "ema":
            mean, variance = state.get(layer.ema_state_index)
            is_new = state.get(layer.ema_first_time_index)
            state = state.set(layer.ema_state_index, (jnp.where(is_new, 0, mean), jnp.where(is_new, 1, variance)))
    return state


def _with_arrays(tree: Any, arrays: dict[str, Array]) -> Any:
    """The pytree, with these arrays at their paths."""
    return jax.tree.unflatten(
        jax.tree.structure(tree), [arrays.get(path, leaf) for path, leaf in by_path(tree).items()]
    )


@dataclass(frozen=True)
class EquinoxMember:
    """A function that builds an Equinox module, as a `Member`.

    Only arrays are kept, by their paths. The rest of the module is built again from the key that first built it.
    """

    build: Callable[..., Any]
    train_flag: str | None = None

    def _build(self, key: Array) -> tuple[Any, Any]:
        """A module, and its `State`, which is empty if it has no stateful layer."""
        import equinox as eqx

        built = self.build(key=key) if "key" in argument_names(self.build) else self.build(key)
        has_state = type(built) is tuple and len(built) == 2 and isinstance(built[1], eqx.nn.State)
        try:
            module, state = built if has_state else eqx.nn.make_with_state(lambda: built)()
        except ValueError as error:
            error.add_note("If make_with_state made this module, give from_equinox `lambda key: (module, state)`.")
            raise
        if not (isinstance(module, eqx.Module) and callable(module)):
            raise TypeError(f"the function given to from_equinox must return a callable eqx.Module; got {type(module)}")
        return module, state

    def _restored(self, params: Params, state: Buffers, train: bool) -> tuple[Any, Any]:
        """The module with these arrays, in this mode, and its `State`. The compiler drops the unused weights."""
        import equinox as eqx

        module, layers_state = self._build(typed_key(state[BUILD_KEY]))
        module = _with_arrays(module, params | state["fixed"])
        if not train:  # in training it is as it was built, where a part may be frozen on purpose
            module = eqx.nn.inference_mode(module)
        return module, _with_arrays(layers_state, state["layers"])

    def as_module(self, params: Params, state: Buffers, key: Array) -> Any:
        """The user's module with these arrays, for `member_module`."""
        module, layers_state = self._restored(params, state, train=False)
        return (module, layers_state) if _takes_state(module, state) else module

    def init(self, key: Array, x: Inputs, n_outputs: int) -> tuple[Params, Buffers]:
        """The arrays of floats in a newly built module. Its other arrays and its `State` are the state."""
        import equinox as eqx

        module, layers_state = self._build(key)
        arrays = {path: jnp.asarray(leaf) for path, leaf in by_path(module).items() if eqx.is_array(leaf)}
        params = {path: array for path, array in arrays.items() if eqx.is_inexact_array(array)}
        if not params:
            raise ValueError(f"{type(module).__name__} has no weights to train")
        fixed = {path: array for path, array in arrays.items() if path not in params and not is_typed_key(array)}
        layers = by_path(_with_first_statistics(module, layers_state))
        state = {BUILD_KEY: root_key(key), "fixed": fixed, "layers": layers}
        self._check_modes(module, params, state, x)
        return params, state

    def _check_modes(self, module: Any, params: Params, state: Buffers, x: Inputs) -> None:
        """Check that dropout and batch norm act in training alone, as they may not if some flag goes unset."""
        import equinox as eqx

        def is_random(train: bool) -> bool:
            def outputs(words: Array) -> Array:
                return self.apply(params, state, x, key=typed_key(words), train=train)[0]

            return depends_on_argument(outputs, state[BUILD_KEY])

        def layers_after(x: Inputs) -> Buffers:
            return self.apply(params, state, x, key=typed_key(state[BUILD_KEY]), train=True)[1]["layers"]

        kind = type(module).__name__
        remedy = "name its training flag, as from_equinox(build, train_flag=...)"
        if self.train_flag is not None and self.train_flag.removeprefix("not ") not in _call_arguments(module):
            raise ValueError(f"train_flag={self.train_flag!r} is no argument of {kind}")
        remedies = (
            f"{remedy}; or give it an `inference` field that eqx.nn.inference_mode can reach, as it cannot within "
            "eqx.filter_jit"
        )
        try:
            is_noisy = is_random(train=False)
        except NameError as error:
            if "unbound axis name" not in str(error):
                raise
            raise ValueError(f"{kind}'s prediction for a row depends on the rest of its batch: {remedies}") from error
        if is_noisy:
            raise ValueError(f"{kind} is random in prediction, where noise would pass for disagreement: {remedies}")
        dropouts = [layer for layer in _layers(module, eqx.nn.Dropout) if eqx.is_array(layer.p) or layer.p]
        norms = _layers(module, eqx.nn.BatchNorm)
        with_modes = dropouts + norms
        if with_modes and all(layer.inference for layer in with_modes):
            warn(f"{kind} trains in inference mode, as it was built. If it should not, build inference_mode(it, False)")
        elif not all(layer.inference for layer in dropouts) and not is_random(train=True):
            warn(f"{kind}'s dropout is off in training. If it should not be, {remedy}")
        elif not all(layer.inference for layer in norms) and not depends_on_argument(layers_after, x):
            warn(f"{kind}'s batch statistics stand still in training. If they should not, {remedy}")

    def apply(self, params: Params, state: Buffers, x: Inputs, *, key: Array, train: bool) -> tuple[Array, Buffers]:
        """Call the module on each row, in training or inference mode. Its state moves only in training."""
        import equinox as eqx

        module, layers_state = self._restored(params, state, train)
        arguments = _call_arguments(module)
        flags = flags_among(list(arguments), train, self.train_flag)
        if train and "inference" in arguments and arguments["inference"].default is None:
            del flags["inference"]  # in Equinox that leaves each layer in its own mode

        def on_row(row: Inputs, row_key: Array) -> tuple[Array, Any]:
            options: dict[str, Any] = dict(flags)
            if "key" in arguments:
                options["key"] = row_key
            if _takes_state(module, state):
                return module(row, layers_state, **options)
            return module(row, **options), layers_state

        # Batch norm takes its means over the axis that it names. In prediction none is named, so that it cannot.
        axis_name = next((layer.axis_name for layer in _layers(module, eqx.nn.BatchNorm)), "batch")
        row_keys = jax.random.split(key, len(jax.tree.leaves(x)[0]))
        outputs, after = jax.vmap(on_row, out_axes=(0, None), axis_name=axis_name if train else None)(x, row_keys)
        if not isinstance(outputs, Array):
            raise TypeError(f"{type(module).__name__} must return one array for a row; got {type(outputs).__name__}")
        if outputs.ndim == 1:
            outputs = outputs[:, None]
        if train:
            state = state | {"layers": by_path(after)}
        return outputs, state


def from_equinox(build: Callable[..., Any], *, train_flag: str | None = None) -> Member:
    """Make a member from an Equinox module that maps one row to its outputs, `(n_outputs,)` or a scalar.

    Every array of floats in it is trained. It is called as `module(row)`, or `module(row, state)` if it has stateful
    layers, with a `key` if it names one. Every member gets its own dropout masks and batch statistics. It trains as it
    was built, so a part that is in inference mode stays so, and it predicts in inference mode.

    Args:
        build: a function from a JAX key to a module, or to the pair that `eqx.nn.make_with_state` gives. What it draws
            is new for each member, and what it takes from outside keeps its weights, as in `lambda key: trained`.
        train_flag: the argument of its call that is true in training, or "not " and one that is false. The usual
            ones, such as `inference`, `train` and `deterministic`, are set without being named. Of a module's fields,
            only `inference` is set.

    Returns:
        A `Member`, for `Recipe(member=...)` or `Shared`.

    Examples:
        >>> import equinox as eqx, ncjax
        >>> member = ncjax.from_equinox(lambda key: eqx.nn.MLP(13, "scalar", width_size=8, depth=1, key=key))
        >>> recipe = ncjax.Recipe(member=member)
    """
    import equinox as eqx

    if isinstance(build, eqx.Module) or not callable(build):
        raise TypeError(
            f"from_equinox needs a function from a key to a module; got a {type(build).__name__}. For new weights use "
            "from_equinox(lambda key: Network(key=key)), and to start each member from these, lambda key: network"
        )
    return EquinoxMember(build, train_flag)
