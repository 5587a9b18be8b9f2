"""Input decimation (Oza & Tumer 2001)."""

from dataclasses import replace
from typing import Any

import numpy as np
from jax import Array

from ncjax.runtime.sizes import check_count
from ncjax.studies.family.task import Task
from ncjax.training.model import Model
from ncjax.training.recipe import Recipe


def input_decimation(
    key: Array, recipe: Recipe, x: Any, y: Any, *, n_features: int, choose: str = "correlation", progress: bool = True
) -> Model:
    """Give each class a member, which learns the whole task from the features most correlated with that class.

    The method is Oza and Tumer's (2001). It needs at least three classes.

    Args:
        key: a JAX key, which fixes the initial weights and the row order.
        recipe: what to train and how. The classes, not its `n_members`, set the ensemble's size.
        x: features, `(rows, features)`.
        y: class labels for cross-entropy, or one-hot targets.
        n_features: how many features each member sees.
        choose: "correlation", or "random" for a control with random subsets.
        progress: whether to draw a progress bar when stderr is a terminal.

    Returns:
        A `Model`. Its `found["features"]` is a mask, `(classes, features)`.
    """
    task = Task.of("input_decimation", key, recipe, x, y, progress)
    features = task.rows.x
    labels = task.loss.classes(task.rows.y)
    if labels is None:
        raise ValueError("input_decimation needs classes: labels with loss='cross_entropy', or one-hot targets")
    classes, labels = np.unique(labels, return_inverse=True)
    n_classes = len(classes)
    if n_classes < 3:
        raise ValueError("input_decimation needs at least 3 classes: with 2, both members get the same features")
    check_count("n_features", n_features)
    if features.ndim != 2 or n_features > features.shape[1]:
        raise ValueError(f"x must have shape (rows, at least n_features={n_features}); got {features.shape}")
    if choose == "correlation":
        centred = features - features.mean(0, dtype=float)
        spread = np.linalg.norm(centred, axis=0)
        scores = np.abs(np.eye(n_classes)[labels].T @ centred) / np.where(spread > 0, spread, np.inf)
    elif choose == "random":
        scores = task.rng.random((n_classes, features.shape[1]))
    else:
        raise ValueError(f"choose must be 'correlation' or 'random'; got {choose!r}")
    masks = np.argsort(np.argsort(-scores, kind="stable")) < n_features
    task = task.with_recipe(n_members=n_classes)
    return replace(task.train(task.fresh_masked(features=masks), task.data()), found={"features": masks})
