"""Scikit-learn-style models trained again on bootstrap samples, and their predictions a few rows at a time."""

import contextlib
import copy
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator
from sklearn.utils import _safe_indexing, indexable  # the first is public, despite its name

from ncjax.runtime.messages import warn
from ncjax.runtime.progress import progress_bar
from ncjax.runtime.sizes import check_count, even_part

CHUNK_VALUES = 2**22  # predictions held at a time
SPOOL_BYTES = 2**28  # more predictions than this wait in a temporary file
ATTEMPTS = 12  # samples that one trial may draw before it gives up
AUTO_STOPPING_ROWS = 10_000  # above which scikit-learn's early_stopping="auto" holds rows out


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
    """The model inside any `FrozenEstimator`, which can be trained again."""
    return thawed(model.estimator) if isinstance(model, FrozenEstimator) else model


def _trainable(model: Any) -> Any:
    model = thawed(model)
    if not hasattr(model, "fit"):
        raise TypeError(f"train= needs a model with a fit method; got {type(model).__name__}")
    frozen = [name for name, part in _parameters(model).items() if isinstance(part, FrozenEstimator)]
    if frozen:
        warn(f"{frozen[0]!r} is frozen and is not trained again, so its variance counts as bias")
    return model


def untrained(part: Any) -> Any:
    """`clone`, also for a constructor that copies its arguments, as CatBoost's does. Failing that, a deep copy."""
    if type(part) in (list, tuple):
        return type(part)(map(untrained, part))
    with contextlib.suppress(RuntimeError, TypeError):
        return clone(part, safe=False)
    with contextlib.suppress(TypeError):
        settings = part.get_params(deep=False)
        rebuilt = type(part)(**{name: untrained(value) for name, value in settings.items()})
        if repr(rebuilt.get_params(deep=False)) == repr(settings):
            return rebuilt
    return copy.deepcopy(part)


def _fresh_copy(model: Any, rng: np.random.Generator) -> Any:
    """An untrained copy of the model, with new seeds."""
    names = [name for name in _parameters(model) if name.split("__")[-1] in ("random_state", "random_seed")]
    fresh = untrained(model)
    if names:
        fresh.set_params(**{name: int(rng.integers(2**31)) for name in names})
    return fresh


def _holds_rows_out(model: Any, n_rows: int) -> bool:
    """Whether the model's `fit` scores itself on some of its rows, as a search, a stack or early stopping does."""
    parameters = _parameters(model)
    for name in parameters:
        prefix = name.removesuffix("validation_fraction")
        stops = prefix != name and parameters.get(
            f"{prefix}early_stopping", parameters.get(f"{prefix}n_iter_no_change")
        )
        if name.split("__")[-1] == "cv" or (n_rows > AUTO_STOPPING_ROWS if stops == "auto" else stops):
            return not hasattr(model, "decompose")  # our own estimators keep copies of a row together
    return False


def _rows_with_missed_values(x: Any, y: Any, rows: np.ndarray) -> np.ndarray:
    """A row for each class or category that `rows` miss. Any column of few distinct values may hold categories."""
    found = [rows[:0]]
    for part in (x, y):
        with contextlib.suppress(TypeError, ValueError):  # sparse rows, images and lists have no categories
            for _, column in pd.DataFrame(None if sparse.issparse(part) else part).items():
                codes, values = pd.factorize(column, use_na_sentinel=False)
                if len(values) <= len(y) / 3:
                    found.append(np.delete(np.unique(codes, return_index=True)[1], codes[rows]))
    return np.unique(np.concatenate(found))


def _refit(model: Any, x: Any, y: Any, rows: np.ndarray) -> None:
    """Train the model on these rows. It raises if the result cannot be compared with other trials'."""
    own_x, own_y = (_safe_indexing(part, rows) for part in (x, y))
    model.fit(*(part.reset_index(drop=True) if hasattr(part, "iloc") else part for part in (own_x, own_y)))
    if hasattr(model, "decompose") and 0 < len(getattr(model, "classes_", ())) < len(pd.unique(np.ravel(y))):
        raise ValueError("the sample missed a class")
    rare = _rows_with_missed_values(x, y, rows)
    if len(rare):  # an encoder may refuse a category that it has not seen
        model.predict(_safe_indexing(x, rare))


def _one_trial(models: Mapping[Any, Any], x: Any, y: Any, rng: np.random.Generator) -> dict[Any, Any]:
    """Copies of the models, trained on one sample. Where one fails, the later samples are gentler."""
    n_rows = len(y)
    for attempt in range(ATTEMPTS):
        # Copies on both sides of a model's own split would make it overfit. Half the rows have no copies, and a
        # statistic varies as much over halves as over bootstrap samples.
        takes_half = attempt % 3 == 2 or any(_holds_rows_out(model, n_rows) for model in models.values())
        rows = rng.permutation(n_rows)[: (n_rows + 1) // 2] if takes_half else rng.integers(n_rows, size=n_rows)
        rows = np.append(rows, _rows_with_missed_values(x, y, rows)) if attempt else rows
        copies = {name: _fresh_copy(model, rng) for name, model in models.items()}
        try:
            for fresh in copies.values():
                _refit(fresh, x, y, rows)
        except Exception as error:  # each library has errors of its own
            failure = error
        else:
            return copies
    message = f"{type(fresh).__name__} failed to fit or predict on each of {ATTEMPTS} samples of train: {failure}"
    raise ValueError(message) from failure


def refitted(
    models: Mapping[Any, Any], train: Any, trials: int, random_state: Any, progress: bool
) -> Iterator[dict[Any, Any]]:
    """The models of each trial, on one sample of `train` and with new seeds, so that variance holds all chance."""
    check_count("trials", trials, least=2)
    x, y = paired_rows("train", train)
    rng = np.random.default_rng(random_state)
    models = {name: _trainable(model) for name, model in models.items()}
    with progress_bar("diagnose", progress) as report:
        for trial in range(trials):
            yield _one_trial(models, x, y, rng)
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
