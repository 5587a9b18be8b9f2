"""The engine that calls the kernel, with nothing to compile at run time. All state is in NumPy."""

import math
from contextlib import AbstractContextManager
from dataclasses import dataclass, fields, replace
from typing import Any, TypeVar

import jax
import numpy as np
from typing_extensions import override

from ncjax.engines.native.call import Call
from ncjax.engines.native.draws import fold_in, new_layers
from ncjax.engines.native.forest import ForestCall
from ncjax.engines.native.library import Kernel, kernels
from ncjax.engines.native.packs import Packing, count_gates, widths_of
from ncjax.engines.native.structures import LOSSES
from ncjax.engines.native.training import Limits, moments_of, train_block
from ncjax.engines.protocol import Engine, Scored, Starts
from ncjax.engines.work import Work
from ncjax.networks.forest import Forest
from ncjax.networks.mlp import MLP
from ncjax.networks.prior import PRIOR, Prior
from ncjax.networks.protocol import ON_KERNEL, Variables, count_members
from ncjax.networks.tabular import TabularMLP
from ncjax.runtime.machine import count_cores, on_host
from ncjax.runtime.sizes import count_bytes, even_part, round_up
from ncjax.theory.arrays import is_traced
from ncjax.theory.combiners import MEAN
from ncjax.theory.losses import SQUARED, differentiable, loss_name
from ncjax.theory.rules import Rule
from ncjax.training.ensemble import State, with_variables
from ncjax.training.layout import as_block, only_run
from ncjax.training.loop import Block
from ncjax.training.measures import Terms
from ncjax.training.model import Model, as_model
from ncjax.training.optimizers import is_list, settings_of
from ncjax.training.rows import TrainingData
from ncjax.training.run import Run, new_run, verdict

T = TypeVar("T")

MEMBERS = (MLP, TabularMLP)
OTHER_MEMBERS = "serves TabularMLP and MLP members only"
NOT_BUILT = "was not built: install ncjax again with a C compiler on the path, or where pip can fetch ziglang"
PREDICTED_WEIGHTS = 500  # in one MLP, for each member beside it: XLA's products are faster for few wide members
MOST_RUNS = 256  # a wide block costs less of the host's time a run
BLOCK_BYTES = 2**24
# The priors' outputs on all the rows are found once, and kept.
BLOCK_PRIOR_BYTES = 2**27
MOST_PRIOR_BYTES = 2**30  # of one run, beyond which JAX does the work, and finds them at each step
NARROW_GROUPS = 4  # with so few, a step on one row spends much of its time waiting for its own results
# The limits on a first chunk of training, which then takes a small part of a second. Most runs need no other.
FIRST_PRODUCTS = 2e8
FIRST_STEPS = 2**16
PACKED_COPIES = 4  # of the weights, beside those in the state: the gradient, and what packing them takes


def _unknown_settings(holder: Any) -> list[str]:
    """The fields of a recipe or of a built-in member that are set, and that the kernel would ignore."""
    unknown = [setting for setting in fields(holder) if setting.metadata != ON_KERNEL]
    return [setting.name for setting in unknown if getattr(holder, setting.name) != setting.default]


def _fastest_kernel() -> Kernel:
    return next(iter(kernels().values()))


def _packing(work: Work, n_runs: int, kernel: Kernel) -> Packing:
    member: Any = work.recipe.member
    widths = widths_of(work.state)
    gates = count_gates(member)
    return Packing.of(widths, work.recipe.n_members, n_runs, kernel.lanes, work.batch_rows, gates)


def _prior_bytes(work: Work, n_runs: int, kernel: Kernel) -> int:
    """The size of the priors' outputs on the training rows, in a block of so many runs."""
    return 4 * math.prod(_packing(work, n_runs, kernel).prior_shape(work.rows.capacity)) if work.recipe.prior else 0


def _new_states(work: Work, keys: np.ndarray) -> State:
    """What `initial_state` gives for each of the keys, with nothing compiled."""
    zeros = jax.tree.map(lambda like: np.zeros((len(keys), *like.shape), like.dtype), work.state)

    def drawn_from(keys: np.ndarray) -> Any:
        return new_layers(zeros.member, widths_of(zeros), fold_in(keys, 1 + np.arange(work.recipe.n_members)))

    run_keys, prior_keys = fold_in(keys, np.array([0, PRIOR])).swapaxes(0, 1)
    state = replace(zeros, params=drawn_from(keys), key=run_keys)
    if zeros.prior is None:
        return state
    variables = Variables(params=drawn_from(prior_keys), member_state=())
    return replace(state, prior=Prior(scale=np.full_like(zeros.prior.scale, work.recipe.prior), variables=variables))


@dataclass(frozen=True)
class Native(Engine):
    """The engine that calls the kernel. `variant` names one of its builds; by default the fastest for the work."""

    variant: str | None = None
    to_the_end: bool = False  # whether it goes on with runs that have diverged, as `train` does without patience

    name = "native"
    pads_blocks = False
    round_batches = 20_000

    def _kernel(self, work: Work) -> Kernel:
        if self.variant:
            return kernels()[self.variant]
        widest = _fastest_kernel()
        if not work.is_fit or work.recipe.n_members > widest.lanes or "avx2" not in kernels():
            return widest
        # A lone run does better on vectors of 8 if it cannot fill wider ones, or if two threads can then share it.
        narrow = kernels()["avx2"]
        packing = _packing(work, 1, narrow)
        return narrow if packing.groups == 1 or packing.most_threads(work.batch_rows) > 1 else widest

    def obstacles(self, work: Work) -> list[str]:
        """Every reason why it cannot do this work."""
        recipe = work.recipe
        loss, combiner = differentiable(work.recipe.loss, work.recipe.combiner)
        if recipe.network is not None or type(recipe.member) not in MEMBERS:
            return [OTHER_MEMBERS]
        unknown = _unknown_settings(recipe) + _unknown_settings(recipe.member)
        if work.metrics:
            unknown.append("metrics")
        has_list = is_list(recipe.optimizer)
        states_settings = has_list or settings_of(recipe.optimizer) is not None
        prior_bytes = _prior_bytes(work, 1, _fastest_kernel()) if kernels() else 0
        needs = {
            **{f"cannot do {name}": False for name in unknown},
            f"serves the losses {list(LOSSES)} only": loss_name(loss) in LOSSES,
            "combines by the mean of the outputs only": combiner == MEAN,
            "serves the four built-in rules only": not isinstance(recipe.rule, Rule),
            "needs ncjax.sgd or ncjax.adamw, as optax's hide their settings": states_settings,
            "needs one optimiser for all members": not has_list,
            "keeps at most 1 GiB of a run's priors' outputs": prior_bytes <= MOST_PRIOR_BYTES,
            "needs x in float32": getattr(work.rows.x, "dtype", None) == np.float32,
            "cannot stop for debug_nans or debug_infs": not (jax.debug_nans.value or jax.debug_infs.value),
            "draws its weights as jax_threefry_partitionable does": jax.threefry_partitionable.value,
            NOT_BUILT: kernels(),
        }
        return [reason for reason, is_met in needs.items() if not is_met]

    @override
    def obstacle(self, work: Work) -> str | None:
        return ", and ".join(self.obstacles(work)) or None

    @override
    def devices(self) -> AbstractContextManager[None]:
        return on_host()

    @override
    def count_workers(self) -> int:
        return count_cores()

    @override
    def first_budget(self, work: Work, data: TrainingData) -> int:
        scored_rows = data.probe.capacity + (data.validation.capacity if data.validation else 0)  # after each epoch
        step_products = work.all_members * work.member_products * (1 + scored_rows / work.rows.capacity)
        return int(np.clip(FIRST_PRODUCTS / step_products, 1, FIRST_STEPS))

    @override
    def width(self, work: Work) -> int:
        most = max(1, min(MOST_RUNS, BLOCK_BYTES // work.run_bytes))
        while most > 1 and _prior_bytes(work, most, self._kernel(work)) > BLOCK_PRIOR_BYTES:
            most //= 2
        in_a_pack = _packing(work, min(most, work.n_runs), self._kernel(work)).runs
        return min(work.n_runs, round_up(even_part(work.n_runs, most), in_a_pack))

    def shared_span(self, work: Work) -> int | None:
        """The size of a span, if these runs would gain by sharing a block with runs that take the rows in other orders.

        Each span of that block has one order. Only steps for which loop.h's `trains_by_blocks` holds allow this.
        """
        is_plain_sgd = not moments_of(work.state.optimizer_state)
        if not (work.batch_rows == 1 and is_plain_sgd and type(work.recipe.member) is MLP):
            return None
        kernel = self._kernel(work)
        packing = _packing(work, work.n_runs, kernel)
        fills_spans = packing.runs >= kernel.lanes
        is_narrow = packing.packs * packing.groups <= NARROW_GROUPS and work.n_runs * work.run_bytes <= BLOCK_BYTES
        # Without `to_the_end`, runs that stop early would wait for those of other orders.
        return kernel.lanes if fills_spans and is_narrow and self.to_the_end else None

    @override
    def kept_memory(self, work: Work) -> float:
        width = self.width(work)
        return work.run_bytes + _prior_bytes(work, width, self._kernel(work)) / width

    @override
    def memory(self, work: Work) -> float:
        width = self.width(work)
        packing = _packing(work, width, self._kernel(work))
        copies = PACKED_COPIES + count_bytes(work.state) / count_bytes(work.state.params)
        packed_bytes = 4 * packing.packs * packing.groups * packing.lanes * packing.size
        return self.kept_memory(work) + copies * packed_bytes / width

    @override
    def start(self, work: Work, data: TrainingData, starts: Starts) -> Run:
        state = starts.state or _new_states(work, starts.key)
        loss = Call(self._kernel(work), state, work.batch_rows).measure(data.probe)["member_error"]
        return new_run(np, work.recipe, state, loss, starts.strength, starts.step_scale)

    @override
    def train(self, work: Work, block: Block, data: TrainingData, budget: Any, until: Any) -> tuple[Block, int]:
        threads = count_cores() if work.is_fit else 1  # a sweep has a block on each core already
        limits = Limits(budget=int(budget), until=int(until), threads=threads, to_the_end=self.to_the_end)
        return train_block(self._kernel(work), work.recipe, block, data, limits)

    @override
    def finish(
        self, work: Work, runs: Run, data: TrainingData, epochs: int, scored: dict[str, Scored]
    ) -> tuple[Model, dict[str, Terms]]:
        state = runs.state if runs.best is None else with_variables(runs.state, runs.best)
        call = Call(self._kernel(work), state, work.batch_rows)
        largest = np.max([np.abs(leaf).reshape(len(leaf), -1).max(1) for leaf in jax.tree.leaves(state.params)], 0)
        with np.errstate(over="ignore", invalid="ignore"):
            found = verdict(np, work.recipe, runs, epochs, largest, call.measure(data.probe)["member_error"])
        terms = {}
        for name, wanted in scored.items():
            measured = call.measure(wanted.rows, classifies="error_rate" in wanted.terms)
            terms[name] = {term: measured[term] for term in wanted.terms}
        return as_model(state, **found), terms

    @override
    def place(self, tree: T, device: Any = None) -> T:
        return jax.tree.map(np.asarray, tree)

    @override
    def hand_over(self, models: Model) -> Model:
        model = only_run(models)
        return replace(model, params=jax.device_put(model.params), prior=jax.device_put(model.prior))


def prediction_call(model: Model) -> Call | ForestCall | None:
    """The call of the kernel that gives this model's outputs; None if JAX must give them, or is faster."""
    if is_traced(model.params, model.prior) or not kernels():
        return None
    if type(model.network) is Forest:
        return ForestCall(_fastest_kernel(), model.network, model)
    if type(model.member) not in MEMBERS or _unknown_settings(model.member):
        return None
    leaves = jax.tree.leaves(model.params)
    n_members = count_members(model)
    devices = {device for leaf in leaves if isinstance(leaf, jax.Array) for device in leaf.devices()}
    if len(devices) > 1 or any(device.platform != "cpu" for device in devices):
        return None
    is_wide = type(model.member) is MLP and sum(leaf.size for leaf in leaves) > PREDICTED_WEIGHTS * n_members**2
    if is_wide or any(leaf.dtype != np.float32 for leaf in leaves):
        return None
    params, prior = as_block(jax.tree.map(np.asarray, (model.params, model.prior)))
    # No loss is computed, so any that the kernel knows will do.
    return Call(_fastest_kernel(), replace(model, params=params, prior=prior, loss=SQUARED))
