"""Which columns a model leans on, how its prediction moves with each, and whether one gives the answer away."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import rankdata
from sklearn.model_selection import KFold, cross_val_predict
from sklearn.tree import DecisionTreeRegressor

from ncjax.tabular.columns.schema import Feature, Quantity, first_slots, quantities
from ncjax.tabular.columns.values import UNSEEN
from ncjax.tabular.evaluation.measures import Scores
from ncjax.tabular.evaluation.rows import Labelled

MOST_ROWS = 2000
MOST_COLUMNS = 200  # to shuffle, as the time grows with their square
MOST_SHUFFLES = 3
ENOUGH_PREDICTIONS = 120_000  # so a wide table's columns are shuffled fewer times
MOST_EFFECTS = 6
EFFECT_ROWS = 150
LEVELS = np.linspace(0.02, 0.98, 25)  # the quantiles at which a number's effect is taken
MOST_CATEGORIES = 8  # the commonest, whose effects are taken
NEARLY_PERFECT = {"classes": 0.9, "values": 0.97}  # the share of the variance that one column explains
# The limits within which such a column is looked for.
LEAST_ROWS = 30
MOST_CLASSES = 50


def _sample(weights: np.ndarray) -> np.ndarray:
    """The positions of some rows that have weight, in a random order."""
    return np.random.default_rng(0).permutation(np.flatnonzero(weights))[:MOST_ROWS]


def _replaced(values: np.ndarray, replaced: list[Quantity], donors: np.ndarray) -> np.ndarray:
    """The rows with some quantities taken from the `donors`."""
    changed = values.copy()
    for quantity in replaced:
        changed[:, quantity.slots] = donors[..., quantity.slots]
    return changed


def from_column(model: Any, name: str) -> list[Quantity]:
    """A column's own value, and for a date each gap that it is an end of."""
    return [quantity for quantity in quantities(model.features_) if name in quantity.columns]


def importances(model: Any, rows: Labelled, scores: list[Scores]) -> pd.Series | None:
    """By what share the error rises when each column is shuffled, the largest first. None for too many columns.

    The rows must be new to the model, and there are `scores` for each target.
    """
    used = first_slots(model.features_)
    if len(used) > MOST_COLUMNS:
        return None
    rows = rows.at(_sample(rows.weights))
    usual = [max(target.error(target.model), 1e-12) for target in scores]
    truths = rows.y.to_numpy().T
    headline = scores[0].headline
    rng = np.random.default_rng(0)

    def error(values: np.ndarray) -> float:
        predicted = model._predictions(values)
        by_target = zip(truths, [predicted] if scores[0].classes else predicted.T, strict=True)
        return float(np.mean(np.divide([headline.value(truth, f, rows.weights) for truth, f in by_target], usual)))

    n_shuffles = np.clip(ENOUGH_PREDICTIONS // max(1, len(rows.y) * len(used)), 1, MOST_SHUFFLES)
    shuffles = [rng.permutation(rows.values) for _ in range(n_shuffles)]
    errors = {}
    for feature, _ in used:
        shuffled = from_column(model, feature.name)
        errors[feature.name] = np.mean([error(_replaced(rows.values, shuffled, donors)) for donors in shuffles])
    return (pd.Series(errors, dtype=float) - error(rows.values)).sort_values(ascending=False, kind="stable")


def _grid(feature: Feature, column: np.ndarray) -> tuple[np.ndarray, pd.Index]:
    """The values to try in a column, as the positions of rows that have them, and as the user would write them."""
    present = ~np.isnan(column) & ((column != UNSEEN) | (not feature.categories))
    distinct, first, counts = np.unique(column[present], return_index=True, return_counts=True)
    if feature.categories:
        picked = np.sort(np.argsort(-counts, kind="stable")[:MOST_CATEGORIES])
    else:
        is_mostly_one = np.max(counts, initial=0) > 0.9 * counts.sum()  # whose quantiles would miss all other values
        shares = np.ones(len(counts)) if is_mostly_one else counts
        picked = np.unique(np.searchsorted(np.cumsum(shares), LEVELS * shares.sum()))[: len(distinct)]
    shown: Any = distinct[picked]
    if feature.categories:
        shown = [feature.categories[int(code)] for code in shown]
    elif feature.kind == "date":
        shown = (86400 * shown).round().astype("M8[s]")
    return np.flatnonzero(present)[first[picked]], pd.Index(shown, name=feature.name)


def effect(model: Any, rows: Labelled, quantity: Quantity) -> pd.DataFrame:
    """The partial dependence (Friedman 2001) of each output on a column or a gap, with a row for each value tried."""
    rows = rows.at(_sample(rows.weights))
    donors, index = _grid(quantity.feature, rows.values[:, quantity.slots.start])
    some = rows.values[:EFFECT_ROWS]
    weights = rows.weights
    predicted = (model._predictions(_replaced(some, [quantity], rows.values[donor])) for donor in donors)
    means = [np.average(outputs, 0, weights[:EFFECT_ROWS]) for outputs in predicted]
    return pd.DataFrame(means, index, range(model._predictions(some[:1]).shape[1]), float)


def giveaways(features: tuple[Feature, ...], values: np.ndarray, scores: Scores) -> list[tuple[str, ...]]:
    """Each column, and each gap's two dates, from which alone a tree predicts the scored rows nearly perfectly."""
    rows = _sample(scores.weights)
    truth = scores.truth[rows]
    is_good = scores.error(scores.model) <= scores.error(scores.baseline) / 2
    if not is_good or len(rows) < LEAST_ROWS or not np.ptp(truth) or len(scores.classes) > MOST_CLASSES:
        return []
    # Ranks, so that a few huge values neither make a score nor spoil one.
    y = (truth[:, None] == np.unique(truth)) * 1.0 if scores.classes else rankdata(truth)
    tree = DecisionTreeRegressor(min_samples_leaf=2, random_state=0)
    found = []
    for _, slots, columns in quantities(features):
        codes = pd.factorize(values[rows, slots.start], sort=True)[0]  # a missing value gets -1
        predicted = cross_val_predict(tree, codes[:, None], y, cv=KFold(3))
        explained = 1 - ((predicted - y) ** 2).sum() / ((y - y.mean(0)) ** 2).sum()
        if explained >= NEARLY_PERFECT["classes" if scores.classes else "values"]:
            found.append(columns)
    return found
