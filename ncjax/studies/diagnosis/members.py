"""Each member's loss, how their errors are correlated, and what the ensemble would lose without each."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array

from ncjax.runtime.machine import full_precision, in_float64
from ncjax.theory.arrays import each_member
from ncjax.theory.combiners import MEAN, Combiner, align, combined, takes_weights
from ncjax.theory.losses import Loss
from ncjax.theory.predictions import takes_labels

MOST_CORRELATED = 1000  # members, as the matrix grows with their square
MOST_RECOMBINED = 32  # members of a median, a vote or the like, which must be combined afresh without each one


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Tally:
    """The sums over points by which members are compared. All but the counts have an entry for each member."""

    n_points: Any
    loss: Any
    weight: Any
    cost_of_dropping: Any
    n_errors: Any
    errors: Any
    error_products: Any

    def __add__(self, other: "Tally") -> "Tally":
        return jax.tree.map(np.add, self, other)

    def correlations(self) -> pd.DataFrame | None:
        """The correlations of the members' errors. A member whose error is the same at every point gets NaN."""
        if self.error_products is None:
            return None
        mean = self.errors / self.n_errors
        products = self.error_products / self.n_errors
        covariance = products - np.outer(mean, mean)
        variance = covariance.diagonal()
        spread = np.sqrt(np.where(variance > 1e-12 * products.diagonal(), variance, np.nan))
        return pd.DataFrame(np.clip(covariance / np.outer(spread, spread), -1, 1))

    def members(self) -> pd.DataFrame:
        """The table of `Diagnosis.members`."""
        sums = {"weight": self.weight, "loss": self.loss, "cost_of_dropping": self.cost_of_dropping}
        table = pd.DataFrame(sums) / float(self.n_points)
        table["correlation"] = np.nan
        correlations = self.correlations()
        if correlations is not None:
            table["correlation"] = correlations.mask(np.eye(len(table), dtype=bool)).mean()
        return table


def _errors(loss: Loss, f: Array, d: Array) -> Array:
    """One member's prediction less the truth; or its loss, where the two cannot be subtracted."""
    predicted = loss.inverse_link(f)
    if loss.labels and d.ndim < f.ndim:
        d = jax.nn.one_hot(d, f.shape[-1])
    return predicted - d if predicted.shape == d.shape and not takes_labels(loss) else loss.value(f, d)


def _losses_without_each(loss: Loss, combiner: Combiner, f: Array, d: Array, weights: Array) -> Array:
    """The ensemble's total loss with each member left out in turn, and the others' weights scaled up."""
    n_members = len(f)
    if combiner == MEAN:
        whole = combined(MEAN, f, weights)[None]
        share = align(weights, f)
        without = jnp.where(jnp.isinf(whole), whole, (whole - share * f) / (1 - share))
        return each_member(loss.value, without, d).reshape(n_members, -1).sum(1)
    if n_members > MOST_RECOMBINED:
        return jnp.full(n_members, jnp.nan)

    def loss_without(member: Array) -> Array:
        others = jnp.delete(jnp.arange(n_members), member, assume_unique_indices=True)
        shares = weights[others] / weights[others].sum(0, keepdims=True) if takes_weights(combiner) else None
        return loss.value(combined(combiner, f[others], shares), d).sum()

    return jax.lax.map(loss_without, jnp.arange(n_members))


@jax.jit
@full_precision()
def _tally(loss: Loss, combiner: Combiner, f: Array, d: Array, weights: Array | None) -> Tally:
    n_members = len(f)
    ensemble_loss = loss.value(combined(combiner, f, weights), d)
    weights = jnp.full(n_members, 1 / n_members) if weights is None else weights
    errors = each_member(lambda member, d: _errors(loss, member, d), f, d).reshape(n_members, -1)
    return Tally(
        n_points=ensemble_loss.size,
        loss=each_member(loss.value, f, d).reshape(n_members, -1).sum(1),
        weight=weights.reshape(n_members, -1).mean(1) * ensemble_loss.size,
        cost_of_dropping=_losses_without_each(loss, combiner, f, d, weights) - ensemble_loss.sum(),
        n_errors=errors.shape[1],
        errors=errors.sum(1),
        error_products=errors @ errors.T if n_members <= MOST_CORRELATED else None,
    )


def tally_members(trials: np.ndarray, d: np.ndarray, loss: Loss, combiner: Combiner, weights: Any) -> Tally | None:
    """The tally of outputs `(trials, members, ...)`. None for a lone member, which has nothing to be compared with."""
    if trials.shape[1] == 1:
        return None
    if not takes_labels(loss):
        trials = np.asarray(trials, float)
        d = d if loss.labels else np.asarray(d, float)
    with in_float64():
        weights = None if weights is None else np.asarray(weights, float)
        tallies = (jax.device_get(_tally(loss, combiner, f, d, weights)) for f in trials)
        return sum(tallies, next(tallies))


class Choices(NamedTuple):
    """The label that each member chooses, `(members, points)`, and the true ones. Each trial adds its own points."""

    chosen: np.ndarray
    labels: np.ndarray


def choices_of(trials: np.ndarray, d: np.ndarray, loss: Loss) -> Choices | None:
    """The members' labels, from outputs `(trials, members, ...)`. None for one member, or targets of no class."""
    if not d.ndim and not takes_labels(loss):
        return None
    labels = d if takes_labels(loss) else loss.classes(d)
    if labels is None or trials.shape[1] == 1:
        return None
    chosen = trials.swapaxes(0, 1)
    if not takes_labels(loss):
        chosen = np.array([[loss.decide(f) for f in member] for member in chosen])
    chosen = np.reshape(chosen, (len(chosen), -1))
    smallest = np.result_type(*(np.min_scalar_type(int(end)) for end in (chosen.min(), chosen.max())))
    return Choices(chosen.astype(smallest), np.tile(np.ravel(labels), len(trials)))
