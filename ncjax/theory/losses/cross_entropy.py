"""Cross-entropy in nats. Outputs are logits, with the classes last. Targets are labels, or probabilities."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from typing_extensions import override

from ncjax.theory.arrays import libraries
from ncjax.theory.combiners import Combiner, average, combined, log_average
from ncjax.theory.losses.base import Invalid, Loss, Shape, nan_unless

SOFT_LABEL_TOLERANCE = 1e-3
PROBABILITY_TOLERANCE = 0.02  # for their sum, as they are often saved to a few digits


def _softmax(f: Array) -> Array:
    xp, special = libraries(f)
    if xp is not np:
        return special.softmax(f, axis=-1)
    powers = xp.exp(f - f.max(-1, keepdims=True))  # as SciPy's takes none of an export's tensors
    return powers / powers.sum(-1, keepdims=True)


def _is_soft(d: Any) -> bool:
    return jnp.issubdtype(d.dtype, jnp.floating)


def as_probabilities(f: Array, d: Array) -> tuple[Array, Array]:
    """The targets in the shape of `f`, and NaN where they are out of range."""
    if _is_soft(d):
        return d, nan_unless((d >= 0).all(-1), f)
    xp, _ = libraries(f, d)
    classes = xp.arange(f.shape[-1]).reshape(*(1,) * d.ndim, -1)
    return (d[..., None] == classes).astype(f.dtype), nan_unless((d >= 0) & (d < f.shape[-1]), f)


def _cross_entropy(f: Array, d: Array) -> Array:
    xp, special = libraries(f, d)
    target, poison = as_probabilities(f, d)
    return poison - (target * xp.where(target > 0, special.log_softmax(f, axis=-1), 0)).sum(-1)


def _cross_entropy_gradient(f: Array, d: Array) -> Array:
    target, poison = as_probabilities(f, d)
    return _softmax(f) - target + poison[..., None]


def kullback_leibler(a: Array, b: Array) -> Array:
    """The divergence KL(p ‖ q), where `a` and `b` are the logits of p and q."""
    xp, special = libraries(a, b)
    log_p = special.log_softmax(a, axis=-1)
    log_q = special.log_softmax(b, axis=-1)
    possible = log_p != -xp.inf  # 0 log 0 = 0
    gap = xp.where(possible, log_p, 0) - xp.where(possible, log_q, 0)
    return xp.maximum((xp.exp(log_p) * gap).sum(-1), 0)


def _log_mean_probability(f: Array, weights: Array | None = None) -> Array:
    return log_average(jax.nn.log_softmax(f), weights)


def _log_mean_probability_gradient(f: Array, signal: Array) -> Array:
    """Each member's share of a gradient at the log of the mean probability, by its part in each class."""
    by_log_probability = jnp.exp(jax.nn.log_softmax(f) - _log_mean_probability(f)[None]) * signal[None]
    return by_log_probability - _softmax(f) * by_log_probability.sum(-1, keepdims=True)


MEAN_PROBABILITY = Combiner(_log_mean_probability, _log_mean_probability_gradient)


class OnClasses(Loss):
    """A loss whose targets are labels, or each class's probability."""

    _soft_labels = True

    @override
    def output_shape(self, d: Any, n_classes: int) -> Shape:
        return d.shape if _is_soft(d) else super().output_shape(d, n_classes)

    @override
    def invalid_targets(self, d: np.ndarray, n_classes: int | None) -> Invalid:
        if not _is_soft(d):
            return super().invalid_targets(d, n_classes)
        bad = (d < 0) | (abs(d.sum(-1, keepdims=True) - 1) > SOFT_LABEL_TOLERANCE)
        return bad, "soft labels that are at least 0 and sum to 1 over the classes"

    @override
    def classes(self, d: Any) -> Any:
        return d.argmax(-1) if _is_soft(d) else d


class CrossEntropy(OnClasses):
    """A loss on classes whose outputs are logits."""

    _mean_prediction = MEAN_PROBABILITY
    _outputs_are = "logits"
    _not_finite = (
        "a probability of exactly 0 leaves no finite cross-entropy decomposition: "
        "use loss='squared' on the probabilities (Brier) or loss='zero_one'"
    )

    def _through_link(self, f: Array, signal: Array) -> Array:
        return _softmax(f) * (signal - (_softmax(f) * signal).sum(-1, keepdims=True))

    def _uncertainty(self, f: Array, weights: Array | None) -> tuple[Array, Array, Array]:
        def entropy(f: Array) -> Array:
            return _cross_entropy(f, _softmax(f))

        mixture = combined(MEAN_PROBABILITY, f, weights)
        return entropy(mixture), average(entropy(f), weights), average(kullback_leibler(f, mixture[None]), weights)

    def _link(self, predictions: np.ndarray) -> np.ndarray:
        if (predictions < 0).any() or not np.allclose(predictions.sum(-1), 1, atol=PROBABILITY_TOLERANCE):
            raise ValueError("probabilities must be at least 0, and sum to 1 over the classes on the last axis")
        return np.log(predictions)


CROSS_ENTROPY = CrossEntropy(
    _cross_entropy, _cross_entropy_gradient, inverse_link=_softmax, divergence=kullback_leibler, labels=True
)
