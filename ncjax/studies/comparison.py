"""Any ways of training an ensemble, side by side on the same folds and keys."""

import copy
import functools
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
import pandas as pd
from jax import Array

from ncjax.engines.driver import DivergenceError
from ncjax.engines.predict import combination_weights, member_outputs
from ncjax.engines.sweeps.folds import check_raw_features, fold_preprocessor, preprocessed
from ncjax.engines.sweeps.results import half_width, t_test
from ncjax.engines.sweeps.splits import Split, make_splits, rows_at
from ncjax.runtime.keys import root_key, typed_key
from ncjax.runtime.progress import progress_bar
from ncjax.theory.arrays import check_finite, each_member
from ncjax.theory.combiners import average
from ncjax.theory.losses import SQUARED, Loss, loss_name
from ncjax.theory.predictions import combine
from ncjax.theory.targets import as_row_targets, check_pair
from ncjax.training.checks import as_indexable
from ncjax.training.measures import Metric, Metrics, check_metrics
from ncjax.training.model import Model

Method = Callable[[Array, Any, Any], Model]
Pair = tuple[Any, np.ndarray]  # some rows' features and targets

LABELS = ("method", "fold", "setting")
SCORES = ("test_loss", "member_loss", "error_rate", "validation_loss")


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Comparison:
    """The result of `compare`. It prints its `paired_test`.

    Attributes:
        splits: each fold's `(train, validation, test)` row positions.
        cpu_seconds: each method's CPU time for all its settings, as the median over the folds.
    """

    splits: tuple[Split, ...]
    cpu_seconds: dict[str, float]
    _runs: pd.DataFrame

    def __repr__(self) -> str:
        table = self.paired_test().to_string(index=False, float_format="{:.4g}".format, na_rep="")
        return f"Test loss on {len(self.splits)} folds, and its difference from the first method's\n{table}"

    def to_frame(self) -> pd.DataFrame:
        """List every method's scores on every fold.

        Returns:
            A row for each `method` and `fold`, with the `test_loss`, the members' mean `member_loss`, and whether it
            `diverged`, which leaves no scores. Where they apply it also has the `error_rate`, the `validation_loss`
            and the `setting` that the validation rows chose. Each of your `metrics` has a column.
        """
        return self._runs.copy()

    def paired_test(self, metric: str = "test_loss", *, baseline: str | None = None) -> pd.DataFrame:
        """Test each method against one of them, fold by fold, with two-sided t-tests.

        Folds share training rows, so the intervals are somewhat narrow. No p-value allows for the others.

        Args:
            metric: "test_loss", "member_loss", "error_rate", "validation_loss" or one of your `metrics`.
            baseline: the method to test against; by default the first.

        Returns:
            A row for each `method`, with its `mean`, its mean `difference` from the baseline, that difference's 95%
            interval from `low` to `high`, `t` and `p_value`. They leave out the folds that `diverged` counts.
        """
        available = [name for name in self._runs if name not in (*LABELS, "diverged")]
        if metric not in available:
            raise ValueError(f"metric must be one that this comparison has, {available}; got {metric!r}")
        scores = self._runs.pivot(index="fold", columns="method", values=metric)[list(self.cpu_seconds)]
        baseline = scores.columns[0] if baseline is None else baseline
        if baseline not in scores:
            raise ValueError(f"baseline must be one of the methods, {list(scores)}; got {baseline!r}")
        rows = []
        for method, by_fold in scores.items():
            differences = by_fold - scores[baseline]
            mean = differences.mean()
            half = half_width(differences.to_numpy())
            row = {
                "method": method,
                "mean": by_fold.mean(),
                "difference": mean,
                "low": mean - half,
                "high": mean + half,
            }
            t, p_value = t_test(differences.to_numpy()) if differences.count() > 1 else (np.nan, np.nan)
            rows.append(row | {"t": t, "p_value": p_value, "diverged": by_fold.isna().sum()})
        return pd.DataFrame(rows)


def _settings_by_method(methods: Any) -> dict[str, Mapping[Any, Method]]:
    """Each method's functions by setting. A method that is one function has the one setting None."""
    if not isinstance(methods, Mapping) or not methods:
        raise TypeError(f"methods must be a dict of names and functions of (key, x, y); got {methods!r}")
    settings = {
        name: functions if isinstance(functions, Mapping) else {None: functions} for name, functions in methods.items()
    }
    for name, functions in settings.items():
        if not functions or not all(map(callable, functions.values())):
            raise TypeError(
                f"method {name!r} must be a function of (key, x, y) that returns a Model, or a dict of such "
                f"functions by setting; got {type(methods[name]).__name__}"
            )
    return settings


def _classes(y: np.ndarray) -> np.ndarray | None:
    """The classes by which to stratify the folds, before any model has said what its loss is."""
    return y if y.ndim == 1 and y.dtype.kind in "iu" else SQUARED.classes(y)


def _check_rows(x: Any, y: Any, preprocess: Any) -> Pair:
    """The features and targets, with the checks that hold for any method, so that an error names the user's row."""
    y = np.asarray(y)
    if y.dtype.kind not in "biuf" or y.ndim not in (1, 2):
        raise ValueError(f"y must hold numbers, (rows,) or (rows, outputs); got dtype {y.dtype} and shape {y.shape}")
    check_finite("y", y)
    if preprocess is not None:
        return check_raw_features(x, y, preprocess), y
    return as_indexable(x, y), y


def _fold_rows(x: Any, y: np.ndarray, split: Split, preprocessor: Any) -> tuple[Pair, Pair | None, Pair]:
    """A fold's training, validation and test rows, after a `preprocessor` that learns from the first alone."""

    def scored_rows(positions: np.ndarray) -> Pair:
        return preprocessed(preprocessor, rows_at(x, positions)), y[positions]

    targets = y[split.train]
    train = (preprocessed(preprocessor, rows_at(x, split.train), training_targets=targets), targets)
    validation = scored_rows(split.validation) if len(split.validation) else None
    return train, validation, scored_rows(split.test)


@functools.partial(jax.jit, static_argnums=(0, 1))
def _losses(loss: Loss, combiner: Any, f: Array, y: Array, weights: Array | None) -> tuple[Array, Array, Array]:
    """The combined output, its mean loss, and the members' mean loss."""
    output = combine(f, weights=weights, loss=loss, combiner=combiner)
    f, d = check_pair(f, y, loss)
    return output, loss.value(output, d).mean(), average(each_member(loss.value, f, d), weights).mean()


def _measured(name: str, metric: Metric, f: Array, y: Any) -> float:
    """A user's metric as one number. One that has a value at each row, as `fit` takes them, is averaged."""
    values = np.asarray(metric(f, y.copy()))
    if values.dtype.kind not in "biuf" or values.shape[:1] not in ((), y.shape[:1]):
        raise ValueError(
            f"metric {name!r} must give a number, or one for each of {len(y)} rows; got {values.dtype} {values.shape}"
        )
    if not np.isfinite(values).all():
        raise ValueError(f"metric {name!r} is {values.mean()}, which no paired test can use")
    return float(values.mean())


def _scores(model: Model, x: Any, y: np.ndarray, classifies: bool, metrics: Metrics = ()) -> dict[str, float]:
    """The model's mean loss on these rows, its members', for classes its error rate, and the user's metrics."""
    loss = model.loss
    f = member_outputs(model, x)
    y = as_row_targets(loss, y, f.shape[-1] if loss.labels else None)
    output, *losses = jax.device_get(_losses(loss, model.combiner, f, y, combination_weights(model, x)))
    scores = dict(zip(("test_loss", "member_loss"), map(float, losses), strict=True))
    if classifies:
        scores["error_rate"] = float(np.mean(np.ravel(loss.decide(output)) != loss.classes(y)))
    return scores | {name: _measured(name, metric, f, y) for name, metric in metrics}


def _best_setting(
    settings: Mapping[Any, Method], key: Array, train: Pair, validation: Pair | None
) -> tuple[Model | None, dict[str, Any]]:
    """The model with the least validation loss, and its setting and that loss. It is None if all diverged."""
    best = None
    chosen = {}
    for setting, method in settings.items():
        try:
            model = method(key, *copy.deepcopy(train))  # so that one method cannot change the next one's rows
        except DivergenceError:
            continue
        if not isinstance(model, Model):
            raise TypeError(f"a method must return an ncjax Model, as fit does; got {type(model).__name__}")
        if model.diverged:  # as `train` reports it
            continue
        if validation is None:
            return model, {}  # it has only this setting
        loss = _scores(model, *validation, classifies=False)["test_loss"]
        if loss < chosen.get("validation_loss", np.inf):
            best = model
            chosen = {"validation_loss": loss} | ({} if setting is None else {"setting": setting})
    return best, chosen


def _require_one_loss(losses: dict[str, Loss]) -> None:
    if len(set(losses.values())) > 1:
        names = {name: loss_name(loss) or "its own" for name, loss in losses.items()}
        raise ValueError(f"the methods must share one loss, or their scores cannot be compared; they have {names}")


def compare(
    key: Array,
    methods: Mapping[str, Method | Mapping[Any, Method]],
    x: Any,
    y: Any,
    *,
    folds: Any = 5,
    validation: float | None = None,
    preprocess: Any = None,
    metrics: Mapping[str, Metric] | None = None,
    progress: bool = True,
) -> Comparison:
    """Cross-validate any ways of training an ensemble on the same folds and keys, so that their scores are paired.

    To vary only the strength or a recipe's fields, `sweep` is faster.

    Args:
        key: a JAX key, which fixes the folds, and the key that every method gets on each.
        methods: by name, a function `(key, x, y) ->` a `Model`, which gets a fold's training rows. Or a dict of
            such functions by setting, of which each fold's validation rows choose one. All must use one loss.
            A run that diverges is counted, and does not stop the others.
        x: features, as for `fit`; with `preprocess`, whatever that takes.
        y: targets, as for `fit`.
        folds: a number (shuffled, and stratified for classes), a scikit-learn splitter, or a list of
            `(train, test)` or `(train, validation, test)` row positions.
        validation: the fraction of each fold's training rows to hold out from every method, to choose settings on.
        preprocess: a scikit-learn transformer, cloned and fitted on each fold's training rows.
        metrics: your own scores by name, for the frame and the paired tests. Each maps the members' raw outputs
            `(M, rows, ...)` on a fold's test rows, and their targets, to a number. They choose no setting.
        progress: whether to draw a progress bar when stderr is a terminal.

    Returns:
        A `Comparison`, with `to_frame()` and `paired_test()`. `plot.comparison` draws it.

    Examples:
        >>> import jax, ncjax
        >>> recipe = ncjax.Recipe(member=ncjax.MLP((2,), "tanh"), epochs=20)
        >>> methods = {
        ...     "plain": lambda key, x, y: ncjax.fit(key, recipe, x, y, 0.0),
        ...     "NC": lambda key, x, y: ncjax.fit(key, recipe, x, y, 0.9),
        ... }
        >>> result = ncjax.compare(jax.random.key(0), methods, *ncjax.datasets.friedman(500))
        >>> len(result.to_frame()), result.paired_test().method.tolist()
        (10, ['plain', 'NC'])
    """
    words = np.asarray(root_key(key))
    settings = _settings_by_method(methods)
    checked_metrics = check_metrics(metrics, also_taken=(*LABELS, *SCORES))
    x, y = _check_rows(x, y, preprocess)
    splits = make_splits(folds, validation, x, y, _classes(y), words)
    tuned = [name for name, functions in settings.items() if len(functions) > 1]
    if tuned and not len(splits[0].validation):
        raise ValueError(f"choosing {tuned[0]!r}'s setting on test rows would flatter it: pass validation=0.2")

    runs = []
    losses = {}
    seconds = {name: [] for name in settings}
    with progress_bar("compare", progress) as report:
        for fold, split in enumerate(splits):
            preprocessor = fold_preprocessor(preprocess, words, fold)
            train, held_out, test = _fold_rows(x, y, split, preprocessor)
            for name, functions in settings.items():
                started = time.process_time()
                try:
                    model, row = _best_setting(functions, jax.random.fold_in(typed_key(words), fold), train, held_out)
                    if model is not None:
                        losses[name] = model.loss
                        row |= _scores(model, *test, model.loss.classes(y) is not None, checked_metrics)
                except Exception as error:
                    error.add_note(f"In method {name!r} on fold {fold}. A row number counts within that fold.")
                    raise
                _require_one_loss(losses)
                seconds[name].append(time.process_time() - started)
                runs.append({"method": name, "fold": fold, "test_loss": np.nan} | row | {"diverged": model is None})
                report(len(runs) / (len(splits) * len(settings)))
    table = pd.DataFrame(runs)
    table = table[[name for name in (*LABELS, *SCORES, *(metrics or ()), "diverged") if name in table]]
    return Comparison(splits=splits, cpu_seconds={k: float(np.median(v)) for k, v in seconds.items()}, _runs=table)
