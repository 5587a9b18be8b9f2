"""Everything about a training run but its data, key and strength."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from numbers import Real
from typing import Any

import jax
import numpy as np
import optax
from jax import Array
from jax.typing import ArrayLike

from ncjax.networks.mlp import MLP
from ncjax.networks.protocol import ON_KERNEL, Inputs, Member, Network, check_protocol, output_range
from ncjax.runtime.messages import warn
from ncjax.runtime.sizes import check_count
from ncjax.theory.arrays import is_traced
from ncjax.theory.bounds import bound_if_passed
from ncjax.theory.combiners import Combiner
from ncjax.theory.losses import Loss, differentiable, resolve_loss
from ncjax.theory.named_rules import require_own_rows, rule_gradient, rule_name, strength_symbol
from ncjax.theory.rules import Rule
from ncjax.theory.targets import UNBOUNDED, check_reach
from ncjax.theory.unlabelled import require_predictions
from ncjax.training.ensemble import Ensemble, network_of
from ncjax.training.optimizers import Optimizer, adamw, is_list
from ncjax.training.resample import Resample, check_resample

DIVERGENCE_FACTOR = 1000  # loose enough for λ = 1, where members are rightly poor
_DEFAULT_MEMBER = MLP()
_DEFAULT_OPTIMIZER = adamw(1e-2, weight_decay=0)


class _Unstated(int):
    """A number of members that the user has not chosen, so that a list of members or of optimisers may set it."""


_DEFAULT_SIZE = _Unstated(8)


@jax.tree_util.register_static
@dataclass(frozen=True, kw_only=True)
class Recipe:
    """How to train an ensemble: everything about a run but its data, its key and its strength.

    Reuse one recipe, or at least its optimiser, since a new optax object compiles anew. `dataclasses.replace` gives
    a changed copy.

    Attributes:
        member: an `MLP`, the result of `from_flax` or `from_equinox`, or your own `Member`, of which the ensemble has
            copies; or a list of different ones.
        n_members: the ensemble's size, M. A list of members, or of optimisers, sets it.
        rule: "liu" (strength λ), "full", "target" or "midpoint" (strength γ), or a `Rule`.
        loss: "squared", "absolute", "cross_entropy", "brier", "logistic", "exponential", "poisson", "gaussian" or a
            `Loss`.
        optimizer: an optax optimiser that needs only gradients and parameters, of which each member has a copy; or
            a list with one for each member. The native engine needs one `sgd` or `adamw`. The default is Adam at a
            rate of 0.01.
        epochs: the most passes over the training rows.
        batch_size: rows an update; 1 is per-pattern and None is full batch.
        patience: stop after this many epochs without a better validation loss.
        n_outputs: outputs a member. It is read from `y`, except from class labels under `jit`.
        shuffle: whether each epoch takes the rows in a new order.
        network: in place of `member`, a whole ensemble whose members may share weights: `Shared`, `BatchEnsemble`,
            `from_flax(..., members_axis=)` or your own `Network`.
        combiner: "centroid", "probabilities", "median" or a `Combiner`, as in `combine`. The gradient, early
            stopping, the scores and `predict` all use it.
        keep_best: whether to return the weights with the least validation loss, and not the last. By default
            that is so with `patience`.
        strength_schedule: maps the count of steps so far to a factor of the strength, as an optax schedule does.
        augment: `(key, x) ->` a changed copy of a training batch. Rows that are scored or predicted never get it.
        divergence_factor: a run has diverged once its members' loss is this many times its first value. None lets
            it grow while it is finite, so that members who collude can be studied.
        resample: gives each member its own sample of the rows, drawn once from the run's key, under Liu's rule.
            "bootstrap" gives it a Poisson number of copies of each row, with mean 1; at strength 0 that is bagging.
            A fraction keeps each row with that chance.
        disagreement: μ, for `fit(unlabelled=)`. The loss is lowered by μ times the variance of the members'
            predictions on those rows, so above 0 they differ there, up to a variance of 1, and below 0 they agree.
        prior: β, in fᵢ = gᵢ + β·pᵢ. Each member gᵢ gets a frozen copy pᵢ with weights of its own, drawn from the run's
            key, so members differ where there are no rows (Osband et al. 2018). An `MLP` adds it before its `output`.

    Examples:
        The 2003 paper trains two members on one row at a time.

        >>> import ncjax
        >>> member = ncjax.MLP((5,), "sigmoid", output="sigmoid", init_range=0.5)
        >>> recipe = ncjax.Recipe(member=member, n_members=2, rule="full", optimizer=ncjax.sgd(0.1), batch_size=1)
    """

    # Checkpoints and the kernel read this one list. A new field's default must be None, as an old checkpoint has that.
    member: Member | Sequence[Member] = field(default=_DEFAULT_MEMBER, metadata=ON_KERNEL)
    n_members: int = field(default=_DEFAULT_SIZE, metadata=ON_KERNEL)
    rule: str | Rule = field(default="liu", metadata=ON_KERNEL)
    loss: str | Loss = field(default="squared", metadata=ON_KERNEL)
    optimizer: Optimizer | Sequence[Optimizer] = field(default=_DEFAULT_OPTIMIZER, metadata=ON_KERNEL)
    epochs: int = field(default=100, metadata=ON_KERNEL)
    batch_size: int | None = field(default=32, metadata=ON_KERNEL)
    patience: int | None = field(default=None, metadata=ON_KERNEL)
    n_outputs: int | None = field(default=None, metadata=ON_KERNEL)
    shuffle: bool = field(default=True, metadata=ON_KERNEL)
    network: Network | None = None
    combiner: str | Combiner = field(default="centroid", metadata=ON_KERNEL)
    keep_best: bool | None = field(default=None, metadata=ON_KERNEL)
    strength_schedule: Callable[[Array], ArrayLike] | None = field(default=None, metadata=ON_KERNEL)
    augment: Callable[[Array, Inputs], Inputs] | None = None
    divergence_factor: float | None = field(default=DIVERGENCE_FACTOR, metadata=ON_KERNEL)
    resample: Resample = field(default=None, metadata=ON_KERNEL)
    disagreement: float | None = None
    prior: float | None = field(default=None, metadata=ON_KERNEL)

    def _hold_list(self, name: str) -> None:
        """Keep the list in this field as a tuple, which can be hashed, and let it set the number of members."""
        entries = tuple(getattr(self, name))
        if not entries:
            raise ValueError(f"the list of {name}s is empty")
        object.__setattr__(self, name, entries)
        is_set_by_members = name != "member" and type(self.member) is tuple
        if isinstance(self.n_members, _Unstated) and not is_set_by_members:
            object.__setattr__(self, "n_members", _Unstated(len(entries)))
        if self.n_members != len(entries):
            raise ValueError(f"the list has {len(entries)} {name}s, but n_members={self.n_members}: they must agree")

    def _check_network(self) -> None:
        if self.network is not None:
            if self.member != _DEFAULT_MEMBER:
                raise ValueError("give a member, of which the ensemble has copies, or a whole network, but not both")
            check_protocol("network", self.network, is_network=True)
        elif type(self.member) in (list, tuple):
            members: Any = self.member
            for member in members:
                check_protocol("member", member, is_network=False)
                check_reach(resolve_loss(self.loss), output_range(member))
            self._hold_list("member")
        else:
            check_protocol("member", self.member, is_network=False)

    def _check_optimizer(self) -> None:
        for optimizer in self.optimizer if is_list(self.optimizer) else [self.optimizer]:
            if not isinstance(optimizer, optax.GradientTransformation | optax.MultiSteps):
                raise TypeError(f"optimizer must be an optax optimiser, such as optax.sgd(0.1); got {optimizer!r}")
        if is_list(self.optimizer):
            self._hold_list("optimizer")

    def _check_prior(self) -> None:
        beta = self.prior
        if beta is not None:
            if isinstance(beta, bool) or not (isinstance(beta, Real) and 0 <= beta < np.inf):
                raise ValueError(f"prior must be a plain, finite number of at least 0, or None; got {beta!r}")
            object.__setattr__(self, "prior", float(beta))

    def _check_disagreement(self) -> None:
        mu = self.disagreement
        if mu is not None:
            if isinstance(mu, bool) or not (isinstance(mu, Real) and np.isfinite(mu)):
                raise ValueError(f"disagreement must be a finite number, or None; got {mu!r}")
            require_predictions(resolve_loss(self.loss))
            object.__setattr__(self, "disagreement", float(mu))

    def __post_init__(self) -> None:
        self._check_network()
        for name in ("strength_schedule", "augment"):
            if getattr(self, name) is not None and not callable(getattr(self, name)):
                raise TypeError(f"{name} must be a function; got {getattr(self, name)!r}")
        factor = self.divergence_factor
        if factor is not None and not (isinstance(factor, Real) and factor > 1):
            raise ValueError(f"divergence_factor must be a number above 1, or None; got {factor!r}")
        self._check_optimizer()
        self._check_prior()
        check_count("n_members", self.n_members)
        check_count("epochs", self.epochs)
        for name in ("batch_size", "patience", "n_outputs"):
            if getattr(self, name) is not None:
                check_count(name, getattr(self, name))
        loss, combiner = differentiable(self.loss, self.combiner)
        rule_gradient(self.rule, loss, combiner)
        object.__setattr__(self, "resample", check_resample(self.resample))
        if self.resample is not None:
            require_own_rows("resample", self.rule, combiner)
        self._check_disagreement()
        check_reach(loss, output_range(network_of(self)))


def check_recipe(recipe: Any) -> Recipe:
    """Refuse anything but one `Recipe`."""
    if not isinstance(recipe, Recipe):
        raise TypeError(f"recipe must be one Recipe, and sweep varies it by grid=; got {type(recipe).__name__}")
    return recipe


def require_its_prior(recipe: Recipe, ensemble: Ensemble) -> None:
    """Refuse to train an ensemble on by a recipe with another prior. Its members have learnt to cancel their own."""
    scales = np.zeros(1) if ensemble.prior is None else ensemble.prior.scale
    is_same = bool(recipe.prior) if is_traced(scales) else np.allclose(scales, recipe.prior or 0, atol=0)
    if not is_same:
        had = "a prior" if is_traced(scales) else f"prior={', '.join(f'{scale:g}' for scale in np.unique(scales))}"
        raise ValueError(f"these members have {had}, and keep it as they train on; the recipe has prior={recipe.prior}")


def needs_validation(recipe: Recipe) -> bool:
    """Whether the recipe stops, or chooses its epoch, on validation rows."""
    return recipe.patience is not None or bool(recipe.keep_best)


def batch_rows(recipe: Recipe, n_rows: int) -> int:
    """The size of a whole batch, in a set of `n_rows`."""
    return min(recipe.batch_size or n_rows, n_rows)


def has_bounded_outputs(recipe: Recipe) -> bool:
    """Whether the members end in a sigmoid or a tanh, which holds them together past the joint bound."""
    return output_range(network_of(recipe)) != UNBOUNDED


def past_joint_bound(recipe: Recipe, strength: float) -> str | None:
    """What to tell a user whose strength drives unbounded outputs apart; None if it does not."""
    if has_bounded_outputs(recipe):
        return None
    bound = bound_if_passed(recipe.rule, recipe.n_members, strength)
    if np.float32(strength) <= np.float32(bound):
        return None
    return (
        f"{strength_symbol(recipe.rule)} = {strength:g} is past the joint bound of {bound:g} for "
        f"rule={rule_name(recipe.rule)!r} with {recipe.n_members} members, where unbounded outputs fly apart"
    )


def warn_past_joint_bound(recipe: Recipe, strength: float) -> None:
    """Warn, at the user's call, if this strength drives the members apart."""
    message = past_joint_bound(recipe, strength)
    if message:
        warn(f"{message}. Lower it, or bound the outputs with a sigmoid.")
