"""`sweep`: many runs over strengths × folds × trials, at each setting of a grid of changes to the recipe."""

import dataclasses
import itertools
from collections.abc import Mapping
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np
from jax import Array

from ncjax.engines.protocol import Engine
from ncjax.engines.sweeps.folds import check_raw_rows
from ncjax.engines.sweeps.results import Sweep, join_settings
from ncjax.engines.sweeps.runs import check_strengths, train_runs
from ncjax.engines.sweeps.splits import make_splits
from ncjax.runtime.keys import root_key
from ncjax.runtime.progress import part_of, progress_bar
from ncjax.runtime.sizes import check_count
from ncjax.storage.atomic import PathLike
from ncjax.theory.losses import resolve_loss
from ncjax.theory.targets import row_classes
from ncjax.training.checks import refuse_disagreement
from ncjax.training.measures import Metric, check_metrics
from ncjax.training.recipe import Recipe, check_recipe, warn_past_joint_bound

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


def sweep(
    key: Array,
    recipe: Recipe,
    x: Any,
    y: Any,
    strengths: Any,
    *,
    folds: Any = 5,
    trials: int = 1,
    validation: float | None = None,
    sample_weight: Any = None,
    preprocess: Any = None,
    step_scale: Any = 1.0,
    keep_models: bool = False,
    engine: str | Engine = "auto",
    checkpoint: PathLike | None = None,
    progress: bool = True,
    grid: Mapping[str, Any] | None = None,
    metrics: Mapping[str, Metric] | None = None,
) -> Sweep:
    """Cross-validate `recipe` at each strength, on every core, device and process.

    Strengths share initial weights and row order, so comparisons are paired. Trials differ in initial
    weights, and in any resampling and dropout. A run that diverges is flagged in the result and does not stop the
    others.

    Args:
        key: a JAX key, which fixes the folds, the initial weights and the row order.
        recipe: what to train and how.
        x: features, as for `fit`; with `preprocess`, whatever that takes.
        y: targets, as for `fit`.
        strengths: values of λ or γ, in the rule's own convention.
        folds: a number (shuffled, and stratified for classes), a scikit-learn splitter, or a list of
            `(train, test)` or `(train, validation, test)` row positions.
        trials: runs for each strength and fold.
        validation: the fraction of each fold's training rows to hold out as validation rows.
        sample_weight: a weight a row, for training and for the scores. With shape `(rows, M)` each member trains
            on its own, as in `fit`, and the whole ensemble is scored by the rows' mean weights.
        preprocess: a scikit-learn transformer, cloned and fitted on each fold's training rows. Any
            `random_state` of None is set from the key.
        step_scale: multiplies the optimiser's update; one number, or one a strength.
        keep_models: whether to return every run's model and every fold's fitted `preprocess`.
        engine: "native" or "lanes" for small MLPs, "vmap" for any network, or "auto" for the fastest.
        checkpoint: a folder. The same call resumes from it.
        progress: whether to draw a progress bar when stderr is a terminal.
        grid: values for other fields of the recipe, such as `{"n_members": [2, 8]}`, in a list or in a dict by
            label. Every combination gets the same folds and row order, and member i the same key.
        metrics: your own measures by name, as for `fit`.

    Returns:
        A `Sweep`, whose scores have the shape `(strengths, folds, trials)`.

    Examples:
        >>> import jax, ncjax
        >>> x, y = ncjax.datasets.phoneme()
        >>> recipe = ncjax.Recipe(member=ncjax.MLP((4,), "tanh"), loss="logistic", epochs=5)
        >>> result = ncjax.sweep(jax.random.key(0), recipe, x, y, [0, 0.5, 0.9], folds=2, validation=0.2)
        >>> result.test_loss.shape
        (3, 2, 1)
    """
    check_count("trials", trials, most=2**63)
    key_words = np.asarray(root_key(key))
    strengths, scales = check_strengths(strengths, step_scale)
    settings = expand_grid(check_recipe(recipe), grid)
    checked_metrics = check_metrics(metrics)
    splits = None
    results = []
    with progress_bar("sweep", progress) as report:
        for number, (labels, setting) in enumerate(settings):
            rows = check_raw_rows(setting, x, y, sample_weight, preprocess)
            if splits is None:  # only once, as a splitter might not give the next setting the same
                classes = row_classes(resolve_loss(setting.loss), rows.y)
                splits = make_splits(folds, validation, rows.x, rows.y, classes, key_words)
            warn_past_joint_bound(setting, strengths.max())
            runs = train_runs(
                key_words,
                setting,
                rows,
                splits,
                strengths,
                trials=trials,
                step_scale=scales,
                preprocess=preprocess,
                metrics=checked_metrics,
                keep_models=keep_models,
                engine=engine,
                checkpoint=setting_folder(checkpoint, labels, number),
                report=part_of(report, number, len(settings)),
            )
            result = Sweep(
                strengths=strengths,
                rule=setting.rule,
                engine=runs.engine,
                splits=splits,
                models=runs.models,
                preprocessors=runs.preprocessors,
                settings={} if (scales == 1).all() else {"step_scale": scales},
                **runs.scores,
            )
            results.append((labels, result))
    return join_settings(results) if grid else results[0][1]
