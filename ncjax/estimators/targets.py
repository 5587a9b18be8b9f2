"""A table's targets, and how the members' outputs stand for them."""

from typing import NamedTuple

import numpy as np

from ncjax.estimators import objectives
from ncjax.estimators.encoder import robust_scale

# For each of the regressor's losses: what it scores the outputs by, and whether they are logarithms.
REGRESSION_LOSSES = {
    "squared": (objectives.SQUARED, False),
    "absolute": (objectives.ABSOLUTE, False),
    "poisson": (objectives.POISSON, True),
    "squared_log": (objectives.SQUARED, True),
}


class Targets(NamedTuple):
    """The networks work near 0 and 1. Their outputs in the targets' units are `centre + spread × outputs`."""

    objective: objectives.Objective
    values: np.ndarray  # as the objective takes them: (rows, targets), or (rows,) labels
    n_outputs: int
    scale: np.ndarray | None = None  # (2, targets): the centre and the spread; None for classes

    @property
    def dtype(self) -> type:
        """Logits may be many, and lose nothing in float32."""
        return np.float32 if self.scale is None else np.float64

    def scaled(self) -> np.ndarray:
        """What the networks train on."""
        if self.scale is None:
            return self.values
        centre, spread = self.scale
        return self.values / np.exp(centre) if self.objective is objectives.POISSON else (self.values - centre) / spread

    def in_units(self, outputs: np.ndarray) -> np.ndarray:
        return outputs if self.scale is None else self.scale[0] + self.scale[1] * outputs


def class_targets(labels: np.ndarray) -> Targets:
    return Targets(objectives.CROSS_ENTROPY, labels, int(labels.max()) + 1)


def scored_values(y: np.ndarray, loss: str) -> np.ndarray:
    """`y` as the loss's objective takes it."""
    if loss not in REGRESSION_LOSSES:
        raise ValueError(f"loss must be one of {list(REGRESSION_LOSSES)}; got {loss!r}")
    if (bad := y < 0 if loss == "poisson" else (y <= 0) & (loss == "squared_log")).any():
        needs = "at least 0" if loss == "poisson" else "above 0 (loss='poisson' allows 0)"
        raise ValueError(
            f"loss={loss!r} needs y {needs}; row {np.argwhere(bad)[0, 0]} (counting from 0) has {y[bad][0]:g}"
        )
    return np.log(y) if loss == "squared_log" else y


def number_targets(y: np.ndarray, loss: str, is_counted: np.ndarray | slice = slice(None)) -> Targets:
    """`y` is `(rows, targets)`. Only the counted rows set the scale."""
    values = scored_values(y, loss)
    counted = values[is_counted]
    if loss == "poisson" and not counted.any(0).all():
        raise ValueError("loss='poisson' needs a y that is not 0 in every row")
    scale = (np.log(counted.mean(0)), np.ones(y.shape[1])) if loss == "poisson" else robust_scale(counted)
    return Targets(REGRESSION_LOSSES[loss][0], values, y.shape[1], np.array(scale))
