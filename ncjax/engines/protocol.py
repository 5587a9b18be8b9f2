"""What `fit` and `sweep` ask of an engine. The defaults serve one run on one device."""

import functools
import math
from dataclasses import dataclass, replace
from typing import Any, ClassVar, TypeVar

import jax
import numpy as np
from jax import Array

from ncjax.data.rows import Rows, TrainingData
from ncjax.engines.scores import Scores, Settings, finish_runs, start_runs
from ncjax.networks.tabular import TabularMLP, count_activations
from ncjax.runtime.processes import to_host
from ncjax.runtime.sizes import count_bytes
from ncjax.training.layout import Layout
from ncjax.training.loop import Block, advance, finish_block, start_block
from ncjax.training.metrics import Metrics
from ncjax.training.model import Model, State
from ncjax.training.recipe import Recipe, batch_rows
from ncjax.training.run import Run
from ncjax.training.step import initial_state

T = TypeVar("T")

compiled_advance = jax.jit(advance, static_argnums=0)
_finish_block = jax.jit(finish_block, static_argnums=0)


@functools.partial(jax.jit, static_argnums=0)
def _start_block(layout: Layout, recipe: Recipe, state: State | None, data: TrainingData, strength: float) -> Block:
    """Inside one jit, so that a sharded ensemble is never whole on one device."""
    return start_block(layout, recipe, state or initial_state(data.order_key, recipe, data.probe), data, strength)


@functools.lru_cache(maxsize=64)
def _trace(recipe: Recipe, structure: Any, leaves: tuple[Any, ...]) -> tuple[State, int]:
    def new_state(batch: Rows) -> State:
        return initial_state(np.zeros(2, np.uint32), recipe, batch)

    def pull_back(state: State, batch: Rows) -> Any:
        return Layout().forward(state, batch.x, True)[1]  # it holds the batch's activations

    state = jax.eval_shape(new_state, batch := structure.unflatten(leaves))
    if type(recipe.member) is TabularMLP:  # tracing it would be a fifth of an estimator's fit
        return state, 4 * batch.capacity * recipe.n_members * count_activations(recipe.member, recipe.n_outputs or 1)
    return state, count_bytes(jax.eval_shape(pull_back, state, batch))


@dataclass(frozen=True)
class Work:
    """Runs that share their training rows. Its sizes come from shapes alone."""

    recipe: Recipe
    rows: Rows
    n_runs: int = 1
    platform: str = "cpu"
    metrics: Metrics = ()

    @property
    def batch_rows(self) -> int:
        return batch_rows(self.recipe, self.rows.capacity)

    @functools.cached_property
    def _traced(self) -> tuple[State, int]:
        leaves, structure = jax.tree.flatten(replace(self.rows, count=None))
        shapes = tuple(jax.ShapeDtypeStruct((self.batch_rows, *leaf.shape[1:]), leaf.dtype) for leaf in leaves)
        return _trace(replace(self.recipe, epochs=1), structure, shapes)

    @property
    def state(self) -> State:
        """The shapes of one run's state."""
        return self._traced[0]

    @property
    def run_bytes(self) -> int:
        """One run's working memory: its state before a chunk, after it, its gradients, and the activations."""
        return 3 * count_bytes(self.state) + self._traced[1]


@dataclass(frozen=True)
class Engine(Layout):
    """Trains blocks of runs. It can reuse the compiled loop, by overriding `Layout`'s methods, or replace `train`."""

    name: ClassVar[str]
    calls: ClassVar[tuple[str, ...]] = ("sweep",)  # which of "fit" and "sweep" it serves
    pads_blocks: ClassVar[bool] = True  # to its full width, as another would need another compilation
    round_batches: ClassVar[int] = 2000  # the least work that is worth repacking the runs that have not stopped

    def obstacle(self, work: Work) -> str | None:
        """Why it cannot do this work, as the rest of a sentence that begins with its name; None if it can."""
        return None

    def width(self, work: Work) -> int:
        """How many runs it puts in a block."""
        return 1

    def cost(self, work: Work) -> float:
        """Nanoseconds for a step of all runs. `engine="auto"` takes the least."""
        return math.inf

    def for_one_run(self, work: Work) -> "Engine":
        """The form of itself that suits `fit`."""
        return self

    def start_block(self, recipe: Recipe, state: State | None, data: TrainingData, strength: float) -> Block:
        """`fit`'s one run, from `state` or else from new weights."""
        return _start_block(self, recipe, state, data, strength)

    def finish_block(self, recipe: Recipe, block: Block, data: TrainingData) -> Model:
        return _finish_block(self, recipe, block, data)

    def start_runs(self, recipe: Recipe, data: TrainingData, settings: Settings) -> Run:
        """A sweep's block, with the runs on the first axis."""
        return start_runs(recipe, data, settings)

    def finish_runs(
        self, recipe: Recipe, runs: Run, data: TrainingData, test: Rows | None, epochs: int, classifies: bool
    ) -> tuple[Scores, Model]:
        return finish_runs(recipe, runs, data, test, epochs, classifies)

    def train(self, recipe: Recipe, block: Block, data: TrainingData, budget: Any, until: Any) -> tuple[Block, Array]:
        """Train a window of at most `budget` batches, to epoch `until` at most. Returns the batches done, too."""
        return compiled_advance(self, recipe, block, data, budget, until)

    @property
    def spans_processes(self) -> bool:
        """Whether all processes of the job train one block together."""
        return False

    def memory_share(self) -> float:
        """The part of a run that one device's memory must hold."""
        return 1

    def place(self, tree: T, device: Any = None) -> T:
        """From the host to where the engine works."""
        return jax.device_put(tree, device)

    def unpadded(self, tree: T) -> T:
        """Without any members that the engine added."""
        return tree

    def gather(self, tree: T) -> T:
        """To the host, as any other engine would have it."""
        return self.unpadded(to_host(tree))

    def hand_over(self, model: Model) -> Model:
        """The trained model, where its user can work with it."""
        return model
