"""What every method starts from: checked data, and the library's own trainer."""

from dataclasses import dataclass, replace
from typing import Any, TypeVar, cast

import jax
import numpy as np
from jax import Array

from ncjax.data.checks import check_column_order, check_features, column_names
from ncjax.data.rows import Rows, TrainingData, padded_data, take_rows, with_unit_mean_weight
from ncjax.data.splits import hold_out
from ncjax.engines.predict import member_outputs
from ncjax.engines.protocol import Work
from ncjax.fitting.driver import SINGLE, check_memory, fit_from
from ncjax.networks.independent import Independent
from ncjax.networks.masked import Masked
from ncjax.networks.protocol import Member, count_members
from ncjax.runtime.keys import host_seed, root_key
from ncjax.runtime.progress import Report, progress_bar
from ncjax.theory.arrays import each_member
from ncjax.theory.losses import Loss, resolve_loss
from ncjax.theory.named_rules import require_the_papers_ensemble
from ncjax.theory.targets import has_sequence_axis
from ncjax.training.inputs import check_rows, with_outputs
from ncjax.training.model import Ensemble, Model, State, map_members, network_of
from ncjax.training.recipe import Recipe, check_recipe, needs_validation
from ncjax.training.step import initial_state
from ncjax.training.unlabelled import refuse_disagreement

T = TypeVar("T")


@dataclass(frozen=True)
class Task:
    """One call of a method: its name, key and recipe, its checked rows, and the generator of its random choices."""

    name: str
    key: Array
    recipe: Recipe
    rows: Rows
    rng: np.random.Generator
    progress: bool

    @classmethod
    def of(cls, name: str, key: Array, recipe: Recipe, x: Any, y: Any, progress: bool) -> "Task":
        if needs_validation(check_recipe(recipe)):
            raise ValueError(f"{name} trains for recipe.epochs: give a recipe without patience or keep_best")
        if not isinstance(network_of(recipe), Independent) or recipe.combiner != "centroid" or isinstance(x, dict):
            raise ValueError(
                f"{name} trains copies of one member on one array, and combines them itself: "
                "it takes no network, list of members, combiner or pytree"
            )
        refuse_disagreement(recipe)
        key, rows = root_key(key), check_rows(recipe, x, y, as_tree=False)
        if has_sequence_axis(resolve_loss(recipe.loss), rows.y):
            raise ValueError(f"{name} takes no targets with a sequence axis; got y of shape {rows.y.shape}")
        task = cls(name, key, with_outputs(recipe, rows.y), rows, host_seed(key), progress)
        check_memory(SINGLE, Work(task.recipe, rows), task.data())
        return task

    @property
    def loss(self) -> Loss:
        return resolve_loss(self.recipe.loss)

    @property
    def member(self) -> Member:
        return cast(Member, self.recipe.member)

    def with_recipe(self, **changes: Any) -> "Task":
        return replace(self, recipe=replace(self.recipe, **changes))

    def require_squared_loss(self) -> None:
        require_the_papers_ensemble(self.name, self.loss, self.loss.centroid, f"; got loss={self.recipe.loss!r}")

    def check_unlabelled(self, name: str, x: Any) -> Any:
        """Further features with no targets, checked as the training rows were."""
        check_column_order(self.rows.columns, column_names(x), name)
        return check_features(network_of(self.recipe), x, name=name)

    def split(self, held_out: float) -> tuple[Rows, Rows]:
        if not 0 < held_out < 1:
            raise ValueError(f"held_out must be a fraction between 0 and 1; got {held_out!r}")
        parts = hold_out(np.arange(self.rows.capacity), held_out, self.loss.classes(self.rows.y), self.rng)
        return take_rows(self.rows, parts[0]), take_rows(self.rows, parts[1])

    def fresh(self) -> State:
        """The members that `fit` would start from."""
        return initial_state(self.key, self.recipe, self.rows)

    def fresh_masked(self, key: Any = None, **masks: Any) -> State:
        recipe = replace(self.recipe, member=Masked(self.member))
        state = initial_state(self.key if key is None else key, recipe, self.rows)
        return replace(state, member_state=state.member_state | masks)

    def data(self, rows: Rows | None = None, capacity: int | None = None) -> TrainingData:
        """The rows to train on, padded to one capacity, so that a method that trains many times compiles once."""
        rows = with_unit_mean_weight(self.rows if rows is None else rows)
        return padded_data(rows, None, self.key, (capacity or self.rows.capacity,))

    def train(
        self, state: State, data: TrainingData, strength: float = 0.0, report: Report | None = None, **options: Any
    ) -> Model:
        """The model that training from `state` gives. A method that trains many times passes its own `report`."""
        recipe = replace(self.recipe, n_members=count_members(state))
        with progress_bar(self.name, self.progress and report is None) as own:
            return fit_from(recipe, state, data, strength, report=report or own, **options)


def member_losses(model: Ensemble, rows: Rows) -> np.ndarray:
    """Each member's mean loss on `rows`."""
    losses = each_member(model.loss.value, member_outputs(model, rows.x), rows.y)
    return np.asarray(losses).reshape(len(losses), -1).mean(1)


def take_members(ensemble: T, index: Any) -> T:
    """The members at `index` of a `State` or a `Model`."""
    return map_members(lambda leaf: np.asarray(leaf)[index], ensemble)


def join_members(*models: Model) -> Model:
    params, state = jax.tree.map(
        lambda *leaves: np.concatenate(leaves), *[(model.params, model.member_state) for model in models]
    )
    return replace(models[0], params=params, member_state=state, history=None)
