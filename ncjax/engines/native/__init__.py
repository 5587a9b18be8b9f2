"""The native engine: a small C kernel for MLPs, with nothing to compile at run time. All state is in NumPy."""

from dataclasses import dataclass, replace
from typing import Any, TypeVar

import jax
import numpy as np

from ncjax.data.rows import Rows, TrainingData
from ncjax.engines.costs import NATIVE, NATIVE_DISCOUNT, TEAM_DISCOUNT, native_counts
from ncjax.engines.native.call import LOSSES, Call
from ncjax.engines.native.draws import fold_in, new_layers
from ncjax.engines.native.job import Job
from ncjax.engines.native.library import Kernel, kernels
from ncjax.engines.native.packs import Packing, count_gates, widths_of
from ncjax.engines.protocol import Engine, Work
from ncjax.engines.scores import Scores, Settings, as_scores
from ncjax.networks.mlp import MLP
from ncjax.networks.protocol import count_members
from ncjax.networks.tabular import TabularMLP
from ncjax.runtime.machine import count_workers
from ncjax.runtime.sizes import even_part, round_up
from ncjax.theory.arrays import is_traced
from ncjax.theory.combiners import MEAN
from ncjax.theory.losses import differentiable, loss_name, resolve_loss
from ncjax.theory.rules import Rule
from ncjax.training.loop import Block, model_of, with_history
from ncjax.training.model import Model, State, with_variables
from ncjax.training.recipe import Recipe
from ncjax.training.run import Run, new_run, verdict
from ncjax.training.stated import settings_of

T = TypeVar("T")

MEMBERS = (MLP, TabularMLP)
NOT_BUILT = "was not built: install ncjax again with a C compiler on the path"
PREDICTED_WEIGHTS = 500  # in one MLP, for each member beside it: XLA's products are faster for few wide members
MOST_RUNS, BLOCK_BYTES = 256, 2**24  # a wide block costs less of the host's time a run


def _as_runs(tree: T) -> T:
    return jax.tree.map(lambda leaf: np.asarray(leaf)[None], tree)


def _only_run(tree: T) -> T:
    return jax.tree.map(lambda leaf: leaf[0], tree)


@dataclass(frozen=True)
class Native(Engine):
    """`variant` names one of the built kernels; by default the fastest that this processor runs."""

    variant: str | None = None

    name = "native"
    calls = ("fit", "sweep")
    pads_blocks = False
    round_batches = 20_000

    @property
    def kernel(self) -> Kernel:
        return kernels()[self.variant or next(iter(kernels()))]

    def obstacle(self, work: Work) -> str | None:
        recipe, (loss, combiner) = work.recipe, differentiable(work.recipe.loss, work.recipe.combiner)
        in_the_way = {
            "serves TabularMLP and MLP members only": recipe.network is not None or type(recipe.member) not in MEMBERS,
            f"serves the losses {list(LOSSES)} only": loss_name(loss) not in LOSSES,
            "combines by the mean of the outputs only": combiner != MEAN,
            "serves the four built-in rules only": isinstance(recipe.rule, Rule),
            "needs ncjax.sgd or ncjax.adamw, as optax's hide their settings": settings_of(recipe.optimizer) is None,
            "cannot call augment or metrics": recipe.augment is not None or bool(work.metrics),
            "needs float32, and so no jax_enable_x64 or uint8 features": jax.enable_x64.value
            or getattr(work.rows.x, "dtype", None) != np.float32,
            "runs on a CPU only": work.platform != "cpu",
            "cannot stop for debug_nans or debug_infs": jax.debug_nans.value or jax.debug_infs.value,
            "draws its weights as jax_threefry_partitionable does": not jax.threefry_partitionable.value,
            NOT_BUILT: not kernels(),
        }
        return next((reason for reason, applies in in_the_way.items() if applies), None)

    def _packing(self, work: Work, n_runs: int) -> Packing:
        member: Any = work.recipe.member
        widths, gates = widths_of(work.state), count_gates(member)
        return Packing.of(widths, work.recipe.n_members, n_runs, self.kernel.lanes, work.batch_rows, gates)

    def for_one_run(self, work: Work) -> "Native":
        """A lone run does better on vectors of 8 if it cannot fill wider ones, or if two threads can then share it."""
        if self.variant or self.obstacle(work) or work.recipe.n_members > self.kernel.lanes or "avx2" not in kernels():
            return self
        packing = (narrow := Native("avx2"))._packing(work, 1)
        return narrow if packing.groups == 1 or packing.most_threads(work.batch_rows) > 1 else self

    def width(self, work: Work) -> int:
        most = max(1, min(MOST_RUNS, BLOCK_BYTES // work.run_bytes))
        return min(
            work.n_runs, round_up(even_part(work.n_runs, most), self._packing(work, min(most, work.n_runs)).runs)
        )

    def cost(self, work: Work) -> float:
        if type(work.recipe.member) is TabularMLP:
            return 0  # only this engine makes use of its ramps' sparseness
        is_shared = self._packing(work, work.n_runs).most_threads(work.batch_rows) > 1
        return (
            NATIVE_DISCOUNT
            * (TEAM_DISCOUNT if is_shared else 1)
            * sum(NATIVE[name] * count for name, count in self.counts(work).items())
        )

    def counts(self, work: Work) -> dict[str, float]:
        packing = self._packing(work, width := self.width(work))
        return native_counts(work, packing.packs * packing.groups * work.n_runs / width)

    def place(self, tree: T, device: Any = None) -> T:
        return jax.tree.map(np.asarray, tree)

    def _new_states(self, recipe: Recipe, data: TrainingData, keys: np.ndarray) -> State:
        work, own = Work(recipe, data.train), fold_in(keys, np.arange(recipe.n_members + 1))
        zeros = jax.tree.map(lambda like: np.zeros((len(keys), *like.shape), like.dtype), work.state)
        return replace(zeros, params=new_layers(zeros.member, widths_of(zeros), own[:, 1:]), key=own[:, 0])

    def _start(self, recipe: Recipe, state: State, data: TrainingData, strength: Any, step_scale: Any) -> Run:
        loss = Job(self.kernel, recipe, state, data).measure(data.probe)["member_error"]
        return new_run(np, recipe, state, loss, strength, step_scale)

    def _finish(self, recipe: Recipe, runs: Run, data: TrainingData, epochs: int) -> tuple[Run, Job]:
        state = runs.state if runs.best is None else with_variables(runs.state, runs.best)
        job = Job(self.kernel, recipe, state, data)
        leaves = jax.tree.leaves(state.params)
        largest = np.max([np.abs(leaf).reshape(len(leaf), -1).max(1) for leaf in leaves], 0)
        with np.errstate(over="ignore", invalid="ignore"):
            found = verdict(np, recipe, runs, epochs, largest, job.measure(data.probe)["member_error"])
        return replace(found, state=state, best=None), job

    def start_runs(self, recipe: Recipe, data: TrainingData, settings: Settings) -> Run:
        state = self._new_states(recipe, data, fold_in(np.asarray(data.order_key), settings.trial))
        return self._start(recipe, state, data, settings.strength, settings.step_scale)

    def finish_runs(
        self, recipe: Recipe, runs: Run, data: TrainingData, test: Rows | None, epochs: int, classifies: bool
    ) -> tuple[Scores, Model]:
        runs, job = self._finish(recipe, runs, data, epochs)
        validated = {} if data.validation is None else job.measure(data.validation, classifies)
        return as_scores(np, runs, {} if test is None else job.measure(test, classifies), validated)

    def start_block(self, recipe: Recipe, state: State | None, data: TrainingData, strength: float) -> Block:
        states = self._new_states(recipe, data, np.asarray(data.order_key)[None]) if state is None else _as_runs(state)
        run = _only_run(self._start(recipe, states, data, [strength], None))
        return with_history(np, recipe, run, data)

    def finish_block(self, recipe: Recipe, block: Block, data: TrainingData) -> Model:
        run = _only_run(self._finish(recipe, _as_runs(block.runs), data, int(block.epoch))[0])
        return model_of(run, block)

    def train(self, recipe: Recipe, block: Block, data: TrainingData, budget: Any, until: Any) -> tuple[Block, Any]:
        is_one_run = np.ndim(block.runs.strength) == 0
        block = replace(block, runs=_as_runs(block.runs)) if is_one_run else block
        threads = count_workers() if is_one_run else 1  # a sweep has a block on each core already
        block, done = Job(self.kernel, recipe, block.runs.state, data).train(
            block, data, int(budget), int(until), threads
        )
        return replace(block, runs=_only_run(block.runs)) if is_one_run else block, done

    def hand_over(self, model: Model) -> Model:
        return replace(model, params=jax.device_put(model.params))


def prediction_call(model: Model) -> Call | None:
    """The call of the kernel that gives this model's outputs; None if JAX must give them, or is faster."""
    if type(model.member) not in MEMBERS or is_traced(model.params) or not kernels():
        return None
    leaves, n_members = jax.tree.leaves(model.params), count_members(model)
    devices = {device for leaf in leaves if isinstance(leaf, jax.Array) for device in leaf.devices()}
    if len(devices) > 1 or any(device.platform != "cpu" for device in devices):
        return None
    is_wide = type(model.member) is MLP and sum(leaf.size for leaf in leaves) > PREDICTED_WEIGHTS * n_members**2
    if is_wide or any(leaf.dtype != np.float32 for leaf in leaves):
        return None
    # No loss is computed, so any that the kernel knows will do.
    return Call(Native().kernel, replace(model, params=_as_runs(model.params), loss=resolve_loss("squared")))
