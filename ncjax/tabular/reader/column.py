"""One column of text, and what can be asked of it whatever it holds."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute

from ncjax.runtime.messages import warn
from ncjax.tabular.reader.cells import MISSING
from ncjax.tabular.reader.grid import MOST_LISTED, skipping

pc: Any = pyarrow.compute  # its functions are made at import, where a type checker cannot see them

DIRTY_SHARE = 0.1  # up to this share of words among numbers is a mistake; more is a column of codes


def as_mask(mask: pa.ChunkedArray) -> np.ndarray:
    """Arrow's booleans as NumPy's, with False for null."""
    return pc.fill_null(mask, False).to_numpy()


def matches(text: pa.ChunkedArray, pattern: str) -> np.ndarray:
    """Which cells hold this regular expression."""
    return as_mask(pc.match_substring_regex(text, pattern))


def has_bytes(text: pa.ChunkedArray, *, low: int = -128, high: int = 127) -> bool:
    """Whether the text may have a byte in this range, where those past ASCII are negative. It spares a slow search."""
    chunks: Any = (np.frombuffer(chunk.buffers()[2] or b"", np.int8) for chunk in text.chunks)
    return any(chunk.min(initial=127) <= high and chunk.max(initial=-128) >= low for chunk in chunks)


@dataclass(frozen=True)
class Column:
    """One column's trimmed text, in which null is a missing value, with the number of each row for messages."""

    name: str
    text: pa.ChunkedArray
    rows: np.ndarray
    missing: Collection[str] = MISSING  # the words that mean no value
    in_frame: bool = False  # a DataFrame's user has none of a file's options, so gets other advice

    @property
    def filled(self) -> np.ndarray:
        """Which cells have a value."""
        return self.text.is_valid().to_numpy() if self.text.null_count else np.ones(len(self.text), bool)

    def without(self, words: Collection[str]) -> "Column":
        """The column with these words as missing values."""
        found = pc.is_in(self.text, pa.array(list(words), pa.string()))
        return replace(self, text=pc.if_else(found, None, self.text))

    def all_match(self, pattern: str) -> bool:
        """Whether the column has values, and each matches. The first few are tried first, which is often enough."""
        text = self.text.drop_null()
        return len(text) > 0 and all(matches(part, pattern).all() for part in (text[:200], text))

    def first(self, where: np.ndarray) -> str:
        """The first of these cells, cut short for a message."""
        return self.text[int(np.argmax(where))].as_py()[:40]

    def cite(self, where: np.ndarray) -> str:
        """The first of these cells and its place, as the start of a message."""
        row = f"row {self.rows[np.argmax(where)]}"
        if self.in_frame:
            row += " (counting from 0)"
        return f"{row}, column {self.name!r} has {self.first(where)!r}"

    def refuse(self, where: np.ndarray, why: str) -> None:
        """Raise an error if there are such cells."""
        if where.any():
            remedy = "" if self.in_frame else f": mend it, or pass --text {self.name!r}"
            raise ValueError(f"{self.cite(where)}, {why}{remedy}")

    def _advice(self, odd: np.ndarray, what: str) -> str:
        """What a user can do about these words, in a column that otherwise holds `what`."""
        as_blank = "replace it with None" if self.in_frame else f"pass --missing {self.first(odd)!r}"
        as_text = "give it the dtype 'category'" if self.in_frame else f"pass --text {self.name!r}"
        advice = [f"If it means no value, {as_blank}"]
        if what == "numbers" and self.first(odd) in "-–":
            advice.append("if it means 0, write that")
        advice.append(f"if the column is categories, {as_text}")
        if not self.in_frame and odd.sum() <= MOST_LISTED:
            advice.append(f"if it is a note or a total, pass {skipping(self.rows[odd])}")
        return "; ".join(advice)

    def mostly(self, fits: np.ndarray, what: str) -> bool:
        """Whether the column is of a kind, given which cells fit it. A few words that do not are an error."""
        odd = self.filled & ~fits
        if not odd.any() or not fits.any():
            return bool(fits.any())
        n_words, n_values = (len(pc.unique(self.text.filter(mask))) for mask in (odd, fits))
        most_fit = fits.sum() > odd.sum()
        has_placeholders = n_words <= 3 and n_values > 20
        if has_placeholders or (most_fit and odd.sum() <= max(1, DIRTY_SHARE * fits.sum())):
            raise ValueError(f"{self.cite(odd)} among {what}. {self._advice(odd, what)}")
        if most_fit or n_values > max(1, n_words / 3):
            warn(f"{self.cite(odd)}: the column mixes {what} and words, so it is read as text")
        return False
