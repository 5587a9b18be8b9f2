"""Finishes a fit whose checkpoint is in format 1 or 2, as the release that began it would have.

That fit was one sweep of a one-hot MLP over four strengths, of which it kept one. Nothing here may change, as the
checkpoint knows its work by its data, folds and recipe.
"""

import math
from dataclasses import replace
from numbers import Integral
from pathlib import Path
from typing import Any

import jax
import numpy as np
import optax
import pandas as pd

from ncjax.estimators import blend, tuning
from ncjax.estimators.encoder import ONE_HOT_CATEGORIES, Encoder
from ncjax.estimators.fold_model import FoldModel
from ncjax.estimators.folds import make_folds
from ncjax.estimators.schema import Feature, slots
from ncjax.estimators.trainer import Trainer
from ncjax.estimators.values import as_floats
from ncjax.fitting.checkpoint import Checkpoint
from ncjax.fitting.driver import DivergenceError
from ncjax.networks.mlp import MLP
from ncjax.storage import PathLike
from ncjax.sweeps.results import Sweep
from ncjax.sweeps.sweep import sweep
from ncjax.training.recipe import Recipe
from ncjax.training.stated import adamw


class OldEncoder(Encoder):
    """It took no column for its normal scores."""

    long_tail = -math.inf


def holds_old_fit(path: PathLike) -> bool:
    """Whether the folder is a sweep's checkpoint."""
    manifest = Checkpoint(Path(path), None).load("manifest")
    return manifest is not None and manifest.metadata["fingerprint"].get("call") == "sweep"


def _with_commonest(feature: Feature, codes: np.ndarray) -> Feature:
    kept = np.argsort(-np.bincount(codes[codes >= 0].astype(int)), kind="stable")[:ONE_HOT_CATEGORIES]
    return replace(
        feature, categories=tuple(feature.categories[i] for i in sorted(kept)), rare_share=Feature.rare_share
    )


def _sweep(estimator: Any, trainer: Trainer, values: np.ndarray, path: PathLike) -> Sweep:
    n_rows, rate, y = trainer.n_train, estimator.learning_rate, trainer.targets.scaled()
    batch_size = int(np.clip(2 ** round(math.log2(n_rows / 32)), 32, 256))
    steps = estimator.steps or 3000 * max(1, round((n_rows / 6000) ** 0.5))
    schedule = optax.warmup_cosine_decay_schedule(0, rate, steps // 20, steps + 1, rate / 100)
    recipe = Recipe(
        member=estimator.member or MLP((8, 8), "silu"),
        n_members=estimator.n_members,
        loss=trainer.targets.objective.name,
        optimizer=adamw(schedule, b2=0.99, weight_decay=0.02),
        epochs=math.ceil(steps / math.ceil(n_rows / batch_size)),
        batch_size=batch_size,
        keep_best=True,
        n_outputs=trainer.targets.n_outputs,
    )
    # Rows of no weight were taken out, where the folds were ours to make.
    rows = np.unique(np.concatenate([part for split in trainer.splits for part in split]))
    rows = rows if isinstance(estimator.cv, Integral) else np.arange(len(values))
    return sweep(
        *(jax.random.key(trainer.seed), recipe, values[rows], (y[:, 0] if y.shape[1:] == (1,) else y)[rows]),
        (0.0, 0.8, 0.96, 0.995) if estimator.strength == "auto" else (float(estimator.strength),),
        folds=[[np.searchsorted(rows, part) for part in (train, held, held)] for train, held in trainer.splits],
        sample_weight=trainer.weight[rows],
        preprocess=OldEncoder(estimator.features_, tuning.count_one_hot_ramps(*values.shape)),
        keep_models=True,
        checkpoint=path,
        progress=estimator.progress,
    )


def finish_old_fit(
    estimator: Any, trainer: Trainer, table: pd.DataFrame, values: np.ndarray, groups: Any, path: PathLike
) -> None:
    """Leaves `estimator` fitted."""
    codes = {slot.name: column for slot, column in zip(slots(estimator.features_), values.T, strict=True)}
    estimator.features_ = tuple(
        _with_commonest(each, codes[each.name]) if len(each.categories) > ONE_HOT_CATEGORIES else each
        for each in estimator.features_
    )
    values, targets = as_floats(estimator.features_, table, by_name=False), trainer.targets
    labels = targets.values if targets.scale is None else None
    splits = make_folds(
        estimator.cv,
        table,
        targets.values,
        labels,
        copies=None,
        groups=groups,
        weight=trainer.weight,
        seed=trainer.seed,
    )
    trainer = replace(trainer, splits=splits)
    result: Any = _sweep(estimator, trainer, values, path)

    scored = [
        trainer.score(
            tuning.SETTINGS[0]._replace(strength=strength),
            0,
            list(models[:, 0]),
            (own.transform(values) for own in result.preprocessors),
        )
        for strength, models, diverged in zip(result.strengths, result.models, result.diverged, strict=True)
        if not diverged.any()
    ]
    if not (trained := [each for each in scored if each]):
        raise DivergenceError("training diverged at every strength: lower learning_rate")
    strengths = np.array([each.setting.strength for each in trained])
    held = trainer.out_of_fold(trained)
    found = blend.strength_path(targets.objective, held, strengths, 0 * strengths, estimator._blend_total)
    best = int(found.loss[(found.index == 0) | (found.gain > found.gain_standard_error)].idxmin())
    estimator._blend(trainer, [trained[best]], values, None)
    estimator.path_ = found.assign(share=1.0 * (found.index == best))
    estimator.folds_ = [
        FoldModel(own, (model,)) for own, model in zip(result.preprocessors, trained[best].models, strict=True)
    ]
    estimator._last_fold = trainer.splits[-1][1], estimator.folds_[-1]
