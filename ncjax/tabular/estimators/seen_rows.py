"""How an estimator knows its training rows again: by a short hash of each, from which no row can be read."""

from typing import NamedTuple

import numpy as np
from scipy import special

from ncjax.storage.arrays import require_shapes
from ncjax.storage.saved import Data
from ncjax.tabular.columns.schema import Feature, first_slots

IMPROBABLE = 1e-4
MOST_CHANCE_WITH_COPIES = 0.5  # a table's own copies say little of how often a new row is equal to an old one


@np.errstate(over="ignore")
def hash_rows(features: tuple[Feature, ...], values: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """32 bits for each row with its targets. Saved estimators hold these, so this must never change."""
    columns = [*(values[:, slot] for _, slot in first_slots(features)), *truth.reshape(len(truth), -1).T]
    hashes = np.zeros(len(values), np.uint64)
    for column in columns:
        # In float32, so that a row is the same after a cast, or its way through a text file.
        hashes ^= (np.where(np.isnan(column), np.inf, column).astype(np.float32) + np.float32(0)).view(np.uint32)
        hashes *= np.uint64(0x9E3779B97F4A7C15)
        hashes ^= hashes >> np.uint64(29)
    return (hashes >> np.uint64(32)).astype(np.uint32)


class SeenRows(NamedTuple):
    """The training rows' hashes, and the chance that a new row is equal to one of them, as it may be in few columns."""

    hashes: np.ndarray
    chance: float

    @classmethod
    def of(cls, hashes: np.ndarray, has_copies: bool) -> "SeenRows":
        """The chance is that of a training row being equal to another (Good 1953)."""
        distinct, counts = np.unique(hashes, return_counts=True)
        chance = float(counts[counts > 1].sum() + 1) / (len(hashes) + 1)
        return cls(distinct, min(chance, MOST_CHANCE_WITH_COPIES) if has_copies else chance)

    def among(self, hashes: np.ndarray) -> np.ndarray:
        """Which of these rows are training rows. None is, unless more are equal to one than chance explains."""
        is_seen = np.isin(hashes, self.hashes)
        n_seen = int(is_seen.sum())
        n_rows = len(hashes)
        far_more = n_seen > n_rows * min(2 * self.chance, (1 + self.chance) / 2)
        return is_seen & (far_more and special.bdtrc(n_seen - 1, n_rows, self.chance) < IMPROBABLE)

    def to_data(self) -> Data:
        """The hashes as plain data."""
        return {"hashes": self.hashes, "n_rows": len(self.hashes), "chance": self.chance}

    @classmethod
    def from_data(cls, data: Data) -> "SeenRows":
        """What `to_data` described."""
        require_shapes(hashes=(data["hashes"], (data["n_rows"],)))
        return cls(hashes=data["hashes"], chance=data["chance"])
