"""The settings that the estimators train and blend, and the recipe of each."""

import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax
import numpy as np

from ncjax.networks.tabular import TabularMLP
from ncjax.runtime.sizes import ceil_div
from ncjax.training.recipe import Recipe
from ncjax.training.stated import adamw


class Setting(NamedTuple):
    """One way to train. No run stops early, so the held-out rows have chosen nothing before they are scored."""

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


# The shortest comes first, so that it is the one that a time limit leaves.
SETTINGS = (
    Setting(0.0, 0.3, 64, 0.8, 0.2, "relu", 16, 4.0, 20.0, 0.05),  # short and held back, for a noisy target
    Setting(0.96, 1.0, 96, 1.3, 0.05, "silu", 32, 2.0, 0.5, 0.01),  # fine ramps, for steps and thresholds
    Setting(0.99, 1.0, 128, 2.0, 0.05, "relu", 16, 0.5, 2.0, 0.0),  # smooth, and nearly one large network
)
# For little signal in much noise: on a small table, and for the intervals' widths.
CAUTIOUS = Setting(0.0, 0.2, 64, 0.8, 0.2, "silu", 8, 1.0, 20.0, 0.2)

STEPS = 1000  # on a small table
LEAST_RAMPS, MOST_RAMPS = 4, 1500  # for a number, and over all numbers: a step's time grows with them
SMALL_TABLE = 3200  # training rows
ONE_HOT_RAMP_INPUTS, ONE_HOT_RAMP_CELLS = 72, 5_000_000  # each such input costs time, and on a large table memory


def settings_for(n_rows: int, repeats: float) -> tuple[Setting, ...]:
    """The settings for so many training rows, among which each different row stands `repeats` times on average."""
    settings = (CAUTIOUS, *SETTINGS) if n_rows / repeats <= SMALL_TABLE else SETTINGS
    return tuple(
        each._replace(penalty=each.penalty * repeats, gate_penalty=each.gate_penalty * math.sqrt(repeats))
        for each in settings
    )


def count_one_hot_ramps(n_rows: int, n_columns: int) -> int:
    n_ramps = min(8, ONE_HOT_RAMP_INPUTS // max(1, n_columns))
    return n_ramps if n_ramps > 1 and n_rows * n_columns <= ONE_HOT_RAMP_CELLS else 0


def _growth(n_rows: int) -> float:
    """The factor by which steps and batches each grow on a large table, so that work grows more slowly than rows."""
    return max(1, n_rows / SMALL_TABLE) ** 0.37


def default_steps(n_rows: int) -> int:
    return round(STEPS * _growth(n_rows))


def steps_of(setting: Setting, longest: int, n_rows: int) -> int:
    """A setting's steps. A short one is there not to overfit, so on a tiny table it is shorter still."""
    return longest if setting.length == 1 else min(math.ceil(longest * setting.length), max(n_rows, longest // 20))


@dataclass(frozen=True)
class Triangle:
    """A learning rate that rises to its peak in the first twentieth of the steps, and falls to a hundredth of it."""

    peak: float
    steps: int

    takes_numpy = True  # so the native engine need not compile it

    def __call__(self, step: Any) -> Any:
        xp = np if isinstance(step, np.ndarray) else jax.numpy
        return self.peak * xp.interp(step, np.array([0, self.steps / 20, self.steps]), np.array([0, 1, 0.01]))


def make_member(given: Any, setting: Setting, x: np.ndarray, categories: range, n_rows: int) -> Any:
    """The member to train: the user's, with the setting's choices for what a `TabularMLP` has at its defaults."""
    if not is_tabular(given):
        return given
    ours = {
        "ramp_scale": setting.ramp_scale,
        "penalty": setting.penalty / n_rows,
        "gate_penalty": setting.gate_penalty / math.sqrt(n_rows),
    }
    member = TabularMLP(activation=setting.activation) if given is None else given
    member = replace(
        member, **{name: own for name, own in ours.items() if getattr(member, name) == getattr(TabularMLP, name)}
    )
    ramps = min(setting.ramps, max(LEAST_RAMPS, MOST_RAMPS // max(1, x.shape[1] - len(categories))))
    return member.for_rows(x, categories=categories, ramps=ramps)


def is_tabular(member: Any) -> bool:
    return member is None or isinstance(member, TabularMLP)


def batches_and_epochs(setting: Setting, steps: int, n_rows: int) -> tuple[int, int]:
    """The batches an epoch and the whole epochs that come to about `steps`."""
    n_batches = ceil_div(n_rows, round(setting.batch_size * _growth(n_rows)))
    return n_batches, max(1, round(steps / n_batches))


def with_training(recipe: Recipe, setting: Setting, learning_rate: float, steps: int, n_rows: int) -> Recipe:
    n_batches, epochs = batches_and_epochs(setting, steps, n_rows)
    schedule = Triangle(learning_rate * setting.rate, epochs * n_batches)
    optimizer = adamw(schedule, b2=0.95, weight_decay=setting.weight_decay)
    return replace(recipe, optimizer=optimizer, epochs=epochs, batch_size=ceil_div(n_rows, n_batches))
