"""Counting rows, batches and bytes."""

import math
from numbers import Integral
from typing import Any

import jax

MAX_COUNT = 2**31 - 1  # compiled loops count in 32 bits


def check_count(name: str, value: Any, least: int = 1, most: int = MAX_COUNT) -> None:
    """Refuse an argument that is not a whole number within these limits."""
    if isinstance(value, bool) or not isinstance(value, Integral) or not least <= value <= most:
        raise ValueError(f"{name} must be a whole number from {least} to {most:,}; got {value!r}")


def ceil_div(total: Any, size: Any) -> Any:
    """How many parts of `size` hold `total`. Either may be a traced integer."""
    return -(-total // size)


def round_up(total: int, step: int) -> int:
    """The least multiple of `step` that is at least `total`."""
    return ceil_div(total, step) * step


def even_part(total: int, most: int) -> int:
    """The size that splits `total` into the fewest parts of at most `most`, as evenly as can be."""
    return ceil_div(total, ceil_div(total, most))


def count_bytes(tree: Any) -> int:
    """The size of a pytree's arrays, or of those that its shapes stand for."""
    return sum(math.prod(leaf.shape) * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree))
