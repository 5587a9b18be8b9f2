"""What a loss is. Training asks a loss what to do, and never which loss it is."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, ClassVar

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ncjax.theory.arrays import as_float, libraries
from ncjax.theory.combiners import MEAN, Combiner, average

Shape = tuple[int, ...]
Invalid = tuple[np.ndarray, str] | None  # which targets cannot be scored, and what they should hold


def identity(f: Array) -> Array:
    """The inverse link of a loss whose outputs are its predictions."""
    return f


@jax.tree_util.register_static
@dataclass(frozen=True)
class Loss:
    """A loss ℓ(f, d), written for one member's raw outputs `f` and the targets `d`.

    A function is enough to train with. Subclass it and override its methods where outputs are not shaped like
    the targets, some targets are invalid, or there is an error rate to report.

    Attributes:
        value: `(f, d) ->` the loss at each point.
        gradient: `(f, d) ->` the derivative of `gradient_scale * value` by `f`. None means autodiff.
        gradient_scale: training descends this multiple of `value`. It is ½ for squared loss.
        inverse_link: turns the combined output into a prediction.
        divergence: `(a, b) ->` the Bregman divergence between two outputs, `a` in the target's place.
            Give it only if the loss is that divergence. Without it there is no exact decomposition.
        labels: whether `d` holds integer class labels and `f` has the classes last.
        centroid: the combiner under which the decompositions have no remainder: it gives the `a` with the least
            mean divergence to the members. The default, their mean, is right only if the outputs are the
            divergence's natural parameters, as logits and log-rates are.

    Examples:
        >>> import ncjax, optax
        >>> float(ncjax.joint_loss([1.0, 3.0], 0.0, 1.0, loss=ncjax.Loss(optax.huber_loss)))
        1.5
    """

    value: Callable[[Array, Array], Array]
    gradient: Callable[[Array, Array], Array] | None = None
    gradient_scale: float = 1.0
    inverse_link: Callable[[Array], Array] = identity
    divergence: Callable[[Array, Array], Array] | None = None
    labels: bool = False
    centroid: Combiner = field(default=MEAN, kw_only=True)

    # Names with an underscore are for `theory/` alone.
    _mean_prediction: ClassVar[Combiner | None] = None  # gives the output that predicts the members' mean prediction
    _outputs_are: ClassVar[str | None] = None  # "values" on the targets' scale, or what else, which is unbounded
    _is_likelihood: ClassVar[bool] = True  # whether the value is −log p(d), but for a term in `d` alone
    _soft_labels: ClassVar[bool] = False  # whether floats in the shape of `f` may stand for its labels
    _targets_have_a_mean: ClassVar[bool] = True  # whether a mean of valid targets is one too, labels apart
    _not_finite: ClassVar[str] = "the terms are not finite: f is infinite, or overflows its type"

    def __init_subclass__(cls) -> None:
        jax.tree_util.register_static(cls)

    def output_shape(self, d: Any, n_classes: int) -> Shape:
        """Say what shape one member's outputs have.

        Args:
            d: the targets.
            n_classes: the number of classes. It matters only for class labels.

        Returns:
            The shape of `d`, with a last axis of classes if `d` holds labels.
        """
        if self.labels and not jnp.issubdtype(d.dtype, jnp.integer):
            raise ValueError(f"d must hold integer class labels; got dtype {d.dtype}")
        return (*d.shape, n_classes) if self.labels else d.shape

    def invalid_targets(self, d: np.ndarray, n_classes: int | None) -> Invalid:
        """Find the targets that cannot be scored, so that they are refused with their row.

        Args:
            d: the targets.
            n_classes: the number of classes, if it is known.

        Returns:
            A mask in the shape of `d` and a phrase for what the targets should hold, or None if any will do.
        """
        if not self.labels:
            return None
        bad = (d < 0) | (d >= (n_classes or 2**31)) | (d % 1 != 0)
        return bad, f"class labels, and labels must run from 0 to {n_classes - 1 if n_classes else 'classes − 1'}"

    def classes(self, d: Any) -> Any:
        """Say which class each row's target stands for. With classes, folds are stratified and there is an error rate.

        Args:
            d: the targets, rows first.

        Returns:
            The classes `(rows,)`, or None if the targets stand for none.
        """
        return d if self.labels else None

    def decide(self, f: Array) -> Array:
        """Choose a class from outputs, for the error rate and for votes.

        Args:
            f: one member's outputs, or the ensemble's, `(rows, ...)`.

        Returns:
            The chosen classes, `(rows,)`.
        """
        return f.argmax(-1)

    def _check_outputs(self, f: Array) -> Array:
        return as_float(f)

    def _link(self, predictions: np.ndarray) -> np.ndarray:
        """The outputs that give these predictions. It raises if none do."""
        if self.inverse_link is not identity:
            raise ValueError("your Loss's inverse_link cannot be undone: give raw outputs")
        return predictions

    def _expected_target(self, f: Array) -> Array:
        """The part of the prediction that stands for the target, which is all of it unless it also has a spread."""
        return self.inverse_link(f)

    def _through_link(self, f: Array, signal: Array) -> Array:
        """The gradient at the outputs, from one at `_expected_target`."""
        return signal if self.inverse_link is identity else jax.vjp(self._expected_target, f)[1](signal)[0]

    def _uncertainty(self, f: Array, weights: Array | None) -> tuple[Array, Array, Array]:
        """The total, the noise and the disagreement."""
        raise ValueError("uncertainty needs a built-in loss whose outputs describe a distribution or a value")

    def _log_loss(self, f: Array, d: Array) -> Array:
        """−log p(d), at each point."""
        if not self._is_likelihood:
            raise ValueError(
                "a log loss needs outputs that give a probability: use loss='cross_entropy', 'logistic', 'poisson' or "
                "'gaussian', or a Loss whose value is −log p"
            )
        return self.value(f, d)

    def _disagreement(self, centre: Array, member: Array, d: Array | None) -> Array:
        """A member's term in the ambiguity. `d` is None where there are no targets."""
        divergence = require_ambiguity(self).divergence
        assert divergence is not None
        return divergence(centre, member)

    def _remainder(self, f: Array, weights: Array | None, output: Array, centroid: Array, d: Array) -> Array:
        """What it costs to combine to `output` instead of the centroid, by Bregman's three-point identity."""
        if output is centroid:
            return jnp.zeros_like(self.value(output, d))
        return self.value(output, d) - self.value(centroid, d) + self._disagreement(output, centroid, d)


def nan_unless(valid: Array, like: Array) -> Array:
    """0 or NaN: under jit a target out of range cannot raise, so it poisons its point."""
    xp, _ = libraries(valid, like)
    return xp.where(valid, 0, xp.nan).astype(like.dtype)


def variance_split(means: Array, variances: Array, weights: Array | None) -> tuple[Array, Array, Array]:
    """The variance of the members' mixture, their mean variance, and the variance of their means."""
    squares = (means - average(means, weights)[None]) ** 2
    return average(variances + squares, weights), average(variances, weights), average(squares, weights)


def output_gradient(loss: Loss, f: Array, d: Array) -> Array:
    """What one member descends: the derivative of the scaled loss by its outputs."""
    if loss.gradient is None:
        return jax.grad(lambda f: loss.gradient_scale * loss.value(f, d).sum())(f)
    gradient = loss.gradient(f, d)
    message = "a Loss's gradient must have a value for each output, and not their mean"
    chex.assert_shape(gradient, f.shape, custom_message=message, exception_type=ValueError)
    return gradient


def whole_targets(loss: Loss, n_classes: int) -> np.ndarray:
    """The whole numbers from 0 to `n_classes` − 1 that the loss takes as targets, from which to make some up."""
    numbers = np.arange(n_classes)
    invalid = loss.invalid_targets(numbers, n_classes)
    if invalid is None:
        return numbers
    is_refused, _ = invalid
    return numbers[~is_refused]


def has_ambiguity(loss: Loss) -> bool:
    """Whether the loss can measure the members' disagreement."""
    return loss.divergence is not None or type(loss)._disagreement is not Loss._disagreement


def require_ambiguity(loss: Loss) -> Loss:
    """The loss, if it has an ambiguity."""
    if not has_ambiguity(loss):
        raise ValueError("this Loss has no divergence, and only a Bregman divergence has an exact decomposition")
    return loss


def disagreements(loss: Loss, centre: Any, f: Any, d: Array | None = None) -> Any:
    """Each member's term in the ambiguity about `centre`."""
    if isinstance(f, np.ndarray):
        return np.stack([loss._disagreement(centre, member, d) for member in f])
    return jax.vmap(lambda member: loss._disagreement(centre, member, d))(f)
