"""The kinds of ensemble that the estimators blend, a file each. A *setting* is one way to train one kind."""

from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from ncjax.estimators.kinds.deep_trees import DeepTrees
from ncjax.estimators.kinds.joint_trees import JointTrees
from ncjax.estimators.kinds.networks import Networks
from ncjax.runtime.progress import Report
from ncjax.training.model import Model

if TYPE_CHECKING:
    from ncjax.estimators.trainer import Trainer


class Setting(Protocol):
    """A frozen dataclass of plain numbers and text, so that a checkpoint can hold it."""

    @property
    def kind(self) -> str: ...

    @property
    def strength(self) -> float: ...

    def steps_for(self, longest: int, n_rows: int) -> int:
        """Its own steps of training, or trees, in a fit whose longest setting has `longest` steps."""
        ...

    def fit(
        self, trainer: "Trainer", steps: int, training: list[np.ndarray], name: str, report: Report
    ) -> list[Model] | None:
        """A model of `trainer.n_members` members for each set of rows, checkpointed as `name`; None if any diverged."""
        ...


KINDS: dict[str, Any] = {kind.kind: kind for kind in (Networks, DeepTrees, JointTrees)}
