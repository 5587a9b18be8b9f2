"""How unsure an ensemble is, and how much of that is its members' disagreement."""

from jax import Array
from jax.typing import ArrayLike

from ncjax.theory.arrays import record
from ncjax.theory.losses import Loss, resolve_loss
from ncjax.theory.pointwise import check_weights, pointwise
from ncjax.theory.targets import check_outputs


@record
class Uncertainty:
    """The result of `uncertainty`. Each array has a value at every point.

    Attributes:
        total: the entropy or the variance of the members' mixture, which is `noise + disagreement`.
        noise: the members' mean entropy or variance.
        disagreement: the part that comes from the members' differences.
    """

    total: Array
    noise: Array
    disagreement: Array


@pointwise(1)
def uncertainty(f: ArrayLike, *, weights: ArrayLike | None = None, loss: str | Loss = "squared") -> Uncertainty:
    r"""Split the spread of the members' mixture into the noise that they expect, and their disagreement.

    For classes the spread is an entropy, in nats:

    $$H(\bar p) = \sum_i w_i H(p_i) + \sum_i w_i \text{KL}(p_i ‖ \bar p)$$

    For numbers it is a variance. Members that output a bare value state no noise, so their σ is 0:

    $$\text{total} = \sum_i w_i σ_i^2 + \sum_i w_i (μ_i - \bar μ)^2$$

    NC raises disagreement on purpose, so above strength 0 it is no measure of what the ensemble does not know.

    Args:
        f: the members' raw outputs, `(M, ...)`.
        weights: `(M,)` or `(M, points)`, summing to 1 over the members. None means equal.
        loss: the name of the loss that says what the outputs are.

    Returns:
        `total = noise + disagreement`, each at every point.

    Examples:
        >>> parts = uncertainty([[0.0, 0.0], [2.0, 0.0]], loss="gaussian")
        >>> float(parts.total), float(parts.noise), float(parts.disagreement)
        (2.0, 1.0, 1.0)
    """
    loss = resolve_loss(loss)
    f = check_outputs(f, loss)
    total, noise, disagreement = loss._uncertainty(f, check_weights(weights, f.shape))
    return Uncertainty(total=total, noise=noise, disagreement=disagreement)
