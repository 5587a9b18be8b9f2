"""The built-in rules by name: where each applies, and what training needs from it."""

import functools
from typing import Any

import jax.numpy as jnp
from jax import Array

from ncjax.theory.combiners import MEAN, Combiner
from ncjax.theory.losses import SQUARED, Loss
from ncjax.theory.own_rows import require_weights
from ncjax.theory.rules import (
    MemberFunction,
    Rule,
    full_gradient,
    full_loss,
    liu_gradient,
    liu_loss,
    midpoint_gradient,
    midpoint_loss,
    own_gradients,
    target_gradient,
    target_loss,
)

RULES = {
    "liu": Rule(liu_loss, liu_gradient),
    "full": Rule(full_loss, full_gradient),
    "target": Rule(target_loss, target_gradient),
    "midpoint": Rule(midpoint_loss, midpoint_gradient),
}


def check_rule(rule: Any) -> None:
    """Refuse anything but a `Rule` or the name of a built-in one."""
    if not isinstance(rule, Rule) and not (isinstance(rule, str) and rule in RULES):
        raise ValueError(f"rule must be one of {list(RULES)}, or your own function as Rule(function); got {rule!r}")


def is_the_papers_ensemble(loss: Loss, combiner: Combiner) -> bool:
    """Whether this is squared loss with the mean, for which alone all four rules exist."""
    return (loss, combiner) == (SQUARED, MEAN)


def require_the_papers_ensemble(what: str, loss: Loss, combiner: Combiner, remedy: str = "") -> None:
    """Refuse `what` under any loss but squared loss, or any combiner but the mean."""
    if not is_the_papers_ensemble(loss, combiner):
        raise ValueError(f"{what} exists only for squared loss with the mean as the combiner{remedy}")


def rule_gradient(rule: str | Rule, loss: Loss, combiner: Combiner) -> MemberFunction:
    """The function that training descends."""
    check_rule(rule)
    if rule == "liu":
        return functools.partial(liu_gradient, loss=loss, combiner=combiner)
    if not isinstance(rule, Rule):
        require_the_papers_ensemble(f"rule={rule!r}", loss, combiner, "; use rule='liu' with any other")
        rule = RULES[rule]
    return functools.partial(gradient_of, rule)


def require_own_rows(what: str, rule: str | Rule, combiner: Combiner) -> None:
    """Refuse `what`, which gives members rows of their own, under a rule or a combiner that cannot weigh them."""
    if rule != "liu":
        raise ValueError(
            f"{what} needs rule='liu', which alone says what the ensemble is at a row that only some members have; "
            f"got rule={rule_name(rule)!r}"
        )
    require_weights(combiner)


def gradient_of(rule: Rule, f: Array, d: Array, strength: Array) -> Array:
    """A rule's gradient: the one derived by hand if it has one, and otherwise by autodiff."""
    if rule.gradient is None:
        return own_gradients(rule.loss, f, d, strength)
    gradient = rule.gradient(f, d, strength)
    if jnp.shape(gradient) != f.shape:
        raise ValueError(f"a Rule's gradient must have the shape of f, {f.shape}; got {jnp.shape(gradient)}")
    return gradient


def linear_form(rule: str, n_members: int) -> tuple[float, float, float]:
    """A built-in rule's coefficients a, b and c: at strength s its gradient is (1 − as)(fᵢ−d) + bs(f̄−d) + cs(d−½)."""
    in_liu = 2 * (n_members - 1) / n_members
    m = n_members
    return {"liu": (1, 1, 0), "full": (in_liu, in_liu, 0), "target": (1, m, 0), "midpoint": (1, m, m - 1)}[rule]


def rule_name(rule: str | Rule) -> str:
    """What a rule is called in tables and messages. A user's has the name of its loss function."""
    return getattr(rule.loss, "__name__", "rule") if isinstance(rule, Rule) else rule


def strength_symbol(rule: str | Rule) -> str:
    """What this rule calls its strength, for labels and messages."""
    if rule not in RULES:
        return "strength"
    return "λ" if rule == "liu" else "γ"
