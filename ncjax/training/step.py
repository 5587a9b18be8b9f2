"""The one step behind all training: forward, the rule's gradient at the outputs, pull back, optimiser."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from ncjax.theory.arrays import record
from ncjax.theory.losses import resolve_loss
from ncjax.theory.rules import rule_gradient
from ncjax.training.engines import Engine
from ncjax.training.inputs import check_one_strength, check_rows, derive_key, root_key, typed_key, with_outputs
from ncjax.training.model import Ensemble, shaped
from ncjax.training.optimizers import init_optimizer, optimise_members
from ncjax.training.recipe import Recipe


@record
class State(Ensemble):
    """An ensemble in training. `params`, `member_state` and `optimizer_state` have the members first."""

    optimizer_state: Any
    key: Array
    steps: Array


@jax.jit
def initial_state(key: Array, recipe: Recipe, x: Array, y: Array) -> State:
    """`init` on checked input. Member i's weights depend on the key and i alone."""
    loss, n_outputs = resolve_loss(recipe.loss), recipe.n_outputs
    assert n_outputs is not None
    keys = jax.vmap(lambda i: derive_key(key, i))(jnp.arange(recipe.n_members + 1))
    params, member_state = jax.vmap(lambda k: recipe.member.init(typed_key(k), x, n_outputs))(keys[1:])
    return State(
        member=recipe.member,
        loss=loss,
        input_shape=x.shape[1:],
        output_shape=(n_outputs,) if loss.labels else y.shape[1:],
        params=params,
        member_state=member_state,
        optimizer_state=jax.vmap(lambda params: init_optimizer(recipe, params))(params),
        key=keys[0],
        steps=jnp.zeros((), jnp.uint32),
    )


def update(
    engine: Engine, recipe: Recipe, state: State, x: Array, y: Array, share: Array, strength: Any, step_scale: Any
) -> tuple[State, Array]:
    """The next state and this batch's outputs. `share` is each row's weight in the batch's mean."""
    gradient = rule_gradient(recipe.rule, state.loss)

    def signal(outputs: Array, strength: Array) -> Array:
        f = shaped(state, outputs)
        at_outputs = gradient(f, y, strength)
        if at_outputs.shape != f.shape:
            raise ValueError(f"the rule's gradient must have the outputs' shape {f.shape}; got {at_outputs.shape}")
        shares = share.reshape(len(share), -1).T[..., None]
        return (at_outputs.reshape(outputs.shape) * shares).astype(outputs.dtype)

    outputs, pull_back, member_state = engine.forward(state, x, True)
    gradients = pull_back(engine.each_run(signal)(outputs, strength))
    params, optimizer_state = optimise_members(
        engine, recipe, state.params, state.optimizer_state, gradients, step_scale
    )
    member_state = jax.tree.map(lambda new, old: new.astype(old.dtype), member_state, state.member_state)
    changes = {"params": params, "member_state": member_state, "optimizer_state": optimizer_state}
    return dataclasses.replace(state, **changes, steps=state.steps + 1), outputs


def init(key: Array, recipe: Recipe, x: Any, y: Any) -> State:
    """A new ensemble for data shaped like `x` and `y`, each member with its own weights. Pure."""
    rows = check_rows(recipe, x, y)
    return initial_state(root_key(key), with_outputs(recipe, rows.y), rows.x[:1], rows.y[:1])


@jax.jit
def _step(recipe: Recipe, state: State, x: Array, y: Array, weight: Array, strength: Array) -> State:
    return update(Engine(), recipe, state, x, y, weight / len(x), strength, None)[0]


def step(recipe: Recipe, state: State, x: Any, y: Any, strength: Any, *, sample_weight: Any = None) -> State:
    """One update on one batch, with the rule's gradient averaged over its rows. Pure.

    There is no hidden 1/M: at strength 0 each member takes the step that it would take alone.
    `sample_weight` multiplies each row's gradient as given.
    """
    if state.loss.labels:
        recipe = dataclasses.replace(recipe, n_outputs=state.output_shape[0])
    rows = check_rows(recipe, x, y, sample_weight)
    if rows.x.shape[1:] != state.input_shape or (not state.loss.labels and rows.y.shape[1:] != state.output_shape):
        raise ValueError(
            f"the state was made for rows of x {state.input_shape} and outputs {state.output_shape}; "
            f"got x {rows.x.shape} and y {rows.y.shape}"
        )
    return _step(recipe, state, rows.x, rows.y, rows.weight, check_one_strength(strength))
