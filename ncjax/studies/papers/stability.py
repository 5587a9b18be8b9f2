"""2003 §2.3 asks when error runs away. This maps it on heart, over M and λ, and `runaway` explains it."""

import itertools

import jax
import numpy as np
import pandas as pd

import ncjax
from ncjax.studies.papers.common import (
    RUN_AWAY,
    SCALINGS,
    Options,
    Report,
    as_text,
    panels,
    past_the_bound,
    preprocessing,
    recipe_of_2003,
)

LAMBDAS = [0, 0.8, 0.9, 0.95, 1, 1.02, 1.05, 1.1, 1.15, 1.2, 1.3, 1.4, 1.5, 1.7, 2, 2.2]
OUTCOMES = {
    "stable": ("o", "#0072B2"),
    "squared error rose": ("s", "#E69F00"),
    "error ran away": ("^", "#D55E00"),
    "diverged": ("x", "#000000"),
}


def run(options: Options) -> Report:
    """Sweep λ at each size, and name the outcome of each."""
    x, y = ncjax.datasets.heart()
    sizes = options.size([2, 3, 4, 6, 10, 20], [2])
    tables = []
    scalings = [options.scaling] if options.scaling else list(SCALINGS)
    cases = list(itertools.product(scalings, ("linear", "sigmoid")))
    for scaling, output in cases:
        for members in sizes:
            recipe = recipe_of_2003(output, n_members=members, epochs=options.size(2000, 20))
            with past_the_bound():
                summary = ncjax.sweep(
                    jax.random.key(0),
                    recipe,
                    x,
                    y,
                    LAMBDAS,
                    preprocess=preprocessing(scaling),
                    checkpoint=options.folder(scaling, output, members),
                ).summary()
            rose = [summary[name] > RUN_AWAY * summary[name][0] for name in ("error_rate", "test_loss")]
            outcome = np.select(
                [summary.diverged > 0, *rose], ["diverged", "error ran away", "squared error rose"], "stable"
            )
            columns = {"scaling": scaling, "output": output, "members": members, "lambda": LAMBDAS, "outcome": outcome}
            tables.append(
                pd.DataFrame(columns | dict(summary[["error_rate", "test_loss", "member_loss", "runs", "diverged"]]))
            )
    table = pd.concat(tables)

    figure, axes = panels(len(scalings), 2, sharey=True)
    for ax, (scaling, output) in zip(axes.flat, cases, strict=True):
        mine = table[(table.scaling == scaling) & (table.output == output) & (table["lambda"] > 0)]
        ax.plot(sizes, [ncjax.lambda_upper(size) for size in sizes], "--", color="0.4", label="λ upper, M/(M − 1)")
        ax.plot(sizes, [ncjax.stable_upper("liu", size) for size in sizes], "-", color="0.4", label="joint bound")
        for outcome, (marker, colour) in OUTCOMES.items():
            part = mine[mine.outcome == outcome]
            ax.plot(part.members, part["lambda"], marker, color=colour, markersize=4, label=outcome)
        ax.set(title=f"{output} outputs, {SCALINGS[scaling]}", xlabel="members, M", ylabel="λ", xscale="log")
        ax.set_xticks(sizes, sizes)
        ax.minorticks_off()
    figure.legend(*axes.flat[0].get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False)
    least = table.pivot_table("lambda", ["scaling", "output", "members"], "outcome", "min")
    first = least.drop(columns="stable").reset_index()
    first["lambda_upper"] = [ncjax.lambda_upper(int(size)) for size in first.members]
    title = "The least λ of each outcome, on a grid whose first point past the joint bound is 1.02:"
    return Report(table, figure, f"{title}\n{as_text(first)}")
