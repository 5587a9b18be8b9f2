"""The order of an estimator's work: its settings one after another, within a time limit."""

import math
import time
from collections.abc import Sequence

from ncjax.estimators.trainer import Trained, Trainer
from ncjax.estimators.tuning import Setting, steps_of
from ncjax.fitting.driver import DivergenceError
from ncjax.runtime.progress import Report, part_of

PILOT_STEPS = 30  # which show how fast this machine trains this table


def train_settings(
    trainer: Trainer, settings: Sequence[Setting], steps: int, seconds: float, report: Report
) -> list[Trained]:
    """The settings that did not diverge. To end within `seconds`, one gets fewer steps, or is left out."""
    deadline, seconds_a_step, trained, pilot = time.monotonic() + seconds, 0.0, [], None

    def timed(number: int, own_steps: int) -> Trained | None:
        nonlocal seconds_a_step
        started, setting = time.monotonic(), settings[number]
        found = trainer.cross_validate(setting, own_steps, f"setting-{number}", part_of(report, number, len(settings)))
        seconds_a_step = (time.monotonic() - started) / trainer.count_steps(setting, own_steps) / setting.batch_size
        return found

    if seconds < math.inf:
        pilot = timed(0, min(PILOT_STEPS, steps))
    for number, setting in enumerate(settings):
        own_steps = steps_of(setting, steps, trainer.n_train)
        if seconds < math.inf:
            # The first leaves time for a second, as the pilot's rate is mostly that of starting up.
            affordable = (deadline - time.monotonic()) / (seconds_a_step * setting.batch_size) / (1 + (number == 0))
            if affordable < min(own_steps, 2 * trainer.count_steps(setting, PILOT_STEPS)):
                continue
            own_steps = min(own_steps, int(affordable))
        trained.append(timed(number, own_steps))
    if not (usable := [each for each in trained if each] or [each for each in [pilot] if each]):
        raise DivergenceError("training diverged at every strength: lower learning_rate")
    return usable
