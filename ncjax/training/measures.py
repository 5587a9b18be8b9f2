"""Losses, error rates and users' own metrics over a set of rows, for every run of a block."""

from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from ncjax.runtime.sizes import ceil_div, even_part
from ncjax.runtime.varying import varying_with
from ncjax.theory.arrays import each_member
from ncjax.theory.combiners import combined
from ncjax.theory.losses import Loss, resolve_combiner
from ncjax.theory.losses.base import disagreements, has_ambiguity
from ncjax.theory.targets import in_type_of
from ncjax.training.ensemble import Ensemble, State, shaped
from ncjax.training.features import row_values, rows_to_score
from ncjax.training.layout import Layout
from ncjax.training.rows import Rows

Metric = Callable[[Array, Array], Array]  # from the members' outputs and the targets to a value at each row
Metrics = tuple[tuple[str, Metric], ...]

PREFIX = "metrics."  # sets their names apart from those of our own terms
TAKEN = (
    *("strength", "step_scale", "fold", "trial", "runs", "diverged", "colluded", "best_epoch"),
    *("test_loss", "member_loss", "ambiguity", "error_rate", "loss"),
)

Terms = dict[str, Any]  # an array under the name of each loss, or other measure
PLAIN_ADDITIONS = 512  # a float32 sum of so few terms is good to four digits


def check_metrics(metrics: Any, also_taken: tuple[str, ...] = ()) -> Metrics:
    """A user's metrics as pairs of a name and a function, which can be hashed."""
    if metrics is None:
        return ()
    if not isinstance(metrics, Mapping) or not all(isinstance(n, str) and callable(f) for n, f in metrics.items()):
        raise TypeError(f"metrics must map names to functions of (f, y); got {metrics!r}")
    taken = [name for name in metrics if name in TAKEN + also_taken or name.startswith("validation_")]
    if taken:
        raise ValueError(f"a metric cannot be called {taken[0]!r}, which the results already use")
    return tuple(sorted(metrics.items()))


def metric_terms(metrics: Metrics) -> tuple[str, ...]:
    """The names under which the metrics stand among our own terms."""
    return tuple(PREFIX + name for name, _ in metrics)


def metric_values(name: str, metric: Metric, f: Array, y: Array) -> Array:
    """A user's metric at each row."""
    try:
        values = jax.numpy.asarray(metric(f, y))
    except (jax.errors.TracerArrayConversionError, jax.errors.ConcretizationTypeError):
        raise TypeError(f"metric {name!r} is compiled with the training loop, so write it with jax.numpy") from None
    if values.shape[:1] != y.shape[:1]:
        raise ValueError(
            f"metric {name!r} must map the members' outputs {f.shape} and the targets {y.shape} to a value at each "
            f"row, of which we take the mean; it gave shape {values.shape}"
        )
    return values


def gather_metrics(terms: dict[str, Any]) -> dict[str, Any]:
    """`terms` with the users' own under one entry, "metrics", if there are any."""
    users = {name.replace(PREFIX, "", 1): value for name, value in terms.items() if PREFIX in name}
    ours = {name: value for name, value in terms.items() if PREFIX not in name}
    return ours | {"metrics": users} if users else ours


def add_to_sum(pair: Array, value: Array) -> Array:
    """A sum plus `value`, by Kahan's method. A sum is a pair: its total so far, and what rounding left out of that."""
    value = value + pair[1]
    total = pair[0] + value
    return jnp.stack([total, jnp.where(jnp.isfinite(total), value - (total - pair[0]), 0)])


def term_names(loss: Loss, metrics: Metrics) -> tuple[str, ...]:
    """The terms that a history keeps: the loss's decomposition, and the user's metrics."""
    ambiguity = ("ambiguity",) if has_ambiguity(loss) else ()
    return ("ensemble_error", "member_error", *ambiguity, *metric_terms(metrics))


def _at_each_row(name: str, ensemble: Ensemble, f: Array, y: Array, metrics: Metrics) -> Array:
    if name.startswith(PREFIX):
        metric_name = name.removeprefix(PREFIX)
        return metric_values(metric_name, dict(metrics)[metric_name], f, y)
    loss = ensemble.loss
    output = combined(resolve_combiner(ensemble.combiner, loss), f)
    if name == "ensemble_error":
        return loss.value(output, y)
    if name == "member_error":
        return each_member(loss.value, f, y).mean(0)
    if name == "ambiguity":
        return disagreements(loss, output, f, y).mean(0)
    classes = loss.classes(y)
    return loss.decide(output).ravel().astype(classes.dtype) != classes


def weighted_sums(
    names: tuple[str, ...], ensemble: Ensemble, outputs: Array, y: Array, weight: Array, metrics: Metrics
) -> Terms:
    """Each term summed over the rows, and averaged over a row's outputs."""
    f = shaped(ensemble, outputs)
    weight = weight.reshape(len(y), -1).mean(1)
    y = in_type_of(f, jnp.asarray(y), ensemble.loss)

    def total(name: str) -> Array:
        values = _at_each_row(name, ensemble, f, y, metrics)
        if values.shape[:1] != y.shape[:1]:
            raise ValueError(f"a Loss must give a value for each of {len(y)} rows, not their mean; got {values.shape}")
        values = values.astype(f.dtype).reshape(len(y), -1).mean(1)
        return jnp.where(weight > 0, weight * values, 0).sum().astype(f.dtype)

    return {name: total(name) for name in names}


def measure(layout: Layout, names: tuple[str, ...], state: State, rows: Rows, metrics: Metrics = ()) -> Terms:
    """The weighted mean of each named term over `rows`, a batch at a time."""
    size = even_part(rows.capacity, rows_to_score(row_values(rows.x), layout.measure_rows))
    n_batches = ceil_div(rows.capacity, size)

    def in_batches(array: Array) -> Array:
        padding = [(0, n_batches * size - len(array))] + [(0, 0)] * (array.ndim - 1)
        return jnp.pad(array, padding).reshape(n_batches, size, *array.shape[1:])

    x, y, weight = jax.tree.map(in_batches, (rows.x, rows.y, rows.weight))

    def sums(i: Any) -> Terms:
        outputs = layout.forward(state, jax.tree.map(lambda array: array[i], x), train=False)[0]
        return layout.each_run(lambda outputs: weighted_sums(names, state, outputs, y[i], weight[i], metrics))(outputs)

    def summed(add: Callable[[Array, Array], Array], parts: tuple[int, ...]) -> Terms:
        zeros = {name: jnp.zeros(parts + like.shape, like.dtype) for name, like in jax.eval_shape(sums, 0).items()}
        zeros = varying_with(zeros, state, rows)
        return layout.loop(n_batches, lambda i, totals: jax.tree.map(add, totals, sums(i)), zeros)

    if n_batches > PLAIN_ADDITIONS:
        totals = {name: pair.sum(0) for name, pair in summed(add_to_sum, (2,)).items()}
    else:
        totals = sums(0) if n_batches == 1 else summed(jnp.add, ())
    total_weight = rows.weight.reshape(rows.capacity, -1).mean(1).sum()
    return {name: (total / total_weight).astype(total.dtype) for name, total in totals.items()}
