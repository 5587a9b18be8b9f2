"""A table's raw columns in the graph: from an input for each, to the floats that `as_floats` makes of them."""

import itertools
import string
import unicodedata
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import spox.opset.ai.onnx.ml.v4 as ml
import spox.opset.ai.onnx.v21 as op

from ncjax.exporting.functions import position_among
from ncjax.exporting.graph import refusing
from ncjax.exporting.tensor import Tensor, as_tensor, constant, graph_input
from ncjax.tabular.columns.gaps import gap_between
from ncjax.tabular.columns.schema import Feature
from ncjax.tabular.columns.values import UNSEEN, category_code, read_seconds
from ncjax.tabular.reader.cells import MISSING

BLANK = -2  # in a table of codes, which are whole numbers
NOT_LISTED = -3
ASCII_LOWER = str.maketrans(string.ascii_uppercase, string.ascii_lowercase)


def takes_text(feature: Feature) -> bool:
    """Whether a column's input is strings. Numbers stay numbers, even where the fit took them for ids."""
    return feature.kind == "category" and not feature.from_numbers


def column_input(feature: Feature) -> Tensor:
    """The graph's input for a column, `(rows, 1)`."""
    return graph_input(np.str_ if takes_text(feature) else np.float64, 1)


def _spellings(feature: Feature) -> Iterator[str]:
    """Ways to write a column's categories, apart from spaces around them and the case of ASCII letters."""
    yield from (*feature.written, *MISSING, *feature.codes)
    for label in feature.categories:
        yield from (label.lower(), label.upper(), label.title(), label.capitalize())
        yield unicodedata.normalize("NFD", label)
        yield f"{label}.0" if label.lstrip("-").isdigit() else label.removesuffix(".0")


def _code_of_blank(feature: Feature) -> float:
    """What "" stands for. That is a missing value, unless training had none and had a category of that name."""
    if "" not in feature.categories:
        return np.nan
    if feature.has_missing:
        raise ValueError(
            f"export cannot carry column {feature.name!r}, which has both missing values and the category '': a file "
            "takes '' for missing. Rename that category, and fit again"
        )
    return feature.categories.index("")


def _tables(feature: Feature) -> tuple[dict[str, float], dict[str, float]]:
    """A column's codes by their exact spellings, and in lower case. The first has only what the second gets wrong."""
    spellings = dict.fromkeys(spelling.strip(" ") for spelling in _spellings(feature))
    codes = {spelling: category_code(feature, spelling) for spelling in spellings} | {"": _code_of_blank(feature)}
    lowered = dict.fromkeys(spelling.translate(ASCII_LOWER) for spelling in spellings)
    in_lower_case = {key: codes[key] if key in codes else category_code(feature, key) for key in lowered}
    # Some words for a missing value are in lower case, and are such only as they are.
    in_lower_case = {key: code for key, code in in_lower_case.items() if code >= 0}
    exact = {key: code for key, code in codes.items() if code != in_lower_case.get(key.translate(ASCII_LOWER), UNSEEN)}
    return exact, in_lower_case


def _look_up(keys: Tensor, tables: Sequence[dict[str, float]], otherwise: int) -> Any:
    """The code of each key, which is its column's position, a colon and its text."""
    pairs = [(f"{i}:{text}", code) for i, table in enumerate(tables) for text, code in table.items()]
    texts = [":", *(text for text, _ in pairs)]  # with a key that never comes, as a table cannot be empty
    codes = [otherwise, *(BLANK if np.isnan(code) else int(code) for _, code in pairs)]
    return Tensor(ml.label_encoder(keys.var, keys_strings=texts, values_int64s=codes, default_int64=otherwise))


def _text_codes(features: Sequence[Feature], columns: Sequence[Tensor]) -> Any:
    """The codes `(rows, columns)` of all the columns of text at once."""
    texts = op.concat([column.var for column in columns], axis=1)
    # One word is added for a moment: a split of nothing but blanks would have no first piece.
    flat = op.concat([op.reshape(texts, constant([-1])), constant(["word"])], axis=0)
    pieces, _ = op.string_split(flat, maxsplit=0)
    trimmed = Tensor(op.reshape(pieces, constant([-1])))
    lowered = Tensor(op.string_normalizer(trimmed.var, case_change_action="LOWER", locale="C"))  # which is everywhere
    prefixes = constant([f"{i}:" for i in range(len(features))])

    def as_keys(words: Tensor) -> Tensor:
        return Tensor(op.string_concat(prefixes, words.reshape(-1)[:-1].reshape(-1, len(features)).var))

    exact_tables, lower_tables = zip(*map(_tables, features), strict=True)
    exact = _look_up(as_keys(trimmed), exact_tables, NOT_LISTED)
    codes = np.where(exact == NOT_LISTED, _look_up(as_keys(lowered), lower_tables, UNSEEN), exact)
    return np.where(codes == BLANK, np.nan, codes)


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
        add(_text_codes([features[i] for i in of_text], [inputs[i] for i in of_text]), of_text)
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
