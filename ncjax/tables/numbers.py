"""Numbers as people write them, with one decimal mark a file."""

import numpy as np
import pyarrow as pa

from ncjax.tables import cells
from ncjax.tables.column import Column, as_mask, matches, pc, settle
from ncjax.tables.grid import flag


class Numbers:
    """A column of numbers whose decimal mark is not yet known."""

    def __init__(self, column: Column) -> None:
        self.column, self.parts, self.unit = column, None, ""
        self.plain = self._cast(column.text)

    @staticmethod
    def _cast(text: pa.Array) -> pa.Array | None:
        """The quick way, for text such as 12 or -1.5e3."""
        for kind in (pa.int64(), pa.float64()):
            try:
                text[:100].cast(kind)  # a cast that fails is slow, so try a few cells first
                if not matches(text[:100], "^0[xX]").any():
                    return text.cast(kind)
            except pa.ArrowInvalid:
                continue
        return None

    def _part(self, name: str) -> pa.Array:
        return pc.struct_field(self.parts, name) if self.parts is not None else self.column.text

    def valid(self, mark: str, limit: int | None = None) -> np.ndarray:
        digits = self._part("digits")[:limit]
        if self.parts is None:
            digits = pc.replace_substring_regex(digits, "^[-+]|[eE].*$", "")
        return matches(digits, cells.digits_pattern(mark))

    def is_padded(self) -> bool:
        """Whether whole numbers have leading zeros, as codes do."""
        return bool(matches(self.column.text[:10_000], "^0[0-9]+$").any())

    def fits(self) -> np.ndarray:
        """Which cells are numbers in the column's commonest unit, which this also finds."""
        if self.plain is not None:
            return as_mask(pc.is_finite(self.plain))
        if not (has_digits := matches(self.column.text, "[0-9]")).any():  # far quicker than the full pattern
            return has_digits
        self.parts = pc.extract_regex(self.column.text, cells.NUMBER)
        units = pc.binary_join_element_wise(self._part("currency"), self._part("unit"), "")
        counts = pc.value_counts(units.drop_null()).to_pylist()
        self.unit = max(counts, key=lambda count: count["counts"])["values"] if counts else ""
        balanced = as_mask(pc.equal(pc.utf8_length(self._part("open")), pc.utf8_length(self._part("close"))))
        return (self.valid(".") | self.valid(",")) & as_mask(pc.equal(units, self.unit)) & balanced

    def evidence(self, point_by_default: bool) -> dict[str, str]:
        """A cell that needs each mark, and under "?" one whose value depends on it."""
        if self.plain is not None and pa.types.is_integer(self.plain.type):
            return {}
        for limit in (1000, None):  # plain numbers have no commas, so their first clear cell is enough
            if limit and self.plain is None:
                continue
            point, comma = self.valid(".", limit), self.valid(",", limit)
            either = point & comma & matches(self._part("digits")[:limit], "," if point_by_default else "[.,]")
            kinds = {".": point & ~comma, ",": comma & ~point, "?": either}
            found = {kind: self.column.cite(where) for kind, where in kinds.items() if where.any()}
            if "." in found:
                break
        return found

    def values(self, mark: str) -> np.ndarray:
        if self.plain is not None and (mark == "." or pa.types.is_integer(self.plain.type)):
            return self.plain.to_numpy(zero_copy_only=False)
        if (wrong := as_mask(self.column.text.is_valid()) & ~self.valid(mark)).any():
            remedy = flag("text", repr(self.column.name))
            raise ValueError(f"{self.column.cite(wrong)}, but the decimal mark is {mark!r}: mend it, or pass {remedy}")
        self.parts = pc.extract_regex(self.column.text, cells.NUMBER) if self.parts is None else self.parts
        digits = pc.replace_substring(pc.replace_substring_regex(self._part("digits"), f"[^0-9{mark}]", ""), ",", ".")
        signs = pc.binary_join_element_wise(*map(self._part, ("open", "sign", "inner_sign", "trailing_sign")), "")
        minus = pc.if_else(pc.match_substring_regex(signs, "[-−(]"), "-", "")
        plain = self._cast(pc.binary_join_element_wise(minus, digits, self._part("exponent"), ""))
        assert plain is not None
        return plain.to_numpy(zero_copy_only=False)


def decimal_mark(columns: list[Numbers], point_by_default: bool, fallback: str | None) -> str | None:
    found = [column.evidence(point_by_default) for column in columns]
    return settle(found, (".", ","), "the decimal mark", flag("decimal", "'.'", "','"), fallback)
