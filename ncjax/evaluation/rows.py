"""Rows whose true values are known, in the form that the measures take."""

from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from ncjax.data.checks import check_weights
from ncjax.tables.names import as_label


def classes_of(model: Any) -> list[Any]:
    """A classifier's labels. A regressor has none."""
    return model.classes_.tolist() if hasattr(model, "classes_") else []


def used_columns(model: Any, table: pd.DataFrame) -> pd.DataFrame:
    used = [feature.name for feature in model.features_ if feature.used]
    return table[used] if used else table


def _meaning(label: str) -> str | float:
    """What a label means, which is the same for the spellings that formats give it: 1, 1.0, True and TRUE."""
    try:
        return float({"false": 0, "true": 1}.get(label.casefold(), label))
    except ValueError:
        return label.casefold()


def label_positions(classes: list[Any], labels: pd.Series) -> np.ndarray:
    """Where each label stands among a model's classes: by its spelling, or else by a meaning that only one has."""
    known = [as_label(label) for label in classes]
    meanings = [_meaning(label) for label in known]

    def position(label: str) -> int:
        if label in known:
            return known.index(label)
        return meanings.index(_meaning(label)) if meanings.count(_meaning(label)) == 1 else -1

    rows, distinct = pd.factorize(labels)
    positions = np.array([position(as_label(label)) for label in distinct])[rows]
    if (positions < 0).any():
        row = np.argmin(positions)
        raise ValueError(
            f"column {labels.name!r} has {as_label(labels.iloc[row])!r} in data row {labels.index[row] + 1}, "
            f"which is not among the model's classes, such as {', '.join(map(repr, known[:10]))}"
        )
    return positions


class Labelled(NamedTuple):
    """The columns that a model uses, and each row's truth, weight and group."""

    x: pd.DataFrame
    y: pd.DataFrame  # a column for each target: numbers, or positions among the classes
    weights: np.ndarray
    groups: np.ndarray

    @classmethod
    def of(cls, model: Any, x: pd.DataFrame, y: pd.DataFrame, sample_weight: Any = None, groups: Any = None) -> Self:
        classes, weights = classes_of(model), np.asarray(check_weights(sample_weight, len(x)), float)
        if not weights.any():
            raise ValueError("the weight is zero in every row")
        for name, column in y.items():
            if not classes and (column.dtype.kind not in "iuf" or np.isinf(column).any()):
                raise ValueError(f"the target {name!r} must hold finite numbers, as it did in training")
        y = y.apply(lambda labels: label_positions(classes, labels)) if classes else y.astype(float)
        groups = np.arange(len(x)) if groups is None else pd.factorize(groups)[0]
        return cls(used_columns(model, x), y, weights, groups)

    def at(self, rows: np.ndarray) -> "Labelled":
        return Labelled(self.x.iloc[rows], self.y.iloc[rows], self.weights[rows], self.groups[rows])

    def truth(self, model: Any) -> np.ndarray:
        """The targets as the model's own methods take them."""
        return model.classes_[self.y.iloc[:, 0]] if classes_of(model) else self.y.to_numpy()
