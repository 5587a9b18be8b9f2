"""A whole run as one pure function."""

from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ncjax.data.resample import require_rows_for_each_member
from ncjax.data.rows import TrainingData, probe_rows, with_unit_mean_weight
from ncjax.networks.protocol import Params
from ncjax.runtime.keys import derive_key, root_key
from ncjax.runtime.sizes import MAX_COUNT, count_bytes
from ncjax.theory.arrays import is_traced
from ncjax.training.inputs import (
    check_one_strength,
    check_rows,
    check_validation,
    for_training,
    has_own_rows,
    with_outputs,
)
from ncjax.training.layout import Layout
from ncjax.training.loop import advance, history_of, whole_epoch, with_history
from ncjax.training.model import Model, State
from ncjax.training.no_gradient import without_gradient
from ncjax.training.optimizers import OptimizerState
from ncjax.training.recipe import Recipe, check_recipe
from ncjax.training.run import finish_run, start_run
from ncjax.training.step import initial_state
from ncjax.training.unlabelled import check_unlabelled

NO_GRADIENT = (
    "jax.grad cannot go through a run with patience, whose length depends on its data: "
    "use keep_best=True with a fixed number of epochs"
)
UNDERFLOW = 1e-18  # float32 cannot hold the square of a smaller gradient


@dataclass(frozen=True)
class _Differentiable(Layout):
    """The layout of `train`, which keeps `jax.grad` finite.

    Adam takes the root of a squared gradient, which has no derivative at 0, where a dead unit's gradient stays.
    """

    def optimise_members(self, optimizer: Any, state: State, gradients: Params, step_scale: Any) -> Any:
        return super().optimise_members(optimizer, state, self._held(gradients, state.optimizer_state), step_scale)

    def optimise_shared(self, optimizer: Any, state: State, gradients: Params, step_scale: Any) -> Any:
        held = self._held(gradients, state.shared_optimizer_state)
        return super().optimise_shared(optimizer, state, held, step_scale)

    def _held(self, gradients: Params, optimizer_state: OptimizerState) -> Params:
        if count_bytes(optimizer_state) < count_bytes(gradients):  # it keeps no moments
            return gradients
        return jax.tree.map(lambda g: jnp.where(abs(g) < UNDERFLOW, jax.lax.stop_gradient(g), g), gradients)


@jax.jit
def _train(recipe: Recipe, data: TrainingData, strength: Any) -> Model:
    layout, state = _Differentiable(), initial_state(data.order_key, recipe, data.probe)
    block = with_history(recipe, start_run(layout, recipe, state, data, strength, None), data)
    if recipe.patience is None:
        # The backward pass runs each epoch again, so that it holds the activations of one at a time.
        epoch = jax.checkpoint(lambda block: whole_epoch(layout, recipe, block, data), prevent_cse=False)
        block = jax.lax.fori_loop(0, recipe.epochs, lambda _, block: epoch(block), block)
    else:
        block = without_gradient(advance(layout, recipe, block, data, MAX_COUNT, recipe.epochs)[0], NO_GRADIENT)
    model, ran = finish_run(layout, recipe, block.runs, data, block.epoch)[1], jnp.arange(recipe.epochs) < block.epoch
    return replace(model, history=jax.tree.map(lambda values: jnp.where(ran, values, jnp.nan), history_of(block)))


def train(
    key: Array,
    recipe: Recipe,
    x: Any,
    y: Any,
    strength: Any,
    *,
    validation: Any = None,
    sample_weight: Any = None,
    unlabelled: Any = None,
) -> Model:
    """Train a whole run as one pure function, for your own `jit`, `vmap` and `grad`. It gives `fit`'s model.

    Without `patience`, `jax.grad` goes through it to the strength, the rows' weights, `x` and `y`.

    Args:
        key: a JAX key, which fixes the initial weights, the row order, and any resampling and dropout.
        recipe: what to train and how.
        x: features, rows first: an array, or a pytree of arrays.
        y: targets, as for `fit`.
        strength: λ or γ, in the rule's own convention.
        validation: `(x, y)` or `(x, y, sample_weight)`, for the history, `patience` and `keep_best`.
        sample_weight: a weight a row, or `(rows, M)`, as for `fit`. Only their ratios matter.
        unlabelled: features alone, for a recipe with `disagreement`, as for `fit`.

    Returns:
        The `Model`. It cannot raise on what happens in training, so read `model.diverged`. The history has
        `recipe.epochs` entries, which are NaN after an early stop.
    """
    key, rows = root_key(key), with_unit_mean_weight(check_rows(check_recipe(recipe), x, y, sample_weight))
    held_out, unlabelled = check_validation(recipe, validation, rows), check_unlabelled(recipe, unlabelled, rows)
    recipe = with_outputs(recipe, rows.y, *([] if held_out is None else [held_out.y]))
    if has_own_rows(recipe, rows) and not is_traced(run_key := derive_key(key, 0), rows.weight):
        require_rows_for_each_member(recipe.resample, np.asarray(run_key), recipe.n_members, [rows])
    probe = probe_rows(rows)
    rows = for_training(recipe, jax.eval_shape(initial_state, key, recipe, probe), rows, probe)
    data = TrainingData(train=rows, probe=probe, validation=held_out, order_key=key, unlabelled=unlabelled)
    return _train(recipe, data, check_one_strength(strength))
