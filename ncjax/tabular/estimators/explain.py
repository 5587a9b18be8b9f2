"""Shapley values of an estimator's predictions. The estimator is a black box over the floats that a table becomes.

A *walk* goes from a reference row to the row in hand, changing one column at a time, and gives each column the step
that the prediction takes. The steps add up to the whole difference. A Shapley value is a column's mean step, over all
orders and all the background's rows. A few of those stand for all here, with two ways of cutting the noise:

- Each order is also walked backward, which is exact for any effect of one column or of a pair.
- Over the background, true Shapley values average 0. So what the estimates average there is the references' own bias,
  and is moved to the baseline.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from ncjax.tabular.columns.schema import Feature, quantities
from ncjax.tabular.estimators.decisions import find_class, positive_class
from ncjax.tabular.estimators.summary import typical_rows
from ncjax.tabular.reader.names import find_column

BlackBox = Callable[[np.ndarray], np.ndarray]  # from `(rows, slots)` to `(rows, outputs)`

LEAST_REFERENCES = 7
MOST_REFERENCES = 32
PREDICTIONS_A_ROW = 256  # a table of few columns spends them on more references
CHUNK_VALUES = 2**21


def _steps(predict: BlackBox, rows: np.ndarray, reference: np.ndarray, turns: np.ndarray) -> np.ndarray:
    """`(rows, turns, outputs)`: the step at each turn, as the mean of the walk and of its reverse.

    `turns` says when each slot changes. Both walks have the same two ends, so those are predicted once.
    """
    changed = turns < np.arange(1, turns.max() + 2)[:, None]  # after each turn; the last is the row itself
    states = np.where(np.concatenate([changed, ~changed[:-1]]), rows[:, None], reference)
    heights = predict(np.vstack([reference, states.reshape(-1, len(reference))]))
    start = heights[0]
    heights = heights[1:].reshape(*states.shape[:2], -1)
    forward, backward = np.split(heights, [len(changed)], axis=1)
    starts = np.broadcast_to(start, forward[:, :1].shape)
    ahead = np.diff(forward, axis=1, prepend=starts)
    behind = np.diff(backward, axis=1, prepend=forward[:, -1:], append=starts)
    return (ahead - behind) / 2


def shapley_values(
    predict: BlackBox,
    features: tuple[Feature, ...],
    rows: np.ndarray,
    outputs: np.ndarray,
    background: np.ndarray,
    rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray]:
    """The parts `(rows, features)` of one of `outputs` for each row, and the baselines `(rows,)`.

    The gap between two dates takes a turn of its own, and each of them gets half of its part.
    """
    used = quantities(features)
    means = predict(background).mean(0)
    parts = np.zeros((len(rows), len(used)))
    by_column = np.zeros((len(rows), len(features)))
    if not used:
        return by_column, means[outputs]
    n_references = int(np.clip(PREDICTIONS_A_ROW // (2 * len(used)), LEAST_REFERENCES, MOST_REFERENCES))
    if len(background) <= n_references:
        references = background = np.tile(background, (n_references // len(background), 1))
    else:
        references = typical_rows(features, background, np.ones(len(background)), n_references, rng)
    n_slots = [quantity.slots.stop - quantity.slots.start for quantity in used]
    size = max(1, CHUNK_VALUES // (2 * len(used) * max(sum(n_slots), len(means))))
    for i, reference in enumerate(references):
        # Each reference walks to its own share of the background, which measures its bias, and to every row.
        share = background[i :: len(references)]
        order = rng.permutation(len(used))
        turns = np.repeat(order, n_slots)
        chunks = np.split(share, range(size, len(share), size))
        bias = sum(_steps(predict, chunk, reference, turns).sum(0) for chunk in chunks) / len(share)
        for start in range(0, len(rows), size):
            some = slice(start, start + size)
            steps = _steps(predict, rows[some], reference, turns) - bias
            parts[some] += len(share) / len(background) * steps[np.arange(len(steps)), :, outputs[some]][:, order]
    position = {feature.name: i for i, feature in enumerate(features)}
    for quantity, part in zip(used, parts.T, strict=True):
        for name in quantity.columns:
            by_column[:, position[name]] += part / len(quantity.columns)
    return by_column, means[outputs]


def log_odds(logits: np.ndarray) -> np.ndarray:
    """Each class's log(p / (1 − p)), without the rounding of a p that is nearly 1."""
    logs = special.log_softmax(logits, axis=1)
    is_likeliest = logs.argmax(1)[:, None] == np.arange(logs.shape[1])
    others = np.where(is_likeliest, -np.inf, logs)
    return logs - np.where(is_likeliest, special.logsumexp(others, axis=1, keepdims=True), np.log1p(-np.exp(others)))


def _log_odds_of(classifier: Any, values: np.ndarray) -> np.ndarray:
    return log_odds(classifier._outputs(values))


def _classes_to_explain(classifier: Any, values: np.ndarray, target: Any) -> tuple[np.ndarray, str]:
    """Each row's position among the classes, and the scale of the parts in words."""
    classes = classifier.classes_.tolist()
    if np.ndim(target):
        if np.shape(target) != (len(values),):
            raise ValueError(f"target must be a class, or one for each of {len(values):,} rows; got {np.shape(target)}")
        rows, labels = pd.factorize(np.asarray(target), use_na_sentinel=False)
        positions = np.array([find_class(classes, label, "the target") for label in labels.tolist()])
        return positions[rows], "log-odds of each row's label"
    if target is None and len(classes) > 2:
        return classifier._outputs(values).argmax(1), "log-odds of each row's likeliest class"
    position = positive_class(classifier) if target is None else find_class(classes, target, "the target")
    return np.full(len(values), position), f"log-odds of {classes[position]!r}"


def _target_to_explain(names: tuple[str, ...], target: Any) -> int:
    if isinstance(target, str):
        return find_column(target, names)
    if target is not None and target not in range(len(names)):
        raise ValueError(f"target must be one of {list(names)}, or its position; got {target!r}")
    return int(target or 0)


def explain(estimator: Any, x: Any, values: np.ndarray, target: Any, background: Any, seed: int) -> pd.DataFrame:
    """`NCEstimator.explain` for the table `x`. Its `values` and those of the `background` have been read."""
    if background is None:
        raise ValueError(
            "this model keeps no background to compare rows with: fit it again, or in Python pass some of its "
            "training rows as background="
        )
    if hasattr(estimator, "classes_"):
        outputs, scale = _classes_to_explain(estimator, values, target)
        predict = functools.partial(_log_odds_of, estimator)
    else:
        position = _target_to_explain(estimator.target_names_, target)
        predict = estimator._predictions
        outputs = np.full(len(values), position)
        scale = estimator.target_names_[position]
    rng = np.random.default_rng(seed)
    parts, baselines = shapley_values(predict, estimator.features_, values, outputs, background, rng)
    names = [feature.name for feature in estimator.features_]
    other_name = "baseline"  # for a column of the user's that has this one
    while other_name in names:
        other_name += "_given"
    columns = pd.Index([*(other_name if name == "baseline" else name for name in names), "baseline"], name=scale)
    return pd.DataFrame(np.column_stack([parts, baselines]), x.index if isinstance(x, pd.DataFrame) else None, columns)
