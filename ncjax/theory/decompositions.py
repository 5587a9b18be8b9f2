"""Decompositions of one ensemble's error. `f` is `(M, ...)` and every term is per point.

Each term comes from its own definition, never from the identity that it takes part in.
"""

from collections.abc import Callable

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from ncjax.theory.arrays import as_float, check_members, check_pair, each_member, record, sum_of_others
from ncjax.theory.combiners import average, combine, remainder, vote
from ncjax.theory.losses import SQUARED, Loss, resolve_loss
from ncjax.theory.pointwise import pointwise


@record
class AmbiguityDecomposition:
    """ensemble_error = average_error − ambiguity + remainder."""

    ensemble_error: Array
    average_error: Array
    ambiguity: Array
    remainder: Array


@record
class PairwiseDecomposition:
    """ensemble_error = individual + cross."""

    ensemble_error: Array
    individual: Array
    cross: Array


def divergence_of(loss: Loss) -> Callable[[Array, Array], Array]:
    if loss.divergence is None:
        raise ValueError("this Loss has no divergence, and only a Bregman divergence has an exact decomposition")
    return loss.divergence


def _check_weights(weights: ArrayLike | None, f: Array) -> Array | None:
    if weights is None:
        return None
    weights = as_float(weights)
    if weights.shape not in (f.shape[:1], f.shape[:2]):
        raise ValueError(f"f has shape {f.shape}, so weights must have shape {f.shape[:1]}; got {weights.shape}")
    return weights


def _check_votes(f: ArrayLike, combiner: str) -> Array:
    f = check_members(f)
    if combiner != "centroid":
        raise ValueError(f"loss='zero_one' combines by plurality vote, its centroid; got combiner={combiner!r}")
    if jnp.issubdtype(f.dtype, jnp.floating):
        raise ValueError(f"loss='zero_one' needs f to hold integer labels; got dtype {f.dtype}")
    return f


@pointwise(1)
def ambiguity(
    f: ArrayLike, *, weights: ArrayLike | None = None, loss: str | Loss = "squared", combiner: str = "centroid"
) -> Array:
    """The members' mean divergence from the ensemble, Σwᵢ(fᵢ−f̄)² for squared loss. It needs no labels.

    For `loss="zero_one"` it is the share of members that disagree with the vote. The effect of that
    disagreement on the error needs labels: see `ambiguity_decomposition`.

    >>> float(ambiguity([1.0, 3.0]))
    1.0
    """
    if loss == "zero_one":
        f = _check_votes(f, combiner)
        weights = _check_weights(weights, f)
        return average(as_float(f != vote(f, weights)[None]), weights)
    loss, f = resolve_loss(loss), as_float(check_members(f))
    weights, divergence = _check_weights(weights, f), divergence_of(loss)
    if loss == SQUARED:
        f = f - f[:1]  # ambiguity ignores a shift, and float32 keeps its digits near 0
    combined = combine(f, weights, loss, combiner)
    return average(each_member(lambda own, shared: divergence(shared, own), f, combined), weights)


@pointwise(1)
def ambiguity_decomposition(
    f: ArrayLike,
    d: ArrayLike,
    *,
    weights: ArrayLike | None = None,
    loss: str | Loss = "squared",
    combiner: str = "centroid",
) -> AmbiguityDecomposition:
    """(f̄−d)² = Σwᵢ(fᵢ−d)² − Σwᵢ(fᵢ−f̄)²: 2003 (5), 2005 (2), and its form for other losses.

    `remainder` is 0 unless `combiner="probabilities"`. For `loss="zero_one"`, `ambiguity` is the
    effect of disagreement on the error, which is negative where the vote does harm.

    >>> terms = ambiguity_decomposition([1.0, 3.0], 0.0)
    >>> float(terms.ensemble_error), float(terms.average_error), float(terms.ambiguity)
    (4.0, 5.0, 1.0)
    """
    if loss == "zero_one":
        check_pair(f, d)
        return _vote_decomposition(_check_votes(f, combiner), jnp.asarray(d), weights)
    loss = resolve_loss(loss)
    f, d = check_pair(f, d, labels=loss.labels)
    weights = _check_weights(weights, f)
    combined = combine(f, weights, loss, combiner)
    error = loss.value(combined, d)
    exact = combiner == "centroid" or loss == SQUARED
    return AmbiguityDecomposition(
        ensemble_error=error,
        average_error=average(each_member(loss.value, f, d), weights),
        ambiguity=ambiguity(f, weights=weights, loss=loss, combiner=combiner),
        remainder=jnp.zeros_like(error) if exact else remainder(combined, average(f, weights), d, loss),
    )


def _vote_decomposition(f: Array, d: Array, weights: ArrayLike | None) -> AmbiguityDecomposition:
    weights = _check_weights(weights, f)
    error, member_errors = as_float(vote(f, weights) != d), as_float(f != d[None])
    return AmbiguityDecomposition(
        ensemble_error=error,
        average_error=average(member_errors, weights),
        ambiguity=average(member_errors - error[None], weights),
        remainder=jnp.zeros_like(error),
    )


@pointwise(1)
def pairwise_decomposition(f: ArrayLike, d: ArrayLike) -> PairwiseDecomposition:
    """(f̄−d)² = Σᵢ(fᵢ−d)²/M² + Σᵢ(fᵢ−d)Σⱼ≠ᵢ(fⱼ−d)/M²: 2005 (7)."""
    f, d = check_pair(f, d)
    errors = f - d[None]
    return PairwiseDecomposition(
        ensemble_error=errors.mean(0) ** 2,
        individual=(errors**2).sum(0) / len(f) ** 2,
        cross=(errors * sum_of_others(errors)).sum(0) / len(f) ** 2,
    )
