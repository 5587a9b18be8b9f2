"""Optax optimisers for one member, and two of them that state their settings, so that the kernel can follow them.

Members never share an optimiser, as clipping by norm would couple them.
"""

import functools
import math
import re
from collections.abc import Callable
from numbers import Real
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from ncjax.networks.protocol import Params
from ncjax.runtime.keys import derive_key, is_typed_key, root_key, typed_key
from ncjax.theory.arrays import is_traced

LEAST_EPS = 1e-19  # float32 cannot hold the square of a smaller gradient, so a step could be of any size

Optimizer: TypeAlias = optax.GradientTransformation
Optimizers: TypeAlias = Any  # one optimiser, or a tuple with one for each member
OptimizerState: TypeAlias = Any  # optax's own, with each key as two plain words


class OptimiserSettings(NamedTuple):
    """AdamW's settings or, where `epsilon` is 0, those of SGD."""

    learning_rate: Any  # a number, or a schedule
    decay1: float  # of the first moment, or the momentum
    decay2: float = 0.0
    epsilon: float = 0.0
    weight_decay: float = 0.0


class _Stated(optax.GradientTransformationExtraArgs):
    settings: OptimiserSettings

    def __reduce__(self) -> Any:
        return _make, (self.settings,)


@functools.lru_cache(maxsize=256)  # the same object for the same settings, so that nothing compiles again
def _make(settings: OptimiserSettings) -> optax.GradientTransformation:
    rate, decay1, decay2, epsilon, weight_decay = settings
    if epsilon:
        optimizer = _Stated(*optax.adamw(rate, decay1, decay2, epsilon, weight_decay=weight_decay))
    else:
        optimizer = _Stated(*optax.sgd(rate, decay1 or None))
    optimizer.settings = settings
    return optimizer


def is_list(optimizer: Optimizers) -> bool:
    """Whether each member has its own. One optax optimiser is a tuple too, but a named one."""
    return type(optimizer) in (list, tuple)


def settings_of(optimizer: Any) -> OptimiserSettings | None:
    """The settings of an optimiser from `sgd` or `adamw`, and None for any other."""
    return getattr(optimizer, "settings", None) if isinstance(optimizer, _Stated) else None


def with_rate(optimizer: Any, learning_rate: Any) -> optax.GradientTransformation:
    """An optimiser from `sgd` or `adamw`, with another learning rate."""
    return _make.__wrapped__(optimizer.settings._replace(learning_rate=learning_rate))


def _checked(name: str, value: Any, below: float = math.inf) -> Any:
    if name == "learning_rate" and callable(value):
        return value
    number = value.item() if hasattr(value, "item") and np.ndim(value) == 0 else value
    if not isinstance(number, Real) or not 0 <= number < below:
        raise ValueError(f"{name} must be one number of at least 0 and below {below}; got {value!r}")
    return float(number)


def sgd(learning_rate: optax.ScalarOrSchedule, momentum: float = 0.0) -> optax.GradientTransformation:
    r"""Make `optax.sgd` in a form that the native engine can run.

    For the gradient g, the weights w and the learning rate η, a step is

    $$m \leftarrow \text{momentum} \cdot m + g \qquad w \leftarrow w - η m$$

    Args:
        learning_rate: a number, or an optax schedule.
        momentum: from 0 to below 1.

    Returns:
        An optax optimiser, for `Recipe(optimizer=...)` or any other use. With a traced setting, as under
        `jax.vmap`, it is optax's own, and trains on JAX.
    """
    if is_traced(learning_rate, momentum):
        return optax.sgd(learning_rate, momentum if is_traced(momentum) else momentum or None)
    return _make(OptimiserSettings(_checked("learning_rate", learning_rate), _checked("momentum", momentum, 1)))


def adamw(
    learning_rate: optax.ScalarOrSchedule,
    b1: float = 0.9,
    b2: float = 0.999,
    eps: float = 1e-8,
    *,
    weight_decay: float = 1e-4,
) -> optax.GradientTransformation:
    r"""Make `optax.adamw`, with its defaults, in a form that the native engine can run. Without decay it is Adam.

    $$w \leftarrow w - η \left(\frac{\hat m}{\sqrt{\hat v} + \text{eps}} + \text{weight decay} \cdot w\right)$$

    Here η is the learning rate, and m̂ and v̂ are the running means of the gradient and of its square, corrected
    for starting at 0 (Loshchilov & Hutter 2019).

    Args:
        learning_rate: a number, or an optax schedule.
        b1: the decay of the gradient's mean.
        b2: the decay of its square's mean.
        eps: keeps the division finite; above 0. Below 1e-19, where float32 loses a gradient's square, it is that.
        weight_decay: applies to biases too.

    Returns:
        An optax optimiser, for `Recipe(optimizer=...)` or any other use. With a traced setting, as under
        `jax.vmap`, it is optax's own, and trains on JAX.
    """
    if is_traced(learning_rate, b1, b2, eps, weight_decay):
        return optax.adamw(learning_rate, b1, b2, jnp.maximum(eps, LEAST_EPS), weight_decay=weight_decay)
    if not _checked("eps", eps):
        raise ValueError("eps must be above 0")
    rate = _checked("learning_rate", learning_rate)
    decays = (_checked("b1", b1, 1), _checked("b2", b2, 1))
    return _make(OptimiserSettings(rate, *decays, max(float(eps), LEAST_EPS), _checked("weight_decay", weight_decay)))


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
    """What the optimiser would add to the weights, and its next state."""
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
    """The weights after one update, which `step_scale` multiplies, and the optimiser's next state."""
    updates, state = updates_for(optimizer, params, state, gradients)
    if step_scale is not None:
        updates = jax.tree.map(lambda update: step_scale * update, updates)
    return optax.apply_updates(params, updates), state


def schedule_at(schedule: Callable[[Any], Any], step: Any) -> Any:
    """A schedule's value. Those of optax mix the count with floats, which strict promotion would refuse."""
    with jax.numpy_dtype_promotion("standard"):
        return schedule(step)


def is_schedule_free(state: OptimizerState) -> bool:
    """Whether the optimiser's weights for evaluation differ from those that it trains."""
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
