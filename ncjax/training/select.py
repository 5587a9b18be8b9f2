"""Some of an ensemble's members as an ensemble, and one of them as the user's own module."""

from dataclasses import replace
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from ncjax.networks.protocol import Adapter, Separate, count_members, member_part
from ncjax.theory.arrays import is_traced
from ncjax.training.ensemble import State, map_member_parts, require_one
from ncjax.training.model import Model, usable_model

T = TypeVar("T", Model, State)


def _refuse_if_like_a_mask(index: np.ndarray, n_members: int) -> None:
    is_zeros_and_ones = index.dtype.kind in "iuf" and index.shape == (n_members,) and np.isin(index, (0, 1)).all()
    if is_zeros_and_ones and index.any() and len(np.unique(index)) < n_members:
        raise ValueError(
            f"{n_members} zeros and ones could be a mask or positions. For a mask, pass np.asarray(indices, bool). "
            f"For copies of members 0 and 1, count their positions from the end: np.asarray(indices, int) - {n_members}"
        )


def select_members(model: T, indices: Any) -> T:
    """Keep some of the members. Shared weights stay as they are, and nothing is retrained.

    A `State` keeps each member's optimiser state. If its recipe has a list of optimisers, select from that list too.

    Args:
        model: a `Model` or a `State`.
        indices: the positions of the members to keep, in their new order, or a boolean mask of shape `(M,)`.
            A list such as `[0, 0, 1, 1]` for four members could be either, and is refused.

    Returns:
        The smaller ensemble. Combination weights are scaled to sum to 1 again. The history and `found`, which
        speak of the whole, are dropped.

    Examples:
        >>> import ncjax
        >>> x, y = ncjax.datasets.heart()
        >>> state = ncjax.init(jax.random.key(0), ncjax.Recipe(n_members=8), x, y)
        >>> ncjax.member_outputs(select_members(state, [0, 5]), x).shape
        (2, 270)
    """
    if not isinstance(model, Model | State):
        raise TypeError(f"select_members takes a Model or a State; got {type(model).__name__}")
    require_one(model)
    n_members = count_members(model)
    index = np.asarray(indices)
    _refuse_if_like_a_mask(index, n_members)
    if index.dtype == bool and index.shape == (n_members,):
        index = np.flatnonzero(index)
    is_list = index.ndim == 1 and index.size and index.dtype.kind in "iu"
    if not (is_list and np.isin(index, range(-n_members, n_members)).all()):
        raise ValueError(f"indices must list at least one of the members 0 to {n_members - 1}; got {indices!r}")

    def selected(part: Any) -> Any:
        if isinstance(part, Separate):
            return Separate(part[i] for i in index)
        return jax.tree.map(lambda leaf: leaf[index], part)

    model = map_member_parts(selected, model)
    if model.prior is not None and not is_traced(model.prior.scale) and not model.prior.scale.any():
        model = replace(model, prior=None)  # these members were joined to others that had priors
    if type(model.member) is tuple:
        model = replace(model, member=tuple(model.member[i] for i in index))
    if isinstance(model, State):
        return model
    weights, gate = jax.tree.map(lambda leaf: np.asarray(leaf)[index], (model.weights, model.gate))
    if weights is not None and not weights.any():
        raise ValueError(f"the members {index.tolist()} all have a combination weight of 0")
    return replace(
        model, weights=None if weights is None else weights / weights.sum(), gate=gate, history=None, found={}
    )


def member_module(model: Model | State, i: int) -> Any:
    """Give one member as your own flax or Equinox module, with its trained weights, in evaluation mode.

    Args:
        model: a `Model` or a `State` whose members are from `from_flax` or `from_equinox`, with no prior.
        i: the member's position.

    Returns:
        A new module, whose outputs are `member_outputs(model, x)[i]`. A training flag that is an argument of its call
        is still yours to pass. A linen module is bound to its variables, and an Equinox module with stateful layers
        comes as `(module, state)`.

    Examples:
        >>> import ncjax
        >>> from flax import nnx
        >>> member = ncjax.from_flax(lambda rngs: nnx.Linear(13, 1, rngs=rngs))
        >>> state = ncjax.init(jax.random.key(0), ncjax.Recipe(member=member), *ncjax.datasets.heart())
        >>> member_module(state, 3).kernel.shape
        (13, 1)
    """
    model = usable_model(model)
    n_members = count_members(model)
    if np.ndim(i) or np.asarray(i).dtype.kind not in "iu" or not -n_members <= i < n_members:
        raise ValueError(f"i must be one of the members 0 to {n_members - 1}; got {i!r}")
    i = int(i) % n_members
    member = model.member[i] if type(model.member) is tuple else model.member
    if not isinstance(member, Adapter):
        kind = type(member or model.network).__name__
        raise ValueError(
            f"only a member that from_flax or from_equinox made is a module, and this is from {kind}: "
            "select_members(model, [i]) gives it as a model, with its weights in params"
        )
    if model.prior is not None and model.prior.scale[i]:
        raise ValueError(
            "this member is its module plus a prior, so the module alone gives other outputs. Use "
            "select_members(model, [i]) for both, or dataclasses.replace(model, prior=None) for the trained part"
        )
    params, state = jax.tree.map(jnp.array, (member_part(model.params, i), member_part(model.member_state, i)))
    return member.as_module(params, state, jax.random.fold_in(jax.random.key(0), i))
