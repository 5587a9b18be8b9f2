"""Rows whose true values are known, in the form that the measures take."""

from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from ncjax.runtime.messages import warn
from ncjax.studies.diagnosis.result import Diagnosis
from ncjax.tabular.columns.values import as_table
from ncjax.tabular.estimators.decisions import class_position, some_labels
from ncjax.tabular.estimators.summary import target_names
from ncjax.tabular.reader.names import as_label
from ncjax.training.checks import check_weights


def classes_of(model: Any) -> list[Any]:
    """A classifier's labels. A regressor has none."""
    return model.classes_.tolist() if hasattr(model, "classes_") else []


def label_positions(classes: list[Any], labels: pd.Series) -> np.ndarray:
    """Where each label stands among a model's classes."""
    rows, distinct = pd.factorize(labels)
    positions = [class_position(classes, label) for label in distinct]
    if None in positions:
        row = np.argmax(rows == positions.index(None))
        raise ValueError(
            f"column {labels.name!r} has {as_label(labels.iloc[row])!r} in data row {labels.index[row] + 1}, "
            f"which is not among the model's classes: {some_labels(classes)}"
        )
    return np.array(positions)[rows]


def labelled_rows(table: pd.DataFrame, names: list[str]) -> pd.DataFrame:
    """The rows that have a value for each of these targets."""
    labelled = table[names].notna().all(axis=1)
    if not labelled.any():
        raise ValueError(f"no row has a value for the target {', '.join(map(repr, names))}")
    if not labelled.all():
        warn(f"left out {(~labelled).sum()} rows that have no target")
    return table[labelled]


def _target_table(model: Any, y: Any) -> pd.DataFrame:
    """`y` with a named column for each of the model's targets, in its order, and rows that count from 0."""
    known = list(model.target_names_)
    table = pd.DataFrame({0: np.asarray(y)}) if np.ndim(y) == 1 else as_table(y)
    if table.shape[1] != len(known):
        raise ValueError(f"y must have a column for each of the model's targets, {known}; got {table.shape[1]}")
    names = target_names(y, len(known), otherwise=model.target_names_)
    table = table.set_axis(names, axis=1).reset_index(drop=True)
    return table[known] if set(names) == set(known) else table


def _numbers(column: pd.Series) -> np.ndarray:
    column = column.infer_objects()
    if column.dtype.kind not in "biuf" or np.isinf(column.to_numpy(float)).any():
        raise ValueError(f"the target {column.name!r} must hold finite numbers, as it did in training")
    return column.to_numpy(float)


class Labelled(NamedTuple):
    """Rows as a model reads them, with each one's truth, weight and group."""

    values: np.ndarray  # the floats that the table becomes
    y: pd.DataFrame  # a column for each target: numbers, or positions among the classes. Its index is the user's row
    weights: np.ndarray
    groups: np.ndarray

    @classmethod
    def of(cls, model: Any, x: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Check and read what the user gave. Rows that lack a target are left out."""
        values = model._values(x)
        y = _target_table(model, y)
        classes = classes_of(model)
        for name, given in {"y": y, "sample_weight": sample_weight, "groups": groups}.items():
            if given is not None and np.shape(given)[:1] != (len(values),):
                raise ValueError(f"X has {len(values):,} rows, and {name} has the shape {np.shape(given)}")
        y = labelled_rows(y, list(y))
        y = y.apply(lambda column: label_positions(classes, column) if classes else _numbers(column))
        rows = y.index.to_numpy()
        weights = check_weights(None if sample_weight is None else np.asarray(sample_weight)[rows], len(rows), rows)
        if not weights.any():
            raise ValueError("the weight is zero in every row")
        groups = rows if groups is None else pd.factorize(np.ravel(groups), use_na_sentinel=False)[0][rows]
        return cls(values[rows], y, np.asarray(weights, float), groups)

    def at(self, rows: np.ndarray) -> "Labelled":
        """The rows at these positions."""
        return Labelled(self.values[rows], self.y.iloc[rows], self.weights[rows], self.groups[rows])

    def decompose(self, model: Any) -> Diagnosis:
        """The model's `decompose` of these rows."""
        truth = model.classes_[self.y.iloc[:, 0]] if classes_of(model) else self.y.to_numpy()
        return model._decompose(model._outputs(self.values, of_members=True), truth)
