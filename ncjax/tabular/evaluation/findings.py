"""What the printout and the report read of an `Evaluation`, which calls them to show itself."""

from typing import Protocol

import pandas as pd

from ncjax.tabular.evaluation.measures import Scores


class Findings(Protocol):
    """The parts of an `Evaluation` that are shown."""

    @property
    def _scores(self) -> list[Scores]: ...

    @property
    def description(self) -> str:
        """Which rows were scored."""

    @property
    def loss_name(self) -> str:
        """The loss that the model was trained on."""

    @property
    def decomposition(self) -> dict[str, float]:
        """The terms of that loss."""

    @property
    def coverage(self) -> float:
        """What a regressor's intervals aim at."""

    @property
    def drift(self) -> pd.DataFrame | None:
        """How each column has changed since training."""

    @property
    def warnings(self) -> list[str]:
        """All that a reader should know before trusting the measures."""

    @property
    def importances(self) -> pd.Series | None:
        """How much each column matters."""

    @property
    def effects(self) -> dict[str, pd.DataFrame]:
        """How the main columns move the prediction."""
