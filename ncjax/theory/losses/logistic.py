"""Logistic loss in nats. An output is the logit of class 1, and a target is 0, 1 or a probability between."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from typing_extensions import override

from ncjax.theory.arrays import libraries
from ncjax.theory.combiners import Combiner, log_average
from ncjax.theory.losses.base import Invalid, Loss, nan_unless
from ncjax.theory.losses.cross_entropy import CROSS_ENTROPY, kullback_leibler


def _sigmoid(f: Array) -> Array:
    _, special = libraries(f)
    return special.expit(f)


def _as_two_classes(f: Array) -> Array:
    return jax.nn.log_sigmoid(jnp.stack([-f, f], -1))


def _logistic(f: Array, d: Array) -> Array:
    return CROSS_ENTROPY.value(_as_two_classes(f), jnp.stack([1 - d, d], -1)) + nan_unless((d >= 0) & (d <= 1), f)


def _logistic_gradient(f: Array, d: Array) -> Array:
    return _sigmoid(f) - d + nan_unless((d >= 0) & (d <= 1), f)


def _divergence(a: Array, b: Array) -> Array:
    return kullback_leibler(_as_two_classes(a), _as_two_classes(b))


def logit_of_mean(f: Array, weights: Array | None = None) -> Array:
    """The logit of the members' mean probability."""
    return log_average(jax.nn.log_sigmoid(f), weights) - log_average(jax.nn.log_sigmoid(-f), weights)


def logit_of_mean_gradient(f: Array, signal: Array) -> Array:
    """pᵢ(1−pᵢ) / p̄(1−p̄) times the signal."""
    return jnp.exp(_as_two_classes(f).sum(-1) - _as_two_classes(logit_of_mean(f)).sum(-1)[None]) * signal[None]


class Logistic(Loss):
    """A loss on two classes with one output."""

    _mean_prediction = Combiner(logit_of_mean, logit_of_mean_gradient)
    _outputs_are = "logits"
    _not_finite = CROSS_ENTROPY._not_finite

    @override
    def invalid_targets(self, d: np.ndarray, n_classes: int | None) -> Invalid:
        return (d < 0) | (d > 1), "labels 0 and 1, or probabilities between them, for logistic loss"

    @override
    def classes(self, d: Any) -> Any:
        return (d > 0.5).ravel().astype(int) if d.size == len(d) else None

    @override
    def decide(self, f: Array) -> Array:
        return f > 0

    def _link(self, predictions: np.ndarray) -> np.ndarray:
        if ((predictions < 0) | (predictions > 1)).any():
            raise ValueError("probabilities must be from 0 to 1")
        return np.log(predictions) - np.log1p(-predictions)

    def _through_link(self, f: Array, signal: Array) -> Array:
        return _sigmoid(f) * _sigmoid(-f) * signal

    def _uncertainty(self, f: Array, weights: Array | None) -> tuple[Array, Array, Array]:
        return CROSS_ENTROPY._uncertainty(_as_two_classes(f), weights)


LOGISTIC = Logistic(_logistic, _logistic_gradient, inverse_link=_sigmoid, divergence=_divergence)
