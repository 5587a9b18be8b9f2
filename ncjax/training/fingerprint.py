"""What makes two calls the same work. Functions are known by what they do, which outlasts their identity."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ncjax import storage
from ncjax.members.mlp import MLP
from ncjax.theory.losses import loss_name, output_gradient, resolve_loss
from ncjax.theory.rules import rule_gradient
from ncjax.training.inputs import Rows
from ncjax.training.optimizers import init_optimizer, member_updates
from ncjax.training.recipe import Recipe

Fingerprint = dict[str, Any]


def digest(*arrays: Any) -> str:
    return storage.digest({str(i): np.asarray(leaf) for i, leaf in enumerate(jax.tree.leaves(arrays))})


def _pattern(like: Any, phase: Any = 0) -> Array:
    return jnp.sin(1 + phase + jnp.arange(like.size)).reshape(like.shape).astype(like.dtype)


def summarise(tree: Any) -> Array:
    """A number that moves with any entry, and has no cancellation for rounding to upset."""
    return jnp.stack([(jnp.abs(leaf) * (2 + _pattern(leaf))).sum() for leaf in jax.tree.leaves(tree)]).sum()


@jax.jit
def _probe(recipe: Recipe, x: Array) -> dict[str, Array]:
    loss, key = resolve_loss(recipe.loss), jax.random.key(0)
    assert recipe.n_outputs is not None
    params, state = recipe.member.init(key, x, recipe.n_outputs)
    params = jax.tree.map(lambda leaf: leaf + _pattern(leaf) / 10, params)  # a layer of zeros would hide the rest
    outputs, next_state = recipe.member.apply(params, state, x, key=key, train=True)

    def patterned(phase: Any, power: Array) -> Any:
        return jax.tree.map(lambda leaf: (_pattern(leaf, phase) * 100.0**power).astype(leaf.dtype), params)

    def update(state: Any, i: Array) -> tuple[Any, Array]:
        """Small and large gradients and weights, at step counts up to 10⁸: clipping, decay and schedules show."""
        count = jnp.maximum(i, 10 ** (i / 16)).astype(jnp.int32) * (i > 0)
        state = jax.tree.map(lambda leaf: jnp.full_like(leaf, count) if leaf.dtype == jnp.int32 else leaf, state)
        updates, state = member_updates(recipe, patterned(0, i % 3 - 1), state, patterned(i, i % 4 - 2))
        return state, summarise(updates)

    f = 3 * _pattern(jnp.zeros((recipe.n_members, 5, recipe.n_outputs)))

    n_outputs = recipe.n_outputs

    def at_scale(scale: Array) -> tuple[Array, Array]:
        """A loss such as Huber's changes its form with the size of the residual."""
        d = jnp.arange(5) % n_outputs if loss.labels else scale * jnp.abs(f[0, ::-1])
        of_loss = summarise((loss.value(scale * f[0], d), output_gradient(loss, scale * f[0], d)))
        return of_loss, summarise(rule_gradient(recipe.rule, loss)(scale * f, d, jnp.array(0.3)))

    of_loss, of_rule = jax.lax.map(at_scale, 10.0 ** jnp.arange(-1, 7))
    return {
        "member": jnp.stack([summarise(outputs), summarise((outputs, next_state)), summarise(params)]),
        "optimizer": jax.lax.scan(update, init_optimizer(recipe, params), jnp.arange(129))[1],
        "loss": of_loss,
        "rule": of_rule,
    }


def recipe_fingerprint(recipe: Recipe, rows: Rows) -> Fingerprint:
    probed = {name: values.tolist() for name, values in _probe(recipe, rows.x[:8]).items()}
    member = recipe.member
    return {
        "n_members": int(recipe.n_members),
        "n_outputs": recipe.n_outputs,
        "member": str(dataclasses.astuple(member)) if isinstance(member, MLP) else probed["member"],
        "loss": loss_name(resolve_loss(recipe.loss)) or probed["loss"],
        "rule": recipe.rule if isinstance(recipe.rule, str) else probed["rule"],
        "optimizer": probed["optimizer"],
        "batch_size": recipe.batch_size and int(recipe.batch_size),
        "patience": recipe.patience and int(recipe.patience),
        "shuffle": bool(recipe.shuffle),
    }


def differences(stored: Fingerprint, given: Fingerprint) -> list[str]:
    """The names that differ. Lists are probes, and agree if they do to rounding."""

    def same(a: Any, b: Any) -> bool:
        if isinstance(a, list) and isinstance(b, list):
            return len(a) == len(b) and np.allclose(a, b, rtol=1e-4, atol=1e-8, equal_nan=True)
        return a == b

    return [name for name, value in given.items() if not same(stored.get(name), value)]
