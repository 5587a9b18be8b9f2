"""How several settings' ensembles are combined, and how good that is. Pure functions of their out-of-fold outputs."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import linalg, optimize

from ncjax.estimators.kinds import KINDS, Setting
from ncjax.estimators.objectives import CONVEX
from ncjax.estimators.targets import Targets
from ncjax.runtime.sizes import ceil_div
from ncjax.theory.losses.base import disagreements

LEAST_SHARE = 0.03  # a setting with less is not worth its time in prediction
SAMPLE_ROWS, SAMPLE_CELLS = 2000, 100_000  # so many rows, or rows × outputs, are plenty for choosing a few numbers
BALANCING_ROUNDS = 4


class OutOfFold(NamedTuple):
    """What the settings' ensembles made of rows that they did not train on. Each row is here once."""

    outputs: np.ndarray  # (settings, rows, outputs), as the networks give them
    targets: Targets
    weight: np.ndarray
    part: np.ndarray  # each row's number among a few parts, which keep a fold's rows together
    sample: np.ndarray  # the rows at which the members' own outputs are kept: all, unless those are too many
    members: np.ndarray  # (settings, sample, members, outputs)

    def of(self, settings: np.ndarray) -> "OutOfFold":
        return self._replace(outputs=self.outputs[settings], members=self.members[settings])


class Blend(NamedTuple):
    """The blend's output is its `offset`, plus each setting's output times its coefficient."""

    coefficients: np.ndarray
    offset: np.ndarray
    held: OutOfFold  # as one setting, with each part's coefficients and offset from the other parts


def _rows_together(outputs: np.ndarray) -> np.ndarray:
    """The same `(..., rows, outputs)` with the rows adjacent in memory, as NumPy sums slowly over a short last axis."""
    return np.ascontiguousarray(outputs.swapaxes(-1, -2)).swapaxes(-1, -2)


def _totals(held: OutOfFold) -> tuple[np.ndarray, np.ndarray]:
    """The rows' weights at a mean of 1, and the weighted count of each class or sum of each target."""
    weight, targets = held.weight / held.weight[held.weight > 0].mean(), held.targets.scaled()
    return weight, np.bincount(targets, weight, held.targets.n_outputs) if targets.ndim == 1 else weight @ targets


def _balancing_offsets(held: OutOfFold) -> np.ndarray:
    """What to add to each setting's logits or log-rates, so that it predicts each class's share or target's total."""
    offsets, objective = np.zeros((len(held.outputs), held.targets.n_outputs)), held.targets.objective
    if objective.has_link:
        weight, totals = _totals(held)
        totals = np.where(totals > 0, totals, 0.5)  # an absent class keeps half a row
        for _ in range(BALANCING_ROUNDS):
            for offset, outputs in zip(offsets, held.outputs, strict=True):
                predicted = weight @ objective.loss.inverse_link(outputs + offset.astype(outputs.dtype))
                offset += np.log((totals + 0.5) / (predicted + 0.5))
    return offsets


def _no_signal(held: OutOfFold) -> np.ndarray:
    """The output of a model that knows nothing of a row. A sum of coefficients below 1 shrinks toward it."""
    weight, totals = _totals(held)
    return np.log((totals + 0.5) / weight.sum()) if held.targets.objective.has_link else np.zeros_like(totals)


def _weighted_sum(coefficients: np.ndarray, outputs: np.ndarray) -> np.ndarray:
    return np.einsum("s,s...->...", coefficients.astype(outputs.dtype), outputs)


def _combined(coefficients: np.ndarray, outputs: np.ndarray, centre: np.ndarray) -> np.ndarray:
    rest = np.asarray((1 - coefficients.sum()) * centre, outputs.dtype)
    return _weighted_sum(coefficients, outputs) + rest


def choose(held: OutOfFold, centre: np.ndarray) -> np.ndarray:
    """The settings' coefficients with the least loss: none negative, and their sum within the objective's `total`."""
    (n_settings, n_rows, n_outputs), objective = held.outputs.shape, held.targets.objective
    equal, total = np.full(n_settings, 1 / n_settings), objective.total
    if n_settings == 1 and total == CONVEX:
        return equal
    rows = np.flatnonzero(held.weight)[:: ceil_div(n_rows, max(SAMPLE_ROWS, SAMPLE_CELLS // n_outputs))]
    outputs, targets = _rows_together(held.outputs[:, rows].astype(float)), held.targets.at(rows).scaled()
    share = held.weight[rows] / held.weight[rows].sum()
    if targets.ndim > 1 and n_outputs > 1:  # each target counts alike, however well it is predicted
        centre = np.broadcast_to(centre, targets.shape).reshape(-1, 1)
        outputs, targets = outputs.reshape(n_settings, -1, 1), targets.reshape(-1, 1)
        own = share @ objective.value(outputs.mean(0), targets).reshape(-1, n_outputs)
        share = np.outer(share, 1 / np.where(own > 0, own, np.inf)).ravel()
    at_equal = np.sum(share * objective.value(outputs.mean(0), targets))
    share /= max(at_equal, np.finfo(np.float32).tiny)  # so that the tolerance is relative

    def loss_and_gradient(coefficients: np.ndarray) -> tuple[float, np.ndarray]:
        f = _combined(coefficients, outputs, centre)
        by_output = share[:, None] * objective.gradient(f, targets)
        # The mean's part is the same for every setting. It is left out where it cannot matter, as it may be huge.
        apart = outputs - (f if total == CONVEX else centre)
        return np.sum(share * objective.value(f, targets)), np.einsum("sro,ro->s", apart, by_output)

    bounds, within = [(0, total[1])] * n_settings, optimize.LinearConstraint(np.ones(n_settings), *total)
    found = optimize.minimize(loss_and_gradient, equal, method="SLSQP", jac=True, bounds=bounds, constraints=within).x
    kept = np.where(found >= min(LEAST_SHARE * found.sum(), found.max()), found, 0)
    return kept / kept.sum() * np.clip(found.sum(), *total) if kept.sum() > 0 else equal * total[0]


def _coefficients_and_offset(held: OutOfFold) -> tuple[np.ndarray, np.ndarray]:
    """The blend that the rows with weight choose."""
    own_offsets, centre = _balancing_offsets(held), _no_signal(held)
    held = held._replace(outputs=held.outputs + own_offsets.astype(held.outputs.dtype)[:, None])
    coefficients = choose(held, centre)
    (offset,) = _balancing_offsets(held._replace(outputs=_combined(coefficients, held.outputs, centre)[None]))
    return coefficients, offset + _combined(coefficients, own_offsets, centre)


def fit_blend(held: OutOfFold) -> Blend:
    """The best blend of the settings, with out-of-fold outputs for which no row has chosen its own blend or shift."""
    held = held._replace(outputs=_rows_together(held.outputs))
    outputs, members = np.empty_like(held.outputs[:1], order="C"), np.empty_like(held.members[:1])
    for part in np.unique(held.part):
        rows = held.part == part
        others = held.weight * ~rows
        if others.any():
            coefficients, offset = _coefficients_and_offset(held._replace(weight=others))
        else:
            coefficients, offset = np.full(len(held.outputs), 1 / len(held.outputs)), np.zeros(outputs.shape[-1])
        offset, sampled = offset.astype(outputs.dtype), rows[held.sample]
        outputs[0, rows] = _weighted_sum(coefficients, held.outputs[:, rows]) + offset
        members[0, sampled] = _weighted_sum(coefficients, held.members[:, sampled]) + offset
    return Blend(*_coefficients_and_offset(held), held._replace(outputs=outputs, members=members))


@np.errstate(over="ignore", invalid="ignore")  # the squares of huge targets are beyond a float
def decomposition(held: OutOfFold) -> tuple[np.ndarray, dict[str, float]]:
    """One setting's loss at each row, and the means of the terms of its ambiguity decomposition."""
    targets, objective, sample = held.targets, held.targets.objective, held.sample
    outputs, members = targets.in_units(held.outputs[0]), targets.in_units(held.members[0]).swapaxes(0, 1)
    losses = objective.value(outputs, targets.values)
    member_losses = objective.value(members, targets.values[sample]).mean(0)
    spreads = objective.mean_over_targets(disagreements(objective.loss, outputs[sample], members).mean(0))
    loss = float(np.average(losses, weights=held.weight))
    gain, ambiguity = np.average([member_losses - losses[sample], spreads], 1, held.weight[sample]).tolist()
    terms = {"loss": loss, "member_loss": loss + gain, "ambiguity": ambiguity, "remainder": ambiguity - gain}
    if objective.loss.labels:
        terms["error_rate"] = float(np.average(objective.loss.decide(outputs) != targets.values, weights=held.weight))
    return losses, terms


@np.errstate(over="ignore", invalid="ignore")
def gain_over(first_losses: np.ndarray, losses: np.ndarray, weight: np.ndarray) -> tuple[float, float]:
    """By how much the mean of `losses` is the lower, and the standard error of that."""
    gains, share = first_losses - losses, weight / weight.sum()
    return (gain := np.sum(share * gains)), linalg.norm(share * (gains - gain), check_finite=False)


def strength_path(held: OutOfFold, settings: Sequence[Setting], shares: np.ndarray) -> pd.DataFrame:
    """A row for each kind and strength, from the blend of the settings that have it, with its gain over the first."""
    rows, first_losses, labels = [], None, [(setting.kind, setting.strength) for setting in settings]
    for kind, strength in sorted(set(labels), key=lambda label: (list(KINDS).index(label[0]), label[1])):
        own = np.array([label == (kind, strength) for label in labels])
        losses, terms = decomposition(fit_blend(held.of(own)).held)
        first_losses = losses if first_losses is None else first_losses
        gain, error = gain_over(first_losses, losses, held.weight)
        verdict = {"gain": gain, "gain_standard_error": error, "share": shares[own].sum(), "kind": kind}
        rows.append({"strength": strength} | terms | verdict)
    return pd.DataFrame(rows)
