"""What makes two calls the same work. Functions are known by what they do, which outlasts their identity."""

import dataclasses
import functools
from numbers import Real
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ncjax.networks.catalogue import settings_text
from ncjax.networks.independent import Independent
from ncjax.networks.protocol import Inputs, Params, apply_network, init_network, is_frozen, separated, widened
from ncjax.runtime.processes import from_every_process
from ncjax.storage.checkpoint import Fingerprint, differences
from ncjax.theory.combiners import combined
from ncjax.theory.losses import differentiable, loss_name, resolve_loss
from ncjax.theory.losses.base import output_gradient
from ncjax.theory.named_rules import rule_gradient
from ncjax.training.ensemble import network_of
from ncjax.training.measures import Metrics, metric_values
from ncjax.training.optimizers import Optimizers, init_optimizer, is_list, updates_for
from ncjax.training.recipe import Recipe
from ncjax.training.rows import Rows, take_rows
from ncjax.training.step import augmented

STEP_COUNTS = 129


def _pattern(like: Any, phase: Any = 0) -> Array:
    """Fixed, irregular values from −1 to 1, in an array like `like`."""
    return jnp.sin(1 + phase + jnp.arange(like.size)).reshape(like.shape).astype(like.dtype)


def summarise(tree: Any) -> Array:
    """One number for a pytree, which moves with any entry and has no cancellation for rounding to upset."""
    return jnp.stack([(jnp.abs(leaf) * (2 + _pattern(leaf))).sum() for leaf in jax.tree.leaves(tree)]).sum()


def _nudged(params: Params) -> Params:
    """The weights moved a little, since a layer of zeros would hide the others from a probe."""
    return jax.tree.map(lambda leaf: leaf + _pattern(leaf) / 10, params)


def _probe_network(recipe: Recipe, x: Inputs, n_outputs: int) -> tuple[Params, Array]:
    """New weights for the network, and a summary of what it does with them."""
    key = jax.random.key(0)
    network = network_of(recipe)
    if isinstance(network, Independent):  # one member stands for all
        params, state = network.member.init(key, x, n_outputs)
        params = _nudged(params)
        outputs, state = network.member.apply(params, state, x, key=key, train=True)
    else:
        variables = init_network(network, key, x, recipe.n_members, n_outputs)
        params = _nudged((variables.params, variables.shared_params))
        variables = dataclasses.replace(variables, params=params[0], shared_params=params[1])
        outputs, state = apply_network(network, variables, x, key, train=True)
    return params, jnp.stack([summarise(outputs), summarise((outputs, state)), summarise(params)])


def _step_count(i: Array) -> Array:
    """The `i`th count of steps at which a schedule is probed: each at first, then ever further apart, up to 10⁸."""
    return jnp.maximum(i, 10 ** (i / 16)).astype(jnp.int32) * (i > 0)


def _probe_optimizer(optimizer: Optimizers, params: Params) -> Array:
    """A summary of the optimiser's update at each of many counts of steps."""

    def patterned(phase: Any, power: Array) -> Params:
        return jax.tree.map(lambda leaf: (_pattern(leaf, phase) * 100.0**power).astype(leaf.dtype), params)

    def update(state: Any, i: Array) -> tuple[Any, Array]:
        """One update. Its gradients and weights are small or large by turns, so that clipping and decay show."""
        count = _step_count(i)
        state = jax.tree.map(lambda leaf: jnp.full_like(leaf, count) if leaf.dtype == jnp.int32 else leaf, state)
        updates, state = updates_for(optimizer, patterned(0, i % 3 - 1), state, patterned(i, i % 4 - 2))
        return state, summarise(updates)

    return jax.lax.scan(update, init_optimizer(optimizer, params), jnp.arange(STEP_COUNTS))[1]


def _probe_optimizers(recipe: Recipe, params: Params) -> Array:
    """The same for the recipe's one optimiser, or for each of its list on the weights of that member."""
    if not is_list(recipe.optimizer):
        return _probe_optimizer(recipe.optimizer, params)
    is_one_member = isinstance(network_of(recipe), Independent)
    parts = [params] * recipe.n_members if is_one_member else separated(params[0], recipe.n_members)
    return jnp.concatenate(list(map(_probe_optimizer, recipe.optimizer, parts)))


def _probe_objective(recipe: Recipe, y: Array, n_outputs: int) -> dict[str, Array]:
    """Summaries of what the loss, the rule and the combiner give on fixed outputs."""
    loss, combiner = differentiable(recipe.loss, recipe.combiner)
    like = jnp.zeros((5, *(y.shape[1:] or (1,))))
    has_labels = jnp.issubdtype(y.dtype, jnp.integer)
    shape = (5, n_outputs) if has_labels else loss.output_shape(like, n_outputs)
    f = 3 * _pattern(jnp.zeros((recipe.n_members, *shape)))

    def at_scale(scale: Array) -> dict[str, Array]:
        """The summaries for outputs of one size, since a loss such as Huber's changes its form with that."""
        d = jnp.arange(5) % n_outputs if has_labels else scale * jnp.abs(3 * _pattern(like)[::-1])
        return {
            "loss": summarise((loss.value(scale * f[0], d), output_gradient(loss, scale * f[0], d))),
            "rule": summarise(rule_gradient(recipe.rule, loss, combiner)(scale * f, d, jnp.array(0.3))),
            "combiner": summarise(combined(combiner, scale * f)),
        }

    return jax.lax.map(at_scale, 10.0 ** jnp.arange(-1, 7))


def _probe_options(recipe: Recipe, rows: Rows, metrics: Metrics) -> dict[str, Array]:
    """Summaries of the strength's schedule, `augment` and the metrics, for those that there are."""
    found = {}
    counts = _step_count(jnp.arange(STEP_COUNTS))
    schedule = recipe.strength_schedule
    if schedule is not None:
        found["strength_schedule"] = jax.vmap(lambda count: jnp.asarray(schedule(count), float))(counts)
    if recipe.augment is not None:
        key = np.zeros(2, np.uint32)
        found["augment"] = jax.lax.map(lambda i: summarise(_floats(augmented(recipe, rows.x, key, i))), jnp.arange(16))
    if metrics:
        shape = resolve_loss(recipe.loss).output_shape(rows.y, recipe.n_outputs or 0)

        def measured(scale: Array) -> Array:
            f = scale * _pattern(jnp.zeros((recipe.n_members, *shape)), scale)
            return jnp.stack([summarise(_floats(metric_values(*metric, f, rows.y))) for metric in metrics])

        found["metrics"] = jax.lax.map(measured, 1.5 ** jnp.arange(-8, 8)).ravel()
    return found


def _floats(tree: Any) -> Any:
    return jax.tree.map(lambda leaf: leaf.astype(float), tree)


@functools.partial(jax.jit, static_argnums=2)
def _probe(recipe: Recipe, rows: Rows, metrics: Metrics) -> dict[str, Array]:
    assert recipe.n_outputs is not None
    params, of_network = _probe_network(recipe, widened(network_of(recipe), rows.x), recipe.n_outputs)
    found = _probe_objective(recipe, rows.y, recipe.n_outputs) | _probe_options(recipe, rows, metrics)
    return found | {"member": of_network, "optimizer": _probe_optimizers(recipe, params)}


def _plain(value: Any) -> Any:
    """A number of NumPy's as Python's, which JSON can hold."""
    return value.item() if isinstance(value, np.generic) else value


def recipe_fingerprint(recipe: Recipe, rows: Rows, metrics: Metrics = ()) -> Fingerprint:
    """Each field of a recipe by name, as its value or, for code, as what it computes on fixed inputs.

    The epochs are left out, as a fit may resume with more.
    """
    with jax.debug_nans(False), jax.debug_infs(False):  # a probe may overflow
        probed = {name: found.tolist() for name, found in _probe(recipe, take_rows(rows, slice(8)), metrics).items()}
    fingerprint = {}
    for name in (setting.name for setting in dataclasses.fields(recipe) if setting.name not in ("epochs", "network")):
        value = _plain(getattr(recipe, name))
        if isinstance(value, Real | str | None):
            fingerprint[name] = value
        elif name in probed:
            fingerprint[name] = probed[name]
        else:
            fingerprint[name] = repr(value)
    # These can be given in several ways that mean the same.
    return fingerprint | {
        "member": settings_text(recipe.network or recipe.member) or probed["member"],
        "frozen": is_frozen(network_of(recipe)) or None,
        "loss": loss_name(resolve_loss(recipe.loss)) or probed["loss"],
        "keep_best": recipe.patience is not None if recipe.keep_best is None else bool(recipe.keep_best),
        "shuffle": bool(recipe.shuffle),
        "divergence_factor": float(recipe.divergence_factor or np.inf),
        "metrics": probed.get("metrics"),
        "names of metrics": ", ".join(name for name, _ in metrics) or None,
    }


def require_the_same_call(fingerprint: Fingerprint) -> None:
    """Refuse a call that differs between processes, which would mix results from different data, folds or models."""
    first, *others = from_every_process(fingerprint)
    for index, other in enumerate(others, 1):
        names = differences(first, other)
        if names:
            raise ValueError(
                f"every process must make the same call, but process {index} differs from process 0 in "
                f"{', '.join(names)}. Give all the same data and settings, and fix every key and random_state"
            )
