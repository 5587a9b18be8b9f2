"""The stages of an estimator's fit, in their order. With a checkpoint, each keeps its result, and is not done twice."""

import contextlib
from collections.abc import Generator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ncjax.engines.driver import DivergenceError
from ncjax.runtime.processes import from_every_process
from ncjax.runtime.progress import Report, part_of
from ncjax.storage.atomic import PathLike
from ncjax.storage.checkpoint import Checkpoint, Fingerprint, open_checkpoint, other_work
from ncjax.storage.file import digest_of
from ncjax.storage.saved import Data
from ncjax.tabular.estimators.blend import Blend, Measures, OutOfFold, fit_blend, measure_blend
from ncjax.tabular.estimators.cross_validation import CrossValidation, Trained, fold_models, train_on
from ncjax.tabular.estimators.fold_model import FoldModel
from ncjax.tabular.estimators.intervals import FittedIntervals, HeldRows, fit_intervals
from ncjax.tabular.estimators.kinds.setting import EncodedTable
from ncjax.tabular.estimators.new_rows import Check, TrainingTable, columns_to_check, id_columns, run_checks
from ncjax.tabular.estimators.old_checkpoints import Resumed, could_have_planned, resume_early_format
from ncjax.tabular.estimators.plan import Plan, Problem, make_plan
from ncjax.tabular.estimators.schedule import train_settings
from ncjax.tabular.reader.options import listed

SETTINGS_TIME = 0.8  # their share of a time limit; the rest is for the blend and the intervals


@dataclass
class Stages:
    """One fit of a problem, and where it keeps its work."""

    problem: Problem
    report: Report
    folder: Path | None = None  # in which each setting and each refit has a checkpoint of its own
    checkpoint: Checkpoint | None = None  # in that folder, for the other stages' results
    resumed: Resumed | None = None  # in place of that checkpoint, what one of an early format amounts to
    trained_digest: str | None = None  # of what the settings gave, from which all later stages follow

    def _load(self, name: str) -> Any:
        """A later stage's result as plain data, if it was kept, and followed from the same trained settings."""
        if self.checkpoint is None:
            return None
        kept = self.checkpoint.load_data(name)
        is_usable = kept is not None and kept["trained"] == self.trained_digest
        # The processes of a distributed job train together, so all must skip a stage or none.
        return kept["result"] if all(from_every_process(is_usable)) else None

    def _save(self, name: str, result: Any) -> None:
        """Keep a later stage's result, which has `to_data` or is a list of such."""
        if self.checkpoint is not None:
            data = [part.to_data() for part in result] if isinstance(result, list) else result.to_data()
            self.checkpoint.save_data(name, {"trained": self.trained_digest, "result": data})

    def plan(self) -> Plan:
        """Read the columns, find the rows that give each other away, and choose the folds and the settings."""
        if self.resumed:
            return self.resumed.plan
        if self.checkpoint is None:
            return make_plan(self.problem)
        kept = self.checkpoint.load_data("plan")
        if kept is not None:
            return _kept_plan(kept, self.problem, self.checkpoint.folder)
        plan = make_plan(self.problem)
        self.checkpoint.save_data("plan", plan.to_data())
        return plan

    def train(self, plan: Plan, folds: CrossValidation, seconds_left: float) -> list[Trained]:
        """Train every setting on every fold, and predict the rows that each held out."""
        if self.resumed and self.resumed.trained:
            return self.resumed.trained
        seconds = SETTINGS_TIME * seconds_left / (1.5 if plan.refit else 1)
        report = part_of(self.report, 0, 2) if plan.refit else self.report
        trained = train_settings(folds, plan.settings, plan.steps, seconds, report, self.folder)
        if self.checkpoint is not None:
            self.trained_digest = digest_of([(result.outputs, result.members) for result in trained])
        return trained

    def blend(self, out_of_fold: OutOfFold) -> Blend:
        """Choose each setting's share, and calibrate their sum."""
        kept = self._load("blend")
        if kept is not None:
            return Blend.from_data(kept, out_of_fold)
        blend = fit_blend(out_of_fold)
        self._save("blend", blend)
        return blend

    def measure(self, out_of_fold: OutOfFold, trained: list[Trained], blend: Blend) -> Measures:
        """Measure the blend on the held-out rows, and each kind and strength by itself."""
        kept = self._load("measures")
        if kept is not None:
            return Measures.from_data(kept)
        measures = measure_blend(out_of_fold, [result.setting for result in trained], blend)
        self._save("measures", measures)
        return measures

    def intervals(self, rows: HeldRows, name: str = "intervals") -> FittedIntervals:
        """Learn how far off a regressor's prediction may be, from these rows' errors."""
        kept = self._load(name)
        if kept is not None:
            return FittedIntervals.from_data(kept)
        fitted = fit_intervals(rows)
        self._save(name, fitted)
        return fitted

    def try_new_rows(self, plan: Plan, table: TrainingTable, last_fold: FoldModel) -> list[Check]:
        """Train small ensembles without the latest dates, or without some ids, and try them on those."""
        _, held = plan.splits[-1]
        ids = id_columns(table, plan.ids, last_fold, held)
        columns = columns_to_check(table, plan.times, ids, plan.splits)
        kept = self._load("new-rows")
        if kept is not None:
            return [Check.from_data(data) for data in kept]
        checks = run_checks(table, columns)
        self._save("new-rows", checks)
        return checks

    def refit(self, table: EncodedTable, trained: list[Trained], blend: Blend) -> list[FoldModel]:
        """Train the blend's settings again on every row, as one fold."""
        every_row = [np.arange(len(table.x))]
        refitted = list(trained)
        for i in np.flatnonzero(blend.coefficients).tolist():
            report = part_of(part_of(self.report, 1, 2), i, len(trained))
            folder = self.folder and self.folder / f"refit-{i}"
            models = train_on(every_row, table, trained[i].setting, trained[i].steps, report, folder)
            if models is None:
                raise DivergenceError("the refit on every row diverged: lower learning_rate, or set refit=False")
            refitted[i] = trained[i]._replace(models=models, encoders=[table.encoder])
        return fold_models(refitted, blend)


def _kept_plan(data: Data, problem: Problem, folder: Path) -> Plan:
    """The checkpoint's plan, if this is the table from which it was made."""
    try:
        plan = Plan.from_data(data, problem)
    except ValueError:  # the table cannot be read as the plan says
        raise other_work(folder, ["data"]) from None
    is_same = could_have_planned(plan) if data["table"] is None else data["table"] == plan.table_digest()
    if not is_same:
        raise other_work(folder, ["data, loss or member"])
    return plan


def _fingerprint(problem: Problem) -> Fingerprint:
    """What the plan is made from, but for the table's values. Each setting's own checkpoint knows its recipe."""
    estimator = problem.estimator
    groups = None if problem.groups is None else pd.factorize(np.ravel(problem.groups))[0]
    return {
        "strength": str(estimator.strength),
        "steps": str(estimator.steps),
        "refit": str(estimator.refit),
        "member": estimator.member is None,
        "call": "estimator",
        "columns": str([str(name) for name in problem.table.columns]),
        "keep": str(listed(estimator.keep)),
        "data": digest_of(problem.targets.values, problem.weight),
        "folds": digest_of(problem.cv, groups, problem.seed),
    }


@contextlib.contextmanager
def open_stages(problem: Problem, path: PathLike | None, report: Report) -> Generator[Stages]:
    """The stages of a fit, with the checkpoint at `path` locked for them if there is one."""
    if path is None:
        yield Stages(problem, report)
        return
    folder = Path(path)
    resumed = resume_early_format(problem, folder)
    if resumed:
        yield Stages(problem, report, folder=folder, resumed=resumed)
        return
    with open_checkpoint(folder, _fingerprint(problem), {}, shared=True) as checkpoint:
        yield Stages(problem, report, folder=folder, checkpoint=checkpoint)
