"""The order of an estimator's work: its settings one after another, within a time limit."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ncjax.engines.driver import DivergenceError
from ncjax.runtime.progress import Report, part_of
from ncjax.tabular.estimators.cross_validation import CrossValidation, Trained
from ncjax.tabular.estimators.kinds.networks import Networks
from ncjax.tabular.estimators.kinds.setting import Setting

ALL_DIVERGED = "training diverged at every strength: lower learning_rate"
PILOT_STEPS = 30  # which show how fast this machine trains this table
TELLING_SHARE = 0.05  # of a setting's work, after which its pace shows when it will end


def _until(deadline: float, report: Report) -> Report:
    """A report of progress that raises `TimeoutError` once the work looks set to end after the deadline."""
    started = time.monotonic()

    def checked(done: float) -> None:
        now = time.monotonic()
        if now > deadline or (done >= TELLING_SHARE and started + (now - started) / done > deadline):
            raise TimeoutError
        report(done)

    return checked


@dataclass
class _Timetable:
    """Trains settings on every fold, so as to end by a deadline. Each gives None if it diverged or was left out."""

    folds: CrossValidation
    deadline: float
    seconds_a_row: float = 0.0  # how fast this machine trains networks on this table, as the last ones showed

    def train_or_abandon(self, setting: Setting, steps: int, report: Report, folder: Path | None) -> Trained | None:
        """Train a setting, and give it up as soon as it looks set to end late."""
        try:
            return self.folds.train(setting, steps, _until(self.deadline, report), folder)
        except TimeoutError:
            return None

    def train_shortened(
        self, setting: Networks, steps: int, report: Report, folder: Path | None, *, is_first: bool
    ) -> Trained | None:
        """Train networks for as many of the steps as there is time for. Their learning rate needs that number first."""
        if self.deadline == math.inf:
            return self.folds.train(setting, steps, report, folder)
        affordable = (self.deadline - time.monotonic()) / (self.seconds_a_row * setting.batch_size)
        if is_first:  # it leaves time for a second, as the pilot's rate is mostly that of starting up
            affordable /= 2
        if affordable < min(steps, 2 * self._real_steps(setting, PILOT_STEPS)):
            return None
        return self.train_timed(setting, min(steps, int(affordable)), report, folder)

    def train_timed(self, setting: Networks, steps: int, report: Report, folder: Path | None) -> Trained | None:
        """Train networks, and learn their speed."""
        started = time.monotonic()
        trained = self.folds.train(setting, steps, report, folder)
        self.seconds_a_row = (time.monotonic() - started) / self._real_steps(setting, steps) / setting.batch_size
        return trained

    def _real_steps(self, setting: Networks, steps: int) -> int:
        """The steps that it takes when it is asked for these, as it trains for whole epochs."""
        return math.prod(setting.batches_and_epochs(steps, self.folds.n_train))


def train_settings(
    folds: CrossValidation,
    settings: Sequence[Setting],
    longest: int,
    seconds: float,
    report: Report,
    folder: Path | None,
) -> list[Trained]:
    """The settings that did not diverge. To end within `seconds`, networks get fewer steps, and any may be left out."""
    timetable = _Timetable(folds, deadline=time.monotonic() + seconds)
    pilot = None  # a few steps of the first networks, which show their speed, and serve if nothing else ends in time
    first = next((setting for setting in settings if isinstance(setting, Networks)), None)
    if first and seconds < math.inf:
        pilot = timetable.train_timed(first, min(PILOT_STEPS, longest), part_of(report, 0, len(settings)), None)

    results = []
    for number, setting in enumerate(settings):
        steps = setting.steps_for(longest, folds.n_train)
        setting_report = part_of(report, number, len(settings))
        setting_folder = folder and folder / f"setting-{number}"
        if isinstance(setting, Networks):
            result = timetable.train_shortened(
                setting, steps, setting_report, setting_folder, is_first=setting is first
            )
        else:
            result = timetable.train_or_abandon(setting, steps, setting_report, setting_folder)
        if result:
            results.append(result)
    if results:
        return results
    if pilot:
        return [pilot]
    raise DivergenceError(ALL_DIVERGED)
