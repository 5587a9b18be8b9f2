"""Losses on a member's raw outputs: values, logits or log-rates."""

from collections.abc import Callable
from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.special import xlogy


def identity(f: Array) -> Array:
    return f


@jax.tree_util.register_static
@dataclass(frozen=True)
class Loss:
    """A loss, written for one member's outputs `f` and the targets `d`.

    Attributes:
        value: `(f, d) ->` the loss at each point.
        gradient: `(f, d) ->` the derivative of `gradient_scale * value` by `f`. None means autodiff.
        gradient_scale: training descends this multiple of `value`. It is ½ for squared loss.
        inverse_link: turns the combined output into a prediction.
        divergence: `(a, b) ->` the Bregman divergence between two outputs, `a` in the target's place.
            Give it only if the loss is that divergence and the outputs are its natural parameters.
            Without it there is no exact decomposition.
        labels: whether `d` holds integer class labels and `f` has the classes last.
    """

    value: Callable[[Array, Array], Array]
    gradient: Callable[[Array, Array], Array] | None = None
    gradient_scale: float = 1.0
    inverse_link: Callable[[Array], Array] = identity
    divergence: Callable[[Array, Array], Array] | None = None
    labels: bool = False


def output_gradient(loss: Loss, f: Array, d: Array) -> Array:
    if loss.gradient is not None:
        return loss.gradient(f, d)
    return jax.grad(lambda f: loss.gradient_scale * loss.value(f, d).sum())(f)


def _squared(f: Array, d: Array) -> Array:
    return (f - d) ** 2


def _residual(f: Array, d: Array) -> Array:
    return f - d


def _softmax(f: Array) -> Array:
    return jax.nn.softmax(f)


def _label_mask(f: Array, d: Array) -> tuple[Array, Array]:
    """One-hot labels, and 0 or NaN: under jit a label out of range cannot raise, so it poisons its point."""
    n_classes = f.shape[-1]
    poison = jnp.where((d >= 0) & (d < n_classes), 0, jnp.nan).astype(f.dtype)
    return jax.nn.one_hot(d, n_classes, dtype=bool), poison


def _cross_entropy(f: Array, d: Array) -> Array:
    is_label, poison = _label_mask(f, d)
    return poison - jnp.where(is_label, jax.nn.log_softmax(f), 0).sum(-1)


def _cross_entropy_gradient(f: Array, d: Array) -> Array:
    is_label, poison = _label_mask(f, d)
    return _softmax(f) - is_label + poison[..., None]


def _kullback_leibler(a: Array, b: Array) -> Array:
    log_p, log_q = jax.nn.log_softmax(a), jax.nn.log_softmax(b)
    possible = log_p != -jnp.inf  # 0 log 0 = 0
    gap = jnp.where(possible, log_p, 0) - jnp.where(possible, log_q, 0)
    return jnp.maximum((jnp.exp(log_p) * gap).sum(-1), 0)


def _exp(f: Array) -> Array:
    return jnp.exp(f)


def _poisson(f: Array, d: Array) -> Array:
    return xlogy(d, d) - d * jnp.where(d == 0, 0, f) - d + jnp.exp(f)


def _poisson_gradient(f: Array, d: Array) -> Array:
    return jnp.exp(f) - d


def _poisson_divergence(a: Array, b: Array) -> Array:
    gap = b - a
    return jnp.where(a == -jnp.inf, jnp.exp(b), jnp.exp(a) * (jnp.expm1(gap) - gap))


# Plain module-level functions, so that a model pickles.
SQUARED = Loss(_squared, _residual, gradient_scale=0.5, divergence=_squared)
CROSS_ENTROPY = Loss(
    _cross_entropy, _cross_entropy_gradient, inverse_link=_softmax, divergence=_kullback_leibler, labels=True
)
POISSON = Loss(_poisson, _poisson_gradient, inverse_link=_exp, divergence=_poisson_divergence)
LOSSES = {"squared": SQUARED, "cross_entropy": CROSS_ENTROPY, "poisson": POISSON}


def resolve_loss(loss: str | Loss) -> Loss:
    if isinstance(loss, Loss):
        return loss
    if loss == "zero_one":
        raise ValueError("loss='zero_one' has no gradient: it serves decompositions only. Use 'cross_entropy'")
    if not isinstance(loss, str) or loss not in LOSSES:
        raise ValueError(f"loss must be one of {list(LOSSES)} or a Loss; got {loss!r}")
    return LOSSES[loss]


def loss_name(loss: Loss) -> str | None:
    """The name of a built-in loss, or None for a user's own."""
    return next((name for name, known in LOSSES.items() if known == loss), None)
