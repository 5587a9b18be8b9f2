"""The settings that the estimators train and blend."""

import math
from dataclasses import replace

from ncjax.estimators.kinds import DeepTrees, JointTrees, Networks, Setting
from ncjax.estimators.kinds.networks import SMALL_TABLE
from ncjax.estimators.kinds.trees import MOST_OUTPUTS

# Short and held back, for little signal in much noise: on a small table, and for the intervals' widths.
CAUTIOUS = Networks(0.0, 0.2, 64, 0.8, 0.2, "silu", 8, 1.0, 20.0, 0.2)
NETWORKS = (
    # Fine ramps, for steps and thresholds. It has no masks, which harm a target that has little noise.
    Networks(0.96, 1.0, 96, 1.3, 0.05, "silu", 32, 2.0, 0.5, 0.01),
    # Smooth, and nearly one large network, which masks keep from overfitting.
    Networks(0.99, 1.0, 128, 2.0, 0.05, "relu", 16, 0.5, 2.0, 0.0, dropout=0.3),
)
TREES = (
    JointTrees(0.99, 96, rounds=2, n_leaves=6, columns=0.25, rows=0.3, ridge=2.0),  # for a noisy target
    DeepTrees(0.0, 48, columns=0.7),
    JointTrees(0.99, 64, rounds=6, n_leaves=32, columns=0.4, rows=0.5, ridge=0.4),  # for interactions
)

ONE_HOT_RAMP_INPUTS, ONE_HOT_RAMP_CELLS = 72, 5_000_000  # each such input costs time, and on a large table memory


def settings_for(n_rows: int, repeats: float, n_outputs: int, *, with_trees: bool) -> tuple[Setting, ...]:
    """The settings for so many training rows, among which each different row stands `repeats` times on average."""
    networks = tuple(
        replace(each, penalty=each.penalty * repeats, gate_penalty=each.gate_penalty * math.sqrt(repeats))
        for each in ((CAUTIOUS, *NETWORKS) if n_rows / repeats <= SMALL_TABLE else NETWORKS)
    )
    return networks + TREES if with_trees and n_outputs <= MOST_OUTPUTS else networks


def count_one_hot_ramps(n_rows: int, n_columns: int) -> int:
    n_ramps = min(8, ONE_HOT_RAMP_INPUTS // max(1, n_columns))
    return n_ramps if n_ramps > 1 and n_rows * n_columns <= ONE_HOT_RAMP_CELLS else 0
