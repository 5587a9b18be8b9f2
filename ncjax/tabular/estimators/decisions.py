"""From a classifier's probabilities to a choice: which class a label names, which is positive, and what errors cost."""

import functools
import math
from collections.abc import Mapping
from decimal import Decimal
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ncjax.runtime.messages import first_few
from ncjax.tabular.reader.names import as_label


def _meaning(label: Any) -> str | float:
    """What a label means, which is the same for the spellings that formats give it: 1, 1.0, True and TRUE."""
    word = as_label(label).casefold()
    try:
        return float({"false": 0, "true": 1}.get(word, word))
    except ValueError:
        return word


def class_position(classes: list[Any], label: Any) -> int | None:
    """Where a label stands among the classes: as it is, by its spelling, or by a meaning that only one has."""
    for key in (str, as_label, _meaning):
        known = list(map(key, classes))
        if known.count(key(label)) == 1:
            return known.index(key(label))
    return None


def some_labels(classes: list[Any]) -> str:
    """The classes, or the first ten, for a message."""
    return first_few([repr(label) for label in classes], most=10)


def find_class(classes: list[Any], label: Any, role: str) -> int:
    """The position of a class that the user has named. An error calls the label by its `role`."""
    position = class_position(classes, label)
    if position is None:
        raise ValueError(f"{role} {label!r} is not among the model's classes: {some_labels(classes)}")
    return position


def positive_class(classifier: Any) -> int:
    """Which of two classes is the event: true or yes, or 1 beside 0 or -1, or else the rarer one in training."""
    first, second = meanings = list(map(_meaning, classifier.classes_.tolist()))
    for meaning, other in ((second, first), (first, second)):
        if meaning in ("yes", "y") or (meaning, other) in ((1, 0), (1, -1), ("t", "f")):
            return meanings.index(meaning)
    # Without a record of the classes' shares, the out-of-fold probabilities give them nearly.
    shares = classifier.baselines_[0]["shares"] if classifier.baselines_ else np.nanmean(classifier.oof_predictions_, 0)
    return int(shares[1] <= shares[0])


def _cost_rows(costs: Any) -> list[tuple[Any, Any]]:
    """Each true label with its costs by chosen label, from a mapping of mappings or a frame."""
    if isinstance(costs, pd.DataFrame):
        if (costs.index.name == "true") == (costs.columns.name == "true"):
            raise ValueError(
                "a frame of costs could have the true classes as its rows or as its columns. Name that axis, as in "
                "costs.rename_axis(index='true'), or columns='true' for pd.DataFrame(mapping). Or pass the mapping of "
                "mappings itself, costs[true class][chosen class]"
            )
        rows = costs.iterrows() if costs.index.name == "true" else costs.items()
        return [(true, row[row.notna() | (row.index != true)]) for true, row in rows]  # a right choice may be blank
    if isinstance(costs, Mapping) and all(isinstance(row, Mapping | pd.Series) for row in costs.values()):
        return list(costs.items())
    raise ValueError(
        "costs must be a mapping of mappings, costs[true class][chosen class], or a pandas frame whose axis of true "
        "classes is named 'true'"
    )


def cost_matrix(classes: list[Any], costs: Any) -> np.ndarray:
    """The user's costs, checked, as `(true class, chosen class)`. A right choice costs 0 unless they say otherwise."""
    matrix = np.full((len(classes), len(classes)), np.nan)
    position = functools.cache(lambda label: find_class(classes, label, "the costs' label"))
    for true, row in _cost_rows(costs):
        if_true = matrix[position(true)]
        for chosen, cost in row.items():
            what = f"the cost of choosing {chosen!r} when the truth is {true!r}"
            if not np.isnan(if_true[position(chosen)]):
                raise ValueError(f"{what} is given twice")
            if isinstance(cost, bool) or not isinstance(cost, Real | Decimal) or not math.isfinite(cost):
                raise ValueError(f"{what} must be a finite number; got {cost!r}")
            if_true[position(chosen)] = cost
    np.fill_diagonal(matrix, np.nan_to_num(matrix.diagonal()))
    if np.isnan(matrix).any():
        true, chosen = (classes[i] for i in np.argwhere(np.isnan(matrix))[0])
        raise ValueError(f"every mistake needs a cost, and choosing {chosen!r} when the truth is {true!r} has none")
    return matrix


def choose_classes(probabilities: np.ndarray, costs: np.ndarray | None) -> np.ndarray:
    """Each row's class, by position: that of least expected cost, or with no costs the likeliest."""
    return probabilities.argmax(1) if costs is None else (probabilities @ costs).argmin(1)


class Policy(NamedTuple):
    """How a class is chosen from its probabilities. Classes are known by their positions."""

    positive: int | None = None  # of two classes
    threshold: float | None = None
    costs: np.ndarray | None = None

    def choose(self, probabilities: np.ndarray) -> np.ndarray:
        """Each row's class: the positive one from a threshold up, or else as `choose_classes` has it."""
        if self.threshold is not None and self.positive is not None:
            return np.where(probabilities[:, self.positive] >= self.threshold, self.positive, 1 - self.positive)
        return choose_classes(probabilities, self.costs)


def make_policy(model: Any, threshold: float | None = None, positive: Any = None, costs: Any = None) -> Policy:
    """The policy that the user asks of a fitted model, checked. A regressor has none to ask for."""
    classes = model.classes_.tolist() if hasattr(model, "classes_") else []
    has = f"has {len(classes)}" if classes else "predicts a number"
    for what, given in {"a threshold": threshold, "a positive class": positive}.items():
        if given is not None and len(classes) != 2:
            raise ValueError(f"{what} is for classification with two classes, and this model {has}")
    if costs is not None and not classes:
        raise ValueError(f"costs are for classification, and this model {has}")
    if threshold is not None and costs is not None:
        raise ValueError("a threshold and costs each choose the class: pass one of them")
    if threshold is not None and not (isinstance(threshold, Real) and 0 < float(threshold) < 1):
        raise ValueError(f"the threshold must be between 0 and 1; got {threshold!r}")
    if len(classes) == 2:
        positive = positive_class(model) if positive is None else find_class(classes, positive, "the positive class")
    return Policy(positive, threshold, None if costs is None else cost_matrix(classes, costs))
