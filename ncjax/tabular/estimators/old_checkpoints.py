"""What an estimator's checkpoint of an earlier format amounts to today. Those before format 4 held no plan.

It is the one upgrade that is not in `storage/`, as a plan can only be made again from the user's table. Nothing here
may change, since such a checkpoint knows its work by its data, folds and recipe.
"""

import dataclasses
import math
import re
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
import optax
import pandas as pd
from sklearn.model_selection import GroupKFold

from ncjax.engines.driver import DivergenceError
from ncjax.engines.sweeps.results import Sweep
from ncjax.engines.sweeps.sweep import sweep
from ncjax.networks.mlp import MLP
from ncjax.storage.checkpoint import Checkpoint
from ncjax.storage.upgrades.checkpoints import named_times
from ncjax.storage.upgrades.files import feature_from_3
from ncjax.tabular.columns.encoder import ONE_HOT_CATEGORIES, Encoder, count_one_hot_ramps, robust_scale
from ncjax.tabular.columns.schema import Feature, describe_columns, describe_typed, first_slots, holds
from ncjax.tabular.columns.values import as_floats
from ncjax.tabular.estimators.blend import strength_path
from ncjax.tabular.estimators.cross_validation import CrossValidation, Trained
from ncjax.tabular.estimators.folds import Splits, is_time_ordered, make_folds
from ncjax.tabular.estimators.kinds.networks import Networks
from ncjax.tabular.estimators.plan import Plan, Problem, at_strength, fit_encoder
from ncjax.tabular.estimators.schedule import ALL_DIVERGED
from ncjax.tabular.reader.names import find_columns
from ncjax.tabular.reader.options import listed
from ncjax.tabular.reader.text import read_text
from ncjax.training.optimizers import adamw
from ncjax.training.recipe import Recipe

_SETTINGS = (  # of format 3, which had the first only up to 3,200 training rows
    Networks(
        strength=0.0,
        length=0.2,
        batch_size=64,
        rate=0.8,
        weight_decay=0.2,
        activation="silu",
        ramps=8,
        ramp_scale=1.0,
        penalty=20.0,
        gate_penalty=0.2,
    ),
    Networks(
        strength=0.0,
        length=0.3,
        batch_size=64,
        rate=0.8,
        weight_decay=0.2,
        activation="relu",
        ramps=16,
        ramp_scale=4.0,
        penalty=20.0,
        gate_penalty=0.05,
    ),
    Networks(
        strength=0.96,
        length=1.0,
        batch_size=96,
        rate=1.3,
        weight_decay=0.05,
        activation="silu",
        ramps=32,
        ramp_scale=2.0,
        penalty=0.5,
        gate_penalty=0.01,
    ),
    Networks(
        strength=0.99,
        length=1.0,
        batch_size=128,
        rate=2.0,
        weight_decay=0.05,
        activation="relu",
        ramps=16,
        ramp_scale=0.5,
        penalty=2.0,
        gate_penalty=0.0,
    ),
)
_READ_AS: dict[str, Any] = {
    r"\s*\d{4}-\d\d-\d\d([T ]\d.*)?\s*": {"kind": "dates"},
    r"\s*\d+:[0-5]\d(:[0-5]\d(\.\d+)?)?\s*": {"kind": "durations", "minutes_first": False},
}


class Resumed(NamedTuple):
    """The results of a fit's first stages."""

    plan: Plan
    trained: list[Trained] | None  # None if the settings' checkpoints are laid out as today's are


def _feature(name: str, column: pd.Series, keep: bool) -> Feature:
    """Text was categories, unless every cell was an ISO date or a clock's time."""
    values = column.dropna()
    if not isinstance(column.dtype, pd.CategoricalDtype) and holds(values) == "text":
        for form, spelling in _READ_AS.items():
            if all(re.fullmatch(form, str(text)) for text in values):
                column, _ = read_text(name, column, spelling)
                break
    return Feature(**feature_from_3(dataclasses.asdict(describe_typed(name, column, keep))))


def _number_rows(columns: list[np.ndarray]) -> np.ndarray:
    """A number for each row, which equal rows share."""
    table = pd.DataFrame(np.array(columns).T + 0.0)
    return table.groupby([*range(len(columns))], dropna=False, sort=False).ngroup().to_numpy()


def _exact_copies(values: np.ndarray, targets: np.ndarray) -> np.ndarray | None:
    """Format 3's copies: equal rows, unless their targets differ or shuffled columns give equal rows too."""
    if not values.size:
        return None
    numbers = _number_rows(list(values.T))
    if numbers.max() + 1 == len(values):
        return None
    targets = targets.reshape(len(targets), -1)
    firsts = targets[np.unique(numbers, return_index=True)[1][numbers]]
    is_near = abs(targets - firsts) <= (0.1 * robust_scale(targets)[1] if targets.dtype.kind == "f" else 0)
    columns = [*values.T, *np.where(is_near, firsts, targets).T]
    rng = np.random.default_rng(0)
    whole = _number_rows(columns)
    repeats = len(whole) - whole.max() - 1
    shuffled = _number_rows([rng.permutation(column) for column in columns])
    conflicts = whole.max() - numbers.max()
    repeated = (np.bincount(numbers) > 1).sum()
    by_chance = conflicts > 0.2 * repeated or len(shuffled) - shuffled.max() - 1 > 0.2 * repeats
    return None if by_chance or not repeats else numbers


def _splits(problem: Problem, copies: np.ndarray | None) -> Splits:
    y = problem.targets.values
    if isinstance(problem.cv, int) and problem.groups is not None:
        return list(GroupKFold(problem.cv).split(y, y, problem.groups))
    return make_folds(problem.cv, y, copies=copies, groups=None, weight=problem.weight, seed=problem.seed)


def _times(features: tuple[Feature, ...]) -> tuple[str, ...]:
    return named_times([vars(feature) for feature in features])


def _resume_3(problem: Problem, features: tuple[Feature, ...], values: np.ndarray) -> Resumed:
    """Format 3 trained networks alone, with a checkpoint for each setting."""
    estimator = problem.estimator
    targets = problem.targets
    splits = _splits(problem, _exact_copies(values, targets.values))
    n_train = max(len(train) for train, _ in splits)
    scale = targets.scale
    if scale is not None and targets.objective.has_link:  # the mean was not weighted
        scale = np.array([np.log(targets.values[problem.weight > 0].mean(0)), scale[1]])
    plan = Plan(
        problem=problem,
        values=values,
        encoder=fit_encoder(problem, features, values),
        scale=scale,
        splits=splits,
        settings=at_strength(_SETTINGS[1:] if n_train > 3200 else _SETTINGS, estimator.strength),
        steps=estimator.steps or round(1000 * max(1, n_train / 3200) ** 0.37),
        refit=is_time_ordered(splits) if estimator.refit is None else estimator.refit,
        times=_times(features),
    )
    return Resumed(plan=plan, trained=None)


def _with_commonest(feature: Feature, codes: np.ndarray) -> Feature:
    """A column kept only its commonest categories."""
    if len(feature.categories) <= ONE_HOT_CATEGORIES:
        return feature
    kept = np.argsort(-np.bincount(codes[codes >= 0].astype(int)), kind="stable")[:ONE_HOT_CATEGORIES]
    return replace(feature, categories=tuple(feature.categories[i] for i in sorted(kept)), rare_share=0.3)


def _finish_sweep(plan: Plan, n_rows: int, folder: Path) -> Sweep:
    """The sweep of a one-hot MLP over four strengths that was all of a fit. `n_rows` is what a fold trains on."""
    problem = plan.problem
    estimator = problem.estimator
    rate = estimator.learning_rate
    batch_size = int(np.clip(2 ** round(math.log2(n_rows / 32)), 32, 256))
    steps = estimator.steps or 3000 * max(1, round((n_rows / 6000) ** 0.5))
    schedule = optax.warmup_cosine_decay_schedule(0, rate, steps // 20, steps + 1, rate / 100)
    recipe = Recipe(
        member=estimator.member or MLP((8, 8), "silu"),
        n_members=estimator.n_members,
        loss=plan.targets.objective.loss,
        optimizer=adamw(schedule, b2=0.99, weight_decay=0.02),
        epochs=math.ceil(steps / math.ceil(n_rows / batch_size)),
        batch_size=batch_size,
        keep_best=True,
        n_outputs=plan.targets.n_outputs,
    )
    y = plan.targets.scaled()
    if y.shape[1:] == (1,):
        y = y[:, 0]
    rows = np.arange(len(y))
    if isinstance(problem.cv, int):  # rows of no weight were taken out, where the folds were ours to make
        rows = np.unique(np.concatenate([part for split in plan.splits for part in split]))
    return sweep(
        jax.random.key(problem.seed),
        recipe,
        plan.values[rows],
        y[rows],
        (0.0, 0.8, 0.96, 0.995) if estimator.strength == "auto" else (float(estimator.strength),),
        folds=[[np.searchsorted(rows, part) for part in (train, held, held)] for train, held in plan.splits],
        sample_weight=problem.weight[rows],
        # The encoder was fitted in each fold, and never replaced a column by its normal scores.
        preprocess=Encoder(plan.features, count_one_hot_ramps(*plan.values.shape), long_tail=-math.inf),
        keep_models=True,
        checkpoint=folder,
        progress=False,
    )


def _best_strength(plan: Plan, folds: CrossValidation, result: Any) -> Trained:
    """The strength that was kept of the sweep: the best of those that clearly gain on the first."""
    encoders = list(result.preprocessors)
    trained = []
    for strength, models, diverged in zip(result.strengths, result.models, result.diverged, strict=True):
        if not diverged.any():
            setting = replace(_SETTINGS[0], strength=strength)
            inputs = (encoder.transform(plan.values) for encoder in encoders)
            trained.append(folds.score(setting, steps=0, models=list(models[:, 0]), encoders=encoders, inputs=inputs))
    usable = [found for found in trained if found]
    if not usable:
        raise DivergenceError(ALL_DIVERGED)
    path = strength_path(folds.out_of_fold(usable), [found.setting for found in usable], np.zeros(len(usable)))
    is_candidate = (path.index == 0) | (path.gain > path.gain_standard_error)
    return usable[int(path.loss[is_candidate].idxmin())]


def _resume_1_or_2(problem: Problem, features: tuple[Feature, ...], values: np.ndarray, folder: Path) -> Resumed:
    """In formats 1 and 2 the checkpoint was that of one sweep."""
    trimmed = {feature.name: _with_commonest(feature, values[:, slot]) for feature, slot in first_slots(features)}
    features = tuple(trimmed.get(feature.name, feature) for feature in features)
    values = as_floats(features, problem.table, by_name=False)
    targets = problem.targets
    plan = Plan(
        problem=problem,
        values=values,
        encoder=fit_encoder(problem, features, values),
        scale=None if targets.scale is None else np.array(robust_scale(targets.values)),  # whatever the weights
        splits=_splits(problem, copies=None),
        settings=(),
        steps=0,
        refit=False,
        times=_times(features),
    )
    folds = plan.encode()
    return Resumed(plan=plan, trained=[_best_strength(plan, folds, _finish_sweep(plan, folds.n_train, folder))])


def resume_early_format(problem: Problem, folder: Path) -> Resumed | None:
    """The first stages' results, if the folder is a checkpoint of format 1, 2 or 3."""
    manifest = Checkpoint(folder).load("manifest")
    if manifest is None or manifest.version >= 4:
        return None
    call = manifest.metadata["fingerprint"].get("call")
    if call not in ("estimator", "sweep"):
        return None
    table = problem.table
    kept = set(find_columns(listed(problem.estimator.keep), table))
    features = tuple(_feature(str(name), column, i in kept) for i, (name, column) in enumerate(table.items()))
    values = as_floats(features, table, by_name=False)
    if call == "estimator":
        return _resume_3(problem, features, values)
    return _resume_1_or_2(problem, features, values, folder)


def could_have_planned(plan: Plan) -> bool:
    """Whether the table is as a plan of format 4 describes it. Each setting's checkpoint knows the used values."""
    for feature, (_, column) in zip(plan.features, plan.problem.table.items(), strict=True):
        if feature.kind in ("constant", "empty") and describe_columns(column.to_frame())[0].used:
            return False
        # By its type alone, as some text that was left out then is read as dates or durations today.
        if feature.kind in ("id", "free text") and describe_typed(feature.name, column, keep=False).used:
            return False
    for feature, slot in first_slots(plan.features):
        column = plan.values[~np.isnan(plan.values[:, slot]), slot]
        if not len(column) or (feature.categories and (column < 0).any()):
            return False
        if feature.percentiles and not np.allclose(np.percentile(column, [0, 1, 99, 100]), feature.percentiles, atol=0):
            return False
    return True
