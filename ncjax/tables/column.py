"""One column of text, and the questions that its numbers and its dates share."""

import warnings
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute

from ncjax.tables.grid import flag

pc: Any = pyarrow.compute  # its functions are made at import, where a type checker cannot see them

DIRTY_SHARE = 0.1  # up to this share of words among numbers is a mistake; more is a column of codes


def as_mask(mask: pa.Array) -> np.ndarray:
    return pc.fill_null(mask, False).to_numpy(zero_copy_only=False)


def matches(text: pa.Array, pattern: str) -> np.ndarray:
    return as_mask(pc.match_substring_regex(text, pattern))


def trimmed(text: pa.Array) -> pa.Array:
    content = np.frombuffer(text.buffers()[2] or b"", np.int8)  # a byte of a space, ASCII or not, is at most 32 here
    return pc.utf8_trim_whitespace(text) if (content <= 32).any() else text


def without(text: pa.Array, words: Collection[str]) -> pa.Array:
    found = pc.is_in(text, pa.array(list(words), pa.string()))
    return pc.if_else(found, None, text) if found.true_count else text


@dataclass(frozen=True)
class Column:
    """Trimmed text, with null for missing values."""

    name: str
    text: pa.Array
    rows: np.ndarray

    def cite(self, where: np.ndarray) -> str:
        i = int(np.argmax(where))
        return f"row {self.rows[i]}, column {self.name!r} has {self.text[i].as_py()[:40]!r}"

    def mostly(self, fits: np.ndarray, what: str) -> bool:
        """Whether the column is of a kind, given which cells fit it. A few words that do not are an error."""
        odd = as_mask(self.text.is_valid()) & ~fits
        if not odd.any() or not fits.any():
            return bool(fits.any())
        n_words, n_values = (len(pc.unique(self.text.filter(mask))) for mask in (odd, fits))
        most_fit, has_placeholders = fits.sum() > odd.sum(), n_words <= 3 and n_values > 20
        if has_placeholders or (most_fit and odd.sum() <= max(1, DIRTY_SHARE * fits.sum())):
            first = int(odd.argmax())
            footer = f"; if it is a footer, pass {flag('skip_rows', self.rows[first])}" * (first == len(odd) - 1)
            raise ValueError(
                f"{self.cite(odd)} among {what}. If it means no value, pass "
                f"{flag('missing', repr(self.text[first].as_py()[:40]))}; "
                f"if the column is categories, pass {flag('text', repr(self.name))}{footer}"
            )
        if most_fit or n_values > max(1, n_words / 3):
            warnings.warn(f"{self.cite(odd)}: the column mixes {what} and words, so it is read as text", stacklevel=2)
        return False


def settle(
    found: list[dict[str, str]], options: tuple[str, str], question: str, remedy: str, fallback: str | None
) -> str | None:
    """The option that the file's clear cells all point to. `found` cites them, and under "?" the unclear ones."""
    first = {kind: cell for evidence in reversed(found) for kind, cell in evidence.items()}
    clear = [option for option in options if option in first]
    if len(clear) == 2:
        raise ValueError(f"{first[options[0]]} and {first[options[1]]}, which disagree on {question}: pass {remedy}")
    if not clear and "?" in first and fallback is None:
        raise ValueError(f"{first['?']}, and no cell settles {question}: pass {remedy}")
    return clear[0] if clear else fallback
