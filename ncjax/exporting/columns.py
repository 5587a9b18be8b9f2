"""A table's raw columns in the graph: from an input for each, to the floats that `as_floats` makes of them."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from ncjax.exporting.categories import text_codes
from ncjax.exporting.functions import position_among
from ncjax.exporting.graph import refusing
from ncjax.exporting.tensor import Tensor, as_tensor, graph_input
from ncjax.tabular.columns.gaps import gap_between
from ncjax.tabular.columns.schema import Feature
from ncjax.tabular.columns.values import UNSEEN, read_seconds


def takes_text(feature: Feature) -> bool:
    """Whether a column's input is strings. Numbers stay numbers, even where the fit took them for ids."""
    return feature.kind == "category" and not feature.from_numbers


def column_input(feature: Feature) -> Tensor:
    """The graph's input for a column, `(rows, 1)`."""
    return graph_input(np.str_ if takes_text(feature) else np.float64, 1)


def _id_codes(feature: Feature, numbers: Tensor) -> Any:
    """The codes of a column of numbers that the fit took for categories."""
    ids = np.array(feature.categories, float)
    order = np.argsort(ids)
    codes = as_tensor(np.append(order, [UNSEEN]), float)[position_among(numbers, ids[order], otherwise=-1)]
    return np.where(np.isnan(numbers), np.nan, codes)


def table_values(features: Sequence[Feature], inputs: Sequence[Tensor]) -> Any:
    """`as_floats` for the features that are used, and their inputs."""
    of_text = [i for i, feature in enumerate(features) if takes_text(feature)]
    of_numbers = [i for i, feature in enumerate(features) if not takes_text(feature)]

    # The floats are made in blocks, as few as may be. Each feature notes which of all their columns are its slots.
    blocks = []
    slots: list[list[int]] = [[] for _ in features]
    next_slot = itertools.count()

    def add(block: Any, owners: Sequence[int]) -> None:
        blocks.append(block)
        for owner in owners:
            slots[owner].append(next(next_slot))

    if of_text:
        add(text_codes([features[i] for i in of_text], [inputs[i] for i in of_text]), of_text)
    plain = [i for i in of_numbers if features[i].kind == "number"]
    if plain:
        add(np.hstack([inputs[i] for i in plain]), plain)
    days = {}
    for i in of_numbers:
        feature = features[i]
        if feature.from_numbers:
            add(_id_codes(feature, inputs[i]), [i])
        elif feature.kind == "date":
            date = read_seconds(feature, inputs[i][:, 0])
            days[feature.name] = date[:, :1]
            add(date, [i] * date.shape[1])
    for i, feature in enumerate(features):
        for earlier in feature.gaps:
            add(gap_between(days[earlier], days[feature.name]), [i])

    values = np.hstack(blocks)[:, np.concatenate(slots)]
    if not of_numbers:
        return values
    is_infinite = np.isinf(np.hstack([inputs[i] for i in of_numbers]))
    return refusing(values, is_infinite, "numbers must be finite, or NaN for missing")
