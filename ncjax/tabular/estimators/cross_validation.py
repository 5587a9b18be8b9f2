"""Training a setting on sets of rows, which every stage of a fit does, and scoring the rows that folds hold out."""

import functools
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ncjax.engines.driver import DivergenceError
from ncjax.engines.predict import predictor
from ncjax.runtime.progress import Report, silent
from ncjax.runtime.sizes import ceil_div
from ncjax.tabular.columns.encoder import Encoder
from ncjax.tabular.columns.schema import Feature
from ncjax.tabular.estimators.blend import Blend, OutOfFold, fit_blend
from ncjax.tabular.estimators.fold_model import FoldModel, chunks
from ncjax.tabular.estimators.folds import Splits
from ncjax.tabular.estimators.kinds.networks import Networks, default_steps
from ncjax.tabular.estimators.kinds.setting import EncodedTable, Setting
from ncjax.tabular.estimators.targets import Targets
from ncjax.training.model import Model

MOST_PARTS = 10  # of the held-out rows, each of which gets a blend that the others chose
MEMBER_OUTPUTS = 2**21  # kept of a setting, for the ambiguity
SMALL_MEMBERS = 8  # of an ensemble that serves the intervals, or a check on new rows
SMALL_LEARNING_RATE = 0.03


def train_on(
    row_sets: list[np.ndarray], table: EncodedTable, setting: Setting, steps: int, report: Report, folder: Path | None
) -> list[Model] | None:
    """A setting's ensemble on each set of rows; None if any diverged. With a `folder`, it resumes from there."""
    row_sets = [rows[table.weight[rows] > 0] for rows in row_sets]
    if not all(map(len, row_sets)):
        raise ValueError("sample_weight is zero for every one of a fold's training rows")
    try:
        if folder is None:
            return setting.fit_loadable(table, steps, row_sets, report)
        return setting.fit_or_resume(table, steps, row_sets, report, folder)
    except DivergenceError:
        return None


class Trained(NamedTuple):
    """One setting's ensembles, and what they made of the rows that they held out."""

    setting: Setting
    steps: int
    models: list[Model]  # one a fold
    encoders: list[Encoder]  # likewise
    outputs: np.ndarray  # (held-out rows, outputs): the ensemble's
    members: np.ndarray  # (sample, members, outputs)


@dataclass(frozen=True)
class CrossValidation:
    """An encoded table, and the rows that each of its folds trains on and holds out."""

    table: EncodedTable
    splits: Splits

    @functools.cached_property
    def times_held(self) -> np.ndarray:
        """How many folds hold out each row."""
        return np.bincount(np.concatenate([held for _, held in self.splits]), minlength=len(self.table.x))

    @property
    def held_rows(self) -> np.ndarray:
        """The rows that any fold holds out."""
        return np.flatnonzero(self.times_held)

    @functools.cached_property
    def sample(self) -> np.ndarray:
        """The positions among the `held_rows` at which every member's outputs are kept."""
        counted = np.flatnonzero(self.table.weight[self.held_rows])
        if not len(counted):
            raise ValueError("sample_weight is zero for every held-out row")
        n_outputs = len(counted) * self.table.n_members * self.table.targets.n_outputs
        return counted[:: ceil_div(n_outputs, MEMBER_OUTPUTS)]

    @property
    def n_train(self) -> int:
        """The most rows that a fold trains on."""
        return max(len(train) for train, _ in self.splits)

    def train(self, setting: Setting, steps: int, report: Report, folder: Path | None = None) -> Trained | None:
        """A setting trained and scored on every fold; None if it diverged."""
        models = train_on([train for train, _ in self.splits], self.table, setting, steps, report, folder)
        if models is None:
            return None
        encoders = [self.table.encoder] * len(models)
        return self.score(setting, steps, models, encoders, inputs=[self.table.x] * len(models))

    def score(
        self, setting: Setting, steps: int, models: list[Model], encoders: list[Encoder], inputs: Iterable[np.ndarray]
    ) -> Trained | None:
        """The folds' models with their outputs for the held-out rows; None unless all are finite.

        `inputs` are all the rows, as each fold's encoder gives them. A row that several folds hold out gets the mean
        of their members, so that it counts once.
        """
        targets = self.table.targets
        n_rows = len(self.table.x)
        index_in_sample = np.full(n_rows, -1)
        index_in_sample[self.held_rows[self.sample]] = np.arange(len(self.sample))
        outputs = np.zeros((n_rows, targets.n_outputs), targets.dtype)
        members = np.zeros((len(self.sample), self.table.n_members, targets.n_outputs), targets.dtype)
        for model, x, (_, held) in zip(models, inputs, self.splits, strict=True):
            predict = predictor(model, steady=True)
            for chunk in chunks(model, len(held)):
                rows = held[chunk]
                f = predict(x[rows]).astype(targets.dtype, copy=False).swapaxes(0, 1)
                if f.shape[1:] != members.shape[1:]:
                    raise ValueError(
                        f"{setting.kind} must give (members, outputs) = {members.shape[1:]} a row; got {f.shape[1:]}"
                    )
                share = (1 / self.times_held[rows, None]).astype(targets.dtype)
                is_sampled = index_in_sample[rows] >= 0
                np.add.at(outputs, rows, f.mean(1) * share)
                np.add.at(members, index_in_sample[rows[is_sampled]], f[is_sampled] * share[is_sampled, None])
        if not np.isfinite(outputs).all():
            return None
        return Trained(
            setting=setting,
            steps=steps,
            models=models,
            encoders=encoders,
            outputs=outputs[self.held_rows],
            members=members,
        )

    def out_of_fold(self, trained: list[Trained]) -> OutOfFold:
        """All the settings' outputs for the held-out rows, from which a blend is chosen."""
        part = np.arange(len(self.table.x)) % 2  # a single fold's rows are parted in halves
        if len(self.splits) > 1:
            for number, (_, held) in enumerate(self.splits):
                part[held] = number % MOST_PARTS
        return OutOfFold(
            outputs=np.stack([result.outputs for result in trained]),
            targets=self.table.targets.at(self.held_rows),
            weight=self.table.weight[self.held_rows],
            part=part[self.held_rows],
            sample=self.sample,
            members=np.stack([result.members for result in trained]),
        )


def fold_models(trained: list[Trained], blend: Blend) -> list[FoldModel]:
    """Each fold's models of the settings that have a part in the blend."""
    kept = np.flatnonzero(blend.coefficients)
    shares = tuple(blend.coefficients[kept].tolist())
    models_by_fold = zip(*(trained[i].models for i in kept), strict=True)
    return [
        FoldModel(encoder=encoder, models=models, shares=shares, offset=blend.offset)
        for encoder, models in zip(trained[kept[0]].encoders, models_by_fold, strict=True)
    ]


def small_table(
    features: tuple[Feature, ...], values: np.ndarray, targets: Targets, weight: np.ndarray, seed: int
) -> EncodedTable:
    """Some rows, encoded for a `small_ensemble`."""
    encoder = Encoder(features, one_hot=False).fit(values)
    return EncodedTable(
        encoder=encoder,
        x=encoder.transform(values),
        targets=targets,
        weight=weight,
        member=None,
        n_members=SMALL_MEMBERS,
        learning_rate=SMALL_LEARNING_RATE,
        seed=seed,
    )


class SmallEnsemble(NamedTuple):
    """A quick ensemble on each fold, and the outputs `(rows, outputs)` for the rows that those held out."""

    folds: tuple[FoldModel, ...]
    held_outputs: np.ndarray


def small_ensemble(table: EncodedTable, splits: Splits, setting: Networks) -> SmallEnsemble | None:
    """Train one setting on these folds; None if it diverged. It is too quick to need a checkpoint of its own."""
    folds = CrossValidation(table, splits)
    steps = setting.steps_for(default_steps(folds.n_train), folds.n_train)
    trained = folds.train(setting, steps, silent)
    if trained is None:
        return None
    blend = fit_blend(folds.out_of_fold([trained]))
    return SmallEnsemble(
        folds=tuple(fold_models([trained], blend)), held_outputs=blend.cross_fitted.outputs[0].astype(float)
    )
