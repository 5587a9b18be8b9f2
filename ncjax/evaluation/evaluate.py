"""An estimator's evaluation: on new rows, or on its own out-of-fold rows straight after a fit."""

import functools
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ncjax.estimators.held_out import held_out, oof_intervals
from ncjax.evaluation.importance import giveaways, importances
from ncjax.evaluation.measures import Predictions, Scores, constant_predictions, learn_baseline, training_loss
from ncjax.evaluation.rows import Labelled, classes_of

COVERAGE = 0.9
CHUNK_VALUES = 2**15  # of each member's outputs, decomposed at a time
TERMS = {"loss": "ensemble_error", "member_loss": "average_error", "ambiguity": "ambiguity", "remainder": "remainder"}


@dataclass(frozen=True)
class Evaluation:
    """How good a model's predictions are on rows that it did not train on."""

    model: Any
    rows: Labelled
    description: str  # of those rows
    predictions: list[Predictions]  # for each target
    baselines: list[dict[str, Any]]  # likewise
    terms: dict[str, float]  # of the loss, which is member_loss − ambiguity + remainder
    unseen: tuple[Any, Labelled]  # a model and rows that are new to it, to rank the columns by
    coverage: float = COVERAGE  # that the intervals aim at

    @property
    def loss_name(self) -> str:
        """The loss that the model was trained on, in words."""
        return training_loss(self.model)[0]

    @functools.cached_property
    def scores(self) -> list[Scores]:
        """Each target's measures."""
        rows, headline, classes, scores = self.rows, training_loss(self.model)[1], classes_of(self.model), []
        for (target, y), own, baseline in zip(rows.y.items(), self.predictions, self.baselines, strict=True):
            constant = constant_predictions(baseline, headline, self.coverage, len(y))
            scores.append(
                Scores(str(target), y.to_numpy(), rows.weights, own, constant, headline, classes, rows.groups)
            )
        return scores

    @functools.cached_property
    def giveaways(self) -> dict[str, list[str]]:
        """For each target, the columns that predict it alone."""
        return {scores.target: giveaways(self.rows.x, scores) for scores in self.scores}

    def importances(self) -> pd.Series | None:
        return importances(*self.unseen, self.scores)

    def to_dict(self) -> dict[str, Any]:
        intervals: dict[str, Any] = {"coverage": self.coverage}

        def of_target(scores: Scores) -> dict[str, Any]:
            return {
                "target": scores.target,
                "rows": len(scores.truth),
                "baseline": scores.baseline.values[0],
                "beats_baseline": scores.beats_baseline(),
                "judged_by": scores.headline.name,
                "measures": scores.measures().to_dict("index"),
                "giveaways": self.giveaways[scores.target],
            } | ({"classes": scores.classes, "confusion": scores.confusion()} if scores.classes else intervals)

        evaluation = list(map(of_target, self.scores))
        return {"loss_name": self.loss_name, "evaluation": evaluation, "decomposition": self.terms}


def learn_baselines(model: Any, rows: Labelled) -> list[dict[str, Any]]:
    """A baseline for each target."""
    return [learn_baseline(y, rows.weights, len(classes_of(model))) for y in rows.y.to_numpy().T]


def _bounds(intervals: Callable[[float], np.ndarray], asked: float | None) -> np.ndarray | None:
    """A regressor's intervals. One of very few rows has none, which is an error only if they were asked for."""
    try:
        return intervals(asked or COVERAGE)
    except ValueError:
        if asked:
            raise
        return None


def _by_target(values: np.ndarray, bounds: np.ndarray | None) -> list[Predictions]:
    """A regressor's predictions, a target at a time."""
    values = values.reshape(len(values), -1)
    ends = [None] * values.shape[1] if bounds is None else bounds.reshape(*values.shape, 2).swapaxes(0, 1)
    return [Predictions(own, bounds=own_ends) for own, own_ends in zip(values.T, ends, strict=True)]


def _decomposition(model: Any, rows: Labelled) -> dict[str, float]:
    """The terms of the model's loss, as weighted means over the rows."""
    size, totals = max(1, CHUNK_VALUES // (len(classes_of(model)) or rows.y.shape[1])), dict.fromkeys(TERMS, 0.0)
    for start in range(0, len(rows.y), size):
        some = rows.at(np.arange(start, min(start + size, len(rows.y))))
        terms = model.decompose(some.x, some.truth(model)).decomposition
        for name, attribute in TERMS.items():
            totals[name] += some.weights @ getattr(terms, attribute).reshape(len(some.y), -1).mean(1)
    return {name: total / rows.weights.sum() for name, total in totals.items()}


def on_new_rows(
    model: Any,
    rows: Labelled,
    baselines: list[dict[str, Any]] | None,
    coverage: float | None,
    choose: Callable[[np.ndarray], np.ndarray],
) -> Evaluation:
    """Evaluate a model on rows that it has not seen. `choose` takes a classifier's probabilities to its choices."""
    rows = rows.at(np.flatnonzero(rows.weights))
    values = model.predict_proba(rows.x) if classes_of(model) else model.predict(rows.x)
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # they were given a moment ago
        terms = _decomposition(model, rows)
        if classes_of(model):
            predictions = [Predictions(values, choose(values))]
        else:
            predictions = _by_target(values, _bounds(lambda level: model.predict_interval(rows.x, level), coverage))
    description = f"{len(rows.y):,} labelled rows" + ", which also set the baseline" * (not baselines)
    baselines = baselines or learn_baselines(model, rows)
    return Evaluation(model, rows, description, predictions, baselines, terms, (model, rows), coverage or COVERAGE)


def out_of_fold(model: Any, rows: Labelled, in_time_order: bool) -> Evaluation:
    """Evaluate a model that has just been fitted to these rows, by its out-of-fold predictions."""
    values, (last_rows, last_fold) = model.oof_predictions_, held_out(model)
    scored = np.flatnonzero(~np.isnan(values.reshape(len(values), -1)).any(1) & (rows.weights > 0))
    if classes_of(model):
        predictions = [Predictions(values[scored], values[scored].argmax(1))]
    else:
        predictions = _by_target(values[scored], _bounds(lambda level: oof_intervals(model, level)[scored], None))
    how = "from earlier rows alone" if in_time_order else "by models that did not train on it"
    description, baselines = f"{len(scored):,} rows, each predicted {how}", learn_baselines(model, rows)
    terms = {name: model.cv_terms_.get(name, 0.0) for name in TERMS}
    return Evaluation(
        model, rows.at(scored), description, predictions, baselines, terms, (last_fold, rows.at(last_rows))
    )
