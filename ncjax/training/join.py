"""The members of several ensembles, as one ensemble."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from ncjax.networks.prior import Prior
from ncjax.networks.protocol import Separate, Variables, count_members, separated
from ncjax.theory.losses import loss_name
from ncjax.training.ensemble import State, variables_of, with_variables
from ncjax.training.model import Model, usable_model


def _require_alike(models: list[Model]) -> None:
    """Refuse models whose members' outputs cannot be combined, or that read different rows."""
    if any(model.gate is not None for model in models):
        raise ValueError(
            "a gate weighs only the experts that it was trained with: drop it, by replace(model, gate=None)"
        )
    descriptions = {
        "loss": "loss",
        "output_shape": "shape of one row's outputs",
        "input_shape": "shape of one row of x",
        "columns": "columns, in one order",
        "combiner": "combiner, which replace(model, combiner=...) changes",
    }
    for name, description in descriptions.items():
        values = [(i, getattr(model, name)) for i, model in enumerate(models) if getattr(model, name) is not None]
        for i, value in values[1:]:
            first, expected = values[0]
            if value != expected:
                shown = [loss_name(part) or "its own" if name == "loss" else part for part in (expected, value)]
                raise ValueError(
                    f"models to join must have the same {description}: "
                    f"model {first} has {shown[0]!r}, and model {i} has {shown[1]!r}"
                )


def _is_equal(first: Any, second: Any) -> bool:
    """Whether two pytrees hold the same arrays."""
    has_one_structure = jax.tree.structure(first) == jax.tree.structure(second)
    return has_one_structure and jax.tree.all(jax.tree.map(np.array_equal, first, second))


def _require_one_network(models: list[Model]) -> None:
    """Refuse members that cannot stand side by side, as each needs the weights that it shares with its own ensemble."""

    def shared(model: Model) -> list[Any]:
        parts = [variables_of(model), _prior_of(model).variables]
        return [(part.shared_params, part.shared_state) for part in parts]

    for i, model in enumerate(models):
        if model.network != models[0].network or not _is_equal(shared(model), shared(models[0])):
            raise ValueError(
                f"members that share weights join only those that share the very same, and models 0 and {i} do not. "
                "To combine their predictions, concatenate their member_outputs and use combine"
            )


def _prior_of(model: Model) -> Prior:
    """The model's priors. Without any, its own weights stand in for them, at a scale of 0."""
    return model.prior or Prior(scale=np.zeros(count_members(model), np.float32), variables=variables_of(model))


def _joined(parts: list[Variables], is_one_kind: bool) -> Variables:
    """The members' own arrays one after another, beside the shared ones."""

    def joined(name: str) -> Any:
        if is_one_kind:
            return jax.tree.map(lambda *leaves: np.concatenate(leaves), *(getattr(part, name) for part in parts))
        return Separate(tree for part in parts for tree in separated(getattr(part, name), count_members(part)))

    return replace(parts[0], params=joined("params"), member_state=joined("member_state"))


def _members_of(model: Model) -> tuple[Any, ...]:
    return model.member if type(model.member) is tuple else (model.member,) * count_members(model)


def _joined_weights(models: list[Model]) -> np.ndarray | None:
    """Combination weights under which each model counts by its number of members."""
    if all(model.weights is None for model in models):
        return None
    sizes = list(map(count_members, models))
    parts = [np.ones(n) if m.weights is None else n * np.asarray(m.weights) for m, n in zip(models, sizes, strict=True)]
    return (np.concatenate(parts) / sum(sizes)).astype(np.float32)


def join_members(models: Iterable[Model | State]) -> Model:
    """Make one ensemble of the members of several, in their order. It undoes `select_members`, and trains nothing.

    The members may differ in kind, and keep their priors. The models must have the same loss, outputs, features and
    combiner. Members that share weights, as heads do, join only those that share the very same.

    Args:
        models: `Model`s or `State`s.

    Returns:
        A `Model`, with no history. If any of them has combination weights, each counts by its number of members.

    Examples:
        >>> import ncjax
        >>> x, y = ncjax.datasets.heart()
        >>> wide = ncjax.init(jax.random.key(0), ncjax.Recipe(member=ncjax.MLP((32,)), n_members=2), x, y)
        >>> linear = ncjax.init(jax.random.key(1), ncjax.Recipe(member=ncjax.MLP(()), n_members=3), x, y)
        >>> ncjax.member_outputs(join_members([wide, linear]), x).shape
        (5, 270)
    """
    if not isinstance(models, Iterable):
        raise TypeError(f"join_members takes a list of models; got {type(models).__name__}")
    given = list(models)
    if not given:
        raise ValueError("join_members needs at least one model")
    usable = [usable_model(model) for model in given]
    _require_alike(usable)
    first = usable[0]
    if any(model.network is not None for model in usable):
        _require_one_network(usable)
    is_one_kind = all(model.member == first.member and type(model.member) is not tuple for model in usable)

    joined = with_variables(first, _joined([variables_of(model) for model in usable], is_one_kind))
    if any(model.prior is not None for model in usable):
        priors = list(map(_prior_of, usable))
        scale = np.concatenate([prior.scale for prior in priors])
        joined = replace(
            joined, prior=Prior(scale=scale, variables=_joined([p.variables for p in priors], is_one_kind))
        )
    engines = {getattr(model, "engine", None) for model in given}
    return replace(
        joined,
        member=first.member if is_one_kind else tuple(member for model in usable for member in _members_of(model)),
        columns=next((model.columns for model in usable if model.columns), None),
        weights=_joined_weights(usable),
        best_epoch=max(int(getattr(model, "best_epoch", 0)) for model in given),
        engine=engines.pop() if len(engines) == 1 else None,
    )
