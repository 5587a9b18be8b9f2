"""Members from users' flax networks."""

import dataclasses
import inspect
import re
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
from flax import linen, nnx
from jax import Array

from ncjax.networks.protocol import BUILD_KEY, Buffers, Inputs, Member, Params, Variables
from ncjax.runtime.keys import root_key, typed_key
from ncjax.theory.arrays import depends_on_argument


def _arguments(function: Callable[..., Any], **offered: Any) -> dict[str, Any]:
    """Those of the offered keywords that `function` names."""
    wanted = inspect.signature(function).parameters
    return {name: value for name, value in offered.items() if name in wanted}


def _mode(train: bool, train_flag: str | None) -> dict[str, bool]:
    """Flax has no one name for the training flag."""
    on, off = ("train", "training", "is_training"), ("deterministic", "use_running_average")
    mode = dict.fromkeys(on, train) | dict.fromkeys(off, not train)
    if train_flag is not None:
        mode[train_flag.removeprefix("not ")] = train != train_flag.startswith("not ")
    return mode


def _flags_held(module: Any, mode: dict[str, bool]) -> dict[str, bool]:
    """Those of the flags that `module` has as attributes."""
    return {name: value for name, value in mode.items() if isinstance(vars(module).get(name), bool)}


def _check_mode(module: Any, train_flag: str | None, train: bool, moved: list[bool]) -> None:
    """`moved` says of each batch statistic whether this call changed it."""
    names = [*inspect.signature(module.__call__).parameters, *_flags_held(module, dict.fromkeys(vars(module), True))]
    if train_flag is not None and train_flag.removeprefix("not ") not in names:
        raise ValueError(f"train_flag={train_flag!r} is no argument or attribute of {type(module).__name__}")
    unknown = [name for name in names if re.search("(^|_)(train|eval|infer|test)(ing|ence|$|_)", name)]
    unknown = [name for name in unknown if name not in _mode(train, train_flag) and train_flag is None]
    if train and moved and not any(moved):
        problem = "batch statistics stand still in training"
    elif not train and any(moved):
        problem = "batch statistics move in evaluation, so a row's prediction depends on its batch"
    elif train and unknown:
        problem = f"flag {unknown[0]!r} is never set, so it may train in evaluation mode"
    else:
        return
    remedy = f"name its training flag, as from_flax(network, train_flag={(unknown or ['...'])[0]!r})"
    warnings.warn(f"{type(module).__name__}'s {problem}: {remedy}", stacklevel=2)


def _moved(before: Any, after: Any) -> list[bool]:
    return [old is not new for old, new in zip(jax.tree.leaves(before), jax.tree.leaves(after), strict=True)]


def _with_output_axis(outputs: Any) -> Any:
    return outputs[:, None] if getattr(outputs, "ndim", None) == 1 else outputs


def _in_mode(module: Any, mode: dict[str, bool], train: bool) -> Any:
    """A linen module with its flags set. Those of the modules that it holds are the user's choice in training."""

    def evaluating(field: Any) -> Any:
        return _in_mode(field, mode, train) if isinstance(field, linen.Module) else field

    changes: dict[str, Any] = _flags_held(module, mode)
    for field in () if train else dataclasses.fields(module):
        held = getattr(module, field.name, None) if field.name != "parent" else None
        if any(_moved(held, changed := jax.tree.map(evaluating, held))):
            changes[field.name] = changed
    return module.clone(**changes) if changes else module


@dataclass(frozen=True)
class LinenMember:
    """A linen module as a `Member`."""

    module: Any
    train_flag: str | None = None

    def __hash__(self) -> int:
        return hash(type(self.module))  # a module with a list among its fields does not hash

    def _prepared(self, train: bool) -> tuple[Any, dict[str, bool]]:
        mode = _mode(train, self.train_flag)
        return _in_mode(self.module, mode, train), _arguments(self.module.__call__, **mode)

    def init(self, key: Array, x: Inputs, n_outputs: int) -> tuple[Params, Buffers]:
        """The module's parameters, and its other collections as the state."""
        module, flags = self._prepared(train=False)
        variables = dict(module.init(key, x, **flags))

        def is_sown(collection: Any) -> bool:
            """`sow` appends to a tuple at every call. It does nothing to a collection that is left out."""
            leaves = jax.tree.leaves(collection, is_leaf=lambda node: type(node) is tuple)
            return all(type(leaf) is tuple for leaf in leaves)

        return variables.pop("params", {}), {name: held for name, held in variables.items() if not is_sown(held)}

    def apply(self, params: Params, state: Buffers, x: Inputs, *, key: Array, train: bool) -> tuple[Array, Buffers]:
        """Call the module in training or evaluation mode. Its state moves only in training."""
        module, flags = self._prepared(train)
        # Every random stream falls back to this one key.
        outputs, after = module.apply({"params": params, **state}, x, rngs=key, mutable=list(state), **flags)
        _check_mode(module, self.train_flag, train, _moved(state.get("batch_stats"), after.get("batch_stats")))
        return _with_output_axis(outputs), dict(after) if train else state


def _split(module: nnx.Module) -> tuple[Params, Buffers]:
    """As plain dictionaries. Random streams are not state, as each step brings its key; nor are sown values."""
    _, params, _, rest = nnx.split(module, nnx.Param, (nnx.RngState, nnx.Intermediate), ...)
    return nnx.to_pure_dict(params), nnx.to_pure_dict(rest)


@dataclass(frozen=True)
class NnxMember:
    """A function that builds an nnx module, as a `Member`."""

    build: Callable[..., nnx.Module]
    train_flag: str | None = None

    def _build(self, key: Array) -> Any:
        rngs = nnx.Rngs(key)
        module = self.build(rngs=rngs) if _arguments(self.build, rngs=rngs) else self.build(rngs)
        if not isinstance(module, nnx.Module):
            raise TypeError(f"the function given to from_flax must return an nnx.Module; got {type(module)}")
        return module

    def _restored(self, params: Params, state: Buffers, key: Array) -> Any:
        """The module with these arrays, and random streams from `key`. The compiler drops the unused weights."""
        module = self._build(typed_key(state[BUILD_KEY]) if BUILD_KEY in state else key)
        nnx.update(module, params, {name: held for name, held in state.items() if name != BUILD_KEY})
        if BUILD_KEY in state:
            nnx.update(module, nnx.state(self._build(key), nnx.RngState))
        return module

    def _call(self, module: Any, x: Inputs, key: Array, train: bool) -> Array:
        mode = _mode(train, self.train_flag)
        for _, part in nnx.iter_graph(module):
            for name, value in _flags_held(part, mode).items() if isinstance(part, nnx.Module) else ():
                setattr(part, name, value)
        (type(module).train if train else type(module).eval)(module)
        return module(x, **_arguments(module.__call__, rngs=nnx.Rngs(key), **mode))

    def init(self, key: Array, x: Inputs, n_outputs: int) -> tuple[Params, Buffers]:
        """The parameters of a newly built module, and its other variables as the state."""
        params, state = _split(self._build(key))

        def outputs(words: Array) -> Array:
            return self._call(self._restored(params, state | {BUILD_KEY: words}, key), x, key, False)

        # A draw in a plain attribute or a closure is no variable, and only building from the same key repeats it.
        if depends_on_argument(outputs, root_key(key)):
            state |= {BUILD_KEY: root_key(key)}
        return params, state

    def apply(self, params: Params, state: Buffers, x: Inputs, *, key: Array, train: bool) -> tuple[Array, Buffers]:
        """Call the module in training or evaluation mode. Its state moves only in training."""
        streams_key, call_key = jax.random.split(key)
        module = self._restored(params, state, streams_key)
        before = nnx.to_pure_dict(nnx.state(module, nnx.BatchStat))
        outputs = self._call(module, x, call_key, train)
        _check_mode(module, self.train_flag, train, _moved(before, nnx.to_pure_dict(nnx.state(module, nnx.BatchStat))))
        return _with_output_axis(outputs), state | _split(module)[1] if train else state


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


@dataclass(frozen=True)
class AllAtOnce:
    """A flax network that emits every member. It does not say which weights are whose, so all are shared."""

    whole: Member
    members_axis: int

    def init(self, key: Array, x: Inputs, n_members: int, n_outputs: int) -> Variables:
        """The whole network's arrays, as shared ones."""
        params, state = self.whole.init(key, x, n_outputs)
        return Variables(shared_params=params, shared_state=state)

    def apply(self, variables: Variables, x: Inputs, *, key: Array, train: bool) -> tuple[Array, Variables]:
        """The network's outputs, with the members moved to the first axis."""
        outputs, state = self.whole.apply(variables.shared_params, variables.shared_state, x, key=key, train=train)
        if outputs.ndim not in (2, 3) or not -outputs.ndim <= self.members_axis < outputs.ndim:
            raise ValueError(f"outputs of shape {outputs.shape} must have rows, and members_axis={self.members_axis}")
        outputs = jax.numpy.moveaxis(outputs, self.members_axis, 0)
        return jax.numpy.atleast_3d(outputs), dataclasses.replace(variables, shared_state=state)


def from_flax(network: Any, *, train_flag: str | None = None, members_axis: int | None = None) -> Any:
    """Make a member from a flax network that maps a batch to `(rows, n_outputs)`, or a whole ensemble from one.

    Every member gets its own initial weights, dropout masks and batch statistics.

    Args:
        network: a function from `nnx.Rngs` to an nnx module, a linen module, or an nnx module. An nnx module's
            weights are redrawn by shuffling each array, so pass a function to keep structured or pretrained ones.
        train_flag: the argument or attribute that is true in training, or "not " and one that is false. These
            are set without being named: `train`, `training`, `is_training`, `deterministic`, `use_running_average`.
        members_axis: for a network that emits all members at once, the axis of its outputs that holds them: 1 for
            `(rows, members, n_outputs)`. All its weights count as shared, and take the members' mean gradient.

    Returns:
        A `Member`, for `Recipe(member=...)` or `Shared`. With `members_axis` a `Network`, for `Recipe(network=...)`.

    Examples:
        >>> import ncjax
        >>> recipe = ncjax.Recipe(member=ncjax.from_flax(lambda rngs: nnx.Linear(13, 1, rngs=rngs)))
    """
    if members_axis is not None:
        return AllAtOnce(from_flax(network, train_flag=train_flag), members_axis)
    if isinstance(network, linen.Module):
        return LinenMember(network, train_flag)
    if isinstance(network, nnx.Module):
        return NnxMember(_Redraw(network), train_flag)
    if isinstance(network, type) and issubclass(network, linen.Module):
        raise TypeError(f"from_flax needs an instance of a linen module; got the class {network.__name__}")
    if callable(network):
        return NnxMember(network, train_flag)
    raise TypeError(f"from_flax needs a flax module or a function from nnx.Rngs to one; got {type(network)}")
