"""The order of an estimator's work: its settings one after another, within a time limit."""

import contextlib
import math
import time
from collections.abc import Sequence

from ncjax.estimators.kinds import Networks, Setting
from ncjax.estimators.trainer import Trained, Trainer
from ncjax.fitting.driver import DivergenceError
from ncjax.runtime.progress import Report, part_of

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


def train_settings(
    trainer: Trainer, settings: Sequence[Setting], steps: int, seconds: float, report: Report
) -> list[Trained]:
    """The settings that did not diverge. To end within `seconds`, networks get fewer steps, and any may be left out."""
    deadline, seconds_a_row, trained, pilot = time.monotonic() + seconds, 0.0, [], None

    def count_steps(setting: Networks, asked: int) -> int:
        return math.prod(setting.batches_and_epochs(asked, trainer.n_train))

    def timed(setting: Networks, own_steps: int, name: str, own_report: Report) -> Trained | None:
        nonlocal seconds_a_row
        started = time.monotonic()
        found = trainer.cross_validate(setting, own_steps, name, own_report)
        seconds_a_row = (time.monotonic() - started) / count_steps(setting, own_steps) / setting.batch_size
        return found

    for number, setting in enumerate(settings):
        own_steps, name = setting.steps_for(steps, trainer.n_train), f"setting-{number}"
        own_report = part_of(report, number, len(settings))
        if not isinstance(setting, Networks):
            with contextlib.suppress(TimeoutError):
                trained.append(trainer.cross_validate(setting, own_steps, name, _until(deadline, own_report)))
            continue
        if seconds < math.inf:
            pilot = pilot if number else timed(setting, min(PILOT_STEPS, steps), name, own_report)
            # The first leaves time for a second, as the pilot's rate is mostly that of starting up.
            affordable = (deadline - time.monotonic()) / (seconds_a_row * setting.batch_size) / (1 + (number == 0))
            if affordable < min(own_steps, 2 * count_steps(setting, PILOT_STEPS)):
                continue
            own_steps = min(own_steps, int(affordable))
        trained.append(timed(setting, own_steps, name, own_report))
    if not (usable := [each for each in trained if each] or [each for each in [pilot] if each]):
        raise DivergenceError("training diverged at every strength: lower learning_rate")
    return usable
