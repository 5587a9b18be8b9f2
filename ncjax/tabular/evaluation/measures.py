"""How good one target's predictions are, each measure beside that of a baseline which ignores the columns."""

from collections.abc import Callable
from dataclasses import dataclass
from decimal import ROUND_FLOOR, Context
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn import metrics

from ncjax.tabular.estimators.decisions import Policy
from ncjax.tabular.estimators.summary import LEVELS
from ncjax.theory.combiners import MEDIAN
from ncjax.theory.losses import ABSOLUTE, CROSS_ENTROPY, POISSON, SQUARED, Loss

EVIDENCE = 2  # standard errors by which a model must beat the baseline
# Intervals fail if they fall short of their coverage by this share of the rows, or have `TOO_MANY_MISSES` times the
# misses that they should. Chance excuses `EVIDENCE` standard errors, but groups excuse no more than `PLAINLY_SHORT`.
FAR_SHORT = 0.05
TOO_MANY_MISSES = 3
PLAINLY_SHORT = 0.15
RECALLS = np.array([0.1, 0.2, 0.35, 0.5, 0.65, 0.8, 0.9])  # that the table of thresholds aims at


def _logarithm(predicted: np.ndarray) -> np.ndarray:
    return np.log(np.maximum(predicted, np.finfo(float).eps))  # the floor of scikit-learn's log loss


class Headline(NamedTuple):
    """The measure that a verdict rests on: a loss, averaged over the rows."""

    name: str
    loss: Loss
    link: Callable[[np.ndarray], Any] = np.asarray  # from predictions to the outputs that the loss takes
    finish: Callable[[float], float] = float  # from the mean loss to the measure

    def at_rows(self, truth: Any, predicted: np.ndarray) -> np.ndarray:
        """The loss at each row."""
        return np.asarray(self.loss.value(self.link(predicted), truth))

    def value(self, truth: np.ndarray, predicted: np.ndarray, weights: np.ndarray) -> float:
        """The measure itself."""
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


def constant_predictions(baseline: dict[str, Any], headline: Headline, coverage: float, n_rows: int) -> Predictions:
    """The baseline's predictions: the classes' shares, or the mean or the median, whichever the loss favours."""
    if "shares" in baseline:
        return Predictions(np.tile(baseline["shares"], (n_rows, 1)))
    median, *bounds = np.interp([0.5, (1 - coverage) / 2, (1 + coverage) / 2], LEVELS, baseline["quantiles"])
    centre = median if headline.loss.centroid == MEDIAN else baseline["mean"]
    return Predictions(np.full(n_rows, centre), bounds=np.tile(bounds, (n_rows, 1)))


def _are_covered(y: np.ndarray, bounds: np.ndarray) -> np.ndarray:
    low, high = bounds.T
    return (low <= y) & (y <= high)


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
        found["interval_coverage"] = np.average(_are_covered(y, predicted.bounds), weights=weights)
        found["interval_width"] = np.average(high - low, weights=weights)
    return found


def _of_classes(y: np.ndarray, predicted: Predictions, weights: np.ndarray, positive: int | None) -> dict[str, Any]:
    """The measures of a classifier. Those that average over classes take the ones that these rows have."""
    present = np.unique(y)
    weighted = {"sample_weight": weights}

    def of_ranking(measure: Callable[..., Any], classes: Any) -> Any:
        """The mean over these classes, each against the rest."""
        if len(present) == 1:
            return np.nan
        return np.mean([measure(y == k, predicted.values[:, k], **weighted) for k in classes])

    return {
        "accuracy": metrics.accuracy_score(y, predicted.chosen, **weighted),
        "balanced_accuracy": metrics.recall_score(y, predicted.chosen, labels=present, average="macro", **weighted),
        "roc_auc": of_ranking(metrics.roc_auc_score, present),
        "average_precision": of_ranking(metrics.average_precision_score, present if positive is None else [positive]),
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
    policy: Policy  # by which the model's classes were chosen
    is_trained_on: bool = False  # whether the model saw these rows after all, so that they cannot judge it
    coverage: float | None = None  # that the intervals aim at

    def measures(self) -> pd.DataFrame:
        """A row for each measure, with the `model`'s value and the `baseline`'s."""

        def of(predicted: Predictions) -> dict[str, Any]:
            given = self.truth, predicted, self.weights
            found = _of_classes(*given, self.policy.positive) if self.classes else _of_values(*given)
            return found | {self.headline.name: self.error(predicted)}

        baseline = self.baseline
        if self.classes:
            baseline = baseline._replace(chosen=np.full(len(self.truth), self.baseline_choice()))
        model = pd.Series(of(self.model))
        table = pd.DataFrame({"model": model, "baseline": of(baseline)}, model.index)
        if self.policy.costs is not None:
            table.loc["cost"] = self.cost(self.model.chosen), self.cost(baseline.chosen)
        return table.rename_axis("measure")

    def cost(self, chosen: Any) -> float:
        """The mean cost at a row, of each row's choice or of one class for all."""
        assert self.policy.costs is not None
        return float(np.average(self.policy.costs[self.truth, chosen], weights=self.weights))

    def baseline_choice(self) -> int:
        """The class that the baseline chooses at every row: its likeliest, or the one that costs least on these."""
        if self.policy.costs is None:
            return int(self.baseline.values[0].argmax())
        return min(range(len(self.classes)), key=self.cost)

    def short_coverage(self) -> float | None:
        """The share of the rows that the intervals hold, if that is far short of their aim. Otherwise None."""
        if self.model.bounds is None or self.coverage is None:
            return None
        is_covered = _are_covered(self.truth, self.model.bounds)
        shares = self.weights / self.weights.sum()
        covered = float(is_covered @ shares)
        if_independent = np.sqrt(self.coverage * (1 - self.coverage)) * np.linalg.norm(shares)
        over_groups = np.linalg.norm(np.bincount(self.groups, shares * (is_covered - covered)))
        by_chance = max(EVIDENCE * if_independent, min(EVIDENCE * over_groups, PLAINLY_SHORT))
        tolerated = min(FAR_SHORT, (TOO_MANY_MISSES - 1) * (1 - self.coverage))
        return covered if self.coverage - covered > max(tolerated, by_chance) else None

    def error(self, predicted: Predictions) -> float:
        """The headline measure of the `model`'s or the `baseline`'s predictions."""
        return self.headline.value(self.truth, predicted.values, self.weights)

    def beats_baseline(self) -> bool | None:
        """Whether the model gains on the baseline by more than the luck of these rows could explain."""
        if self.is_trained_on:
            return None
        before, after = (
            self.headline.at_rows(self.truth, predicted.values) for predicted in (self.baseline, self.model)
        )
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
            self.truth, self.model.chosen, labels=labels, average=None, sample_weight=self.weights, zero_division=np.nan
        )
        rows = np.bincount(self.truth, minlength=len(labels))
        return pd.DataFrame({"rows": rows, "recall": recall, "precision": precision}, self.classes)

    def thresholds(self, positive: int) -> pd.DataFrame:
        """What flagging that class would do from several thresholds up: a half, the user's, and some round ones.

        Those are set by the recall that they give, so they suit an event of any rarity.
        """
        probability = self.model.values[:, positive].astype(float)
        happened = self.truth == positive
        levels = {0.5}
        events = self.weights * happened
        if happened.any():
            exact = np.quantile(probability, 1 - RECALLS, weights=events, method="inverted_cdf").clip(1e-12, 0.99)
            two_digits = Context(prec=2, rounding=ROUND_FLOOR)
            levels |= {float(two_digits.create_decimal(str(level))) for level in exact}
        if self.policy.threshold is not None and positive == self.policy.positive:
            levels.add(self.policy.threshold)
        table = pd.DataFrame({"threshold": sorted(levels, reverse=True)})
        is_flagged = probability >= table.threshold.to_numpy()[:, None]
        found = pd.Series(is_flagged @ events)
        flagged = pd.Series(is_flagged @ self.weights)
        return table.assign(
            precision=found / flagged, recall=found / events.sum(), flagged=flagged / self.weights.sum()
        )
