"""Losses and error rates over a set of rows, for every run of a block."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from ncjax.theory.arrays import each_member
from ncjax.theory.losses import Loss
from ncjax.training.engines import Engine
from ncjax.training.inputs import Rows
from ncjax.training.model import Ensemble, shaped

Terms = dict[str, Array]


def history_terms(loss: Loss) -> tuple[str, ...]:
    return ("ensemble_error", "member_error") + (("ambiguity",) if loss.divergence else ())


def _at_each_row(name: str, loss: Loss, f: Array, y: Array) -> Array:
    combined = f.mean(0)
    if name == "ensemble_error":
        return loss.value(combined, y)
    if name == "member_error":
        return each_member(loss.value, f, y).mean(0)
    if name == "ambiguity":
        assert loss.divergence is not None
        return jax.vmap(loss.divergence, (None, 0))(combined, f).mean(0)
    if loss.labels:
        return combined.argmax(-1) != y
    return (combined > 0.5) != y if y.size == len(y) else combined.argmax(-1) != y.argmax(-1)


def weighted_sums(names: tuple[str, ...], ensemble: Ensemble, outputs: Array, y: Array, weight: Array) -> Terms:
    """Each term summed over the rows, and averaged over a row's outputs."""
    f = shaped(ensemble, outputs)
    y = y if ensemble.loss.labels else y.astype(f.dtype)
    weight = weight.reshape(len(y), -1).mean(1)

    def total(name: str) -> Array:
        values = _at_each_row(name, ensemble.loss, f, y).astype(f.dtype).reshape(len(y), -1).mean(1)
        return jnp.where(weight > 0, weight * values, 0).sum().astype(f.dtype)

    return {name: total(name) for name in names}


def measure(engine: Engine, names: tuple[str, ...], state: Any, rows: Rows) -> Terms:
    """The weighted mean of each named term over `rows`, a batch at a time."""
    n_batches = -(-len(rows.x) // engine.measure_rows)
    size = -(-len(rows.x) // n_batches)

    def in_batches(array: Array) -> Array:
        padding = [(0, n_batches * size - len(array))] + [(0, 0)] * (array.ndim - 1)
        return jnp.pad(array, padding).reshape(n_batches, size, *array.shape[1:])

    x, y, weight = map(in_batches, (rows.x, rows.y, rows.weight))

    def sums(i: Any) -> Terms:
        outputs = engine.forward(state, x[i], False)[0]
        return engine.each_run(lambda outputs: weighted_sums(names, state, outputs, y[i], weight[i]))(outputs)

    if n_batches == 1:
        totals = sums(0)
    else:
        zeros = {name: jnp.zeros(like.shape, like.dtype) for name, like in jax.eval_shape(sums, 0).items()}
        totals = engine.loop(n_batches, lambda i, totals: jax.tree.map(jnp.add, totals, sums(i)), zeros)
    total_weight = rows.weight.reshape(len(rows.x), -1).mean(1).sum()
    return {name: (total / total_weight).astype(total.dtype) for name, total in totals.items()}
