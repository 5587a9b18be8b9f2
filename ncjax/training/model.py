"""An ensemble in training, and a trained one."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import numpy as np
from jax import Array

from ncjax.networks.independent import Independent
from ncjax.networks.mixed import Mixed
from ncjax.networks.protocol import Buffers, Member, Network, Params, Separate, Variables
from ncjax.theory.arrays import record, static
from ncjax.theory.combiners import Combiner
from ncjax.theory.losses import Loss
from ncjax.training.optimizers import OptimizerState

T = TypeVar("T")


@record
class Ensemble:
    """What a `State` and a `Model` have in common. It has a `member` or a `network`, and the other is None."""

    member: Member | tuple[Member, ...] | None = static()
    loss: Loss = static()
    input_shape: Any = static()
    output_shape: tuple[int, ...] = static()
    params: Params
    member_state: Buffers
    network: Network | None = static(default=None)
    combiner: str | Combiner = static(default="centroid")
    shared_params: Params = None
    shared_state: Buffers = None
    columns: tuple[str, ...] | None = static(default=None)


@record
class State(Ensemble):
    """An ensemble in training, as a pytree. `init` makes one, and `step` gives the next.

    `predict` and `member_outputs` take it as they take a `Model`.

    Attributes:
        params: the members' own weights. Every array has the members on its first axis.
        member_state: their own mutable state, such as batch statistics, likewise.
        shared_params: with `shared_state`, what the members of a `network` have in common; otherwise None.
        optimizer_state: each member's own optax state, with the members first.
        shared_optimizer_state: the optax state of the shared weights, or None.
        columns: the names of the features, if they came as a table.
        key: the key from which each step draws its dropout masks and augmentation.
        steps: how many updates have been made.
    """

    optimizer_state: OptimizerState
    key: Array
    steps: Array
    shared_optimizer_state: OptimizerState = None


@record
class History:
    """What a run measured in each epoch. Every array is `(epochs,)`.

    The training terms are running means over the epoch's batches, taken as each was trained on. The validation
    terms are measured at the epoch's end, and are None without validation rows.

    Attributes:
        ensemble_error: the loss of the combined output on the training rows.
        member_error: the members' mean loss on them.
        ambiguity: the members' disagreement on them; None for a `Loss` without a divergence.
        validation_ensemble_error: the ensemble's loss on the validation rows. `patience` watches it.
        validation_member_error: the members' mean loss on them.
        validation_ambiguity: the members' disagreement on them.
        metrics: each of your own under its name, and under "validation_" and its name.
    """

    ensemble_error: Array
    member_error: Array
    ambiguity: Array | None = None
    validation_ensemble_error: Array | None = None
    validation_member_error: Array | None = None
    validation_ambiguity: Array | None = None
    metrics: dict[str, Array] | None = None


@record
class Model(Ensemble):
    """A trained ensemble, as a pytree. Give it to `predict`, `member_outputs` or `save`.

    Attributes:
        params: the members' own weights. Every array has the members on its first axis. For a list of different
            members it is a tuple instead, with each member's own pytree.
        member_state: their own mutable state, such as batch statistics, likewise.
        shared_params: with `shared_state`, what the members of a `network` have in common; otherwise None.
        columns: the names of the features, if they came as a table. One that has them in another order is refused.
        combiner: how `predict` combines the members, as in the recipe.
        weights: the members' combination weights `(M,)`, or None for equal ones.
        gate: a mixture of experts' `{"kernel": (M, features), "bias": (M,)}`, whose softmax replaces `weights`
            and averages the members' predictions.
        history: the losses in each epoch, or None where none were kept, as in a sweep.
        best_epoch: how many epochs the weights were trained for.
        diverged: whether training diverged. `train` cannot raise, so it reports here; `fit` raises instead.
        found: what a method of `ncjax.family` chose, by name.
        engine: the name of the engine that trained it; None after `train`.
    """

    weights: Array | None = None
    gate: dict[str, Array] | None = None
    history: History | None = None
    best_epoch: Any = 0
    diverged: Any = False
    found: dict[str, Any] = dataclasses.field(default_factory=dict)
    engine: str | None = static(default=None)

    def __reduce_ex__(self, protocol: Any) -> Any:
        from ncjax.saving.pickles import reduce

        return reduce(self) or super().__reduce_ex__(protocol)

    def __setstate__(self, state: dict[str, Any]) -> None:
        from ncjax.migrations.pickles import restore_model

        restore_model(self, state)


def as_model(ensemble: Ensemble, **fields: Any) -> Model:
    """The ensemble as a `Model`, with these further fields."""
    shared = {field.name: getattr(ensemble, field.name) for field in dataclasses.fields(Ensemble)}
    return Model(**shared | fields)


def require_one(ensemble: Ensemble) -> None:
    """Refuse a batch of models or states, as `jax.vmap` of `train` or `init` gives."""
    if shape := np.shape(ensemble.steps if isinstance(ensemble, State) else getattr(ensemble, "diverged", False)):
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


def with_variables(ensemble: T, variables: Variables) -> T:
    """A copy of the ensemble that holds these arrays."""
    return dataclasses.replace(ensemble, **vars(variables))  # ty: ignore[invalid-argument-type]


def map_members(function: Callable[[Any], Any], tree: T) -> T:
    """`function` on every array within `tree` that has a member axis."""

    def has_members(node: Any) -> bool:
        return isinstance(node, Ensemble | Variables) and not isinstance(node.params, Separate)

    def mapped(node: Any) -> Any:
        names = [name for name in ("params", "member_state", "optimizer_state") if hasattr(node, name)]
        return dataclasses.replace(node, **{name: jax.tree.map(function, getattr(node, name)) for name in names})

    return jax.tree.map(lambda node: mapped(node) if has_members(node) else node, tree, is_leaf=has_members)


def shaped(ensemble: Ensemble, outputs: Array) -> Array:
    """A network's `(members, rows, ..., outputs)` as the loss takes them: a target `(rows,)` has no output axis."""
    given, expected = outputs.shape[2:], ensemble.output_shape
    if math.prod(given) != math.prod(expected) or given[:-1] != expected[: len(given) - 1]:
        wanted = ", ".join(map(str, ("rows", *(expected or [1]))))
        raise ValueError(f"y needs a member to give ({wanted}) outputs; it gave {outputs.shape[1:]}")
    return outputs.reshape(outputs.shape[:2] + ensemble.output_shape)
