"""Numbers as people write them, with one decimal mark a file."""

import contextlib
import re
from collections.abc import Collection

import numpy as np
import pyarrow as pa

from ncjax.tables import cells
from ncjax.tables.column import Column, as_mask, has_bytes, matches, pc
from ncjax.tables.grid import flag


def _cast(text: pa.ChunkedArray) -> np.ndarray | None:
    """The quick way, for text such as 12 or -1.5e3."""
    for kind in (pa.int64(), pa.float64()):
        with contextlib.suppress(pa.ArrowInvalid):
            text[:100].cast(kind)  # a cast that fails is slow, so try a few cells first
            if kind == pa.float64() or not has_bytes(text, low=ord("X")):  # Arrow reads 0x1F as 31
                return np.require(text.cast(kind).to_numpy(), requirements="W")
    return None


class Numbers:
    """A column read as numbers, before its decimal mark is known. `fits` marks the cells in its commonest `unit`."""

    def __init__(self, column: Column, missing: Collection[str]) -> None:
        self.parts, self.unit, self.plain = None, "", _cast(column.text)
        if self.plain is None or not np.isfinite(self.plain).all():
            column = column.without([*missing, *cells.MISSING_AMONG_NUMBERS])
            self.plain = _cast(column.text)
        self.column = column
        self.fits = matches(column.text, "[0-9]") if self.plain is None else np.isfinite(self.plain)
        if self.plain is None and self.fits.any():
            units = pc.binary_join_element_wise(self._part("currency"), self._part("unit"), "")
            counts = pc.value_counts(units.drop_null()).to_pylist()
            self.unit = max(counts, key=lambda count: count["counts"])["values"] if counts else ""
            balanced = as_mask(pc.equal(pc.utf8_length(self._part("open")), pc.utf8_length(self._part("close"))))
            self.fits = (self.valid(".") | self.valid(",")) & as_mask(pc.equal(units, self.unit)) & balanced

    def _part(self, name: str) -> pa.ChunkedArray:
        if self.parts is None:
            self.parts = pc.extract_regex(self.column.text, cells.NUMBER)
        return pc.struct_field(self.parts, name)

    def valid(self, mark: str) -> np.ndarray:
        return matches(self._part("digits"), cells.digits_pattern(mark))

    def hold(self) -> bool:
        """Whether the column is numbers. A few such as 1Story and 2Story, among other words, are categories."""
        if self.unit.isalpha() and not re.fullmatch(cells.CURRENCY, self.unit):
            forms = self.column.text.filter(self.fits).unique()
            if len(forms) <= 10 and all(form.isalnum() for form in forms.to_pylist()):
                return bool(self.fits.any() and self.fits[self.column.filled].all())
        return self.column.mostly(self.fits, "numbers")

    def evidence(self, point_by_default: bool) -> dict[str, str]:
        """A cell that needs each mark, and under "?" one whose value depends on it."""
        if self.plain is None:
            point, comma = self.valid("."), self.valid(",")
            either = point & comma & matches(self._part("digits"), "," if point_by_default else "[.,]")
            kinds = {".": point & ~comma, ",": comma & ~point, "?": either}
            return {kind: self.column.cite(where) for kind, where in kinds.items() if where.any()}
        if self.plain.dtype.kind == "i":
            return {}
        for text in (self.column.text[:1000], self.column.text):  # with no commas, the first clear cell is enough
            either = matches(text, r"^[-+]?[1-9][0-9]{0,2}\.[0-9]{3}([eE]|$)")
            if (point := matches(text, r"\.") & ~either).any():
                return {".": self.column.cite(point)}
        return {"?": self.column.cite(either)} if either.any() and not point_by_default else {}

    def values(self, mark: str, *, strict: bool = True) -> np.ndarray:
        """Unless `strict`, a cell that does not fit is NaN."""
        if self.plain is not None and (mark == "." or self.plain.dtype.kind == "i"):
            return self.plain
        valid = self.fits & self.valid(mark)
        if strict and (wrong := self.column.filled & ~valid).any():
            remedy = flag("text", repr(self.column.name))
            raise ValueError(f"{self.column.cite(wrong)}, but the decimal mark is {mark!r}: mend it, or pass {remedy}")
        digits = pc.replace_substring(pc.replace_substring_regex(self._part("digits"), f"[^0-9{mark}]", ""), ",", ".")
        signs = pc.binary_join_element_wise(*map(self._part, ("open", "sign", "inner_sign", "trailing_sign")), "")
        minus = pc.if_else(pc.match_substring_regex(signs, "[-−(]"), "-", "")
        plain = _cast(pc.if_else(valid, pc.binary_join_element_wise(minus, digits, self._part("exponent"), ""), None))
        assert plain is not None
        return plain
