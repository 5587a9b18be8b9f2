"""A model's findings: on new rows for `evaluate`, and on its own out-of-fold rows for `fit`."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ncjax.cli import measures
from ncjax.cli.findings import Findings
from ncjax.cli.importance import giveaways, importances
from ncjax.cli.saved import Saved
from ncjax.cli.supervised import label_positions
from ncjax.data.checks import check_weights
from ncjax.estimators.held_out import held_out, oof_intervals

COVERAGE = 0.9
CHUNK_VALUES = 2**15  # of each member's outputs, decomposed at a time
LOSSES = {"loss": "ensemble_error", "member_loss": "average_error"}


@dataclass(frozen=True)
class Labelled:
    """The columns that a model uses, and the truth `(rows, targets)` as numbers or as positions among its classes."""

    x: pd.DataFrame
    y: np.ndarray
    weights: np.ndarray

    @classmethod
    def of(cls, saved: Saved, table: pd.DataFrame, truth: pd.DataFrame, weights: pd.Series | None) -> "Labelled":
        y = _numbers(truth) if saved.classes is None else label_positions(saved.classes, truth.iloc[:, 0])[:, None]
        checked = np.asarray(check_weights(weights, len(table)), float)
        if not checked.any():
            raise ValueError("the weight is zero in every row")
        return cls(saved.inputs(table), y, checked)

    def at(self, rows: np.ndarray) -> "Labelled":
        return Labelled(self.x.iloc[rows], self.y[rows], self.weights[rows])


def _numbers(truth: pd.DataFrame) -> np.ndarray:
    for name, column in truth.items():
        if column.dtype.kind not in "iuf" or np.isinf(column).any():
            raise ValueError(f"the target {name!r} must hold finite numbers, as it did in training")
    return truth.to_numpy(float)


def baselines(saved: Saved, rows: Labelled) -> list[dict[str, Any]]:
    """One for each target, learnt from these rows."""
    if saved.classes is None:
        return [measures.baseline_of_values(y, rows.weights) for y in rows.y.T]
    return [measures.baseline_of_classes(rows.y[:, 0], rows.weights, len(saved.classes))]


def _bounds(intervals: Callable[[float], np.ndarray], asked: float | None) -> np.ndarray | None:
    """A model of very few rows has no interval, which is an error only if one was asked for."""
    try:
        return intervals(asked or COVERAGE)
    except ValueError:
        if asked:
            raise
        return None


def _evaluations(
    saved: Saved, rows: Labelled, predicted: np.ndarray, bounds: Any, coverage: float, chosen: Any
) -> list[measures.Evaluation]:
    constants = saved.notes.get("baselines") or baselines(saved, rows)
    if saved.classes is not None:
        given = saved.targets[0], rows.y[:, 0], predicted, rows.weights, constants[0]
        return [measures.evaluate_classes(*given, classes=saved.classes.tolist(), chosen=chosen)]
    predicted = predicted.reshape(rows.y.shape)
    return [
        measures.evaluate_values(
            name,
            rows.y[:, i],
            predicted[:, i],
            rows.weights,
            constants[i],
            loss=saved.loss,
            bounds=None if bounds is None else bounds.reshape(*rows.y.shape, 2)[:, i],
            coverage=coverage,
        )
        for i, name in enumerate(saved.targets)
    ]


def _findings(saved: Saved, rows: Labelled, which: str, evaluations: Any, terms: dict[str, float]) -> Findings:
    leaks = {each.target: giveaways(rows.x, each) for each in evaluations}
    return Findings(which, evaluations, saved.loss, terms, leaks)


def _decomposition(saved: Saved, rows: Labelled) -> dict[str, float]:
    size = max(1, CHUNK_VALUES // (rows.y.shape[1] if saved.classes is None else len(saved.classes)))
    totals = dict.fromkeys(LOSSES, 0.0)
    for start in range(0, len(rows.y), size):
        some = rows.at(np.arange(start, min(start + size, len(rows.y))))
        y = some.y if saved.classes is None else saved.classes[some.y[:, 0]]
        terms = saved.estimator.decompose(some.x, y).decomposition
        for name, attribute in LOSSES.items():
            totals[name] += some.weights @ getattr(terms, attribute).reshape(len(y), -1).mean(1)
    means = {name: total / rows.weights.sum() for name, total in totals.items()}
    return means | {"ambiguity": means["member_loss"] - means["loss"]}  # the real gain, also under absolute loss


def on_new_rows(
    saved: Saved, rows: Labelled, coverage: float | None, threshold: float | None, positive: str | None
) -> Findings:
    rows, estimator, bounds, chosen = rows.at(np.flatnonzero(rows.weights)), saved.estimator, None, None
    predicted = estimator.predict(rows.x) if saved.classes is None else estimator.predict_proba(rows.x)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # they were given a moment ago
        terms = _decomposition(saved, rows)
        if saved.classes is None:
            bounds = _bounds(lambda coverage: estimator.predict_interval(rows.x, coverage), coverage)
        else:
            chosen = saved.choose_classes(predicted, threshold, positive)
    evaluations = _evaluations(saved, rows, predicted, bounds, coverage or COVERAGE, chosen)
    which = f"{len(rows.y):,} labelled rows"
    if "baselines" not in saved.notes:
        which += ", which also set the baseline"
    return _findings(saved, rows, which, evaluations, terms)


def out_of_fold(saved: Saved, rows: Labelled, in_time_order: bool) -> Findings:
    """Of a model that has just been fitted to these rows."""
    estimator, predicted = saved.estimator, saved.estimator.oof_predictions_
    scored = np.flatnonzero(~np.isnan(predicted.reshape(len(predicted), -1)).any(1) & (rows.weights > 0))
    rows, predicted, bounds, chosen = rows.at(scored), predicted[scored], None, None
    if saved.classes is None:
        bounds = _bounds(lambda coverage: oof_intervals(estimator, coverage)[scored], None)
    else:
        chosen = predicted.argmax(1)
    evaluations = _evaluations(saved, rows, predicted, bounds, COVERAGE, chosen)
    how = "from earlier rows alone" if in_time_order else "by models that did not train on it"
    terms = {name: estimator.cv_terms_[name] for name in (*LOSSES, "ambiguity")}
    return _findings(saved, rows, f"{len(scored):,} rows, each predicted {how}", evaluations, terms)


def held_out_ranking(estimator: Any, rows: Labelled, findings: Findings) -> pd.Series | None:
    """The columns' importances to the last fold's models, on that fold's held-out rows."""
    positions, alone = held_out(estimator)
    some = rows.at(positions)
    return importances(alone, some.x, some.y, some.weights, findings.evaluations)
