"""Gradients three ways: by hand, by `jax.grad` and by finite differences."""

import functools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from ncjax.runtime.machine import in_float64
from ncjax.theory.arrays import check_strength, record
from ncjax.theory.combiners import Combiner
from ncjax.theory.losses import Loss, differentiable
from ncjax.theory.named_rules import RULES, check_rule, is_the_papers_ensemble, rule_gradient, rule_name
from ncjax.theory.rules import Rule, joint_loss, liu_loss, over_members, own_gradients
from ncjax.theory.targets import check_pair, refuse_invalid

STEP = 1e-5  # near the cube root of float64's precision, the best step for central differences

Gradients = tuple[Array, Array, Array]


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
        width = max(10, *map(len, self))
        lines = [
            f"{'rule':<{width}}{'hand':>12}{'jax.grad':>12}{'finite diff.':>14}{'gap to grad':>13}{'to diff.':>10}"
        ]
        for rule, check in self.items():
            lines.append(
                f"{rule:<{width}}{check.hand.flat[0]:>12.6f}{check.autodiff.flat[0]:>12.6f}"
                f"{check.finite_difference.flat[0]:>14.6f}"
                f"{check.autodiff_gap:>13.1e}{check.finite_difference_gap:>10.1e}"
            )
        lines.append("Gradients are of the first output; gaps are the largest over all outputs.")
        if any(check.autodiff_gap < 1e-9 and check.finite_difference_gap > 1e-4 for check in self.values()):
            lines.append("Finite differences alone disagree at a kink, or where a loss uses stop_gradient.")
        return "\n".join(lines)


def _finite_difference(losses: Callable[[Array], Array], f: Array) -> Array:
    """Central differences of each member's loss, where no point's loss depends on another point's outputs.

    One nudge can then move a member's output, or that for one class, at every point.
    """
    by_class = jax.eval_shape(losses, f).ndim < f.ndim
    n_classes = f.shape[-1] if by_class else 1

    def slope(member: Array, k: Array) -> Array:
        nudge = jnp.zeros_like(f).at[(member, ..., k) if by_class else member].set(STEP)
        return (losses(f + nudge) - losses(f - nudge))[member] / (2 * STEP)

    slopes = over_members(lambda i: jax.vmap(slope, (None, 0), -1)(i, jnp.arange(n_classes)), len(f))
    return slopes if by_class else slopes[..., 0]


def _finite_difference_by_output(losses: Callable[[Array], Array], f: Array) -> Array:
    """Central differences of each member's total loss, an output at a time, as a user's rule may couple the points."""

    def slope(position: Array) -> Array:
        nudge = jnp.zeros(f.size).at[position].set(STEP).reshape(f.shape)
        return (losses(f + nudge) - losses(f - nudge))[position // f[0].size].sum() / (2 * STEP)

    return jax.lax.map(slope, jnp.arange(f.size)).reshape(f.shape)


@functools.partial(jax.jit, static_argnums=0)
def _three_ways(rule: str | Rule, loss: Loss, combiner: Combiner, f: Array, d: Array, strength: Array) -> Gradients:
    """A rule's gradient by hand, by autodiff and by finite differences."""

    def shared_loss(f: Array, d: Array, lam: Array) -> Array:
        """Beyond the papers' ensemble, every member descends M times the joint loss."""
        losses = len(f) * loss.gradient_scale * joint_loss(f, d, lam, loss=loss, combiner=combiner)
        return jnp.broadcast_to(losses, (len(f), *losses.shape))

    if isinstance(rule, Rule):
        member_losses = rule.loss
        differences = _finite_difference_by_output
    else:
        member_losses = RULES[rule].loss if is_the_papers_ensemble(loss, combiner) else shared_loss
        differences = _finite_difference
    # Differences cannot see the `stop_gradient` in Liu's loss.
    frozen = functools.partial(liu_loss, mean=f.mean(0)) if member_losses is liu_loss else member_losses
    return (
        rule_gradient(rule, loss, combiner)(f, d, strength),
        own_gradients(member_losses, f, d, strength),
        differences(lambda f: frozen(f, d, strength), f),
    )


def check_gradients(
    f: ArrayLike,
    d: ArrayLike,
    strength: float,
    *,
    loss: str | Loss = "squared",
    combiner: str | Combiner = "centroid",
    rule: str | Rule | None = None,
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
        rule: the one rule to check, such as a `Rule` of your own, which goes by the name of its loss function.
            `loss` then only says what `d` holds. If it has no gradient, its `hand` is autodiff's, as in training.

    Returns:
        A mapping from each rule's name to its `hand`, `autodiff` and `finite_difference` gradients, in the
        shape of `f`, and the largest gaps between them. It prints as a table.

    Examples:
        >>> check_gradients([0.2, 0.5, 0.9], 1.0, 0.6)["liu"].autodiff_gap < 1e-12
        True
    """
    loss, combiner = differentiable(loss, combiner)
    built_in = list(RULES) if is_the_papers_ensemble(loss, combiner) else ["liu"]
    rules = built_in if rule is None else [rule]
    checks = {}
    with in_float64():
        outputs, targets = check_pair(np.asarray(f, np.float64), np.asarray(d), loss)
        refuse_invalid(loss, targets, outputs.shape[-1])
        for checked_rule in rules:
            check_rule(checked_rule)
            found = _three_ways(checked_rule, loss, combiner, outputs, targets, check_strength(strength, outputs))
            hand, autodiff, finite = jax.device_get(found)
            if not (np.isfinite(hand) & np.isfinite(autodiff)).all():
                raise ValueError("the gradient is not finite: f, d and strength must be, and the rule defined there")
            checks[rule_name(checked_rule)] = GradientCheck(hand=hand, autodiff=autodiff, finite_difference=finite)
    return GradientChecks(checks)
