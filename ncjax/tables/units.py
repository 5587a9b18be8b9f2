"""A new file's units against the training file's."""

import re
import warnings
from typing import Any

import pandas as pd

from ncjax.tables.cells import CURRENCY
from ncjax.tables.names import loose
from ncjax.tables.options import Conventions


def _by_loose_name(values: dict[str, Any]) -> dict[str, Any]:
    return {loose(name): value for name, value in values.items()}


def to_training_units(table: pd.DataFrame, found: Conventions, training: Conventions) -> None:
    """Convert in place, or refuse, what would silently shift a model's predictions."""
    units, old_units, old_sizes = map(_by_loose_name, (found.units, training.units, training.largest))
    for name in (name for name in table if loose(name) in old_sizes and table[name].dtype.kind == "O"):
        truths = (
            table[name].astype("string").str.lower().map({"true": 1.0, "false": 0.0})
        )  # Parquet's booleans, as text
        if truths.count() == table[name].count():
            table[name] = truths
    for name, size in found.largest.items():
        unit, old_unit, old_size = (
            units.get(loose(name), ""),
            old_units.get(loose(name), ""),
            old_sizes.get(loose(name), 100),
        )
        if (unit, old_unit) == ("", "%") and found.separator is None:  # a workbook holds 12% as 0.12, Parquet as either
            factor = 100 if 100 * size <= 2 * old_size else 1
            table[name] = (table[name] * factor).round(12)
            reading = f"{size:g} is read as {factor * size:g}%"
            warnings.warn(f"column {name!r} was in % in training: its {reading}", stacklevel=2)
        elif (unit, old_unit) == ("%", "") and old_size <= 1:
            table[name] = table[name] / 100
        elif unit != old_unit:
            # A unit may be left off, or a currency added. But 1.5k is not 1.5.
            harmless = old_unit != "%" if not unit else not old_unit and re.fullmatch(CURRENCY, unit)
            if not harmless:
                now, then = (f"the unit {each!r}" if each else "no unit" for each in (unit, old_unit))
                raise ValueError(f"column {name!r} has {now}, but in training it had {then}")
