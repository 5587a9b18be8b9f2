"""What `fit` and `train_runs` ask of an engine: to start, train and finish a block of runs."""

import abc
import contextlib
from dataclasses import dataclass
from typing import Any, ClassVar, TypeVar

import jax
import numpy as np

from ncjax.engines.work import Work
from ncjax.runtime.machine import count_device_threads
from ncjax.runtime.processes import to_host
from ncjax.theory.arrays import record, static
from ncjax.training.ensemble import State
from ncjax.training.layout import only_run
from ncjax.training.loop import Block
from ncjax.training.measures import Terms
from ncjax.training.model import Model
from ncjax.training.rows import Rows, TrainingData
from ncjax.training.run import Run

T = TypeVar("T")

FIRST_BUDGET = 2  # batches, where nothing is known of their time


@record
class Starts:
    """What each run of a block starts from, with the runs on the first axis."""

    key: np.ndarray  # draws its weights, unless a state is given
    strength: np.ndarray
    step_scale: np.ndarray | None = None
    state: State | None = None


@record
class Scored:
    """Rows on which finished runs are scored, and the terms to measure there."""

    rows: Rows
    terms: tuple[str, ...] = static()


@dataclass(frozen=True)
class Engine(abc.ABC):
    """A way to train blocks of runs. Their arrays have the runs on the first axis, and a fit is a block of one.

    It may start, train and finish its runs itself, as the native engine does, or be a `Compiled` engine with a `Layout`
    of its own, as the lanes engine is. `fit` and `sweep` take an instance as `engine=`, and its line in `ENGINES` says
    which work suits it. This is not a public name, so it may change between releases.
    """

    name: ClassVar[str]
    pads_blocks: ClassVar[bool] = True  # to its full width, as another would need another compilation
    round_batches: ClassVar[int] = 2000  # the least work that is worth repacking the runs that have not stopped
    spans_processes = False  # whether all processes train one block together

    def obstacle(self, work: Work) -> str | None:
        """Why it cannot do this work, as the rest of a sentence that begins with its name; None if it can."""
        return None

    def devices(self) -> contextlib.AbstractContextManager[Any]:
        """A context in which the default devices are those that it works on, so that their memory counts."""
        return contextlib.nullcontext()

    def first_budget(self, work: Work, data: TrainingData) -> int:
        """How many batches are sure to be quick, before any has been timed."""
        return FIRST_BUDGET

    def count_workers(self) -> int:
        """How many blocks it can train at once."""
        return count_device_threads()

    def width(self, work: Work) -> int:
        """How many runs it puts in a block."""
        return 1

    def kept_memory(self, work: Work) -> float:
        """The bytes that each run of a block takes from its first chunk to its last."""
        return work.run_bytes

    def memory(self, work: Work) -> float:
        """The bytes that each run of a block takes on one device while it trains."""
        return self.kept_memory(work)

    @abc.abstractmethod
    def start(self, work: Work, data: TrainingData, starts: Starts) -> Run:
        """A block's runs, before their first step."""

    @abc.abstractmethod
    def train(self, work: Work, block: Block, data: TrainingData, budget: Any, until: Any) -> tuple[Block, Any]:
        """The block after at most `budget` more batches, and at epoch `until` at most; and the batches done."""

    @abc.abstractmethod
    def finish(
        self, work: Work, runs: Run, data: TrainingData, epochs: int, scored: dict[str, Scored]
    ) -> tuple[Model, dict[str, Terms]]:
        """The models of runs that have trained for `epochs`, and their terms on each of the `scored` sets of rows."""

    def place(self, tree: T, device: Any = None) -> T:
        """Arrays from the host, where the engine works."""
        return jax.device_put(tree, device)

    def gather(self, tree: T) -> T:
        """Arrays from the engine, on the host and as any other engine would have them."""
        return to_host(tree)

    def hand_over(self, models: Model) -> Model:
        """The model in a block of one, where its user can work with it."""
        return _compiled_only_run(models)


_compiled_only_run = jax.jit(only_run)  # one compilation, where indexing would take one for each shape
