"""What the regressor and the classifier share: train a few settings on each fold, and blend them."""

import dataclasses
import math
import time
from collections.abc import Sequence
from numbers import Integral, Real
from typing import Any, ClassVar, Self, cast

import numpy as np
import pandas as pd
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import check_consistent_length, check_is_fitted, validate_data

from ncjax.networks.catalogue import count_user_networks, describe, rebuild
from ncjax.runtime.blas import one_blas_thread
from ncjax.runtime.machine import limited_threads
from ncjax.runtime.messages import warn
from ncjax.runtime.progress import progress_bar
from ncjax.storage.arrays import require_shapes
from ncjax.storage.atomic import PathLike
from ncjax.storage.saved import Data, Pickled, Saveable, UserCode
from ncjax.studies.diagnosis.result import Diagnosis
from ncjax.tabular.columns.records import are_records
from ncjax.tabular.columns.schema import slots
from ncjax.tabular.columns.surprises import warn_of_surprises
from ncjax.tabular.columns.values import as_floats, as_table
from ncjax.tabular.estimators.arguments import Arguments
from ncjax.tabular.estimators.blend import Blend, Measures, frame_to_data
from ncjax.tabular.estimators.cross_validation import Trained, fold_models
from ncjax.tabular.estimators.distributions import Distributions, training_distributions
from ncjax.tabular.estimators.drift import NO_SUMMARIES, find_changes, with_effects
from ncjax.tabular.estimators.explain import explain
from ncjax.tabular.estimators.fold_model import FoldModel, fold_outputs, folds_from_data, folds_to_data, mean_output
from ncjax.tabular.estimators.folds import check_folds, is_time_ordered
from ncjax.tabular.estimators.kinds import CAUTIOUS
from ncjax.tabular.estimators.kinds.networks import Networks
from ncjax.tabular.estimators.new_rows import LATER_DATES, Check, TrainingTable, as_frame, loss_table
from ncjax.tabular.estimators.plan import Plan, Problem
from ncjax.tabular.estimators.stages import Stages, open_stages
from ncjax.tabular.estimators.summary import (
    BACKGROUND_ROWS,
    SeenRows,
    hash_rows,
    learn_baseline,
    target_names,
    typical_rows,
)
from ncjax.tabular.estimators.targets import Objective, Targets
from ncjax.training.checks import check_weights


def _leading_networks(trained: list[Trained], blend: Blend) -> Networks:
    """The setting of networks that has the largest share."""
    by_share = (trained[i].setting for i in np.argsort(-blend.coefficients, kind="stable"))
    return next((setting for setting in by_share if isinstance(setting, Networks)), CAUTIOUS)


class NCEstimator(Saveable, Arguments):
    """Subclasses turn `y` into `Targets`, and outputs back into predictions."""

    # What a fit learns: first what is saved as it is, and then the rest. A subclass adds its own.
    _PLAIN_ATTRIBUTES: ClassVar[tuple[str, ...]] = (
        *("n_features_in_", "feature_names_in_", "target_names_", "baselines_", "background_"),
        *("strength_", "oof_predictions_", "cv_loss_", "cv_terms_", "_n_folds"),
    )
    _OTHER_ATTRIBUTES: ClassVar[tuple[str, ...]] = (
        "features_",
        "folds_",
        "path_",
        "new_rows_",
        "_seen_rows",
        "_distributions",
        "_last_fold",
    )

    folds_: list[FoldModel]
    n_features_in_: int
    background_: np.ndarray | None
    _seen_rows: SeenRows | None  # None if an earlier release fitted it
    _distributions: tuple[Distributions, ...]  # one for each way to count the rows, or none from an earlier release

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = tags.input_tags.categorical = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "folds_")

    # What a subclass says.

    @property
    def _objective(self) -> Objective:
        """The loss that it was trained on."""
        raise NotImplementedError

    def _learn_targets(self, y: Any, weight: np.ndarray) -> Targets:
        raise NotImplementedError

    @property
    def _n_outputs(self) -> int:
        """How many outputs each member gives for a row."""
        raise NotImplementedError

    def _learn_scale(self, plan: Plan, blend: Blend) -> None:
        """Keep what sets the scale of the predictions."""
        raise NotImplementedError

    def _held_out_predictions(self, blend: Blend) -> np.ndarray:
        """The blend's predictions for the rows that the folds held out, as the user gets them."""
        raise NotImplementedError

    def _fit_intervals(self, stages: Stages, plan: Plan, held_rows: np.ndarray, blend: Blend) -> None:
        """Learn how far off a prediction may be, from the blend's errors on the `held_rows`. Only numbers need it."""

    def _learn_from_checks(self, stages: Stages, table: TrainingTable, checks: list[Check]) -> list[Check]:
        """Learn how to predict for new rows, and return the checks as that would have left them."""
        return checks

    def _time_slots(self) -> list[int]:
        """The columns of `values` in which it expects later values than those of training."""
        return []

    @property
    def _effect_units(self) -> np.ndarray | float:
        """What to divide the changes in a row's `_predictions` by, so that their sizes add up to its effect."""
        raise NotImplementedError

    def _outputs(self, values: np.ndarray, *, of_members: bool = False) -> np.ndarray:
        """The ensemble's `(rows, outputs)`, or every member's, with the members first."""
        if not of_members:
            return mean_output(values, self.folds_)
        return np.concatenate([np.concatenate(parts, dtype=float) for parts in fold_outputs(self.folds_, values)], 1)

    def _decompose(self, outputs: np.ndarray, y: Any) -> Diagnosis:
        raise NotImplementedError

    # Fitting.

    def _check_problem(self, table: pd.DataFrame, y: Any, sample_weight: Any, groups: Any) -> Problem:
        validate_data(self, table, y, skip_check_array=True)
        check_consistent_length(table, y)
        weight = check_weights(sample_weight, len(table)).astype(float)
        if not weight.any():
            raise ValueError("sample_weight is zero for every row")
        targets = self._learn_targets(y, weight)
        cv = check_folds(self.cv, table, targets.values, groups)
        seed = int(check_random_state(self.random_state).randint(2**31))
        return Problem(estimator=self, table=table, targets=targets, weight=weight, groups=groups, cv=cv, seed=seed)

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
        deadline = time.monotonic() + (self.time_limit if isinstance(self.time_limit, Real) else math.inf)
        table = as_table(X, self)
        self._check_arguments(checkpoint)
        vars(self).pop("folds_", None)  # a fit that fails must not leave half of the last one in use
        problem = self._check_problem(table, y, sample_weight, groups)
        with (
            limited_threads(self.n_jobs),
            one_blas_thread(),
            progress_bar("fit", self.progress) as report,
            open_stages(problem, checkpoint, report) as stages,
        ):
            plan = stages.plan()
            self._keep_summary(plan, y)

            folds = plan.encode()
            trained = stages.train(plan, folds, seconds_left=deadline - time.monotonic())

            out_of_fold = folds.out_of_fold(trained)
            blend = stages.blend(out_of_fold)
            self._learn_scale(plan, blend)
            self._keep_predictions(blend, folds.held_rows, n_rows=len(table))

            measures = stages.measure(out_of_fold, trained, blend)
            self._keep_measures(measures)

            self._fit_intervals(stages, plan, folds.held_rows, blend)

            models = fold_models(trained, blend)
            self._fit_to_new_rows(stages, plan, _leading_networks(trained, blend), last_fold=models[-1])

            self.folds_ = stages.refit(folds.table, trained, blend) if plan.refit else models
        return self

    def _keep_summary(self, plan: Plan, y: Any) -> None:
        """Keep what `evaluate`, `explain` and `drift` need to know of the training table."""
        targets = plan.targets
        truth = targets.objective.unscored(targets.values)
        by_target = truth.reshape(len(truth), -1).T
        n_classes = targets.n_outputs if targets.scale is None else 0
        rng = np.random.default_rng(plan.problem.seed)
        self.features_ = plan.features
        self.target_names_ = target_names(y, len(by_target))
        self.baselines_ = tuple(learn_baseline(column, plan.real_weight, n_classes) for column in by_target)
        self.background_ = typical_rows(plan.features, plan.values, plan.real_weight, BACKGROUND_ROWS, rng)
        hashes = hash_rows(plan.features, plan.values, truth)
        self._seen_rows = SeenRows.of(hashes[plan.problem.weight > 0], has_copies=plan.copies is not None)
        self._distributions = training_distributions(plan)
        self._n_folds = len(plan.splits)

    def _keep_measures(self, measures: Measures) -> None:
        self.path_ = measures.path
        self.strength_ = float(measures.path.groupby("strength").share.sum().idxmax())
        self.cv_terms_ = measures.terms
        self.cv_loss_ = measures.terms["loss"]

    def _keep_predictions(self, blend: Blend, held_rows: np.ndarray, n_rows: int) -> None:
        predictions = self._held_out_predictions(blend)
        self.oof_predictions_ = np.full((n_rows, *predictions.shape[1:]), np.nan, predictions.dtype)
        self.oof_predictions_[held_rows] = predictions

    def _fit_to_new_rows(self, stages: Stages, plan: Plan, setting: Networks, last_fold: FoldModel) -> None:
        """Try later dates and new ids, learn how to predict for them, and keep the loss to expect there."""
        _, held = plan.splits[-1]
        self._last_fold = (held, last_fold)
        table = TrainingTable(
            features=plan.features,
            values=plan.values,
            targets=plan.targets,
            weight=plan.real_weight,
            setting=setting,
            seed=plan.problem.seed,
        )
        checks = stages.try_new_rows(plan, table, last_fold)
        checks = self._learn_from_checks(stages, table, checks)
        if is_time_ordered(plan.splits):  # the folds have measured later dates already
            checks = [check for check in checks if check.kind != LATER_DATES]
        self.new_rows_ = loss_table(table, checks, self.cv_loss_)

    # Predicting.

    def _read(self, x: Any) -> np.ndarray:
        """New rows as floats. A frame's columns are found by name, if the training frame had names."""
        check_is_fitted(self)
        table = as_table(x, self, needed=[feature.name for feature in self.features_ if feature.used])
        name = type(self).__name__
        had_names = hasattr(self, "feature_names_in_")
        has_names = any(isinstance(column, str) for column in table.columns)
        is_reordered = sorted(map(str, table.columns)) == sorted(feature.name for feature in self.features_)
        by_name = are_records(x) or (had_names and has_names) or (is_reordered and hasattr(x, "columns"))
        if not by_name and table.shape[1] != len(self.features_):
            raise ValueError(
                f"X has {table.shape[1]} features, but {name} is expecting {len(self.features_)} features as input"
            )
        if had_names != has_names and not are_records(x):  # scikit-learn's own words, which users filter by
            has, fitted = ("has", "without") if has_names else ("does not have valid", "with")
            warn(f"X {has} feature names, but {name} was fitted {fitted} feature names")
        return as_floats(self.features_, table, by_name=by_name)

    def _values(self, x: Any) -> np.ndarray:
        """New rows as floats, with a warning of any that look like mistakes."""
        values = self._read(x)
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
            X: `(rows, columns)`, or a dict or a list of dicts. Their keys, like a frame's columns, are found by name.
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

    def _drift(self, values: np.ndarray, groups: np.ndarray | None, training: Sequence[Distributions]) -> pd.DataFrame:
        units = self._effect_units
        changes = find_changes(training, self.features_, values, groups)
        return with_effects(changes, values, lambda rows: self._predictions(rows) / units)

    def drift(self, X: Any, *, groups: Any = None, reference: Any = None) -> pd.DataFrame:
        r"""Say which columns of new rows are no longer distributed as in training. It needs no labels.

        $$\text{shift} = \max_S\, \lvert P_\text{new}(S) - P_\text{training}(S) \rvert$$

        Here $S$ is any range of a number (Kuiper 1960), or any set of categories. A blank counts as a value. A date
        that is simply later is no shift, for as long again as the training dates span, up to five years.

        Args:
            X: `(rows, columns)`, or a list of dicts. Their keys, like a frame's columns, are found by name.
            groups: `(rows,)`, if rows are not independent, as a customer's visits are not.
            reference: rows to compare with, laid out like `X`. None takes the fit's summaries of the training rows,
                which a model from before release 0.3 lacks.

        Returns:
            A frame with a row for each column that the model uses. `shift` is from 0 to 1. `effect` is how far a
            prediction moves, on average, if the shift is undone: in probability, or as a share of the target's
            standard deviation. Only the 200 most shifted columns have one. `drifted` is whether the shift is at
            least 0.03, and more than chance explains: in rows like the training rows, at most one batch in twenty
            has any such column.

        Examples:
            >>> import ncjax, numpy as np
            >>> x = np.random.default_rng(0).normal(size=(400, 2))
            >>> model = ncjax.NCRegressor(random_state=0, steps=100).fit(x[:200], x[:200].sum(1))
            >>> model.drift(x[200:] + [0, 2]).drifted.tolist()
            [False, True]
        """
        values = self._read(X)
        training = self._distributions
        if reference is not None:
            rows = self._read(reference)
            of_reference = Distributions.of(self.features_, rows, np.ones(len(rows)), self._time_slots())
            # Only the fit's summaries know which of a classifier's numbers are times.
            training = [dataclasses.replace(of_reference, is_time=training[0].is_time) if training else of_reference]
        if not training:
            raise ValueError(NO_SUMMARIES)
        if groups is not None:
            if np.size(groups) != len(values):
                raise ValueError(f"X has {len(values):,} rows, and groups has the shape {np.shape(groups)}")
            groups = pd.factorize(np.ravel(groups), use_na_sentinel=False)[0]
        return self._drift(values, groups, training)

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

    # Saving.

    def _arguments(self) -> Data:
        """The arguments of our own class, of which this may be a user's subclass."""
        ours = next(cls for cls in type(self).__mro__ if cls.__module__.startswith("ncjax."))
        names = cast(type[NCEstimator], ours)._get_param_names()
        return {name: getattr(self, name) for name in names} | {"member": describe(self.member)}

    def _to_data(self) -> Data:
        check_is_fitted(self)
        n_folds = getattr(self, "_n_folds", len(self.folds_))
        # A splitter or a random generator would need code to rebuild, and prediction needs neither.
        plain_arguments = self._arguments() | {
            "cv": self.cv if isinstance(self.cv, Integral | None) else max(2, n_folds),
            "refit": len(self.folds_) < n_folds or self.refit,  # which a splitter may have turned on
            "random_state": self.random_state if isinstance(self.random_state, Integral) else None,
        }
        return folds_to_data(self.folds_) | {
            "params": plain_arguments,
            "fitted": {name: getattr(self, name) for name in self._PLAIN_ATTRIBUTES if hasattr(self, name)},
            "path": frame_to_data(self.path_),
            "new_rows": self.new_rows_.to_dict("list"),
            "seen_rows": self._seen_rows and self._seen_rows.to_data(),
            "distributions": list(map(vars, self._distributions)),
        }

    @classmethod
    def _from_data(cls, data: Data, code: UserCode) -> Self:
        arguments = data["params"] | {"member": rebuild(data["params"]["member"], code.member)}
        estimator = cls(**arguments)
        if data["fitted"] is not None:
            estimator._restore_fitted(data, code)
        return estimator

    def _restore_fitted(self, data: Data, code: UserCode) -> None:
        for name in self._PLAIN_ATTRIBUTES:
            if name in data["fitted"]:  # a table may have no names, and the first formats kept less
                setattr(self, name, data["fitted"][name])
        self.folds_ = folds_from_data(data, code, self._n_outputs)
        self.features_ = self.folds_[0].encoder.features
        path = data["path"]
        require_shapes(**{name: (column, np.shape(path["strength"])) for name, column in path.items()})
        require_shapes(columns=(self.features_, (self.n_features_in_,)))
        if self.background_ is not None:
            require_shapes(background=(self.background_, (BACKGROUND_ROWS, len(slots(self.features_)))))
        self.path_ = pd.DataFrame(path)
        self.new_rows_ = as_frame(**data["new_rows"])
        self._seen_rows = data["seen_rows"] and SeenRows.from_data(data["seen_rows"])
        self._distributions = tuple(Distributions.from_data(part, self.features_) for part in data["distributions"])

    def _for_pickle(self) -> Pickled:
        # A pickle keeps the arguments as they are, such as a splitter, and whatever the user has added.
        saved = (*self._PLAIN_ATTRIBUTES, *self._OTHER_ATTRIBUTES, "member")
        attributes = {name: value for name, value in vars(self).items() if name not in saved}
        if self.__sklearn_is_fitted__():
            data = self._to_data()
            code = self.folds_[0].models[0]._user_code()
        else:
            data: Data = {"params": self._arguments(), "fitted": None}
            code = UserCode()
        if count_user_networks(data["params"]["member"]):
            attributes["member"] = self.member
            data["params"]["member"] = None
        return Pickled(data=data, code=code, attributes=attributes)
