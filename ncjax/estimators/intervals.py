"""Conformal bounds from out-of-fold residuals, each divided by the width that a small ensemble predicts for its row."""

import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ncjax.estimators import tuning
from ncjax.estimators.blend import choose
from ncjax.estimators.encoder import Encoder
from ncjax.estimators.fold_model import FoldModel, mean_output
from ncjax.estimators.schema import Feature
from ncjax.estimators.targets import number_targets
from ncjax.estimators.trainer import Trainer

LEAST_ROWS = 100  # with fewer residuals, every row gets the same width
WIDTH_MEMBERS, WIDTH_FOLDS, WIDTH_RATE = 8, 3, 0.03


@dataclass(frozen=True)
class Intervals:
    """A row's bound is its prediction plus its width times a quantile of the `scores`."""

    scores: np.ndarray  # (rows, targets), sorted: each residual over its row's width
    widths: tuple[FoldModel, ...] = ()  # they give the log of the width; with none it is 1
    is_signed: bool = True  # format 1 kept only the residuals' sizes
    least: np.ndarray | float = -np.inf  # 0 for a target that was never negative

    def width(self, values: np.ndarray, centre: np.ndarray) -> np.ndarray:
        return np.exp(mean_output(self.widths, np.hstack([values, centre]))) if self.widths else np.ones_like(centre)

    def _symmetric(self, coverage: float) -> np.ndarray:
        n_rows = len(self.scores)
        if (rank := math.ceil(round((n_rows + 1) * coverage, 9))) > n_rows:
            needed = math.ceil(round(coverage / (1 - coverage), 9))
            raise ValueError(f"a {coverage:.4g} interval needs at least {needed} training rows; there were {n_rows}")
        return np.sort(np.abs(self.scores), axis=0)[max(rank, 1) - 1]

    def quantile(self, level: float) -> np.ndarray:
        """The score at this level, rounded away from the median. With too few rows for one tail, both are pooled."""
        n_rows = len(self.scores)
        rank = math.ceil(round((n_rows + 1) * max(level, 1 - level), 9))
        if self.is_signed and rank <= n_rows:
            return self.scores[rank - 1 if level >= 0.5 else n_rows - rank]
        return np.sign(level - 0.5) * self._symmetric(abs(2 * level - 1))

    def bounds(self, centre: np.ndarray, width: np.ndarray, levels: np.ndarray) -> np.ndarray:
        """`(rows, targets, levels)`."""
        return np.stack([np.maximum(centre + width * self.quantile(level), self.least) for level in levels], -1)


def fit_intervals(
    features: tuple[Feature, ...],
    values: np.ndarray,
    rows: np.ndarray,
    centre: np.ndarray,
    y: np.ndarray,
    part: np.ndarray,
    *,
    seed: int,
    folder: Path | None,
) -> tuple[Intervals, np.ndarray]:
    """From the held-out `rows` of `values`, with their out-of-fold predictions, `centre`. Also returns their widths.

    The width's ensemble sees a row and its prediction, and is cross-validated too: it never saw the residual that
    it divides.
    """
    residuals, least = y - centre, np.where(y.min(0) >= 0, 0, -np.inf)
    plain = Intervals(np.sort(residuals, 0), least=least), np.ones_like(centre)
    sizes = np.minimum(np.abs(residuals), 2 * np.quantile(np.abs(residuals), 0.99, axis=0))
    folds = [part % WIDTH_FOLDS == number for number in np.unique(part % WIDTH_FOLDS)]
    if len(y) < LEAST_ROWS or len(folds) < 2 or not sizes.any(0).all():
        return plain
    inputs, sizes = np.hstack([values[rows], centre]), sizes / sizes.mean(0)
    encoder = Encoder((*features, *[Feature("prediction", "number")] * y.shape[1]), one_hot=False).fit(inputs)
    inputs = encoder.transform(inputs)
    splits = [(np.flatnonzero(~is_held), np.flatnonzero(is_held)) for is_held in folds]
    targets = number_targets(sizes, "poisson")  # whose best output is the log of the mean, also for sizes of 0
    trainer = Trainer(None, WIDTH_MEMBERS, WIDTH_RATE, seed, encoder, inputs, targets, np.ones(len(y)), splits)
    steps = tuning.steps_of(tuning.CAUTIOUS, tuning.default_steps(trainer.n_train), trainer.n_train)
    if (trained := trainer.cross_validate(tuning.CAUTIOUS, steps, folder, lambda done: None)) is None:
        return plain
    (power,) = choose(targets.objective, trainer.out_of_fold([trained]), (0.0, 1.5))  # near 0 if widths do not help
    own = np.exp(power * trained.outputs)
    widths = tuple(FoldModel(encoder, (model,), (float(power),)) for model in trained.models)
    return Intervals(np.sort(residuals / own, 0), widths, least=least), own
