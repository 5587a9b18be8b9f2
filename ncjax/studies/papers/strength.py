"""2003 Figure 2 and its unshown twin for heart: Table 1's protocol over the whole range of γ."""

import itertools

import numpy as np
import pandas as pd
from matplotlib.ticker import LogLocator

import ncjax
from ncjax.studies.papers.common import RUN_AWAY, SCALINGS, Options, Report, as_text, panels
from ncjax.studies.papers.table1 import DATASETS, protocol

PUBLISHED = "The paper: breast cancer is best at γ = 1.7, 21% below γ = 0; error runs away past 1.8, and 1.45 on heart."


def run(options: Options) -> Report:
    """Sweep γ on both sets, under each scaling."""
    gammas = (np.arange(0, 21, options.size(1, 10)) / 10).tolist()
    scalings = [options.scaling] if options.scaling else list(SCALINGS)
    figure, axes = panels(len(scalings), 2, squeeze=False)
    tables = []
    findings = []
    for (scaling, dataset), ax in zip(itertools.product(scalings, DATASETS), axes.flat, strict=True):
        result = protocol(dataset, gammas, scaling, options)
        table = result.intervals("error_rate").rename(columns={"strength": "gamma", "mean": "error"})
        table = table.join(result.paired_test("error_rate")[["p_value", "fold_p_value"]])
        tables.append(pd.DataFrame({"dataset": dataset, "scaling": scaling} | dict(table)))
        best = table.loc[table.error.idxmin()]
        findings.append(
            {
                "dataset": dataset,
                "scaling": scaling,
                "error at 0": table.error[0],
                "least error": best.error,
                "at γ": best.gamma,
                "% below": 100 * (1 - best.error / table.error[0]),
                "p by fold": best.fold_p_value,
                "runs away at": table.gamma[table.error > RUN_AWAY * table.error[0]].min(),
            }
        )
        ncjax.plot.strength_curve(result, "error_rate", ax=ax)
        ax.axhline(table.error[0], color="0.7", linewidth=0.8, zorder=0)
        if table.error.max() > 2 * table.error[0]:  # or the run-away flattens the rest of the curve
            ax.set_yscale("log")
            ax.yaxis.set_major_locator(LogLocator(subs=(1, 1.5, 2, 3, 4, 6)))
            ax.yaxis.set_major_formatter("{x:g}")
            ax.minorticks_off()
        ax.set_title(f"{dataset.replace('_', ' ')}, {SCALINGS[scaling]}")
    note = f"The least error is read off test rows, as in the paper. Running away: over {RUN_AWAY} times that at 0."
    return Report(pd.concat(tables), figure, "\n".join([as_text(pd.DataFrame(findings)), "", PUBLISHED, note]))
