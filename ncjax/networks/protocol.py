"""What training needs of a network, which gives all members' outputs, or of a member, which gives its own."""

import inspect
from collections.abc import Callable
from dataclasses import replace
from typing import Any, Protocol, TypeAlias, runtime_checkable

import jax
import jax.numpy as jnp
from jax import Array

from ncjax.theory.arrays import as_float, record, static
from ncjax.theory.targets import UNBOUNDED, Range

# Pytrees of arrays, whose structure is their owner's business.
Inputs: TypeAlias = Any  # rows first
Params: TypeAlias = Any  # what the optimiser trains; gradients have the same structure
Buffers: TypeAlias = Any  # what a network updates itself, such as batch statistics

# The metadata of each field, of a recipe or of a member, that the kernel follows. It refuses any other that is set.
ON_KERNEL = {"on_kernel": True}
BUILD_KEY = "_build_key"  # among a member's state, the key from which it is built anew at each step


@record
class Variables:
    """A network's arrays, by whose they are. Each field is a pytree, or None.

    A member's own weights take its own gradient, with no 1/M. A shared weight takes the mean of the members'
    gradients, so that M equal heads move a trunk as one network would.

    Attributes:
        params: the members' own weights. Every array has the members on its first axis.
        member_state: their own mutable state, such as batch statistics, likewise.
        shared_params: the weights that all members use.
        shared_state: the mutable state that goes with those.
    """

    params: Params = None
    member_state: Buffers = None
    shared_params: Params = None
    shared_state: Buffers = None


@jax.tree_util.register_pytree_node_class
class Separate(tuple[Any, ...]):
    """A pytree for each member, in place of arrays with a member axis, where the members differ in kind."""

    def tree_flatten(self) -> tuple[tuple[Any, ...], None]:
        """The members' pytrees are its children."""
        return tuple(self), None

    @classmethod
    def tree_unflatten(cls, _: None, members: Any) -> "Separate":
        """Undo `tree_flatten`."""
        return cls(members)


@runtime_checkable
class Member(Protocol):
    """The protocol of one network, of which ncjax makes the copies. Give yours as `Recipe(member=...)`.

    Write it without a member axis. It must be hashable, and a frozen dataclass will do.
    """

    def init(self, key: Array, x: Inputs, n_outputs: int) -> tuple[Params, Buffers]:
        """Draw one member's weights.

        Args:
            key: this member's own JAX key.
            x: a batch of features, rows first. Only its shape and type should matter.
            n_outputs: how many outputs to give for each row.

        Returns:
            The parameters and the mutable state, both pytrees. A member without state gives `()` for it.
        """
        ...

    def apply(self, params: Params, state: Buffers, x: Inputs, *, key: Array, train: bool) -> tuple[Array, Buffers]:
        """Run one member on a batch.

        Args:
            params: its parameters.
            state: its mutable state.
            x: the features, rows first.
            key: a JAX key for dropout and other noise.
            train: whether this is a training step.

        Returns:
            The outputs `(rows, n_outputs)`, or `(rows, positions, n_outputs)` for sequences; and the next state.
        """
        ...


@runtime_checkable
class Adapter(Protocol):
    """A member that wraps a user's module, and can give it back."""

    def as_module(self, params: Params, state: Buffers, key: Array) -> Any:
        """The module with one member's arrays, in evaluation mode. Any random streams of its own start from `key`."""
        ...


@runtime_checkable
class Network(Protocol):
    """The protocol of a whole ensemble, whose members may share weights. Give yours as `Recipe(network=...)`.

    It must be hashable, and a frozen dataclass will do.
    """

    def init(self, key: Array, x: Inputs, n_members: int, n_outputs: int) -> Variables:
        """Draw the ensemble's weights.

        Args:
            key: a JAX key.
            x: a batch of features, rows first. Only its shape and type should matter.
            n_members: the ensemble's size, M.
            n_outputs: how many outputs each member gives for each row.

        Returns:
            The arrays, sorted into the members' own and the shared.
        """
        ...

    def apply(self, variables: Variables, x: Inputs, *, key: Array, train: bool) -> tuple[Array, Variables]:
        """Run all members on a batch.

        Args:
            variables: the ensemble's arrays.
            x: the features, rows first.
            key: a JAX key for dropout and other noise.
            train: whether this is a training step.

        Returns:
            The outputs `(M, rows, n_outputs)`, and the variables with their next state.
        """
        ...


def check_protocol(name: str, given: Any, *, is_network: bool) -> None:
    """Refuse what is not a member, or a network. Their methods have the same names, but other arguments."""
    if any(base.__module__.startswith("flax.") for base in type(given).__mro__):
        raise TypeError(f"wrap the flax network in from_flax: {name}=from_flax({type(given).__name__}(...))")
    if any(base.__module__.startswith("equinox.") for base in type(given).__mro__) and not isinstance(given, Member):
        raise TypeError(
            f"build the Equinox module in from_equinox: from_equinox(lambda key: {type(given).__name__}(...))"
        )
    if not isinstance(given, Member) or isinstance(given, type):
        raise TypeError(
            f"{name} must be an MLP, from_flax(...), from_equinox(...), a Member or a Network; got {given!r}"
        )
    arguments = ("key", "x", "n_members", "n_outputs") if is_network else ("key", "x", "n_outputs")
    try:
        inspect.signature(given.init).bind(*arguments)
    except TypeError:
        wanted, other = ("network", "member") if is_network else ("member", "network")
        raise TypeError(f"{type(given).__name__}.init is not that of a {wanted}: did you mean {other}=?") from None
    if name != "trunk" and hasattr(given, "_check_copyable"):
        given._check_copyable()


def as_given(member: Member) -> Member:
    """The member as it should start where there is one copy of it: with any weights that it was given."""
    return getattr(member, "_as_given", member)


def output_range(network: Network | Member) -> Range:
    """The least and the most that an output can be. Bounds limit the targets, and hold past the joint bound."""
    return getattr(network, "_output_range", UNBOUNDED)


def takes_integers(network: Network | Member) -> bool:
    """Whether integer features reach the network as they are. By default they do, since it may embed them."""
    return getattr(network, "_takes_integers", True)


def takes_missing(network: Network | Member) -> bool:
    """An optional attribute: whether the features may hold NaN for a missing value."""
    return getattr(network, "_takes_missing", False)


def code_columns(network: Network | Member) -> list[int]:
    """An optional attribute: the columns of `x` that hold category codes, which must be whole numbers."""
    return getattr(network, "_code_columns", [])


def is_frozen(network: Network) -> bool:
    """An optional attribute: whether the shared weights are left as they are, and so have no optimiser."""
    return getattr(network, "_is_frozen", False)


def shares_key(member: Member) -> bool:
    """An optional attribute: whether all members get one key at each step, and so draw the same noise."""
    return getattr(member, "_shares_key", False)


def member_key(member: Member, key: Array, i: Any) -> Array:
    """Member i's key for a step whose key is `key`."""
    return key if shares_key(member) else jax.random.fold_in(key, i)


def widened_type(network: Network | Member) -> Any:
    """The type that a batch of uint8 has when it reaches this network."""
    return jnp.int32 if takes_integers(network) else jax.dtypes.canonicalize_dtype(float)


def widened(network: Network | Member, x: Inputs) -> Inputs:
    """A batch with its uint8 arrays in a wider type, so that they cannot overflow. Only stored images stay uint8."""
    return jax.tree.map(lambda leaf: leaf.astype(widened_type(network)) if leaf.dtype == jnp.uint8 else leaf, x)


@record
class Positions:
    """Which of a network's `emitted` outputs each member is. It is their only state if all weights are shared."""

    index: Array
    emitted: int = static()


def init_network(network: Network, key: Array, x: Inputs, n_members: int, n_outputs: int) -> Variables:
    """`network.init`, with a check that its arrays have the members first."""
    x = widened(network, x)
    variables = network.init(key, x, n_members, n_outputs)
    if not isinstance(variables, Variables):
        raise TypeError(f"a Network's init must return ncjax.Variables; got {type(variables).__name__}")
    if isinstance(variables.params, Separate):
        return variables
    member_arrays = jax.tree.leaves((variables.params, variables.member_state))
    wrong = [leaf.shape for leaf in member_arrays if leaf.shape[:1] != (n_members,)]
    if wrong:
        raise ValueError(f"params and member_state must have the {n_members} members first; one has shape {wrong[0]}")
    if member_arrays:
        return variables
    emitted = jax.eval_shape(lambda: network.apply(variables, x, key=key, train=False)[0]).shape[0]
    if emitted != n_members:
        raise ValueError(
            f"the network emits {emitted} members, so its recipe needs n_members={emitted}, not {n_members}"
        )
    return replace(variables, member_state=Positions(index=jnp.arange(n_members), emitted=emitted))


def apply_network(
    network: Network, variables: Variables, x: Inputs, key: Array, train: bool
) -> tuple[Array, Variables]:
    """`network.apply`, with its outputs checked and in float32 at least."""
    outputs, after = network.apply(variables, widened(network, x), key=key, train=train)
    positions = variables.member_state
    if isinstance(positions, Positions):
        outputs = outputs[positions.index]
        after = replace(after, member_state=positions)
    expected = count_members(variables), jax.tree.leaves(x)[0].shape[0]
    if outputs.ndim < 3 or outputs.shape[:2] != expected:
        raise ValueError(
            f"a network must give ({expected[0]} members, {expected[1]} rows, outputs), and a member (rows, outputs); "
            f"the ensemble's outputs have shape {outputs.shape}"
        )
    return as_float(outputs), after


def count_members(variables: Any) -> int:
    """The number of members in `Variables`, a `State` or a `Model`."""
    if isinstance(variables.params, Separate):
        return len(variables.params)
    return len(jax.tree.leaves((variables.params, variables.member_state))[0])


def member_part(tree: Any, i: int) -> Any:
    """Member i's part of a pytree that is `Separate`, or whose arrays have the members first."""
    return tree[i] if isinstance(tree, Separate) else jax.tree.map(lambda leaf: leaf[i], tree)


def separated(tree: Any, n_members: int) -> Separate:
    """Such a pytree, as one for each member."""
    return Separate(member_part(tree, i) for i in range(n_members))


def for_each_member(function: Callable[..., tuple[Any, ...]], params: Params, *trees: Any) -> tuple[Any, ...]:
    """`jax.vmap(function)(params, *trees)`, also where some of those are `Separate`.

    `function` returns a tuple of pytrees. The first of them is put together as `params` is.
    """
    sizes = [len(tree) for tree in (params, *trees) if isinstance(tree, Separate)]
    if not sizes:
        return jax.vmap(function)(params, *trees)
    results = map(function, *(separated(tree, sizes[0]) for tree in (params, *trees)))
    first, *others = map(Separate, zip(*results, strict=True))

    def stacked(old: Array, *new: Array) -> Array:
        return jnp.concatenate([jnp.stack(new), old[len(new) :]])  # on a mesh, idle members may follow

    if not isinstance(params, Separate):
        first = jax.tree.map(stacked, params, *first)
    return first, *others
