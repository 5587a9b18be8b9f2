"""AdaBoost's loss, exp(−yf). An output is half the logit of the class y = +1; the other is −1, or 0."""

import jax.numpy as jnp
import numpy as np
from jax import Array
from typing_extensions import override

from ncjax.theory.arrays import libraries
from ncjax.theory.combiners import Combiner
from ncjax.theory.losses.base import Invalid, nan_unless
from ncjax.theory.losses.logistic import Logistic, logit_of_mean, logit_of_mean_gradient


def _sign(d: Array) -> Array:
    return jnp.where(d > 0, 1, -1) + nan_unless((d == 0) | (abs(d) == 1), d)


def _exponential(f: Array, d: Array) -> Array:
    return jnp.exp(-_sign(d) * f)


def _exponential_gradient(f: Array, d: Array) -> Array:
    return -_sign(d) * _exponential(f, d)


def _probability(f: Array) -> Array:
    _, special = libraries(f)
    return special.expit(2 * f)


def _of_mean_probability(f: Array, weights: Array | None = None) -> Array:
    return logit_of_mean(2 * f, weights) / 2


def _of_mean_probability_gradient(f: Array, signal: Array) -> Array:
    return logit_of_mean_gradient(2 * f, signal)


class Exponential(Logistic):
    """Logistic loss's conventions, at half the logit. Its ambiguity depends on the labels."""

    _mean_prediction = Combiner(_of_mean_probability, _of_mean_probability_gradient)
    _targets_have_a_mean = False
    _is_likelihood = False

    @override
    def invalid_targets(self, d: np.ndarray, n_classes: int | None) -> Invalid:
        negative = -1 if (d == -1).any() else 0
        return (d != 1) & (d != negative), "labels −1 and +1, or else 0 and 1, for exponential loss"

    def _link(self, predictions: np.ndarray) -> np.ndarray:
        return super()._link(predictions) / 2

    def _through_link(self, f: Array, signal: Array) -> Array:
        return 2 * super()._through_link(2 * f, signal)

    def _uncertainty(self, f: Array, weights: Array | None) -> tuple[Array, Array, Array]:
        return super()._uncertainty(2 * f, weights)

    def _disagreement(self, centre: Array, member: Array, d: Array | None) -> Array:
        """How far the loss at `member` lies above its tangent at `centre` (Wood et al. 2022)."""
        if d is None:
            raise ValueError("under exponential loss the ambiguity depends on the labels: use ambiguity_decomposition")
        margin = _sign(d) * (member - centre)
        return _exponential(centre, d) * (jnp.expm1(-margin) + margin)


EXPONENTIAL = Exponential(_exponential, _exponential_gradient, inverse_link=_probability)
