"""The plan in an estimator's checkpoint of format 4, which held no digest of its table."""

from typing import Any

import numpy as np
import pandas as pd

from ncjax.estimators.schema import Feature, describe_columns, first_slots


def upgraded_plan_data(data: dict[str, Any], version: int) -> dict[str, Any]:
    """That release looked for no ids and no made-up rows."""
    return data if version > 4 else data | {"ids": (), "made_up": np.zeros(0, int), "has_copies": False}


def could_have_planned(features: tuple[Feature, ...], table: pd.DataFrame, values: np.ndarray) -> bool:
    """Whether the table is as the plan describes it. The checkpoint of each setting then knows the used values."""
    for feature, (_, column) in zip(features, table.items(), strict=True):
        # Some text that was left out then is read as dates or durations today.
        is_read_alike = feature.kind in ("constant", "empty") or column.dtype.kind != "O" or column.dtype == "category"
        if not feature.used and is_read_alike and describe_columns(column.to_frame())[0].used:
            return False
    for feature, slot in first_slots(features):
        column = values[~np.isnan(values[:, slot]), slot]
        if not len(column) or (feature.categories and (column < 0).any()):
            return False
        if feature.percentiles and not np.allclose(np.percentile(column, [0, 1, 99, 100]), feature.percentiles, atol=0):
            return False
    return True
