"""Ways to turn the members' outputs into the ensemble's."""

import jax
import jax.numpy as jnp
from jax import Array

from ncjax.theory.losses import CROSS_ENTROPY, POISSON, SQUARED, Loss


def _align(weights: Array, values: Array) -> Array:
    return weights.reshape(weights.shape + (1,) * (values.ndim - weights.ndim))


def average(values: Array, weights: Array | None = None) -> Array:
    """The mean over members. `weights` is `(M,)`, or `(M, N)` where it varies by point."""
    if weights is None:
        return values.mean(0)
    weights = _align(weights, values).astype(values.dtype)
    return (weights * jnp.where(jnp.isinf(values) & (weights == 0), 0, values)).sum(0)


def vote(labels: Array, weights: Array | None = None) -> Array:
    """The plurality over axis 0, ties to the lowest label. Labels may be any integers."""
    ballots = jnp.ones((1,) * labels.ndim, int) if weights is None else _align(weights, labels)
    highest = labels.max(0)

    def support(label: Array) -> Array:
        return jnp.where(labels == label[None], ballots, 0).sum(0)

    def try_next(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        label, winner, most = carry
        label = jnp.where(labels > label[None], labels, highest[None]).min(0)
        votes = support(label)
        return label, jnp.where(votes > most, label, winner), jnp.maximum(votes, most)

    lowest = labels.min(0)
    start = (lowest, lowest, support(lowest))
    return jax.lax.while_loop(lambda carry: (carry[0] < highest).any(), try_next, start)[1]


def combine(f: Array, weights: Array | None, loss: Loss, combiner: str) -> Array:
    """The ensemble's raw output: the mean output, or the logarithm of the mean probability or rate."""
    if combiner == "centroid" or (combiner == "probabilities" and loss == SQUARED):
        return average(f, weights)
    if combiner != "probabilities":
        raise ValueError(f"combiner must be 'centroid' or 'probabilities'; got {combiner!r}")
    if loss not in (CROSS_ENTROPY, POISSON):
        raise ValueError("combiner='probabilities' needs loss='cross_entropy', 'poisson' or 'squared'")
    shares = 1 / len(f) if weights is None else _align(weights, f).astype(f.dtype)
    return jax.nn.logsumexp(_log_prediction(f, loss), axis=0, b=shares)


def _log_prediction(f: Array, loss: Loss) -> Array:
    return jax.nn.log_softmax(f) if loss.labels else f


def remainder(combined: Array, centroid: Array, d: Array, loss: Loss) -> Array:
    """What averaging probabilities adds: ⟨log a − log q, a − d⟩ for their mean a and centroid q."""
    log_mean, log_centroid = _log_prediction(combined, loss), _log_prediction(centroid, loss)
    gap = jnp.where(log_mean == log_centroid, 0, log_mean - log_centroid)
    if not loss.labels:
        return gap * (jnp.exp(log_mean) - d)
    return (gap * (jnp.exp(log_mean) - jax.nn.one_hot(d, gap.shape[-1], dtype=gap.dtype))).sum(-1)
