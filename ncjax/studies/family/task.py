"""What every method starts from: checked rows, and training by the same path as `fit`."""

from dataclasses import dataclass, replace
from typing import Any, TypeVar, cast

import numpy as np
from jax import Array

from ncjax.engines.driver import OnEpoch, open_driver
from ncjax.engines.predict import member_outputs
from ncjax.engines.sweeps.splits import hold_out
from ncjax.networks.independent import Independent
from ncjax.networks.masked import Masked
from ncjax.networks.protocol import Member, count_members
from ncjax.runtime.keys import Key, host_seed, root_key
from ncjax.runtime.progress import Report, progress_bar
from ncjax.theory.arrays import each_member
from ncjax.theory.losses import Loss, resolve_loss
from ncjax.theory.named_rules import require_the_papers_ensemble
from ncjax.theory.targets import has_sequence_axis
from ncjax.training.checks import (
    check_features_like,
    check_rows,
    refuse_disagreement,
    with_outputs,
)
from ncjax.training.ensemble import Ensemble, State, map_members, network_of
from ncjax.training.model import Model
from ncjax.training.optimizers import is_list
from ncjax.training.recipe import Recipe, check_recipe, needs_validation
from ncjax.training.rows import Rows, TrainingData, padded_data, take_rows, with_unit_mean_weight
from ncjax.training.step import initial_state

T = TypeVar("T")


@dataclass(frozen=True)
class Task:
    """One call of a method: its name, key and recipe, its checked rows, and the generator of its random choices."""

    name: str
    key: Key
    recipe: Recipe
    rows: Rows
    rng: np.random.Generator
    progress: bool

    @classmethod
    def of(cls, name: str, key: Array, recipe: Recipe, x: Any, y: Any, progress: bool) -> "Task":
        """Check the arguments that every method takes."""
        if needs_validation(check_recipe(recipe)):
            raise ValueError(f"{name} trains for recipe.epochs: give a recipe without patience or keep_best")
        if not isinstance(network_of(recipe), Independent) or recipe.combiner != "centroid" or isinstance(x, dict):
            raise ValueError(
                f"{name} trains copies of one member on one array, and combines them itself: "
                "it takes no network, list of members, combiner or pytree"
            )
        if is_list(recipe.optimizer):
            raise ValueError(f"{name} trains copies of one member with one optimiser: it takes no list of them")
        refuse_disagreement(recipe)
        key = root_key(key)
        rows = check_rows(recipe, x, y, as_tree=False)
        if has_sequence_axis(resolve_loss(recipe.loss), rows.y):
            raise ValueError(f"{name} takes no targets with a sequence axis; got y of shape {rows.y.shape}")
        recipe = with_outputs(recipe, rows.y)
        task = cls(name=name, key=key, recipe=recipe, rows=rows, rng=host_seed(key), progress=progress)
        with open_driver(recipe, task.data()) as driver:
            driver.check_memory()  # before any member is made
        return task

    @property
    def loss(self) -> Loss:
        """The recipe's loss."""
        return resolve_loss(self.recipe.loss)

    @property
    def member(self) -> Member:
        """The recipe's one kind of member."""
        return cast(Member, self.recipe.member)

    def with_recipe(self, **changes: Any) -> "Task":
        """The task with these fields of its recipe changed."""
        return replace(self, recipe=replace(self.recipe, **changes))

    def require_squared_loss(self) -> None:
        """Refuse any other loss, for a method that is derived from this one."""
        require_the_papers_ensemble(self.name, self.loss, self.loss.centroid, f"; got loss={self.recipe.loss!r}")

    def refuse_prior(self) -> None:
        """Refuse a prior, for a method that gives the members a shape of its own."""
        if self.recipe.prior:
            raise ValueError(f"{self.name} changes the members' shape, which a prior would not follow: it takes none")

    def check_unlabelled(self, name: str, x: Any) -> Any:
        """Further features with no targets, checked as the training rows were."""
        return check_features_like(self.rows, self.recipe, x, name)

    def split(self, held_out: float) -> tuple[Rows, Rows]:
        """The rows to train on, and a fraction that is held out from them."""
        if not 0 < held_out < 1:
            raise ValueError(f"held_out must be a fraction between 0 and 1; got {held_out!r}")
        parts = hold_out(np.arange(self.rows.capacity), held_out, self.loss.classes(self.rows.y), self.rng)
        return take_rows(self.rows, parts[0]), take_rows(self.rows, parts[1])

    def fresh(self) -> State:
        """The members that `fit` would start from."""
        return initial_state(self.key, self.recipe, self.rows)

    def fresh_masked(self, key: Any = None, **masks: Any) -> State:
        """New `Masked` members, with these masks on their `features` or `units`."""
        self.refuse_prior()
        recipe = replace(self.recipe, member=Masked(self.member))
        state = initial_state(self.key if key is None else key, recipe, self.rows)
        return replace(state, member_state=state.member_state | masks)

    def data(self, rows: Rows | None = None, capacity: int | None = None) -> TrainingData:
        """The rows to train on, padded to one capacity, so that a method that trains many times compiles once."""
        rows = with_unit_mean_weight(self.rows if rows is None else rows)
        return padded_data(rows, self.key, capacity or self.rows.capacity)

    def train(
        self,
        state: State,
        data: TrainingData,
        strength: float = 0.0,
        *,
        report: Report | None = None,
        on_epoch: OnEpoch | None = None,
    ) -> Model:
        """The model that training from `state` gives. A method that trains many times passes its own `report`."""
        recipe = replace(self.recipe, member=state.member, n_members=count_members(state))
        with open_driver(recipe, data) as driver, progress_bar(self.name, self.progress and report is None) as bar:
            return driver.train(strength, report or bar, state=state, on_epoch=on_epoch)


def member_losses(model: Ensemble, rows: Rows) -> np.ndarray:
    """Each member's mean loss on `rows`."""
    losses = each_member(model.loss.value, member_outputs(model, rows.x), rows.y)
    return np.asarray(losses).reshape(len(losses), -1).mean(1)


def take_members(ensemble: T, index: Any) -> T:
    """The members at `index` of a `State` or a `Model`."""
    return map_members(lambda leaf: np.asarray(leaf)[index], ensemble)
