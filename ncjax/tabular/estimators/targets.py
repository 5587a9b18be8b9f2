"""A table's targets, the loss that they are scored by, and how the members' outputs stand for them."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ncjax.tabular.columns.encoder import robust_scale
from ncjax.theory.combiners import MEAN
from ncjax.theory.losses import ABSOLUTE, CROSS_ENTROPY, POISSON, SQUARED, identity

CONVEX = (1.0, 1.0)


@dataclass(frozen=True)
class Objective:
    """A loss as an estimator uses it. Outputs are `(..., rows, outputs)`, and targets `(rows, outputs)` or labels."""

    loss: Any  # a `Loss`, here on NumPy's arrays
    on_logs: bool = False  # whether the loss takes the logarithms of the user's targets
    total: tuple[float, float] = CONVEX  # the range of the sum of a blend's coefficients
    follows_outliers: bool = False

    @property
    def has_link(self) -> bool:
        """Whether the outputs are logits or log-rates, and not values like the targets."""
        return self.loss.inverse_link is not identity

    @property
    def needs_positive(self) -> bool:
        """Whether a negative target is refused."""
        return self.on_logs or self.loss.invalid_targets(np.zeros(0), None) is not None

    @property
    def combiner(self) -> str:
        """The name under which the library takes the mean of the outputs, as the estimators always do."""
        return "centroid" if self.loss.centroid == MEAN else "probabilities"

    def mean_over_targets(self, points: np.ndarray) -> np.ndarray:
        """One number a row, from a term of the loss."""
        return points if self.loss.labels else points.mean(-1)

    def value(self, outputs: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """The loss at each row."""
        return self.mean_over_targets(self.loss.value(outputs, targets))

    def gradient(self, outputs: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """The derivative of `value` by the outputs."""
        n_targets = 1 if self.loss.labels else outputs.shape[-1]
        return self.loss.gradient(outputs, targets) / (self.loss.gradient_scale * n_targets)

    def scored(self, y: np.ndarray) -> np.ndarray:
        """The user's numbers, checked, as the loss takes them."""
        if self.on_logs:
            invalid = (y <= 0, "numbers above 0 for loss='squared_log' (loss='poisson' allows 0)")
        else:
            invalid = self.loss.invalid_targets(y, None)
        if invalid and invalid[0].any():
            bad, needs = invalid
            raise ValueError(f"y must hold {needs}; row {np.argwhere(bad)[0, 0]} (counting from 0) has {y[bad][0]:g}")
        return np.log(y) if self.on_logs else y

    def unscored(self, values: np.ndarray) -> np.ndarray:
        """The inverse of `scored`."""
        return np.exp(values) if self.on_logs else values


# A classifier's total is 1/temperature. It is bounded, as rows that are all classified rightly would drive it up.
CLASSES = Objective(CROSS_ENTROPY, total=(0.25, 2.0))
REGRESSION = {
    "squared": Objective(SQUARED, follows_outliers=True),
    "absolute": Objective(ABSOLUTE),
    # Members that overfit a few rare counts predict nearly 0 elsewhere, so this blend may shrink to the mean.
    "poisson": Objective(POISSON, total=(0.01, 1.0)),
    "squared_log": Objective(SQUARED, on_logs=True),
}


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
        """Outputs on the scale on which the loss takes the user's targets."""
        return outputs if self.scale is None else self.scale[0] + self.scale[1] * outputs

    def at(self, rows: np.ndarray) -> "Targets":
        """The targets of some rows."""
        return self._replace(values=self.values[rows])


def class_targets(labels: np.ndarray, objective: Objective = CLASSES) -> Targets:
    """Each row's position among the classes, as targets."""
    return Targets(objective, labels, int(labels.max()) + 1)


def number_targets(y: np.ndarray, objective: Objective, weight: np.ndarray | None = None) -> Targets:
    """The user's `(rows, targets)`, with a scale that rows of no weight have no part in."""
    values = objective.scored(y)
    if not objective.has_link:
        scale = robust_scale(values if weight is None else values[weight > 0])
    else:
        mean = np.average(values, axis=0, weights=weight)
        if not mean.all():
            raise ValueError("loss='poisson' needs a y that is not 0 in every row")
        scale = np.log(mean), np.ones(y.shape[1])
    return Targets(objective=objective, values=values, n_outputs=y.shape[1], scale=np.array(scale))
