"""What each column of a DataFrame is: a number, a date, a category, or something to leave out."""

import functools
import re
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from ncjax.runtime.messages import first_few, warn
from ncjax.tabular.columns.dates import AS_WRITTEN, PARTS, find_parts, find_zone, local_clocks
from ncjax.tabular.reader.grid import check_size
from ncjax.tabular.reader.names import as_label, find_columns
from ncjax.tabular.reader.options import Spelling, listed
from ncjax.tabular.reader.text import read_text

MAX_CATEGORIES = 100_000
LEAST_FOR_PERCENTILES = 20

_ID_NAME = re.compile(r"(?i:^(index|row|key|no|nr|uuid|unnamed.*)$|(^|[\W_])id($|[\W_]))|[a-z](Id|ID)$")


class Slot(NamedTuple):
    """One column of the floats that a table is read into."""

    n_categories: int  # 0 for a number
    has_missing: bool


@dataclass(frozen=True)
class Feature:
    """How one of the user's columns is read.

    `kind` is "number", "date" or "category"; or for a column that is left out, "id", "free text", "constant" or
    "empty".
    """

    name: str
    kind: str
    has_missing: bool = False
    categories: tuple[str, ...] = ()
    zone: str = field(default=AS_WRITTEN, repr=False, compare=False)  # of a date's clock
    parts: tuple[str, ...] = field(default=(), repr=False)  # of a date's calendar
    spelling: Spelling = field(default_factory=Spelling, repr=False, compare=False)  # how its text is read
    blank_days: tuple[float, ...] = field(default=(), repr=False)  # since 1970: dates that stand for no date
    slips: tuple[float, ...] = field(default=(), repr=False)  # likewise, but in the training table alone
    from_numbers: bool = field(default=False, repr=False)  # whether its categories are read as numbers first
    gaps: tuple[str, ...] = field(default=(), repr=False)  # the earlier dates, the days since each of which it gives
    # Its categories as the training rows wrote them, where that is not as `categories` has them.
    written: tuple[str, ...] = field(default=(), repr=False, compare=False)
    # What new rows are compared with.
    blank_share: float = field(default=0.0, repr=False, compare=False)
    rare_share: float = field(default=0.0, repr=False, compare=False)  # of rows whose category no other row has
    percentiles: tuple[float, ...] = field(default=(), repr=False, compare=False)  # a number's 0th, 1st, 99th, 100th

    @property
    def used(self) -> bool:
        """Whether the networks get this column."""
        return self.kind in ("number", "date", "category")

    @functools.cached_property
    def slots(self) -> list[Slot]:
        """The floats that it becomes: one, and for a date one more for each of its `parts` and then of its `gaps`."""
        if not self.used:
            return []
        first = Slot(len(self.categories), self.has_missing)
        parts = [Slot(PARTS[part].n_categories, has_missing=False) for part in self.parts]
        return [first, *parts, *(Slot(0, has_missing=False) for _ in self.gaps)]

    @functools.cached_property
    def codes(self) -> dict[str, int]:
        """Each category's position, under its label and in any letter case."""
        codes = {as_label(label).casefold(): i for i, label in enumerate(self.categories)}
        codes |= {"0": 0, "1": 1} if self.categories == ("False", "True") else {}
        return codes | {label: i for i, label in enumerate(self.categories)}


def slots(features: tuple[Feature, ...]) -> list[Slot]:
    """What each column of `as_floats` holds."""
    return [slot for feature in features for slot in feature.slots]


def count_categories(features: tuple[Feature, ...]) -> int:
    """How many categories all the features have between them."""
    return sum(slot.n_categories for slot in slots(features))


def first_slots(features: tuple[Feature, ...]) -> list[tuple[Feature, int]]:
    """Each feature that is used, with the column of `as_floats` at which it starts."""
    starts = np.cumsum([0, *(len(feature.slots) for feature in features)]).tolist()
    return [(feature, start) for feature, start in zip(features, starts, strict=False) if feature.used]


class Quantity(NamedTuple):
    """One thing that a model knows of a row: a column's value, or the gap between two dates."""

    feature: Feature  # a gap has one of its own, as a number
    slots: slice  # of `as_floats`. A date's parts go with it
    columns: tuple[str, ...]  # that it comes from. A gap's later date is first

    @property
    def is_gap(self) -> bool:
        """Whether it lies between two dates."""
        return len(self.columns) == 2


def quantities(features: tuple[Feature, ...]) -> list[Quantity]:
    """Each column that is used, and each gap, in the order of their slots."""
    found = []
    for feature, start in first_slots(features):
        first_gap = start + 1 + len(feature.parts)
        found.append(Quantity(feature, slice(start, first_gap), columns=(feature.name,)))
        for slot, earlier in enumerate(feature.gaps, first_gap):
            gap = Feature(f"days from {earlier} to {feature.name}", "number")
            found.append(Quantity(gap, slice(slot, slot + 1), columns=(feature.name, earlier)))
    return found


def holds(values: pd.Series) -> str:
    """What the type of these values, none of them missing, says: "numbers", "dates", "durations", "text" or "other"."""
    if values.dtype.kind in "iuf":
        return "numbers"
    inferred = pd.api.types.infer_dtype(values if values.dtype == object else values.iloc[:1].to_numpy(object))
    if inferred in ("floating", "integer", "mixed-integer-float", "decimal"):
        return "numbers"
    if inferred in ("datetime64", "datetime", "date", "period"):
        return "dates"
    if inferred in ("timedelta64", "timedelta", "time"):
        return "durations"
    has_text = inferred.startswith("mixed") and any(isinstance(value, str) for value in values)
    return "text" if inferred == "string" or has_text else "other"


def as_seconds(values: pd.Series) -> pd.Series:
    """Durations in seconds. A time of day is the time since midnight, on its own clock."""
    is_time = values.dtype.kind != "m" and pd.api.types.infer_dtype(values.astype(object)) == "time"
    spans = values.astype(object)
    if is_time:
        spans = spans.map(lambda time: str(time.replace(tzinfo=None)), na_action="ignore")
    return pd.to_timedelta(spans).dt.total_seconds()


def _is_id(name: str, values: np.ndarray) -> bool:
    """Whether nearly every row has its own whole number, and the name says id, or there is none and they are long."""
    unnamed = re.fullmatch(r"column_\d+", name)
    if len(values) < 10 or not (_ID_NAME.search(name) or unnamed) or (values % 1).any():
        return False
    counts_rows = bool((np.diff(values) == 1).all())
    return len(np.unique(values)) >= 0.9 * len(values) and (not unnamed or counts_rows or values.min() >= 50_000)


def _are_long_codes(values: pd.Series) -> bool:
    """Whether they are integers, of which some differ only in digits that a float does not have."""
    if pd.api.types.infer_dtype(values) not in ("integer", "decimal"):
        return False
    floats = values.to_numpy(float)
    are_merged = 2**53 <= np.abs(floats).max() < np.inf and len(np.unique(floats)) < values.nunique()
    return bool(are_merged) and all(value == int(value) for value in values.unique())


def _describe_number(name: str, values: pd.Series, keep: bool) -> Feature:
    if not keep and _is_id(name, values.to_numpy() if values.dtype.kind in "iu" else values.to_numpy(float)):
        return Feature(name, "id")
    if not keep and _are_long_codes(values):
        return _describe_labels(name, values.map(int), keep)
    if len(values) < LEAST_FOR_PERCENTILES:
        return Feature(name, "number")
    with np.errstate(invalid="ignore"):  # an infinity is refused when the values are read
        percentiles = np.percentile(values.to_numpy(float), [0, 1, 99, 100])
    return Feature(name, "number", percentiles=tuple(percentiles.tolist()))


def _describe_labels(name: str, values: pd.Series, keep: bool) -> Feature:
    counts = values.value_counts()
    counts = counts[counts > 0]
    if len(counts) > max(20, 0.5 * len(values)) and not (keep or isinstance(values.dtype, pd.CategoricalDtype)):
        return Feature(name, "id" if _ID_NAME.search(name) else "free text")
    if len(counts) > MAX_CATEGORIES:
        raise ValueError(f"column {name!r} has {len(counts):,} categories, and the limit is {MAX_CATEGORIES:,}")
    counts = counts.groupby(np.array([as_label(value) for value in counts.index], object)).sum()
    rare_share = float((counts == 1).sum() / len(values))
    return Feature(name, "category", categories=tuple(counts.index), rare_share=rare_share)


def _describe_values(name: str, values: pd.Series, keep: bool) -> Feature:
    match "other" if isinstance(values.dtype, pd.CategoricalDtype) else holds(values):
        case "numbers":
            return _describe_number(name, values, keep)
        case "durations":
            return _describe_number(name, as_seconds(values), keep=True)
        case "dates":
            zone = find_zone(values)
            return Feature(name, "date", zone=zone, parts=find_parts(local_clocks(name, values, zone)))
    return _describe_labels(name, values, keep)


def describe_typed(name: str, column: pd.Series, keep: bool) -> Feature:
    """A column by its type alone: text is categories, whatever it spells."""
    values = column.dropna()
    if values.empty:
        return Feature(name, "empty")
    feature = _describe_values(name, values, keep)
    blank_share = 1 - len(values) / len(column)
    if not blank_share and (values == values.iloc[0]).all():
        return Feature(name, "constant")
    return replace(feature, has_missing=blank_share > 0, blank_share=blank_share) if feature.used else feature


def _read_and_describe(name: str, column: pd.Series, keep: bool) -> Feature:
    if column.dtype.kind == "c":
        raise ValueError(f"Complex data not supported: column {name!r}")
    if column.dtype.kind not in "OU" or isinstance(column.dtype, pd.CategoricalDtype):
        return describe_typed(name, column, keep)
    values = column.dropna()
    held = holds(values)
    if held == "other":
        nested = values[~values.map(pd.api.types.is_scalar).to_numpy(bool)]
        if len(nested):
            raise TypeError(
                f"column {name!r}: each argument must be a string, a number or a date; got {nested.iloc[0]!r}"
            )
    column, spelling = read_text(name, column) if held == "text" else (column, Spelling())
    return replace(describe_typed(name, column, keep), spelling=spelling)


def _describe(name: str, column: pd.Series, keep: bool) -> Feature:
    feature = _read_and_describe(name, column, keep)
    if not feature.categories:
        return feature
    texts = (value for value in column.unique() if isinstance(value, str))
    return replace(feature, written=tuple(sorted(str(text) for text in texts if text != as_label(text))))


def describe_columns(table: pd.DataFrame, keep: tuple[str, ...] = ()) -> tuple[Feature, ...]:
    """How to read each column. `keep` names those to use even if they look like ids or free text."""
    check_size(*table.shape)
    names = pd.Index(map(str, table.columns))
    if names.has_duplicates:
        raise ValueError(f"two columns are called {names[names.duplicated()][0]!r}")
    kept = set(find_columns(listed(keep), table))
    return tuple(_describe(str(name), column, i in kept) for i, (name, column) in enumerate(table.items()))


def report_left_out(features: tuple[Feature, ...]) -> None:
    """Warn of the columns that vary and are left out, or refuse a table that has no others."""
    left = [feature for feature in features if feature.kind in ("id", "free text")]
    if not left:
        return
    named = first_few([f"{feature.name!r} ({feature.kind})" for feature in left], most=20)
    if not any(feature.used for feature in features):
        raise ValueError(f"every column would be left out: {named}. To use one, name it in keep= or --keep")
    warn(f"left out {named}. To use a column, name it in keep= or --keep")
