"""The second check: the loss on rows that are new in a way that shuffled folds never try.

A row is new if its date is later than any in training, or if its id was never seen. Either way, a small ensemble is
trained a few times without such rows, and tried on them. Only a table with dates or ids pays for it.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from ncjax.runtime.messages import warn
from ncjax.runtime.sizes import ceil_div
from ncjax.storage.saved import Data
from ncjax.tabular.columns.schema import Feature, first_slots
from ncjax.tabular.columns.values import UNSEEN
from ncjax.tabular.estimators.cross_validation import small_ensemble, small_table
from ncjax.tabular.estimators.fold_model import FoldModel, mean_output
from ncjax.tabular.estimators.folds import Splits
from ncjax.tabular.estimators.kinds.networks import Networks
from ncjax.tabular.estimators.targets import Targets
from ncjax.tabular.related.ids import MANY_VALUES, recurs

LATER_DATES = "later dates"
NEW_IDS = "new ids"
CUTS = (0.4, 0.55, 0.7, 0.85)  # the shares of the different times that are trained on
ID_FOLDS = 4
LEAST_ROWS = 20
MOST_ROWS = 8000
LEAST_TIMES = 5
MOST_COLUMNS = 4  # of each kind
BRIEF = 0.3  # the small ensemble's share of the longest setting's steps
FAR_APART = 1.25  # a loss that is so many times `cv_loss_` gets a warning
STANDARD_ERRORS = 3  # by which it must also be larger, so that it is not chance
LEAST_RELIANCE = 1.25  # the factor by which the loss rises when a column's categories are all new
PROBED_ROWS = 500  # on which that factor is measured

REMEDIES = {
    LATER_DATES: "To tune the model for forecasts, pass cv=TimeSeriesSplit() or --time",
    NEW_IDS: "If new ones will come, tune the model for them: pass that column as groups= or --group",
}


class TrainingTable(NamedTuple):
    """The training table, and how the small ensembles are trained on it."""

    features: tuple[Feature, ...]
    values: np.ndarray
    targets: Targets
    weight: np.ndarray  # 0 for a row that is never scored
    setting: Networks
    seed: int


class RowOutputs(NamedTuple):
    """Some rows, and the outputs of a model that did not train on them."""

    rows: np.ndarray
    outputs: np.ndarray


class Trial(NamedTuple):
    """One small ensemble, on new rows and on a fifth of the old ones, which it held out as a shuffled fold would."""

    new: RowOutputs
    old: RowOutputs


class Check(NamedTuple):
    """One column's trials."""

    name: str
    kind: str  # LATER_DATES or NEW_IDS
    slot: int
    seen: np.ndarray  # its different values in training, sorted
    trials: list[Trial]

    def to_data(self) -> Data:
        """The check as plain data."""
        return self._asdict() | {"trials": [(tuple(trial.new), tuple(trial.old)) for trial in self.trials]}

    @classmethod
    def from_data(cls, data: Data) -> "Check":
        """The check that `to_data` described."""
        trials = [Trial(new=RowOutputs(*new), old=RowOutputs(*old)) for new, old in data["trials"]]
        return cls(name=data["name"], kind=data["kind"], slot=data["slot"], seen=data["seen"], trials=trials)


def _trial(table: TrainingTable, old: np.ndarray, new: np.ndarray) -> Trial | None:
    """None if there are too few rows, or if training diverged."""
    if len(old) < 5 or not len(new):
        return None
    n_held = ceil_div(len(old), 5)
    split = (np.arange(n_held, len(old)), np.arange(n_held))
    setting = replace(table.setting, length=min(table.setting.length, BRIEF))
    encoded = small_table(table.features, table.values[old], table.targets.at(old), table.weight[old], table.seed)
    ensemble = small_ensemble(encoded, [split], setting)
    if ensemble is None:
        return None
    return Trial(
        new=RowOutputs(new, mean_output(table.values[new], ensemble.folds)),
        old=RowOutputs(old[:n_held], ensemble.held_outputs),
    )


def _check(table: TrainingTable, feature: Feature, slot: int, kind: str) -> Check | None:
    """None if the column has too few rows or values to hold any out."""
    column = table.values[:, slot]
    rows = np.flatnonzero((table.weight > 0) & ~np.isnan(column))
    seen = np.unique(column[rows])
    if len(rows) < LEAST_ROWS or len(seen) < LEAST_TIMES:
        return None
    rng = np.random.default_rng(table.seed)
    rows = rng.permutation(rows)[:MOST_ROWS]
    if kind == LATER_DATES:
        cuts = np.unique(np.quantile(column[rows] if len(seen) > MOST_ROWS else seen, CUTS, method="lower"))
        are_new = [column[rows] > cut for cut in cuts]
    else:
        folds = (rng.permutation(len(seen)) % ID_FOLDS)[np.searchsorted(seen, column[rows])]
        are_new = [folds == fold for fold in range(ID_FOLDS)]
    trials = [_trial(table, rows[~is_new], rows[is_new]) for is_new in are_new]
    trials = [trial for trial in trials if trial]
    return Check(name=feature.name, kind=kind, slot=slot, seen=seen, trials=trials) if len(trials) >= 2 else None


def _folds_hold_out(column: np.ndarray, splits: Splits) -> bool:
    """Whether the folds keep this column's equal values together already, as `groups` do."""
    was_trained_on = np.concatenate([np.isin(column[held], column[train]) for train, held in splits])
    return bool(was_trained_on.mean() < 0.1)


def _relied_on(table: TrainingTable, fold: FoldModel, held: np.ndarray) -> list[str]:
    """The columns of many categories without which a fold does far worse on its `held` rows.

    That finds the ids whose part is small beside what an additive model misses, and large beside the noise.
    """
    held = held[table.weight[held] > 0]
    candidates = [
        (feature, slot)
        for feature, slot in first_slots(table.features)
        if feature.categories and recurs(table.values[:, slot], MANY_VALUES)
    ]
    if not candidates or not len(held):
        return []
    rows = held[:: ceil_div(len(held), PROBED_ROWS)]
    # The rows as they are, and then once for each candidate with all its categories new.
    variants = np.repeat(table.values[None, rows], 1 + len(candidates), axis=0)
    for variant, (_, slot) in zip(variants[1:], candidates, strict=True):
        variant[:, slot] = UNSEEN
    outputs = mean_output(np.concatenate(variants), [fold]).reshape(len(variants), len(rows), -1)
    targets = table.targets.at(rows)
    usual, *losses = (targets.objective.value(output, targets.scaled()).mean() for output in outputs)
    return [
        feature.name for (feature, _), loss in zip(candidates, losses, strict=True) if loss > LEAST_RELIANCE * usual
    ]


def id_columns(table: TrainingTable, planned: tuple[str, ...], fold: FoldModel, held: np.ndarray) -> tuple[str, ...]:
    """The ids that the plan found, and then those that a trained fold turns out to rely on."""
    return tuple(dict.fromkeys([*planned, *_relied_on(table, fold, held)]))


def time_columns(features: tuple[Feature, ...], values: np.ndarray, in_time_order: bool) -> tuple[str, ...]:
    """The dates and, if the folds say that the rows are in time order, the numbers that never fall."""
    dates = [feature.name for feature in features if feature.kind == "date"]
    numbers = [(feature, slot) for feature, slot in first_slots(features) if feature.kind == "number" and in_time_order]
    return (*dates, *(feature.name for feature, slot in numbers if (values[1:, slot] >= values[:-1, slot]).all()))


def columns_to_check(
    table: TrainingTable, times: tuple[str, ...], id_names: tuple[str, ...], splits: Splits
) -> dict[str, Sequence[str]]:
    """The columns in which to try each kind of new row, with a warning if there are too many."""
    slot_of = {feature.name: slot for feature, slot in first_slots(table.features)}
    ids = [name for name in id_names if not _folds_hold_out(table.values[:, slot_of[name]], splits)]
    columns = {LATER_DATES: times, NEW_IDS: ids}
    for kind, names in columns.items():
        if len(names) > MOST_COLUMNS:
            tried = ", ".join(map(repr, names[:MOST_COLUMNS]))
            warn(f"{kind} are tried in {tried}, but not in {names[MOST_COLUMNS]!r} or any further column")
    return {kind: names[:MOST_COLUMNS] for kind, names in columns.items()}


def run_checks(table: TrainingTable, columns: dict[str, Sequence[str]]) -> list[Check]:
    """The checks of each kind in its columns."""
    used = {feature.name: (feature, slot) for feature, slot in first_slots(table.features)}
    checks = [_check(table, *used[name], kind) for kind, names in columns.items() for name in names]
    return [check for check in checks if check]


def _mean_loss(table: TrainingTable, parts: list[RowOutputs]) -> tuple[float, float]:
    """The loss in the targets' units, and its standard error."""
    rows, outputs = map(np.concatenate, zip(*parts, strict=True))
    losses = table.targets.objective.value(table.targets.in_units(outputs), table.targets.values[rows])
    shares = table.weight[rows] / table.weight[rows].sum()
    mean = shares @ losses
    return float(mean), float(np.linalg.norm(np.bincount(rows, shares * (losses - mean))))  # a row may recur


@np.errstate(over="ignore", invalid="ignore")  # the squares of huge targets are beyond a float
def loss_table(table: TrainingTable, checks: list[Check], cv_loss: float) -> pd.DataFrame:
    """The loss to expect on each kind of new row, with a warning where that is far above `cv_loss`."""
    losses = []
    for check in checks:
        new, old = zip(*check.trials, strict=True)
        loss, error = _mean_loss(table, list(new))
        if check.kind == LATER_DATES:  # only the rise counts, as the small ensemble is the weaker on any rows
            old_loss, old_error = _mean_loss(table, list(old))
            loss += cv_loss - old_loss
            error = float(np.hypot(error, old_error))
        losses.append(max(loss, cv_loss))
        if loss > max(FAR_APART * cv_loss, cv_loss + STANDARD_ERRORS * error):
            warn(
                f"on {check.kind} in column {check.name!r} the loss is about {loss:.3g}, and not the {cv_loss:.3g} "
                f"that the folds show (cv_loss_). {REMEDIES[check.kind]}"
            )
    return as_frame([check.name for check in checks], [check.kind for check in checks], losses)


def as_frame(column: Sequence[str], kind: Sequence[str], loss: Sequence[float]) -> pd.DataFrame:
    """An estimator's `new_rows_`."""
    return pd.DataFrame({"column": column, "kind": kind, "loss": loss}).astype(
        {"column": str, "kind": str, "loss": float}
    )
