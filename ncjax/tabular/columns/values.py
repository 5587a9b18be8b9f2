"""A table's values as floats, read as its columns were described in training."""

import re
from collections.abc import Sequence
from typing import Any

import narwhals
import numpy as np
import pandas as pd
import pyarrow as pa
from sklearn.utils import check_array

from ncjax.tabular.columns.dates import as_unix_seconds, date_values, local_clocks
from ncjax.tabular.columns.gaps import fill_gaps
from ncjax.tabular.columns.records import are_records, records_as_frame
from ncjax.tabular.columns.schema import Feature, as_seconds, first_slots, holds, slots
from ncjax.tabular.reader.cells import MISSING
from ncjax.tabular.reader.long_integers import with_all_digits
from ncjax.tabular.reader.names import as_label, find_columns
from ncjax.tabular.reader.text import read_text

UNSEEN = -1  # the code of a category that training did not have


def _as_pandas(x: Any) -> Any:
    """Another library's frame as pandas'. Anything else is left as it is."""
    frame = narwhals.from_native(x, pass_through=True)
    if isinstance(frame, narwhals.LazyFrame):
        frame = frame.collect()
    if isinstance(frame, narwhals.DataFrame):
        too_wide = [name for name, dtype in frame.schema.items() if dtype in (narwhals.Int128, narwhals.UInt128)]
        frame = frame.with_columns(narwhals.col(name).cast(narwhals.String) for name in too_wide)
        integers = frame.select(name for name, dtype in frame.schema.items() if dtype.is_integer())
        return with_all_digits(frame.to_pandas(), integers.to_arrow())
    if isinstance(x, pa.RecordBatch | pa.RecordBatchReader):
        return _as_pandas(pa.table(x))
    return pd.DataFrame(x) if isinstance(x, np.ndarray) and x.dtype.names else x


def as_table(x: Any, estimator: Any = None, needed: Sequence[str] | None = None) -> pd.DataFrame:
    """`x` as a DataFrame. A dict or any library's frame keeps its names, and an array's columns are numbered.

    Every dict in a list must have the `needed` names, which by default are all that any of them has.
    """
    if are_records(x):
        x = records_as_frame(x, needed)
    x = x if isinstance(x, pd.DataFrame) else _as_pandas(x)
    if isinstance(x, pd.DataFrame):
        if not x.size:
            raise ValueError(f"X must have at least one row and one column; got shape {x.shape}")
        return x
    if isinstance(x, list | tuple) and np.asarray(x).dtype.kind == "U":
        x = np.array(x, object)  # or NumPy would turn the numbers beside the text into text
    x = check_array(x, dtype=None, ensure_all_finite=False, estimator=estimator)
    return pd.DataFrame(x.astype(str) if x.dtype.kind == "S" else x, copy=False)


def _refuse(name: str, column: pd.Series, bad: np.ndarray, needs: str) -> None:
    if bad.any():
        row = int(np.argmax(bad))
        raise ValueError(f"column {name!r} needs {needs}; row {row} (counting from 0) has {column.iloc[row]!r}")


def _numbers(feature: Feature, column: pd.Series) -> np.ndarray:
    if isinstance(column.dtype, np.dtype) and column.dtype.kind in "biuf":
        numbers = column.to_numpy()
        _refuse(feature.name, column, np.isinf(numbers), "finite numbers")
        return numbers
    present = column.notna().to_numpy()
    numbers = np.full(len(column), np.nan)
    values = column[present]
    held = holds(values)
    if held == "dates":
        raise ValueError(f"column {feature.name!r} held numbers in training, and now holds dates")
    if held == "text":
        kind = "durations" if any(":" in str(value) for value in values.iloc[:100]) else "numbers"
        return _numbers(feature, read_text(feature.name, column, {"kind": kind, **feature.spelling})[0])
    found = as_seconds(values) if held == "durations" else pd.to_numeric(values, errors="coerce")
    numbers[present] = found.to_numpy(float, na_value=np.nan)
    _refuse(feature.name, column, present & ~np.isfinite(numbers), "finite numbers")
    return numbers


def read_seconds(feature: Feature, seconds: np.ndarray) -> np.ndarray:
    """A date's own slots, from the seconds since 1970 on its clock."""
    values = date_values(seconds, feature.parts)
    if not feature.blank_days:
        return values
    return np.where(np.isin(np.floor(values[:, :1]), feature.blank_days), np.nan, values)


def _dates(feature: Feature, column: pd.Series) -> np.ndarray:
    if column.dtype.kind != "M":
        present = column.notna().to_numpy()
        held = holds(column[present])
        if held == "text":
            column = read_text(feature.name, column, {**feature.spelling, "kind": "dates"})[0]
        elif held != "dates":
            _refuse(feature.name, column, present, "dates")
            column = pd.Series(np.full(len(column), "NaT", "M8[us]"))
    return read_seconds(feature, as_unix_seconds(local_clocks(feature.name, column, feature.zone)))


def _refuse_rounded_code(feature: Feature, value: float) -> None:
    """Beside a blank, long whole numbers often arrive as floats, and each would pass for the nearest category."""
    if any(label.removeprefix("-").isdecimal() and float(label) != int(label) for label in feature.categories):
        raise ValueError(f"column {feature.name!r} needs integers or text, as the float {value} has lost digits")


def category_code(feature: Feature, value: Any) -> float:
    """A value's position among the feature's categories, however it is spelt; or `UNSEEN`, or NaN if it means none."""
    if isinstance(value, str) and value in feature.codes:
        return feature.codes[value]
    if isinstance(value, float | np.floating) and abs(float(value)) >= 2**53 and not feature.from_numbers:
        _refuse_rounded_code(feature, float(value))
    label = as_label(value)
    if label in MISSING and feature.spelling and label not in feature.categories:
        return np.nan  # as it was when the training text was read
    whole = re.sub(r"^(-?\d+)\.0+$", r"\1", label)  # a blank in a column turns its 1s into 1.0s, also in text
    spellings = (label, label.casefold(), whole, f"{whole}.0")
    return next((feature.codes[spelling] for spelling in spellings if spelling in feature.codes), UNSEEN)


def _codes(feature: Feature, column: pd.Series) -> np.ndarray:
    if feature.from_numbers:
        column = pd.Series(_numbers(feature, column), dtype=float)
    if len(column) == 1:  # pandas takes longer to start than this takes to finish
        value = column.array[0]
        return np.array([np.nan if pd.isna(value) else category_code(feature, value)])
    rows, values = pd.factorize(column)
    return np.array([*(category_code(feature, value) for value in values), np.nan])[rows]


def as_floats(features: tuple[Feature, ...], table: pd.DataFrame, *, by_name: bool) -> np.ndarray:
    """Numbers, category codes, and dates with their parts and gaps, with NaN where a value is missing."""
    values = np.empty((len(table), len(slots(features))), order="F")
    names, columns = zip(*((str(name), column) for name, column in table.items()), strict=True)
    used = first_slots(features)
    order = names if by_name else [feature.name for feature in features]
    positions = find_columns([feature.name for feature, _ in used], order)
    for (feature, start), position in zip(used, positions, strict=True):
        column = columns[position]
        read = {"date": _dates, "number": _numbers, "category": _codes}[feature.kind]
        values[:, start : start + 1 + len(feature.parts)] = read(feature, column).reshape(len(table), -1)
    return fill_gaps(features, values)
