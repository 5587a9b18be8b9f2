"""Gradients three ways: by hand, by `jax.grad` and by finite differences."""

import functools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from ncjax.theory.arrays import record
from ncjax.theory.combiners import Combiner
from ncjax.theory.losses import Loss, differentiable
from ncjax.theory.named_rules import RULES, is_the_papers_ensemble, rule_gradient
from ncjax.theory.rules import joint_loss, liu_loss, over_members, own_gradients
from ncjax.theory.targets import check_pair, refuse_invalid

STEP = 1e-5  # near the cube root of float64's precision, the best step for central differences


@record
class GradientCheck:
    """One rule's gradient three ways, as `check_gradients` gives it. Each array has the shape of `f`.

    Attributes:
        hand: by the formula that training uses.
        autodiff: by `jax.grad` of each member's own loss.
        finite_difference: by central differences.
    """

    hand: np.ndarray
    autodiff: np.ndarray
    finite_difference: np.ndarray

    @property
    def autodiff_gap(self) -> float:
        """The largest absolute difference between `hand` and `autodiff`."""
        return float(np.abs(self.hand - self.autodiff).max())

    @property
    def finite_difference_gap(self) -> float:
        """The largest absolute difference between `hand` and `finite_difference`."""
        return float(np.abs(self.hand - self.finite_difference).max())


@dataclass(frozen=True, repr=False)
class GradientChecks(Mapping[str, GradientCheck]):
    """The result of `check_gradients`: a mapping from each rule's name to its `GradientCheck`. It prints as a table."""

    _checks: dict[str, GradientCheck]

    def __getitem__(self, rule: str) -> GradientCheck:
        return self._checks[rule]

    def __iter__(self) -> Iterator[str]:
        return iter(self._checks)

    def __len__(self) -> int:
        return len(self._checks)

    def __repr__(self) -> str:
        lines = [f"{'rule':<10}{'hand':>12}{'jax.grad':>12}{'finite diff.':>14}{'gap to grad':>13}{'to diff.':>10}"]
        for rule, check in self.items():
            lines.append(
                f"{rule:<10}{check.hand.flat[0]:>12.6f}{check.autodiff.flat[0]:>12.6f}"
                f"{check.finite_difference.flat[0]:>14.6f}"
                f"{check.autodiff_gap:>13.1e}{check.finite_difference_gap:>10.1e}"
            )
        return "\n".join([*lines, "Gradients are of the first output; gaps are the largest over all outputs."])


def _finite_difference(losses: Callable[[Array], Array], f: Array) -> Array:
    """Points are independent, so one nudge moves a member's (or one class's) output at every point."""
    by_class = jax.eval_shape(losses, f).ndim < f.ndim
    n_classes = f.shape[-1] if by_class else 1

    def slope(member: Array, k: Array) -> Array:
        nudge = jnp.zeros_like(f).at[(member, ..., k) if by_class else member].set(STEP)
        return (losses(f + nudge) - losses(f - nudge))[member] / (2 * STEP)

    slopes = over_members(lambda i: jax.vmap(slope, (None, 0), -1)(i, jnp.arange(n_classes)), len(f))
    return slopes if by_class else slopes[..., 0]


@functools.partial(jax.jit, static_argnums=0)
def _check(rule: str, loss: Loss, combiner: Combiner, f: Array, d: Array, strength: Array) -> tuple[Array, ...]:
    def shared_loss(f: Array, d: Array, lam: Array) -> Array:
        """Beyond the papers' ensemble, every member descends M times the joint loss."""
        losses = len(f) * loss.gradient_scale * joint_loss(f, d, lam, loss=loss, combiner=combiner)
        return jnp.broadcast_to(losses, (len(f), *losses.shape))

    member_losses = RULES[rule].loss if is_the_papers_ensemble(loss, combiner) else shared_loss
    # Differences cannot see the `stop_gradient` in Liu's loss.
    frozen = functools.partial(liu_loss, mean=f.mean(0)) if member_losses is liu_loss else member_losses
    return (
        rule_gradient(rule, loss, combiner)(f, d, strength),
        own_gradients(member_losses, f, d, strength),
        _finite_difference(lambda f: frozen(f, d, strength), f),
    )


def check_gradients(
    f: ArrayLike, d: ArrayLike, strength: float, *, loss: str | Loss = "squared", combiner: str | Combiner = "centroid"
) -> GradientChecks:
    """Compare each rule's hand-derived gradient with `jax.grad` and with central differences.

    It computes in float64 whatever JAX's setting, so it runs on the host, outside `jit`. Beyond squared loss
    and the mean, only Liu's rule exists.

    Args:
        f: the members' raw outputs, `(M, ...)`.
        d: the targets, in the shape that the loss asks for.
        strength: λ or γ, in each rule's own convention.
        loss: a name or a `Loss`.
        combiner: a name or a `Combiner`.

    Returns:
        A mapping from each rule's name to its `hand`, `autodiff` and `finite_difference` gradients, in the
        shape of `f`, and the largest gaps between them. It prints as a table.

    Examples:
        >>> check_gradients([0.2, 0.5, 0.9], 1.0, 0.6)["liu"].autodiff_gap < 1e-12
        True
    """
    loss, combiner = differentiable(loss, combiner)
    checks = {}
    with jax.enable_x64(True):
        outputs, targets = check_pair(np.asarray(f, np.float64), np.asarray(d), loss)
        refuse_invalid(loss, targets, outputs.shape[-1])
        for rule in RULES if is_the_papers_ensemble(loss, combiner) else ["liu"]:
            hand, autodiff, finite = jax.device_get(_check(rule, loss, combiner, outputs, targets, strength))
            if not np.isfinite(hand).all():
                raise ValueError("the gradient is not finite: f, d and strength must be")
            checks[rule] = GradientCheck(hand=hand, autodiff=autodiff, finite_difference=finite)
    return GradientChecks(checks)
