"""The kinds of ensemble that the estimators blend, a file each, and the settings that a fit tries."""

from typing import Any

from ncjax.tabular.estimators.kinds.deep_trees import DeepTrees
from ncjax.tabular.estimators.kinds.joint_trees import JointTrees
from ncjax.tabular.estimators.kinds.networks import Networks
from ncjax.tabular.estimators.kinds.setting import Setting, TableSize

# Short and held back, for little signal in much noise: on a small table, and for the intervals' widths.
CAUTIOUS = Networks(
    strength=0.0,
    length=0.2,
    batch_size=64,
    rate=0.8,
    weight_decay=0.2,
    activation="silu",
    ramps=8,
    ramp_scale=1.0,
    penalty=20.0,
    gate_penalty=0.2,
)
# Fine ramps, for steps and thresholds. It has no dropout, which harms a target that has little noise.
FINE = Networks(
    strength=0.96,
    length=1.0,
    batch_size=96,
    rate=1.3,
    weight_decay=0.05,
    activation="silu",
    ramps=32,
    ramp_scale=2.0,
    penalty=0.5,
    gate_penalty=0.01,
)
# Smooth, and nearly one large network, which dropout keeps from overfitting.
SMOOTH = Networks(
    strength=0.99,
    length=0.7,
    batch_size=128,
    rate=2.0,
    weight_decay=0.05,
    activation="relu",
    ramps=16,
    ramp_scale=0.5,
    penalty=2.0,
    gate_penalty=0.0,
    dropout=0.3,
)

# A fit trains these in order. A time limit leaves out the last ones first.
SETTINGS: tuple[Setting, ...] = (
    CAUTIOUS,
    FINE,
    SMOOTH,
    JointTrees(strength=0.99, n_trees=48, rounds=6, n_leaves=30, columns=0.4, rows=0.35, ridge=1.0),
    DeepTrees(strength=0.0, n_trees=32, columns=0.7),
)
KINDS: dict[str, Any] = {setting.kind: type(setting) for setting in SETTINGS}


def settings_for(size: TableSize) -> tuple[Setting, ...]:
    """The settings to train on such a table."""
    suited = (setting.for_table(size) for setting in SETTINGS)
    return tuple(setting for setting in suited if setting is not None)
