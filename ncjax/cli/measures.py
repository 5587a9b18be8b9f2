"""How good some predictions are, each measure beside that of a baseline which ignores the columns."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy import special
from sklearn import metrics

EVIDENCE = 2  # standard errors by which a model must beat the baseline
LEVELS = np.linspace(0, 1, 201)  # of the quantiles that a baseline keeps
LEAST_PROBABILITY = np.finfo(float).eps  # as in scikit-learn's log loss

# For each loss that a model may be trained on, the measure that judges it, and that measure at each row.
HEADLINES = {
    "squared": "root_mean_squared_error",
    "absolute": "mean_absolute_error",
    "poisson": "poisson_deviance",
    "squared_log": "mean_absolute_error",
    "cross_entropy": "log_loss",
}
ROW_LOSSES = {
    "root_mean_squared_error": lambda y, f: (f - y) ** 2,
    "mean_absolute_error": lambda y, f: np.abs(f - y),
    "poisson_deviance": lambda y, f: 2 * special.kl_div(y, f),
    "log_loss": lambda y, p: -np.log(np.maximum(p[np.arange(len(y)), y], LEAST_PROBABILITY)),
}


def headline_value(headline: str, truth: np.ndarray, predicted: np.ndarray, weights: np.ndarray) -> float:
    mean = float(np.average(ROW_LOSSES[headline](truth, predicted), weights=weights))
    return mean**0.5 if headline == "root_mean_squared_error" else mean


@dataclass(frozen=True)
class Evaluation:
    """One target's predictions on rows that the model did not train on.

    For classes, `truth` and `chosen` are positions among `classes`, and `predicted` is their probabilities.
    `constant` is the baseline's prediction, and each of `measures` is the model's value and then the baseline's.
    """

    target: str
    truth: np.ndarray
    predicted: np.ndarray
    weights: np.ndarray
    constant: Any
    headline: str
    measures: dict[str, tuple[float, float]]
    classes: list[Any] = field(default_factory=list)
    chosen: np.ndarray | None = None
    coverage: float | None = None  # that the intervals aim at

    def beats_baseline(self) -> bool:
        """By more than the luck of these rows could explain."""
        row_loss, share = ROW_LOSSES[self.headline], self.weights / self.weights.sum()
        constant = np.broadcast_to(self.constant, self.predicted.shape)
        gains = row_loss(self.truth, constant) - row_loss(self.truth, self.predicted)
        gain = gains @ share
        return len(gains) > 1 and bool(gain > EVIDENCE * np.sqrt((gains - gain) ** 2 @ share**2))

    def confusion(self) -> np.ndarray:
        """Counts of rows, by their true class and then by the chosen one."""
        return metrics.confusion_matrix(self.truth, self.chosen, labels=range(len(self.classes)))

    def to_json(self) -> dict[str, Any]:
        own = {"classes": self.classes, "confusion": self.confusion()} if self.classes else {"coverage": self.coverage}
        return {
            "target": self.target,
            "rows": len(self.truth),
            "baseline": self.constant,
            "beats_baseline": self.beats_baseline(),
            "judged_by": self.headline,
            "measures": {name: {"model": model, "baseline": base} for name, (model, base) in self.measures.items()},
        } | own


def baseline_of_values(y: np.ndarray, weights: np.ndarray) -> dict[str, Any]:
    """All that can be said of a number without looking at a row. A saved model keeps its training rows'."""
    quantiles = np.quantile(y, LEVELS, weights=weights, method="inverted_cdf")
    return {"mean": float(np.average(y, weights=weights)), "quantiles": quantiles.tolist()}


def baseline_of_classes(positions: np.ndarray, weights: np.ndarray, n_classes: int) -> dict[str, Any]:
    return {"shares": (np.bincount(positions, weights, n_classes) / weights.sum()).tolist()}


def _side_by_side(model: dict[str, Any], baseline: dict[str, Any]) -> dict[str, tuple[float, float]]:
    return {name: (float(model[name]), float(baseline[name])) for name in model}


def evaluate_values(
    target: str,
    y: np.ndarray,
    predicted: np.ndarray,
    weights: np.ndarray,
    baseline: dict[str, Any],
    *,
    loss: str,
    bounds: np.ndarray | None,
    coverage: float,
) -> Evaluation:
    """The baseline is the mean, or for a model of the median, the median."""

    def quantile(level: float) -> float:
        return float(np.interp(level, LEVELS, baseline["quantiles"]))

    def measures(f: np.ndarray, low: Any, high: Any) -> dict[str, Any]:
        found = {
            "root_mean_squared_error": metrics.root_mean_squared_error(y, f, sample_weight=weights),
            "mean_absolute_error": metrics.mean_absolute_error(y, f, sample_weight=weights),
            "r_squared": metrics.r2_score(y, f, sample_weight=weights) if np.ptp(y) else np.nan,
        }
        if (y > 0).all():
            found["percentage_error"] = metrics.mean_absolute_percentage_error(y, f, sample_weight=weights)
        found[headline] = headline_value(headline, y, f, weights)
        if bounds is not None:
            found["interval_coverage"] = np.average((low <= y) & (y <= high), weights=weights)
            found["interval_width"] = np.average(np.broadcast_to(high - low, y.shape), weights=weights)
        return found

    headline = HEADLINES[loss]
    constant = quantile(0.5) if headline == "mean_absolute_error" else baseline["mean"]
    both = _side_by_side(
        measures(predicted, *((None, None) if bounds is None else bounds.T)),
        measures(np.full(len(y), constant), quantile((1 - coverage) / 2), quantile((1 + coverage) / 2)),
    )
    return Evaluation(target, y, predicted, weights, constant, headline, both, coverage=coverage)


def evaluate_classes(
    target: str,
    positions: np.ndarray,
    probabilities: np.ndarray,
    weights: np.ndarray,
    baseline: dict[str, Any],
    *,
    classes: list[Any],
    chosen: np.ndarray,
) -> Evaluation:
    """The baseline gives each class its share of the training rows, and chooses the commonest."""
    present, shares = np.unique(positions), np.asarray(baseline["shares"])
    weighted = {"sample_weight": weights}

    def measures(p: np.ndarray, labels: np.ndarray) -> dict[str, Any]:
        # Each class against the rest, over the classes that these rows have.
        areas = (metrics.roc_auc_score(positions == k, p[:, k], **weighted) for k in present)
        return {
            "accuracy": metrics.accuracy_score(positions, labels, **weighted),
            "balanced_accuracy": metrics.recall_score(positions, labels, labels=present, average="macro", **weighted),
            "roc_auc": np.mean(list(areas)) if len(present) > 1 else np.nan,
            "log_loss": metrics.log_loss(positions, p, labels=range(len(classes)), **weighted),
        }

    constant = np.broadcast_to(shares, probabilities.shape)
    both = _side_by_side(measures(probabilities, chosen), measures(constant, constant.argmax(1)))
    return Evaluation(target, positions, probabilities, weights, shares, "log_loss", both, classes, chosen)
