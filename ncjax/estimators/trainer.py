"""Trains a setting on every fold, and scores each fold's held-out rows once."""

import functools
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ncjax.engines.predict import predictor
from ncjax.estimators.blend import Blend, OutOfFold, fit_blend
from ncjax.estimators.encoder import Encoder
from ncjax.estimators.fold_model import FoldModel, chunks
from ncjax.estimators.folds import Splits
from ncjax.estimators.kinds import Networks, Setting
from ncjax.estimators.kinds.networks import default_steps
from ncjax.estimators.schema import Feature
from ncjax.estimators.targets import Targets
from ncjax.estimators.tuning import CAUTIOUS
from ncjax.fitting.driver import DivergenceError
from ncjax.runtime.progress import Report, part_of, silent
from ncjax.runtime.sizes import ceil_div
from ncjax.training.model import Model

MOST_PARTS = 10
MEMBER_OUTPUTS = 2**21  # kept of a setting, for the ambiguity
SMALL_MEMBERS, SMALL_RATE = 8, 0.03  # of an ensemble that serves the intervals


class Trained(NamedTuple):
    """One setting's ensembles, and what they made of the rows that they held out."""

    setting: Setting
    steps: int
    models: list[Model]  # one a fold
    outputs: np.ndarray  # (held-out rows, outputs): the ensemble's
    members: np.ndarray  # (sample, members, outputs)


@dataclass(frozen=True)
class Trainer:
    """An encoded table with its folds. All settings get the same row order and keys, so their member i starts alike."""

    member: Any
    n_members: int
    learning_rate: float
    seed: int
    encoder: Encoder
    x: np.ndarray  # encoded
    targets: Targets
    weight: np.ndarray
    splits: Splits
    folder: Path | None  # in which each piece of training has a checkpoint under its own name

    @functools.cached_property
    def times_held(self) -> np.ndarray:
        return np.bincount(np.concatenate([held for _, held in self.splits]), minlength=len(self.x))

    @property
    def held_rows(self) -> np.ndarray:
        return np.flatnonzero(self.times_held)

    @functools.cached_property
    def sample(self) -> np.ndarray:
        """The positions among the `held_rows` at which every member's outputs are kept."""
        if not len(counted := np.flatnonzero(self.weight[self.held_rows])):
            raise ValueError("sample_weight is zero for every held-out row")
        return counted[:: ceil_div(len(counted) * self.n_members * self.targets.n_outputs, MEMBER_OUTPUTS)]

    @property
    def n_train(self) -> int:
        return max(len(train) for train, _ in self.splits)

    def fit(
        self, setting: Setting, steps: int, training: list[np.ndarray], name: str, report: Report
    ) -> list[Model] | None:
        """An ensemble on each of the sets of `training` rows; None if any diverged."""
        training = [rows[self.weight[rows] > 0] for rows in training]
        if not all(map(len, training)):
            raise ValueError("sample_weight is zero for every one of a fold's training rows")
        return setting.fit(self, steps, training, name, report)

    def cross_validate(self, setting: Setting, steps: int, name: str, report: Report) -> Trained | None:
        """A setting trained and scored on every fold; None if it diverged."""
        models = self.fit(setting, steps, [train for train, _ in self.splits], name, report)
        return None if models is None else self.score(setting, steps, models, [self.x] * len(models))

    def score(self, setting: Setting, steps: int, models: list[Model], inputs: Iterable[np.ndarray]) -> Trained | None:
        """The folds' models with their outputs for the held-out rows; None unless all are finite.

        `inputs` are all the rows, as each fold's model takes them. A row that several folds hold out gets the mean
        of their members, so that it counts once.
        """
        targets, place = self.targets, np.full(len(self.x), -1)
        place[self.held_rows[self.sample]] = np.arange(len(self.sample))
        outputs = np.zeros((len(self.x), targets.n_outputs), targets.dtype)
        members = np.zeros((len(self.sample), self.n_members, targets.n_outputs), targets.dtype)
        for model, x, (_, held) in zip(models, inputs, self.splits, strict=True):
            predict = predictor(model, steady=True)
            for rows in (held[chunk] for chunk in chunks(model, len(held))):
                f = predict(x[rows]).astype(targets.dtype, copy=False).swapaxes(0, 1)
                shrink, kept = (1 / self.times_held[rows, None]).astype(targets.dtype), place[rows] >= 0
                np.add.at(outputs, rows, f.mean(1) * shrink)
                np.add.at(members, place[rows[kept]], f[kept] * shrink[kept, None])
        return Trained(setting, steps, models, outputs[self.held_rows], members) if np.isfinite(outputs).all() else None

    def out_of_fold(self, trained: list[Trained]) -> OutOfFold:
        part = np.arange(len(self.x)) % 2  # a single fold's rows are parted in halves
        for number, (_, held) in enumerate(self.splits if len(self.splits) > 1 else ()):
            part[held] = number % MOST_PARTS
        return OutOfFold(
            outputs=np.stack([each.outputs for each in trained]),
            targets=self.targets.at(self.held_rows),
            weight=self.weight[self.held_rows],
            part=part[self.held_rows],
            sample=self.sample,
            members=np.stack([each.members for each in trained]),
        )

    def fold_models(self, trained: list[Trained], blend: Blend) -> list[FoldModel]:
        """Each fold's models of the settings that have a part in the blend."""
        kept = np.flatnonzero(blend.coefficients)
        shares, by_fold = tuple(blend.coefficients[kept].tolist()), zip(*(trained[i].models for i in kept), strict=True)
        return [FoldModel(self.encoder, models, shares, blend.offset) for models in by_fold]

    def refit(self, trained: list[Trained], blend: Blend, report: Report) -> list[FoldModel]:
        """The blend's settings trained again on every row, as one fold."""
        again, every_row = list(trained), [np.arange(len(self.x))]
        for i in np.flatnonzero(blend.coefficients).tolist():
            own_report = part_of(report, i, len(trained))
            if (models := self.fit(trained[i].setting, trained[i].steps, every_row, f"refit-{i}", own_report)) is None:
                raise DivergenceError("the refit on every row diverged: lower learning_rate, or set refit=False")
            again[i] = trained[i]._replace(models=models)
        return self.fold_models(again, blend)


def small_ensemble(
    features: tuple[Feature, ...],
    values: np.ndarray,
    targets: Targets,
    weight: np.ndarray,
    splits: Splits,
    seed: int,
    setting: Networks = CAUTIOUS,
) -> tuple[tuple[FoldModel, ...], np.ndarray] | None:
    """A quick ensemble on each fold, and the held-out rows' outputs; None if it diverged."""
    encoder = Encoder(features, one_hot=False).fit(values)
    x = encoder.transform(values)
    trainer = Trainer(None, SMALL_MEMBERS, SMALL_RATE, seed, encoder, x, targets, weight, splits, None)
    steps = setting.steps_for(default_steps(trainer.n_train), trainer.n_train)
    if (trained := trainer.cross_validate(setting, steps, "", silent)) is None:
        return None
    blend = fit_blend(trainer.out_of_fold([trained]))
    return tuple(trainer.fold_models([trained], blend)), blend.held.outputs[0].astype(float)
