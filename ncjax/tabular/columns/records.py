"""Rows as a service gets them, in a dict or a list of dicts, as a DataFrame."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from ncjax.tabular.reader.names import loose


def are_records(x: Any) -> bool:
    """Whether `x` is a dict, or a list of dicts."""
    if isinstance(x, list | tuple):
        return len(x) > 0 and isinstance(x[0], Mapping)
    return isinstance(x, Mapping) and not sparse.issparse(x)  # one of SciPy's formats is a dict


def _is_column(value: Any) -> bool:
    return pd.api.types.is_list_like(value) and not isinstance(value, Mapping)


def _with_blanks_kept(cells: Any) -> Any:
    """Beside a blank pandas would make a list's whole numbers floats, and so round a long code."""
    if not isinstance(cells, list | tuple):
        return cells
    as_objects = np.fromiter(cells, object)
    return as_objects if pd.isna(as_objects).any() else cells


def records_as_frame(x: Any, needed: Sequence[str] | None) -> pd.DataFrame:
    """A dict of columns, a dict that is one row, or a list of such rows."""
    if isinstance(x, Mapping) and all(map(_is_column, x.values())):
        series = [column for column in x.values() if isinstance(column, pd.Series)]
        if not all(column.index.equals(series[0].index) for column in series):  # pandas would add rows of blanks
            raise ValueError("the series in X have different indexes, so their rows cannot be paired")
        return pd.DataFrame({name: _with_blanks_kept(cells) for name, cells in x.items()})
    rows = [x] if isinstance(x, Mapping) else x
    for number, row in enumerate(rows):
        if not isinstance(row, Mapping):
            raise ValueError(f"row 0 is a dict, and row {number} is a {type(row).__name__}")
    names = list(dict.fromkeys(name for row in rows for name in row))
    wanted = set(map(loose, names if needed is None else needed))
    columns = {}
    for name in names:
        cells = [row.get(name) for row in rows]
        if loose(name) in wanted:
            for number, row in enumerate(rows):
                if name not in row:  # pandas would take a misspelt key for a missing value
                    raise ValueError(f"row {number} (counting from 0) has no {name!r}: for a missing value, give None")
                if not pd.api.types.is_scalar(row[name]):
                    raise ValueError(f"{name!r} must be one value in each row; row {number} has {row[name]!r:.60}")
        columns[name] = _with_blanks_kept(cells)
    return pd.DataFrame(columns)
