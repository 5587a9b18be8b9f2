"""From the members' outputs to the ensemble's prediction, and from predictions back to outputs."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from ncjax.theory.arrays import check_members
from ncjax.theory.combiners import VOTE, Combiner, average, combined
from ncjax.theory.losses import Loss, resolve_combiner, resolve_loss
from ncjax.theory.pointwise import check_weights, pointwise
from ncjax.theory.targets import check_outputs


def can_vote(loss: Loss) -> bool:
    """Whether its outputs choose a class. Values do so only where they are known to be probabilities."""
    return loss.labels or (type(loss).decide is not Loss.decide and not takes_values(loss))


def _vote_shares(f: Array, weights: Array | None, loss: Loss) -> Array:
    choices = jax.vmap(loss.decide)(f)
    has_class_axis = choices.ndim < f.ndim and f.shape[-1] > 1
    ballots = jax.nn.one_hot(choices, f.shape[-1]) if has_class_axis else choices.reshape(f.shape)
    return average(ballots.astype(f.dtype), weights)


def prediction(f: Array, weights: Array | None, loss: Loss, combiner: str | Combiner) -> Array:
    """Values, probabilities, rates or vote shares."""
    if combiner == "probabilities" and loss._mean_prediction is None:  # a user's link, which we cannot undo
        return average(jax.vmap(loss.inverse_link)(f), weights)
    combiner = resolve_combiner(combiner, loss)
    if combiner == VOTE:
        return _vote_shares(f, weights, loss)
    return loss.inverse_link(combined(combiner, f, weights))


@pointwise(1)
def combine(
    f: ArrayLike,
    *,
    weights: ArrayLike | None = None,
    loss: str | Loss = "squared",
    combiner: str | Combiner = "centroid",
) -> Array:
    """Combine the members' raw outputs into the ensemble's, c(f).

    Args:
        f: the members' raw outputs, `(M, ...)`.
        weights: `(M,)` or `(M, points)`, summing to 1 over the members. None means equal.
        loss: a name or a `Loss`, which says what the outputs are.
        combiner: "centroid", the loss's own: the mean, but for absolute loss the median and for Gaussian loss
            weighted by precision. "probabilities", the output that predicts the members' mean prediction.
            "median", of each output on its own. "vote". Or a `Combiner`.

    Returns:
        One raw output, `(...)`, of which the loss's `inverse_link` is the prediction. A vote has none: it gives
        the winner of integer labels, and for logits each class's share of the votes.

    Examples:
        >>> float(combine([0.0, 1.0, 8.0])), float(combine([0.0, 1.0, 8.0], combiner="median"))
        (3.0, 1.0)
    """
    loss = resolve_loss(loss)
    f = check_members(f)
    combiner = resolve_combiner(combiner, loss)
    weights = check_weights(weights, f.shape)
    if combiner != VOTE:
        return combined(combiner, check_outputs(f, loss), weights)
    if can_vote(loss):
        return _vote_shares(check_outputs(f, loss), weights, loss)
    if jnp.issubdtype(f.dtype, jnp.floating):
        raise ValueError("a vote needs integer labels in f, or logits and their loss; for values use the median")
    return combined(VOTE, f, weights)


def takes_labels(loss: Loss) -> bool:
    """Whether the members' outputs are the labels that they choose."""
    return loss._outputs_are == "labels"


def takes_values(loss: Loss) -> bool:
    """Whether the members' outputs are on the targets' own scale."""
    return loss._outputs_are == "values"


def as_outputs(predictions: np.ndarray, loss: Loss) -> np.ndarray:
    """Probabilities as logits, or rates as log-rates."""
    with np.errstate(divide="ignore"):
        return loss._link(predictions)


def could_be_probabilities(f: np.ndarray, loss: Loss) -> bool:
    """Whether what the loss would take as logits are valid probabilities too, which logits hardly ever are."""
    try:
        as_outputs(f, loss)
    except ValueError:
        return False
    return loss._outputs_are == "logits"
