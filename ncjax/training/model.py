"""A trained ensemble, and its saved form."""

import contextlib
import dataclasses
import functools
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ncjax.networks.catalogue import count_user_networks, describe, rebuild
from ncjax.networks.prior import Prior
from ncjax.networks.protocol import (
    Inputs,
    Positions,
    Variables,
    count_members,
    init_network,
)
from ncjax.storage.arrays import by_path, fill, require_shapes
from ncjax.storage.saved import Data, Pickled, Saveable, UserCode
from ncjax.theory.arrays import is_traced, record, static
from ncjax.theory.combiners import Combiner
from ncjax.theory.losses import loss_name, resolve_loss
from ncjax.theory.pointwise import refuse_unless_shares
from ncjax.theory.targets import outputs_a_position
from ncjax.training.ensemble import Ensemble, State, network_of, require_one, variables_of, with_variables
from ncjax.training.features import TreeShape, row_shape_from_data, row_shape_to_data
from ncjax.training.layout import Layout
from ncjax.training.step import for_evaluation
from ncjax.training.witness import require_same_code, witness

PLAIN_FIELDS = ("output_shape", "weights", "gate", "found", "engine", "columns")  # which are saved as they are
STORED_NAMES = {"params": "params", "member_state": "state", "shared_params": "shared", "shared_state": "shared_state"}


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
class Model(Ensemble, Saveable):
    """A trained ensemble, as a pytree. Give it to `predict`, `member_outputs` or `save`.

    Attributes:
        params: the members' own weights. Every array has the members on its first axis. For a list of different
            members it is a tuple instead, with each member's own pytree.
        member_state: their own mutable state, such as batch statistics, likewise.
        shared_params: with `shared_state`, what the members of a `network` have in common; otherwise None.
        prior: with `Recipe(prior=)`, the members' frozen networks: each one's `scale` `(M,)`, and their `variables`.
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

    def _user_code(self) -> UserCode:
        """The parts of this model that are the user's own code."""
        network = self.network or self.member
        return UserCode(
            network=network if count_user_networks(describe(network)) else None,
            loss=None if loss_name(self.loss) else self.loss,
            combiner=None if isinstance(self.combiner, str) else self.combiner,
        )

    def _to_data(self) -> Data:
        if np.ndim(self.diverged) or self.diverged:
            raise ValueError("save takes one model that has not diverged, not a vmapped batch of them")
        usable = usable_model(self)
        return {name: getattr(self, name) for name in PLAIN_FIELDS} | {
            "input_shape": row_shape_to_data(self.input_shape),
            "member": describe(self.member),
            "network": describe(self.network),
            "n_members": count_members(self),
            "emitted": self.member_state.emitted if isinstance(self.member_state, Positions) else None,
            "loss": loss_name(self.loss),
            "combiner": self.combiner if isinstance(self.combiner, str) else None,
            "arrays": _stored_arrays(variables_of(self)),
            "prior": self.prior and {"scale": self.prior.scale, "arrays": _stored_arrays(self.prior.variables)},
            "history": self.history and vars(self.history),
            "best_epoch": int(self.best_epoch),
            "witness": None if self._user_code() == UserCode() else witness(usable),
        }

    @classmethod
    def _from_data(cls, data: Data, code: UserCode) -> Self:
        for name in ("loss", "combiner"):
            if data[name] is None and getattr(code, name) is None:
                raise ValueError(
                    f"this model was trained with your own {name.title()}: pass it, as load(path, {name}=...)"
                )
        without_arrays = cls(
            member=_network_from_data(data["member"], code, bool(data["witness"])),
            network=_network_from_data(data["network"], code, bool(data["witness"])),
            input_shape=row_shape_from_data(data["input_shape"]),
            loss=resolve_loss(data["loss"] or code.loss),
            combiner=data["combiner"] or code.combiner,
            params=None,
            member_state=None,
            history=data["history"] and History(**data["history"]),
            best_epoch=data["best_epoch"],
            **{name: data[name] for name in PLAIN_FIELDS},
        )
        model = with_variables(without_arrays, _variables_from_data(without_arrays, data))
        if data["prior"]:
            variables = _variables_from_data(without_arrays, data | {"arrays": data["prior"]["arrays"]})
            model = dataclasses.replace(model, prior=Prior(scale=data["prior"]["scale"], variables=variables))
        _check_sizes(model, data["n_members"])
        if data["witness"]:
            require_same_code(usable_model(model), data["witness"])
        return model

    def _for_pickle(self) -> Pickled | None:
        # Any pytree operation gives a Model, such as a batch of them or their gradient's shapes, which cannot be saved.
        try:
            has_diverged = np.ndim(self.diverged) == 0 and bool(self.diverged)
            # `save` refuses a model that diverged, but a sweep keeps those too.
            saveable = dataclasses.replace(self, diverged=False) if has_diverged else self
            data = saveable._to_data()
            self._from_data(data, self._user_code())
        except (ValueError, TypeError, IndexError, AttributeError):
            return None
        attributes = {"diverged": self.diverged} if has_diverged else {}
        return Pickled(data=data, code=self._user_code(), attributes=attributes)


def as_model(ensemble: Ensemble, **fields: Any) -> Model:
    """The ensemble as a `Model`, with these further fields."""
    shared = {field.name: getattr(ensemble, field.name) for field in dataclasses.fields(Ensemble)}
    return Model(**shared | fields)


def usable_model(ensemble: Ensemble) -> Model:
    """A `Model` or a `State` as a checked model, with only what prediction needs."""
    if not isinstance(ensemble, Model | State):
        raise TypeError(f"expected a Model or a State; got {type(ensemble).__name__}")
    require_one(ensemble)
    if isinstance(ensemble, State):
        return as_model(for_evaluation(Layout(), ensemble))
    if not is_traced(ensemble.diverged) and np.any(ensemble.diverged):
        raise ValueError("this model diverged in training, so its outputs mean nothing")
    if ensemble.weights is not None and np.shape(ensemble.weights) != (count_members(ensemble),):
        raise ValueError(f"weights must have shape ({count_members(ensemble)},); got {np.shape(ensemble.weights)}")
    refuse_unless_shares(ensemble.weights)
    weights = None if ensemble.weights is None else jnp.asarray(ensemble.weights)
    return as_model(ensemble, weights=weights, gate=ensemble.gate, combiner=combiner_of(ensemble))


def combiner_of(model: Model) -> str | Combiner:
    """How a model's members are combined. A gate mixes their predictions, unless the model names another way."""
    return "probabilities" if model.gate is not None and model.combiner == "centroid" else model.combiner


def _under_stored_names(variables: Variables) -> dict[str, Any]:
    return {stored: getattr(variables, name) for name, stored in STORED_NAMES.items()}


def _stored_arrays(variables: Variables) -> dict[str, Any]:
    return by_path(_under_stored_names(variables))


def _network_from_data(described: Any, code: UserCode, has_witness: bool) -> Any:
    """The member or network that was described. The user may give their one member, or all that the recipe had."""
    whole = code.network
    for member in code.member if isinstance(code.member, list | tuple) else [code.member]:
        if member is not None and not hasattr(member, "apply"):
            raise TypeError(f"member must be as a recipe has it, from from_flax or from_equinox; got {member!r}")
    if whole is None and isinstance(code.member, list | tuple):
        whole = tuple(code.member)
    if whole and count_user_networks(described):
        if isinstance(whole, tuple) and isinstance(described, tuple) and len(whole) != len(described):
            raise ValueError(
                f"the model has {len(described)} members, and your list {len(whole)}: give each in its order"
            )
        return whole
    if isinstance(described, tuple) and has_witness:  # one may stand for several, as the witness shows if it does not
        return tuple(rebuild(member, code.member) for member in described)
    return rebuild(described, code.member)


@functools.lru_cache(maxsize=16)  # a sweep's file holds many models of one shape
def _variable_shapes(network: Any, input_shape: Any, n_members: int, n_outputs: int) -> Variables:
    """The shapes of the variables that this network would be given for such rows."""

    def new_variables(x: Inputs) -> Variables:
        return init_network(network, jax.random.key(0), x, n_members, n_outputs)

    if isinstance(input_shape, TreeShape):
        return jax.eval_shape(new_variables, input_shape.zeros(n_rows=1))
    # The rows' type is not stored. Some layers take only their weights' floats, and an embedding only integers.
    floats = (np.float32, np.float64) if jax.config.read("jax_enable_x64") else (np.float32,)
    for dtype in floats:
        with contextlib.suppress(ValueError, TypeError):
            return jax.eval_shape(new_variables, jax.ShapeDtypeStruct((1, *input_shape), dtype))
    return jax.eval_shape(new_variables, jax.ShapeDtypeStruct((1, *input_shape), np.int32))


def _variables_from_data(model: Model, data: Data) -> Variables:
    """The saved arrays, in the pytrees that the model's network takes."""
    n_members = data["n_members"]
    emitted = data["emitted"]
    n_outputs = outputs_a_position(model.loss, model.output_shape)
    network: Any = network_of(model)  # the protocol cannot say that it is hashable
    shapes = _variable_shapes(network, model.input_shape, emitted or n_members, n_outputs)
    if emitted:  # the members may be a selection of those that the network emits
        shapes = dataclasses.replace(shapes, member_state=Positions(index=jnp.arange(n_members), emitted=emitted))
    like = _under_stored_names(shapes)

    # An upgrade may offer arrays by the end of their path, for a network that turns out to have such a one.
    arrays = dict(data["arrays"])
    for ending, array in data.get("if_needed", {}).items():
        for path in by_path(like):
            if path.endswith(ending):
                arrays.setdefault(path, array)

    is_users = count_user_networks((data["member"], data["network"]))
    filled = fill(like, arrays, "your network does not match the saved weights" if is_users else "the model is damaged")
    return Variables(**{name: filled[stored] for name, stored in STORED_NAMES.items()})


def _check_sizes(model: Model, n_members: int) -> None:
    """Raise `LookupError` unless the arrays beside the network's own fit it."""
    if model.weights is not None:
        require_shapes(weights=(model.weights, (n_members,)))
    if model.prior is not None:
        require_shapes(prior=(model.prior.scale, (n_members,)))
    if model.gate is not None:
        kernel = model.gate["kernel"], (n_members, *model.input_shape)
        require_shapes(gate_kernel=kernel, gate_bias=(model.gate["bias"], (n_members,)))
    if len({np.shape(measure) for measure in jax.tree.leaves(model.history)}) > 1:
        raise LookupError("the measures in its history differ in length")
