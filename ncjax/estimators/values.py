"""A table's values as floats, read as its columns were described in training."""

import re
from typing import Any

import narwhals
import numpy as np
import pandas as pd
from sklearn.utils import check_array

from ncjax.estimators.schema import Feature, as_seconds, holds, slots
from ncjax.tables.names import as_label, find_column

UNSEEN = -1  # the code of a category that training did not have


def as_table(x: Any, estimator: Any = None) -> pd.DataFrame:
    """Any library's frame keeps its names. An array's columns are numbered."""
    if not isinstance(x, pd.DataFrame):
        frame = narwhals.from_native(x, pass_through=True)
        frame = frame.collect() if isinstance(frame, narwhals.LazyFrame) else frame
        x = frame.to_pandas() if isinstance(frame, narwhals.DataFrame) else x
    if isinstance(x, pd.DataFrame):
        if not x.size:
            raise ValueError(f"X must have at least one row and one column; got shape {x.shape}")
        return x
    if isinstance(x, list | tuple) and np.asarray(x).dtype.kind == "U":
        x = np.array(x, object)  # or NumPy would turn the numbers beside the text into text
    return pd.DataFrame(check_array(x, dtype=None, ensure_all_finite=False, estimator=estimator), copy=False)


def _refuse(name: str, column: pd.Series, bad: np.ndarray, needs: str) -> None:
    if bad.any():
        row = int(np.argmax(bad))
        raise ValueError(f"column {name!r} needs {needs}; row {row} (counting from 0) has {column.iloc[row]!r}")


def _numbers(name: str, column: pd.Series) -> np.ndarray:
    if isinstance(column.dtype, np.dtype) and column.dtype.kind in "biuf":
        numbers = column.to_numpy()
        _refuse(name, column, np.isinf(numbers), "finite numbers")
        return numbers
    present, numbers = column.notna().to_numpy(), np.full(len(column), np.nan)
    values = column[present]
    if (held := holds(values)) == "dates":
        raise ValueError(f"column {name!r} held numbers in training, and now holds dates")
    is_time = held == "durations" or (held == "text" and len(values) and ":" in values.iloc[0])
    found = (
        as_seconds(values)
        if is_time
        else pd.to_numeric(values.astype(object) if held == "text" else values, errors="coerce")
    )
    numbers[present] = found.to_numpy(float, na_value=np.nan)
    _refuse(name, column, present & ~np.isfinite(numbers), "finite numbers")
    return numbers


def _days(name: str, column: pd.Series) -> np.ndarray:
    """Since the start of 1970, in UTC."""
    if not (isinstance(column.dtype, np.dtype) and column.dtype.kind == "M"):
        present = column.notna().to_numpy()
        held, given = holds(column[present]), column
        if pd.api.types.infer_dtype(column[present]) == "period":
            given = pd.Series(pd.PeriodIndex(column).to_timestamp())
        dates = pd.to_datetime(given, utc=True, errors="coerce", format=None if held == "dates" else "ISO8601")
        _refuse(name, column, present & (dates.isna().to_numpy() | (held == "numbers")), "dates")
        column = dates.dt.tz_localize(None)
    return (column.to_numpy("M8[us]") - np.datetime64(0, "us")) / np.timedelta64(1, "s") / 86400


def _date_parts(days: np.ndarray) -> np.ndarray:
    year, day = 2 * np.pi * days / 365.2425, 2 * np.pi * (days % 1)
    return np.column_stack([days, np.sin(year), np.cos(year), (np.floor(days) + 3) % 7, np.sin(day), np.cos(day)])


def _code(feature: Feature, value: Any) -> int:
    if isinstance(value, str) and value in feature.codes:
        return feature.codes[value]
    label = as_label(value)
    whole = re.sub(r"^(-?\d+)\.0+$", r"\1", label)  # a blank in a column turns its 1s into 1.0s, also in text
    spellings = (label, label.casefold(), whole, f"{whole}.0")
    return next((feature.codes[spelling] for spelling in spellings if spelling in feature.codes), UNSEEN)


def _codes(feature: Feature, column: pd.Series) -> np.ndarray:
    if len(column) == 1:  # pandas takes longer to start than this takes to finish
        return np.array([np.nan if pd.isna(value := column.array[0]) else _code(feature, value)])
    rows, values = pd.factorize(column)
    return np.array([*(_code(feature, value) for value in values), np.nan])[rows]


def as_floats(features: tuple[Feature, ...], table: pd.DataFrame, *, by_name: bool) -> np.ndarray:
    """Numbers, date parts and category codes, with NaN where a value is missing."""
    values, start = np.empty((len(table), len(slots(features))), order="F"), 0
    names, columns = zip(*((str(name), column) for name, column in table.items()), strict=True)
    positions = {name: i for i, name in enumerate(names)} if len(set(names)) == len(names) else {}
    for position, feature in enumerate(features):
        if not feature.used:
            continue
        if by_name:
            position = positions[feature.name] if feature.name in positions else find_column(feature.name, names)
        if feature.kind == "date":
            part = _date_parts(_days(feature.name, columns[position]))
        elif feature.kind == "number":
            part = _numbers(feature.name, columns[position])[:, None]
        else:
            part = _codes(feature, columns[position])[:, None]
        values[:, start : start + part.shape[1]] = part
        start += part.shape[1]
    return values
