"""Whole numbers with more digits than a float has. They are often ids, which rounding would merge."""

from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa

from ncjax.tabular.reader.column import matches

WHOLE = r"^[-+]?[0-9]+(\.0*)?$|^0E-[0-9]+$"  # the second is how Arrow spells a decimal's 0


def unrounded(numbers: np.ndarray, source: pa.ChunkedArray) -> np.ndarray:
    """The `numbers` that were cast from `source`; or, if that rounded its whole numbers, those as Python's integers."""
    if numbers.dtype.kind != "f" or not (np.abs(numbers) >= 2**53).any():
        return numbers
    text = source.cast(pa.string())
    if matches(text, WHOLE).sum() < len(text) - text.null_count:
        return numbers
    integers = np.array([None if cell is None else int(Decimal(cell)) for cell in text.to_pylist()], object)
    is_rounded = any(integer is not None and float(integer) != integer for integer in integers)
    return integers if is_rounded else numbers


def with_all_digits(frame: pd.DataFrame, source: pa.Table) -> pd.DataFrame:
    """A `frame` that was made from `source`, with the whole numbers that it rounded, as it does beside a blank."""
    for name, values in frame.items():
        position = source.schema.get_field_index(str(name))
        if position >= 0 and values.dtype == float and not pa.types.is_floating(source.field(position).type):
            frame[name] = unrounded(values.to_numpy(), source.column(position))
    return frame
