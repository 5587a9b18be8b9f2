"""What a fit decides before it trains. A checkpoint holds that as data, so the fit resumes as it began."""

import dataclasses
import functools
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ncjax.engines.sweeps.splits import NO_ROWS
from ncjax.runtime.machine import require_memory
from ncjax.runtime.messages import warn
from ncjax.storage.file import digest
from ncjax.storage.saved import Data
from ncjax.tabular.columns.encoder import Encoder, count_one_hot_ramps
from ncjax.tabular.columns.gaps import fill_gaps, with_gaps
from ncjax.tabular.columns.schema import (
    Feature,
    count_categories,
    describe_columns,
    first_slots,
    report_left_out,
    slots,
)
from ncjax.tabular.columns.stray_dates import with_strays_blank, without_slips
from ncjax.tabular.columns.values import as_floats
from ncjax.tabular.estimators.cross_validation import CrossValidation
from ncjax.tabular.estimators.folds import Splits, is_time_ordered, make_folds, warn_of_starved_classes, without_leaks
from ncjax.tabular.estimators.kinds import KINDS, settings_for
from ncjax.tabular.estimators.kinds.networks import default_steps, is_tabular
from ncjax.tabular.estimators.kinds.setting import EncodedTable, Setting, TableSize
from ncjax.tabular.estimators.new_rows import time_columns
from ncjax.tabular.estimators.targets import Targets
from ncjax.tabular.reader.names import as_label, find_columns
from ncjax.tabular.reader.options import listed
from ncjax.tabular.related.copies import find_copies
from ncjax.tabular.related.ids import Id, as_categories, find_ids
from ncjax.tabular.related.made_up import MadeUp, find_made_up

_PLAIN_FIELDS = ("scale", "steps", "refit", "times", "ids", "made_up", "copies")  # of a plan, stored as they are


@dataclass(frozen=True, kw_only=True)
class Problem:
    """A call of an estimator's `fit`, checked."""

    estimator: Any  # for its arguments
    table: pd.DataFrame
    targets: Targets
    weight: np.ndarray
    groups: Any
    cv: int | Splits
    seed: int


@dataclass(frozen=True, kw_only=True)
class Plan:
    """How a problem's columns are read and encoded, which rows each fold holds out, and what is trained."""

    problem: Problem
    values: np.ndarray  # its table as floats
    encoder: Encoder
    scale: np.ndarray | None  # of the targets
    splits: Splits
    settings: tuple[Setting, ...]
    steps: int  # of the longest setting
    refit: bool
    times: tuple[str, ...]  # the columns in which new rows may be later
    ids: tuple[str, ...] = ()  # the columns that act as ids
    made_up: np.ndarray = field(default_factory=lambda: NO_ROWS)  # the rows that lie between two others
    copies: np.ndarray | None = None  # a number for each row, which its copies share

    @property
    def features(self) -> tuple[Feature, ...]:
        """How each column is read."""
        return self.encoder.features

    @property
    def targets(self) -> Targets:
        """The problem's targets, on the plan's scale."""
        return self.problem.targets._replace(scale=self.scale)

    @functools.cached_property
    def real_weight(self) -> np.ndarray:
        """The rows' weights, with 0 for those that were made up, and so are never scored."""
        return _without_weight(self.problem.weight, self.made_up)

    def encode(self) -> CrossValidation:
        """The table as the members' inputs, with its folds. All the folds and settings share this one encoding."""
        estimator = self.problem.estimator
        table = EncodedTable(
            encoder=self.encoder,
            x=self.encoder.transform(self.values),
            targets=self.targets,
            weight=self.problem.weight,
            member=estimator.member,
            n_members=estimator.n_members,
            learning_rate=estimator.learning_rate,
            seed=self.problem.seed,
            copies=self.copies,
        )
        return CrossValidation(table, self.splits)

    def to_data(self) -> Data:
        """The plan as plain data, with a digest in place of the table."""
        return {name: getattr(self, name) for name in _PLAIN_FIELDS} | {
            "features": [dataclasses.asdict(feature) for feature in self.features],
            "encoder": self.encoder.to_data(),
            "splits": self.splits,
            "settings": [(setting.kind, vars(setting)) for setting in self.settings],
            "table": self.table_digest(),
        }

    @classmethod
    def from_data(cls, data: Data, problem: Problem) -> "Plan":
        """The plan that `to_data` described, with this problem's table read as it says."""
        features = tuple(Feature(**feature) for feature in data["features"])
        return cls(
            problem=problem,
            values=_training_values(problem.table, features),
            encoder=Encoder.from_data(features, data["encoder"]),
            splits=list(data["splits"]),
            settings=tuple(KINDS[kind](**setting) for kind, setting in data["settings"]),
            **{name: data[name] for name in _PLAIN_FIELDS},
        )

    def table_digest(self) -> str:
        """A digest of the table as it is read, of the columns that are left out, and of the loss and the member."""
        estimator = self.problem.estimator
        words: list[Any] = [getattr(estimator, "loss", None), is_tabular(estimator.member)]
        arrays = {}
        for feature, slot in first_slots(self.features):
            arrays[ascii(feature.name)] = np.nan_to_num(self.values[:, slot], nan=np.inf)
        for feature, (_, column) in zip(self.features, self.problem.table.items(), strict=True):
            if not feature.used:
                codes, distinct = pd.factorize(column)
                arrays[ascii(feature.name)] = codes.astype(np.int64)
                words.append([as_label(value) for value in distinct])
        return digest(arrays, ascii(words))


def _without_weight(weight: np.ndarray, rows: np.ndarray) -> np.ndarray:
    weight = weight.copy()
    weight[rows] = 0
    return weight


def _at(values: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """The values of these sorted rows, with no copy if they are all."""
    return values if len(rows) == len(values) else np.asfortranarray(values[rows])


def _training_values(table: pd.DataFrame, features: tuple[Feature, ...]) -> np.ndarray:
    return without_slips(features, as_floats(features, table, by_name=False))


class _Columns(NamedTuple):
    """How each column of a table is read, and the floats that this gives."""

    features: tuple[Feature, ...]
    values: np.ndarray

    def revised(self, table: pd.DataFrame, changed: dict[str, Feature]) -> "_Columns":
        """The same with some features changed. Only their columns are read again."""
        features = tuple(changed.get(feature.name, feature) for feature in self.features)
        if features == self.features:
            return self
        old_slots = {feature.name: slot for feature, slot in first_slots(self.features)}
        values = np.empty((len(table), len(slots(features))), order="F")
        for feature, slot in first_slots(features):
            alone = replace(feature, gaps=())
            width = len(alone.slots)
            if feature.name in changed:
                values[:, slot : slot + width] = _training_values(table.iloc[:, [features.index(feature)]], (alone,))
            else:
                old_slot = old_slots[feature.name]
                values[:, slot : slot + width] = self.values[:, old_slot : old_slot + width]
        return _Columns(features, fill_gaps(features, values))


def _kept(problem: Problem) -> set[str]:
    """The names of the columns that `keep` says to use as they are."""
    return {str(problem.table.columns[i]) for i in find_columns(listed(problem.estimator.keep), problem.table)}


def _read_columns(problem: Problem) -> _Columns:
    """Each column, as its own values say that it should be read."""
    features = describe_columns(problem.table, problem.estimator.keep)
    report_left_out(features)
    values = _training_values(problem.table, features)
    kept = _kept(problem)
    dates = {
        feature.name: with_strays_blank(feature, values[:, slot])
        for feature, slot in first_slots(features)
        if feature.kind == "date" and feature.name not in kept
    }
    return _Columns(features, values).revised(problem.table, dates)


def _find_made_up(problem: Problem, columns: _Columns) -> MadeUp | None:
    """The rows with weight that were made up between two others."""
    counted = np.flatnonzero(problem.weight)
    found = find_made_up(columns.features, _at(columns.values, counted), problem.targets.values[counted])
    if found is None:
        return None
    warn(
        f"{len(found.rows):,} rows lie on the line between two others, as those that SMOTE makes up do. They are "
        "trained on, but the loss and the calibration come from the real rows alone"
    )
    return MadeUp(rows=counted[found.rows], ends=counted[found.ends])


def _find_copies(problem: Problem, columns: _Columns, real: np.ndarray) -> tuple[np.ndarray | None, np.ndarray]:
    """A number for each row that its copies share, or None; and the first of each among the `real` rows."""
    found = find_copies(columns.features, _at(columns.values, real), problem.targets.values[real])
    if found is None:
        return None, real
    copies = -1 - np.arange(len(columns.values))  # the other rows are each alone
    copies[real] = found
    firsts = np.unique(found, return_index=True)[1]
    return copies, real[np.sort(firsts)]


def _with_made_up(problem: Problem, splits: Splits, made_up: MadeUp) -> Splits:
    """The splits, in which a made-up row trains just the folds that train on both its parents."""
    labels = problem.targets.values
    if isinstance(problem.cv, int):  # those folds were made of the real rows
        splits = [(np.union1d(train, made_up.rows), held) for train, held in splits]
    elif labels.ndim == 1:
        warn_of_starved_classes(splits, made_up, labels)
    return without_leaks(splits, made_up, len(labels))


def _with_ids_as_categories(problem: Problem, columns: _Columns, ids: list[Id], times: tuple[str, ...]) -> _Columns:
    """A time stays a number, however its periods differ: as a category, a later one would be no later."""
    arbitrary = {found.name for found in ids if found.is_arbitrary} - {*times, *_kept(problem)}
    changed = {
        feature.name: as_categories(feature, columns.values[:, slot])
        for feature, slot in first_slots(columns.features)
        if feature.name in arbitrary
    }
    return columns.revised(problem.table, changed)


def _with_gaps(problem: Problem, columns: _Columns, real: np.ndarray) -> _Columns:
    features = with_gaps(columns.features, _at(columns.values, real))
    return columns.revised(problem.table, {feature.name: feature for feature in features if feature.gaps})


def fit_encoder(problem: Problem, features: tuple[Feature, ...], values: np.ndarray) -> Encoder:
    """The encoder for the estimator's kind of member, fitted to the rows that have weight."""
    if is_tabular(problem.estimator.member):
        encoder = Encoder(features, one_hot=False)
    else:
        encoder = Encoder(features, n_ramps=count_one_hot_ramps(*values.shape), one_hot=True)
    require_memory(24 * len(values) * encoder.width(), "the rows, or the columns and their categories")
    return encoder.fit(values if problem.weight.all() else values[problem.weight > 0])


def at_strength(settings: Sequence[Setting], strength: Any) -> tuple[Setting, ...]:
    """The settings, all with the estimator's `strength` unless that is "auto"."""
    if strength == "auto":
        return tuple(settings)
    return tuple(replace(setting, strength=float(strength)) for setting in settings)


def make_plan(problem: Problem) -> Plan:
    """The plan for a new fit."""
    estimator = problem.estimator
    y = problem.targets.values
    columns = _read_columns(problem)

    # Rows that would give each other away must not be on two sides of a fold.
    made_up = _find_made_up(problem, columns)
    made_up_rows = NO_ROWS if made_up is None else made_up.rows
    real_weight = _without_weight(problem.weight, made_up_rows)
    real = np.flatnonzero(real_weight)
    copies, originals = _find_copies(problem, columns, real)
    splits = make_folds(problem.cv, y, copies=copies, groups=problem.groups, weight=real_weight, seed=problem.seed)
    in_time_order = is_time_ordered(splits)
    if made_up is not None:
        splits = _with_made_up(problem, splits, made_up)

    # Dates and ids are the two ways in which a new row may be unlike all of these.
    times = time_columns(columns.features, columns.values, in_time_order)
    ids = find_ids(columns.features, _at(columns.values, originals), y[originals])
    columns = _with_ids_as_categories(problem, columns, ids, times)
    columns = _with_gaps(problem, columns, real)

    size = TableSize(
        n_rows=max(len(train) for train, _ in splits),
        repeats=len(real) / len(originals),
        n_categories=count_categories(columns.features) if is_tabular(estimator.member) else 0,
        n_outputs=problem.targets.n_outputs,
        has_member=estimator.member is not None,
        has_steps=estimator.steps is not None,
    )
    return Plan(
        problem=problem,
        values=columns.values,
        encoder=fit_encoder(problem, columns.features, columns.values),
        scale=problem.targets.scale,
        splits=splits,
        settings=at_strength(settings_for(size), estimator.strength),
        steps=estimator.steps or default_steps(size.n_rows),
        refit=in_time_order if estimator.refit is None else bool(estimator.refit),
        times=times,
        ids=tuple(found.name for found in ids),
        made_up=made_up_rows,
        copies=copies,
    )
