"""Gradients three ways: by hand, by `jax.grad` and by finite differences."""

import functools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from ncjax.theory.arrays import check_pair, record
from ncjax.theory.losses import SQUARED, Loss, resolve_loss
from ncjax.theory.rules import RULES, MemberFunction, autodiff_gradient, joint_loss, liu_loss, rule_gradient

STEP = 1e-5  # near the cube root of float64's precision, the best step for central differences


@record
class GradientCheck:
    """One rule's gradient three ways, each with the shape of `f`."""

    hand: np.ndarray
    autodiff: np.ndarray
    finite_difference: np.ndarray

    @property
    def autodiff_gap(self) -> float:
        return float(np.abs(self.hand - self.autodiff).max())

    @property
    def finite_difference_gap(self) -> float:
        return float(np.abs(self.hand - self.finite_difference).max())


@dataclass(frozen=True, repr=False)
class GradientChecks(Mapping[str, GradientCheck]):
    """A `GradientCheck` for each rule's name. Prints as a table."""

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

    slopes = jax.vmap(jax.vmap(slope, (None, 0), -1), (0, None))(jnp.arange(len(f)), jnp.arange(n_classes))
    return slopes if by_class else slopes[..., 0]


def _member_losses(rule: str | Loss, frozen: Array) -> MemberFunction:
    if isinstance(rule, str):
        return functools.partial(liu_loss, mean=frozen) if rule == "liu" else RULES[rule].loss

    def share(f: Array, d: Array, lam: Array) -> Array:
        """Beyond squared loss, every member descends M times the joint loss."""
        return jnp.stack([len(f) * rule.gradient_scale * joint_loss(f, d, lam, loss=rule)] * len(f))

    return share


@functools.partial(jax.jit, static_argnums=(0, 1))
def _check(rule: str, loss: Loss, f: Array, d: Array, strength: Array) -> tuple[Array, Array, Array]:
    frozen = _member_losses(rule if loss == SQUARED else loss, f.mean(0))
    return (
        rule_gradient(rule, loss)(f, d, strength),
        autodiff_gradient(RULES[rule].loss if loss == SQUARED else frozen, f, d, strength),
        _finite_difference(lambda f: frozen(f, d, strength), f),
    )


def check_gradients(f: ArrayLike, d: ArrayLike, strength: float, *, loss: str | Loss = "squared") -> GradientChecks:
    """Compare each rule's hand-derived gradient with `jax.grad` and with central differences.

    It computes in float64 whatever JAX's setting, so it runs on the host, outside `jit`.
    Only Liu's rule exists for losses other than squared.
    """
    loss = resolve_loss(loss)
    checks = {}
    with jax.enable_x64(True):
        outputs, targets = check_pair(np.asarray(f, np.float64), np.asarray(d), labels=loss.labels)
        for rule in RULES if loss == SQUARED else ["liu"]:
            hand, autodiff, finite = jax.device_get(_check(rule, loss, outputs, targets, strength))
            if not np.isfinite(hand).all():
                raise ValueError("the gradient is not finite: f, d and strength must be, with labels in range")
            checks[rule] = GradientCheck(hand=hand, autodiff=autodiff, finite_difference=finite)
    return GradientChecks(checks)
