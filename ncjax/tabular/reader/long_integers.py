"""Whole numbers with more digits than a float has. They are often ids, which rounding would merge."""

import numpy as np
import pandas as pd
import pyarrow as pa

from ncjax.tabular.reader.column import matches


def unrounded(numbers: np.ndarray, source: pa.ChunkedArray) -> np.ndarray:
    """The `numbers` that were cast from `source`; or, if that rounded its whole numbers, those as Python's integers."""
    if numbers.dtype.kind != "f" or not (np.abs(numbers) >= 2**53).any():
        return numbers
    text = source.cast(pa.string())
    if matches(text, "^[-+]?[0-9]+$").sum() < len(text) - text.null_count:
        return numbers
    integers = np.array([None if cell is None else int(cell) for cell in text.to_pylist()], object)
    is_rounded = any(integer is not None and float(integer) != integer for integer in integers)
    return integers if is_rounded else numbers


def with_all_digits(frame: pd.DataFrame, source: pa.Table) -> pd.DataFrame:
    """A `frame` that was made from `source`, with the whole numbers that it rounded, as it does beside a blank."""
    for name, column in zip(source.column_names, source.columns, strict=True):
        is_exact = pa.types.is_integer(column.type) or pa.types.is_decimal(column.type)
        if is_exact and isinstance(frame.get(name), pd.Series) and frame[name].dtype == float:
            frame[name] = unrounded(frame[name].to_numpy(), column)
    return frame
