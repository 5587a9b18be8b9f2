"""Small networks, trained together by AdamW."""

import math
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from ncjax.data.splits import NO_ROWS, Split
from ncjax.networks.tabular import TabularMLP
from ncjax.runtime.progress import Report
from ncjax.runtime.sizes import ceil_div
from ncjax.sweeps.runs import train_runs
from ncjax.training.inputs import check_rows
from ncjax.training.model import Model
from ncjax.training.recipe import Recipe
from ncjax.training.stated import adamw

if TYPE_CHECKING:
    from ncjax.estimators.trainer import Trainer

STEPS = 1000  # on a small table
SMALL_TABLE = 3200  # training rows
LEAST_RAMPS, MOST_RAMPS = 4, 1500  # for a number, and over all numbers: a step's time grows with them


def _growth(n_rows: int) -> float:
    """The factor by which steps and batches each grow on a large table, so work grows more slowly than rows."""
    return max(1, n_rows / SMALL_TABLE) ** 0.37


def default_steps(n_rows: int) -> int:
    return round(STEPS * _growth(n_rows))


def is_tabular(member: Any) -> bool:
    return member is None or isinstance(member, TabularMLP)


@dataclass(frozen=True)
class Triangle:
    """A learning rate that rises to its peak in the first twentieth of the steps, and falls to a hundredth of it."""

    peak: float
    steps: int

    takes_numpy = True  # so the native engine need not compile it

    def __call__(self, step: Any) -> Any:
        xp = np if isinstance(step, np.ndarray) else jax.numpy
        return self.peak * xp.interp(step, np.array([0, self.steps / 20, self.steps]), np.array([0, 1, 0.01]))


@dataclass(frozen=True)
class Networks:
    """One way to train networks. No run stops early, so the held-out rows choose nothing before they are scored."""

    kind = "networks"

    strength: float
    length: float  # its share of the longest setting's steps
    batch_size: int  # on a small table
    rate: float  # a factor of the estimator's `learning_rate`
    weight_decay: float
    # The rest are for a TabularMLP.
    activation: str
    ramps: int
    ramp_scale: float
    penalty: float  # times 1/rows, as a prior's weight is
    gate_penalty: float  # times 1/√rows, as the noise in a gate's gradient is
    dropout: float = 0.0

    def steps_for(self, longest: int, n_rows: int) -> int:
        """A short setting is there not to overfit, so on a tiny table it is shorter still."""
        return longest if self.length == 1 else min(math.ceil(longest * self.length), max(n_rows, longest // 20))

    def batches_and_epochs(self, steps: int, n_rows: int) -> tuple[int, int]:
        """The batches an epoch and the whole epochs that come to about `steps`."""
        n_batches = ceil_div(n_rows, round(self.batch_size * _growth(n_rows)))
        return n_batches, max(1, round(steps / n_batches))

    def _member(self, trainer: "Trainer", n_rows: int) -> Any:
        """The user's member, with this setting's choices for what a `TabularMLP` has at its defaults."""
        if not is_tabular(member := trainer.member):
            return member
        ours = {
            "ramp_scale": self.ramp_scale,
            "penalty": self.penalty / n_rows,
            "gate_penalty": self.gate_penalty / math.sqrt(n_rows),
            "dropout": self.dropout,
        }
        member = TabularMLP(activation=self.activation) if member is None else member
        chosen = {name: own for name, own in ours.items() if getattr(member, name) == getattr(TabularMLP, name)}
        categories = trainer.encoder.categories()
        ramps = min(self.ramps, max(LEAST_RAMPS, MOST_RAMPS // max(1, trainer.x.shape[1] - len(categories))))
        return replace(member, **chosen).for_rows(trainer.x, categories=categories, ramps=ramps)

    def fit(
        self, trainer: "Trainer", steps: int, training: list[np.ndarray], name: str, report: Report
    ) -> list[Model] | None:
        n_rows, targets = max(map(len, training)), trainer.targets
        n_batches, epochs = self.batches_and_epochs(steps, n_rows)
        schedule = Triangle(trainer.learning_rate * self.rate, epochs * n_batches)
        recipe = Recipe(
            member=self._member(trainer, n_rows),
            n_members=trainer.n_members,
            loss=targets.objective.loss,
            combiner=targets.objective.combiner,
            n_outputs=targets.n_outputs,
            optimizer=adamw(schedule, b2=0.95, weight_decay=self.weight_decay),
            epochs=epochs,
            batch_size=ceil_div(n_rows, n_batches),
        )
        key, rows = (
            np.array([0, trainer.seed], np.uint32),
            check_rows(recipe, trainer.x, targets.scaled(), trainer.weight),
        )
        splits, folder = [Split(own, NO_ROWS, NO_ROWS) for own in training], trainer.folder and trainer.folder / name
        runs = train_runs(key, recipe, rows, splits, [self.strength], checkpoint=folder, report=report)
        return None if runs.scores["diverged"].any() else list(runs.models.flat)
