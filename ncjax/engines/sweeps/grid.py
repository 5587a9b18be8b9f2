"""A grid of changes to a recipe."""

import dataclasses
import itertools
from collections.abc import Mapping
from numbers import Real
from pathlib import Path
from typing import Any

from ncjax.storage.atomic import PathLike
from ncjax.training.checks import refuse_disagreement
from ncjax.training.recipe import Recipe

Labels = dict[str, Any]  # a number or a text for each field that the grid changes


def _labelled(name: str, values: Any) -> list[tuple[Any, Any]]:
    """Each value, with a label that a table can show and a file can hold."""
    if isinstance(values, str) or not hasattr(values, "__len__") or not len(values):
        raise ValueError(f"grid[{name!r}] must be a list of values, or a dict from labels to values; got {values!r}")
    if isinstance(values, Mapping):
        return [(str(label), value) for label, value in values.items()]
    if all(isinstance(value, Real) for value in values):
        labels = list(values)
    else:  # the text of a function holds its address, which says nothing and changes from run to run
        labels = [f"{name} {i}" if " at 0x" in str(value) else str(value) for i, value in enumerate(values)]
    if len(set(labels)) < len(labels):
        raise ValueError(f"grid[{name!r}] has two values that read alike: drop one, or label them in a dict")
    return list(zip(labels, values, strict=True))


def expand_grid(recipe: Recipe, grid: Mapping[str, Any] | None) -> list[tuple[Labels, Recipe]]:
    """The labels and recipe of every combination, the last field changing fastest. All are checked at once."""
    names = [setting.name for setting in dataclasses.fields(Recipe)]
    if grid is not None and (not isinstance(grid, Mapping) or not set(grid) <= set(names)):
        raise ValueError(f"grid must map some of a Recipe's fields, {names}, to their values; got {grid!r}")
    options = {name: _labelled(name, values) for name, values in (grid or {}).items()}
    expanded = []
    for combination in itertools.product(*options.values()):
        chosen = dict(zip(options, combination, strict=True))
        changed = dataclasses.replace(recipe, **{name: value for name, (_, value) in chosen.items()})
        refuse_disagreement(changed)
        expanded.append(({name: label for name, (label, _) in chosen.items()}, changed))
    return expanded


def setting_folder(checkpoint: PathLike | None, labels: Labels, number: int) -> PathLike | None:
    """The folder of one setting's checkpoint. Each setting of a grid has its own, within the sweep's."""
    return Path(checkpoint) / f"setting-{number}" if checkpoint is not None and labels else checkpoint
