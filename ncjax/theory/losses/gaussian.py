"""The Gaussian negative log-likelihood in nats. Each target has two outputs, last: a mean and a log variance."""

import math
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from typing_extensions import override

from ncjax.theory.arrays import libraries
from ncjax.theory.combiners import Combiner, average, log_average
from ncjax.theory.losses.base import Loss, Shape, variance_split


def _parts(f: Array) -> tuple[Array, Array]:
    return f[..., 0], f[..., 1]


def _pair(mean: Array, spread: Array) -> Array:
    return jnp.stack([mean, spread], -1)


def _gaussian(f: Array, d: Array) -> Array:
    mean, log_variance = _parts(f)
    return (math.log(2 * math.pi) + log_variance + (mean - d) ** 2 * jnp.exp(-log_variance)) / 2


def _gaussian_gradient(f: Array, d: Array) -> Array:
    mean, log_variance = _parts(f)
    scaled_error = (mean - d) * jnp.exp(-log_variance)
    return _pair(scaled_error, (1 - scaled_error * (mean - d)) / 2)


def _mean_and_variance(f: Array) -> Array:
    xp, _ = libraries(f)
    return xp.stack([f[..., 0], xp.exp(f[..., 1])], -1)


def _kullback_leibler(a: Array, b: Array) -> Array:
    shift, log_ratio = _parts(a - b)
    return (jnp.expm1(log_ratio) - log_ratio + shift**2 * jnp.exp(-b[..., 1])) / 2


def _by_precision(f: Array, weights: Array | None = None) -> Array:
    """The centroid, which is the mean of the natural parameters: a member counts for more where it is surer."""
    means, log_variances = _parts(f)
    weights = None if weights is None else weights[..., 0]
    log_variance = -log_average(-log_variances, weights)
    return _pair(average(means * jnp.exp(log_variance[None] - log_variances), weights), log_variance)


def _by_precision_gradient(f: Array, signal: Array) -> Array:
    offsets, log_ratios = _parts(f - _by_precision(f)[None])
    of_mean, of_log_variance = _parts(signal[None])
    precision = jnp.exp(-log_ratios)  # over the ensemble's
    return _pair(precision * of_mean, precision * (of_log_variance - of_mean * offsets))


def _by_moments(f: Array, weights: Array | None = None) -> Array:
    """The Gaussian with the mean and the variance of the members' mixture, as deep ensembles use."""
    means, log_variances = _parts(f)
    weights = None if weights is None else weights[..., 0]
    return _pair(average(means, weights), jnp.log(variance_split(means, jnp.exp(log_variances), weights)[0]))


def _by_moments_gradient(f: Array, signal: Array) -> Array:
    output = _by_moments(f)[None]
    of_mean, of_log_variance = _parts(signal[None])
    offsets, log_ratios = _parts(f - output)
    return _pair(
        of_mean + of_log_variance * 2 * offsets * jnp.exp(-output[..., 1]), of_log_variance * jnp.exp(log_ratios)
    )


class Gaussian(Loss):
    """A loss with two outputs for each target."""

    _mean_prediction = Combiner(_by_moments, _by_moments_gradient)
    _outputs_are = "means and log variances"

    @override
    def output_shape(self, d: Any, n_classes: int) -> Shape:
        return (*d.shape, 2)

    def _check_outputs(self, f: Array) -> Array:
        if f.ndim < 2 or f.shape[-1] != 2:
            raise ValueError(f"loss='gaussian' needs a mean and a log variance on the last axis of f; got {f.shape}")
        return super()._check_outputs(f)

    def _link(self, predictions: np.ndarray) -> np.ndarray:
        if predictions.shape[-1:] != (2,) or (predictions[..., 1] <= 0).any():
            raise ValueError("Gaussian predictions must have a mean and a positive variance on their last axis")
        return np.stack([predictions[..., 0], np.log(predictions[..., 1])], -1)

    def _expected_target(self, f: Array) -> Array:
        return f[..., 0]

    def _through_link(self, f: Array, signal: Array) -> Array:
        return _pair(signal, jnp.zeros_like(signal))

    def _uncertainty(self, f: Array, weights: Array | None) -> tuple[Array, Array, Array]:
        return variance_split(f[..., 0], jnp.exp(f[..., 1]), weights)


GAUSSIAN = Gaussian(
    _gaussian,
    _gaussian_gradient,
    inverse_link=_mean_and_variance,
    divergence=_kullback_leibler,
    centroid=Combiner(_by_precision, _by_precision_gradient),
)
