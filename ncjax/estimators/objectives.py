"""What each of the estimators' `loss=` means: which of the library's losses it is, and what that is applied to."""

from dataclasses import dataclass
from typing import Any

import numpy as np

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
        logs = y <= 0, "numbers above 0 for loss='squared_log' (loss='poisson' allows 0)"
        if (invalid := logs if self.on_logs else self.loss.invalid_targets(y, None)) and invalid[0].any():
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
