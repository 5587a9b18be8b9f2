"""The second check: the loss on rows that are new in a way that shuffled folds never try.

A row is new if its date is later than any in training, or if its id was never seen. Either way, a small ensemble is
trained a few times without such rows, and tried on them. Only a table with dates or ids pays for it.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from ncjax.estimators.fold_model import mean_output
from ncjax.estimators.folds import Splits
from ncjax.estimators.kinds import Networks
from ncjax.estimators.schema import Feature, first_slots
from ncjax.estimators.targets import Targets
from ncjax.estimators.trainer import small_ensemble
from ncjax.runtime.sizes import ceil_div
from ncjax.runtime.warn import warn

LATER_DATES, NEW_IDS = "later dates", "new ids"
CUTS = (0.4, 0.55, 0.7, 0.85)  # the shares of the different times that are trained on
ID_FOLDS = 4
LEAST_ROWS, MOST_ROWS, LEAST_TIMES = 20, 8000, 5
MOST_COLUMNS = 4  # of each kind
BRIEF = 0.3  # the small ensemble's share of the longest setting's steps
FAR_APART, STANDARD_ERRORS = 1.25, 3  # a loss that is so many times `cv_loss_`, and not by chance, gets a warning

REMEDIES = {
    LATER_DATES: "To tune the model for forecasts, pass cv=TimeSeriesSplit() or --time",
    NEW_IDS: "To tune the model for new ones, pass that column as groups= or --group",
}


class Table(NamedTuple):
    """The training table, and how the small ensembles are trained on it."""

    features: tuple[Feature, ...]
    values: np.ndarray
    targets: Targets
    weight: np.ndarray  # 0 for a row that is never scored
    setting: Networks
    seed: int


class Scored(NamedTuple):
    """Some rows, and the outputs of a model that did not train on them."""

    rows: np.ndarray
    outputs: np.ndarray


class Trial(NamedTuple):
    """One small ensemble, on new rows and on a fifth of the old ones, which it held out as a shuffled fold would."""

    new: Scored
    old: Scored


class Check(NamedTuple):
    """One column's trials."""

    name: str
    kind: str  # LATER_DATES or NEW_IDS
    slot: int
    seen: np.ndarray  # its different values in training, sorted
    trials: list[Trial]


def _trial(table: Table, old: np.ndarray, new: np.ndarray) -> Trial | None:
    """None if there are too few rows, or if training diverged."""
    if len(old) < 5 or not len(new):
        return None
    n_held = ceil_div(len(old), 5)
    split = np.arange(n_held, len(old)), np.arange(n_held)
    setting = replace(table.setting, length=min(table.setting.length, BRIEF))
    given = table.values[old], table.targets.at(old), table.weight[old]
    found = small_ensemble(table.features, *given, [split], table.seed, setting)
    if found is None:
        return None
    models, held_outputs = found
    return Trial(Scored(new, mean_output(models, table.values[new])), Scored(old[:n_held], held_outputs))


def _check(table: Table, feature: Feature, slot: int, kind: str) -> Check | None:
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
    return Check(feature.name, kind, slot, seen, trials) if len(trials) >= 2 else None


def _folds_hold_out(column: np.ndarray, splits: Splits) -> bool:
    """Whether the folds keep this column's equal values together already, as `groups` do."""
    was_trained_on = np.concatenate([np.isin(column[held], column[train]) for train, held in splits])
    return bool(was_trained_on.mean() < 0.1)


def time_columns(features: tuple[Feature, ...], values: np.ndarray, in_time_order: bool) -> tuple[str, ...]:
    """The dates and, if the folds say that the rows are in time order, the numbers that never fall."""
    dates = [feature.name for feature in features if feature.kind == "date"]
    numbers = [(feature, slot) for feature, slot in first_slots(features) if feature.kind == "number" and in_time_order]
    return (*dates, *(feature.name for feature, slot in numbers if (values[1:, slot] >= values[:-1, slot]).all()))


def run_checks(table: Table, times: tuple[str, ...], id_names: tuple[str, ...], splits: Splits) -> list[Check]:
    """The checks of these columns."""
    used = {feature.name: (feature, slot) for feature, slot in first_slots(table.features)}
    ids = [name for name in id_names if not _folds_hold_out(table.values[:, used[name][1]], splits)]
    checks = []
    for kind, names in {LATER_DATES: times, NEW_IDS: ids}.items():
        checks += [_check(table, *used[name], kind) for name in names[:MOST_COLUMNS]]
        if len(names) > MOST_COLUMNS:
            tried = ", ".join(map(repr, names[:MOST_COLUMNS]))
            warn(f"{kind} are tried in {tried}, but not in {names[MOST_COLUMNS]!r} or any further column")
    return [check for check in checks if check]


def _mean_loss(table: Table, parts: list[Scored]) -> tuple[float, float]:
    """The loss in the targets' units, and its standard error."""
    rows, outputs = map(np.concatenate, zip(*parts, strict=True))
    losses = table.targets.objective.value(table.targets.in_units(outputs), table.targets.values[rows])
    shares = table.weight[rows] / table.weight[rows].sum()
    mean = shares @ losses
    return float(mean), float(np.linalg.norm(np.bincount(rows, shares * (losses - mean))))  # a row may recur


@np.errstate(over="ignore", invalid="ignore")  # the squares of huge targets are beyond a float
def loss_table(table: Table, checks: list[Check], cv_loss: float) -> pd.DataFrame:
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
