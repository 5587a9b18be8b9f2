"""How several settings' ensembles are combined, and how good that is. Pure functions of their out-of-fold outputs."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import optimize

from ncjax.estimators.objectives import CROSS_ENTROPY, Objective
from ncjax.runtime.sizes import ceil_div

LEAST_SHARE = 0.03  # a setting with less is not worth its time in prediction
SAMPLE_ROWS, SAMPLE_CELLS = 2000, 100_000  # so many rows, or rows × outputs, are plenty for choosing a few numbers
CONVEX = (1.0, 1.0)


class OutOfFold(NamedTuple):
    """What the settings' ensembles made of rows that they did not train on. Each row is here once."""

    outputs: np.ndarray  # (settings, rows, outputs)
    targets: np.ndarray
    weight: np.ndarray
    part: np.ndarray  # each row's number among a few parts, which keep a fold's rows together
    sample: np.ndarray  # the rows at which the members' own outputs are kept: all, unless those are too many
    members: np.ndarray  # (settings, sample, members, outputs)
    centre: np.ndarray | float = 0.0  # toward which coefficients that sum to less than 1 shrink the outputs

    def of(self, settings: np.ndarray) -> "OutOfFold":
        return self._replace(outputs=self.outputs[settings], members=self.members[settings])


def combined(coefficients: np.ndarray, outputs: np.ndarray, centre: np.ndarray | float) -> np.ndarray:
    rest = np.asarray((1 - coefficients.sum()) * centre, outputs.dtype)
    return np.einsum("s,s...->...", coefficients.astype(outputs.dtype), outputs) + rest


def choose(objective: Objective, held: OutOfFold, total: tuple[float, float] = CONVEX) -> np.ndarray:
    """The settings' coefficients with the least loss: none negative, and their sum within the range `total`."""
    n_settings, n_rows, n_outputs = held.outputs.shape
    equal = np.full(n_settings, 1 / n_settings)
    if (n_settings == 1 and total == CONVEX) or not held.weight.any():
        return equal
    rows = np.flatnonzero(held.weight)[:: ceil_div(n_rows, max(SAMPLE_ROWS, SAMPLE_CELLS // n_outputs))]
    outputs, targets = held.outputs[:, rows].astype(float), held.targets[rows]
    share = held.weight[rows] / held.weight[rows].sum()
    centre = held.centre
    if objective is not CROSS_ENTROPY and n_outputs > 1:  # each target counts alike, whatever its unit
        centre = np.broadcast_to(centre, targets.shape).reshape(-1, 1)
        outputs, targets = outputs.reshape(n_settings, -1, 1), targets.reshape(-1, 1)
        own = share @ objective.value(outputs.mean(0), targets).reshape(-1, n_outputs)
        share = np.outer(share, 1 / np.where(own > 0, own, np.inf)).ravel()
    at_equal = np.sum(share * objective.value(outputs.mean(0), targets))
    share /= max(at_equal, np.finfo(np.float32).tiny)  # so that the tolerance is relative

    def loss_and_gradient(coefficients: np.ndarray) -> tuple[float, np.ndarray]:
        f = combined(coefficients, outputs, centre)
        by_output = share[:, None] * objective.gradient(f, targets)
        # The mean's part is the same for every setting. It is left out where it cannot matter, as it may be huge.
        apart = outputs - (f if total == CONVEX else centre)
        return np.sum(share * objective.value(f, targets)), np.einsum("sro,ro->s", apart, by_output)

    bounds, within = [(0, total[1])] * n_settings, optimize.LinearConstraint(np.ones(n_settings), *total)
    found = optimize.minimize(loss_and_gradient, equal, method="SLSQP", jac=True, bounds=bounds, constraints=within).x
    kept = np.where(found >= min(LEAST_SHARE * found.sum(), found.max()), found, 0)
    return kept / kept.sum() * np.clip(found.sum(), *total) if kept.sum() > 0 else equal * total[0]


def cross_fitted(objective: Objective, held: OutOfFold, total: tuple[float, float] = CONVEX) -> OutOfFold:
    """The blend as one setting. Each part's coefficients come from the other parts, so no row judges its own choice."""
    outputs, members = np.empty_like(held.outputs[:1]), np.empty_like(held.members[:1])
    for part in np.unique(held.part):
        rows = held.part == part
        coefficients = choose(objective, held._replace(weight=held.weight * ~rows), total)
        outputs[0, rows] = combined(coefficients, held.outputs[:, rows], held.centre)
        members[0, rows[held.sample]] = combined(coefficients, held.members[:, rows[held.sample]], held.centre)
    return held._replace(outputs=outputs, members=members)


def decomposition(objective: Objective, blend: OutOfFold) -> tuple[np.ndarray, dict[str, float]]:
    """A `cross_fitted` blend's loss at each row, and the means of its terms."""
    (outputs,), (members,), sample = blend.outputs, blend.members, blend.sample
    losses = objective.value(outputs, blend.targets)
    member_losses = objective.value(members.swapaxes(0, 1), blend.targets[sample]).mean(0)
    loss = float(np.average(losses, weights=blend.weight))
    ambiguity = float(np.average(member_losses - losses[sample], weights=blend.weight[sample]))
    terms = {"loss": loss, "member_loss": loss + ambiguity, "ambiguity": ambiguity}
    if objective is CROSS_ENTROPY:
        terms["error_rate"] = float(np.average(outputs.argmax(1) != blend.targets, weights=blend.weight))
    return losses, terms


def strength_path(
    objective: Objective,
    held: OutOfFold,
    strengths: np.ndarray,
    shares: np.ndarray,
    total: tuple[float, float] = CONVEX,
) -> pd.DataFrame:
    """A row for each strength, from the blend of the settings that have it, with its gain over the least strength."""
    rows, first_losses, row_share = [], None, held.weight / held.weight.sum()
    for strength in np.unique(strengths):
        losses, terms = decomposition(objective, cross_fitted(objective, held.of(strengths == strength), total))
        first_losses = losses if first_losses is None else first_losses
        gain = np.sum(row_share * (gains := first_losses - losses))
        error = np.sqrt(np.sum((row_share * (gains - gain)) ** 2))
        verdict = {"gain": gain, "gain_standard_error": error, "share": shares[strengths == strength].sum()}
        rows.append({"strength": strength} | terms | verdict)
    return pd.DataFrame(rows)
