"""Which columns a model leans on, and whether one of them gives the answer away."""

import warnings
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import rankdata
from sklearn.inspection import permutation_importance
from sklearn.model_selection import KFold, cross_val_predict
from sklearn.tree import DecisionTreeRegressor

from ncjax.evaluation.measures import Scores
from ncjax.evaluation.rows import Labelled

MOST_ROWS = 2000
MOST_COLUMNS = 200  # to shuffle, as the time grows with their square
SHUFFLES = 3
NEARLY_PERFECT = {"classes": 0.9, "values": 0.97}  # the share of the variance that one column explains
LEAST_ROWS, MOST_CLASSES = 30, 50  # to look for such a column


def _sample(n_rows: int) -> np.ndarray:
    return np.random.default_rng(0).permutation(n_rows)[:MOST_ROWS]


def importances(model: Any, rows: Labelled, scores: list[Scores]) -> pd.Series | None:
    """By what share the error rises when each column is shuffled, the largest first. None for too many columns.

    The rows must be new to the model, and there are `scores` for each target.
    """
    if rows.x.shape[1] > MOST_COLUMNS:
        return None
    counted = np.flatnonzero(rows.weights)
    rows, usual = rows.at(counted[_sample(len(counted))]), [max(each.error(each.model), 1e-12) for each in scores]

    def score(model: Any, x: pd.DataFrame, y: np.ndarray) -> float:
        predicted = [model.predict_proba(x)] if scores[0].classes else model.predict(x).reshape(len(x), -1).T
        errors = [scores[0].headline.value(truth, f, rows.weights) for truth, f in zip(y.T, predicted, strict=True)]
        return -float(np.mean(np.divide(errors, usual)))

    with warnings.catch_warnings(action="ignore", category=UserWarning):  # of new categories, at every shuffle
        found = permutation_importance(
            model, rows.x, rows.y.to_numpy(), scoring=score, n_repeats=SHUFFLES, random_state=0
        )
    return pd.Series(found.importances_mean, rows.x.columns).sort_values(ascending=False, kind="stable")


def giveaways(x: pd.DataFrame, scores: Scores) -> list[str]:
    """The columns from which, alone, a tree predicts the scored rows nearly perfectly."""
    rows = _sample(len(x))
    truth, is_good = scores.truth[rows], scores.error(scores.model) <= scores.error(scores.baseline) / 2
    if not is_good or len(rows) < LEAST_ROWS or not np.ptp(truth) or len(scores.classes) > MOST_CLASSES:
        return []
    # Ranks, so that a few huge values neither make a score nor spoil one.
    y = (truth[:, None] == np.unique(truth)) * 1.0 if scores.classes else rankdata(truth)
    tree, found = DecisionTreeRegressor(min_samples_leaf=2, random_state=0), []
    for name, column in x.iloc[rows].items():
        is_ordered = column.dtype.kind in "iufMm"
        codes = pd.factorize(column, sort=is_ordered)[0]  # a missing value gets -1
        predicted = cross_val_predict(tree, codes[:, None], y, cv=KFold(3))
        explained = 1 - ((predicted - y) ** 2).sum() / ((y - y.mean(0)) ** 2).sum()
        if explained >= NEARLY_PERFECT["classes" if scores.classes else "values"]:
            found.append(str(name))
    return found
