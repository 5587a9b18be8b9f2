"""Some of an ensemble's members, as an ensemble."""

from dataclasses import replace
from typing import Any, TypeVar

import jax
import numpy as np

from ncjax.networks.protocol import Separate, count_members
from ncjax.training.ensemble import State, map_members, require_one
from ncjax.training.model import Model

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
    if isinstance(model.params, Separate):
        names = [name for name in ("member", "params", "member_state", "optimizer_state") if hasattr(model, name)]
        parts = {name: getattr(model, name) for name in names}
        model = replace(model, **{name: type(part)(part[i] for i in index) for name, part in parts.items()})
    model = map_members(lambda leaf: leaf[index], model)
    if isinstance(model, State):
        return model
    weights, gate = jax.tree.map(lambda leaf: np.asarray(leaf)[index], (model.weights, model.gate))
    if weights is not None and not weights.any():
        raise ValueError(f"the members {index.tolist()} all have a combination weight of 0")
    return replace(
        model, weights=None if weights is None else weights / weights.sum(), gate=gate, history=None, found={}
    )
