"""The tables from which the stored estimators, pickles and checkpoints were made. They must not change.

A checkpoint knows its rows by their digest, and the last bits of `np.exp` differ by processor, so floats are stored.
"""

import numpy as np
import pandas as pd

from tests.helpers import FIXTURES

with np.load(FIXTURES / "tables.npz") as file:
    FLOATS = dict(file)

X, Y = FLOATS["x"], FLOATS["y"]  # of the fits and the sweeps

# Of format 1's estimator: a long tail, and over 64 shops.
FIRST_TABLE = pd.DataFrame({"size": FLOATS["first_size"], "shop": [f"shop {i % 70}" for i in range(210)]})
FIRST_TARGET = FLOATS["first_y"]

ROWS = np.arange(240)
SOURCE = ROWS // 2  # each row has a copy, which differs in its time alone
TABLE = pd.DataFrame(
    {
        "size": FLOATS["size"],
        "depth": FLOATS["depth"],
        "shop": [f"shop {i}" for i in SOURCE % 5],
        "when": pd.Timestamp("2024-01-01", tz="Europe/Oslo") + pd.to_timedelta(ROWS * 37, "h"),
        "day": [
            f"{1 + i % 28:02}/{1 + i % 12:02}/2023" for i in SOURCE % 14
        ],  # which formats 1 to 3 took for categories
        "wait": [f"{i % 50}:{i % 60:02}" for i in SOURCE],
    }
)
AMOUNT = FLOATS["amount"]
LABEL = np.where(AMOUNT > 2, "high", "low")
ARGUMENTS = {"n_members": 2, "steps": 40, "cv": 2, "random_state": 0}

# Of format 5's estimators: two dates, a customer with a part of its own, and a trend.
ORDERS = TABLE[["size", "depth", "shop", "when"]].assign(
    came=TABLE.when + pd.to_timedelta(ROWS * 5 % 7, "D"), customer=1000 + ROWS % 40
)
SPENT = AMOUNT / 4 + (ROWS % 40) ** 3 % 11 + ROWS * 5 % 7 / 4 + ROWS / 32
