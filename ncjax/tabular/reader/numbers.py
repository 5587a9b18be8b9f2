"""Numbers as people write them, with one decimal mark a file."""

import contextlib
import re
from dataclasses import replace

import numpy as np
import pyarrow as pa

from ncjax.tabular.reader import cells
from ncjax.tabular.reader.column import Column, as_mask, has_bytes, matches, pc
from ncjax.tabular.reader.long_integers import unrounded
from ncjax.tabular.reader.options import Spelling

POWERS = {"k": 3, "K": 3, "m": 6, "M": 6, "mn": 6, "b": 9, "B": 9, "bn": 9, "T": 12, "tn": 12}  # of ten, as in 1.5K
ALSO_UNITS = {"B": "billions or bytes", "b": "billions or bits", "m": "millions, metres or minutes"}
MASKED_CODE = r"^[0-9]+[xX]{2,}$|^[0-9]{4,}[xX]$"  # 067xx
PADDED_CODE = r"^0[0-9]+[A-Z]$"  # 007A
ZERO = r"^[-+]?0+([.,]0*)?$"  # which is the same in every unit


def _cast(text: pa.ChunkedArray) -> np.ndarray | None:
    """The numbers, if every cell is as plain as 12 or -1.5e3. This is the quick way."""
    for kind in (pa.int64(), pa.float64()):
        with contextlib.suppress(pa.ArrowInvalid):
            text[:100].cast(kind)  # a cast that fails is slow, so try a few cells first
            if kind == pa.float64() or not has_bytes(text, low=ord("X")):  # Arrow reads 0x1F as 31
                return np.require(text.cast(kind).to_numpy(), requirements="W")
    return None


def _are_powers(suffixes: set[str]) -> bool:
    """Whether a column's suffixes are thousands, millions and so on. One throughout may be a unit, such as kelvin."""
    is_clear = bool(suffixes & {"k", "K", "M", "mn", "bn"})  # 5m may be a length, and 12B a house
    return len(suffixes) > 1 and suffixes <= {"", *POWERS} and is_clear


def _parts(text: pa.ChunkedArray) -> pa.ChunkedArray:
    """Each cell's sign, digits, unit and so on."""
    if matches(text, "[-–(]").any():
        for pattern, usual in cells.ACCOUNTING.items():
            text = pc.replace_substring_regex(text, pattern, usual)
    return pc.extract_regex(text, cells.NUMBER)


def same_unit(unit: str, before: str) -> bool:
    """Whether numbers can stand for those that had the unit `before`. A currency may be added, or a unit left off."""
    if not unit:
        return not before.endswith(("%", "k", "K", "M", "B", "bn"))  # which are part of the value
    return unit == before or (not before and bool(re.fullmatch(cells.CURRENCY, unit)))


class Numbers:
    """A column read as numbers, before its decimal mark is known.

    `column` is the `written` one without the words that mean no value among numbers. `fits` marks the cells that are
    numbers in its `unit`, which is the commonest, or the one that is `known`.
    """

    def __init__(self, column: Column, known: Spelling) -> None:
        self.written = column
        self.parts = None
        self.plain = _cast(column.text)
        self.unit = ""
        self.scaled = known.get("scaled", False)
        self.was_settled = "scaled" in known  # whether training read the column as numbers
        if self.plain is None or not np.isfinite(self.plain).all():
            column = column.without([*column.missing, *cells.MISSING_AMONG_NUMBERS])
            self.plain = _cast(column.text)
        if self.plain is None and has_bytes(column.text, high=-1):
            column = replace(column, text=pc.replace_substring_regex(column.text, f"[{cells.OTHER_SPACES}]", " "))
        self.column = column
        self.fits = matches(column.text, "[-–0-9]") if self.plain is None else np.isfinite(self.plain)
        if self.plain is None and self.fits.any():
            self._find_unit(known)
        elif not same_unit("", known.get("unit", "")):
            self.fits &= self.plain == 0

    def _find_unit(self, known: Spelling) -> None:
        """Where cells are more than plain numbers, settle the `unit`, whether it is `scaled`, and which cells fit."""
        suffix = self._part("unit")
        self.scaled = known.get("scaled", _are_powers(set(suffix.drop_null().unique().to_pylist())))
        if self.scaled:
            suffix = pc.if_else(pc.is_in(suffix, pa.array(list(POWERS))), "", suffix)
        units = pc.binary_join_element_wise(self._part("currency"), suffix, "")
        is_zero = matches(self.column.text, ZERO)
        counts = pc.value_counts(units.filter(~is_zero).drop_null()).to_pylist()
        self.unit = max(counts, key=lambda count: count["counts"])["values"] if counts else ""
        allowed = [self.unit]
        if "unit" in known:
            allowed = [count["values"] for count in counts if same_unit(count["values"], known["unit"])]
        balanced = as_mask(pc.equal(pc.utf8_length(self._part("open")), pc.utf8_length(self._part("close"))))
        in_unit = as_mask(pc.is_in(units, pa.array(allowed, pa.string()))) | is_zero
        self.fits = (self.valid(".") | self.valid(",")) & in_unit & balanced

    def _part(self, name: str) -> pa.ChunkedArray:
        if self.parts is None:
            self.parts = _parts(self.column.text)
        return pc.struct_field(self.parts, name)

    def valid(self, mark: str) -> np.ndarray:
        """Which cells' digits are well formed with this decimal mark."""
        return matches(self._part("digits"), cells.digits_pattern(mark))

    def _are_codes(self) -> bool:
        """Whether letters after the digits belong to a code, and are no unit."""
        text = self.column.text
        is_masked = self.column.all_match("^[0-9]+[xX]*$") and matches(text, MASKED_CODE).any()
        return bool(is_masked or (self.unit.isalpha() and matches(text, PADDED_CODE).any()))

    def _refuse_doubtful_powers(self) -> None:
        """Refuse 512B beside 4K. A currency shows a power of ten, and so do fractions such as 1.5B beside millions."""
        if self.unit:
            return
        suffixes = self._part("unit")
        has_fraction = matches(self._part("digits"), "[.,]([1-9]|[0-9][1-9]|[1-9]0)$")
        has_millions = matches(suffixes, "^[Mm]").any()
        for suffix, meanings in ALSO_UNITS.items():
            has_it = as_mask(pc.equal(suffixes, suffix))
            n_fractions = (has_it & has_fraction).sum()
            n_whole = (has_it & ~has_fraction).sum()
            is_power = n_fractions > n_whole if suffix == "m" else n_fractions >= n_whole and has_millions
            if not is_power:
                self.column.refuse(has_it, f"whose {suffix} may be {meanings}, so the numbers must be written in full")

    def hold(self) -> bool:
        """Whether the column is numbers. A few such as 1Story and 2Story, among other words, are categories."""
        if self.plain is not None or not self.fits.any():
            return self.column.mostly(self.fits, "numbers")
        if not self.was_settled and self._are_codes():
            return False
        if self.unit.isalpha() and not re.fullmatch(cells.CURRENCY, self.unit):
            forms = self.column.text.filter(self.fits).unique()
            if len(forms) <= 10 and all(form.isalnum() for form in forms.to_pylist()):
                has_zero = any(form.isdigit() for form in forms.to_pylist())  # 0 beside 4G and 5G is a category too
                return bool(self.fits[self.column.filled].all()) and (
                    self.unit.islower() or not has_zero or self.was_settled
                )
        are_numbers = self.column.mostly(self.fits, "numbers")
        if are_numbers and self.scaled and not self.was_settled:
            self._refuse_doubtful_powers()
        return are_numbers

    def evidence(self, point_by_default: bool) -> dict[str, str]:
        """A cell that needs each mark, and under "?" one whose value depends on it."""
        if self.plain is None:
            point = self.valid(".")
            comma = self.valid(",")
            either = point & comma & matches(self._part("digits"), "," if point_by_default else "[.,]")
            kinds = {".": point & ~comma, ",": comma & ~point, "?": either}
            return {kind: self.column.cite(where) for kind, where in kinds.items() if where.any()}
        if self.plain.dtype.kind == "i":
            return {}
        for text in (self.column.text[:1000], self.column.text):  # with no commas, the first clear cell is enough
            either = matches(text, r"^[-+]?[1-9][0-9]{0,2}\.[0-9]{3}([eE]|$)")
            point = matches(text, r"\.") & ~either
            if point.any():
                return {".": self.column.cite(point)}
        return {"?": self.column.cite(either)} if either.any() and not point_by_default else {}

    def values(self, mark: str, *, strict: bool = True) -> np.ndarray:
        """The numbers, with this decimal mark. Unless `strict`, a cell that does not fit is NaN."""
        if self.plain is not None and (mark == "." or self.plain.dtype.kind == "i"):
            return unrounded(self.plain, self.column.text)
        valid = self.fits & self.valid(mark)
        if strict:
            self.column.refuse(self.column.filled & ~valid, f"but the decimal mark is {mark!r}")
        digits = pc.replace_substring(pc.replace_substring_regex(self._part("digits"), f"[^0-9{mark}]", ""), ",", ".")
        signs = pc.binary_join_element_wise(*map(self._part, ("open", "sign", "inner_sign", "trailing_sign")), "")
        minus = pc.if_else(pc.match_substring_regex(signs, "[-−–(]"), "-", "")
        exponent = self._part("exponent")
        if self.scaled:
            powers = pa.array([f"e{power}" for power in POWERS.values()])
            exponent = pc.coalesce(powers.take(pc.index_in(self._part("unit"), pa.array(list(POWERS)))), exponent)
        text = pc.if_else(valid, pc.binary_join_element_wise(minus, digits, exponent, ""), None)
        plain = _cast(text)
        assert plain is not None
        return unrounded(plain, text)
