"""The estimators' losses, in NumPy. They score a few arrays of new shapes, for which JAX would compile each time."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import special

Elementwise = Callable[[np.ndarray, np.ndarray], np.ndarray]


class Objective(NamedTuple):
    """Both functions take outputs `(..., rows, outputs)` and the targets, which for classes are `(rows,)` labels."""

    name: str  # of the loss that the members train on
    value: Elementwise  # `(..., rows)`
    gradient: Elementwise  # of `value`, by the outputs

    @property
    def combiner(self) -> str:
        """The name under which the library takes the mean of the outputs. Absolute loss's centroid is the median."""
        return "probabilities" if self.name == "absolute" else "centroid"


def _log_loss(f: np.ndarray, labels: np.ndarray) -> np.ndarray:
    shifted = f - f.max(-1, keepdims=True)
    own = shifted[..., np.arange(len(labels)), labels]
    return np.log(np.exp(shifted, out=shifted).sum(-1)) - own


def _log_loss_gradient(f: np.ndarray, labels: np.ndarray) -> np.ndarray:
    gradient = special.softmax(f, axis=-1)
    gradient[np.arange(len(labels)), labels] -= 1
    return gradient


def _per_target(name: str, value: Elementwise, gradient: Elementwise) -> Objective:
    return Objective(name, lambda f, d: value(f, d).mean(-1), lambda f, d: gradient(f, d) / f.shape[-1])


CROSS_ENTROPY = Objective("cross_entropy", _log_loss, _log_loss_gradient)
SQUARED = _per_target("squared", lambda f, d: (f - d) ** 2, lambda f, d: 2 * (f - d))
ABSOLUTE = _per_target("absolute", lambda f, d: np.abs(f - d), lambda f, d: np.sign(f - d))
POISSON = _per_target("poisson", lambda f, d: np.exp(f) - d * f + special.xlogy(d, d) - d, lambda f, d: np.exp(f) - d)
