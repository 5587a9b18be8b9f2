"""How good one target's predictions are, each measure beside that of a baseline which ignores the columns."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn import metrics

from ncjax.theory.combiners import MEDIAN
from ncjax.theory.losses import ABSOLUTE, CROSS_ENTROPY, POISSON, SQUARED, Loss

EVIDENCE = 2  # standard errors by which a model must beat the baseline
LEVELS = np.linspace(0, 1, 201)  # of the quantiles that a baseline keeps


def _logarithm(predicted: np.ndarray) -> np.ndarray:
    return np.log(np.maximum(predicted, np.finfo(float).eps))  # the floor of scikit-learn's log loss


class Headline(NamedTuple):
    """The measure that a verdict rests on: a loss, averaged over the rows."""

    name: str
    loss: Loss
    link: Callable[[np.ndarray], Any] = np.asarray  # from predictions to the outputs that the loss takes
    finish: Callable[[float], float] = float  # from the mean loss to the measure

    def at_rows(self, truth: Any, predicted: np.ndarray) -> np.ndarray:
        return np.asarray(self.loss.value(self.link(predicted), truth))

    def value(self, truth: np.ndarray, predicted: np.ndarray, weights: np.ndarray) -> float:
        return float(self.finish(np.average(self.at_rows(truth, predicted), weights=weights)))


# For each loss that an estimator trains on: that loss in words, and the measure that judges it.
LOSSES = {
    "squared": ("squared error", Headline("root_mean_squared_error", SQUARED, finish=np.sqrt)),
    "absolute": ("absolute error", Headline("mean_absolute_error", ABSOLUTE)),
    "poisson": ("Poisson loss", Headline("poisson_deviance", POISSON, _logarithm, lambda half: 2 * half)),
    "squared_log": ("squared error of the logarithm", Headline("mean_absolute_error", ABSOLUTE)),
    "cross_entropy": ("log loss", Headline("log_loss", CROSS_ENTROPY, _logarithm)),
}


def training_loss(model: Any) -> tuple[str, Headline]:
    """An estimator's entry in `LOSSES`. Only a regressor has a choice."""
    return LOSSES[getattr(model, "loss_", "cross_entropy")]


class Predictions(NamedTuple):
    """What a model, or the baseline, says of one target at each row."""

    values: np.ndarray  # (rows,), or the classes' probabilities (rows, classes)
    chosen: np.ndarray | None = None  # a classifier's choices, as positions among its classes
    bounds: np.ndarray | None = None  # a regressor's intervals, (rows, 2)


def learn_baseline(truth: np.ndarray, weights: np.ndarray, n_classes: int) -> dict[str, Any]:
    """All that can be said of a target without looking at a row. A saved model keeps its training rows'."""
    if n_classes:
        return {"shares": (np.bincount(truth, weights, n_classes) / weights.sum()).tolist()}
    quantiles = np.quantile(truth, LEVELS, weights=weights, method="inverted_cdf")
    return {"mean": float(np.average(truth, weights=weights)), "quantiles": quantiles.tolist()}


def constant_predictions(baseline: dict[str, Any], headline: Headline, coverage: float, n_rows: int) -> Predictions:
    """The baseline's predictions: the classes' shares, or the mean or the median, whichever the loss favours."""
    if "shares" in baseline:
        return Predictions(np.tile(baseline["shares"], (n_rows, 1)), np.full(n_rows, np.argmax(baseline["shares"])))
    median, *bounds = np.interp([0.5, (1 - coverage) / 2, (1 + coverage) / 2], LEVELS, baseline["quantiles"])
    centre = median if headline.loss.centroid == MEDIAN else baseline["mean"]
    return Predictions(np.full(n_rows, centre), bounds=np.tile(bounds, (n_rows, 1)))


def _of_values(y: np.ndarray, predicted: Predictions, weights: np.ndarray) -> dict[str, Any]:
    f = predicted.values
    found = {
        "root_mean_squared_error": metrics.root_mean_squared_error(y, f, sample_weight=weights),
        "mean_absolute_error": metrics.mean_absolute_error(y, f, sample_weight=weights),
        "r_squared": metrics.r2_score(y, f, sample_weight=weights) if np.ptp(y) else np.nan,
    }
    if (y > 0).all():
        found["percentage_error"] = metrics.mean_absolute_percentage_error(y, f, sample_weight=weights)
    if predicted.bounds is not None:
        low, high = predicted.bounds.T
        found["interval_coverage"] = np.average((low <= y) & (y <= high), weights=weights)
        found["interval_width"] = np.average(high - low, weights=weights)
    return found


def _of_classes(y: np.ndarray, predicted: Predictions, weights: np.ndarray) -> dict[str, Any]:
    """The measures of a classifier. Those that average over classes take the ones that these rows have."""
    present, weighted = np.unique(y), {"sample_weight": weights}
    areas = (metrics.roc_auc_score(y == k, predicted.values[:, k], **weighted) for k in present)
    return {
        "accuracy": metrics.accuracy_score(y, predicted.chosen, **weighted),
        "balanced_accuracy": metrics.recall_score(y, predicted.chosen, labels=present, average="macro", **weighted),
        "roc_auc": np.mean(list(areas)) if len(present) > 1 else np.nan,
    }


@dataclass(frozen=True)
class Scores:
    """One target's predictions on rows that the model did not train on, and what can be measured of them."""

    target: str
    truth: np.ndarray  # numbers, or positions among the classes
    weights: np.ndarray
    model: Predictions
    baseline: Predictions
    headline: Headline
    classes: list[Any]  # none for a number
    groups: np.ndarray  # a number for each row, shared by those that are not independent

    def measures(self) -> pd.DataFrame:
        """A row for each measure, with the `model`'s value and the `baseline`'s."""

        def of(predicted: Predictions) -> dict[str, Any]:
            found = (_of_classes if self.classes else _of_values)(self.truth, predicted, self.weights)
            return found | {self.headline.name: self.error(predicted)}

        model = pd.Series(of(self.model))
        return pd.DataFrame({"model": model, "baseline": of(self.baseline)}, model.index)

    def error(self, predicted: Predictions) -> float:
        """The headline measure of the `model`'s or the `baseline`'s predictions."""
        return self.headline.value(self.truth, predicted.values, self.weights)

    def beats_baseline(self) -> bool:
        """Whether the model gains on the baseline by more than the luck of these rows could explain."""
        before, after = (self.headline.at_rows(self.truth, each.values) for each in (self.baseline, self.model))
        shares = self.weights / self.weights.sum()
        gain = (before - after) @ shares
        standard_error = np.linalg.norm(np.bincount(self.groups, shares * (before - after - gain)))
        return bool(np.ptp(self.groups) and gain > EVIDENCE * standard_error)

    def confusion(self) -> np.ndarray:
        """Counts of rows, by their true class and then by the chosen one."""
        return metrics.confusion_matrix(self.truth, self.model.chosen, labels=range(len(self.classes)))

    def by_class(self) -> pd.DataFrame:
        """A row for each class, with its number of `rows`, its `recall` and its `precision`."""
        labels = range(len(self.classes))
        precision, recall, *_ = metrics.precision_recall_fscore_support(
            self.truth, self.model.chosen, labels=labels, sample_weight=self.weights, zero_division=np.nan
        )
        rows = np.bincount(self.truth, minlength=len(labels))
        return pd.DataFrame({"rows": rows, "recall": recall, "precision": precision}, self.classes)
