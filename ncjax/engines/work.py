"""What an engine is asked to do, and how large that is. The sizes come from shapes alone, so nothing is computed."""

import functools
from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np

from ncjax.networks.tabular import TabularMLP, count_activations, variable_shapes
from ncjax.runtime.machine import usable_devices
from ncjax.runtime.sizes import ceil_div, count_bytes
from ncjax.training.ensemble import State
from ncjax.training.layout import Layout
from ncjax.training.measures import Metrics
from ncjax.training.recipe import Recipe, batch_rows
from ncjax.training.rows import Rows
from ncjax.training.step import initial_state


@dataclass(frozen=True, kw_only=True)
class Work:
    """Runs of one recipe, on rows like these. `describe_work` makes one."""

    recipe: Recipe
    rows: Rows
    n_runs: int  # on each set of rows
    metrics: Metrics
    is_fit: bool  # one run, which keeps a history and has the machine to itself
    state: State  # the shapes of one run's
    activation_bytes: int  # of one run, on one batch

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

    @property
    def run_bytes(self) -> int:
        """One run's working memory: its state before a chunk, after it, its gradients, and the activations."""
        return 3 * count_bytes(self.state) + self.activation_bytes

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


@functools.lru_cache(maxsize=64)
def _trace(recipe: Recipe, structure: Any, leaves: tuple[Any, ...]) -> tuple[State, int]:
    """The shapes of a run's state, and the bytes of its activations, for a batch with this structure and leaves."""

    def pull_back(state: State, batch: Rows) -> Any:
        return Layout().forward(state, batch.x, train=True)[1]  # it holds the batch's activations

    batch = structure.unflatten(leaves)
    key = np.zeros(2, np.uint32)
    if type(recipe.member) is TabularMLP:  # tracing it would be a fifth of an estimator's fit
        n_outputs = recipe.n_outputs or 1
        variables = variable_shapes(recipe.member, batch.x, recipe.n_members, n_outputs)
        state = jax.eval_shape(initial_state, key, recipe, batch, variables)
        return state, 4 * batch.capacity * recipe.n_members * count_activations(recipe.member, n_outputs)
    state = jax.eval_shape(initial_state, key, recipe, batch)
    return state, count_bytes(jax.eval_shape(pull_back, state, batch))


def describe_work(recipe: Recipe, rows: Rows, *, n_runs: int = 1, metrics: Metrics = (), is_fit: bool = False) -> Work:
    """The work of training on such rows, by a recipe whose `n_outputs` has been filled in."""
    leaves, structure = jax.tree.flatten(replace(rows, count=None))
    batch_size = batch_rows(recipe, rows.capacity)
    shapes = tuple(jax.ShapeDtypeStruct((batch_size, *leaf.shape[1:]), leaf.dtype) for leaf in leaves)
    state, activation_bytes = _trace(replace(recipe, epochs=1), structure, shapes)  # one trace serves any epochs
    return Work(
        recipe=recipe,
        rows=rows,
        n_runs=n_runs,
        metrics=metrics,
        is_fit=is_fit,
        state=state,
        activation_bytes=activation_bytes,
    )
