"""Half the Poisson deviance. Outputs are log-rates."""

import jax.numpy as jnp
import numpy as np
from jax import Array
from typing_extensions import override

from ncjax.theory.arrays import libraries
from ncjax.theory.combiners import Combiner, log_average
from ncjax.theory.losses.base import Invalid, Loss, variance_split


def _exp(f: Array) -> Array:
    xp, _ = libraries(f)
    return xp.exp(f)


def _poisson(f: Array, d: Array) -> Array:
    xp, special = libraries(f, d)
    return special.xlogy(d, d) - d * xp.where(d == 0, 0, f) - d + xp.exp(f)


def _poisson_gradient(f: Array, d: Array) -> Array:
    return _exp(f) - d


def _poisson_divergence(a: Array, b: Array) -> Array:
    xp, _ = libraries(a, b)
    gap = b - a
    return xp.where(a == -xp.inf, xp.exp(b), xp.exp(a) * (xp.expm1(gap) - gap))


def _log_mean_rate_gradient(f: Array, signal: Array) -> Array:
    return jnp.exp(f - log_average(f)[None]) * signal[None]


class Poisson(Loss):
    """A loss on counts."""

    _mean_prediction = Combiner(log_average, _log_mean_rate_gradient)
    _outputs_are = "log-rates"
    _not_finite = "Poisson loss needs finite log-rates; where a rate may be 0, use loss='squared'"

    @override
    def invalid_targets(self, d: np.ndarray, n_classes: int | None) -> Invalid:
        return d < 0, "counts of at least 0 for Poisson loss"

    def _link(self, predictions: np.ndarray) -> np.ndarray:
        if (predictions < 0).any():
            raise ValueError("a member predicts a negative rate, which Poisson loss cannot score: use loss='squared'")
        return np.log(predictions)

    def _through_link(self, f: Array, signal: Array) -> Array:
        return jnp.exp(f) * signal

    def _log_loss(self, f: Array, d: Array) -> Array:
        _, special = libraries(f, d)
        return self.value(f, d) + special.gammaln(d + 1) - special.xlogy(d, d) + d

    def _uncertainty(self, f: Array, weights: Array | None) -> tuple[Array, Array, Array]:
        return variance_split(jnp.exp(f), jnp.exp(f), weights)


POISSON = Poisson(_poisson, _poisson_gradient, inverse_link=_exp, divergence=_poisson_divergence)
