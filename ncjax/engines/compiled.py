"""The engines that run on JAX: the one training loop, compiled for a layout."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import jax
from jax import Array
from typing_extensions import override

from ncjax.engines.protocol import Engine, Scored, Starts
from ncjax.engines.work import Work
from ncjax.networks.tabular import TabularMLP
from ncjax.runtime.sizes import count_bytes
from ncjax.training.layout import Layout, as_block
from ncjax.training.loop import Block, advance
from ncjax.training.measures import Terms, measure
from ncjax.training.model import Model
from ncjax.training.recipe import Recipe
from ncjax.training.rows import TrainingData
from ncjax.training.run import Run, finish_run, start_run
from ncjax.training.step import initial_state

TABLE_COPIES = 20  # of one TabularMLP's weights: what its constants take while they are compiled


def _for_each_run(layout: Layout, function: Callable[[Layout, Any], Any], runs: Any) -> Any:
    """`function(layout, run)` for each of a block's runs, outside the loop, where only a lone run needs its layout."""
    if layout.run_axis is None:
        return layout.unpack(function(layout, layout.pack(runs)))
    return jax.vmap(functools.partial(function, Layout()))(runs)


@functools.partial(jax.jit, static_argnums=0)
def _start(layout: Layout, recipe: Recipe, data: TrainingData, starts: Starts) -> Run:
    def start(layout: Layout, run_starts: Starts) -> Run:
        # New weights are laid out inside this jit, so that a sharded ensemble is never whole on one device.
        state = run_starts.state or layout.pack(as_block(initial_state(run_starts.key, recipe, data.probe)))
        return start_run(layout, recipe, state, data, run_starts.strength, run_starts.step_scale)

    return _for_each_run(layout, start, starts)


def advance_block(layout: Layout, recipe: Recipe, block: Block, *rest: Any) -> tuple[Block, Array]:
    """`advance`, for a block whose runs are on the first axis."""
    block, done = advance(layout, recipe, replace(block, runs=layout.pack(block.runs)), *rest)
    return replace(block, runs=layout.unpack(block.runs)), done


compiled_advance = jax.jit(advance_block, static_argnums=0)


@functools.partial(jax.jit, static_argnums=0)
def _finish(
    layout: Layout, recipe: Recipe, runs: Run, data: TrainingData, epochs: int, scored: dict[str, Scored]
) -> tuple[Model, dict[str, Terms]]:
    def finish(layout: Layout, run: Run) -> tuple[Model, dict[str, Terms]]:
        state, model = finish_run(layout, recipe, run, data, epochs)
        return model, {
            name: measure(layout, wanted.terms, state, wanted.rows, data.metrics) for name, wanted in scored.items()
        }

    return _for_each_run(layout, finish, runs)


@dataclass(frozen=True)
class Compiled(Engine):
    """An engine that has a layout, for which JAX compiles the loop."""

    layout: Layout

    @override
    def memory(self, work: Work) -> float:
        is_tabular = type(work.recipe.member) is TabularMLP
        return work.run_bytes + is_tabular * TABLE_COPIES * count_bytes(work.state.params) / work.recipe.n_members

    @override
    def start(self, work: Work, data: TrainingData, starts: Starts) -> Run:
        return _start(self.layout, work.compiled_recipe, data, starts)

    @override
    def train(self, work: Work, block: Block, data: TrainingData, budget: Any, until: Any) -> tuple[Block, Array]:
        return compiled_advance(self.layout, work.compiled_recipe, block, data, budget, until)

    @override
    def finish(
        self, work: Work, runs: Run, data: TrainingData, epochs: int, scored: dict[str, Scored]
    ) -> tuple[Model, dict[str, Terms]]:
        return _finish(self.layout, work.compiled_recipe, runs, data, epochs, scored)


@dataclass(frozen=True)
class Single(Compiled):
    """One run of any network at a time, on one device."""

    layout: Layout = field(default_factory=Layout)

    name = "single"
