"""What a user says about a file, and what reading it finds."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np


def listed(values: Any) -> list[Any]:
    return [values] if np.isscalar(values) else list(values)


@dataclass
class Options:
    """The keywords of `read_table`."""

    separator: str | None = None
    decimal: str | None = None
    date_order: str | None = None
    encoding: str | None = None
    sheet: str | None = None
    header_row: int | None = None
    skip_rows: Any = ()
    missing: Any = ()
    text: Any = ()
    columns: Any = None

    def __post_init__(self) -> None:
        if self.decimal not in (None, ".", ","):
            raise ValueError(f"decimal must be '.' or ','; got {self.decimal!r}")
        if self.date_order not in (None, "dmy", "mdy", "ymd"):
            raise ValueError(f"date_order must be 'dmy', 'mdy' or 'ymd'; got {self.date_order!r}")
        self.skip_rows, self.text = listed(self.skip_rows), listed(self.text)
        self.missing = [str(word).strip() for word in listed(self.missing)]
        self.columns = None if self.columns is None else listed(self.columns)


@dataclass(frozen=True)
class Conventions:
    """How a file writes its values. A saved model keeps its training file's, to read the next file alike."""

    separator: str | None = None
    decimal: str | None = None
    date_order: str | None = None
    units: dict[str, str] = field(default_factory=dict)  # of the columns that have one
    padded: tuple[str, ...] = ()  # columns of numbers with leading zeros
