"""The plan in an estimator's checkpoint of format 4, which held no digest of its table."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from ncjax.estimators.schema import Feature, describe_columns, describe_typed, first_slots

_TIME_NAME = re.compile(r"(?i)(^|[\W_])(year|yr|date|time|timestamp|week|day|period)($|[\W_])")


def named_times(features: Sequence[Feature]) -> tuple[str, ...]:
    """The times of a fit that was begun before format 5: its dates, and the numbers that had such a name."""
    dates = [feature.name for feature in features if feature.kind == "date"]
    return (*dates, *(own.name for own in features if own.kind == "number" and _TIME_NAME.search(own.name)))


def upgraded_plan_data(data: dict[str, Any], version: int) -> dict[str, Any]:
    """That release looked for no ids and no made-up rows."""
    if version > 4:
        return data
    times = named_times([Feature(**feature) for feature in data["features"]])
    return data | {"times": times, "ids": (), "made_up": np.zeros(0, int), "has_copies": False}


def could_have_planned(features: tuple[Feature, ...], table: pd.DataFrame, values: np.ndarray) -> bool:
    """Whether the table is as the plan describes it. The checkpoint of each setting then knows the used values."""
    for feature, (_, column) in zip(features, table.items(), strict=True):
        if feature.kind in ("constant", "empty") and describe_columns(column.to_frame())[0].used:
            return False
        # By its type alone, as some text that was left out then is read as dates or durations today.
        if feature.kind in ("id", "free text") and describe_typed(feature.name, column, keep=False).used:
            return False
    for feature, slot in first_slots(features):
        column = values[~np.isnan(values[:, slot]), slot]
        if not len(column) or (feature.categories and (column < 0).any()):
            return False
        if feature.percentiles and not np.allclose(np.percentile(column, [0, 1, 99, 100]), feature.percentiles, atol=0):
            return False
    return True
