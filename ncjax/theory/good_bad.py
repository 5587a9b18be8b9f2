"""The median and the mode, decomposed exactly: disagreement that helps, and disagreement that harms."""

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from ncjax.theory.arrays import each_member, record
from ncjax.theory.combiners import average, combined
from ncjax.theory.decompositions import PointTerms
from ncjax.theory.losses import ABSOLUTE, ZERO_ONE, Loss, resolve_loss
from ncjax.theory.losses.absolute import good_and_bad
from ncjax.theory.pointwise import check_weights, pointwise
from ncjax.theory.targets import check_pair


@record
class GoodBadDiversity(PointTerms):
    """The result of `good_bad_diversity`. Each array has a value at every point.

    Attributes:
        ensemble_error: the loss of the median or the vote, which is `average_error − good + bad`.
        average_error: the members' mean loss.
        good: the disagreement that makes the ensemble better than its average member.
        bad: the disagreement that makes it worse.
    """

    ensemble_error: Array
    average_error: Array
    good: Array
    bad: Array


@pointwise(1)
def good_bad_diversity(
    f: ArrayLike, d: ArrayLike, *, weights: ArrayLike | None = None, loss: str | Loss = "absolute"
) -> GoodBadDiversity:
    r"""Split the error of a median or a plurality vote into its members' error, and good and bad diversity.

    For the median m, let cᵢ be fᵢ clipped to the interval between m and d. Then

    $$|m - d| = \sum_i w_i |f_i - d| - \sum_i w_i |f_i - c_i| + \sum_i w_i |c_i - m|$$

    For a vote, good diversity is the share of members that are wrong where the vote is right, and bad diversity is
    the share that are right where it is wrong; see
    [Brown & Kuncheva 2010](https://doi.org/10.1007/978-3-642-12127-2_13).
    Unlike a mean, a median or a vote can be worse than its average member.

    Args:
        f: the members' values, or for a vote their integer labels, `(M, ...)`.
        d: the targets, `(...)`.
        weights: `(M,)` or `(M, points)`, summing to 1 over the members. None means equal.
        loss: "absolute" for the median, or "zero_one" for the vote.

    Returns:
        `ensemble_error = average_error − good + bad`, each at every point.

    Examples:
        >>> terms = good_bad_diversity([1.0, 1.0, 0.0, 0.0, 0.0], 1.0)
        >>> [round(float(term), 6) for term in (terms.ensemble_error, terms.average_error, terms.good, terms.bad)]
        [1.0, 0.6, 0.0, 0.4]
    """
    loss = resolve_loss(loss)
    if loss not in (ABSOLUTE, ZERO_ONE):
        raise ValueError("good and bad diversity need loss='absolute' or 'zero_one'; see ambiguity_decomposition")
    f, d = check_pair(f, d, loss)
    weights = check_weights(weights, f.shape)
    output = combined(loss.centroid, f, weights)
    error = loss.value(output, d)
    member_errors = each_member(loss.value, f, d)
    if loss is ABSOLUTE:
        good, bad = good_and_bad(f, weights, output, d)
    else:
        good = jnp.where(error == 0, average(member_errors, weights), 0)
        bad = jnp.where(error == 1, average(1 - member_errors, weights), 0)
    return GoodBadDiversity(
        ensemble_error=error, average_error=average(member_errors, weights), good=good, bad=bad, point_axes=error.ndim
    )
