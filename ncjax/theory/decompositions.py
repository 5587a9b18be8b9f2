"""Decompositions of one ensemble's error. `f` is `(M, ...)` and every term is per point.

Each term comes from its own definition, never from the identity that it takes part in.
"""

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from ncjax.theory.arrays import each_member, record, static, sum_of_others
from ncjax.theory.combiners import MEAN, VOTE, Combiner, average, combined
from ncjax.theory.losses import SQUARED, Loss, loss_name, resolve_combiner, resolve_loss
from ncjax.theory.losses.base import disagreements
from ncjax.theory.pointwise import check_weights, pointwise
from ncjax.theory.targets import check_outputs, check_pair

ROUNDING = 1000  # a gap of this many times the float type's precision is not rounding


@record
class PointTerms:
    """`point_axes` is how many axes each term had when it was computed. Any more are a batch of results."""

    point_axes: int | None = static(default=None, repr=False)


@record
class AmbiguityDecomposition(PointTerms):
    """The result of `ambiguity_decomposition`. Each array has a value at every point.

    Attributes:
        ensemble_error: the loss of the combined output, which is `average_error − ambiguity + remainder`.
        average_error: the members' mean loss.
        ambiguity: the members' mean divergence from the combined output.
        remainder: 0 for a Bregman divergence under its own centroid, such as squared loss with the mean.
    """

    ensemble_error: Array
    average_error: Array
    ambiguity: Array
    remainder: Array


@record
class PairwiseDecomposition(PointTerms):
    """The result of `pairwise_decomposition`. Each array has a value at every point.

    Attributes:
        ensemble_error: the squared error of the members' mean, which is `individual + cross`.
        individual: the part that comes from each member's own squared error.
        cross: the part that comes from the products of different members' errors.
    """

    ensemble_error: Array
    individual: Array
    cross: Array


def scorable(loss: str | Loss, combiner: str | Combiner) -> tuple[Loss, Combiner]:
    """The loss and the combiner as objects, if the loss can score what the combiner gives."""
    loss = resolve_loss(loss)
    combiner = resolve_combiner(combiner, loss)
    if combiner == VOTE != loss.centroid:
        raise ValueError("a vote is scored under loss='zero_one', with each member's label in f")
    return loss, combiner


def _ambiguity(f: Array, d: Array | None, weights: Array | None, loss: Loss, combiner: Combiner) -> Array:
    if (loss, combiner) == (SQUARED, MEAN):
        f = f - f[:1]  # ambiguity ignores a shift, and float32 keeps its digits near 0
    return average(disagreements(loss, combined(combiner, f, weights), f, d), weights)


@pointwise(1)
def ambiguity(
    f: ArrayLike,
    *,
    weights: ArrayLike | None = None,
    loss: str | Loss = "squared",
    combiner: str | Combiner = "centroid",
) -> Array:
    r"""Measure the members' mean divergence from the ensemble. It needs no labels.

    For squared loss it is

    $$\sum_i w_i (f_i - \bar f)^2$$

    See [Brown & Wyatt 2003](https://doi.org/10.1007/3-540-44938-8_27), equations 5 and 6. For `loss="zero_one"` it is
    the share of members that disagree with the vote. The effect of that on the error needs labels, and
    `ambiguity_decomposition` gives it.

    Args:
        f: the members' raw outputs, `(M, ...)`.
        weights: `(M,)` or `(M, points)`, summing to 1 over the members. None means equal.
        loss: a name or a `Loss`.
        combiner: a name or a `Combiner`.

    Returns:
        The ambiguity at each point.

    Examples:
        >>> float(ambiguity([1.0, 3.0]))
        1.0
    """
    loss, combiner = scorable(loss, combiner)
    f = check_outputs(f, loss)
    return _ambiguity(f, None, check_weights(weights, f.shape), loss, combiner)


@pointwise(1)
def ambiguity_decomposition(
    f: ArrayLike,
    d: ArrayLike,
    *,
    weights: ArrayLike | None = None,
    loss: str | Loss = "squared",
    combiner: str | Combiner = "centroid",
) -> AmbiguityDecomposition:
    r"""Split one ensemble's error into its members' mean error and their disagreement.

    $$(\bar f - d)^2 = \sum_i w_i (f_i - d)^2 - \sum_i w_i (f_i - \bar f)^2$$

    The identity is Krogh and Vedelsby's; see [Brown & Wyatt 2003](https://doi.org/10.1007/3-540-44938-8_27),
    equation 5. It holds for any Bregman divergence under its centroid, and other losses and combiners add a
    remainder. For `loss="zero_one"`, `ambiguity` is the effect of disagreement on the error, and may be negative.

    Args:
        f: the members' raw outputs, `(M, ...)`.
        d: the targets, in the shape that the loss asks for.
        weights: `(M,)` or `(M, points)`, summing to 1 over the members. None means equal.
        loss: a name or a `Loss`. If your own does not match its `divergence`, the gap shows in the remainder.
        combiner: a name or a `Combiner`.

    Returns:
        `ensemble_error = average_error − ambiguity + remainder`, each at every point.

    Examples:
        >>> terms = ambiguity_decomposition([1.0, 3.0], 0.0)
        >>> float(terms.ensemble_error), float(terms.average_error), float(terms.ambiguity)
        (4.0, 5.0, 1.0)
    """
    loss, combiner = scorable(loss, combiner)
    f, d = check_pair(f, d, loss)
    weights = check_weights(weights, f.shape)
    output = combined(combiner, f, weights)
    error = loss.value(output, d)
    member_error = average(each_member(loss.value, f, d), weights)
    spread = _ambiguity(f, d, weights, loss, combiner)
    centroid = output if combiner == loss.centroid else combined(loss.centroid, f, weights)
    remainder = loss._remainder(f, weights, output, centroid, d)
    if loss_name(loss) is None:  # no proof stands behind a user's divergence
        gap = error - (member_error - spread + remainder)
        rounding = ROUNDING * jnp.finfo(gap.dtype).eps * (1 + abs(member_error) + abs(spread))
        remainder += jnp.where(abs(gap) > rounding, gap, 0)
    return AmbiguityDecomposition(
        ensemble_error=error, average_error=member_error, ambiguity=spread, remainder=remainder, point_axes=error.ndim
    )


@pointwise(1)
def pairwise_decomposition(f: ArrayLike, d: ArrayLike) -> PairwiseDecomposition:
    r"""Split one ensemble's squared error into its members' own errors, and the products of pairs of them.

    $$(\bar f - d)^2 = \frac{1}{M^2} \sum_i (f_i - d)^2 + \frac{1}{M^2} \sum_i (f_i - d) \sum_{j ≠ i} (f_j - d)$$

    The second term is the penalty of the "target" rule. See Brown, Wyatt & Sun 2005, equation 7.

    Args:
        f: the members' outputs, `(M, ...)`.
        d: the targets, `(...)`.

    Returns:
        `ensemble_error = individual + cross`, each `(...)`.

    Examples:
        >>> terms = pairwise_decomposition([1.0, 3.0], 0.0)
        >>> float(terms.ensemble_error), float(terms.individual), float(terms.cross)
        (4.0, 2.5, 1.5)
    """
    f, d = check_pair(f, d)
    errors = f - d[None]
    return PairwiseDecomposition(
        ensemble_error=errors.mean(0) ** 2,
        individual=(errors**2).sum(0) / len(f) ** 2,
        cross=(errors * sum_of_others(errors)).sum(0) / len(f) ** 2,
        point_axes=d.ndim,
    )
