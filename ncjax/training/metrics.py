"""Users' own measures of an ensemble."""

from collections.abc import Callable, Mapping
from typing import Any

import jax
from jax import Array

Metric = Callable[[Array, Array], Array]  # from the members' outputs and the targets to a value at each row
Metrics = tuple[tuple[str, Metric], ...]

PREFIX = "metrics."  # sets their names apart from those of our own terms
TAKEN = (
    *("strength", "step_scale", "fold", "trial", "runs", "diverged", "colluded", "best_epoch"),
    *("test_loss", "member_loss", "ambiguity", "error_rate", "loss"),
)


def check_metrics(metrics: Any) -> Metrics:
    if metrics is None:
        return ()
    if not isinstance(metrics, Mapping) or not all(isinstance(n, str) and callable(f) for n, f in metrics.items()):
        raise TypeError(f"metrics must map names to functions of (f, y); got {metrics!r}")
    if taken := [name for name in metrics if name in TAKEN or name.startswith("validation_")]:
        raise ValueError(f"a metric cannot be called {taken[0]!r}, which the results already use")
    return tuple(sorted(metrics.items()))


def metric_terms(metrics: Metrics) -> tuple[str, ...]:
    return tuple(PREFIX + name for name, _ in metrics)


def evaluate(name: str, metric: Metric, f: Array, y: Array) -> Array:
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
    own = {name.replace(PREFIX, "", 1): value for name, value in terms.items() if PREFIX in name}
    return {name: value for name, value in terms.items() if PREFIX not in name} | ({"metrics": own} if own else {})
