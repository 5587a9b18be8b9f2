"""Everything about a training run but its data, key and strength."""

import warnings
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import jax
import numpy as np
import optax

from ncjax.members.mlp import MLP
from ncjax.members.protocol import Member
from ncjax.theory.bounds import stable_upper
from ncjax.theory.losses import CROSS_ENTROPY, POISSON, Loss, resolve_loss
from ncjax.theory.rules import Rule, rule_gradient, strength_symbol

_DEFAULT_MEMBER = MLP()
_DEFAULT_OPTIMIZER = optax.adam(1e-2)


def check_count(name: str, value: Any, least: int = 1) -> None:
    if isinstance(value, bool) or not isinstance(value, Integral) or value < least:
        raise ValueError(f"{name} must be a whole number of at least {least}; got {value!r}")


@jax.tree_util.register_static
@dataclass(frozen=True, kw_only=True)
class Recipe:
    """How to train an ensemble. Reuse one recipe, or its optimiser: a new optax object compiles anew.

    Attributes:
        member: an `MLP`, the result of `from_flax`, or your own `Member`.
        n_members: the ensemble's size, M.
        rule: "liu" (strength λ), "full", "target" or "midpoint" (strength γ), or a `Rule`.
        loss: "squared", "cross_entropy", "poisson" or a `Loss`.
        optimizer: an optax optimiser that needs only gradients and parameters. Each member has its own.
        epochs: the most passes over the training rows.
        batch_size: rows an update; 1 is per-pattern and None is full batch.
        patience: stop after this many epochs without a better validation loss, and return the best weights.
        n_outputs: outputs a member. It is read from `y`, except from class labels under `jit`.
        shuffle: whether each epoch takes the rows in a new order.
    """

    member: Member = _DEFAULT_MEMBER
    n_members: int = 8
    rule: str | Rule = "liu"
    loss: str | Loss = "squared"
    optimizer: optax.GradientTransformation = _DEFAULT_OPTIMIZER
    epochs: int = 100
    batch_size: int | None = 32
    patience: int | None = None
    n_outputs: int | None = None
    shuffle: bool = True

    def __post_init__(self) -> None:
        if any(base.__module__.startswith("flax.") for base in type(self.member).__mro__):
            raise TypeError(f"wrap the flax network in from_flax: member=from_flax({type(self.member).__name__}(...))")
        if not isinstance(self.member, Member):
            raise TypeError(f"member must be an MLP, from_flax(...) or a Member; got {self.member!r}")
        if not isinstance(self.optimizer, optax.GradientTransformation | optax.MultiSteps):
            raise TypeError(f"optimizer must be an optax optimiser, such as optax.sgd(0.1); got {self.optimizer!r}")
        check_count("n_members", self.n_members)
        check_count("epochs", self.epochs)
        for name in ("batch_size", "patience", "n_outputs"):
            if getattr(self, name) is not None:
                check_count(name, getattr(self, name))
        loss = resolve_loss(self.loss)
        rule_gradient(self.rule, loss)
        if has_bounded_outputs(self.member) and loss in (CROSS_ENTROPY, POISSON):
            raise ValueError(f"loss={self.loss!r} takes logits or log-rates, so the MLP needs output='linear'")


def has_bounded_outputs(member: Member) -> bool:
    return isinstance(member, MLP) and member.output != "linear"


def past_joint_bound(recipe: Recipe, strength: float) -> str | None:
    """What to tell a user whose strength drives unbounded outputs apart; None if it does not."""
    # Every rule's bound is at least ½, so most calls never compute it.
    if isinstance(recipe.rule, Rule) or has_bounded_outputs(recipe.member) or strength <= 0.5:
        return None
    bound, symbol = stable_upper(recipe.rule, recipe.n_members), strength_symbol(recipe.rule)
    if np.float32(strength) <= np.float32(bound):
        return None
    return (
        f"{symbol} = {strength:g} is past the joint bound of {bound:g} for rule={recipe.rule!r} with "
        f"{recipe.n_members} members, where members with unbounded outputs fly apart"
    )


def warn_past_joint_bound(recipe: Recipe, strength: float) -> None:
    if message := past_joint_bound(recipe, strength):
        warnings.warn(f"{message}. Lower it, or bound the outputs with a sigmoid.", stacklevel=3)
