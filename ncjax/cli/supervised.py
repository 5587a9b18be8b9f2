"""A table as a learning task: its features, its targets, and which task those mean."""

import warnings
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ncjax.estimators.schema import describe_columns
from ncjax.tables.names import as_label, find_column
from ncjax.tables.options import Conventions, Options
from ncjax.tables.read import read_with_conventions

MOST_NUMBERED_CLASSES = 10


@dataclass(frozen=True)
class Supervised:
    x: pd.DataFrame
    y: Any  # a Series, or a DataFrame for several targets
    targets: list[str]
    task: str
    reason: str
    extras: dict[str, Any]


def _choose_task(y: pd.DataFrame, task: str) -> tuple[str, str]:
    for name, column in y.items():
        if column.dtype.kind in "Mm":
            raise ValueError(f"the target {name!r} holds dates: predict a number of days instead")
    numeric = all(column.dtype.kind in "iuf" for _, column in y.items())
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
    return ("regression", f"the target is numbers with {count} values" + "; --task classification overrides" * whole)


def labelled_rows(table: pd.DataFrame, names: list[str]) -> pd.DataFrame:
    labelled = table[names].notna().all(axis=1)
    if not labelled.any():
        raise ValueError(f"no row has a value for the target {', '.join(map(repr, names))}")
    if not labelled.all():
        warnings.warn(f"left out {(~labelled).sum()} rows that have no target", stacklevel=2)
    return table[labelled]


def _meaning(label: str) -> str | float:
    """The same for the spellings that formats give one label: 1, 1.0, True and TRUE."""
    try:
        return float({"false": 0, "true": 1}.get(label.casefold(), label))
    except ValueError:
        return label.casefold()


def label_positions(classes: np.ndarray, labels: pd.Series) -> np.ndarray:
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


def as_supervised(
    table: pd.DataFrame, targets: tuple[str, ...], task: str, drop: tuple[str, ...], **extras: str | None
) -> Supervised:
    """`extras` name columns that are neither features nor targets, such as weights."""

    def named(names: Any) -> list[str]:
        return list(dict.fromkeys(table.columns[find_column(name, table)] for name in names))

    if not targets:
        raise ValueError(f"name the column to predict with --target, such as {table.columns[-1]!r}")
    names, extra_names = named(targets), {role: named([name])[0] for role, name in extras.items() if name}
    table = labelled_rows(table, names)
    x = table.drop(columns=[*names, *named(drop), *extra_names.values()])
    if not x.shape[1]:
        raise ValueError("the table has no column to predict from; if its separator was missed, pass --separator")
    task, reason = _choose_task(table[names], task)
    y = table[names[0]] if len(names) == 1 else table[names]
    if task == "classification" and y.dtype.kind == "f":
        y = y.map(as_label) if (y % 1).any() else y.astype(np.int64)
    return Supervised(x, y, names, task, reason, {role: table[name] for role, name in extra_names.items()})


def _in_time_order(table: pd.DataFrame, name: str) -> pd.DataFrame:
    times = table.iloc[:, find_column(name, table)]
    if times.isna().any():
        raise ValueError(f"--time: column {name!r} has no value in data row {times.isna().argmax() + 1}")
    if times.dtype.kind not in "iufMm":
        raise ValueError(f"--time needs dates or numbers, and column {name!r} holds text such as {times.iloc[0]!r}")
    if times.nunique() == 1:
        raise ValueError(f"--time: column {name!r} is the same in every row")
    return table.loc[times.sort_values(kind="stable").index]


def read_supervised(
    path: Path,
    reading: Options,
    targets: tuple[str, ...],
    task: str,
    drop: tuple[str, ...],
    keep: tuple[str, ...],
    time: str | None = None,
    **extras: str | None,
) -> tuple[Supervised, Conventions]:
    """`as_supervised` of a file, with class labels as they were written, and in the order of any `time` column."""
    table, found = read_with_conventions(path, reading)
    if time is not None:
        table = _in_time_order(table, time)
    given = as_supervised(table, targets, task, drop, **extras)
    name = given.targets[0]
    fractional = table[name].dtype.kind == "f" and (table[name] % 1).any()
    spelling = found.columns.get(name, {})
    if given.task == "classification" and (fractional or spelling.get("unit") or spelling.get("padded")):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # they were given a moment ago
            labels = read_with_conventions(path, replace(reading, text=(name,)), columns=[name])[0][name]
        given = replace(given, y=labels[given.y.index])
    features = describe_columns(given.x, keep)
    if not any(feature.used for feature in features):
        kinds = ", ".join(f"{feature.name!r} ({feature.kind})" for feature in features[:10])
        raise ValueError(f"every column would be left out: {kinds}. --keep uses an id or free text")
    return given, found
