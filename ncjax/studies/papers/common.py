"""What the experiments share."""

import contextlib
import warnings
from collections.abc import Generator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import optax
import pandas as pd
from matplotlib.figure import Figure
from sklearn.impute import SimpleImputer
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import MinMaxScaler, StandardScaler

import ncjax
from ncjax.studies.plots.look import COLOURS

SCALINGS = {"standard": "standardised inputs", "unit": "inputs in [0, 1]"}
RUN_AWAY = 1.25  # times the error at strength 0
SIGMOID_RATE = 0.1  # the papers give none
LINEAR_RATE = 0.02  # a linear output has no f(1 − f) to shorten its step

Findings = dict[str, pd.DataFrame]  # tables to print, by title


@dataclass(frozen=True)
class Options:
    """The command's flags. `quick` cuts runs and epochs to show that an experiment works, not what it finds."""

    quick: bool = False
    scaling: str | None = None
    checkpoint: Path | None = None
    data: Path | None = None

    def size(self, full: Any, quick: Any) -> Any:
        """The one of the two values that suits this run."""
        return quick if self.quick else full

    def folder(self, *parts: object) -> Path | None:
        """The checkpoint of one of an experiment's sweeps, or None."""
        return self.checkpoint and self.checkpoint / "-".join(map(str, parts))


@dataclass(frozen=True)
class Report:
    """What an experiment gives: the table and the figure to write, and the text to print."""

    table: pd.DataFrame
    figure: Figure
    text: str


def preprocessing(scaling: str | None) -> Pipeline:
    """Median imputation, then standardised inputs or, for "unit", inputs in [0, 1]."""
    return make_pipeline(SimpleImputer(strategy="median"), MinMaxScaler() if scaling == "unit" else StandardScaler())


def recipe_of_2003(output: str = "sigmoid", **changes: Any) -> ncjax.Recipe:
    """The 2003 paper's ensemble: two members of five sigmoid units, updated after every row for 2,000 epochs."""
    member = ncjax.MLP(hidden=(5,), activation="sigmoid", output=output, init_range=0.5)
    optimizer = ncjax.sgd(LINEAR_RATE if output == "linear" else SIGMOID_RATE)
    return replace(ncjax.Recipe(member=member, n_members=2, optimizer=optimizer, epochs=2000, batch_size=1), **changes)


def raised(recipe: ncjax.Recipe, n_rows: int) -> ncjax.Recipe:
    """The recipe with a strength that rises from 0 over the first half of its training on this many rows."""
    steps = recipe.epochs * -(-n_rows // (recipe.batch_size or n_rows))
    return replace(recipe, strength_schedule=optax.linear_schedule(0.0, 1.0, steps // 2))


@contextlib.contextmanager
def past_the_bound() -> Generator[None]:
    """A context without the warning of the joint bound, for an experiment that is about passing it."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*past the joint bound")
        yield


def panels(n_rows: int, n_columns: int, **options: Any) -> tuple[Figure, Any]:
    """A figure with a grid of axes in the papers' look."""
    figure = Figure(figsize=(4.4 * n_columns + 0.6, 3.5 * n_rows + 0.3), layout="constrained")
    axes = figure.subplots(n_rows, n_columns, **options)
    for ax in figure.axes:
        ax.spines[["top", "right"]].set_visible(False)
        ax.set_prop_cycle(color=COLOURS)
    return figure, axes


def as_text(table: pd.DataFrame) -> str:
    """A table to print."""
    return table.to_string(index=False, float_format="{:.4g}".format, na_rep="")
