"""Evaluating an estimator: on new rows, or on its own out-of-fold rows straight after a fit."""

import warnings
from collections.abc import Callable
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np

from ncjax.runtime.messages import noted_warnings, noting_warnings, warn
from ncjax.studies.diagnosis.others import unwrap
from ncjax.tabular.columns.stray_dates import without_slips
from ncjax.tabular.estimators.base import NCEstimator
from ncjax.tabular.estimators.decisions import Policy, make_policy
from ncjax.tabular.estimators.intervals import all_bounds
from ncjax.tabular.estimators.regressor import NCRegressor, interval_levels
from ncjax.tabular.estimators.summary import hash_rows, learn_baseline
from ncjax.tabular.evaluation.measures import Predictions, Scores, constant_predictions, training_loss
from ncjax.tabular.evaluation.result import Evaluation
from ncjax.tabular.evaluation.rows import Labelled, classes_of

COVERAGE = 0.9
# The limits within which the rows that are left, without the training rows, give a verdict.
LEAST_NEW_ROWS = 10
MOST_CHANCE = 0.3  # that a new row is equal to a training row
CHUNK_VALUES = 2**15  # of each member's outputs, decomposed at a time
TERMS = {"loss": "ensemble_error", "member_loss": "average_error", "ambiguity": "ambiguity", "remainder": "remainder"}


def _bounds(intervals: Callable[[float], np.ndarray], asked: float | None) -> np.ndarray | None:
    """A regressor's intervals. One of very few rows has none, which is an error only if they were asked for."""
    try:
        return intervals(asked or COVERAGE)
    except ValueError:
        if asked:
            raise
        return None


def _scores(
    model: Any, rows: Labelled, predicted: np.ndarray, bounds: np.ndarray | None, coverage: float, policy: Policy
) -> list[Scores]:
    """Each target's scores, from a classifier's probabilities or from a regressor's predictions and `bounds`."""
    headline = training_loss(model)[1]
    classes = classes_of(model)
    scores = []
    for i, (target, y) in enumerate(rows.y.items()):
        if classes:
            predictions = Predictions(predicted, policy.choose(predicted))
        else:
            ends = None if bounds is None else bounds.reshape(len(y), -1, 2)[:, i]
            predictions = Predictions(predicted.reshape(len(y), -1)[:, i], bounds=ends)
        truth = y.to_numpy()
        baseline = model.baselines_[i] if model.baselines_ else learn_baseline(truth, rows.weights, len(classes))
        constant = constant_predictions(baseline, headline, coverage, len(y))
        scores.append(
            Scores(
                target=str(target),
                truth=truth,
                weights=rows.weights,
                model=predictions,
                baseline=constant,
                headline=headline,
                classes=classes,
                groups=rows.groups,
                policy=policy,
                coverage=coverage,
            )
        )
    return scores


def _decomposition(model: Any, rows: Labelled) -> dict[str, float]:
    """The terms of the model's loss, as weighted means over the rows."""
    size = max(1, CHUNK_VALUES // (len(classes_of(model)) or rows.y.shape[1]))
    totals = dict.fromkeys(TERMS, 0.0)
    for start in range(0, len(rows.y), size):
        some = rows.at(np.arange(start, min(start + size, len(rows.y))))
        terms = some.decompose(model).decomposition
        for name, attribute in TERMS.items():
            totals[name] += some.weights @ getattr(terms, attribute).reshape(len(some.y), -1).mean(1)
    return {name: float(total / rows.weights.sum()) for name, total in totals.items()}


def _without_training_rows(model: Any, rows: Labelled) -> tuple[Labelled, str, bool]:
    """The rows to measure, those in words, and whether training rows are still among them."""
    seen = model._seen_rows
    is_seen = np.zeros(len(rows.y), bool)
    if seen is not None:
        as_in_training = without_slips(model.features_, rows.values.copy())
        is_seen = seen.among(hash_rows(model.features_, as_in_training, rows.y.to_numpy(float)))
    if not is_seen.any():
        return rows, f"{len(rows.y):,} labelled rows", False
    n_seen = int(is_seen.sum())
    n_new = int((~is_seen).sum())
    # Where new rows are often equal to old ones, leaving those out would leave only the unusual.
    if n_new < LEAST_NEW_ROWS or seen.chance > MOST_CHANCE:
        warn(f"the model was trained on {n_seen:,} of these {len(rows.y):,} rows, so its measures on them are too good")
        return rows, f"{len(rows.y):,} labelled rows, of which it was trained on {n_seen:,}", True
    warn(f"left out {n_seen:,} rows that the model was trained on")
    return (
        rows.at(np.flatnonzero(~is_seen)),
        f"{n_new:,} labelled rows, without {n_seen:,} that it was trained on",
        False,
    )


@noting_warnings()
def evaluate(
    model: Any,
    X: Any,
    y: Any,
    *,
    sample_weight: Any = None,
    groups: Any = None,
    coverage: float | None = None,
    threshold: float | None = None,
    positive: Any = None,
    costs: Any = None,
) -> Evaluation:
    """Measure a fitted estimator on rows that it did not train on, beside a baseline that ignores the columns.

    Any of its training rows are left out, with a warning. On those alone there are measures, but no verdict.
    The result also says which columns have drifted, and keeps every warning.

    Args:
        model: an `NCClassifier` or an `NCRegressor`, also at the end of a pipeline or within a fitted search.
        X: `(rows, columns)`, as for `predict`.
        y: those rows' true values. A row that has none is left out, with a warning.
        sample_weight: `(rows,)`. Every measure follows them, though the confusion matrix counts rows.
        groups: `(rows,)`. For the verdict, the rows of a group count as one piece of evidence.
        coverage: for a regressor, that of the intervals to check. None is 0.9.
        threshold: for two classes, choose the positive one where its probability is at least this.
        positive: which of two classes that is. None takes 1, true or yes, or else the rarer in training.
        costs: choose the class of least expected cost, and measure the cost; as for `NCClassifier.predict`.

    Returns:
        An `Evaluation`: print it, show it in a notebook, or take its `to_frame()` and its `report(path)`.

    Examples:
        >>> import ncjax
        >>> x, y = ncjax.datasets.heart()
        >>> model = ncjax.NCClassifier(random_state=0).fit(x[:200], y[:200])
        >>> accuracy = ncjax.evaluate(model, x[200:], y[200:]).to_frame().loc["accuracy"]
        >>> bool(accuracy.model > 0.75 > accuracy.baseline)
        True
    """
    model, prepare = unwrap(model)
    if not isinstance(model, NCEstimator):
        raise TypeError(f"evaluate takes an NCClassifier or an NCRegressor; for a {type(model).__name__}, see diagnose")
    x = prepare(X)
    rows = Labelled.of(model, x, y, sample_weight, groups)
    policy = make_policy(model, threshold, positive, costs)
    given = rows.at(np.flatnonzero(rows.weights))
    bounds = None
    if coverage is not None and (classes_of(model) or not (isinstance(coverage, Real) and 0 < float(coverage) < 1)):
        raise ValueError(f"coverage is for a regressor, and must be between 0 and 1; got {coverage!r}")
    rows, description, is_trained_on = _without_training_rows(model, given)
    if not classes_of(model):
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # they were given a moment ago
            bounds = _bounds(lambda level: model.predict_interval(x, level)[rows.y.index], coverage)
    coverage = coverage or COVERAGE
    scores = _scores(model, rows, model._predictions(rows.values), bounds, coverage, policy)
    scores = [replace(of_target, is_trained_on=is_trained_on) for of_target in scores]
    if not model.baselines_:
        description += ", which also set the baseline"
    return Evaluation(
        description=description,
        decomposition=_decomposition(model, rows),
        coverage=coverage,
        _scores=scores,
        _rows=rows,
        _unseen=(model, rows),
        _warned=noted_warnings(),
        _given=given,
    )


def held_out(estimator: Any) -> tuple[np.ndarray, Any]:
    """The positions of the last fold's held-out rows, and the estimator with that fold's models alone."""
    rows, fold = estimator._last_fold
    alone = object.__new__(type(estimator))  # `copy.copy` would go by way of the saved format
    vars(alone).update(vars(estimator), folds_=[fold])
    return rows, alone


def oof_intervals(estimator: NCRegressor, coverage: float) -> np.ndarray:
    """`predict_interval` for `oof_predictions_`. These rows set the intervals, so overall they cover by design."""
    rows, centre, spreads = estimator._oof_spreads
    bounds = np.full((*estimator.oof_predictions_.shape, 2), np.nan)
    bounds[rows] = estimator._quantiles(all_bounds(estimator.intervals_, spreads, centre, interval_levels(coverage)))
    return bounds


def out_of_fold(model: Any, rows: Labelled, in_time_order: bool) -> Evaluation:
    """Evaluate a model that has just been fitted to these rows, by its out-of-fold predictions."""
    values = model.oof_predictions_
    last_rows, last_fold = held_out(model)
    scored = np.flatnonzero(~np.isnan(values.reshape(len(values), -1)).any(1) & (rows.weights > 0))
    bounds = None if classes_of(model) else _bounds(lambda level: oof_intervals(model, level)[scored], asked=None)
    scores = _scores(model, rows.at(scored), values[scored], bounds, COVERAGE, make_policy(model))
    how = "from earlier rows alone" if in_time_order else "by models that did not train on it"
    description = f"{len(scored):,} rows, each predicted {how}"
    terms = {name: model.cv_terms_[name] for name in TERMS}
    return Evaluation(
        description=description,
        decomposition=terms,
        coverage=COVERAGE,
        _scores=scores,
        _rows=rows.at(scored),
        _unseen=(last_fold, rows.at(last_rows)),
    )
