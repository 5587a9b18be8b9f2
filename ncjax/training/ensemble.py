"""An ensemble's arrays with what it takes to run them, and an ensemble in training."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import numpy as np
from jax import Array

from ncjax.networks.independent import Independent
from ncjax.networks.mixed import Mixed
from ncjax.networks.prior import Prior, apply_with_prior
from ncjax.networks.protocol import Buffers, Inputs, Member, Network, Params, Separate, Variables
from ncjax.theory.arrays import record, static
from ncjax.theory.combiners import Combiner
from ncjax.theory.losses import Loss
from ncjax.training.optimizers import OptimizerState

T = TypeVar("T")
AnyEnsemble = TypeVar("AnyEnsemble", bound="Ensemble")


@record
class Ensemble:
    """What a `State` and a `Model` have in common. It has a `member` or a `network`, and the other is None."""

    member: Member | tuple[Member, ...] | None = static()
    loss: Loss = static()
    input_shape: Any = static()  # of one row of features
    output_shape: tuple[int, ...] = static()  # of one member's outputs for one row
    params: Params
    member_state: Buffers
    network: Network | None = static(default=None)
    combiner: str | Combiner = static(default="centroid")
    shared_params: Params = None
    shared_state: Buffers = None
    columns: tuple[str, ...] | None = static(default=None)
    prior: Prior | None = None


@record
class State(Ensemble):
    """An ensemble in training, as a pytree. `init` makes one, and `step` gives the next.

    `predict` and `member_outputs` take it as they take a `Model`.

    Attributes:
        params: the members' own weights. Every array has the members on its first axis.
        member_state: their own mutable state, such as batch statistics, likewise.
        shared_params: with `shared_state`, what the members of a `network` have in common; otherwise None.
        prior: the members' frozen networks, as in a `Model`.
        optimizer_state: each member's own optax state, with the members first. For a list of members or of
            optimisers it is a tuple instead.
        shared_optimizer_state: the optax state of the shared weights, or None.
        columns: the names of the features, if they came as a table.
        key: the key from which each step draws its dropout masks and augmentation.
        steps: how many updates have been made.
    """

    optimizer_state: OptimizerState
    key: Array
    steps: Array
    shared_optimizer_state: OptimizerState = None


def require_one(ensemble: Ensemble) -> None:
    """Refuse a batch of models or states, as `jax.vmap` of `train` or `init` gives."""
    shape = np.shape(ensemble.steps if isinstance(ensemble, State) else getattr(ensemble, "diverged", False))
    if shape:
        raise TypeError(
            f"expected one Model or State, not a batch of them with shape {shape}: call this under jax.vmap, "
            "or take one with jax.tree.map(lambda leaf: leaf[0], batch)"
        )


def network_of(holder: Any) -> Network:
    """The whole ensemble's network, for a `Recipe`, a `State` or a `Model`."""
    if holder.network is not None:
        return holder.network
    return Mixed(holder.member) if type(holder.member) is tuple else Independent(holder.member)


def variables_of(ensemble: Ensemble) -> Variables:
    """The ensemble's arrays, as its network takes them."""
    return Variables(**{field.name: getattr(ensemble, field.name) for field in dataclasses.fields(Variables)})


def with_variables(ensemble: AnyEnsemble, variables: Variables) -> AnyEnsemble:
    """A copy of the ensemble that holds these arrays."""
    return dataclasses.replace(ensemble, **vars(variables))


def apply_ensemble(ensemble: Ensemble, x: Inputs, key: Array, train: bool) -> tuple[Array, Variables]:
    """The members' outputs, `(members, rows, ..., outputs)`, and the network's next state."""
    return apply_with_prior(network_of(ensemble), variables_of(ensemble), ensemble.prior, x, key, train)


def map_member_parts(function: Callable[[Any], Any], holder: Any) -> Any:
    """`function` on each field of an ensemble, or of `Variables`, that has a part for every member."""
    names = [name for name in ("params", "member_state", "optimizer_state") if hasattr(holder, name)]
    changes = {name: function(getattr(holder, name)) for name in names}
    prior = getattr(holder, "prior", None)
    if prior is not None:
        changes["prior"] = Prior(scale=function(prior.scale), variables=map_member_parts(function, prior.variables))
    return dataclasses.replace(holder, **changes)


def map_members(function: Callable[[Any], Any], tree: T) -> T:
    """`function` on every array within `tree` that has a member axis. A list of different members is left as it is."""

    def has_members(node: Any) -> bool:
        return isinstance(node, Ensemble | Variables) and not isinstance(node.params, Separate)

    def mapped(part: Any) -> Any:
        return part if isinstance(part, Separate) else jax.tree.map(function, part)

    return jax.tree.map(
        lambda node: map_member_parts(mapped, node) if has_members(node) else node, tree, is_leaf=has_members
    )


def shaped(ensemble: Ensemble, outputs: Array) -> Array:
    """A network's `(members, rows, ..., outputs)` as the loss takes them: a target `(rows,)` has no output axis."""
    given = outputs.shape[2:]
    expected = ensemble.output_shape
    if math.prod(given) != math.prod(expected) or given[:-1] != expected[: len(given) - 1]:
        wanted = ", ".join(map(str, ("rows", *(expected or [1]))))
        raise ValueError(f"y needs a member to give ({wanted}) outputs; it gave {outputs.shape[1:]}")
    return outputs.reshape(outputs.shape[:2] + ensemble.output_shape)
