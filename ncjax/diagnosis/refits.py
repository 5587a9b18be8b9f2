"""Scikit-learn-style models trained again on bootstrap samples, and their predictions a few rows at a time."""

import tempfile
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator
from sklearn.utils import _safe_indexing, indexable  # the first is public, despite its name

from ncjax.runtime.progress import progress_bar
from ncjax.runtime.sizes import check_count, even_part

CHUNK_VALUES = 2**22  # predictions held at a time
SPOOL_BYTES = 2**28  # more predictions than this wait in a temporary file


def paired_rows(name: str, pair: Any) -> tuple[Any, Any]:
    """X and y, in forms whose rows can be taken by position."""
    if not isinstance(pair, tuple | list) or len(pair) != 2 or pair[0] is None or pair[1] is None:
        raise ValueError(f"{name} must be (X, y), with as many rows in each")
    try:
        x, y = indexable(*pair)
    except ValueError as error:
        raise ValueError(f"{name} must be (X, y), with as many rows in each. {error}") from None
    if not len(y):
        raise ValueError(f"{name} has no rows")
    return x, y


def _parameters(model: Any) -> dict[str, Any]:
    return model.get_params() if hasattr(model, "get_params") else {}


def thawed(model: Any) -> Any:
    return thawed(model.estimator) if isinstance(model, FrozenEstimator) else model


def _trainable(model: Any) -> Any:
    model = thawed(model)
    if not hasattr(model, "fit"):
        raise TypeError(f"train= needs a model with a fit method; got {type(model).__name__}")
    if frozen := [name for name, part in _parameters(model).items() if isinstance(part, FrozenEstimator)]:
        warnings.warn(f"{frozen[0]!r} is frozen and is not trained again, so its variance counts as bias", stacklevel=2)
    return model


def _fresh_copy(model: Any, rng: np.random.Generator) -> Any:
    seeds = {name: int(rng.integers(2**31)) for name in _parameters(model) if name.split("__")[-1] == "random_state"}
    copy = clone(model, safe=False)  # a deep copy, of a model that has no get_params
    if seeds:
        copy.set_params(**seeds)
    return copy


def refitted(
    models: Mapping[Any, Any], train: Any, trials: int, random_state: Any, progress: bool
) -> Iterator[dict[Any, Any]]:
    """The models of each trial, on one bootstrap sample and with new seeds, so that variance holds all chance."""
    check_count("trials", trials, least=2)
    (x, y), rng = paired_rows("train", train), np.random.default_rng(random_state)
    models = {name: _trainable(model) for name, model in models.items()}
    with progress_bar("diagnose", progress) as report:
        for trial in range(trials):
            rows = rng.integers(len(y), size=len(y))
            copies = {name: _fresh_copy(model, rng) for name, model in models.items()}
            for copy in copies.values():
                copy.fit(_safe_indexing(x, rows), _safe_indexing(y, rows))
            yield copies
            report((trial + 1) / trials)


def _chunks(n_rows: int, values_a_row: int) -> list[range]:
    size = even_part(n_rows, max(1, CHUNK_VALUES // values_a_row))
    return [range(start, min(start + size, n_rows)) for start in range(0, n_rows, size)]


def by_rows(trials: Iterable[Callable[[Any], Any]], x: Any, n_rows: int) -> Iterator[tuple[range, np.ndarray]]:
    """Some rows, and every trial's predictions for them, `(trials, members, rows, ...)`.

    Twenty forests may not fit in memory, and nor may their predictions. So each trial is asked for all its
    predictions and let go, and those are read back from a file by rows.
    """
    with tempfile.SpooledTemporaryFile(SPOOL_BYTES) as spool:
        shapes = []  # of each trial's predictions for one row
        for predict in trials:
            one_row = predict(_safe_indexing(x, [0]))[:, 0]
            shapes.append(one_row.shape)
            if one_row.shape != shapes[0]:
                raise ValueError(f"the refits predict in different shapes, {shapes[0]} and {one_row.shape}")
            for rows in _chunks(n_rows, one_row.size):
                f = np.asarray(predict(_safe_indexing(x, np.asarray(rows))), np.float64)
                spool.write(f.swapaxes(0, 1).tobytes())

        for rows in _chunks(n_rows, len(shapes) * one_row.size):
            chunk = np.empty((len(shapes), len(rows), *one_row.shape), np.float64)
            for trial, part in enumerate(chunk):
                spool.seek((trial * n_rows + rows.start) * part[0].nbytes)
                spool.readinto(part.data)
            yield rows, chunk.swapaxes(1, 2)
