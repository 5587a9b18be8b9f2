"""Decompositions of the expected error over trials. `f` is `(T, M, ...)` and every term is per point.

Expectations are plain means over the trials (ddof = 0), which makes each identity exact.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from ncjax.runtime.xla import mean_over
from ncjax.theory.arrays import as_float, record, static
from ncjax.theory.combiners import Combiner, average
from ncjax.theory.decompositions import PointTerms, ambiguity_decomposition
from ncjax.theory.losses import SQUARED, Loss, resolve_loss
from ncjax.theory.pointwise import pointwise
from ncjax.theory.targets import check_pair


@record
class BiasVarianceCovariance(PointTerms):
    """The result of `bias_variance_covariance`. Each array has a value at every point.

    The equation numbers are those of Brown, Wyatt & Sun 2005.

    Attributes:
        error: the ensemble's expected squared error.
        bias_squared: the squared error of the ensemble's mean output over the trials.
        variance: the members' average variance over the trials.
        covariance: the average covariance of two different members.
        omega: Ω, the members' mean squared distance from the ensemble's mean over the trials (equation 6).
        average_error: the members' expected error (equation 4).
        ambiguity: the expected ambiguity (equation 5).
        individual: the expectation of the first term of `pairwise_decomposition` (equation 8).
        cross: the expectation of its second term (equation 9).
        n_members: the ensemble's size, M.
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
    n_members: int = static()


@record
class BiasVarianceDiversity(PointTerms):
    """The result of `bias_variance_diversity`. Each array has a value at every point.

    Attributes:
        error: the ensemble's expected loss, which is `bias + variance − diversity + remainder`.
        bias: the members' average bias. Noise in the targets counts as bias.
        variance: the members' average variance over the trials.
        diversity: the expected ambiguity.
        remainder: 0 for a Bregman divergence under its own centroid, such as squared loss with the mean.
    """

    error: Array
    bias: Array
    variance: Array
    diversity: Array
    remainder: Array


def _check_trials(f: ArrayLike, d: ArrayLike, loss: Loss = SQUARED) -> Array:
    f = jnp.asarray(f)
    outputs = loss.output_shape(jnp.asarray(d), f.shape[-1] if f.ndim else 0)
    axes = f"(trials, members) + {outputs}"
    if f.ndim < 2 or f.shape[2:] != outputs:
        raise ValueError(f"for d of shape {jnp.shape(d)}, f must have the axes {axes}; got {f.shape}")
    if len(f) < 2:
        raise ValueError(
            f"f must have the axes {axes} with at least 2 trials, or there is no variance to measure; "
            f"got {f.shape}. For one ensemble use ambiguity_decomposition"
        )
    return f


@pointwise(2)
def bias_variance_covariance(f: ArrayLike, d: ArrayLike) -> BiasVarianceCovariance:
    r"""Split an ensemble's expected squared error into bias, variance and covariance.

    $$E (\bar f - d)^2 = \text{bias}^2 + \frac1M \text{variance} + \left(1 - \frac1M\right) \text{covariance}$$

    The expectation is the plain mean over trials, each of which is the ensemble trained on another sample. One member
    has no pairs, and its covariance is given as 0. No M × M array is formed. The decomposition is Ueda and Nakano's;
    see Brown, Wyatt & Sun 2005, equations 3 to 6, 8 and 9.

    Args:
        f: the members' values in each of at least two trials, `(T, M, ...)`.
        d: the targets, `(...)`.

    Returns:
        `error`, `bias_squared`, `variance`, `covariance` and the paper's other terms, each `(...)`.

    Examples:
        >>> terms = bias_variance_covariance([[0.0, 2.0], [2.0, 4.0]], 0.0)
        >>> float(terms.error), float(terms.bias_squared), float(terms.variance), float(terms.covariance)
        (5.0, 4.0, 1.0, 1.0)
    """
    f = as_float(_check_trials(f, d))
    return covariance_terms(f, check_pair(f[0], d)[1])


def covariance_terms(f: Array, d: Array) -> BiasVarianceCovariance:
    """`bias_variance_covariance` on checked arrays."""
    n_trials, n_members = f.shape[:2]
    origin = f[0, 0]  # measuring from an output keeps float32's digits when outputs are far from 0
    d = d - origin
    member_means = mean_over(n_trials, lambda t: f[t] - origin[None])
    ensembles = mean_over(n_members, lambda i: f[:, i] - origin[None])
    grand_mean = member_means.mean(0)

    def mean_square(centre: Callable[[Array], Array]) -> Array:
        """Of the outputs' differences from `centre(trial)`."""
        return mean_over(n_trials, lambda t: (f[t] - origin[None] - centre(t)) ** 2).mean(0)

    def pair_sum(totals: Array, squares: Array) -> Array:
        """E ΣᵢΣⱼ≠ᵢ aᵢaⱼ from each trial's mean of a, and the mean of a²."""
        return n_members**2 * (totals**2).sum(0) / n_trials - n_members * squares

    variance = mean_square(lambda _: member_means)
    average_error = mean_square(lambda _: d[None])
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
        point_axes=d.ndim,
    )


@pointwise(2)
def bias_variance_diversity(
    f: ArrayLike,
    d: ArrayLike,
    *,
    weights: ArrayLike | None = None,
    loss: str | Loss = "squared",
    combiner: str | Combiner = "centroid",
) -> BiasVarianceDiversity:
    r"""Split an ensemble's expected error into its members' bias and variance, and their diversity.

    $$E ℓ(c, d) = \text{bias} + \text{variance} - \text{diversity} + \text{remainder}$$

    Here c is the combined output, and the expectation is the plain mean over trials. A member's bias is the loss of
    its centroid over the trials, and its variance is its ambiguity about that centroid. For `loss="zero_one"`,
    `variance` and `diversity` are effects on the error and may be negative.
    See [Wood et al. 2023](https://arxiv.org/abs/2301.03962).

    Args:
        f: the members' raw outputs in each of at least two trials, `(T, M, ...)`.
        d: the targets, in the shape that the loss asks for.
        weights: `(M,)` or `(M, points)`, summing to 1 over the members. None means equal.
        loss: a name or a `Loss`.
        combiner: a name or a `Combiner`.

    Returns:
        `error`, `bias`, `variance`, `diversity` and `remainder`, each at every point.

    Examples:
        >>> terms = bias_variance_diversity([[0.0, 2.0], [2.0, 4.0]], 0.0)
        >>> float(terms.error), float(terms.bias), float(terms.variance), float(terms.diversity)
        (5.0, 5.0, 1.0, 1.0)
    """
    f = _check_trials(f, d, resolve_loss(loss))
    return diversity_terms(f, d, None if weights is None else jnp.asarray(weights), loss, combiner)


def diversity_terms(
    f: Array, d: ArrayLike, weights: Array | None, loss: str | Loss, combiner: str | Combiner
) -> BiasVarianceDiversity:
    """The ambiguity decomposition twice: over the members in each trial, and over the trials for each member."""
    trials = jax.vmap(lambda f: ambiguity_decomposition(f, d, weights=weights, loss=loss, combiner=combiner))(f)
    members = jax.vmap(lambda f: ambiguity_decomposition(f, d, loss=loss), in_axes=1)(f)
    return BiasVarianceDiversity(
        error=trials.ensemble_error.mean(0),
        bias=average(members.ensemble_error, weights),
        variance=average(members.ambiguity, weights),
        diversity=trials.ambiguity.mean(0),
        remainder=trials.remainder.mean(0) - average(members.remainder, weights),
        point_axes=trials.remainder.ndim - 1,
    )
