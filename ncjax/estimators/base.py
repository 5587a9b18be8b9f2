"""What the regressor and the classifier share: train a few settings on each fold, and blend them."""

import dataclasses
import math
import time
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import check_consistent_length, check_is_fitted, validate_data

from ncjax.data.checks import check_weights
from ncjax.diagnosis.result import Diagnosis
from ncjax.estimators.blend import Blend, decomposition, fit_blend, strength_path
from ncjax.estimators.explain import explain
from ncjax.estimators.fold_model import FoldModel, fold_outputs, mean_output
from ncjax.estimators.folds import check_folds, is_time_ordered
from ncjax.estimators.ids import relied_on
from ncjax.estimators.kinds import Networks
from ncjax.estimators.new_rows import LATER_DATES, Check, Table, loss_table, run_checks
from ncjax.estimators.objectives import Objective
from ncjax.estimators.plan import Plan, Problem, open_plan
from ncjax.estimators.schedule import train_settings
from ncjax.estimators.seen_rows import SeenRows, hash_rows
from ncjax.estimators.summary import summarise
from ncjax.estimators.surprises import warn_of_surprises
from ncjax.estimators.targets import Targets
from ncjax.estimators.trainer import Trained, Trainer
from ncjax.estimators.tuning import CAUTIOUS
from ncjax.estimators.values import as_floats, as_table
from ncjax.networks.protocol import Member
from ncjax.networks.tabular import TabularMLP
from ncjax.runtime.machine import limited_threads
from ncjax.runtime.progress import part_of, progress_bar
from ncjax.runtime.sizes import check_count
from ncjax.runtime.warn import warn
from ncjax.storage import PathLike

SETTINGS_TIME = 0.8  # their share of a time limit; the rest is for the blend and the intervals


def _leading_networks(trained: list[Trained], blend: Blend) -> Networks:
    """The setting of networks that has the largest share."""
    by_share = (trained[i].setting for i in np.argsort(-blend.coefficients, kind="stable"))
    return next((setting for setting in by_share if isinstance(setting, Networks)), CAUTIOUS)


class NCEstimator(BaseEstimator):
    """Subclasses turn `y` into `Targets`, and outputs back into predictions."""

    folds_: list[FoldModel]
    background_: np.ndarray | None
    _seen_rows: SeenRows | None  # None if an earlier release fitted it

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
        tags.input_tags.allow_nan = tags.input_tags.string = tags.input_tags.categorical = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "folds_")

    def __reduce_ex__(self, protocol: Any) -> Any:
        from ncjax.saving.pickles import reduce

        return reduce(self)

    def __setstate__(self, state: dict[str, Any]) -> None:
        from ncjax.migrations.pickles import restore_estimator

        restore_estimator(self, state)

    def _member_settings(self) -> tuple[Any, list[str]]:
        """The member, or the default one, and the names of its settings."""
        member = TabularMLP() if self.member is None else self.member
        return member, [field.name for field in dataclasses.fields(member)] if dataclasses.is_dataclass(member) else []

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Give the arguments, as in scikit-learn.

        Args:
            deep: whether to add the settings of the member, also the default one, such as `member__hidden`.

        Returns:
            The values by name.
        """
        member, names = self._member_settings()
        return super().get_params(deep) | {f"member__{name}": getattr(member, name) for name in names if deep}

    def set_params(self, **params: Any) -> Self:
        """Set arguments, as in scikit-learn. `member__hidden` and its like reach the member, also the default one.

        Args:
            **params: new values by name.

        Returns:
            This estimator.
        """
        own = {name.removeprefix("member__"): params.pop(name) for name in list(params) if name.startswith("member__")}
        super().set_params(**params)
        member, names = self._member_settings()
        if unknown := own.keys() - names:
            raise ValueError(f"the member has no setting {min(unknown)!r}; it has {names}")
        if "member" in params and params["member"] is None:  # as from `get_params`, whose defaults choose nothing
            own = {name: value for name, value in own.items() if value != getattr(member, name)}
        if any(value is not getattr(member, name) for name, value in own.items()) or (own and self.member is None):
            self.member = dataclasses.replace(member, **own)
        return self

    # What a subclass says.

    @property
    def _objective(self) -> Objective:
        """The loss that it was trained on."""
        raise NotImplementedError

    def _learn_targets(self, y: Any, weight: np.ndarray) -> Targets:
        raise NotImplementedError

    def _calibrate(self, trainer: Trainer, values: np.ndarray, blend: Blend) -> np.ndarray:
        """Learn what remains from the held-out rows, and return their predictions."""
        raise NotImplementedError

    def _learn_from_checks(self, table: Table, checks: list[Check]) -> list[Check]:
        """Learn how to predict for new rows, and return the checks as that would have left them."""
        return checks

    def _time_slots(self) -> list[int]:
        """The columns of `values` in which it expects later values than those of training."""
        return []

    def _outputs(self, values: np.ndarray, *, of_members: bool = False) -> np.ndarray:
        """The ensemble's `(rows, outputs)`, or every member's, with the members first."""
        if not of_members:
            return mean_output(self.folds_, values)
        return np.concatenate([np.concatenate(parts, dtype=float) for parts in fold_outputs(self.folds_, values)], 1)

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
        targets = self._learn_targets(y, weight)
        cv, seed = check_folds(self.cv, table, targets.values, groups), check_random_state(self.random_state)
        problem = Problem(self, table, targets, weight, groups, cv, int(seed.randint(2**31)))
        with (
            limited_threads(self.n_jobs),
            open_plan(problem, checkpoint) as (plan, values),
            progress_bar("fit", self.progress) as report,
        ):
            self.features_, self._n_folds = plan.encoder.features, len(plan.splits)
            real_weight = weight.copy()
            real_weight[plan.made_up] = 0
            vars(self).update(summarise(self.features_, values, y, targets, real_weight, problem.seed))
            self._seen_rows = SeenRows.of(
                hash_rows(self.features_, values, targets.objective.unscored(targets.values))[weight > 0],
                plan.has_copies,
            )
            trainer, left = plan.trainer(problem, values, checkpoint), self.time_limit or math.inf
            seconds = SETTINGS_TIME * (left - (time.monotonic() - started)) / (1 + 0.5 * plan.refit)
            trained = train_settings(trainer, plan.settings, plan.steps, seconds, part_of(report, 0, 1 + plan.refit))
            blend = self._blend(trainer, trained, values)
            folds = trainer.fold_models(trained, blend)
            self._last_fold = plan.splits[-1][1], folds[-1]
            leading = _leading_networks(trained, blend)
            self._check_new_rows(
                Table(self.features_, values, trainer.targets, real_weight, leading, problem.seed), plan
            )
            self.folds_ = trainer.refit(trained, blend, part_of(report, 1, 2)) if plan.refit else folds
        return self

    def _blend(self, trainer: Trainer, trained: list[Trained], values: np.ndarray) -> Blend:
        """Learn all that the held-out rows can teach."""
        blend = fit_blend(held := trainer.out_of_fold(trained))
        shares = blend.coefficients / blend.coefficients.sum()
        self.path_ = strength_path(held, [each.setting for each in trained], shares)
        self.strength_ = float(self.path_.groupby("strength").share.sum().idxmax())
        self.cv_terms_ = decomposition(blend.held)[1]
        self.cv_loss_ = self.cv_terms_["loss"]
        predictions = self._calibrate(trainer, values, blend)
        self.oof_predictions_ = np.full((len(values), *predictions.shape[1:]), np.nan, predictions.dtype)
        self.oof_predictions_[trainer.held_rows] = predictions
        return blend

    def _check_new_rows(self, table: Table, plan: Plan) -> None:
        """Measure the loss on later dates and on new ids, unless that is what the folds have measured."""
        held, fold = self._last_fold
        ids = dict.fromkeys([*plan.ids, *relied_on(fold, table.values, table.targets, held[table.weight[held] > 0])])
        checks = self._learn_from_checks(table, run_checks(table, plan.times, tuple(ids), plan.splits))
        if is_time_ordered(plan.splits):
            checks = [check for check in checks if check.kind != LATER_DATES]
        self.new_rows_ = loss_table(table, checks, self.cv_loss_)

    # Predicting.

    def _values(self, x: Any) -> np.ndarray:
        """New rows as floats. A frame's columns are found by name, if the training frame had names."""
        check_is_fitted(self)
        table, name = as_table(x, self), type(self).__name__
        had_names, has_names = hasattr(self, "feature_names_in_"), any(isinstance(own, str) for own in table.columns)
        is_reordered = sorted(map(str, table.columns)) == sorted(feature.name for feature in self.features_)
        by_name = (had_names and has_names) or (is_reordered and hasattr(x, "columns"))
        if not by_name and table.shape[1] != len(self.features_):
            raise ValueError(
                f"X has {table.shape[1]} features, but {name} is expecting {len(self.features_)} features as input"
            )
        if had_names != has_names:  # scikit-learn's own words, which users filter by
            has, fitted = ("has", "without") if has_names else ("does not have valid", "with")
            warn(f"X {has} feature names, but {name} was fitted {fitted} feature names")
        values = as_floats(self.features_, table, by_name=by_name)
        warn_of_surprises(self.features_, values, self._time_slots())
        return values

    def _predictions(self, values: np.ndarray) -> np.ndarray:
        """The classes' probabilities, or the targets' values: `(rows, outputs)`."""
        return self._objective.unscored(self._objective.loss.inverse_link(self._outputs(values)))

    def explain(self, X: Any, target: Any = None, *, background: Any = None, random_state: int = 0) -> pd.DataFrame:
        r"""Split each row's prediction into a baseline and a part for each column, which add up to it.

        $$f(x) = \mathbb{E}_z f(z) + \sum_j \phi_j(x)$$

        The parts are Shapley values against background rows $z$, estimated from sampled orders of the columns
        (Štrumbelj & Kononenko 2014). A regressor's are in the target's units. A classifier's are in log-odds,
        $\log(p / (1 - p))$, so `scipy.special.expit` of a row's sum is the class's probability.

        Args:
            X: `(rows, columns)`. A frame's columns are found by name.
            target: what to explain. For a classifier, a label or one for each row: by default the positive class of
                two, or each row's likeliest of more. For a regressor, a target's name or position, or else the first.
            background: rows to compare with, laid out like `X`. None takes made-up rows like the training rows.
            random_state: fixes the sampled orders. A row's parts do not depend on the other rows of `X`.

        Returns:
            A frame with a row for each of `X`'s, a column for each training column, and "baseline". Its
            `columns.name` says what was explained. A training column of that name becomes "baseline_given".
        """
        values = self._values(X)
        background = self.background_ if background is None else self._values(background)
        return explain(self, X, values, target, background, random_state)

    def member_outputs(self, X: Any) -> np.ndarray:
        """Run every fold's members. A fold's member i is the blend of member i from each setting.

        Args:
            X: `(rows, columns)`, as in `fit`.

        Returns:
            `(folds × n_members, rows, ...)`, whose mean over the members is the ensemble's output: values,
            calibrated logits, or for the losses "poisson" and "squared_log" logarithms. A refit is one fold.
        """
        return self._outputs(self._values(X), of_members=True)

    def decompose(self, X: Any, y: Any) -> Diagnosis:
        """Split the loss on these rows into the members' mean loss, less their ambiguity.

        Args:
            X: `(rows, columns)`, as in `fit`.
            y: those rows' targets.

        Returns:
            A `Diagnosis` of `member_outputs(X)`, under the loss that the members were trained on.
        """
        return self._decompose(self.member_outputs(X), y)
