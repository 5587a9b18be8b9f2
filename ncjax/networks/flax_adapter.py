"""Members from users' flax networks."""

import dataclasses
import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
from flax import linen, nnx
from jax import Array

from ncjax.networks.flags import argument_names, flags_among
from ncjax.networks.flax_modes import check_mode, linen_in_mode, set_nnx_mode, which_moved
from ncjax.networks.protocol import BUILD_KEY, Buffers, Inputs, Member, Params, Variables, as_given
from ncjax.runtime.keys import root_key, typed_key
from ncjax.theory.arrays import depends_on_argument


def _with_output_axis(outputs: Any) -> Any:
    return outputs[:, None] if getattr(outputs, "ndim", None) == 1 else outputs


@dataclass(frozen=True)
class LinenMember:
    """A linen module as a `Member`."""

    module: Any
    train_flag: str | None = None
    bound: Callable[[], Any] | None = None  # gives the variables that the module was bound to

    def __hash__(self) -> int:
        return hash(type(self.module))  # a module with a list among its fields does not hash

    def _prepared(self, train: bool) -> tuple[Any, dict[str, bool]]:
        """The module in this mode, and the flags to call it with."""
        flags = flags_among(argument_names(self.module.__call__), train, self.train_flag)
        return linen_in_mode(self.module, train, self.train_flag), flags

    def as_module(self, params: Params, state: Buffers, key: Array) -> Any:
        """The user's module, bound to these arrays, for `member_module`."""
        return self._prepared(train=False)[0].bind({"params": params, **state})

    def init(self, key: Array, x: Inputs, n_outputs: int) -> tuple[Params, Buffers]:
        """The module's parameters, and its other collections as the state."""
        module, flags = self._prepared(train=False)
        variables = dict(module.init(key, x, **flags) if self.bound is None else self.bound())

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
        check_mode(module, self.train_flag, train, which_moved(state.get("batch_stats"), after.get("batch_stats")))
        return _with_output_axis(outputs), dict(after) if train else state


def _split(module: nnx.Module) -> tuple[Params, Buffers]:
    """A module's parameters and state as plain dictionaries, without its random streams and sown values."""
    _, params, _, rest = nnx.split(module, nnx.Param, (nnx.RngState, nnx.Intermediate), ...)
    return nnx.to_pure_dict(params), nnx.to_pure_dict(rest)


def _given(value: Any, rngs: nnx.Rngs | None = None) -> Any:
    """`value` itself. With `functools.partial` it makes a builder that, unlike a lambda, can be pickled."""
    return value


def _with_new_streams(module: nnx.Module, rngs: nnx.Rngs) -> nnx.Module:
    """A copy of the module with the same weights, whose dropout draws from `rngs`."""
    graph, keys, rest = nnx.split(module, nnx.RngKey, ...)
    return nnx.merge(graph, jax.tree.map(lambda key: jax.random.split(rngs(), key.shape), keys), rest, copy=True)


class _Redraw:
    """Builds new copies of an untrained nnx instance, whose constructor is out of reach, by shuffling each parameter.

    That keeps the distribution of any initialiser that draws its entries independently.
    """

    def __init__(self, module: nnx.Module) -> None:
        self.template = nnx.clone(module)

    def __call__(self, rngs: nnx.Rngs) -> nnx.Module:
        graph, params, rest = nnx.split(self.template, nnx.Param, ...)
        params = jax.tree.map(lambda p: jax.random.permutation(rngs(), p.ravel()).reshape(p.shape), params)
        return _with_new_streams(nnx.merge(graph, params, rest), rngs)


@dataclass(frozen=True)
class NnxMember:
    """A function that builds an nnx module, as a `Member`."""

    build: Callable[..., nnx.Module]
    train_flag: str | None = None
    redraw: bool = False  # whether the user lets members shuffle an instance's weights

    @property
    def _as_given(self) -> "NnxMember":
        """This member with an instance's own weights, for where one copy of it is wanted."""
        build = self.build
        return NnxMember(functools.partial(_given, build.template), self.train_flag) if type(build) is _Redraw else self

    def _check_copyable(self) -> None:
        if type(self.build) is _Redraw and not self.redraw:
            raise ValueError(
                f"members cannot be drawn from an instance of {type(self.build.template).__name__}, which may hold "
                "trained weights. For new weights, build it in a function: from_flax(lambda rngs: Network(rngs=rngs)). "
                "To start each member from these, use from_flax(lambda rngs: network). To give each a shuffle of them, "
                "use from_flax(network, redraw=True)"
            )

    def _call_build(self, rngs: nnx.Rngs) -> Any:
        module = self.build(rngs=rngs) if "rngs" in argument_names(self.build) else self.build(rngs)
        if not isinstance(module, nnx.Module):
            raise TypeError(f"the function given to from_flax must return an nnx.Module; got {type(module)}")
        return module

    @functools.cached_property
    def _reuses_parts(self) -> bool:
        """Whether `build` hands out modules or random streams that were made before, as `lambda rngs: trained` does."""
        parts: list[list[Any]] = []

        def note_parts(key: Array) -> None:
            module = self._call_build(nnx.Rngs(key))
            nodes = [node for _, node in nnx.iter_graph(module) if isinstance(node, nnx.Module | nnx.Variable)]
            parts.append(nodes + jax.tree.leaves(nnx.state(module, nnx.RngKey)))

        jax.eval_shape(lambda: [note_parts(jax.random.key(seed)) for seed in range(2)])
        return not set(map(id, parts[0])).isdisjoint(map(id, parts[1]))

    def _build(self, key: Array) -> Any:
        """A module that is ours to change, with its random streams from `key`."""
        rngs = nnx.Rngs(key)
        module = self._call_build(rngs)
        return _with_new_streams(module, rngs) if self._reuses_parts else module

    def _restored(self, params: Params, state: Buffers, key: Array) -> Any:
        """The module with these arrays, and random streams from `key`. The compiler drops the unused weights."""
        module = self._build(typed_key(state[BUILD_KEY]) if BUILD_KEY in state else key)
        nnx.update(module, params, {name: held for name, held in state.items() if name != BUILD_KEY})
        if BUILD_KEY in state:
            nnx.update(module, nnx.state(self._build(key), nnx.RngState))
        return module

    def as_module(self, params: Params, state: Buffers, key: Array) -> Any:
        """The user's module with these arrays, for `member_module`."""
        module = self._restored(params, state, key)
        set_nnx_mode(module, train=False, train_flag=self.train_flag)
        return module

    def _call(self, module: Any, x: Inputs, key: Array, train: bool) -> Array:
        set_nnx_mode(module, train, self.train_flag)
        names = argument_names(module.__call__)
        return module(
            x, **flags_among(names, train, self.train_flag), **{"rngs": nnx.Rngs(key)} if "rngs" in names else {}
        )

    def init(self, key: Array, x: Inputs, n_outputs: int) -> tuple[Params, Buffers]:
        """The parameters of a newly built module, and its other variables as the state."""
        params, state = _split(self._build(key))

        def outputs(words: Array) -> Array:
            return self._call(self._restored(params, state | {BUILD_KEY: words}, key), x, key, train=False)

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
        check_mode(
            module, self.train_flag, train, which_moved(before, nnx.to_pure_dict(nnx.state(module, nnx.BatchStat)))
        )
        return _with_output_axis(outputs), state | _split(module)[1] if train else state


@dataclass(frozen=True)
class AllAtOnce:
    """A flax network that emits every member. It does not say which weights are whose, so all are shared."""

    whole: Member
    members_axis: int

    def init(self, key: Array, x: Inputs, n_members: int, n_outputs: int) -> Variables:
        """The whole network's arrays, as shared ones."""
        params, state = as_given(self.whole).init(key, x, n_outputs)
        return Variables(shared_params=params, shared_state=state)

    def apply(self, variables: Variables, x: Inputs, *, key: Array, train: bool) -> tuple[Array, Variables]:
        """The network's outputs, with the members moved to the first axis."""
        outputs, state = self.whole.apply(variables.shared_params, variables.shared_state, x, key=key, train=train)
        if outputs.ndim < 2 or not -outputs.ndim <= self.members_axis < outputs.ndim:
            raise ValueError(f"outputs of shape {outputs.shape} must have rows, and members_axis={self.members_axis}")
        outputs = jax.numpy.moveaxis(outputs, self.members_axis, 0)
        return jax.numpy.atleast_3d(outputs), dataclasses.replace(variables, shared_state=state)


def from_flax(
    network: Any, *, train_flag: str | None = None, members_axis: int | None = None, redraw: bool = False
) -> Any:
    """Make a member from a flax network that maps a batch to `(rows, n_outputs)`, or a whole ensemble from one.

    Every member gets its own dropout masks and batch statistics. Weights that were trained before are never lost.

    Args:
        network: any of these.

            - A function from `nnx.Rngs` to an nnx module. Layers that it builds are new for each member, and those
              that it takes from outside keep their weights, as in `lambda rngs: trained`.
            - An nnx module. As a trunk, or with `members_axis`, it keeps its weights. As a member it is refused,
              unless you pass `redraw`.
            - A linen module. It gets new weights, unless it is bound to some by `module.bind(variables)`.
        train_flag: the argument or attribute that is true in training, or "not " and one that is false. The usual
            ones, such as `train`, `is_training`, `inference` and `deterministic`, are set without being named.
        members_axis: for a network that emits all members at once, the axis of its outputs that holds them: 1 for
            `(rows, members, n_outputs)`. All its weights count as shared, and take the members' mean gradient.
        redraw: for an untrained nnx module whose constructor is out of reach. Each member gets its own shuffle of each
            of its arrays.

    Returns:
        A `Member`, for `Recipe(member=...)` or `Shared`. With `members_axis` a `Network`, for `Recipe(network=...)`.

    Examples:
        >>> import ncjax
        >>> recipe = ncjax.Recipe(member=ncjax.from_flax(lambda rngs: nnx.Linear(13, 1, rngs=rngs)))
    """
    if redraw and (members_axis is not None or not isinstance(network, nnx.Module)):
        raise ValueError("redraw is for an instance of an nnx module, of which the members are copies")
    if members_axis is not None:
        return AllAtOnce(from_flax(network, train_flag=train_flag), members_axis)
    if isinstance(network, linen.Module) and network.scope is not None:
        module, variables = network.unbind()
        return LinenMember(module, train_flag, functools.partial(_given, variables))
    if isinstance(network, linen.Module):
        return LinenMember(network, train_flag)
    if isinstance(network, nnx.Module):
        return NnxMember(_Redraw(network), train_flag, redraw)
    if isinstance(network, type) and issubclass(network, linen.Module):
        raise TypeError(f"from_flax needs an instance of a linen module; got the class {network.__name__}")
    if callable(network):
        return NnxMember(network, train_flag)
    raise TypeError(f"from_flax needs a flax module or a function from nnx.Rngs to one; got {type(network)}")
