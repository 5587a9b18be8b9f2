"""Decompositions of the expected error over trials. `f` is `(T, M, ...)` and every term is per point.

Expectations are plain means over the trials (ddof = 0), which makes each identity exact.
"""

import functools
from collections.abc import Callable
from dataclasses import field
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from ncjax.theory.arrays import as_float, check_pair, each_member, record
from ncjax.theory.combiners import average, vote
from ncjax.theory.decompositions import ambiguity, ambiguity_decomposition
from ncjax.theory.losses import Loss, resolve_loss
from ncjax.theory.pointwise import pointwise


@record
class BiasVarianceCovariance:
    """error = bias_squared + variance/M + (1 − 1/M)·covariance: 2005 (3).

    `omega` is (6). `average_error`, `ambiguity`, `individual` and `cross` are the expectations on the
    left of (4), (5), (8) and (9).
    """

    error: Array
    bias_squared: Array
    variance: Array
    covariance: Array
    omega: Array
    average_error: Array
    ambiguity: Array
    individual: Array
    cross: Array
    n_members: int = field(metadata={"static": True})


@record
class BiasVarianceDiversity:
    """error = bias + variance − diversity + remainder, where bias and variance are the members' averages."""

    error: Array
    bias: Array
    variance: Array
    diversity: Array
    remainder: Array


def _check_trials(f: ArrayLike, d: ArrayLike, *, labels: bool = False) -> Array:
    f = jnp.asarray(f)
    axes = "(trials, members, ..., classes)" if labels else "(trials, members, ...)"
    if f.ndim < 2 + labels or f.shape[2 : f.ndim - labels] != jnp.shape(d):
        raise ValueError(f"f must have the axes {axes}, where ... is d's shape {jnp.shape(d)}; got {f.shape}")
    if len(f) < 2:
        raise ValueError(
            f"f must have the axes {axes} with at least 2 trials, or there is no variance to measure; "
            f"got {f.shape}. For one ensemble use ambiguity_decomposition"
        )
    return f


def _mean_over(n: int, term: Callable[[Any], Array]) -> Array:
    """As chains of additions, which XLA fuses with `term`. Its reductions over a leading axis are far slower."""
    return jax.lax.fori_loop(1, n, lambda i, total: total + term(i), term(0), unroll=10) / n


@pointwise(2)
def bias_variance_covariance(f: ArrayLike, d: ArrayLike) -> BiasVarianceCovariance:
    """Ueda & Nakano's decomposition with Ω: 2005 (3) to (6), (8) and (9). It forms no M × M array.

    `variance` and `covariance` are the averages over members and pairs, before their weights.
    One member has no pairs, and its covariance is given as 0.
    """
    f = as_float(_check_trials(f, d))
    _, d = check_pair(f[0], d)
    n_trials, n_members = f.shape[:2]
    origin = f[0, 0]  # measuring from an output keeps float32's digits when outputs are far from 0
    d = d - origin
    member_means = _mean_over(n_trials, lambda t: f[t] - origin[None])
    ensembles = _mean_over(n_members, lambda i: f[:, i] - origin[None])
    grand_mean = member_means.mean(0)

    def mean_square(centre: Callable[[Array], Array]) -> Array:
        """Of the outputs' differences from `centre(trial)`."""
        return _mean_over(n_trials, lambda t: (f[t] - origin[None] - centre(t)) ** 2).mean(0)

    def pair_sum(totals: Array, squares: Array) -> Array:
        """E ΣᵢΣⱼ≠ᵢ aᵢaⱼ from each trial's mean of a, and the mean of a²."""
        return n_members**2 * (totals**2).sum(0) / n_trials - n_members * squares

    variance, average_error = mean_square(lambda _: member_means), mean_square(lambda _: d[None])
    pairs = pair_sum(ensembles - grand_mean[None], variance)
    return BiasVarianceCovariance(
        error=((ensembles - d[None]) ** 2).mean(0),
        bias_squared=(grand_mean - d) ** 2,
        variance=variance,
        covariance=pairs / (n_members * (n_members - 1)) if n_members > 1 else jnp.zeros_like(variance),
        omega=mean_square(lambda _: grand_mean[None]),
        average_error=average_error,
        ambiguity=mean_square(lambda t: ensembles[t][None]),
        individual=average_error / n_members,
        cross=pair_sum(ensembles - d[None], average_error) / n_members**2,
        n_members=n_members,
    )


@pointwise(2)
def bias_variance_diversity(
    f: ArrayLike,
    d: ArrayLike,
    *,
    weights: ArrayLike | None = None,
    loss: str | Loss = "squared",
    combiner: str = "centroid",
) -> BiasVarianceDiversity:
    """Expected loss = average bias + average variance − diversity (Wood et al. 2023).

    For `loss="zero_one"`, `variance` and `diversity` are effects on the error and may be negative.
    `remainder` is 0 unless `combiner="probabilities"`.
    """
    f = _check_trials(f, d, labels=loss != "zero_one" and resolve_loss(loss).labels)
    trials = jax.vmap(lambda f: ambiguity_decomposition(f, d, weights=weights, loss=loss, combiner=combiner))(f)
    shares = None if weights is None else jnp.asarray(weights)
    if loss == "zero_one":
        member_bias = as_float(vote(f) != jnp.asarray(d)[None])
        variance = ((f != jnp.asarray(d)[None, None]) - member_bias[None]).mean(0)
    else:
        loss = resolve_loss(loss)
        member_bias = each_member(loss.value, *check_pair(as_float(f).mean(0), d, labels=loss.labels))
        # A member's variance is its ambiguity across the trials.
        variance = jax.vmap(functools.partial(ambiguity, loss=loss), in_axes=1)(f)
    return BiasVarianceDiversity(
        error=trials.ensemble_error.mean(0),
        bias=average(member_bias, shares),
        variance=average(variance, shares),
        diversity=trials.ambiguity.mean(0),
        remainder=trials.remainder.mean(0),
    )
