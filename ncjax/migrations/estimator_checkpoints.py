"""The plan of an estimator's fit whose checkpoint is in format 1, 2 or 3. Those held none, so it is made again.

Nothing here may change, as such a checkpoint knows its work by its data, folds and recipe.
"""

import dataclasses
import math
import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import jax
import numpy as np
import optax
import pandas as pd
from sklearn.model_selection import GroupKFold

from ncjax.estimators import blend, tuning
from ncjax.estimators.encoder import ONE_HOT_CATEGORIES, Encoder, robust_scale
from ncjax.estimators.fold_model import FoldModel
from ncjax.estimators.folds import Splits, is_time_ordered, make_folds
from ncjax.estimators.kinds import Networks
from ncjax.estimators.plan import Plan, Problem, fit_encoder
from ncjax.estimators.schema import Feature, describe_typed, first_slots, holds
from ncjax.estimators.trainer import Trained, Trainer
from ncjax.estimators.values import as_floats
from ncjax.fitting.checkpoint import Checkpoint
from ncjax.migrations.files import feature_from_3
from ncjax.migrations.plans import named_times
from ncjax.networks.mlp import MLP
from ncjax.storage import PathLike
from ncjax.sweeps.sweep import sweep
from ncjax.tables.names import find_columns
from ncjax.tables.options import listed
from ncjax.tables.text import read_text
from ncjax.training.recipe import Recipe
from ncjax.training.stated import adamw

_SETTINGS = (
    Networks(0.0, 0.2, 64, 0.8, 0.2, "silu", 8, 1.0, 20.0, 0.2),  # only up to 3,200 training rows
    Networks(0.0, 0.3, 64, 0.8, 0.2, "relu", 16, 4.0, 20.0, 0.05),
    Networks(0.96, 1.0, 96, 1.3, 0.05, "silu", 32, 2.0, 0.5, 0.01),
    Networks(0.99, 1.0, 128, 2.0, 0.05, "relu", 16, 0.5, 2.0, 0.0),
)
_READ_AS = {
    r"\s*\d{4}-\d\d-\d\d([T ]\d.*)?\s*": {"kind": "dates"},
    r"\s*\d+:[0-5]\d(:[0-5]\d(\.\d+)?)?\s*": {"kind": "durations", "minutes_first": False},
}


def _feature(name: str, column: pd.Series, keep: bool) -> Feature:
    """Text was categories, unless every cell was an ISO date or a clock's time."""
    if not isinstance(column.dtype, pd.CategoricalDtype) and holds(values := column.dropna()) == "text":
        known: Any = [own for form, own in _READ_AS.items() if all(re.fullmatch(form, str(text)) for text in values)]
        column = read_text(name, column, known[0])[0] if known else column
    return Feature(**feature_from_3(dataclasses.asdict(describe_typed(name, column, keep))))


def _number_rows(columns: list[np.ndarray]) -> np.ndarray:
    return (
        pd.DataFrame(np.array(columns).T + 0.0)
        .groupby([*range(len(columns))], dropna=False, sort=False)
        .ngroup()
        .values
    )


def _exact_copies(values: np.ndarray, targets: np.ndarray) -> np.ndarray | None:
    """Format 3's copies: equal rows, unless their targets differ or shuffled columns give equal rows too."""
    if not values.size or (numbers := _number_rows(list(values.T))).max() + 1 == len(values):
        return None
    targets = targets.reshape(len(targets), -1)
    firsts = targets[np.unique(numbers, return_index=True)[1][numbers]]
    is_near = abs(targets - firsts) <= (0.1 * robust_scale(targets)[1] if targets.dtype.kind == "f" else 0)
    columns = [*values.T, *np.where(is_near, firsts, targets).T]
    rng, whole = np.random.default_rng(0), _number_rows(columns)
    repeats, shuffled = len(whole) - whole.max() - 1, _number_rows([rng.permutation(column) for column in columns])
    conflicts, repeated = whole.max() - numbers.max(), (np.bincount(numbers) > 1).sum()
    by_chance = conflicts > 0.2 * repeated or len(shuffled) - shuffled.max() - 1 > 0.2 * repeats
    return None if by_chance or not repeats else numbers


def _splits(problem: Problem, copies: np.ndarray | None) -> Splits:
    y = problem.targets.values
    if isinstance(problem.cv, int) and problem.groups is not None:
        return list(GroupKFold(problem.cv).split(y, y, problem.groups))
    return make_folds(problem.cv, y, copies=copies, groups=None, weight=problem.weight, seed=problem.seed)


def _plan_of_3(problem: Problem, features: tuple[Feature, ...], values: np.ndarray) -> Plan:
    estimator, targets = problem.estimator, problem.targets
    splits, scale = _splits(problem, _exact_copies(values, targets.values)), targets.scale
    if scale is not None and targets.objective.has_link:  # the mean was not weighted
        scale = np.array([np.log(targets.values[problem.weight > 0].mean(0)), scale[1]])
    n_train = max(len(train) for train, _ in splits)
    chosen: Any = {} if estimator.strength == "auto" else {"strength": float(estimator.strength)}
    settings = tuple(replace(each, **chosen) for each in _SETTINGS[n_train > 3200 :])
    steps = estimator.steps or round(1000 * max(1, n_train / 3200) ** 0.37)
    refit = is_time_ordered(splits) if estimator.refit is None else estimator.refit
    return Plan(fit_encoder(problem, features, values), scale, splits, settings, steps, refit, named_times(features))


# Formats 1 and 2: one sweep of a one-hot MLP over four strengths, of which one was kept.


class _FoldEncoder(Encoder):
    """Their encoder, which was fitted in each fold, and never replaced a column by its normal scores."""

    long_tail = -math.inf


@dataclass(frozen=True)
class _SweepTrainer(Trainer):
    """A trainer whose one setting is the best strength of a finished sweep."""

    result: Any
    values: np.ndarray

    def cross_validate(self, setting: Any, steps: int, name: str, report: Any) -> Trained | None:
        def scored(strength: float, models: np.ndarray) -> Trained | None:
            inputs = (encoder.transform(self.values) for encoder in self.result.preprocessors)
            return self.score(replace(setting, strength=strength), 0, list(models[:, 0]), inputs)

        runs = zip(self.result.strengths, self.result.models, self.result.diverged, strict=True)
        trained = list(filter(None, (scored(strength, models) for strength, models, bad in runs if not bad.any())))
        if not trained:
            return None
        settings = [each.setting for each in trained]
        path = blend.strength_path(self.out_of_fold(trained), settings, np.zeros(len(trained)))
        return trained[int(path.loss[(path.index == 0) | (path.gain > path.gain_standard_error)].idxmin())]

    def fold_models(self, trained: list[Trained], blend: blend.Blend) -> list[FoldModel]:
        folds = zip(super().fold_models(trained, blend), self.result.preprocessors, strict=True)
        return [replace(fold, encoder=encoder) for fold, encoder in folds]


class _SweepPlan(Plan):
    """A plan whose trainer first finishes that sweep."""

    def trainer(self, problem: Problem, values: np.ndarray, folder: PathLike | None) -> Trainer:
        estimator, trainer = problem.estimator, super().trainer(problem, values, folder)
        n_rows, rate, y = trainer.n_train, estimator.learning_rate, trainer.targets.scaled()
        batch_size = int(np.clip(2 ** round(math.log2(n_rows / 32)), 32, 256))
        steps = estimator.steps or 3000 * max(1, round((n_rows / 6000) ** 0.5))
        schedule = optax.warmup_cosine_decay_schedule(0, rate, steps // 20, steps + 1, rate / 100)
        recipe = Recipe(
            member=estimator.member or MLP((8, 8), "silu"),
            n_members=estimator.n_members,
            loss=trainer.targets.objective.loss,
            optimizer=adamw(schedule, b2=0.99, weight_decay=0.02),
            epochs=math.ceil(steps / math.ceil(n_rows / batch_size)),
            batch_size=batch_size,
            keep_best=True,
            n_outputs=trainer.targets.n_outputs,
        )
        # Rows of no weight were taken out, where the folds were ours to make.
        rows = np.unique(np.concatenate([part for split in self.splits for part in split]))
        rows = rows if isinstance(problem.cv, int) else np.arange(len(values))
        result = sweep(
            *(jax.random.key(problem.seed), recipe, values[rows], (y[:, 0] if y.shape[1:] == (1,) else y)[rows]),
            (0.0, 0.8, 0.96, 0.995) if estimator.strength == "auto" else (float(estimator.strength),),
            folds=[[np.searchsorted(rows, part) for part in (train, held, held)] for train, held in self.splits],
            sample_weight=problem.weight[rows],
            preprocess=_FoldEncoder(self.encoder.features, tuning.count_one_hot_ramps(*values.shape)),
            keep_models=True,
            checkpoint=folder,
            progress=False,
        )
        own = {field.name: getattr(trainer, field.name) for field in dataclasses.fields(trainer)}
        return _SweepTrainer(**own, result=result, values=values)


def _with_commonest(feature: Feature, codes: np.ndarray) -> Feature:
    """A column kept only its commonest categories."""
    if len(feature.categories) <= ONE_HOT_CATEGORIES:
        return feature
    kept = np.argsort(-np.bincount(codes[codes >= 0].astype(int)), kind="stable")[:ONE_HOT_CATEGORIES]
    return replace(feature, categories=tuple(feature.categories[i] for i in sorted(kept)), rare_share=0.3)


def upgraded_plan(problem: Problem, path: PathLike) -> tuple[Plan, np.ndarray] | None:
    """The plan and the table's values, if the folder is an earlier release's checkpoint."""
    manifest, table = Checkpoint(Path(path), None).load("manifest"), problem.table
    call = manifest and manifest.version < 4 and manifest.metadata["fingerprint"].get("call")
    if call not in ("estimator", "sweep"):
        return None
    kept = set(find_columns(listed(problem.estimator.keep), table))
    features = tuple(_feature(str(name), column, i in kept) for i, (name, column) in enumerate(table.items()))
    values = as_floats(features, table, by_name=False)
    if call == "estimator":
        return _plan_of_3(problem, features, values), values
    trimmed = {feature.name: _with_commonest(feature, values[:, slot]) for feature, slot in first_slots(features)}
    features = tuple(trimmed.get(feature.name, feature) for feature in features)
    values, targets = as_floats(features, table, by_name=False), problem.targets
    scale = (
        None if targets.scale is None else np.array(robust_scale(targets.values))
    )  # of all rows, whatever their weight
    return _SweepPlan(
        fit_encoder(problem, features, values),
        scale,
        _splits(problem, None),
        _SETTINGS[:1],
        1,
        False,
        named_times(features),
    ), values
