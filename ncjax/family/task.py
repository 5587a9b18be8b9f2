"""What every method starts from: checked data, and the library's own trainer."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np
from jax import Array

from ncjax.members.masked import Masked
from ncjax.theory.arrays import each_member
from ncjax.theory.losses import SQUARED, resolve_loss
from ncjax.training.engines import Engine
from ncjax.training.fit import Fitting, check_memory, raise_if_diverged
from ncjax.training.folds import class_labels, hold_out
from ncjax.training.host import progress_bar
from ncjax.training.inputs import Rows, check_rows, host_seed, root_key, take_rows, with_outputs, with_unit_mean_weight
from ncjax.training.loop import Block, Fold, padded_fold
from ncjax.training.model import Ensemble, Model, count_members, member_outputs
from ncjax.training.recipe import Recipe
from ncjax.training.step import State, initial_state
from ncjax.training.train import start_block

_start = jax.jit(start_block, static_argnums=0)


@dataclass(frozen=True)
class Task:
    name: str
    key: Array
    recipe: Recipe
    rows: Rows
    rng: np.random.Generator
    progress: bool

    @classmethod
    def of(cls, name: str, key: Array, recipe: Recipe, x: Any, y: Any, progress: bool) -> "Task":
        if recipe.patience is not None:
            raise ValueError(f"{name} trains for recipe.epochs: give a recipe without patience")
        key, rows = root_key(key), check_rows(recipe, x, y)
        task = cls(name, key, with_outputs(recipe, rows.y), rows, host_seed(key), progress)
        check_memory(Engine(), task.recipe, task.fold())
        return task

    def with_recipe(self, **changes: Any) -> "Task":
        return replace(self, recipe=replace(self.recipe, **changes))

    def require_squared_loss(self) -> None:
        if resolve_loss(self.recipe.loss) != SQUARED:
            raise ValueError(f"{self.name} exists only for squared loss; the recipe has loss={self.recipe.loss!r}")

    def split(self, held_out: float) -> tuple[Rows, Rows]:
        if not 0 < held_out < 1:
            raise ValueError(f"held_out must be a fraction between 0 and 1; got {held_out!r}")
        parts = hold_out(np.arange(len(self.rows.x)), held_out, class_labels(self.recipe, self.rows.y), self.rng)
        return take_rows(self.rows, parts[0]), take_rows(self.rows, parts[1])

    def fresh(self) -> State:
        """The members that `fit` would start from."""
        return initial_state(self.key, self.recipe, self.rows.x[:1], self.rows.y[:1])

    def fresh_masked(self, key: Any = None, **masks: Any) -> State:
        recipe = replace(self.recipe, member=Masked(self.recipe.member))
        state = initial_state(self.key if key is None else key, recipe, self.rows.x[:1], self.rows.y[:1])
        return replace(state, member_state=state.member_state | masks)

    def fold(self, rows: Rows | None = None, capacity: int | None = None) -> Fold:
        """Padded to one capacity, so that a method that trains many times compiles once."""
        rows = with_unit_mean_weight(self.rows if rows is None else rows)
        return padded_fold(rows, None, self.key, (capacity or len(self.rows.x),))

    def start(self, state: State, fold: Fold, strength: float = 0.0) -> Block:
        return _start(Engine(), self.recipe, state, fold, strength)

    def train(
        self, state: State, fold: Fold, strength: float = 0.0, report: Callable[[float], None] | None = None
    ) -> Model:
        """`fit`, from the given state. A method that trains many times passes its own `report`."""
        recipe = replace(self.recipe, n_members=count_members(state))
        with progress_bar(self.name, self.progress and report is None) as own:
            model = Fitting(Engine(), recipe, fold).run(self.start(state, fold, strength), None, report or own)
        raise_if_diverged(model, recipe, strength)
        return model


def member_losses(model: Ensemble, rows: Rows) -> np.ndarray:
    """Each member's mean loss on `rows`."""
    losses = each_member(model.loss.value, member_outputs(model, rows.x), rows.y)
    return np.asarray(losses).reshape(len(losses), -1).mean(1)


def take_members(ensemble: Any, index: Any) -> Any:
    """The members at `index` of a `State` or a `Model`."""
    names = ("params", "member_state", "optimizer_state") if isinstance(ensemble, State) else ("params", "member_state")
    parts = {name: jax.tree.map(lambda leaf: np.asarray(leaf)[index], getattr(ensemble, name)) for name in names}
    return replace(ensemble, **parts)


def join_members(*models: Model) -> Model:
    params, state = jax.tree.map(
        lambda *leaves: np.concatenate(leaves), *[(model.params, model.member_state) for model in models]
    )
    return replace(models[0], params=params, member_state=state, history=None)


def part_of(report: Callable[[float], None], i: int, n: int) -> Callable[[float], None]:
    """Progress within the `i`th of `n` trainings."""
    return lambda fraction: report((i + fraction) / n)
