"""The columns that `ncjax predict --explain` adds: each row's strongest reasons."""

from typing import Any

import numpy as np
import pandas as pd

from ncjax.cli.saved import Saved
from ncjax.cli.terminal import tell
from ncjax.tabular.evaluation.words import number
from ncjax.tabular.reader.names import as_label, find_column

N_REASONS = 3


def _as_text(column: pd.Series) -> np.ndarray:
    """A column's values in one type, so that any of a table's can stand in one column of the output."""
    is_days = column.dtype.kind == "M" and (column.dropna().dt.normalize() == column.dropna()).all()
    values = column.dt.date if is_days else column
    return np.array([None if pd.isna(value) else as_label(value) for value in values], object)


def reasons(saved: Saved, table: pd.DataFrame, explained: Any) -> dict[str, Any]:
    """The columns whose parts are largest in size, with the row's value in each and the part.

    `explained` is the `target` of the estimator's `explain`.
    """
    model = saved.estimator
    parts = model.explain(table, explained)
    is_used = [feature.used for feature in model.features_]
    names = np.array([feature.name for feature in model.features_], object)[is_used]
    sizes = parts.to_numpy()[:, :-1][:, is_used]
    rows = np.arange(len(table))
    strongest = np.argsort(-np.abs(sizes), axis=1, kind="stable")[:, :N_REASONS]
    target = saved.targets[0 if saved.classes else find_column(parts.columns.name, saved.targets)]
    columns = {}
    for rank, picked in enumerate(strongest.T, 1):
        values = np.empty(len(table), object)
        name = f"{target}_reason_{rank}"
        for i in np.unique(picked):
            values[picked == i] = _as_text(table[names[i]][picked == i])
        columns |= {name: names[picked], f"{name}_value": values, f"{name}_part": sizes[rows, picked]}
    scale = f"the {parts.columns.name}" if saved.classes else repr(target)
    start = f", from a baseline of {number(parts.baseline.iloc[0])}" if parts.baseline.nunique() == 1 else ""
    tell(f"a reason's part is what that column adds to {scale}{start}")
    return columns
