"""How several settings' ensembles are combined, and how good that is. Pure functions of their out-of-fold outputs.

A blend's output is a weighted sum of the settings' outputs, plus an offset. For logits and log-rates the weights need
not sum to 1, and the offset gives each class or target its right total. That is the calibration.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import linalg, optimize

from ncjax.runtime.sizes import ceil_div
from ncjax.storage.saved import Data
from ncjax.tabular.estimators.kinds.networks import Networks
from ncjax.tabular.estimators.kinds.setting import Setting
from ncjax.tabular.estimators.targets import CONVEX, Targets
from ncjax.theory.losses.base import disagreements

LEAST_SHARE = 0.03  # a setting with less is not worth its time in prediction
SAMPLE_ROWS = 2000  # are plenty for choosing a few numbers
SAMPLE_CELLS = 100_000  # rows × outputs, up to which more are used all the same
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
        """The same for only some of the settings."""
        return self._replace(outputs=self.outputs[settings], members=self.members[settings])


class Blend(NamedTuple):
    """The blend's output is its `offset`, plus each setting's output times its coefficient."""

    coefficients: np.ndarray
    offset: np.ndarray
    held: OutOfFold  # the blend as one setting. Each part's coefficients and offset were chosen on the other parts.

    def to_data(self) -> Data:
        """The blend as plain data, less what it took over from its input."""
        return {
            "coefficients": self.coefficients,
            "offset": self.offset,
            "outputs": self.held.outputs,
            "members": self.held.members,
        }

    @classmethod
    def from_data(cls, data: Data, held: OutOfFold) -> "Blend":
        """The blend of `held` that `to_data` described."""
        blended = held._replace(outputs=data["outputs"], members=data["members"])
        return cls(coefficients=data["coefficients"], offset=data["offset"], held=blended)


def _rows_together(outputs: np.ndarray) -> np.ndarray:
    """The same `(..., rows, outputs)` with the rows adjacent in memory, as NumPy sums slowly over a short last axis."""
    return np.ascontiguousarray(outputs.swapaxes(-1, -2)).swapaxes(-1, -2)


def _weights_and_totals(held: OutOfFold) -> tuple[np.ndarray, np.ndarray]:
    """The rows' weights at a mean of 1, and the weighted count of each class or sum of each target."""
    weight = held.weight / held.weight[held.weight > 0].mean()
    targets = held.targets.scaled()
    if targets.ndim == 1:
        return weight, np.bincount(targets, weight, held.targets.n_outputs)
    return weight, weight @ targets


def _balancing_offsets(held: OutOfFold) -> np.ndarray:
    """What to add to each setting's logits or log-rates, so that it predicts each class's share or target's total."""
    offsets = np.zeros((len(held.outputs), held.targets.n_outputs))
    objective = held.targets.objective
    if not objective.has_link:
        return offsets
    weight, totals = _weights_and_totals(held)
    totals = np.where(totals > 0, totals, 0.5)  # a class with no rows counts as half of one, so that its log is finite
    for _ in range(BALANCING_ROUNDS):
        for offset, outputs in zip(offsets, held.outputs, strict=True):
            predicted = weight @ objective.loss.inverse_link(outputs + offset.astype(outputs.dtype))
            offset += np.log((totals + 0.5) / (predicted + 0.5))
    return offsets


def _baseline_output(held: OutOfFold) -> np.ndarray:
    """The output of a model that knows nothing of a row. A sum of coefficients below 1 shrinks toward it."""
    weight, totals = _weights_and_totals(held)
    return np.log((totals + 0.5) / weight.sum()) if held.targets.objective.has_link else np.zeros_like(totals)


def _weighted_sum(coefficients: np.ndarray, outputs: np.ndarray) -> np.ndarray:
    return np.einsum("s,s...->...", coefficients.astype(outputs.dtype), outputs)


def _combined(coefficients: np.ndarray, outputs: np.ndarray, baseline: np.ndarray) -> np.ndarray:
    """The settings' weighted sum, in which the baseline gets the weight that is left of 1."""
    rest = np.asarray((1 - coefficients.sum()) * baseline, outputs.dtype)
    return _weighted_sum(coefficients, outputs) + rest


def _best_coefficients(held: OutOfFold, baseline: np.ndarray) -> np.ndarray:
    """The settings' coefficients with the least loss: none negative, and their sum within the objective's `total`."""
    n_settings, n_rows, n_outputs = held.outputs.shape
    objective = held.targets.objective
    least_total, most_total = objective.total
    sums_to_one = objective.total == CONVEX
    equal = np.full(n_settings, 1 / n_settings)
    if n_settings == 1 and sums_to_one:
        return equal

    rows = np.flatnonzero(held.weight)[:: ceil_div(n_rows, max(SAMPLE_ROWS, SAMPLE_CELLS // n_outputs))]
    outputs = _rows_together(held.outputs[:, rows].astype(float))
    targets = held.targets.at(rows).scaled()
    share = held.weight[rows] / held.weight[rows].sum()
    if targets.ndim > 1 and n_outputs > 1:
        # Each target should count alike, however well it is predicted. So each of its cells becomes a row of its own,
        # whose weight is divided by that target's loss.
        baseline = np.broadcast_to(baseline, targets.shape).reshape(-1, 1)
        outputs = outputs.reshape(n_settings, -1, 1)
        targets = targets.reshape(-1, 1)
        target_losses = share @ objective.value(outputs.mean(0), targets).reshape(-1, n_outputs)
        share = np.outer(share, 1 / np.where(target_losses > 0, target_losses, np.inf)).ravel()
    loss_at_equal = np.sum(share * objective.value(outputs.mean(0), targets))
    share /= max(
        loss_at_equal, np.finfo(np.float32).tiny
    )  # the loss starts at 1, so the solver's tolerance is relative

    def loss_and_gradient(coefficients: np.ndarray) -> tuple[float, np.ndarray]:
        f = _combined(coefficients, outputs, baseline)
        by_output = share[:, None] * objective.gradient(f, targets)
        # If the coefficients sum to 1, a part that all settings' outputs share moves none of them. It may be huge
        # beside their differences, so we take the blend's own output away, and not the baseline.
        differences = outputs - (f if sums_to_one else baseline)
        return np.sum(share * objective.value(f, targets)), np.einsum("sro,ro->s", differences, by_output)

    best = optimize.minimize(
        loss_and_gradient,
        equal,
        method="SLSQP",
        jac=True,
        bounds=[(0, most_total)] * n_settings,
        constraints=optimize.LinearConstraint(np.ones(n_settings), least_total, most_total),
    ).x
    kept = np.where(best >= min(LEAST_SHARE * best.sum(), best.max()), best, 0)
    if kept.sum() > 0:
        return kept / kept.sum() * np.clip(best.sum(), least_total, most_total)
    return equal * least_total


def _coefficients_and_offset(held: OutOfFold) -> tuple[np.ndarray, np.ndarray]:
    """The blend that the rows with weight choose. Each setting is balanced before it, and their sum after."""
    setting_offsets = _balancing_offsets(held)
    baseline = _baseline_output(held)
    balanced = held._replace(outputs=held.outputs + setting_offsets.astype(held.outputs.dtype)[:, None])
    coefficients = _best_coefficients(balanced, baseline)
    blended = held._replace(outputs=_combined(coefficients, balanced.outputs, baseline)[None])
    (blend_offset,) = _balancing_offsets(blended)
    return coefficients, blend_offset + _combined(coefficients, setting_offsets, baseline)


def fit_blend(held: OutOfFold) -> Blend:
    """The best blend of the settings, with out-of-fold outputs for which no row has chosen its own blend or shift."""
    held = held._replace(outputs=_rows_together(held.outputs))
    n_settings, _, n_outputs = held.outputs.shape
    outputs = np.empty_like(held.outputs[:1], order="C")
    members = np.empty_like(held.members[:1])
    for part in np.unique(held.part):
        in_part = held.part == part
        others_weight = held.weight * ~in_part
        if others_weight.any():
            coefficients, offset = _coefficients_and_offset(held._replace(weight=others_weight))
        else:
            coefficients = np.full(n_settings, 1 / n_settings)
            offset = np.zeros(n_outputs)
        offset = offset.astype(outputs.dtype)
        sampled_in_part = in_part[held.sample]
        outputs[0, in_part] = _weighted_sum(coefficients, held.outputs[:, in_part]) + offset
        members[0, sampled_in_part] = _weighted_sum(coefficients, held.members[:, sampled_in_part]) + offset
    coefficients, offset = _coefficients_and_offset(held)
    return Blend(coefficients=coefficients, offset=offset, held=held._replace(outputs=outputs, members=members))


@np.errstate(over="ignore", invalid="ignore")  # the squares of huge targets are beyond a float
def losses_and_terms(held: OutOfFold) -> tuple[np.ndarray, dict[str, float]]:
    """One setting's loss at each row, and the means of the terms of its ambiguity decomposition."""
    targets = held.targets
    objective = targets.objective
    sample = held.sample
    outputs = targets.in_units(held.outputs[0])
    members = targets.in_units(held.members[0]).swapaxes(0, 1)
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
def _gain_over(first_losses: np.ndarray, losses: np.ndarray, weight: np.ndarray) -> tuple[float, float]:
    """By how much the mean of `losses` is the lower, and the standard error of that."""
    gains = first_losses - losses
    share = weight / weight.sum()
    gain = np.sum(share * gains)
    return gain, linalg.norm(share * (gains - gain), check_finite=False)


def strength_path(held: OutOfFold, settings: Sequence[Setting], shares: np.ndarray) -> pd.DataFrame:
    """A row for each kind and strength, from the blend of the settings that have it, with its gain over the first."""
    labels = [(setting.kind, setting.strength) for setting in settings]
    rows = []
    first_losses = None
    for kind, strength in sorted(set(labels), key=lambda label: (label[0] != Networks.kind, label)):
        has_label = np.array([label == (kind, strength) for label in labels])
        losses, terms = losses_and_terms(fit_blend(held.of(has_label)).held)
        if first_losses is None:
            first_losses = losses
        gain, error = _gain_over(first_losses, losses, held.weight)
        comparison = {"gain": gain, "gain_standard_error": error, "share": shares[has_label].sum(), "kind": kind}
        rows.append({"strength": strength} | terms | comparison)
    return pd.DataFrame(rows)


def frame_to_data(frame: pd.DataFrame) -> Data:
    """A frame as an array for each column, from which `pd.DataFrame` makes it again."""
    return {str(name): column.to_numpy() for name, column in frame.items()}


class Measures(NamedTuple):
    """How good a blend is, and each kind and strength by itself: an estimator's `cv_terms_` and `path_`."""

    terms: dict[str, float]
    path: pd.DataFrame

    def to_data(self) -> Data:
        """The measures as plain data."""
        return {"terms": self.terms, "path": frame_to_data(self.path)}

    @classmethod
    def from_data(cls, data: Data) -> "Measures":
        """The measures that `to_data` described."""
        return cls(terms=data["terms"], path=pd.DataFrame(data["path"]))


def measure_blend(held: OutOfFold, settings: Sequence[Setting], blend: Blend) -> Measures:
    """The measures of the `blend` of these settings."""
    shares = blend.coefficients / blend.coefficients.sum()
    return Measures(terms=losses_and_terms(blend.held)[1], path=strength_path(held, settings, shares))
