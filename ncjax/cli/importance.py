"""Which columns a model leans on, and whether one of them gives the answer away."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import rankdata
from sklearn.inspection import permutation_importance
from sklearn.model_selection import KFold, cross_val_predict
from sklearn.tree import DecisionTreeRegressor

from ncjax.cli.measures import Evaluation, headline_value

MOST_ROWS = 2000
MOST_COLUMNS = 200  # to shuffle, as the time grows with their square
SHUFFLES = 3
NEARLY_PERFECT = {"classes": 0.9, "values": 0.97}  # the share of the variance that one column explains
LEAST_ROWS, MOST_CLASSES = 30, 50  # to look for such a column


def _sample(n_rows: int) -> np.ndarray:
    return np.random.default_rng(0).permutation(n_rows)[:MOST_ROWS]


def importances(
    model: Any, x: pd.DataFrame, y: np.ndarray, weights: np.ndarray, evaluations: Sequence[Evaluation]
) -> pd.Series | None:
    """By what share the error rises when each column is shuffled, the largest first. None for too many columns.

    The rows must be new to the model. `y` is `(rows, targets)`, with an evaluation for each target.
    """
    if x.shape[1] > MOST_COLUMNS:
        return None

    def score(model: Any, x: pd.DataFrame, y: np.ndarray, sample_weight: np.ndarray) -> float:
        predicted = [model.predict_proba(x)] if evaluations[0].classes else model.predict(x).reshape(len(x), -1).T
        errors = [
            headline_value(own.headline, truth, f, sample_weight) / max(own.measures[own.headline][0], 1e-12)
            for own, truth, f in zip(evaluations, y.T, predicted, strict=True)
        ]
        return -float(np.mean(errors))

    counted = np.flatnonzero(weights)
    rows = counted[_sample(len(counted))]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # of new categories and the like, at every shuffle
        found = permutation_importance(
            model, x.iloc[rows], y[rows], scoring=score, n_repeats=SHUFFLES, random_state=0, sample_weight=weights[rows]
        )
    return pd.Series(found.importances_mean, x.columns).sort_values(ascending=False, kind="stable")


def giveaways(x: pd.DataFrame, evaluation: Evaluation) -> list[str]:
    """The columns from which, alone, a tree predicts the evaluation's rows nearly perfectly."""
    model, baseline = evaluation.measures[evaluation.headline]
    rows = _sample(len(x))
    truth = evaluation.truth[rows]
    if model > baseline / 2 or len(rows) < LEAST_ROWS or not np.ptp(truth) or len(evaluation.classes) > MOST_CLASSES:
        return []
    # Ranks, so that a few huge values neither make a score nor spoil one.
    y = (truth[:, None] == np.unique(truth)) * 1.0 if evaluation.classes else rankdata(truth)
    tree, found = DecisionTreeRegressor(min_samples_leaf=2, random_state=0), []
    for name, column in x.iloc[rows].items():
        is_ordered = column.dtype.kind in "iufMm"
        codes = pd.factorize(column, sort=is_ordered)[0]  # a missing value gets -1
        predicted = cross_val_predict(tree, codes[:, None], y, cv=KFold(3))
        explained = 1 - ((predicted - y) ** 2).sum() / ((y - y.mean(0)) ** 2).sum()
        if explained >= NEARLY_PERFECT["classes" if evaluation.classes else "values"]:
            found.append(str(name))
    return found
