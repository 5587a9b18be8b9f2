"""A table as a learning task: its features, its targets, and which task those mean."""

import itertools
import re
import warnings
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.model_selection import TimeSeriesSplit

from ncjax.tabular.evaluation.rows import labelled_rows
from ncjax.tabular.reader.names import as_label, find_column, find_columns
from ncjax.tabular.reader.options import Conventions, Options
from ncjax.tabular.reader.read import read_with_conventions
from ncjax.tabular.reader.text import read_text

MOST_NUMBERED_CLASSES = 10


@dataclass(frozen=True)
class Supervised:
    """A table parted into what a fit takes."""

    x: pd.DataFrame
    truth: pd.DataFrame  # a column for each target
    task: str
    reason: str  # for that task
    extras: dict[str, pd.Series]  # such as the weights, by the name of `fit`'s argument
    times: pd.Series | None = None

    @property
    def targets(self) -> list[str]:
        """The targets' names."""
        return list(self.truth)

    @property
    def y(self) -> Any:
        """The targets as `fit` takes them: a series if there is one."""
        return self.truth.squeeze(axis=1)


def _as_classes(y: pd.DataFrame) -> pd.DataFrame:
    """Numbers as labels: integers where NumPy's can hold them, and otherwise text."""
    fits = not (y % 1).any(axis=None) and (y.abs() < 2**63).all(axis=None)
    return y.astype(np.int64) if fits else y.map(as_label)


def _are_numbers(column: pd.Series) -> bool:
    """Whether they are. The reader gives very long ones as Python's integers."""
    return column.dtype.kind in "iuf" or (column.dtype == object and pd.api.types.infer_dtype(column) == "integer")


def _choose_task(y: pd.DataFrame, task: str) -> tuple[str, str]:
    """Regression or classification, and why."""
    for name, column in y.items():
        if column.dtype.kind in "Mm":
            raise ValueError(f"the target {name!r} holds dates: predict a number of days instead")
    numeric = all(_are_numbers(column) for _, column in y.items())
    if y.shape[1] > 1 and (not numeric or task == "classification"):
        raise ValueError("several targets must all be numbers, for regression")
    if task == "regression" and not numeric:
        raise ValueError(f"the target {y.columns[0]!r} holds text such as {y.iloc[0, 0]!r}, so it cannot be regressed")
    if task != "auto":
        return task, "as asked"
    if not numeric:
        return "classification", "the target is not numbers"
    count = y.iloc[:, 0].nunique()
    whole = not (y.iloc[:, 0] % 1).any()
    if y.shape[1] == 1 and (count <= 2 or (whole and count <= min(MOST_NUMBERED_CLASSES, len(y) / 5))):
        return "classification", f"the target has only {count} values; --task regression overrides"
    hint = "; --task classification overrides" if whole else ""
    return "regression", f"the target is numbers with {count} values{hint}"


def as_supervised(
    table: pd.DataFrame, targets: tuple[str, ...], task: str, drop: tuple[str, ...], **extras: str | None
) -> Supervised:
    """A table's task. `extras` name columns that are neither features nor targets, such as weights."""

    def named(names: Any) -> list[str]:
        return list(dict.fromkeys(table.columns[find_columns(names, table)]))

    if not targets:
        raise ValueError(f"name the column to predict with --target, such as {table.columns[-1]!r}")
    names = named(targets)
    extra_names = {role: named([name])[0] for role, name in extras.items() if name}
    table = labelled_rows(table, names)
    x = table.drop(columns=[*names, *named(drop), *extra_names.values()])
    if not x.shape[1]:
        raise ValueError("the table has no column to predict from; if its separator was missed, pass --separator")
    y = table[names]
    task, reason = _choose_task(y, task)
    if task == "regression":
        y = y.astype({name: float for name in names if y[name].dtype == object})
    elif _are_numbers(y.iloc[:, 0]) and y.dtypes.iloc[0].kind not in "iu":
        y = _as_classes(y)
    return Supervised(
        x=x, truth=y, task=task, reason=reason, extras={role: table[name] for role, name in extra_names.items()}
    )


def _sorted_times(column: pd.Series) -> pd.Series:
    """The column of `--time`, checked and in order."""
    name = str(column.name)
    times = column
    if times.dtype.kind == "O":  # Parquet's text or periods, or times whose offsets differ
        times = read_text(name, times.astype("string"))[0]
        times = pd.to_datetime(times, utc=True) if pd.api.types.infer_dtype(times) == "datetime" else times
    if times.isna().any():
        raise ValueError(f"--time: column {name!r} has no value in data row {times.isna().argmax() + 1}")
    if not _are_numbers(times) and times.dtype.kind not in "Mm":
        raise ValueError(f"--time needs dates or numbers, and column {name!r} holds text such as {times.iloc[0]!r}")
    if times.nunique() == 1:
        raise ValueError(f"--time: column {name!r} is the same in every row")
    return times.sort_values(kind="stable")


def folds_in_time(times: Any, n_folds: int) -> list[tuple[np.ndarray, np.ndarray]]:
    """`TimeSeriesSplit`'s folds of sorted times, with each boundary moved back so that equal times stay together."""
    if n_folds >= len(times):
        raise ValueError(f"with --time, --folds must be below the number of rows, {len(times):,}; got {n_folds}")
    starts = np.searchsorted(times, times.iloc[[held[0] for _, held in TimeSeriesSplit(n_folds).split(times)]])
    starts = np.unique(starts.clip(min=np.searchsorted(times, times.iloc[0], "right")))
    return [(np.arange(start), np.arange(start, end)) for start, end in itertools.pairwise([*starts, len(times)])]


def _holds_codes(column: pd.Series) -> bool:
    """Whether a column is text such as 007, as Parquet's may be, which an estimator would read again as numbers."""
    if pd.api.types.infer_dtype(column) != "string":
        return False
    words = column.dropna().unique()
    return len(words) <= len(column) / 2 and any(re.fullmatch("0[0-9]+", word) for word in words)


def read_supervised(
    path: Path,
    reading: Options,
    targets: tuple[str, ...],
    task: str,
    drop: tuple[str, ...],
    time: str | None = None,
    **extras: str | None,
) -> tuple[Supervised, Conventions]:
    """A file's task, with class labels as they were written, and in the order of any `time` column."""
    table, found = read_with_conventions(path, reading)
    times = None if time is None else _sorted_times(table.iloc[:, find_column(time, table)])
    given = as_supervised(table if times is None else table.loc[times.index], targets, task, drop, **extras)
    name = given.targets[0]
    truth = given.truth
    spelling = found.columns.get(name, {})
    fractional = table[name].dtype.kind == "f" and (table[name] % 1).any()
    if given.task == "classification" and (fractional or spelling.get("unit") or spelling.get("padded")):
        with warnings.catch_warnings(action="ignore"):  # they were given a moment ago
            truth = read_with_conventions(path, replace(reading, text=(name,)), columns=[name])[0].loc[truth.index]
    x = given.x.astype({name: "category" for name, column in given.x.items() if _holds_codes(column)})
    return replace(given, x=x, truth=truth, times=None if times is None else times[truth.index]), found
