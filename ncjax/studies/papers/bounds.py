"""2003 Figure 1: the upper bounds on λ and γ from `jax.hessian`, beside the joint bound."""

import pandas as pd

import ncjax
from ncjax.studies.papers.common import Options, Report, as_text, panels


def run(options: Options) -> Report:
    """Tabulate and draw the bounds."""
    sizes = range(2, options.size(21, 5))
    table = pd.DataFrame(
        {
            "members": size,
            "lambda_upper": ncjax.lambda_upper(size),
            "gamma_upper": ncjax.gamma_upper(size),
            "joint_lambda": ncjax.stable_upper("liu", size),
            "joint_gamma": ncjax.stable_upper("full", size),
        }
        for size in sizes
    )
    figure, ax = panels(1, 1)
    ncjax.plot.bounds(sizes, ax=ax)
    return Report(table, figure, as_text(table))
