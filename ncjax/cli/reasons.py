"""The columns that `ncjax predict --explain` adds: each row's strongest reasons."""

from typing import Any

import numpy as np
import pandas as pd

from ncjax.cli.saved import Saved
from ncjax.cli.terminal import tell
from ncjax.tabular.estimators.decisions import find_class
from ncjax.tabular.evaluation.words import number
from ncjax.tabular.reader.names import as_label, find_column

N_REASONS = 3


def _as_text(column: pd.Series) -> np.ndarray:
    """A column's values in one type, so that any of a table's can stand in one column of the output."""
    is_days = column.dtype.kind == "M" and (column.dropna().dt.normalize() == column.dropna()).all()
    values = column.dt.date if is_days else column
    return np.array([None if pd.isna(value) else as_label(value) for value in values], object)


def _pushes(saved: Saved, parts: np.ndarray, explained: Any, labels: np.ndarray) -> np.ndarray:
    """How far each part pushed toward its row's label. A number is no decision, so there either direction counts."""
    if not saved.classes:
        return np.abs(parts)
    if np.ndim(explained):  # each row's own label
        return parts
    is_explained = labels == saved.classes[find_class(saved.classes, explained, "the target")]
    return np.where(is_explained[:, None], parts, -parts)


def reasons(saved: Saved, table: pd.DataFrame, explained: Any, labels: np.ndarray) -> dict[str, Any]:
    """The columns that pushed most toward the rows' `labels`, with the row's value in each and its part.

    `explained` is the `target` of the estimator's `explain`. Where fewer columns pushed that way, the rest are blank.
    """
    model = saved.estimator
    parts = model.explain(table, explained)
    is_used = [feature.used for feature in model.features_]
    names = np.array([feature.name for feature in model.features_], object)[is_used]
    sizes = parts.to_numpy()[:, :-1][:, is_used]
    rows = np.arange(len(table))
    pushes = _pushes(saved, sizes, explained, labels)
    strongest = np.argsort(-pushes, axis=1, kind="stable")[:, :N_REASONS]
    target = saved.targets[0 if saved.classes else find_column(parts.columns.name, saved.targets)]
    columns = {}
    for rank, picked in enumerate(strongest.T, 1):
        values = np.empty(len(table), object)
        name = f"{target}_reason_{rank}"
        for i in np.unique(picked):
            values[picked == i] = _as_text(table[names[i]][picked == i])
        is_reason = (pushes[rows, picked] > 0) | (not saved.classes)
        reason = pd.DataFrame({name: names[picked], f"{name}_value": values, f"{name}_part": sizes[rows, picked]})
        reason.loc[~is_reason] = None
        columns |= {str(heading): column.to_numpy() for heading, column in reason.items()}
    scale = f"the {parts.columns.name}" if saved.classes else repr(target)
    start = f", from a baseline of {number(parts.baseline.iloc[0])}" if parts.baseline.nunique() == 1 else ""
    tell(f"a reason's part is what that column adds to {scale}{start}")
    return columns
