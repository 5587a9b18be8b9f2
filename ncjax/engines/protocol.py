"""What `fit` and `train_runs` ask of an engine: to start, train and finish a block of runs."""

import abc
import contextlib
import functools
from dataclasses import dataclass, replace
from typing import Any, ClassVar, TypeVar

import jax
import numpy as np

from ncjax.networks.tabular import TabularMLP, count_activations
from ncjax.runtime.machine import usable_devices
from ncjax.runtime.processes import to_host
from ncjax.runtime.sizes import ceil_div, count_bytes
from ncjax.theory.arrays import record, static
from ncjax.training.ensemble import State
from ncjax.training.layout import Layout, only_run
from ncjax.training.loop import Block
from ncjax.training.measures import Metrics, Terms
from ncjax.training.model import Model
from ncjax.training.recipe import Recipe, batch_rows
from ncjax.training.rows import Rows, TrainingData
from ncjax.training.run import Run
from ncjax.training.step import initial_state

T = TypeVar("T")


@functools.lru_cache(maxsize=64)
def _trace(recipe: Recipe, structure: Any, leaves: tuple[Any, ...]) -> tuple[State, int]:
    """The shapes of a run's state, and the bytes of its activations, for a batch with this structure and leaves."""

    def new_state(batch: Rows) -> State:
        return initial_state(np.zeros(2, np.uint32), recipe, batch)

    def pull_back(state: State, batch: Rows) -> Any:
        return Layout().forward(state, batch.x, train=True)[1]  # it holds the batch's activations

    batch = structure.unflatten(leaves)
    state = jax.eval_shape(new_state, batch)
    if type(recipe.member) is TabularMLP:  # tracing it would be a fifth of an estimator's fit
        return state, 4 * batch.capacity * recipe.n_members * count_activations(recipe.member, recipe.n_outputs or 1)
    return state, count_bytes(jax.eval_shape(pull_back, state, batch))


@dataclass(frozen=True)
class Work:
    """What an engine is asked to do: runs of one recipe, on rows like these. Its sizes come from shapes alone."""

    recipe: Recipe
    rows: Rows
    n_runs: int = 1  # on each set of rows
    metrics: Metrics = ()
    is_fit: bool = False  # one run, which keeps a history and has the machine to itself

    @property
    def platform(self) -> str:
        """The kind of the default device, such as "cpu"."""
        return usable_devices()[0].platform

    @property
    def batch_rows(self) -> int:
        """The size of a whole batch."""
        return batch_rows(self.recipe, self.rows.capacity)

    @functools.cached_property
    def compiled_recipe(self) -> Recipe:
        """The recipe without its epochs, which are an argument of the compiled loop and so cost no compilation."""
        return replace(self.recipe, epochs=1)

    @functools.cached_property
    def _traced(self) -> tuple[State, int]:
        leaves, structure = jax.tree.flatten(replace(self.rows, count=None))
        shapes = tuple(jax.ShapeDtypeStruct((self.batch_rows, *leaf.shape[1:]), leaf.dtype) for leaf in leaves)
        return _trace(self.compiled_recipe, structure, shapes)

    @property
    def state(self) -> State:
        """The shapes of one run's state."""
        return self._traced[0]

    @property
    def run_bytes(self) -> int:
        """One run's working memory: its state before a chunk, after it, its gradients, and the activations."""
        return 3 * count_bytes(self.state) + self._traced[1]

    @property
    def all_members(self) -> int:
        """The members of all the runs."""
        return self.n_runs * self.recipe.n_members

    @property
    def member_products(self) -> float:
        """The size of one member's step: its weights times the batch's rows."""
        return sum(leaf.size for leaf in jax.tree.leaves(self.state.params)) / self.recipe.n_members * self.batch_rows

    @property
    def steps(self) -> int:
        """The most that a run takes."""
        return self.recipe.epochs * ceil_div(self.rows.capacity, self.batch_rows)

    @property
    def products(self) -> float:
        """The size of all the work on one set of rows."""
        return self.steps * self.all_members * self.member_products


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
    """A way to train blocks of runs. Their arrays have the runs on the first axis, and a fit is a block of one."""

    name: ClassVar[str]
    pads_blocks: ClassVar[bool] = True  # to its full width, as another would need another compilation
    round_batches: ClassVar[int] = 2000  # the least work that is worth repacking the runs that have not stopped
    spans_processes = False  # whether all processes train one block together

    def obstacle(self, work: Work) -> str | None:
        """Why it cannot do this work, as the rest of a sentence that begins with its name; None if it can."""
        return None

    def devices(self) -> contextlib.AbstractContextManager[Any]:
        """A context in which the default devices are those that it works on, so that their cores and memory count."""
        return contextlib.nullcontext()

    def width(self, work: Work) -> int:
        """How many runs it puts in a block."""
        return 1

    def memory(self, work: Work) -> float:
        """The bytes that each run of a block takes on one device while it trains."""
        return work.run_bytes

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
