"""How the training file was written, as `ncjax fit` noted it in formats 1 to 3."""

from collections.abc import Iterable
from typing import Any


def upgrade_conventions(notes: dict[str, Any], names: Iterable[str]) -> None:
    """Give each of a model's columns, in place, the spelling under which its release read every file."""
    if not (old := notes.get("conventions")):
        return
    units, largest = old["units"], old.get("largest", {})
    columns: dict[str, dict[str, Any]] = {}
    for name in dict.fromkeys([*names, *notes["targets"], *units, *largest]):
        columns[name] = {"unit": units.get(name, ""), "scaled": False, "last_year": 2068, "minutes_first": False}
        if name in largest or name in units:
            # Numbers were fractions of a percentage if 100 times them stayed within twice the largest in training.
            size = largest.get(name, 100)
            columns[name]["sizes"] = [size / 25, size]
    notes["conventions"] = {key: old[key] for key in ("separator", "decimal", "date_order")} | {"columns": columns}
