"""A table of members' predictions as the arrays that `diagnose` takes."""

from typing import Any

import numpy as np
import pandas as pd

from ncjax.studies.diagnosis.diagnose import diagnose
from ncjax.studies.diagnosis.result import named
from ncjax.tabular.columns.schema import describe_typed
from ncjax.tabular.reader.names import find_column, find_columns
from ncjax.theory.losses import resolve_loss
from ncjax.theory.predictions import takes_labels


def _by_trial(table: pd.DataFrame, trial: str, target: str) -> list[pd.DataFrame]:
    parts = [part for _, part in table.groupby(trial, sort=False)]
    for part in parts:
        if not np.array_equal(part[target], parts[0][target]):
            raise ValueError(
                f"trial {part[trial].tolist()[0]!r} does not list the first trial's targets in their order"
            )
    return parts


def diagnose_table(
    table: pd.DataFrame, target: str | None, loss: str | None, trial: str | None, drop: Any, median: bool
) -> Any:
    """The diagnosis of a table that has a column for each member, and one for the truth."""
    if target is None:
        raise ValueError(
            f"name the column of true values with --target, such as {table.columns[-1]!r}, or pass --model"
        )
    table = table.drop(columns=table.columns[find_columns(drop, table)])
    target = str(table.columns[find_column(target, table)])
    trial = trial and str(table.columns[find_column(trial, table)])
    members = [name for name in table if name not in (target, trial)]
    if not members:
        raise ValueError("the table has no column of predictions")
    loss = loss or ("squared" if table[target].dtype.kind in "iuf" else "zero_one")
    scoring = resolve_loss(loss)
    needs_numbers = not takes_labels(scoring) or table[target].dtype.kind in "iuf"
    for name, column in table.items():
        if column.isna().any():
            raise ValueError(f"column {name!r} has no value in data row {column.isna().argmax() + 1}")
        if name != trial and (column.dtype.kind in "iuf") != needs_numbers:
            raise ValueError(
                f"column {name!r} holds {column.tolist()[0]!r}, which {loss} loss cannot score here: see --drop"
            )
        counts_rows = name == "column_1" and len(column) > 1 and column.tolist() == list(range(len(column)))
        if name in members and (describe_typed(str(name), column, keep=False).kind == "id" or counts_rows):
            raise ValueError(f"column {name!r} looks like an id, not a member: pass --drop {name!r}")
    parts = _by_trial(table, trial, target) if trial else [table]
    f = np.stack([part[members].to_numpy().T for part in parts])
    y = parts[0][target].to_numpy()
    f = f if trial else f[0]
    if scoring.labels:  # each column is the probability of class 1
        if not np.isin(y, (0, 1)).all():
            raise ValueError(f"{loss} needs a 0/1 target, and each member's probability of 1")
        f = np.stack([1 - f, f], -1)
        y = y.astype(int)
    found = diagnose(f, None, y, loss=loss, outputs="probabilities", combiner="median" if median else None)
    return named(found, members)
