"""How strong NC may be, and the conversion between the rules' strengths."""

import functools
import math
from collections.abc import Callable

import jax
import jax.core
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from ncjax.runtime.machine import in_float64
from ncjax.runtime.sizes import check_count
from ncjax.theory.arrays import as_float, compiled, record
from ncjax.theory.curvature import MOST_MEMBERS, near_bound_if_passed, rule_upper
from ncjax.theory.named_rules import RULES, check_rule, gradient_of, linear_form
from ncjax.theory.rules import Rule, full_loss

MAX_MEMBERS = 10**7  # a bound is found by differentiating an ensemble of that size


@record
class LiuEquivalent:
    """The result of `as_liu`. Each array has the shape of the strength that was given.

    Attributes:
        lam: Liu's λ.
        step_scale: what to multiply the step by. `sweep` takes it as `step_scale`.
        target_scale: a target d becomes ½ + (d − ½) × this. It is 1 for every rule but "midpoint".
    """

    lam: Array
    step_scale: Array
    target_scale: Array


@compiled
def as_liu(rule: str, strength: ArrayLike, n_members: int) -> LiuEquivalent:
    r"""Find the setting of Liu's rule that has the same gradient as another rule.

    For "full" only the strength changes, by equation 9 of [Brown & Wyatt 2003](https://doi.org/10.1007/3-540-44938-8_27):

    $$λ = γ \frac{2(M - 1)}{M}$$

    For "target" and "midpoint" the step also grows by a factor s, and "midpoint" pulls the targets toward ½ by 1/s:

    $$s = 1 + γ (M - 1) \qquad λ = \frac{γ M}{s}$$

    Args:
        rule: "liu", "full", "target" or "midpoint".
        strength: that rule's own strength, as a number or an array of any shape.
        n_members: the ensemble's size, M.

    Returns:
        `lam`, `step_scale` and `target_scale`, each in the shape of `strength`.

    Examples:
        >>> same = as_liu("target", 1.0, 4)
        >>> float(same.lam), float(same.step_scale)
        (1.0, 4.0)
    """
    if rule not in RULES:
        raise ValueError(f"rule must be one of {list(RULES)}, as no other is known to be Liu's; got {rule!r}")
    check_count("n_members", n_members)
    strength = as_float(strength)
    one = jnp.ones_like(strength)
    if rule in ("liu", "full"):
        factor = 1 if rule == "liu" else 2 * (n_members - 1) / n_members
        return LiuEquivalent(lam=strength * factor, step_scale=one, target_scale=one)
    scale = 1 + strength * (n_members - 1)
    target_scale = 1 / scale if rule == "midpoint" else one
    return LiuEquivalent(lam=strength * n_members / scale, step_scale=scale, target_scale=target_scale)


def _root(affine: Callable[[Array], Array]) -> float:
    """The strength at which an affine function of it reaches 0, in float64 even under the caller's jit."""
    with jax.core.eval_context(), in_float64():
        at_0, at_1 = jax.jit(jax.vmap(affine))(jnp.array([0.0, 1.0])).tolist()
    # Rounded, so that a bound of exactly 1 compares as 1.
    return round(at_0 / (at_0 - at_1), 14) if at_0 > at_1 else math.inf


@functools.lru_cache(typed=True)
def gamma_upper(n_members: int) -> float:
    r"""Find the γ at which a member's `full_loss` stops being convex in its own output.

    $$γ_{upper} = \frac{M^2}{2(M - 1)^2}$$

    The value comes from `jax.hessian`, not from this formula. Members with unbounded outputs fly apart sooner, at
    `stable_upper`. See [Brown & Wyatt 2003](https://doi.org/10.1007/3-540-44938-8_27), section 2.2.

    Args:
        n_members: the ensemble's size, M.

    Returns:
        The bound. One member has none, which gives infinity.

    Examples:
        >>> gamma_upper(2)
        2.0
    """
    check_count("n_members", n_members, most=MAX_MEMBERS)

    def own_loss(output: Array, gamma: Array) -> Array:
        return full_loss(jnp.zeros(n_members).at[0].set(output), 0.0, gamma)[0]

    return _root(lambda gamma: jax.hessian(own_loss)(jnp.zeros(()), gamma))


def lambda_upper(n_members: int) -> float:
    r"""Give the bound of `gamma_upper` as Liu's λ.

    $$λ_{upper} = \frac{M}{M - 1}$$

    See [Brown & Wyatt 2003](https://doi.org/10.1007/3-540-44938-8_27), section 2.2.

    Args:
        n_members: the ensemble's size, M.

    Returns:
        The bound. One member has none, which gives infinity.

    Examples:
        >>> lambda_upper(5)
        1.25
    """
    gamma = gamma_upper(n_members)
    return gamma if n_members == 1 else round(gamma * 2 * (n_members - 1) / n_members, 14)


@functools.lru_cache(typed=True)
def _built_in_upper(rule: str, n_members: int, joint: bool) -> float:
    """The bound of a built-in rule. All its members are alike, so one direction's curvature is enough at any size."""

    def curvature(strength: Array) -> Array:
        direction = jnp.zeros(n_members).at[0].set(1).at[1].set(-1 if joint else 0)
        gradient = functools.partial(gradient_of, RULES[rule], d=jnp.zeros(()), strength=strength)
        return jax.jvp(gradient, (jnp.zeros(n_members),), (direction,))[1][0]

    return _root(curvature)


def stable_upper(rule: str | Rule, n_members: int, *, joint: bool = True) -> float:
    r"""Find the joint bound: the strength past which members with unbounded outputs fly apart.

    $$H_{ij} = \frac{∂g_i}{∂f_j} = \frac{∂^2 e_i}{∂f_i ∂f_j}$$

    Row i of H comes from the Hessian of member i's loss, and the bound is where H first has a negative eigenvalue.
    Under Liu's rule the eigenvalues are 1 for moving together and 1 − λ for moving apart, so every built-in rule's
    bound is λ = 1. See [Reeve & Brown 2018](https://arxiv.org/abs/1803.00314).

    A `Rule` need not be linear in the strength, nor treat its members alike, and strengths up to a million are tried. A
    value under `stop_gradient` still moves between steps, so for such a rule H comes from finite differences. If a rule
    has one bound near the target and another far from it, `fit` and `sweep` warn by the first, but only if the members
    go on parting at any distance. A rule for class labels, or with more than 256 members, gets no warning.

    Args:
        rule: "liu", "full", "target" or "midpoint", or a `Rule` for real targets.
        n_members: the ensemble's size, M. For a `Rule`, at most 256.
        joint: if False, the 2003 paper's bound, at which one member's own curvature Hᵢᵢ turns negative while the
            others stand still.

    Returns:
        The bound, in the rule's own strength. It is infinite where there is none, as for one member.

    Raises:
        ValueError: if a `Rule` has one bound near the target and another far from it. The message gives both.

    Examples:
        >>> stable_upper("liu", 10), stable_upper("full", 5), stable_upper("liu", 5, joint=False)
        (1.0, 0.625, 1.25)
        >>> def away_from_the_first(f, d, strength):
        ...     return (f - d[None]) ** 2 / 2 - strength * (f - f[:1]) ** 2
        >>> stable_upper(Rule(away_from_the_first), 4)
        0.5
    """
    check_rule(rule)
    check_count("n_members", n_members, most=MOST_MEMBERS if isinstance(rule, Rule) else MAX_MEMBERS)
    if n_members == 1:
        return math.inf
    return rule_upper(rule, n_members, joint) if isinstance(rule, Rule) else _built_in_upper(rule, n_members, joint)


def bound_if_passed(rule: str | Rule, n_members: int, strength: float) -> float:
    """The joint bound if `strength` is past it, and otherwise infinity, so that most fits need not find the bound."""
    if isinstance(rule, Rule):
        return near_bound_if_passed(rule, n_members, strength)
    is_past = strength * linear_form(rule, n_members)[0] > 1
    return stable_upper(rule, min(n_members, MAX_MEMBERS)) if is_past else math.inf
