"""Small networks, trained together by AdamW."""

import math
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import jax
import numpy as np

from ncjax.engines.driver import DivergenceError
from ncjax.engines.sweeps.runs import train_runs
from ncjax.engines.sweeps.splits import NO_ROWS, Split
from ncjax.networks.tabular import TabularMLP
from ncjax.runtime.progress import Report
from ncjax.runtime.sizes import ceil_div
from ncjax.tabular.estimators.kinds.setting import EncodedTable, Setting, TableSize
from ncjax.training.checks import check_rows
from ncjax.training.model import Model
from ncjax.training.optimizers import adamw
from ncjax.training.recipe import Recipe

STEPS = 1000  # on a small table
SMALL_TABLE = 3200  # training rows
SHORT = 0.5  # the length below which a setting is there not to overfit
FEW_ROWS = 2000
FEW_ROWS_LENGTH = 0.7  # the most on a table with fewer rows, which is soon learnt
MANY_CATEGORIES = 16  # for each row of a batch. A step moves the weights of them all, which is then most of its time
MOST_STRIDE = 3  # the greatest factor by which many categories make batches larger and steps fewer
NOISY_LENGTH = 0.3  # the most for a setting with dropout, where there are many categories
LEAST_RAMPS = 4  # for a number
MOST_RAMPS = 1500  # over all numbers, as a step's time grows with them


def _growth(n_rows: int) -> float:
    """The factor by which steps and batches each grow on a large table, so work grows more slowly than rows."""
    return max(1, n_rows / SMALL_TABLE) ** 0.37


def default_steps(n_rows: int) -> int:
    """The steps of the longest setting, on so many training rows."""
    return round(STEPS * _growth(n_rows))


def is_tabular(member: Any) -> bool:
    """Whether an estimator with this `member` trains `TabularMLP`s."""
    return member is None or isinstance(member, TabularMLP)


@dataclass(frozen=True)
class Triangle:
    """A learning rate that rises to its peak in the first twentieth of the steps, and falls to a hundredth of it."""

    peak: float
    steps: int

    takes_numpy = True  # so the native engine need not compile it

    def __call__(self, step: Any) -> Any:
        """The rate at these steps."""
        xp = np if isinstance(step, np.ndarray) else jax.numpy
        return self.peak * xp.interp(step, np.array([0, self.steps / 20, self.steps]), np.array([0, 1, 0.01]))


@dataclass(frozen=True, kw_only=True)
class Networks(Setting):
    """One way to train networks. No run stops early, so the held-out rows choose nothing before they are scored."""

    kind = "networks"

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

    def for_table(self, size: TableSize) -> Self | None:
        """Only a small table gets a short setting. Copies of a row weaken no penalty. The user's `steps` stand."""
        if self.length < SHORT and size.n_rows / size.repeats > SMALL_TABLE:
            return None
        setting = replace(
            self, penalty=self.penalty * size.repeats, gate_penalty=self.gate_penalty * math.sqrt(size.repeats)
        )
        if size.has_steps:
            return setting
        if size.n_rows < FEW_ROWS:
            setting = replace(setting, length=min(self.length, FEW_ROWS_LENGTH))
        return setting.for_categories(size.n_categories, size.n_rows)

    def for_categories(self, n_categories: int, n_rows: int) -> Self:
        """With many categories: the same epochs in fewer steps, whose batches and rate are larger by as much.

        A setting with dropout also gets fewer epochs. The other settings do not: they serve the targets with little
        noise, whose error would rise by a third.
        """
        growth = _growth(n_rows)
        if n_categories <= MANY_CATEGORIES * self.batch_size * growth:
            return self
        stride = min(growth, MOST_STRIDE)  # so a large table still gets a small one's steps
        length = min(self.length, NOISY_LENGTH) if self.dropout else self.length
        return replace(
            self, length=length / stride, batch_size=round(self.batch_size * stride), rate=self.rate * stride
        )

    def steps_for(self, longest: int, n_rows: int) -> int:
        """Its share of the longest setting's steps. On a tiny table, a short setting is shorter still."""
        steps = math.ceil(longest * self.length)
        return min(steps, max(n_rows, longest // 20)) if self.length < SHORT else steps

    def batches_and_epochs(self, steps: int, n_rows: int) -> tuple[int, int]:
        """The batches an epoch and the whole epochs that come to about `steps`."""
        n_batches = ceil_div(n_rows, round(self.batch_size * _growth(n_rows)))
        return n_batches, max(1, round(steps / n_batches))

    def _member(self, table: EncodedTable, n_rows: int) -> Any:
        """The user's member, with this setting's choices for what a `TabularMLP` has at its defaults."""
        if not is_tabular(table.member):
            return table.member
        member = table.member or TabularMLP(activation=self.activation)
        choices = {
            "ramp_scale": self.ramp_scale,
            "penalty": self.penalty / n_rows,
            "gate_penalty": self.gate_penalty / math.sqrt(n_rows),
            "dropout": self.dropout,
        }
        left_to_us = {
            name: value for name, value in choices.items() if getattr(member, name) == getattr(TabularMLP, name)
        }
        categories = table.encoder.categories()
        n_numbers = max(1, table.x.shape[1] - len(categories))
        ramps = min(self.ramps, max(LEAST_RAMPS, MOST_RAMPS // n_numbers))
        return replace(member, **left_to_us).for_rows(table.x, categories=categories, ramps=ramps)

    def _recipe(self, table: EncodedTable, steps: int, n_rows: int) -> Recipe:
        n_batches, epochs = self.batches_and_epochs(steps, n_rows)
        schedule = Triangle(peak=table.learning_rate * self.rate, steps=epochs * n_batches)
        return Recipe(
            member=self._member(table, n_rows),
            n_members=table.n_members,
            loss=table.targets.objective.loss,
            combiner=table.targets.objective.combiner,
            n_outputs=table.targets.n_outputs,
            optimizer=adamw(schedule, b2=0.95, weight_decay=self.weight_decay),
            epochs=epochs,
            batch_size=ceil_div(n_rows, n_batches),
        )

    def fit(
        self, table: EncodedTable, steps: int, row_sets: list[np.ndarray], report: Report, folder: Path | None = None
    ) -> list[Model]:
        """Train on all the sets at once, as a sweep does on its folds."""
        recipe = self._recipe(table, steps, n_rows=max(map(len, row_sets)))
        rows = check_rows(recipe, table.x, table.targets.scaled(), table.weight)
        splits = [Split(train=positions, validation=NO_ROWS, test=NO_ROWS) for positions in row_sets]
        key = np.array([0, table.seed], np.uint32)
        runs = train_runs(key, recipe, rows, splits, [self.strength], checkpoint=folder, report=report)
        if runs.scores["diverged"].any():
            raise DivergenceError(f"networks diverged at strength {self.strength}")
        return list(runs.models.flat)

    def fit_or_resume(
        self, table: EncodedTable, steps: int, row_sets: list[np.ndarray], report: Report, folder: Path
    ) -> list[Model]:
        """A sweep has a checkpoint of its own, which also keeps the runs that are not finished."""
        return self.fit(table, steps, row_sets, report, folder)
