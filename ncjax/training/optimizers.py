"""An optax optimiser for one member. Members never share one: clipping by norm would couple them."""

import re
from collections.abc import Callable
from typing import Any, TypeAlias

import jax
import numpy as np
import optax
from jax import Array

from ncjax.networks.protocol import Params
from ncjax.runtime.keys import derive_key, is_typed_key, root_key, typed_key

OptimizerState: TypeAlias = Any  # optax's own, with each key as two plain words


def _parts(state: OptimizerState, kind: type) -> list[Any]:
    return [part for part in jax.tree.leaves(state, lambda part: isinstance(part, kind)) if isinstance(part, kind)]


def _plain(state: OptimizerState) -> OptimizerState:
    return jax.tree.map(lambda leaf: root_key(leaf) if is_typed_key(leaf) else leaf, state)


def init_optimizer(optimizer: optax.GradientTransformation, params: Params, key: Array | None = None) -> OptimizerState:
    """The optimiser's first state. With `key`, a noisy optimiser draws noise of its own."""
    state = optimizer.init(params)
    if _parts(state, optax.LookaheadState):
        raise TypeError("optax.lookahead needs two copies of the weights: use the optimiser that it wraps")

    def reseed(path: Any, leaf: Any) -> Any:
        is_raw_key = np.shape(leaf) == (2,) and leaf.dtype == np.uint32 and re.search("key|rng", str(path))
        return derive_key(key, *root_key(leaf)) if key is not None and (is_typed_key(leaf) or is_raw_key) else leaf

    return _plain(jax.tree.map_with_path(reseed, state))


def updates_for(
    optimizer: optax.GradientTransformation, params: Params, state: OptimizerState, gradients: Params
) -> tuple[Params, OptimizerState]:
    like = jax.eval_shape(optimizer.init, params)
    state = jax.tree.map(lambda like, leaf: typed_key(leaf) if is_typed_key(like) else leaf, like, state)
    try:
        with jax.numpy_dtype_promotion("standard"):  # optax mixes its counts with floats
            updates, state = optimizer.update(gradients, state, params)
    except TypeError as error:
        if "required keyword-only argument" not in str(error):
            raise
        raise TypeError(f"the optimizer must need only gradients and parameters; this one: {error}") from None
    return updates, _plain(state)


def optimise(
    optimizer: optax.GradientTransformation,
    step_scale: Array | None,
    params: Params,
    state: OptimizerState,
    gradients: Params,
) -> tuple[Params, OptimizerState]:
    updates, state = updates_for(optimizer, params, state, gradients)
    if step_scale is not None:
        updates = jax.tree.map(lambda update: step_scale * update, updates)
    return optax.apply_updates(params, updates), state


def schedule_at(schedule: Callable[[Any], Any], step: Any) -> Any:
    """A schedule's value. Those of optax mix the count with floats, which strict promotion would refuse."""
    with jax.numpy_dtype_promotion("standard"):
        return schedule(step)


def is_schedule_free(state: OptimizerState) -> bool:
    return bool(_parts(state, optax.contrib.ScheduleFreeState))


def evaluation_params(params: Params, state: OptimizerState) -> Params:
    """The weights to score and return. A schedule-free optimiser takes its gradients at others."""
    for part in _parts(state, optax.contrib.ScheduleFreeState):

        def averaged(trained: Array, z: Any, part: Any = part) -> Any:
            if isinstance(z, optax.MaskedNode):  # another optimiser has this weight
                return trained
            return optax.contrib.schedule_free_eval_params(part._replace(z=z), trained).astype(trained.dtype)

        params = jax.tree.map(averaged, params, part.z)
    return params
