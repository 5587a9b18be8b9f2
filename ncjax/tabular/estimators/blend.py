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
from ncjax.tabular.estimators.targets import CONVEX, Objective, Targets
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
    cross_fitted: OutOfFold  # the blend as one setting, with each part's coefficients chosen on the other parts

    def to_data(self) -> Data:
        """The blend as plain data, less what it took over from its input."""
        return {
            "coefficients": self.coefficients,
            "offset": self.offset,
            "outputs": self.cross_fitted.outputs,
            "members": self.cross_fitted.members,
        }

    @classmethod
    def from_data(cls, data: Data, out_of_fold: OutOfFold) -> "Blend":
        """The blend of `out_of_fold` that `to_data` described."""
        blended = out_of_fold._replace(outputs=data["outputs"], members=data["members"])
        return cls(coefficients=data["coefficients"], offset=data["offset"], cross_fitted=blended)


def _rows_together(outputs: np.ndarray) -> np.ndarray:
    """The same `(..., rows, outputs)` with the rows adjacent in memory, as NumPy sums slowly over a short last axis."""
    return np.ascontiguousarray(outputs.swapaxes(-1, -2)).swapaxes(-1, -2)


def _weights_and_totals(out_of_fold: OutOfFold) -> tuple[np.ndarray, np.ndarray]:
    """The rows' weights at a mean of 1, and the weighted count of each class or sum of each target."""
    weight = out_of_fold.weight / out_of_fold.weight[out_of_fold.weight > 0].mean()
    targets = out_of_fold.targets.scaled()
    if targets.ndim == 1:
        return weight, np.bincount(targets, weight, out_of_fold.targets.n_outputs)
    return weight, weight @ targets


def _balancing_offsets(out_of_fold: OutOfFold) -> np.ndarray:
    """What to add to each setting's logits or log-rates, so that it predicts each class's share or target's total."""
    offsets = np.zeros((len(out_of_fold.outputs), out_of_fold.targets.n_outputs))
    objective = out_of_fold.targets.objective
    if not objective.has_link:
        return offsets
    weight, totals = _weights_and_totals(out_of_fold)
    totals = np.where(totals > 0, totals, 0.5)  # a class with no rows counts as half of one, so that its log is finite
    for _ in range(BALANCING_ROUNDS):
        for offset, outputs in zip(offsets, out_of_fold.outputs, strict=True):
            predicted = weight @ objective.loss.inverse_link(outputs + offset.astype(outputs.dtype))
            offset += np.log((totals + 0.5) / (predicted + 0.5))
    return offsets


def _baseline_output(out_of_fold: OutOfFold) -> np.ndarray:
    """The output of a model that knows nothing of a row. A sum of coefficients below 1 shrinks toward it."""
    weight, totals = _weights_and_totals(out_of_fold)
    return np.log((totals + 0.5) / weight.sum()) if out_of_fold.targets.objective.has_link else np.zeros_like(totals)


def _weighted_sum(coefficients: np.ndarray, outputs: np.ndarray) -> np.ndarray:
    return np.einsum("s,s...->...", coefficients.astype(outputs.dtype), outputs)


def _combined(coefficients: np.ndarray, outputs: np.ndarray, baseline: np.ndarray) -> np.ndarray:
    """The settings' weighted sum, in which the baseline gets the weight that is left of 1."""
    rest = np.asarray((1 - coefficients.sum()) * baseline, outputs.dtype)
    return _weighted_sum(coefficients, outputs) + rest


class _Cases(NamedTuple):
    """What the coefficients are chosen on: a sample of the rows, or with several targets each cell of those."""

    outputs: np.ndarray  # (settings, cases, outputs)
    targets: np.ndarray
    baseline: np.ndarray
    weight: np.ndarray  # under which an equal blend's loss is 1, so that the solver's tolerance is relative


def _sample_cases(out_of_fold: OutOfFold, baseline: np.ndarray) -> _Cases:
    n_settings, n_rows, n_outputs = out_of_fold.outputs.shape
    objective = out_of_fold.targets.objective
    most_rows = max(SAMPLE_ROWS, SAMPLE_CELLS // n_outputs)
    rows = np.flatnonzero(out_of_fold.weight)[:: ceil_div(n_rows, most_rows)]
    outputs = _rows_together(out_of_fold.outputs[:, rows].astype(float))
    targets = out_of_fold.targets.at(rows).scaled()
    weight = out_of_fold.weight[rows] / out_of_fold.weight[rows].sum()
    if targets.ndim > 1 and n_outputs > 1:
        # Each target should count alike, however well it is predicted. So each of its cells becomes a case of its own,
        # whose weight is divided by that target's loss.
        baseline = np.broadcast_to(baseline, targets.shape).reshape(-1, 1)
        outputs = outputs.reshape(n_settings, -1, 1)
        targets = targets.reshape(-1, 1)
        target_losses = weight @ objective.value(outputs.mean(0), targets).reshape(-1, n_outputs)
        weight = np.outer(weight, 1 / np.where(target_losses > 0, target_losses, np.inf)).ravel()
    loss_at_equal = np.sum(weight * objective.value(outputs.mean(0), targets))
    weight /= max(loss_at_equal, np.finfo(np.float32).tiny)
    return _Cases(outputs=outputs, targets=targets, baseline=baseline, weight=weight)


def _loss_and_gradient(coefficients: np.ndarray, cases: _Cases, objective: Objective) -> tuple[float, np.ndarray]:
    """The loss of the blend with these coefficients, and its gradient by them."""
    f = _combined(coefficients, cases.outputs, cases.baseline)
    loss = np.sum(cases.weight * objective.value(f, cases.targets))
    by_output = cases.weight[:, None] * objective.gradient(f, cases.targets)
    # If the coefficients sum to 1, a part that all settings' outputs share moves none of them. It may be huge
    # beside their differences, so we take the blend's own output away, and not the baseline.
    differences = cases.outputs - (f if objective.total == CONVEX else cases.baseline)
    return loss, np.einsum("sro,ro->s", differences, by_output)


def _best_coefficients(out_of_fold: OutOfFold, baseline: np.ndarray) -> np.ndarray:
    """The settings' coefficients with the least loss: none negative, and their sum within the objective's `total`."""
    n_settings = len(out_of_fold.outputs)
    objective = out_of_fold.targets.objective
    least_total, most_total = objective.total
    equal = np.full(n_settings, 1 / n_settings)
    if n_settings == 1 and objective.total == CONVEX:
        return equal

    best = optimize.minimize(
        _loss_and_gradient,
        equal,
        args=(_sample_cases(out_of_fold, baseline), objective),
        method="SLSQP",
        jac=True,
        bounds=[(0, most_total)] * n_settings,
        constraints=optimize.LinearConstraint(np.ones(n_settings), least_total, most_total),
    ).x

    # Settings with a small share are dropped, and the others make up the total.
    least_kept = min(LEAST_SHARE * best.sum(), best.max())
    kept = np.where(best >= least_kept, best, 0)
    if kept.sum() > 0:
        return kept / kept.sum() * np.clip(best.sum(), least_total, most_total)
    return equal * least_total


def _coefficients_and_offset(out_of_fold: OutOfFold) -> tuple[np.ndarray, np.ndarray]:
    """The blend that the rows with weight choose. Each setting is balanced before it, and their sum after."""
    out_of_fold = out_of_fold._replace(outputs=_rows_together(out_of_fold.outputs))
    setting_offsets = _balancing_offsets(out_of_fold)
    baseline = _baseline_output(out_of_fold)
    balanced = out_of_fold._replace(
        outputs=out_of_fold.outputs + setting_offsets.astype(out_of_fold.outputs.dtype)[:, None]
    )
    coefficients = _best_coefficients(balanced, baseline)
    blended = out_of_fold._replace(outputs=_combined(coefficients, balanced.outputs, baseline)[None])
    (blend_offset,) = _balancing_offsets(blended)
    return coefficients, blend_offset + _combined(coefficients, setting_offsets, baseline)


def _cross_fitted(out_of_fold: OutOfFold) -> OutOfFold:
    """The settings' blend as one setting, in which no row has chosen its own coefficients or offset."""
    n_settings, _, n_outputs = out_of_fold.outputs.shape
    outputs = np.empty_like(out_of_fold.outputs[:1], order="C")
    members = np.empty_like(out_of_fold.members[:1])
    for part in np.unique(out_of_fold.part):
        in_part = out_of_fold.part == part
        others_weight = out_of_fold.weight * ~in_part
        if others_weight.any():
            coefficients, offset = _coefficients_and_offset(out_of_fold._replace(weight=others_weight))
        else:
            coefficients = np.full(n_settings, 1 / n_settings)
            offset = np.zeros(n_outputs)
        offset = offset.astype(outputs.dtype)
        sampled_in_part = in_part[out_of_fold.sample]
        outputs[0, in_part] = _weighted_sum(coefficients, out_of_fold.outputs[:, in_part]) + offset
        members[0, sampled_in_part] = _weighted_sum(coefficients, out_of_fold.members[:, sampled_in_part]) + offset
    return out_of_fold._replace(outputs=outputs, members=members)


def fit_blend(out_of_fold: OutOfFold) -> Blend:
    """The best blend of the settings, and its cross-fitted outputs."""
    coefficients, offset = _coefficients_and_offset(out_of_fold)
    return Blend(coefficients=coefficients, offset=offset, cross_fitted=_cross_fitted(out_of_fold))


@np.errstate(over="ignore", invalid="ignore")  # the squares of huge targets are beyond a float
def losses_and_terms(out_of_fold: OutOfFold) -> tuple[np.ndarray, dict[str, float]]:
    """One setting's loss at each row, and the means of the terms of its ambiguity decomposition."""
    targets = out_of_fold.targets
    objective = targets.objective
    sample = out_of_fold.sample
    outputs = targets.in_units(out_of_fold.outputs[0])
    members = _rows_together(targets.in_units(out_of_fold.members[0]).swapaxes(0, 1))
    losses = objective.value(outputs, targets.values)
    member_losses = objective.value(members, targets.values[sample]).mean(0)
    centre = _rows_together(outputs[sample])
    spreads = objective.mean_over_targets(disagreements(objective.loss, centre, members).mean(0))
    loss = float(np.average(losses, weights=out_of_fold.weight))
    gain, ambiguity = np.average([member_losses - losses[sample], spreads], 1, out_of_fold.weight[sample]).tolist()
    terms = {"loss": loss, "member_loss": loss + gain, "ambiguity": ambiguity, "remainder": ambiguity - gain}
    if objective.loss.labels:
        terms["error_rate"] = float(
            np.average(objective.loss.decide(outputs) != targets.values, weights=out_of_fold.weight)
        )
    return losses, terms


@np.errstate(over="ignore", invalid="ignore")
def _gain_over(first_losses: np.ndarray, losses: np.ndarray, weight: np.ndarray) -> tuple[float, float]:
    """By how much the mean of `losses` is the lower, and the standard error of that."""
    gains = first_losses - losses
    share = weight / weight.sum()
    gain = np.sum(share * gains)
    return gain, linalg.norm(share * (gains - gain), check_finite=False)


def strength_path(out_of_fold: OutOfFold, settings: Sequence[Setting], shares: np.ndarray) -> pd.DataFrame:
    """A row for each kind and strength, from the blend of the settings that have it, with its gain over the first."""
    labels = [(setting.kind, setting.strength) for setting in settings]
    rows = []
    first_losses = None
    for kind, strength in sorted(set(labels), key=lambda label: (label[0] != Networks.kind, label)):
        has_label = np.array([label == (kind, strength) for label in labels])
        losses, terms = losses_and_terms(_cross_fitted(out_of_fold.of(has_label)))
        if first_losses is None:
            first_losses = losses
        gain, error = _gain_over(first_losses, losses, out_of_fold.weight)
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


def measure_blend(out_of_fold: OutOfFold, settings: Sequence[Setting], blend: Blend) -> Measures:
    """The measures of the `blend` of these settings."""
    shares = blend.coefficients / blend.coefficients.sum()
    _, terms = losses_and_terms(blend.cross_fitted)
    return Measures(terms=terms, path=strength_path(out_of_fold, settings, shares))
