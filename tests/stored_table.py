"""The table from which the stored estimators, their pickles and their checkpoint were made. It must not change."""

import numpy as np
import pandas as pd

ROWS = np.arange(240)
SOURCE = ROWS // 2  # each row has a copy, which differs in its time alone
TABLE = pd.DataFrame(
    {
        "size": np.where(SOURCE % 29 == 0, np.nan, np.exp(2 * np.sin(1.7 * SOURCE))),
        "depth": np.cos(2.9 * SOURCE),
        "shop": [f"shop {i}" for i in SOURCE % 5],
        "when": pd.Timestamp("2024-01-01", tz="Europe/Oslo") + pd.to_timedelta(ROWS * 37, "h"),
        "day": [
            f"{1 + i % 28:02}/{1 + i % 12:02}/2023" for i in SOURCE % 14
        ],  # which formats 1 to 3 took for categories
        "wait": [f"{i % 50}:{i % 60:02}" for i in SOURCE],
    }
)
AMOUNT = np.exp(TABLE.depth + SOURCE % 5 / 4 + np.sin(5.3 * SOURCE) * (TABLE.depth > 0) / 2).to_numpy()
LABEL = np.where(AMOUNT > 2, "high", "low")
ARGUMENTS = {"n_members": 2, "steps": 40, "cv": 2, "random_state": 0}
