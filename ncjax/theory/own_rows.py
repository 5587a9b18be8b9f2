"""The joint loss and its gradient where each member gives each point a weight of its own, and perhaps a target.

A member *holds* a point if its weight there is above 0. At each point, the ensemble is the members that hold it.
"""

import functools
from collections.abc import Callable
from dataclasses import replace

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from ncjax.theory.arrays import check_strength, record, static
from ncjax.theory.combiners import MEAN, Combiner, align, combined, takes_weights
from ncjax.theory.losses import Loss
from ncjax.theory.losses.base import output_gradient
from ncjax.theory.targets import check_outputs, check_pair, has_labels, in_type_of

Score = Callable[[Array, Array], Array]  # a loss or its gradient, from one set of outputs and targets


@record
class Holdings:
    """The members' outputs, weights and targets at each point. A weight serves any further axes of the outputs."""

    f: Array  # (M, ...)
    weights: Array  # (M, ...)
    d: Array
    own_targets: bool = static(default=False)  # whether `d` has the members first


def require_weights(combiner: Combiner) -> None:
    """Refuse a combiner that cannot leave out the members that do not hold a point."""
    if not takes_weights(combiner):
        raise ValueError("members have weights of their own here, so the Combiner's function must take (f, weights)")


def check_holdings(
    f: ArrayLike, d: ArrayLike | None, weights: ArrayLike | None, member_targets: ArrayLike | None, loss: Loss
) -> Holdings:
    """A user's arrays, each of exactly the shape that the outputs imply."""
    f = check_outputs(f, loss)
    if member_targets is not None and d is None:
        by_member = jnp.asarray(member_targets)
        if by_member.shape[:1] != f.shape[:1]:
            raise ValueError(f"member_targets must have the {len(f)} members first; got shape {by_member.shape}")
        one_members_targets = check_pair(f, by_member[0], loss)[1]
        targets = in_type_of(f, by_member, loss)
    elif d is not None and member_targets is None:
        one_members_targets = targets = check_pair(f, d, loss)[1]
    else:
        raise ValueError("give d, which all members share, or else d=None and member_targets")
    shape = (len(f), *jax.eval_shape(loss.value, f[0], one_members_targets).shape)
    weights = jnp.ones(shape, f.dtype) if weights is None else jnp.asarray(weights, f.dtype)
    if weights.shape != shape:
        raise ValueError(f"member_weights must have shape {shape}, one for each member and point; got {weights.shape}")
    return Holdings(f=f, weights=weights, d=targets, own_targets=d is None)


def _cleared(weights: Array, values: Array, evidence: Array) -> Array:
    """The values, with 0 where there is no weight and the evidence is not finite, since 0 × ∞ would be NaN."""
    return jnp.where(align((align(weights, evidence) == 0) & ~jnp.isfinite(evidence), values), 0, values)


def _weighted(weights: Array, values: Array) -> Array:
    """The values times their weights. Without weight, any value gives 0."""
    return align(weights, values) * _cleared(weights, values, values)


def _shares(weights: Array) -> Array:
    """Each member's share of each point. Where no member holds one it counts for nothing, and they share it evenly."""
    weights = weights + (weights.sum(0, keepdims=True) == 0).astype(weights.dtype)
    return weights / weights.sum(0, keepdims=True)


def _of_members(score: Score, held: Holdings) -> Array:
    """The score of each member against its own targets."""
    return jax.vmap(score, (0, 0 if held.own_targets else None))(held.f, held.d)


def _of_ensemble(score: Score, output: Array, held: Holdings, loss: Loss) -> Array:
    """The score of the ensemble's output against the members' mean target. Labels have no mean, but their scores do."""
    if not held.own_targets:
        return score(output, held.d)
    if has_labels(loss, held.d) or not loss._targets_have_a_mean:
        return _weighted(_shares(held.weights), jax.vmap(score, (None, 0))(output, held.d)).sum(0)
    return score(output, _weighted(_shares(held.weights), held.d).sum(0))


def held_loss(held: Holdings, lam: ArrayLike, loss: Loss, combiner: Combiner) -> Array:
    """`joint_loss` with `member_weights`."""
    require_weights(combiner)
    weights = held.weights
    lam = check_strength(lam, held.f)
    # An output that is left out must be so before it is scored, or `jax.grad` would still meet its overflow.
    held = replace(held, f=_cleared(weights, held.f, _of_members(loss.value, held)))
    ensemble = _of_ensemble(loss.value, combined(combiner, held.f, _shares(weights)), held, loss)
    members = _weighted(weights, _of_members(loss.value, held)).mean(0)
    return (1 - lam) * members + lam * _weighted(weights.mean(0), ensemble)


def held_gradient(held: Holdings, lam: ArrayLike, loss: Loss, combiner: Combiner) -> Array:
    """`liu_gradient` with `member_weights`."""
    require_weights(combiner)
    weights = held.weights
    lam = check_strength(lam, held.f)
    gradient = functools.partial(output_gradient, loss)
    output, pull_back = jax.vjp(lambda f: combined(combiner, f, _shares(weights)), _cleared(weights, held.f, held.f))
    members = _of_members(gradient, held)
    ensemble = _of_ensemble(gradient, output, held, loss)
    if combiner == MEAN:
        return _weighted(weights, (1 - lam) * members + lam * ensemble[None])
    return (1 - lam) * _weighted(weights, members) + lam * pull_back(_weighted(weights.sum(0), ensemble))[0]
