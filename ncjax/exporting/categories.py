"""Columns of text in the graph: from each cell to its category's code.

`category_code` forgives many spellings, and ONNX can do little with text. So the graph evens out the spaces and the
case of ASCII letters, and looks the rest up in tables that `category_code` has filled.
"""

import re
import string
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import spox
import spox.opset.ai.onnx.ml.v4 as ml
import spox.opset.ai.onnx.v21 as op

from ncjax.exporting.tensor import Tensor, constant
from ncjax.tabular.columns.schema import Feature
from ncjax.tabular.columns.values import UNSEEN, category_code
from ncjax.tabular.reader.cells import MISSING, OTHER_SPACES

BLANK = -2  # in a table of codes, which are whole numbers
NOT_LISTED = -3
ASCII_LOWER = str.maketrans(string.ascii_uppercase, string.ascii_lowercase)
LIKE_A_SPACE = ("\t", "\n", "\r", *OTHER_SPACES, "\u3000", "_x000D_")  # the last is a workbook's line break
ANY_OF_THOSE = "|".join(LIKE_A_SPACE)  # as a pattern


def _with_spaces_for(texts: spox.Var, delimiter: str | None, most_splits: int) -> spox.Var:
    """The texts with one space for each delimiter, or with None for each run of spaces. Some gain more at the end."""
    pieces, _ = op.string_split(texts, delimiter=delimiter, maxsplit=most_splits)

    def add_piece(position: spox.Var, goes_on: spox.Var, joined: spox.Var) -> Iterable[spox.Var]:
        piece = op.gather(pieces, op.squeeze(position), axis=1)
        return [goes_on, op.string_concat(op.string_concat(joined, piece), constant(" "))]

    nothing = op.expand(constant([""]), op.shape(texts))
    (joined,) = op.loop(op.shape(pieces, start=1), constant([True]), [nothing], body=add_piece)
    return op.reshape(joined, constant([-1]))


def _evenly_spaced(texts: spox.Var, most_words: int) -> Tensor:
    """A list of texts with one space between their words, and none around them. One of them must have a word.

    A split pads every text to the longest. So one with far more than `most_words`, which is no category, stays uneven.
    """

    def evened() -> Iterable[spox.Var]:
        spaced = texts
        for delimiter in (*LIKE_A_SPACE, None):
            spaced = _with_spaces_for(spaced, delimiter, most_splits=16 + 2 * most_words)
        return [spaced]

    is_uneven = Tensor(op.regex_full_match(texts, pattern=f"(?s).*(  |{ANY_OF_THOSE}).*"))
    (spaced,) = op.if_((is_uneven.sum(0) > 0).var, then_branch=evened, else_branch=lambda: [op.identity(texts)])
    trimmed, _ = op.string_split(spaced, maxsplit=0)  # unlike Python's split, this drops the spaces at both ends
    return Tensor(op.reshape(trimmed, constant([-1])))


def _as_in_graph(text: str) -> str:
    """What `_evenly_spaced` makes of a text."""
    return re.sub(f"( |{ANY_OF_THOSE})+", " ", text).strip(" ")


def _spellings(feature: Feature) -> Iterator[str]:
    """Ways to write a column's categories, apart from their spaces and the case of ASCII letters."""
    yield from (*feature.written, *MISSING, *feature.codes)
    for label in feature.categories:
        yield from (label.lower(), label.upper(), label.title(), label.capitalize())
        yield unicodedata.normalize("NFD", label)
    for label in feature.codes:
        whole = label.removesuffix(".0")
        if whole.lstrip("-").isdigit():
            yield from (whole, f"{whole}.0", f"{whole}.00")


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
    spellings = dict.fromkeys(map(_as_in_graph, _spellings(feature)))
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


def text_codes(features: Sequence[Feature], columns: Sequence[Tensor]) -> Any:
    """The codes `(rows, columns)` of all the columns of text at once."""
    texts = op.concat([column.var for column in columns], axis=1)
    # One word is added for a moment: a split of nothing but blanks would have no first piece.
    flat = op.concat([op.reshape(texts, constant([-1])), constant(["word"])], axis=0)
    trimmed = _evenly_spaced(flat, max(len(label.split()) for feature in features for label in feature.categories))
    # "C" is the one locale that every machine has.
    lowered = Tensor(op.string_normalizer(trimmed.var, case_change_action="LOWER", locale="C"))
    prefixes = constant([f"{i}:" for i in range(len(features))])

    def as_keys(words: Tensor) -> Tensor:
        return Tensor(op.string_concat(prefixes, words.reshape(-1)[:-1].reshape(-1, len(features)).var))

    exact_tables, lower_tables = zip(*map(_tables, features), strict=True)
    exact = _look_up(as_keys(trimmed), exact_tables, NOT_LISTED)
    codes = np.where(exact == NOT_LISTED, _look_up(as_keys(lowered), lower_tables, UNSEEN), exact)
    return np.where(codes == BLANK, np.nan, codes)
