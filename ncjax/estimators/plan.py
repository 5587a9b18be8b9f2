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
from ncjax.estimators.folds import Splits, is_time_ordered, make_folds
from ncjax.estimators.kinds import KINDS, Setting
from ncjax.estimators.kinds.networks import default_steps, is_tabular
from ncjax.estimators.schema import Feature, describe_columns, report_left_out
from ncjax.estimators.targets import Targets
from ncjax.estimators.trainer import Trainer
from ncjax.estimators.values import as_floats
from ncjax.fitting.checkpoint import open_checkpoint
from ncjax.runtime.memory import require_memory
from ncjax.storage import PathLike, digest_of
from ncjax.storage.trees import flatten, restore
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
        return cls(encoder, data["scale"], list(data["splits"]), settings, data["steps"], data["refit"])


def fit_encoder(problem: Problem, features: tuple[Feature, ...], values: np.ndarray) -> Encoder:
    """The encoder for the estimator's kind of member, fitted to the rows that have weight."""
    one_hot = not is_tabular(problem.estimator.member)
    encoder = Encoder(features, one_hot * tuning.count_one_hot_ramps(*values.shape), one_hot)
    require_memory(24 * len(values) * encoder.width(), "the rows, or the columns and their categories")
    return encoder.fit(values if problem.weight.all() else values[problem.weight > 0])


def make_plan(problem: Problem) -> tuple[Plan, np.ndarray]:
    """The plan for a new fit, and the table's values as it reads them."""
    estimator, table, targets, weight, groups, cv, seed = problem
    report_left_out(features := describe_columns(table, estimator.keep))
    values = as_floats(features, table, by_name=False)
    encoder, counted = fit_encoder(problem, features, values), slice(None) if weight.all() else weight > 0
    copies, repeats = None, 1.0
    if (found := find_copies(features, values[counted], targets.values[counted])) is not None:
        copies, repeats = -1 - np.arange(len(values)), len(found) / len(np.unique(found))
        copies[counted] = found
    splits = make_folds(cv, targets.values, copies=copies, groups=groups, weight=weight, seed=seed)
    n_train = max(len(train) for train, _ in splits)
    settings: Any = tuning.settings_for(n_train, repeats, targets.n_outputs, with_trees=estimator.member is None)
    if estimator.strength != "auto":
        settings = tuple(dataclasses.replace(each, strength=float(estimator.strength)) for each in settings)
    refit = is_time_ordered(splits) if estimator.refit is None else bool(estimator.refit)
    return Plan(encoder, targets.scale, splits, settings, estimator.steps or default_steps(n_train), refit), values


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
                plan = Plan.from_data(restore(stored.metadata, stored.arrays))
                values = as_floats(plan.encoder.features, problem.table, by_name=False)
            else:
                (plan, values), arrays = make_plan(problem), {}
                store.save("plan", arrays, flatten(plan.to_data(), "", arrays))
            yield plan, values
