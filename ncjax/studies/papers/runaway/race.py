"""Where error runs away, as a race between learning and parting: a rule with one constant, tested on new problems.

The trap can hold only above a floor, λ = 2 max(p, 1 − p), where p is the share of 1s. How far above it the error runs
away depends on τ, the half time: the rate times the steps in which members at λ = 0 learn half of what they will.
"""

from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from scipy import special

import ncjax
from ncjax.studies.papers.common import SCALINGS, Findings, Options, preprocessing, recipe_of_2003
from ncjax.studies.papers.runaway.trap import LAMBDAS, runaway_point

Problem = tuple[str, np.ndarray, np.ndarray, float]  # its kind, its rows, and the learning rate


def synthetic(seed: int, n_rows: int, bend: float) -> tuple[np.ndarray, np.ndarray]:
    """Noisy labels either side of a random boundary, which `bend` curves. The inputs' scale and centre are random."""
    rng = np.random.default_rng(seed)
    n_columns = rng.integers(2, 16)
    x = rng.normal(size=(n_rows, n_columns))
    direction = rng.normal(size=n_columns) * (np.arange(n_columns) <= rng.integers(n_columns))
    margin = x @ direction / np.linalg.norm(direction) + bend * x[:, 0] * x[:, 1]
    chance = rng.random(n_rows)
    sharpness = 2 * 8 ** rng.random()
    y = chance < special.expit(sharpness * (margin - rng.uniform(0, 0.6)))
    return x * 0.12 ** (1 - rng.random()) + rng.uniform(0, 0.5), y


def problems(options: Options) -> Iterator[Problem]:
    """Those to which the constant is fitted, then others with curved boundaries and other rates, and real ones."""
    for seed in range(options.size(30, 4)):
        yield "fitted", *synthetic(seed, 300, bend=0), 0.1
    for seed in range(100, options.size(130, 104)):
        yield "curved", *synthetic(seed, (200, 400, 600)[seed % 3], bend=0.5), (0.05, 0.2)[seed % 2]
    for load in (ncjax.datasets.heart, ncjax.datasets.breast_cancer, ncjax.datasets.phoneme)[: options.size(3, 1)]:
        x, y = load()
        rows = np.random.default_rng(0).permutation(len(y))[:1000]
        for scaling in SCALINGS:
            yield "real", preprocessing(scaling).fit_transform(x[rows]), y[rows], 0.1


def measure(kind: str, x: np.ndarray, y: np.ndarray, rate: float, epochs: int) -> dict[str, Any]:
    """Where a problem's error runs away, and what the predictors need, all of which is known from λ = 0."""
    recipe = recipe_of_2003(epochs=epochs, optimizer=ncjax.sgd(rate))
    share = y.mean()
    errors = ncjax.sweep(jax.random.key(0), recipe, x, y, LAMBDAS, trials=2, progress=False).summary().test_loss
    history: Any = ncjax.fit(jax.random.key(0), recipe, x, y, 0.0, progress=False).history
    curve = np.minimum.accumulate(history.ensemble_error)
    times = rate * len(y) * (np.arange(epochs) + 0.5)
    halfway = (share * (1 - share) + curve[-1]) / 2
    return {
        "problem": kind,
        "runs_away_at": runaway_point(errors),
        "2 − 4E": 2 - 4 * errors[0],
        "floor": 2 * max(share, 1 - share),
        "half_time": np.interp(-halfway, -curve, times),
    }


def run(options: Options, ax: Axes) -> tuple[pd.DataFrame, Findings]:
    """Fit the rule's constant on some problems, and try it on the others."""
    table = pd.DataFrame(measure(*problem, epochs=options.size(400, 100)) for problem in problems(options))
    fitted = table[table.problem == "fitted"]
    constant = ((fitted.runs_away_at - fitted.floor) / fitted.half_time).sum() / (fitted.half_time**-2).sum()
    table["race"] = np.minimum(2, table.floor + constant / table.half_time)

    misses = table[["race", "2 − 4E"]].assign(constant=fitted.runs_away_at.mean()).sub(table.runs_away_at, axis=0).abs()
    by_kind = misses.assign(below_floor=table.runs_away_at < table.floor).groupby(table.problem, sort=False)
    summary = by_kind.mean().assign(worst_race=by_kind.race.max(), below_floor=by_kind.below_floor.sum())
    new = table[table.problem != "fitted"]
    ax.plot([1, 2], [1, 2], color="0.75", linewidth=0.8)
    for i, (name, label) in enumerate({"race": f"floor + {constant:.0f}/τ", "2 − 4E": "2 − 4E"}.items()):
        ax.plot(new.runs_away_at, new[name], **ncjax.plot.style(i, linestyle="none", fillstyle="none", label=label))
    ax.set(xlabel="λ at which error runs away", ylabel="predicted", title=f"{len(new)} problems, not fitted to")
    ax.legend(frameon=False)
    title = f"Each predictor's mean miss. race is 2 max(p, 1 − p) + {constant:.1f}/τ, and constant the fitted mean."
    return table, {title: summary.assign(problems=by_kind.size()).reset_index()}
