"""A whole run in JAX, which `jax.grad` can go through."""

from dataclasses import dataclass, replace
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from ncjax.networks.protocol import Params, Separate, for_each_member
from ncjax.runtime.sizes import MAX_COUNT, count_bytes
from ncjax.runtime.varying import varying_with
from ncjax.training.ensemble import State
from ncjax.training.layout import Layout
from ncjax.training.loop import advance, history_of, whole_epoch, with_history
from ncjax.training.model import Model
from ncjax.training.optimizers import Optimizers, OptimizerState
from ncjax.training.recipe import Recipe
from ncjax.training.rows import TrainingData
from ncjax.training.run import finish_run, start_run
from ncjax.training.step import initial_state

T = TypeVar("T")

NO_GRADIENT = (
    "jax.grad cannot go through a run with patience, whose length depends on its data: "
    "use keep_best=True with a fixed number of epochs"
)
UNDERFLOW = 1e-18  # float32 cannot hold the square of a smaller gradient


def _refuse(cotangent: Any, value: Any, *, reason: str) -> Any:
    raise TypeError(reason)


_identity = Primitive("no_gradient")
_identity.def_impl(lambda value, *, reason: value)
_identity.def_abstract_eval(lambda value, *, reason: value)
mlir.register_lowering(_identity, lambda context, value, *, reason: [value])
batching.defvectorized(_identity)
ad.deflinear2(_identity, _refuse)


def without_gradient(tree: T, reason: str) -> T:
    """The tree, through which `jax.grad` raises an error with this `reason`. Unlike `custom_vjp`, `jvp` passes."""
    return jax.tree.map(lambda leaf: _identity.bind(leaf, reason=reason), tree)


@dataclass(frozen=True)
class _Differentiable(Layout):
    """The layout of `train`, which keeps `jax.grad` finite.

    Adam takes the root of a squared gradient, which has no derivative at 0, where a dead unit's gradient stays.
    """

    def optimise_members(self, optimizer: Optimizers, state: State, gradients: Params, step_scale: Any) -> Any:
        return super().optimise_members(optimizer, state, self._held(gradients, state.optimizer_state), step_scale)

    def optimise_shared(self, optimizer: Optimizers, state: State, gradients: Params, step_scale: Any) -> Any:
        held = self._held(gradients, state.shared_optimizer_state)
        return super().optimise_shared(optimizer, state, held, step_scale)

    def _held(self, gradients: Params, optimizer_state: OptimizerState) -> Params:
        if isinstance(optimizer_state, Separate):  # one member's optimiser may keep moments, and another's none
            return for_each_member(lambda *of_member: (self._held(*of_member),), gradients, optimizer_state)[0]
        if count_bytes(optimizer_state) < count_bytes(gradients):  # it keeps no moments
            return gradients
        return jax.tree.map(lambda g: jnp.where(abs(g) < UNDERFLOW, jax.lax.stop_gradient(g), g), gradients)


@jax.jit
def whole_run(recipe: Recipe, data: TrainingData, strength: Any) -> Model:
    """`train` on checked input."""
    layout = _Differentiable()
    state = initial_state(data.order_key, recipe, data.probe)
    block = varying_with(with_history(recipe, start_run(layout, recipe, state, data, strength, step_scale=None), data))
    if recipe.patience is None:
        # The backward pass runs each epoch again, so that it holds the activations of one at a time.
        epoch = jax.checkpoint(lambda block: whole_epoch(layout, recipe, block, data), prevent_cse=False)
        block = jax.lax.fori_loop(0, recipe.epochs, lambda _, block: epoch(block), block)
    else:
        block = without_gradient(advance(layout, recipe, block, data, MAX_COUNT, recipe.epochs)[0], NO_GRADIENT)
    model = finish_run(layout, recipe, block.runs, data, block.epoch)[1]
    ran = jnp.arange(recipe.epochs) < block.epoch
    return replace(model, history=jax.tree.map(lambda values: jnp.where(ran, values, jnp.nan), history_of(block)))
