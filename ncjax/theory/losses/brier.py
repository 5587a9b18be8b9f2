"""Brier loss: the squared error of probabilities. Outputs estimate them, with the classes last."""

import numpy as np
from jax import Array

from ncjax.theory.arrays import libraries
from ncjax.theory.combiners import MEAN
from ncjax.theory.losses.cross_entropy import OnClasses, as_probabilities

LEAST_PROBABILITY = 1e-6  # so that no class is ruled out, and float32 can tell the others' sum from 1


def _residual(f: Array, d: Array) -> Array:
    target, poison = as_probabilities(f, d)
    return f - target + poison[..., None]


def _brier(f: Array, d: Array) -> Array:
    return (_residual(f, d) ** 2).sum(-1)


def _squared_distance(a: Array, b: Array) -> Array:
    return ((a - b) ** 2).sum(-1)


def _clipped(f: Array) -> Array:
    """Outputs as probabilities: a negative one counts as nearly 0, and the rest are scaled to sum to 1."""
    xp, _ = libraries(f)
    positive = xp.maximum(f, LEAST_PROBABILITY)
    return positive / positive.sum(-1, keepdims=True)


class Brier(OnClasses):
    """A loss on classes whose outputs are already on the scale of probabilities."""

    _mean_prediction = MEAN
    _is_likelihood = False

    def _expected_target(self, f: Array) -> Array:
        """The outputs as they are, since the scaling to probabilities has no bounded gradient."""
        return f

    def _through_link(self, f: Array, signal: Array) -> Array:
        return signal

    def _link(self, predictions: np.ndarray) -> np.ndarray:
        return predictions


BRIER = Brier(_brier, _residual, 0.5, inverse_link=_clipped, divergence=_squared_distance, labels=True)
