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
from ncjax.training.optimizers import init_optimizer, optimise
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
    outputs, next_state = recipe.member.apply(params, state, x, key=key, train=True)
    params = jax.tree.map(lambda leaf: _pattern(leaf) / 1000, params)

    def update(state: Any, i: Array) -> tuple[Any, Array]:
        """Small and large gradients, at step counts from 0 to 10⁸, so that clipping and schedules show."""
        count = jnp.maximum(i, 10 ** (i / 16)).astype(jnp.int32) * (i > 0)
        state = jax.tree.map(lambda leaf: jnp.full_like(leaf, count) if leaf.dtype == jnp.int32 else leaf, state)
        gradients = jax.tree.map(lambda leaf: (_pattern(leaf, i) * 100.0 ** (i % 4 - 2)).astype(leaf.dtype), params)
        moved, state = optimise(recipe, params, state, gradients, None)
        return state, summarise(jax.tree.map(jnp.subtract, moved, params))

    f = 3 * _pattern(jnp.zeros((recipe.n_members, 5, recipe.n_outputs)))
    d = jnp.arange(5) % recipe.n_outputs if loss.labels else jnp.abs(f[0, ::-1])
    return {
        "member": jnp.stack([summarise(outputs), summarise((outputs, next_state))]),
        "optimizer": jax.lax.scan(update, init_optimizer(recipe, params), jnp.arange(129))[1],
        "loss": jnp.stack([summarise(loss.value(f[0], d)), summarise(output_gradient(loss, f[0], d))]),
        "rule": summarise(rule_gradient(recipe.rule, loss)(f, d, jnp.array(0.3)))[None],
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
