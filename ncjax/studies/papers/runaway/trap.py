"""The trap, in which one member says 0 everywhere and the other 1, and the remedy of raising the strength slowly."""

import itertools
from typing import Any

import jax
import numpy as np
import pandas as pd
from scipy import special

import ncjax
from ncjax.studies.papers.common import SCALINGS, Findings, Options, preprocessing, raised, recipe_of_2003

LAMBDAS = np.append(0, np.linspace(1, 2, 21)).round(2)
PUBLISHED = {"breast cancer": 1.8, "heart": 1.45}
ARMS = (("unit", "constant"), ("unit", "raised"), ("standard", "constant"))


def problems() -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """The paper's two, and one whose labels are nearly certain but slow to learn from inputs in [0, 1]."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(500, 5))
    sharp = x, rng.random(len(x)) < special.expit(8 * x[:, 0])
    return {"breast cancer": ncjax.datasets.breast_cancer(), "heart": ncjax.datasets.heart(), "sigmoid(8x₀)": sharp}


def runaway_point(squared_errors: Any) -> float:
    """The λ at which the squared error, given at each of `LAMBDAS`, has risen halfway to the trap's ¼. At most 2."""
    worst_so_far = np.maximum.accumulate(np.asarray(squared_errors))
    return float(np.interp((worst_so_far[0] + 0.25) / 2, worst_so_far, LAMBDAS))


def run(options: Options, axes: Any) -> tuple[pd.DataFrame, Findings]:
    """Sweep λ from 1 to 2 on each problem, with a constant strength and a raised one."""
    tables = []
    points = []
    plain = recipe_of_2003(epochs=options.size(400, 100))
    sets = problems()
    for (column, problem), (i, (scaling, schedule)) in itertools.product(enumerate(sets), enumerate(ARMS)):
        x, y = sets[problem]
        recipe = plain if schedule == "constant" else raised(plain, len(y) * 4 // 5)
        result = ncjax.sweep(
            jax.random.key(0),
            recipe,
            x,
            y,
            LAMBDAS,
            preprocess=preprocessing(scaling),
            trials=options.size(8, 1),
            checkpoint=options.folder(problem, scaling, schedule),
        )
        means = result.summary()
        names = {"problem": problem, "scaling": scaling, "schedule": schedule}
        tables.append(pd.DataFrame(names | {"lambda": LAMBDAS} | dict(means[["test_loss", "error_rate"]])))
        point = {"runs_away_at": runaway_point(means.test_loss), "2 − 4E": 2 - 4 * means.test_loss[0]}
        points.append(names | point | {"paper": PUBLISHED.get(problem)})
        for ax, scores in zip(axes[:, column], (means.test_loss, means.error_rate), strict=True):
            ax.plot(LAMBDAS[1:], scores[1:], **ncjax.plot.style(i, label=f"{SCALINGS[scaling]}, {schedule} λ"))
            if i == 0:
                ax.axvline(point["2 − 4E"], color="0.5", linewidth=1, label="2 − 4E")
                ax.axvline(PUBLISHED.get(problem, np.nan), color="0.5", linewidth=1, linestyle=":", label="the paper")
            ax.set(xlabel="λ", title=problem)
    axes[0, 0].set_ylabel("test squared error")
    axes[1, 0].set_ylabel("test error rate")
    axes[0, 0].legend(frameon=False, fontsize="small")

    table = pd.concat(tables)
    some = table[table["lambda"].isin([0, 1.5, 1.9])].set_index(["problem", "scaling", "schedule", "lambda"])
    return table, {
        "Two members: the λ at which the squared error is halfway from E, its value at 0, to ¼.": pd.DataFrame(points),
        "Their test error rate at three values of λ.": some.error_rate.unstack().reset_index(),
        "Their test squared error.": some.test_loss.unstack().reset_index(),
    }
