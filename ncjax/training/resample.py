"""Each member's own sample of the rows, drawn row by row, so that no array of rows by members need be held."""

import math
from collections.abc import Iterable
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from ncjax.runtime.keys import Key, bits_below, random_bits
from ncjax.training.rows import Rows, positions_of

Resample = str | float | None

MOST_COPIES = 7  # of a row in a bootstrap sample; one row in 100,000 would have more
ROWS_AT_ONCE = 1024


class Sampling(NamedTuple):
    """A way to resample. A member has a copy of a row for each of the `limits` that its random bits are below."""

    limits: tuple[np.uint32, ...]
    copy_weight: float  # makes the mean weight 1, so that resampling does not change the learning rate


def check_resample(resample: Any) -> Resample:
    """A recipe's `resample`, with a fraction as a plain float."""
    if resample is None or (isinstance(resample, str) and resample == "bootstrap"):
        return resample
    if isinstance(resample, bool) or not (isinstance(resample, Real) and 0 < resample <= 1):
        raise ValueError(f"resample must be 'bootstrap', a fraction above 0 and at most 1, or None; got {resample!r}")
    return float(resample)


def sampling_of(resample: str | float) -> Sampling:
    """A fraction keeps each row with that chance. A bootstrap's copies are Poisson with mean 1 (Oza & Russell 2001)."""
    if not isinstance(resample, str):
        return Sampling((bits_below(resample),), 1 / resample)
    at_most = np.cumsum([math.exp(-1) / math.factorial(copies) for copies in range(MOST_COPIES)])
    return Sampling(tuple(map(bits_below, 1 - at_most)), 1.0)


def draw_copies(resample: str | float, key: Key, n_members: int, positions: Any) -> Any:
    """How many copies each member of the run with this key has of the rows at these positions, `(members, rows)`."""
    drawn = random_bits(key, np.arange(n_members)[:, None], positions[None])
    return sum((drawn < limit).astype(np.int32) for limit in sampling_of(resample).limits)


def require_rows_for_each_member(resample: Resample, key: Key, n_members: int, parts: Iterable[Rows]) -> None:
    """Refuse a run in which weights or resampling leave a member nothing to train on. It reads only what it must."""
    has_rows = np.zeros(n_members, bool)
    for rows in parts:
        weights = rows.weight.reshape(rows.capacity, -1)
        positions = positions_of(rows)
        for start in range(0, rows.count, ROWS_AT_ONCE):
            some = slice(start, start + ROWS_AT_ONCE)
            copies = 1 if resample is None else draw_copies(resample, key, n_members, positions[some])
            has_rows |= (weights[some].T * copies).any(1)
            if has_rows.all():
                return
    cause = f"column {np.argmin(has_rows)} of sample_weight is zero for every one"
    if resample is not None:
        cause = f"resample={resample!r} drew it none that has weight. Give more rows, or a larger fraction"
    raise ValueError(f"member {np.argmin(has_rows)} has no training rows: {cause}")
