"""Ways to turn the members' outputs into the ensemble's."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jax import Array

TIE = 1e-6  # weights that sum to a half but for rounding


@jax.tree_util.register_static
@dataclass(frozen=True)
class Combiner:
    """A way of your own to combine the members' raw outputs into one output of the same kind.

    Training descends `joint_loss` with this combiner in place of the mean.

    Attributes:
        combine: maps `f` of shape `(M, ...)` to shape `(...)`, each point on its own. To serve weighted members
            it names a second argument `weights`, which sum to 1 over the members and broadcast against `f`.
        gradient: `(f, signal) ->` M·(∂c/∂fᵢ)ᵀ·signal for every member i, in the shape of `f`. None means autodiff.

    Examples:
        >>> import ncjax
        >>> midrange = ncjax.Combiner(lambda f: (f.min(0) + f.max(0)) / 2)
        >>> float(ncjax.joint_loss([0.0, 1.0, 4.0], 0.0, 1.0, combiner=midrange))
        4.0
    """

    combine: Callable[..., Array]
    gradient: Callable[[Array, Array], Array] | None = None

    def __post_init__(self) -> None:
        signature = inspect.signature(self.combine)
        try:
            signature.bind("f", **({"weights": None} if "weights" in signature.parameters else {}))
        except TypeError:
            raise TypeError(f"a Combiner's function must take (f) or (f, weights); got {signature}") from None


def align(weights: Array, values: Array) -> Array:
    """Weights `(M,)`, or `(M, N)` where they vary by point, with the further axes of `values`."""
    return weights.reshape(weights.shape + (1,) * (values.ndim - weights.ndim))


def _weights_parameter(combiner: Combiner) -> inspect.Parameter | None:
    return inspect.signature(combiner.combine).parameters.get("weights")


def takes_weights(combiner: Combiner) -> bool:
    """Whether the combiner can serve weighted members."""
    return _weights_parameter(combiner) is not None


def combined(combiner: Combiner, f: Array, weights: Array | None = None) -> Array:
    """The ensemble's raw output."""
    parameter = _weights_parameter(combiner)
    if parameter is None and weights is not None:
        raise ValueError("these members have weights, so the Combiner's function must take (f, weights)")
    if parameter is not None and parameter.default is parameter.empty and weights is None:
        weights = jnp.full(len(f), 1 / len(f))
    output = combiner.combine(f) if weights is None else combiner.combine(f, weights=align(weights, f))
    if jnp.shape(output) != f.shape[1:]:
        raise ValueError(f"a Combiner must map f of shape {f.shape} to shape {f.shape[1:]}; got {jnp.shape(output)}")
    return output


def share_out(combiner: Combiner, f: Array, signal: Array) -> Array:
    """Each member's share of a gradient at the ensemble's output, M·(∂c/∂fᵢ)ᵀ·signal."""
    if combiner.gradient is not None:
        return combiner.gradient(f, signal)
    output, pull_back = jax.vjp(lambda f: combined(combiner, f), f)
    return len(f) * pull_back(signal.astype(output.dtype))[0]


def average(f: Array, weights: Array | None = None) -> Array:
    """The mean over members. One with no weight counts for nothing, even where it is infinite."""
    if weights is None:
        return f.mean(0)
    weights = align(weights, f).astype(f.dtype)
    return (weights * jnp.where(jnp.isinf(f) & (weights == 0), 0, f)).sum(0)


def _to_every_member(f: Array, signal: Array) -> Array:
    return jnp.broadcast_to(signal, f.shape)


def log_average(logs: Array, weights: Array | None = None) -> Array:
    """The logarithm of the members' mean, from their logarithms."""
    return jax.nn.logsumexp(logs, axis=0, b=1 / len(logs) if weights is None else weights.astype(logs.dtype))


def _middle(f: Array, weights: Array | None) -> Array:
    """The two middle members `(2, ...)`, at which the sorted weights reach a half and pass it. Often they are one."""
    order = jnp.argsort(f, axis=0)
    if weights is None:
        return jnp.stack([order[(len(f) - 1) // 2], order[len(f) // 2]])
    so_far = jnp.take_along_axis(jnp.broadcast_to(weights, f.shape), order, 0).cumsum(0)
    past_half = so_far / so_far[-1:] - 0.5
    return jnp.take_along_axis(order, jnp.stack([(past_half > -TIE).argmax(0), (past_half > TIE).argmax(0)]), 0)


def median(f: Array, weights: Array | None = None) -> Array:
    """The members' median of each output on its own. It is NaN if any of them is."""
    return jnp.where(jnp.isnan(f).any(0), jnp.nan, jnp.take_along_axis(f, _middle(f, weights), 0).mean(0))


def _to_the_middle_members(f: Array, signal: Array) -> Array:
    return len(f) * jax.nn.one_hot(_middle(f, weights=None), len(f), dtype=f.dtype, axis=1).mean(0) * signal[None]


def vote(labels: Array, weights: Array | None = None) -> Array:
    """The plurality over axis 0, ties to the lowest label. Labels may be any integers."""
    ballots = jnp.ones((1,) * labels.ndim, int) if weights is None else weights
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


MEAN = Combiner(average, _to_every_member)
MEDIAN = Combiner(median, _to_the_middle_members)
VOTE = Combiner(vote)
COMBINERS = {"median": MEDIAN, "vote": VOTE}  # "centroid" and "probabilities" are each loss's own
