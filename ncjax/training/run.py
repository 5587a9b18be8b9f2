"""A run: an ensemble in training, with its best weights so far and the verdict on whether it has diverged."""

import dataclasses
from dataclasses import replace
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ncjax.networks.protocol import Variables
from ncjax.theory.arrays import as_float, is_traced, record
from ncjax.training.ensemble import State, variables_of, with_variables
from ncjax.training.layout import Layout
from ncjax.training.measures import measure
from ncjax.training.model import Model, as_model
from ncjax.training.recipe import Recipe, batch_rows, has_bounded_outputs, needs_validation
from ncjax.training.rows import Rows, TrainingData, with_stand_ins
from ncjax.training.step import for_evaluation

T = TypeVar("T")

COLLUSION_RATIO = 100  # of the members' loss to the ensemble's
SATURATED_WEIGHT = 1e4  # a bounded output keeps the loss small however far its weights have flown


@record
class Run:
    """One training run, or a block's runs on the layout's run axis."""

    state: State
    strength: Array
    step_scale: Array | None
    initial_loss: Array
    best: Variables | None  # kept only if the recipe asks
    best_loss: Array
    best_epoch: Array
    stopped: Array
    diverged: Array


def has_own_rows(recipe: Recipe, rows: Rows) -> bool:
    """Whether the members weigh these training rows differently."""
    return recipe.resample is not None or rows.weight.ndim == 2


def for_training(recipe: Recipe, state: State, rows: Rows, probe: Rows) -> Rows:
    """The training rows, arranged so that neither padding nor a row without weight affects a network in this state."""
    buffers = jax.tree.leaves((state.member_state, state.shared_state))
    if any(jax.numpy.issubdtype(leaf.dtype, np.floating) for leaf in buffers):  # such as batch statistics
        tail = int(rows.count) % batch_rows(recipe, rows.capacity)  # which costs a second compiled step
        return dataclasses.replace(with_stand_ins(rows, probe), tail=tail)
    # The derivative by a weight of 0 needs that row's own values.
    return rows if is_traced(rows.weight) else with_stand_ins(rows, probe)


def choose(condition: Array, new: T, old: T) -> T:
    """The pytree `new` where the condition holds, and `old` elsewhere."""
    return jax.tree.map(lambda new, old: jnp.where(condition, new, old), new, old)


def _probe_loss(layout: Layout, state: State, data: TrainingData) -> Array:
    return measure(layout, ("member_error",), state, data.probe)["member_error"]


def _exploded(recipe: Recipe, run: Run, loss: Array) -> Array:
    too_large = recipe.divergence_factor is not None and abs(loss) > recipe.divergence_factor * run.initial_loss
    return ~(abs(loss) < np.inf) | too_large


def colluding(ensemble_error: Any, member_error: Any) -> Any:
    """Whether the members' errors are huge but cancel, where too long a step would ruin the ensemble with them."""
    return np.isfinite(ensemble_error) & np.logical_not(member_error <= COLLUSION_RATIO * np.abs(ensemble_error))


def new_run(xp: Any, recipe: Recipe, state: State, loss: Any, strength: Any, step_scale: Any) -> Run:
    """A run before its first step. `loss` is the members' on the probe rows, and `xp` is NumPy or JAX's."""
    return Run(
        state=state,
        strength=xp.asarray(strength, loss.dtype),
        step_scale=None if step_scale is None else xp.asarray(step_scale, loss.dtype),
        initial_loss=abs(loss),
        best=variables_of(state) if needs_validation(recipe) else None,
        best_loss=xp.full_like(loss, np.finfo(loss.dtype).max),
        best_epoch=xp.zeros(loss.shape, np.int32),
        stopped=xp.zeros(loss.shape, bool),
        diverged=xp.zeros(loss.shape, bool),
    )


def start_run(layout: Layout, recipe: Recipe, state: State, data: TrainingData, strength: Any, step_scale: Any) -> Run:
    """`new_run` in JAX, with the loss that the state has on the probe rows."""
    return new_run(jnp, recipe, state, _probe_loss(layout, state, data), strength, step_scale)


def _keep(layout: Layout, where: Array, new: Variables, old: Variables) -> Variables:
    """The `new` weights of the runs at `where`, and the `old` of the others."""

    def of_member(where: Array, new_params: Any, new_state: Any, old_params: Any, old_state: Any) -> Any:
        return choose(where, (new_params, new_state), (old_params, old_state))

    params, member_state = layout.each_member(
        of_member, where, new.params, new.member_state, old.params, old.member_state
    )
    shared_params, shared_state = layout.each_run(choose)(
        where, (new.shared_params, new.shared_state), (old.shared_params, old.shared_state)
    )
    return Variables(params=params, member_state=member_state, shared_params=shared_params, shared_state=shared_state)


def judge(
    layout: Layout, recipe: Recipe, run: Run, data: TrainingData, epoch: Array, validation_loss: Array | None
) -> Run:
    """The run after an epoch's checks. One that has stopped goes on in its lane, but nothing reported of it changes."""
    state = for_evaluation(layout, run.state)
    diverged = run.diverged | (~run.stopped & _exploded(recipe, run, _probe_loss(layout, state, data)))
    stopped = run.stopped | diverged
    if run.best is not None and validation_loss is not None:
        improved = ~stopped & (validation_loss < run.best_loss)
        best = _keep(layout, ~stopped if recipe.keep_best is False else improved, variables_of(state), run.best)
        best_loss, best_epoch = choose(improved, (validation_loss, epoch), (run.best_loss, run.best_epoch))
        run = replace(run, best=best, best_loss=best_loss, best_epoch=best_epoch)
    if recipe.patience is not None:
        stopped |= epoch - run.best_epoch >= recipe.patience
    return replace(run, stopped=stopped, diverged=diverged)


def verdict(xp: Any, recipe: Recipe, run: Run, epochs: Any, largest_weight: Any, loss: Any) -> dict[str, Any]:
    """A finished run's `best_epoch` and `diverged`, from its final weights' size and loss. `xp` is NumPy or JAX's."""
    trained = run.best_epoch
    if run.best is None:
        trained = xp.zeros_like(trained) + epochs
    elif recipe.keep_best is False and recipe.patience is not None:  # the weights are those at which it stopped
        trained = xp.where(trained > 0, trained + xp.minimum(recipe.patience, epochs - trained), 0)
    tame = largest_weight < (SATURATED_WEIGHT if has_bounded_outputs(recipe) else np.inf)
    never_finite = trained == 0
    diverged = run.diverged | ~tame | never_finite | _exploded(recipe, run, loss)
    return {"best_epoch": trained.astype(np.int32), "diverged": diverged}


def finish_run(layout: Layout, recipe: Recipe, run: Run, data: TrainingData, epochs: Any) -> tuple[State, Model]:
    """The weights that a run returns, as a state to measure and as a model with the verdict."""
    state = for_evaluation(layout, run.state) if run.best is None else with_variables(run.state, run.best)
    weights = jax.tree.leaves((state.params, state.shared_params))
    # A maximum may pass over a NaN.
    largest = jnp.stack([jnp.where(jnp.isnan(leaf), jnp.inf, abs(as_float(leaf))).max() for leaf in weights]).max()
    return state, as_model(state, **verdict(jnp, recipe, run, epochs, largest, _probe_loss(layout, state, data)))
