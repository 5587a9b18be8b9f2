"""A table's targets, and how the members' outputs stand for them."""

from typing import NamedTuple

import numpy as np

from ncjax.estimators.encoder import robust_scale
from ncjax.estimators.objectives import CLASSES, Objective


class Targets(NamedTuple):
    """The networks work near 0 and 1. Their outputs in the targets' units are `centre + spread × outputs`."""

    objective: Objective
    values: np.ndarray  # as the loss takes them: (rows, targets), or (rows,) labels
    n_outputs: int
    scale: np.ndarray | None = None  # (2, targets): the centre and the spread; None for classes

    @property
    def dtype(self) -> type:
        """The type in which outputs are kept. Logits may be many, and lose nothing in float32."""
        return np.float32 if self.scale is None else np.float64

    def scaled(self) -> np.ndarray:
        """What the networks train on."""
        if self.scale is None:
            return self.values
        centre, spread = self.scale
        if self.objective.has_link:
            return self.values / self.objective.loss.inverse_link(centre)
        return (self.values - centre) / spread

    def in_units(self, outputs: np.ndarray) -> np.ndarray:
        return outputs if self.scale is None else self.scale[0] + self.scale[1] * outputs

    def at(self, rows: np.ndarray) -> "Targets":
        return self._replace(values=self.values[rows])


def class_targets(labels: np.ndarray, objective: Objective = CLASSES) -> Targets:
    return Targets(objective, labels, int(labels.max()) + 1)


def number_targets(y: np.ndarray, objective: Objective, weight: np.ndarray | None = None) -> Targets:
    """The user's `(rows, targets)`, with a scale that rows of no weight have no part in."""
    values = objective.scored(y)
    if not objective.has_link:
        scale = robust_scale(values if weight is None else values[weight > 0])
    elif (mean := np.average(values, axis=0, weights=weight)).all():
        scale = np.log(mean), np.ones(y.shape[1])
    else:
        raise ValueError("loss='poisson' needs a y that is not 0 in every row")
    return Targets(objective, values, y.shape[1], np.array(scale))
