"""From a grid of text to typed columns. What is ambiguous is settled once a file, or refused."""

import warnings
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute

from ncjax.tables import cells
from ncjax.tables.grid import Grid, flag

pc: Any = pyarrow.compute  # its functions are made at import, where a type checker cannot see them

DIRTY_SHARE = 0.1  # up to this share of words among numbers is a mistake; more is a column of codes
TOTALS = ("total", "totals", "grand total", "sum", "subtotal")
QUOTED_MARKS = ("'.'", "','")


def _true(mask: pa.Array) -> np.ndarray:
    return pc.fill_null(mask, False).to_numpy(zero_copy_only=False)


def _matches(text: pa.Array, pattern: str) -> np.ndarray:
    return _true(pc.match_substring_regex(text, pattern))


def _without(text: pa.Array, words: Collection[str]) -> pa.Array:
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
        """Whether the column is of a kind, given which cells fit it. A few that do not are an error."""
        odd = _true(self.text.is_valid()) & ~fits
        if not odd.any() or fits.sum() <= odd.sum():
            return bool(fits.any()) and not odd.any()
        n_words, n_values = (len(pc.unique(self.text.filter(mask))) for mask in (odd, fits))
        if odd.sum() <= max(1, DIRTY_SHARE * fits.sum()) or (n_words <= 3 and n_values > 20):
            word = self.text[int(odd.argmax())].as_py()[:40]
            raise ValueError(
                f"{self.cite(odd)} among {what}. If it means no value, pass {flag('missing', repr(word))}; "
                f"if the column is categories, pass {flag('text', repr(self.name))}"
            )
        warnings.warn(f"{self.cite(odd)}: the column mixes {what} and words, so it is read as text", stacklevel=2)
        return False


class Numbers:
    """A column of numbers whose decimal mark is not yet known."""

    def __init__(self, column: Column) -> None:
        self.column, self.parts = column, None
        self.plain = self._cast(column.text)
        if self.plain is None:
            self.parts = pc.extract_regex(column.text, cells.NUMBER)

    @staticmethod
    def _cast(text: pa.Array) -> pa.Array | None:
        """The quick way, for text such as 12 or -1.5e3."""
        for kind in (pa.int64(), pa.float64()):
            try:
                text[:100].cast(kind)  # a cast that fails is slow, so try a few cells first
                if not _matches(text[:100], "^0[xX]").any():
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
        return _matches(digits, cells.digits_pattern(mark))

    def fits(self) -> np.ndarray:
        if self.plain is not None:
            return _true(pc.is_finite(self.plain))
        units = pc.binary_join_element_wise(self._part("currency"), self._part("unit"), "")
        counts = pc.value_counts(units.drop_null()).to_pylist()
        usual = max(counts, key=lambda count: count["counts"])["values"] if counts else ""
        balanced = _true(pc.equal(pc.utf8_length(self._part("open")), pc.utf8_length(self._part("close"))))
        return (self.valid(".") | self.valid(",")) & _true(pc.equal(units, usual)) & balanced

    def evidence(self) -> dict[str, str]:
        """A cell that needs each mark, and under "?" one whose value depends on it."""
        if self.plain is not None and pa.types.is_integer(self.plain.type):
            return {}
        for limit in (1000, None):  # plain numbers have no commas, so their first clear cell is enough
            if limit and self.plain is None:
                continue
            point, comma = self.valid(".", limit), self.valid(",", limit)
            either = point & comma & _matches(self._part("digits")[:limit], "[.,]")
            kinds = {".": point & ~comma, ",": comma & ~point, "?": either}
            found = {kind: self.column.cite(where) for kind, where in kinds.items() if where.any()}
            if "." in found:
                break
        return found

    def values(self, mark: str) -> np.ndarray:
        if self.plain is not None and (mark == "." or pa.types.is_integer(self.plain.type)):
            return self.plain.to_numpy(zero_copy_only=False)
        if (wrong := _true(self.column.text.is_valid()) & ~self.valid(mark)).any():
            remedy = flag("text", repr(self.column.name))
            raise ValueError(f"{self.column.cite(wrong)}, but the decimal mark is {mark!r}: mend it, or pass {remedy}")
        self.parts = pc.extract_regex(self.column.text, cells.NUMBER) if self.parts is None else self.parts
        digits = pc.replace_substring(pc.replace_substring_regex(self._part("digits"), f"[^0-9{mark}]", ""), ",", ".")
        signs = pc.binary_join_element_wise(*map(self._part, ("open", "sign", "inner_sign", "trailing_sign")), "")
        minus = pc.if_else(pc.match_substring_regex(signs, "[-−(]"), "-", "")
        plain = self._cast(pc.binary_join_element_wise(minus, digits, self._part("exponent"), ""))
        assert plain is not None
        return plain.to_numpy(zero_copy_only=False)


def _settle(found: list[dict[str, str]], options: tuple[str, str], question: str, remedy: str) -> str | None:
    """The option that the file's clear cells all point to, or None if no cell depends on it."""
    first = {kind: cell for evidence in reversed(found) for kind, cell in evidence.items()}
    clear = [option for option in options if option in first]
    if len(clear) == 2:
        raise ValueError(f"{first[options[0]]} and {first[options[1]]}, which disagree on {question}: pass {remedy}")
    if not clear and "?" in first:
        raise ValueError(f"{first['?']}, and no cell settles {question}: pass {remedy}")
    return clear[0] if clear else None


def _decimal_mark(numbers: list[Numbers], point_by_default: bool) -> str:
    found = [column.evidence() for column in numbers]
    if (
        point_by_default
        and not any("," in evidence for evidence in found)
        and all(n.plain is not None for n in numbers)
    ):
        return "."
    return _settle(found, (".", ","), "the decimal mark", flag("decimal", *QUOTED_MARKS)) or "."


def _date_evidence(column: Column) -> dict[str, str]:
    parts = pc.extract_regex(column.text, cells.YEAR_LAST_DATE)
    first, second = (
        pc.fill_null(pc.struct_field(parts, name), "0").cast("int8").to_numpy() for name in ("first", "second")
    )
    dotted = _true(pc.equal(pc.struct_field(parts, "mark"), "."))  # no country writes the month first with dots
    kinds = {"dmy": (first > 12) | (dotted & (second <= 12)), "mdy": second > 12, "?": first != second}
    return {kind: column.cite(where) for kind, where in kinds.items() if where.any()}


def _dates(column: Column, order: str) -> Any:
    """In UTC, where the text gives a zone."""
    month_first = r"\3/\1/\4" if order == "dmy" else r"\1/\3/\4"
    text = pc.replace_substring_regex(column.text, cells.YEAR_LAST_DATE, month_first).to_pandas()
    dates = pd.to_datetime(text, format="ISO8601", utc=True, errors="coerce")
    if (left := dates.isna() & text.notna()).any():
        dates = pd.to_datetime(text, format="mixed", utc=True, errors="coerce")
        left = (dates.isna() & text.notna()) | text.str.match(r"(1[3-9]|[2-9]\d)/\d+/", na=False)
    if left.any():
        raise ValueError(
            f"{column.cite(left.to_numpy())}, which is no date: mend it, or pass {flag('text', repr(column.name))}"
        )
    return dates.dt.tz_localize(None).dt.as_unit("us")


def _is_dates(column: Column) -> bool:
    sample = column.text.drop_null()[:200]
    if not any(_matches(sample, pattern).any() for pattern in cells.DATES):
        return False
    return column.mostly(np.any([_matches(column.text, pattern) for pattern in cells.DATES], axis=0), "dates")


def _trimmed_columns(grid: Grid, missing: Collection[str], is_text: Callable[[str], bool]) -> list[Column]:
    """Without blank rows, or the unnamed empty columns that stray separators leave."""
    texts = [pc.utf8_trim_whitespace(column) for column in grid.columns]
    filled = [_true(pc.not_equal(text, "")) for text in texts]
    rows = np.any(filled, axis=0)
    if not rows.any():
        raise ValueError("the table has a header but no rows")
    columns = []
    for position, (name, text, has_text) in enumerate(zip(grid.names, texts, filled, strict=True), 1):
        if has_text.any() or name != f"column_{position}":
            text = _without(text if rows.all() else text.filter(rows), (*cells.MISSING, *missing))
            columns.append(Column(name, text, grid.rows[rows]))
    first, last = columns[0].text, columns[0].text[-1].as_py() or ""
    if last.lower().rstrip(":") in TOTALS and pc.equal(first, last).true_count == 1 and not is_text(columns[0].name):
        number = columns[0].rows[-1]
        raise ValueError(
            f"row {number} starts with {last!r}: pass {flag('skip_rows', number)} if it is a total, "
            f"or {flag('text', repr(columns[0].name))} if it is data"
        )
    return columns


def typed_table(
    grid: Grid,
    *,
    wanted: Callable[[str], bool],
    is_text: Callable[[str], bool],
    missing: Collection[str],
    decimal: str | None,
    date_order: str | None,
) -> pd.DataFrame:
    """`wanted` and `is_text` are tests on a column's name. Unwanted columns are left as text, and unchecked."""
    table: dict[str, Any] = {}
    numbers, dates = [], []
    for column in _trimmed_columns(grid, missing, is_text):
        table[column.name] = None
        if wanted(column.name) and not is_text(column.name):
            as_number = Column(column.name, _without(column.text, cells.MISSING_AMONG_NUMBERS), column.rows)
            if column.text.null_count == len(column.text):
                table[column.name] = np.full(len(column.text), np.nan)
                continue
            if _is_dates(as_number):
                dates.append(as_number)
                continue
            if as_number.mostly((candidate := Numbers(as_number)).fits(), "numbers"):
                numbers.append(candidate)
                continue
        table[column.name] = pd.array(pc.utf8_normalize(column.text, "NFC"), dtype="str")
    decimal = decimal or _decimal_mark(numbers, grid.point_by_default)
    remedy = flag("date_order", "dmy", "mdy")
    order = date_order or _settle(
        list(map(_date_evidence, dates)), ("dmy", "mdy"), "the order of day and month", remedy
    )
    table |= {found.column.name: found.values(decimal) for found in numbers}
    table |= {column.name: _dates(column, order or "dmy") for column in dates}
    return pd.DataFrame(table)
