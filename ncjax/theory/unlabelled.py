r"""The members' disagreement on rows that have no labels, and its gradient derived by hand.

$$D = \frac1M \sum_i ‖p_i - \bar p‖^2$$

Here pᵢ is what member i predicts: values, rates or probabilities, and of a Gaussian its mean. The distance is between
predictions and not raw outputs, as members could part their logits for ever without changing a decision.
Training descends `joint_loss` less μ·D.

Predictions with no bounds would part for ever under μ > 0. So an output's variance v earns min(v, 2 − v), which is
greatest at 1: the variance of standardised targets, and the most that outputs between −1 and 1 can have.
"""

import jax
import jax.numpy as jnp
from jax import Array

from ncjax.theory.combiners import align, average
from ncjax.theory.losses import Loss
from ncjax.theory.losses.base import identity
from ncjax.theory.pointwise import pointwise

MOST_VARIANCE = 1.0


def require_predictions(loss: Loss) -> None:
    """Refuse a loss that gives no predictions whose distance would mean anything."""
    if loss.labels and loss.inverse_link is identity:
        raise ValueError(
            "disagreement is a distance between predictions, and your Loss has only the classes' raw scores: "
            "give it an inverse_link, such as jax.nn.softmax"
        )


def _from_the_mean(f: Array, loss: Loss, weights: Array | None = None) -> Array:
    predictions = jax.vmap(loss._expected_target)(f)
    return predictions - average(predictions, weights)[None]


@pointwise(1)
def deviations_by_row(f: Array, *, weights: Array | None, loss: Loss) -> Array:
    """`(rows, members × outputs)`, in which a row's square is its D, and two rows' product the members' covariance."""
    deviations = _from_the_mean(f, loss, weights)
    shares = 1 / len(f) if weights is None else align(weights, deviations)
    return (shares**0.5 * deviations).swapaxes(0, 1).reshape(f.shape[1], -1)


def unlabelled_gradient(f: Array, mu: float, loss: Loss) -> Array:
    """The gradient of −μ·D, scaled as Liu's is: by M, and by the loss's `gradient_scale`.

    The deviations sum to 0, so the mean's own derivative drops out. For squared loss this is −μ(fᵢ − f̄), which is
    Liu's penalty with μ in the place of λ. Past `MOST_VARIANCE` its sign turns, which draws the members back.
    """
    deviations = _from_the_mean(f, loss)
    if mu > 0:
        is_too_wide = (deviations**2).mean(0, keepdims=True) > MOST_VARIANCE
        deviations = jnp.where(is_too_wide, -deviations, deviations)
    at_predictions = -2 * mu * loss.gradient_scale * deviations
    return jax.vmap(loss._through_link)(f, at_predictions)
