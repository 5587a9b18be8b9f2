"""A new file's units against the training file's."""

import numpy as np
import pandas as pd

from ncjax.runtime.messages import warn
from ncjax.tabular.reader.names import loose
from ncjax.tabular.reader.numbers import same_unit
from ncjax.tabular.reader.options import Conventions, Spelling

CLEAR_SHARE = 0.25  # of a column's values, by which those that need one reading must outnumber the other's


def sizes_of(values: pd.Series) -> list[float]:
    """The smallest and the largest size among a column's finite numbers, 0 apart."""
    sizes = np.abs(values.to_numpy(float, na_value=0))
    counted = (sizes > 0) & (sizes < np.inf)
    largest = sizes.max(where=counted, initial=0)
    return [float(sizes.min(where=counted, initial=largest)), float(largest)]


def _are_fractions(values: pd.Series, training: Spelling) -> bool:
    """Whether stored numbers give 12% as 0.12 and not as 12, by which reading keeps them near the training values."""
    sizes = values[values != 0].dropna().abs()
    smallest, largest = training["sizes"]
    lead = (sizes < smallest / 2).mean() - (100 * sizes > 2 * largest).mean()
    if len(sizes) and abs(lead) < CLEAR_SHARE:
        raise ValueError(
            f"column {values.name!r} was in % in training, and its {sizes.iloc[0]:g} may mean {sizes.iloc[0]:g}% or "
            f"{100 * sizes.iloc[0]:g}%: write the values with a % sign, in a workbook or a CSV file"
        )
    for size in sizes[:1]:
        reading = f"{size:g} is read as {100 * size if lead > 0 else size:g}%"
        warn(f"column {values.name!r} was in % in training: its {reading}")
    return lead > 0


def to_training_units(table: pd.DataFrame, found: Conventions, training: Conventions) -> None:
    """Convert in place, or refuse, what would silently shift a model's predictions."""
    spellings = {loose(name): spelling for name, spelling in found.columns.items()}
    known = {loose(name): spelling for name, spelling in training.columns.items()}
    for name, values in table.items():
        now = spellings.get(loose(name), {})
        before = known.get(loose(name), {})
        if "sizes" in before and values.dtype.kind == "O":  # Parquet's booleans may come again as text
            truths = values.astype("string").str.lower().map({"true": 1.0, "false": 0.0})
            table[name] = truths if truths.count() == values.count() else values
        if values.dtype.kind not in "biuf" or not values.dropna().any():  # 0 is the same in every unit
            continue
        unit = now.get("unit", "")
        old_unit = before.get("unit", "")
        if (unit, old_unit) == ("", "%") and found.separator is None:
            if now.get("fraction") or _are_fractions(values, before):
                table[name] = (100 * values).round(12)
        elif (unit, old_unit) == ("%", "") and (before.get("fraction") or max(before.get("sizes", [100])) <= 1):
            table[name] = values / 100
        elif not same_unit(unit, old_unit):
            has = f"the unit {unit!r}" if unit else "no unit"
            had = f"the unit {old_unit!r}" if old_unit else "no unit"
            raise ValueError(f"column {name!r} has {has}, but in training it had {had}")
