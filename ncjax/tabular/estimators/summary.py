"""What an estimator keeps of its training table, from which no row can be read.

That is each target's baseline, made-up rows to explain predictions by, and a short hash of each row to know it again.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy import special
from scipy.stats import rankdata

from ncjax.storage.arrays import require_shapes
from ncjax.storage.saved import Data
from ncjax.tabular.columns.schema import Feature, first_slots, quantities

LEVELS = np.linspace(0, 1, 201)  # of the quantiles that a baseline keeps
BACKGROUND_ROWS = 128  # a saved estimator must have just so many
SAMPLE_ROWS = 4096  # from which the background is made

IMPROBABLE = 1e-4
MOST_CHANCE_WITH_COPIES = 0.5  # a table's own copies say little of how often a new row is equal to an old one


def target_names(y: Any, n_targets: int, otherwise: tuple[str, ...] = ()) -> tuple[str, ...]:
    """The names that a frame or a series gives its targets, or `otherwise`, or "target" or "target_1" and so on."""
    names: tuple[Any, ...] = tuple(y.columns) if hasattr(y, "columns") else (getattr(y, "name", None),)
    if all(name and isinstance(name, str) for name in names) and len(set(names)) == n_targets:
        return names
    return otherwise or (("target",) if n_targets == 1 else tuple(f"target_{i + 1}" for i in range(n_targets)))


def learn_baseline(truth: np.ndarray, weights: np.ndarray, n_classes: int) -> dict[str, Any]:
    """All that can be said of a target without looking at a row: the classes' shares, or its mean and quantiles."""
    if n_classes:
        return {"shares": (np.bincount(truth, weights, n_classes) / weights.sum()).tolist()}
    quantiles = np.quantile(truth, LEVELS, weights=weights, method="inverted_cdf")
    return {"mean": float(np.average(truth, weights=weights)), "quantiles": quantiles.tolist()}


def typical_rows(
    features: tuple[Feature, ...], values: np.ndarray, weights: np.ndarray, n_rows: int, rng: np.random.Generator
) -> np.ndarray:
    """Made-up rows that stand for a table's `values`, by the method of Iman & Conover (1982).

    Each column holds its own evenly spaced quantiles. They are put in the order of random mixtures of all the rows'
    ranks, so columns that rise together still do, and no made-up row comes from one real row.
    """
    sample = rng.permutation(np.flatnonzero(weights))[:SAMPLE_ROWS]
    values = values[sample]
    shares = weights[sample] / weights[sample].sum()
    mixtures = rng.normal(size=(n_rows, len(sample))) * np.sqrt(shares)
    rows = np.empty((n_rows, values.shape[1]))
    for _, slots, _ in quantities(features):
        ranks = rankdata(np.nan_to_num(values[:, slots.start], nan=np.inf))
        levels = (rankdata(mixtures @ (ranks - shares @ ranks), "ordinal") - 0.5) / n_rows
        order = np.argsort(ranks, kind="stable")
        rows[:, slots] = values[order[np.searchsorted(shares[order].cumsum(), levels)], slots]
    return rows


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
