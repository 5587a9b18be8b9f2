"""What a kind of estimator member is: a dataclass of settings that trains an ensemble on each of some sets of rows."""

import abc
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from ncjax.runtime.progress import Report
from ncjax.storage.checkpoint import open_checkpoint
from ncjax.storage.file import digest_of
from ncjax.storage.saved import UserCode
from ncjax.tabular.columns.encoder import Encoder
from ncjax.tabular.estimators.targets import Targets
from ncjax.training.model import Model


@dataclass(frozen=True, kw_only=True)
class EncodedTable:
    """All that a setting trains on. Every setting gets the same row order and keys, so their member i starts alike."""

    encoder: Encoder
    x: np.ndarray  # (rows, inputs), in float32: scaled numbers, and then the columns of `encoder.categories()`
    targets: Targets
    weight: np.ndarray  # (rows,)
    member: Any  # the user's, or None
    n_members: int
    learning_rate: float
    seed: int
    copies: np.ndarray | None = None  # a number for each row, which its copies share


class TableSize(NamedTuple):
    """What a setting may be tuned to, before anything is trained."""

    n_rows: int  # that a fold trains on
    repeats: float  # how often each different row stands among those, on average
    n_categories: int  # over all columns; 0 if the member sees only the commonest
    n_outputs: int
    has_member: bool  # whether the user gave a `member`, which is then the only one to train
    has_steps: bool  # whether the user gave `steps`


@dataclass(frozen=True, kw_only=True)
class Setting(abc.ABC):
    """One way to train one kind of ensemble. Its fields are plain numbers and text, so that a checkpoint holds it."""

    kind: ClassVar[str]  # its name in `path_` and in checkpoints

    strength: float  # Liu's λ, which an estimator's `strength=` replaces

    def for_table(self, size: TableSize) -> Self | None:
        """This setting as it should be for such a table, or None if it should not be trained."""
        return None if size.has_member else self

    def steps_for(self, longest: int, n_rows: int) -> int:
        """Its own `steps`, such as a count of trees, in a fit whose longest networks take `longest`."""
        return longest

    @abc.abstractmethod
    def fit(self, table: EncodedTable, steps: int, row_sets: list[np.ndarray], report: Report) -> list[Model]:
        """A model for each set of positions in the table. It raises `DivergenceError` if any diverged.

        Each has `table.n_members` members, takes rows of `table.x`, and is trained on `table.targets.scaled()`. The
        mean of its members' outputs, `(rows, table.targets.n_outputs)`, is what `table.targets.objective` scores.
        Call `report` often with the fraction done. That draws the progress bar, and raises if time has run out.
        """

    def fit_loadable(self, table: EncodedTable, steps: int, row_sets: list[np.ndarray], report: Report) -> list[Model]:
        """`fit`, with a check that `load` could make its models again from no code but the user's `member`."""
        models = self.fit(table, steps, row_sets, report)
        if table.member is None and models[0]._user_code().network is not None:
            raise TypeError(f"the network of kind {self.kind!r} could not be loaded again: add its class to BUILT_IN")
        return models

    def fit_or_resume(
        self, table: EncodedTable, steps: int, row_sets: list[np.ndarray], report: Report, folder: Path
    ) -> list[Model]:
        """`fit`, with a checkpoint in this folder that keeps the finished models."""
        fingerprint = {"call": repr(self), "n_members": table.n_members, "data": digest_of(table.x, row_sets)}
        with open_checkpoint(folder, fingerprint, {}, shared=True) as checkpoint:
            saved = checkpoint.load_data("models")
            if saved is not None:
                code = UserCode(loss=table.targets.objective.loss)
                return [Model._from_data(data, code) for data in saved]
            models = self.fit_loadable(table, steps, row_sets, report)
            checkpoint.save_data("models", [model._to_data() for model in models])
            return models
