"""What the experiments share."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
from matplotlib.figure import Figure
from sklearn.impute import SimpleImputer
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import MinMaxScaler, StandardScaler

from ncjax.plot.look import COLOURS


@dataclass(frozen=True)
class Options:
    """`quick` cuts runs and epochs to show that an experiment works; its figures are not the paper's."""

    quick: bool = False
    scaling: str | None = None
    checkpoint: Path | None = None
    data: Path | None = None

    def size(self, full: Any, quick: Any) -> Any:
        return quick if self.quick else full

    def folder(self, *parts: object) -> Path | None:
        """Each sweep of an experiment has its own checkpoint."""
        return self.checkpoint and self.checkpoint / "-".join(map(str, parts))


@dataclass(frozen=True)
class Report:
    table: pd.DataFrame
    figure: Figure
    text: str


def preprocessing(scaling: str | None) -> Pipeline:
    """Median imputation, then standardised inputs or, for "unit", inputs in [0, 1]."""
    return make_pipeline(SimpleImputer(strategy="median"), MinMaxScaler() if scaling == "unit" else StandardScaler())


def panels(n_rows: int, n_columns: int, **options: Any) -> tuple[Figure, Any]:
    figure = Figure(figsize=(4.4 * n_columns + 0.6, 3.5 * n_rows + 0.3), layout="constrained")
    axes = figure.subplots(n_rows, n_columns, **options)
    for ax in figure.axes:
        ax.spines[["top", "right"]].set_visible(False)
        ax.set_prop_cycle(color=COLOURS)
    return figure, axes


def as_text(table: pd.DataFrame) -> str:
    return table.to_string(index=False, float_format="{:.4g}".format, na_rep="")
