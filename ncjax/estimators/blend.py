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
    member_loss: np.ndarray  # (settings, rows)
    targets: np.ndarray
    weight: np.ndarray
    part: np.ndarray  # each row's number among a few parts, which keep a fold's rows together

    def at(self, rows: np.ndarray | slice) -> "OutOfFold":
        return OutOfFold(self.outputs[:, rows], self.member_loss[:, rows], *(each[rows] for each in self[2:]))

    def of(self, settings: np.ndarray) -> "OutOfFold":
        return self._replace(outputs=self.outputs[settings], member_loss=self.member_loss[settings])


def combined(coefficients: np.ndarray, outputs: np.ndarray) -> np.ndarray:
    return np.einsum("s,s...->...", coefficients.astype(outputs.dtype), outputs)


def choose(objective: Objective, held: OutOfFold, total: tuple[float, float] = CONVEX) -> np.ndarray:
    """The settings' coefficients with the least loss: none negative, and their sum within the range `total`."""
    n_settings, n_rows, n_outputs = held.outputs.shape
    equal = np.full(n_settings, 1 / n_settings)
    if (n_settings == 1 and total == CONVEX) or not held.weight.any():
        return equal
    held = held.at(np.flatnonzero(held.weight)[:: ceil_div(n_rows, max(SAMPLE_ROWS, SAMPLE_CELLS // n_outputs))])
    outputs, share = held.outputs.astype(float), held.weight / held.weight.sum()
    at_equal = np.sum(share * objective.value(outputs.mean(0), held.targets))
    share /= max(at_equal, np.finfo(np.float32).tiny)  # so that the tolerance is relative

    def loss_and_gradient(coefficients: np.ndarray) -> tuple[float, np.ndarray]:
        f = combined(coefficients, outputs)
        by_output = share[:, None] * objective.gradient(f, held.targets)
        # The mean's part is the same for every setting. It is left out where it cannot matter, as it may be huge.
        apart = outputs - f if total == CONVEX else outputs
        return np.sum(share * objective.value(f, held.targets)), np.einsum("sro,ro->s", apart, by_output)

    bounds, within = [(0, total[1])] * n_settings, optimize.LinearConstraint(np.ones(n_settings), *total)
    found = optimize.minimize(loss_and_gradient, equal, method="SLSQP", jac=True, bounds=bounds, constraints=within).x
    kept = np.where(found >= min(LEAST_SHARE * found.sum(), found.max()), found, 0)
    return kept / kept.sum() * np.clip(found.sum(), *total) if kept.sum() > 0 else equal * total[0]


def cross_fitted(objective: Objective, held: OutOfFold, total: tuple[float, float] = CONVEX) -> OutOfFold:
    """The blend as one setting. Each part's coefficients come from the other parts, so no row judges its own choice."""
    outputs, member_loss = np.empty_like(held.outputs[:1]), np.empty_like(held.member_loss[:1])
    for part in np.unique(held.part):
        rows = held.part == part
        coefficients = choose(objective, held._replace(weight=held.weight * ~rows), total)
        outputs[0, rows] = combined(coefficients, held.outputs[:, rows])
        member_loss[0, rows] = combined(coefficients, held.member_loss[:, rows])
    return held._replace(outputs=outputs, member_loss=member_loss)


def row_terms(objective: Objective, blend: OutOfFold) -> dict[str, np.ndarray]:
    """The ambiguity decomposition of a `cross_fitted` blend."""
    (outputs,), (member_loss,) = blend.outputs, blend.member_loss
    loss = objective.value(outputs, blend.targets)
    terms = {"loss": loss, "member_loss": member_loss, "ambiguity": member_loss - loss}
    return terms | ({"error_rate": outputs.argmax(1) != blend.targets} if objective is CROSS_ENTROPY else {})


def means(terms: dict[str, np.ndarray], weight: np.ndarray) -> dict[str, float]:
    return {name: float(np.average(values, weights=weight)) for name, values in terms.items()}


def strength_path(objective: Objective, held: OutOfFold, strengths: np.ndarray, shares: np.ndarray) -> pd.DataFrame:
    """A row for each strength, from the blend of the settings that have it, with its gain over the least strength."""
    rows, first_loss, row_share = [], None, held.weight / held.weight.sum()
    for strength in np.unique(strengths):
        terms = row_terms(objective, cross_fitted(objective, held.of(strengths == strength)))
        first_loss = terms["loss"] if first_loss is None else first_loss
        gain = np.sum(row_share * (gains := first_loss - terms["loss"]))
        error = np.sqrt(np.sum((row_share * (gains - gain)) ** 2))
        verdict = {"gain": gain, "gain_standard_error": error, "share": shares[strengths == strength].sum()}
        rows.append({"strength": strength} | means(terms, held.weight) | verdict)
    return pd.DataFrame(rows)
