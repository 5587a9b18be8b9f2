"""What a fit decides before it trains. A checkpoint holds that as data, so the fit resumes as it began."""

import contextlib
import dataclasses
from collections.abc import Generator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ncjax.estimators import tuning
from ncjax.estimators.copies import find_copies
from ncjax.estimators.encoder import Encoder
from ncjax.estimators.folds import Splits, is_time_ordered, make_folds, warn_of_starved_classes, without_leaks
from ncjax.estimators.ids import as_categories, find_ids
from ncjax.estimators.kinds import KINDS, Setting
from ncjax.estimators.kinds.networks import default_steps, is_tabular
from ncjax.estimators.made_up import MadeUp, find_made_up
from ncjax.estimators.new_rows import time_columns
from ncjax.estimators.schema import Feature, describe_columns, first_slots, report_left_out
from ncjax.estimators.stray_dates import with_strays_blank, without_slips
from ncjax.estimators.targets import Targets
from ncjax.estimators.trainer import Trainer
from ncjax.estimators.values import as_floats
from ncjax.fitting.checkpoint import Checkpoint, open_checkpoint, other_work
from ncjax.migrations.plans import could_have_planned, upgraded_plan_data
from ncjax.runtime.memory import require_memory
from ncjax.runtime.warn import warn
from ncjax.storage import PathLike, Stored, digest, digest_of
from ncjax.storage.trees import flatten, restore
from ncjax.tables.names import as_label, find_columns
from ncjax.tables.options import listed


class Problem(NamedTuple):
    """A call of `fit`, checked."""

    estimator: Any  # for its arguments
    table: pd.DataFrame
    targets: Targets
    weight: np.ndarray
    groups: Any
    cv: int | Splits
    seed: int


@dataclasses.dataclass(frozen=True)
class Plan:
    """How the columns are read and encoded, which rows each fold holds out, and what is trained."""

    encoder: Encoder
    scale: np.ndarray | None  # of the targets
    splits: Splits
    settings: tuple[Setting, ...]
    steps: int  # of the longest setting
    refit: bool
    times: tuple[str, ...]  # the columns in which new rows may be later
    ids: tuple[str, ...] = ()  # the columns that act as ids
    made_up: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros(0, int))  # rows between two others
    has_copies: bool = False

    def trainer(self, problem: Problem, values: np.ndarray, folder: PathLike | None) -> Trainer:
        """The trainer that carries it out, on the table's `values`."""
        return Trainer(
            member=problem.estimator.member,
            n_members=problem.estimator.n_members,
            learning_rate=problem.estimator.learning_rate,
            seed=problem.seed,
            encoder=self.encoder,
            x=self.encoder.transform(values),
            targets=problem.targets._replace(scale=self.scale),
            weight=problem.weight,
            splits=self.splits,
            folder=None if folder is None else Path(folder),
        )

    def to_data(self) -> dict[str, Any]:
        features = [dataclasses.asdict(feature) for feature in self.encoder.features]
        settings = [(setting.kind, vars(setting)) for setting in self.settings]
        return vars(self) | {"features": features, "encoder": self.encoder.to_data(), "settings": settings}

    @classmethod
    def from_data(cls, data: dict[str, Any]) -> "Plan":
        encoder = Encoder.from_data(tuple(Feature(**feature) for feature in data["features"]), data["encoder"])
        settings = tuple(KINDS[kind](**setting) for kind, setting in data["settings"])
        plain = {name: data[name] for name in ("scale", "steps", "refit", "times", "ids", "made_up", "has_copies")}
        return cls(encoder=encoder, splits=list(data["splits"]), settings=settings, **plain)


def fit_encoder(problem: Problem, features: tuple[Feature, ...], values: np.ndarray) -> Encoder:
    """The encoder for the estimator's kind of member, fitted to the rows that have weight."""
    one_hot = not is_tabular(problem.estimator.member)
    encoder = Encoder(features, one_hot * tuning.count_one_hot_ramps(*values.shape), one_hot)
    require_memory(24 * len(values) * encoder.width(), "the rows, or the columns and their categories")
    return encoder.fit(values if problem.weight.all() else values[problem.weight > 0])


def _training_values(problem: Problem, features: tuple[Feature, ...]) -> np.ndarray:
    return without_slips(features, as_floats(features, problem.table, by_name=False))


def _read(problem: Problem) -> tuple[tuple[Feature, ...], np.ndarray]:
    """How each column is read, by its own values, and the table as floats."""
    described = describe_columns(problem.table, problem.estimator.keep)
    report_left_out(described)
    values = _training_values(problem, described)
    kept = {described[i].name for i in find_columns(listed(problem.estimator.keep), problem.table)}
    dates = {
        feature.name: with_strays_blank(feature, values[:, slot])
        for feature, slot in first_slots(described)
        if feature.kind == "date" and feature.name not in kept
    }
    return _revised(problem, described, values, dates)


def _revised(
    problem: Problem, features: tuple[Feature, ...], values: np.ndarray, changed: dict[str, Feature]
) -> tuple[tuple[Feature, ...], np.ndarray]:
    """The features with some `changed`, and the table as those read it."""
    revised = tuple(changed.get(feature.name, feature) for feature in features)
    return revised, values if revised == features else _training_values(problem, revised)


def _made_up_rows(problem: Problem, features: tuple[Feature, ...], values: np.ndarray) -> MadeUp | None:
    """The rows with weight that were made up between two others."""
    counted = np.flatnonzero(problem.weight)
    found = find_made_up(features, _at(values, counted), problem.targets.values[counted])
    if found is None:
        return None
    warn(
        f"{len(found.rows):,} rows lie on the line between two others, as those that SMOTE makes up do. They are "
        "trained on, but the loss and the calibration come from the real rows alone"
    )
    return MadeUp(counted[found.rows], counted[found.ends])


def _at(values: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """The values of these sorted rows, with no copy if they are all."""
    return values if len(rows) == len(values) else np.asfortranarray(values[rows])


def make_plan(problem: Problem) -> tuple[Plan, np.ndarray]:
    """The plan for a new fit, and the table's values as it reads them."""
    estimator, _, targets, weight, groups, cv, seed = problem
    features, values = _read(problem)
    made_up = _made_up_rows(problem, features, values)
    made_up_rows = np.zeros(0, int) if made_up is None else made_up.rows
    real_weight = weight.copy()
    real_weight[made_up_rows] = 0
    real = originals = np.flatnonzero(real_weight)

    copies = None
    if (found := find_copies(features, _at(values, real), targets.values[real])) is not None:
        copies = -1 - np.arange(len(values))
        copies[real] = found
        originals = real[np.sort(np.unique(found, return_index=True)[1])]
    splits = make_folds(cv, targets.values, copies=copies, groups=groups, weight=real_weight, seed=seed)
    times = time_columns(features, values, is_time_ordered(splits))
    refit = is_time_ordered(splits) if estimator.refit is None else bool(estimator.refit)
    if made_up is not None:
        if isinstance(cv, int):  # those folds were made of the real rows
            splits = [(np.union1d(train, made_up_rows), held) for train, held in splits]
        elif targets.values.ndim == 1:
            warn_of_starved_classes(splits, made_up, targets.values)
        splits = without_leaks(splits, made_up, len(values))

    ids = find_ids(features, _at(values, originals), targets.values[originals])
    arbitrary = {found.name for found in ids if found.is_arbitrary}
    as_labels = {
        own.name: as_categories(own, values[:, slot]) for own, slot in first_slots(features) if own.name in arbitrary
    }
    features, values = _revised(problem, features, values, as_labels)

    n_train = max(len(train) for train, _ in splits)
    repeats = len(real) / len(originals)
    settings: Any = tuning.settings_for(n_train, repeats, targets.n_outputs, with_trees=estimator.member is None)
    if estimator.strength != "auto":
        settings = tuple(dataclasses.replace(each, strength=float(estimator.strength)) for each in settings)
    plan = Plan(
        encoder=fit_encoder(problem, features, values),
        scale=targets.scale,
        splits=splits,
        settings=settings,
        steps=estimator.steps or default_steps(n_train),
        refit=refit,
        times=times,
        ids=tuple(found.name for found in ids),
        made_up=made_up_rows,
        has_copies=copies is not None,
    )
    return plan, values


def _table_digest(problem: Problem, features: tuple[Feature, ...], values: np.ndarray) -> str:
    """What else a plan was made from: the table as it reads it, the columns that it leaves out, and how it trains."""
    arrays = {feature.name: np.nan_to_num(values[:, slot], nan=np.inf) for feature, slot in first_slots(features)}
    words: list[Any] = [getattr(problem.estimator, "loss", None), is_tabular(problem.estimator.member)]
    for feature, (_, column) in zip(features, problem.table.items(), strict=True):
        if not feature.used:
            codes, distinct = pd.factorize(column)
            arrays[feature.name] = codes.astype(np.int64)
            words.append(list(map(as_label, distinct)))
    return digest({ascii(name): array for name, array in arrays.items()}, ascii(words))


def _stored_plan(problem: Problem, store: Checkpoint, stored: Stored) -> tuple[Plan, np.ndarray]:
    """The checkpoint's plan and the table's values, if that is the table from which it was made."""
    data = restore(stored.metadata, stored.arrays)
    plan = Plan.from_data(upgraded_plan_data(data, stored.version))
    try:
        values = _training_values(problem, plan.encoder.features)
    except ValueError:
        raise other_work(store.folder, ["data"]) from None
    if stored.version < 5:
        is_same = could_have_planned(plan.encoder.features, problem.table, values)
    else:
        is_same = data["table"] == _table_digest(problem, plan.encoder.features, values)
    if not is_same:
        raise other_work(store.folder, ["data, loss or member"])
    return plan, values


def _fingerprint(problem: Problem) -> dict[str, Any]:
    """What the plan was made from. Each setting's own checkpoint knows the features and the recipe."""
    estimator, groups = problem.estimator, None if problem.groups is None else pd.factorize(np.ravel(problem.groups))[0]
    return {name: str(getattr(estimator, name)) for name in ("strength", "steps", "refit")} | {
        "member": estimator.member is None,
        "call": "estimator",
        "columns": str(list(map(str, problem.table.columns))),
        "keep": str(listed(estimator.keep)),
        "data": digest_of(problem.targets.values, problem.weight),
        "folds": digest_of(problem.cv, groups, problem.seed),
    }


@contextlib.contextmanager
def open_plan(problem: Problem, checkpoint: PathLike | None) -> Generator[tuple[Plan, np.ndarray]]:
    """The plan that the `checkpoint` holds, or a new one, which it then holds; and the table's values."""
    from ncjax.migrations.estimator_checkpoints import upgraded_plan  # which builds on this module

    if checkpoint is None:
        yield make_plan(problem)
    elif upgraded := upgraded_plan(problem, checkpoint):
        yield upgraded
    else:
        with open_checkpoint(checkpoint, _fingerprint(problem), {}, shared=True) as store:
            if stored := store.load("plan"):
                plan, values = _stored_plan(problem, store, stored)
            else:
                (plan, values), arrays = make_plan(problem), {}
                data = plan.to_data() | {"table": _table_digest(problem, plan.encoder.features, values)}
                store.save("plan", arrays, flatten(data, "", arrays))
            yield plan, values
