"""An optax optimiser for each member of each run."""

import itertools
from typing import Any

import chex
import jax
import jax.numpy as jnp
import optax

from ncjax.training.engines import Engine
from ncjax.training.recipe import Recipe


def _is_key(leaf: Any) -> bool:
    return jax.dtypes.issubdtype(jnp.result_type(leaf), jax.dtypes.prng_key)


def _plain(optimizer_state: Any) -> Any:
    """A noisy optimiser's keys as integers, which NumPy can hold."""
    return jax.tree.map(lambda leaf: jax.random.key_data(leaf) if _is_key(leaf) else leaf, optimizer_state)


def member_updates(recipe: Recipe, params: chex.ArrayTree, state: Any, gradients: Any) -> tuple[Any, Any]:
    """One member's updates and next state. Members never share an optimiser: norm clipping would couple them."""
    state = jax.tree.map(
        lambda like, leaf: jax.random.wrap_key_data(leaf) if _is_key(like) else leaf,
        jax.eval_shape(recipe.optimizer.init, params),
        state,
    )
    try:
        updates, state = recipe.optimizer.update(gradients, state, params)
    except TypeError as error:
        if "required keyword-only argument" not in str(error):
            raise
        raise TypeError(f"the optimizer must need only gradients and parameters; this one: {error}") from None
    return updates, _plain(state)


def optimise(recipe: Recipe, params: chex.ArrayTree, state: Any, gradients: Any, step_scale: Any) -> tuple[Any, Any]:
    updates, state = member_updates(recipe, params, state, gradients)
    if step_scale is not None:
        updates = jax.tree.map(lambda update: step_scale * update, updates)
    return optax.apply_updates(params, updates), state


def init_optimizer(recipe: Recipe, params: chex.ArrayTree) -> Any:
    return _plain(recipe.optimizer.init(params))


def _step_counters(recipe: Recipe, params: Any) -> list[bool]:
    """For each leaf of one member's optimiser state, whether it only counts steps."""
    state = jax.eval_shape(lambda params: init_optimizer(recipe, params), params)
    counters = [leaf.shape == () and leaf.dtype == jnp.int32 for leaf in jax.tree.leaves(state)]

    def next_counts(member: Any, state: Any) -> list[Any]:
        params, leaves = member
        leaves = [
            shared if is_counter else own
            for own, shared, is_counter in zip(leaves, jax.tree.leaves(state), counters, strict=True)
        ]
        state = optimise(recipe, params, jax.tree.unflatten(jax.tree.structure(state), leaves), params, None)[1]
        return list(itertools.compress(jax.tree.leaves(state), counters))

    members = jax.tree.map(
        lambda leaf: jax.ShapeDtypeStruct((2, *leaf.shape), leaf.dtype), (params, jax.tree.leaves(state))
    )
    try:
        jax.eval_shape(jax.vmap(next_counts, in_axes=(0, None), out_axes=None), members, state)
    except ValueError:  # vmap found a count that depends on the member, as optax.apply_if_finite's does
        return [False] * len(counters)
    return counters


def optimise_members(engine: Engine, recipe: Recipe, params: Any, state: Any, gradients: Any, step_scale: Any) -> Any:
    """The next parameters and optimiser state of a whole block."""
    leaves, structure = jax.tree.flatten(state)
    counts: list[Any] = [None] * len(leaves)
    if engine.run_axis is not None and leaves:
        # One count for the block: XLA would redo Adam's powers of a batched count for every weight.
        lanes = engine.run_axis == -1
        one_member = jax.eval_shape(lambda tree: jax.tree.map(lambda p: p[..., 0] if lanes else p[0, 0], tree), params)
        counters = _step_counters(recipe, one_member)
        counts = [leaf.ravel()[0] if is_counter else None for leaf, is_counter in zip(leaves, counters, strict=True)]

    def one(step_scale: Any, params: Any, leaves: list[Any], gradients: Any) -> Any:
        leaves = [own if count is None else count for own, count in zip(leaves, counts, strict=True)]
        return optimise(recipe, params, jax.tree.unflatten(structure, leaves), gradients, step_scale)

    return engine.each_member(one, step_scale, params, leaves, gradients)
