"""What the regressor and the classifier share: train a few settings on each fold, and blend them."""

import dataclasses
import math
import time
import warnings
from numbers import Integral, Real
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import check_consistent_length, check_is_fitted, validate_data

from ncjax.data.checks import check_weights
from ncjax.diagnosis.result import Diagnosis
from ncjax.estimators import blend, tuning
from ncjax.estimators.encoder import Encoder
from ncjax.estimators.fold_model import FoldModel, fold_outputs, mean_output
from ncjax.estimators.folds import find_copies, is_time_ordered, make_folds
from ncjax.estimators.old_checkpoint import finish_old_fit, holds_old_fit
from ncjax.estimators.schedule import checkpoint_folder, train_settings
from ncjax.estimators.schema import describe_columns
from ncjax.estimators.surprises import warn_of_surprises
from ncjax.estimators.targets import Targets
from ncjax.estimators.trainer import Trained, Trainer
from ncjax.estimators.values import as_floats, as_table
from ncjax.networks.protocol import Member
from ncjax.networks.tabular import TabularMLP
from ncjax.runtime.machine import limited_threads
from ncjax.runtime.memory import require_memory
from ncjax.runtime.progress import part_of, progress_bar
from ncjax.runtime.sizes import check_count
from ncjax.storage import PathLike

SETTINGS_TIME = 0.8  # their share of a time limit; the rest is for the blend and the intervals


class NCEstimator(BaseEstimator):
    """Subclasses turn `y` into `Targets`, and outputs back into predictions."""

    folds_: list[FoldModel]  # the first release's pickles look for that class in this module
    time_limit = n_jobs = refit = None  # for the first release's pickles

    def __init__(
        self,
        *,
        n_members: int = 16,
        strength: float | str = "auto",
        member: Member | None = None,
        learning_rate: float = 0.03,
        steps: int | None = None,
        cv: Any = 5,
        keep: tuple[str, ...] = (),
        random_state: Any = None,
        progress: bool = False,
        refit: bool | None = None,
        time_limit: float | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self.n_members = n_members
        self.strength = strength
        self.member = member
        self.learning_rate = learning_rate
        self.steps = steps
        self.cv = cv
        self.keep = keep
        self.random_state = random_state
        self.progress = progress
        self.refit = refit
        self.time_limit = time_limit
        self.n_jobs = n_jobs

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "folds_")

    def set_params(self, **params: Any) -> Self:
        """Set arguments, as in scikit-learn. `member__hidden` and its like reach the member, also the default one.

        Args:
            **params: new values by name.

        Returns:
            This estimator.
        """
        own = {name.removeprefix("member__"): params.pop(name) for name in list(params) if name.startswith("member__")}
        super().set_params(**params)
        if own:
            member: Any = self.member or TabularMLP()
            known = [field.name for field in dataclasses.fields(member)] if dataclasses.is_dataclass(member) else []
            if unknown := own.keys() - known:
                raise ValueError(f"the member has no setting {min(unknown)!r}; it has {known}")
            self.member = dataclasses.replace(member, **own)
        return self

    # What a subclass says.

    def _learn_targets(self, y: Any, is_counted: np.ndarray) -> Targets:
        raise NotImplementedError

    @property
    def _blend_total(self) -> tuple[float, float]:
        """The range of the sum of the blend's coefficients."""
        raise NotImplementedError

    def _calibrate(self, fitting: "Fitting") -> np.ndarray:
        """Learn what remains from the held-out rows, and return their predictions."""
        raise NotImplementedError

    def _in_units(self, outputs: np.ndarray) -> np.ndarray:
        """The networks' `(..., rows, outputs)` as `member_outputs` has them."""
        raise NotImplementedError

    def _decompose(self, outputs: np.ndarray, y: Any) -> Diagnosis:
        raise NotImplementedError

    # Fitting.

    def _check_arguments(self, checkpoint: PathLike | None) -> None:
        if not ((isinstance(self.strength, Real) and 0 <= float(self.strength) <= 1) or str(self.strength) == "auto"):
            raise ValueError(f"strength must be 'auto' or a λ from 0 to 1; got {self.strength!r}")
        positive = {"learning_rate": self.learning_rate} | (
            {} if self.time_limit is None else {"time_limit": self.time_limit}
        )
        for name, value in positive.items():
            if not (isinstance(value, Real) and 0 < value < np.inf):
                raise ValueError(f"{name} must be a positive number; got {value!r}")
        if self.steps is not None:
            check_count("steps", self.steps)
        if self.n_jobs is not None and not (isinstance(self.n_jobs, Integral) and self.n_jobs):
            raise ValueError(f"n_jobs must be a number of threads, or None or -1 for every core; got {self.n_jobs!r}")
        if self.refit not in (None, True, False):
            raise ValueError(f"refit must be True, False or None; got {self.refit!r}")
        if checkpoint is not None and (not isinstance(self.random_state, Integral) or self.time_limit):
            raise ValueError(
                "a checkpoint resumes the same call, so it needs an integer random_state, and no time_limit"
            )

    def _trainer(
        self, table: pd.DataFrame, values: np.ndarray, targets: Targets, weight: np.ndarray, groups: Any
    ) -> Trainer:
        one_hot = not tuning.is_tabular(self.member)
        encoder = Encoder(self.features_, one_hot * tuning.count_one_hot_ramps(*values.shape), one_hot)
        require_memory(24 * len(values) * encoder.width(), "the rows, or the columns and their categories")
        seed = int(check_random_state(self.random_state).randint(2**31))
        labels = targets.values if targets.scale is None else None
        copies = find_copies(values, targets.values)
        splits = make_folds(
            self.cv, table, targets.values, labels, copies=copies, groups=groups, weight=weight, seed=seed
        )
        x = encoder.fit(values if weight.all() else values[weight > 0]).transform(values)
        return Trainer(self.member, self.n_members, self.learning_rate, seed, encoder, x, targets, weight, splits)

    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, *, groups: Any = None, checkpoint: PathLike | None = None
    ) -> Self:
        """Train a few settings on each fold, and blend them by their predictions for the held-out rows.

        Args:
            X: `(rows, columns)`: an array, or a pandas, polars or Arrow frame.
            y: the targets, `(rows,)`; for a regressor also `(rows, targets)`.
            sample_weight: `(rows,)`. Only their ratios matter.
            groups: `(rows,)`. Rows of one group stay in one fold.
            checkpoint: a folder. With a fixed `random_state`, the same call resumes from it.

        Returns:
            This estimator.
        """
        started, table = time.monotonic(), as_table(X, self)
        self._check_arguments(checkpoint)
        vars(self).pop("folds_", None)  # a fit that fails must not leave half of the last one in use
        validate_data(self, table, y, skip_check_array=True)
        check_consistent_length(table, y)
        weight = check_weights(sample_weight, len(table)).astype(float)
        if not weight.any():
            raise ValueError("sample_weight is zero for every row")
        is_old = checkpoint is not None and holds_old_fit(checkpoint)
        targets = self._learn_targets(y, is_counted=(weight > 0) | is_old)
        self.features_ = describe_columns(table, self.keep)
        values = as_floats(self.features_, table, by_name=False)
        trainer = self._trainer(table, values, targets, weight, groups)
        self._n_folds = len(trainer.splits)
        if checkpoint is not None and is_old:
            finish_old_fit(self, trainer, table, values, groups, checkpoint)
            return self

        settings = [
            each if self.strength == "auto" else each._replace(strength=float(self.strength))
            for each in tuning.settings_for(trainer.n_train)
        ]
        refit = is_time_ordered(trainer.splits) if self.refit is None else self.refit
        seconds = SETTINGS_TIME * ((self.time_limit or math.inf) - (time.monotonic() - started)) / (1 + 0.5 * refit)
        steps = self.steps or tuning.default_steps(trainer.n_train)
        with (
            limited_threads(self.n_jobs),
            checkpoint_folder(checkpoint) as folder,
            progress_bar("fit", self.progress) as report,
        ):
            trained = train_settings(trainer, settings, steps, seconds, folder, part_of(report, 0, 1 + refit))
            shares = self._blend(trainer, trained, values, folder)
            folds = trainer.fold_models(trained, shares)
            self._last_fold = trainer.splits[-1][1], folds[-1]
            self.folds_ = [trainer.refit(trained, shares, folder, part_of(report, 1, 2))] if refit else folds
        return self

    def _blend(self, trainer: Trainer, trained: list[Trained], values: np.ndarray, folder: Path | None) -> np.ndarray:
        """Learn all that the held-out rows can teach. Returns each setting's factor in the folds' models."""
        objective, held = trainer.targets.objective, trainer.out_of_fold(trained)
        coefficients = blend.choose(objective, held, self._blend_total)
        shares, strengths = coefficients / coefficients.sum(), np.array([each.setting.strength for each in trained])
        self.path_ = blend.strength_path(objective, held, strengths, shares, self._blend_total)
        self.strength_ = float(self.path_.strength[self.path_.share.idxmax()])
        final = blend.cross_fitted(objective, held, self._blend_total)
        self.cv_terms_ = blend.decomposition(objective, final)[1]
        self.cv_loss_ = self.cv_terms_["loss"]
        predictions = self._calibrate(Fitting(trainer, values, final, float(coefficients.sum()), folder))
        self.oof_predictions_ = np.full((len(values), *predictions.shape[1:]), np.nan, predictions.dtype)
        self.oof_predictions_[trainer.held_rows] = predictions
        return shares if trainer.targets.scale is None else coefficients  # a classifier's sum is its temperature

    # Predicting.

    def _values(self, x: Any) -> np.ndarray:
        """A frame's columns are found by name, if the training frame had names."""
        check_is_fitted(self)
        table = as_table(x, self)
        by_name = hasattr(self, "feature_names_in_") and any(isinstance(name, str) for name in table.columns)
        if not by_name and table.shape[1] != len(self.features_):
            raise ValueError(
                f"X has {table.shape[1]} features, but {type(self).__name__} is expecting "
                f"{len(self.features_)} features as input"
            )
        given, known = list(map(str, table.columns)), [feature.name for feature in self.features_]
        if not by_name and isinstance(x, pd.DataFrame) and given != known and sorted(given) == sorted(known):
            warnings.warn(
                "the columns are numbered in another order than in training, and are read by position: only names "
                "that are text are matched",
                stacklevel=3,
            )
        values = as_floats(self.features_, table, by_name=by_name)
        warn_of_surprises(self.features_, values)
        return values

    def _ensemble_output(self, values: np.ndarray) -> np.ndarray:
        return self._in_units(mean_output(self.folds_, values))

    def member_outputs(self, X: Any) -> np.ndarray:
        """Run every fold's members. A fold's member i is the blend of member i from each setting.

        Args:
            X: `(rows, columns)`, as in `fit`.

        Returns:
            `(folds × n_members, rows, ...)`, whose mean over the members is the ensemble's output: values,
            calibrated logits, or for the losses "poisson" and "squared_log" logarithms. A refit is one fold.
        """
        values = self._values(X)
        chunks = [np.concatenate(parts, dtype=float) for parts in fold_outputs(self.folds_, values)]
        return self._in_units(np.concatenate(chunks, axis=1))

    def decompose(self, X: Any, y: Any) -> Diagnosis:
        """Split the loss on these rows into the members' mean loss, less their ambiguity.

        Args:
            X: `(rows, columns)`, as in `fit`.
            y: those rows' targets.

        Returns:
            A `Diagnosis` of `member_outputs(X)`, under the loss that the members were trained on.
        """
        return self._decompose(self.member_outputs(X), y)


class Fitting(NamedTuple):
    """What a subclass calibrates on."""

    trainer: Trainer
    values: np.ndarray  # of every row
    held: blend.OutOfFold  # the cross-fitted blend
    total: float  # of the blend's coefficients
    folder: Path | None
