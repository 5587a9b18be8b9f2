"""NC and bagging together: bias, variance and diversity over the strength and the resampling, on four real tables."""

import itertools
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator
from sklearn.datasets import load_diabetes
from sklearn.model_selection import KFold

import ncjax
from ncjax.studies.papers.common import Options, Report, as_text, panels, preprocessing
from ncjax.studies.plots.look import COLOURS, spread_near_one

TABLES = {
    "heart": ncjax.datasets.heart,
    "breast cancer": ncjax.datasets.breast_cancer,
    "diabetes": lambda: load_diabetes(return_X_y=True),
    "Phoneme": ncjax.datasets.phoneme,
}
MEMBERS = {"small": ncjax.MLP((2,), "tanh"), "large": ncjax.MLP((16,), "relu")}
RESAMPLINGS = {"all rows": None, "bootstrap": "bootstrap", "a quarter": 0.25}
LAMBDAS = [0.0, 0.5, 0.8, 0.95, 0.99]
MOST_ROWS = 1000  # in a training set
TERMS = {"error": "error", "bias_corrected": "bias", "variance_corrected": "variance", "diversity": "diversity"}
# The settings that each arm may choose among.
ARMS = {
    "bagging": "resample == 'bootstrap' and strength == 0",
    "resampling": "resample != 'all rows' and strength == 0",
    "NC": "resample == 'all rows' and strength > 0",
    "both": "resample != 'all rows' and strength > 0",
}


def decompositions(name: str, size: str, options: Options) -> Iterator[pd.DataFrame]:
    """The terms on each fold's test rows, over training sets that are halves of the other rows."""
    x, y = TABLES[name]()
    y = (y - y.mean()) / y.std()  # so that every table's errors are shares of its targets' variance
    for fold, (train, test) in enumerate(KFold(options.size(5, 2), shuffle=True, random_state=0).split(x)):
        result = ncjax.bias_variance_sweep(
            jax.random.key(fold),
            ncjax.Recipe(member=MEMBERS[size], n_members=16, epochs=100),
            x[train],
            y[train],
            options.size(LAMBDAS, [0.0, 0.95]),
            test=(x[test], y[test]),
            trials=options.size(6, 2),
            resample="subsample",  # a bootstrap's copies of a row would undo some of the members' own resampling
            fraction=min(0.5, MOST_ROWS / len(train)),
            grid={"resample": RESAMPLINGS},
            preprocess=preprocessing(options.scaling),
            checkpoint=options.folder(name, size, fold),
        )
        found = result.to_frame()[["resample", "strength", "diverged", *TERMS]].rename(columns=TERMS)
        yield found.assign(table=name, members=size, fold=fold)


def compare_arms(found: pd.DataFrame) -> dict[str, Any]:
    """Each arm's change in error from the plain ensemble's. A fold's setting is the best on the other folds."""
    errors = found.pivot(index=["resample", "strength"], columns="fold", values="error")
    plain = errors.loc["all rows", 0.0]
    changes = {}
    for arm, condition in ARMS.items():
        candidates = errors.query(condition)
        chosen = np.array(
            [candidates[fold][candidates.drop(columns=fold).mean(axis=1).idxmin()] for fold in candidates]
        )
        changes[arm] = 100 * (chosen - plain) / plain.mean()
    alone = min((change for arm, change in changes.items() if arm != "both"), key=pd.Series.mean)
    changes["both less the best alone"] = changes["both"] - alone
    return {"plain": plain.mean()} | {
        arm: f"{change.mean():+.1f} ({change.sem():.1f})" for arm, change in changes.items()
    }


def draw(table: pd.DataFrame) -> Figure:
    """A panel for each table and term."""
    names = table.table.unique()
    means = table.groupby(["table", "members", "resample", "strength"]).mean()
    figure, axes = panels(len(names), len(TERMS), squeeze=False)
    for (name, term), ax in zip(itertools.product(names, TERMS.values()), axes.flat, strict=True):
        for (i, size), (j, resample) in itertools.product(enumerate(MEMBERS), enumerate(RESAMPLINGS)):
            look = ncjax.plot.style(j, color=COLOURS[j], linestyle=("--", "-")[i], fillstyle=("none", "full")[i])
            ax.plot(means[term][name, size, resample], label=f"{size} members, {resample}", **look)
        ax.set(title=f"{name}: {term}", xlabel="λ")
        if term in ("variance", "diversity"):
            ax.set_yscale("log", subs=[])
            ax.yaxis.set(major_locator=LogLocator(subs=(1, 3)), major_formatter="{x:g}")
        spread_near_one(ax, table.strength.unique())
    figure.legend(*axes[0, 0].get_legend_handles_labels(), loc="outside upper center", ncols=6, frameon=False)
    return figure


def run(options: Options) -> Report:
    """Decompose the error on each table, and compare the arms."""
    cases = list(itertools.product(options.size(TABLES, ["heart"]), MEMBERS))
    found = {case: pd.concat(decompositions(*case, options)) for case in cases}
    arms = pd.DataFrame({"table": name, "members": size} | compare_arms(found[name, size]) for name, size in cases)
    table = pd.concat(found.values())[["table", "members", "fold", "resample", "strength", *TERMS.values(), "diverged"]]
    note = "The plain ensemble's squared error over the targets' variance, then changes in % (and standard errors)."
    return Report(table, draw(table), f"{as_text(arms)}\n\n{note}")
