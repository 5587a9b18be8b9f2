"""From a table's floats to a network's inputs, for the estimators and the commands alike."""

import functools
import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import special
from sklearn.base import BaseEstimator, TransformerMixin

from ncjax.runtime.sizes import ceil_div, round_up
from ncjax.storage.arrays import require_shapes
from ncjax.tabular.columns.schema import Feature, slots

SAMPLE_ROWS = 50_000
CHUNK_ROWS = 16_384
SOFT_LIMIT = 5.0  # in standard deviations
ONE_HOT_CATEGORIES = 64  # the commonest; the others get no input
WIDTH_STEP = 8  # one-hot inputs are padded to a multiple, so that similar tables share their compilations
LONG_TAIL = 0.8  # a column whose correlation with its normal scores is below this is replaced by them
ONE_HOT_RAMP_INPUTS = 72  # over all columns, as each costs time
ONE_HOT_RAMP_CELLS = 5_000_000  # in the largest table that gets any, as each costs memory


def robust_scale(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each column's centre and spread: a mean and standard deviation that a few wild values cannot move."""
    centres = np.zeros(values.shape[1])
    spreads = np.ones(values.shape[1])
    for i, column in enumerate(values.T):
        column = column[~np.isnan(column)]
        if len(column):
            tail = min(max(1, len(column) // 100), (len(column) - 1) // 2)
            low, high = np.partition(column, [tail, -1 - tail])[[tail, -1 - tail]]
            clipped = np.clip(column, low, high) if low < high else column
            unit = np.ldexp(1.0, np.frexp(np.abs(clipped).max())[1] - 1)  # so that no square overflows or vanishes
            centres[i] = (clipped / unit).mean() * unit
            spreads[i] = (clipped / unit).std() * unit if clipped.min() < clipped.max() else 1
    return centres, spreads


@np.errstate(over="ignore")  # a column may hold the largest float
def standardised(values: np.ndarray, centres: np.ndarray, spreads: np.ndarray, limit: float = 1e6) -> np.ndarray:
    """How many spreads each value lies from its centre, up to the limit on either side."""
    return np.clip((values - centres) / spreads, -limit, limit)


def _normal_scores(column: np.ndarray, long_tail: float) -> np.ndarray | None:
    """For a column with a long tail, some of its values `[0]` and the normal quantiles of their ranks `[1]`."""
    ordered = np.sort(column[~np.isnan(column)])
    if not len(ordered):
        return None
    grid = np.unique(np.quantile(ordered, np.linspace(0, 1, 65), method="nearest"))
    if len(grid) < 3:
        return None
    ranks = (np.searchsorted(ordered, grid) + np.searchsorted(ordered, grid, "right")) / 2
    scores = special.ndtri(ranks / len(ordered))
    likeness = np.corrcoef(ordered / np.abs(grid).max(), np.interp(ordered, grid, scores))[0, 1]
    return np.stack([grid, scores]) if likeness < long_tail else None


def count_one_hot_ramps(n_rows: int, n_columns: int) -> int:
    """How many ramps each number gets, for a member that makes none itself."""
    n_ramps = min(8, ONE_HOT_RAMP_INPUTS // max(1, n_columns))
    return n_ramps if n_ramps > 1 and n_rows * n_columns <= ONE_HOT_RAMP_CELLS else 0


class Encoder(TransformerMixin, BaseEstimator):
    """Scales numbers and tames their outliers, and marks missing values.

    A `TabularMLP` gets a category as its code, and makes its own ramps. Any other member gets `one_hot` categories,
    and `n_ramps` ramps between each number's quantiles, with which a small network can place a step.
    """

    # What a fit learns.
    statistics_: np.ndarray  # a column for each number: its centre, its spread, and the knots of its ramps
    normal_scores_: tuple[tuple[int, np.ndarray], ...]  # a number's position, and its `_normal_scores`
    commonest_: tuple[tuple[int, np.ndarray], ...]  # a slot's position, and the codes that are one-hot

    def __init__(
        self, features: tuple[Feature, ...], n_ramps: int = 0, one_hot: bool = True, long_tail: float = LONG_TAIL
    ) -> None:
        self.features = features
        self.n_ramps = n_ramps
        self.one_hot = one_hot
        self.long_tail = long_tail

    @functools.cached_property
    def _slots(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each slot's count of categories, the positions of the numbers, and those of the numbers with blanks."""
        sizes = np.array([slot.n_categories for slot in slots(self.features)], int)
        has_missing = np.array([slot.has_missing for slot in slots(self.features)], bool)
        return sizes, np.flatnonzero(sizes == 0), np.flatnonzero((sizes == 0) & has_missing)

    def width(self) -> int:
        """How many inputs a network gets."""
        sizes, _, flagged = self._slots
        if not self.one_hot:
            return max(1, len(sizes) + len(flagged))
        widths = np.where(sizes, np.minimum(sizes, ONE_HOT_CATEGORIES), 1 + self.n_ramps)
        return round_up(max(1, int(widths.sum()) + sum(slot.has_missing for slot in slots(self.features))), WIDTH_STEP)

    def categories(self) -> range:
        """The positions of the inputs that are category codes, unless those are `one_hot`."""
        sizes, numeric, flagged = self._slots
        return range(len(numeric), len(sizes) + len(flagged))

    def _numbers(self, x: np.ndarray) -> np.ndarray:
        numeric = self._slots[1]
        if not self.normal_scores_:
            return x[:, numeric]
        scored = [np.interp(x[:, numeric[i]], grid, scores) for i, (grid, scores) in self.normal_scores_]
        # An export's tensors cannot be written to, so the new columns go beside the old, and then take their positions.
        order = numeric.copy()
        order[[i for i, _ in self.normal_scores_]] = x.shape[1] + np.arange(len(scored))
        return np.hstack([x, np.stack(scored, axis=1)])[:, order]

    def fit(self, x: np.ndarray, y: Any = None) -> "Encoder":
        """Learn the scales from the values alone, and never from `y`."""
        sizes, numeric, _ = self._slots
        sample = x[:: ceil_div(len(x), SAMPLE_ROWS)]
        found = enumerate(_normal_scores(sample[:, i], self.long_tail) for i in numeric)
        self.normal_scores_ = tuple((i, scores) for i, scores in found if scores is not None)
        numbers = self._numbers(sample)
        centres, spreads = robust_scale(numbers)
        filled = np.where(np.isnan(numbers), centres, numbers)
        knots = np.quantile(filled, np.linspace(0.01, 0.99, self.n_ramps + 1), axis=0)
        self.statistics_ = np.vstack([centres, spreads, knots])
        crowded = np.flatnonzero(self.one_hot & (sizes > ONE_HOT_CATEGORIES)).tolist()
        counts = {i: np.bincount(x[x[:, i] >= 0, i].astype(int), minlength=sizes[i]) for i in crowded}
        self.commonest_ = tuple(
            (i, np.argsort(-by_code, kind="stable")[:ONE_HOT_CATEGORIES]) for i, by_code in counts.items()
        )
        return self

    def to_data(self) -> dict[str, Any]:
        """The fitted encoder as plain data, less its features."""
        return {
            "n_ramps": self.n_ramps,
            "one_hot": self.one_hot,
            "statistics_": self.statistics_,
            "normal_scores_": self.normal_scores_,
            "commonest_": self.commonest_,
        }

    @classmethod
    def from_data(cls, features: tuple[Feature, ...], data: dict[str, Any]) -> "Encoder":
        """The encoder that `to_data` described."""
        encoder = cls(features, data["n_ramps"], data["one_hot"])
        encoder.statistics_ = data["statistics_"]
        encoder.normal_scores_ = data["normal_scores_"]
        encoder.commonest_ = data["commonest_"]
        require_shapes(scales=(encoder.statistics_, (3 + encoder.n_ramps, len(encoder._slots[1]))))
        for _, scores in encoder.normal_scores_:
            require_shapes(normal_scores=(scores, (2, max(3, scores.shape[-1]))))
        for _, codes in encoder.commonest_:
            require_shapes(categories=(codes, (ONE_HOT_CATEGORIES,)))
        return encoder

    def parts(self, x: np.ndarray) -> Iterator[np.ndarray]:
        """The inputs for these values, some columns at a time, and less the zeros that pad them to `width`."""
        sizes, _, flagged = self._slots
        centres, spreads, *knots = self.statistics_
        numbers = self._numbers(x)
        numbers = np.where(np.isnan(numbers), centres, numbers)
        z = standardised(numbers, centres, spreads)
        yield z / np.sqrt(np.sqrt(1 + np.square(np.square(z / SOFT_LIMIT))))
        if not self.one_hot:
            codes = x[:, sizes > 0]
            yield from (np.where(np.isnan(codes), sizes[sizes > 0], codes), np.isnan(x[:, flagged]))
            return
        for low, high in itertools.pairwise(knots):
            ramp = np.clip((numbers - low) / np.where(high > low, high - low, np.inf), 0, 1)
            yield (ramp - 0.5) * (high > low)
        commonest = dict(self.commonest_)
        for i, slot in enumerate(slots(self.features)):
            if slot.n_categories:
                yield x[:, i, None] == commonest.get(i, np.arange(sizes[i]))
            if slot.has_missing:
                yield np.isnan(x[:, i, None])

    def transform(self, x: np.ndarray) -> np.ndarray:
        """A member's inputs, `(rows, width)`, for these values."""
        inputs = np.zeros((len(x), self.width()), np.float32)
        for start in range(0, len(x), CHUNK_ROWS):
            chunk = np.hstack(list(self.parts(x[start : start + CHUNK_ROWS])), dtype=np.float32)
            inputs[start : start + CHUNK_ROWS, : chunk.shape[1]] = chunk
        return inputs
