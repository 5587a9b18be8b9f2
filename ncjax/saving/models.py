"""A `Model` as plain data, and back."""

import functools
import json
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import numpy as np

from ncjax.data.inputs import TreeShape, row_shape
from ncjax.engines.predict import usable_model
from ncjax.networks.catalogue import count_own, describe, rebuild
from ncjax.networks.protocol import Member, Network, Positions, Variables, count_members, init_network
from ncjax.saving.witness import require_same_code, witness
from ncjax.storage.trees import by_path, fill, flatten, require_shapes, restore
from ncjax.theory.combiners import Combiner
from ncjax.theory.losses import Loss, loss_name, resolve_loss
from ncjax.theory.targets import outputs_a_position
from ncjax.training.model import History, Model, network_of, variables_of

PLAIN = ("output_shape", "weights", "gate", "found", "engine", "columns")
STORED_AS = {"params": "params", "member_state": "state", "shared_params": "shared", "shared_state": "shared_state"}


class Own(NamedTuple):
    """The user's code, which a file does not hold."""

    member: Member | Sequence[Member] | None = None
    network: Network | None = None
    loss: Loss | None = None
    combiner: Combiner | None = None


def own_code(model: Model) -> Own:
    """The parts of a model that are the user's code."""
    network: Any = model.network or model.member
    return Own(
        network=network if count_own(describe(network)) else None,
        loss=None if loss_name(model.loss) else model.loss,
        combiner=None if isinstance(model.combiner, str) else model.combiner,
    )


def _as_stored(variables: Variables) -> dict[str, Any]:
    return {stored: getattr(variables, name) for name, stored in STORED_AS.items()}


def describe_model(model: Model) -> dict[str, Any]:
    if np.ndim(model.diverged) or model.diverged:
        raise ValueError("save takes one model that has not diverged, not a vmapped batch of them")
    usable_model(model)
    return {name: getattr(model, name) for name in PLAIN} | {
        "input_shape": _describe_inputs(model.input_shape),
        "member": describe(model.member),
        "network": describe(model.network),
        "n_members": count_members(model),
        "emitted": model.member_state.emitted if isinstance(model.member_state, Positions) else None,
        "loss": loss_name(model.loss),
        "combiner": model.combiner if isinstance(model.combiner, str) else None,
        "arrays": by_path(_as_stored(variables_of(model))),
        "history": model.history and vars(model.history),
        "best_epoch": int(model.best_epoch),
        "witness": None if own_code(model) == Own() else witness(model),
    }


@functools.lru_cache(maxsize=16)  # a sweep's file holds many models of one shape
def _like_variables(network: Any, input_shape: Any, n_members: int, n_outputs: int) -> Variables:
    is_tree = isinstance(input_shape, TreeShape)
    shapes = input_shape.shapes if is_tree else [input_shape]

    def like(dtypes: Any) -> Variables:
        x = [jax.ShapeDtypeStruct((1, *shape), dtype) for shape, dtype in zip(shapes, dtypes, strict=True)]
        x = input_shape.structure.unflatten(x) if is_tree else x[0]
        return jax.eval_shape(lambda x: init_network(network, jax.random.key(0), x, n_members, n_outputs), x)

    if is_tree:
        return like([np.int32 if whole else np.float32 for whole in input_shape.integers])
    try:
        return like([np.float32])
    except ValueError:  # a network that embeds integers
        return like([np.int32])


def _describe_inputs(shape: Any) -> Any:
    """The shape of a row as plain data. For features in a pytree, that is the pytree with no rows."""
    if not isinstance(shape, TreeShape):
        return shape
    types = [np.int32 if whole else np.float32 for whole in shape.integers]
    empty = shape.structure.unflatten(
        [np.zeros((0, *own), dtype) for own, dtype in zip(shape.shapes, types, strict=True)]
    )
    arrays: dict[str, np.ndarray] = {}
    try:
        survives = row_shape(restore(json.loads(json.dumps(flatten(empty, "", arrays))), arrays)) == shape
    except TypeError:
        survives = False
    if not survives:
        raise TypeError(f"only features in plain tuples, and in dicts with text keys, can be saved; got {shape}")
    return {"like": empty}


def _make_network(described: Any, own: Own) -> Any:
    """The member or network that was described. The user may give their one member, or all that the recipe had."""
    whole = own.network or (tuple(own.member) if isinstance(own.member, list | tuple) else None)
    return whole if whole and count_own(described) else rebuild(described, own.member)


def _check_sizes(model: Model, n_members: int) -> None:
    """Raise `LookupError` unless the arrays beside the network's own fit it."""
    if model.weights is not None:
        require_shapes(weights=(model.weights, (n_members,)))
    if model.gate is not None:
        kernel = model.gate["kernel"], (n_members, *model.input_shape)
        require_shapes(gate_kernel=kernel, gate_bias=(model.gate["bias"], (n_members,)))
    if len({np.shape(measure) for measure in jax.tree.leaves(model.history)}) > 1:
        raise LookupError("the measures in its history differ in length")


def make_model(described: dict[str, Any], own: Own) -> Model:
    chosen = {name: described[name] or getattr(own, name) for name in ("loss", "combiner")}
    for name, found in chosen.items():
        if found is None:
            raise ValueError(f"this model was trained with your own {name.title()}: pass it, as load(path, {name}=...)")
    model = Model(
        member=_make_network(described["member"], own),
        network=_make_network(described["network"], own),
        input_shape=row_shape(inputs["like"]) if isinstance(inputs := described["input_shape"], dict) else inputs,
        loss=resolve_loss(chosen["loss"]),
        combiner=chosen["combiner"],
        params=None,
        member_state=None,
        history=described["history"] and History(**described["history"]),
        **{name: described[name] for name in (*PLAIN, "best_epoch")},
    )
    network: Any = network_of(model)
    n_members, emitted = described["n_members"], described["emitted"]
    like = _like_variables(
        network, model.input_shape, emitted or n_members, outputs_a_position(model.loss, model.output_shape)
    )
    if emitted:  # the members may be a selection
        like = replace(like, member_state=Positions(index=jax.numpy.arange(n_members), emitted=emitted))
    like = _as_stored(like)
    spare = described.get("if_needed", {})  # arrays by the end of their path, for a network that turns out to have one
    added = {path: array for path in by_path(like) for ending, array in spare.items() if path.endswith(ending)}
    is_own = count_own((described["member"], described["network"]))
    mismatch = "your network does not match the saved weights" if is_own else "the model is damaged"
    arrays = fill(like, added | described["arrays"], mismatch)
    _check_sizes(model, n_members)
    model = replace(model, **{name: arrays[stored] for name, stored in STORED_AS.items()})
    if described["witness"]:
        require_same_code(model, described["witness"])
    return model
