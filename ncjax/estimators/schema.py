"""What each column of a DataFrame is: a number, a date, a category, or something to leave out."""

import functools
import re
import warnings
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from ncjax.tables.cells import is_value
from ncjax.tables.grid import check_size
from ncjax.tables.names import as_label, find_column
from ncjax.tables.options import listed

MAX_CATEGORIES = 100_000
LEAST_FOR_PERCENTILES = 20
DATE_PARTS = 5  # besides the time itself: its place in the year (two), the week, and the day (two)

_ID_NAME = re.compile(r"(?i:^(index|row|key|no|nr|uuid|unnamed.*)$|(^|[\W_])id($|[\W_]))|[a-z](Id|ID)$")
_ISO_DATE = r"\s*\d{4}-\d\d-\d\d([T ]\d.*)?\s*"
_CLOCK = r"\s*(\d+):([0-5]\d)(?::([0-5]\d(?:\.\d+)?))?\s*"


@dataclass(frozen=True)
class Feature:
    """`kind` is "number", "date" or "category", or for a column left out, "id", "free text", "constant" or "empty"."""

    name: str
    kind: str
    has_missing: bool = False
    categories: tuple[str, ...] = ()
    # What new rows are compared with. Older files have none of these, and the defaults are lenient.
    blank_share: float = field(default=1.0, repr=False, compare=False)
    rare_share: float = field(default=0.3, repr=False, compare=False)  # of rows whose category no other row has
    percentiles: tuple[float, ...] = field(default=(), repr=False, compare=False)  # a number's 0th, 1st, 99th, 100th

    @property
    def used(self) -> bool:
        return self.kind in ("number", "date", "category")

    @functools.cached_property
    def codes(self) -> dict[str, int]:
        """Each category's position, under its label and in any letter case."""
        codes = {label.casefold(): i for i, label in enumerate(self.categories)}
        codes |= {"0": 0, "1": 1} if self.categories == ("False", "True") else {}
        return codes | {label: i for i, label in enumerate(self.categories)}


def holds(column: pd.Series) -> str:
    """What the column's type says that it holds: "numbers", "dates", "durations", "text" or "other"."""
    if column.dtype.kind in "iuf":
        return "numbers"
    inferred = pd.api.types.infer_dtype(column if column.dtype == object else column.iloc[:1].to_numpy(object))
    if inferred in ("floating", "integer", "mixed-integer-float", "decimal"):
        return "numbers"
    if inferred in ("datetime64", "datetime", "date", "period"):
        return "dates"
    return (
        "durations" if inferred in ("timedelta64", "timedelta", "time") else "text" if inferred == "string" else "other"
    )


def as_seconds(values: pd.Series) -> pd.Series:
    """Durations, and times of day, also as text such as 08:30. Other text gives NaN."""
    if values.dtype.kind == "m" or pd.api.types.infer_dtype(values).startswith("timedelta"):
        return pd.to_timedelta(values.astype(object)).dt.total_seconds()
    hours, minutes, seconds = values.astype(str).str.extract(f"^{_CLOCK}$").to_numpy(float).T
    return pd.Series(3600 * hours + 60 * minutes + np.nan_to_num(seconds))


def _is_id(name: str, values: np.ndarray) -> bool:
    """Nearly every row has its own whole number, and the name says so, or there is none and they are long."""
    unnamed = re.fullmatch(r"column_\d+", name)
    if len(values) < 10 or not (_ID_NAME.search(name) or unnamed) or (values % 1).any():
        return False
    counts_rows = bool((np.diff(values) == 1).all())
    return len(np.unique(values)) >= 0.9 * len(values) and (not unnamed or counts_rows or values.min() >= 50_000)


def _describe_number(name: str, values: pd.Series, keep: bool) -> Feature:
    if not keep and _is_id(name, values.to_numpy() if values.dtype.kind in "iu" else values.to_numpy(float)):
        return Feature(name, "id")
    if len(values) < LEAST_FOR_PERCENTILES:
        return Feature(name, "number")
    with np.errstate(invalid="ignore"):  # an infinity is refused when the values are read
        return Feature(
            name, "number", percentiles=tuple(np.percentile(values.to_numpy(float), [0, 1, 99, 100]).tolist())
        )


def _describe_labels(name: str, values: pd.Series, keep: bool) -> Feature:
    try:
        counts = values.value_counts()
    except TypeError:
        counts = None
    if counts is None or not all(map(pd.api.types.is_scalar, counts.index[:1000])):
        raise TypeError(f"column {name!r}: each argument must be a string, a number or a date; got {values.iloc[0]!r}")
    counts = counts[counts > 0]
    declared = keep or isinstance(values.dtype, pd.CategoricalDtype)
    if len(counts) > 20 and not declared and np.mean([is_value(str(value)) for value in counts.index[:1000]]) > 0.9:
        warnings.warn(
            f"column {name!r} is text that looks like numbers or dates: convert it to use it so", stacklevel=2
        )
    if len(counts) > max(20, 0.5 * len(values)) and not declared:
        return Feature(name, "id" if _ID_NAME.search(name) else "free text")
    if len(counts) > MAX_CATEGORIES:
        raise ValueError(f"column {name!r} has {len(counts):,} categories, and the limit is {MAX_CATEGORIES:,}")
    counts = counts.groupby(np.array([as_label(value) for value in counts.index], object)).sum()
    return Feature(
        name, "category", categories=tuple(counts.index), rare_share=float((counts == 1).sum() / len(values))
    )


def _describe_values(name: str, values: pd.Series, keep: bool) -> Feature:
    held = "other" if isinstance(values.dtype, pd.CategoricalDtype) else holds(values)

    def all_match(pattern: str) -> bool:
        return held == "text" and all(re.fullmatch(pattern, text) for text in values)

    if held == "numbers":
        return _describe_number(name, values, keep)
    if held == "durations" or all_match(_CLOCK):
        return _describe_number(name, as_seconds(values), keep=True)
    return Feature(name, "date") if held == "dates" or all_match(_ISO_DATE) else _describe_labels(name, values, keep)


def _describe(name: str, column: pd.Series, keep: bool) -> Feature:
    if (values := column.dropna()).empty:
        return Feature(name, "empty")
    if column.dtype.kind == "c":
        raise ValueError(f"Complex data not supported: column {name!r}")
    feature, blank_share = _describe_values(name, values, keep), 1 - len(values) / len(column)
    if not blank_share and (values == values.iloc[0]).all():
        return Feature(name, "constant")
    return replace(feature, has_missing=blank_share > 0, blank_share=blank_share) if feature.used else feature


def describe_columns(table: pd.DataFrame, keep: tuple[str, ...] = ()) -> tuple[Feature, ...]:
    """`keep` names columns to use even if they look like ids or free text."""
    check_size(*table.shape)
    if table.columns.has_duplicates:
        raise ValueError(f"two columns are called {table.columns[table.columns.duplicated()][0]!r}")
    kept = {find_column(name, table) for name in listed(keep)}
    return tuple(_describe(str(name), column, i in kept) for i, (name, column) in enumerate(table.items()))


def slots(features: tuple[Feature, ...]) -> list[Feature]:
    """What each column of `as_floats` holds: a date becomes several numbers."""
    expanded = []
    for feature in features:
        if feature.used:
            expanded += [feature] + [Feature(feature.name, "date")] * (DATE_PARTS if feature.kind == "date" else 0)
    return expanded
