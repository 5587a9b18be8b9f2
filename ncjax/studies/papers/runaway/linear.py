"""Members with linear outputs diverge at any λ above 1, if they train for long enough."""

import jax
import numpy as np
import pandas as pd
from matplotlib.axes import Axes

import ncjax
from ncjax.studies.papers.common import LINEAR_RATE, Findings, Options, past_the_bound, preprocessing, recipe_of_2003


def run(options: Options, ax: Axes) -> tuple[pd.DataFrame, Findings]:
    """Find the least λ that diverges, for each length of training."""
    x, y = ncjax.datasets.heart()
    excesses = np.geomspace(1e-4, 1, 81)
    rows = []
    for epochs in options.size((5, 16, 50, 160, 500), (5, 50)):
        recipe = recipe_of_2003("linear", n_members=4, epochs=epochs)
        with past_the_bound():
            result = ncjax.sweep(jax.random.key(0), recipe, x, y, 1 + excesses, preprocess=preprocessing("standard"))
        excess = np.min(excesses[result.diverged.mean((1, 2)) >= 0.5])
        time = LINEAR_RATE * epochs * len(result.splits[0].train)
        rows.append({"epochs": epochs, "lambda": 1 + excess, "excess_times_time": excess * time})
    table = pd.DataFrame(rows)

    excess = table["lambda"] - 1
    ax.loglog(table.epochs, excess, **ncjax.plot.style(0, linestyle="none", label="half the runs diverge"))
    ax.loglog(table.epochs, (excess * table.epochs).mean() / table.epochs, color="0.6", zorder=0, label="∝ 1 / epochs")
    ax.set(xlabel="epochs", ylabel="λ − 1", title="linear outputs, on heart")
    ax.set_xticks(table.epochs, table.epochs)
    ax.minorticks_off()
    ax.legend(frameon=False)
    shown = table.assign(**{"lambda": table["lambda"].map("{:.4f}".format)})
    return table, {"Linear outputs: the least λ at which half the runs diverge. Time is the rate × the steps.": shown}
