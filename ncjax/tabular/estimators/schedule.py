"""The order of an estimator's work: its settings one after another, within a time limit."""

import contextlib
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
class _Speed:
    """How fast this machine trains networks on this table, as the last ones showed."""

    folds: CrossValidation
    seconds_a_row: float = 0.0

    def real_steps(self, setting: Networks, steps: int) -> int:
        """The steps that it takes when it is asked for these, as it trains for whole epochs."""
        return math.prod(setting.batches_and_epochs(steps, self.folds.n_train))

    def steps_within(self, seconds: float, setting: Networks) -> float:
        return seconds / (self.seconds_a_row * setting.batch_size)

    def train(self, setting: Networks, steps: int, report: Report, folder: Path | None) -> Trained | None:
        """Train the setting on every fold, and time it."""
        started = time.monotonic()
        trained = self.folds.train(setting, steps, report, folder)
        self.seconds_a_row = (time.monotonic() - started) / self.real_steps(setting, steps) / setting.batch_size
        return trained


def train_settings(
    folds: CrossValidation,
    settings: Sequence[Setting],
    longest: int,
    seconds: float,
    report: Report,
    folder: Path | None,
) -> list[Trained]:
    """The settings that did not diverge. To end within `seconds`, networks get fewer steps, and any may be left out."""
    deadline = time.monotonic() + seconds
    speed = _Speed(folds)
    pilot = None
    results = []
    for number, setting in enumerate(settings):
        steps = setting.steps_for(longest, folds.n_train)
        setting_report = part_of(report, number, len(settings))
        setting_folder = folder and folder / f"setting-{number}"
        if not isinstance(setting, Networks):
            with contextlib.suppress(TimeoutError):
                results.append(folds.train(setting, steps, _until(deadline, setting_report), setting_folder))
            continue
        if seconds < math.inf:
            is_first = number == 0
            if is_first:
                pilot = speed.train(setting, min(PILOT_STEPS, longest), setting_report, setting_folder)
            affordable = speed.steps_within(deadline - time.monotonic(), setting)
            if is_first:  # it leaves time for a second, as the pilot's rate is mostly that of starting up
                affordable /= 2
            if affordable < min(steps, 2 * speed.real_steps(setting, PILOT_STEPS)):
                continue
            steps = min(steps, int(affordable))
        results.append(speed.train(setting, steps, setting_report, setting_folder))
    usable = [result for result in results if result]
    if not usable and pilot:
        return [pilot]
    if not usable:
        raise DivergenceError(ALL_DIVERGED)
    return usable
