"""A sweep's results and their statistics."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import special

from ncjax.engines.sweeps.splits import Split
from ncjax.storage.arrays import require_shapes
from ncjax.storage.saved import Data, Pickled, Saveable, UserCode
from ncjax.theory.rules import Rule
from ncjax.training.model import Model
from ncjax.training.run import colluding

METRICS = (
    "test_loss",
    "member_loss",
    "ambiguity",
    "error_rate",
    "validation_loss",
    "validation_error_rate",
    "best_epoch",
)


WITHOUT_MODELS = "save dataclasses.replace(result, models=None, preprocessors=None), and the models apart"


def mean_and_error(samples: np.ndarray) -> tuple[float, float, int]:
    """The mean of the finite samples, its standard error and the degrees of freedom."""
    samples = samples[np.isfinite(samples)].astype(float)
    n = samples.size
    return samples.mean() if n else np.nan, samples.std(ddof=1) / np.sqrt(n) if n > 1 else np.nan, n - 1


def half_width(samples: np.ndarray, confidence: float = 0.95) -> float:
    """Half of Student's interval for the mean."""
    _, error, freedom = mean_and_error(samples)
    return error * special.stdtrit(freedom, (1 + confidence) / 2)


def t_test(differences: np.ndarray) -> tuple[float, float]:
    """Student's t for a mean of 0 among the finite differences, and its two-sided p-value."""
    mean, error, freedom = mean_and_error(differences)
    without_spread = np.copysign(np.inf, mean) if mean else 0.0
    t = mean / error if error else without_spread
    return t, 2 * special.stdtr(freedom, -abs(t))


def _fold_means(runs: np.ndarray) -> np.ndarray:
    return np.array([mean_and_error(fold)[0] for fold in runs])


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Sweep(Saveable):
    """The result of `sweep`. It prints its `summary`, and each array of scores is `(strengths, folds, trials)`.

    A diverged run keeps those of its scores that are finite, but the statistics leave it out and count it.
    With a grid, the first axis has every strength at each of its settings in turn.

    Attributes:
        strengths: the strength of each entry along the first axis.
        rule: the recipe's, which says what the strengths mean.
        engine: the name of the engine that trained the runs.
        diverged: whether each run diverged.
        test_loss: the ensemble's mean loss on the test rows.
        member_loss: the members' mean loss on the test rows.
        ambiguity: on the test rows; None for a `Loss` without a divergence.
        error_rate: on the test rows; None unless the targets are class labels, 0/1 or one-hot.
        validation_loss: None without validation rows, as is `validation_error_rate`.
        best_epoch: how many epochs the scored weights were trained for.
        splits: each fold's `(train, validation, test)` row positions.
        models: with `keep_models`, an object array of `Model`s. They take preprocessed rows.
        preprocessors: with `keep_models`, each fold's fitted `preprocess`.
        settings: what else sets the entries of `strengths` apart, as an array like it under each name. It has
            the grid's fields, and `step_scale` unless that is 1 throughout. Every table shows these.
        metrics: your own, on the test rows, and under "validation_" and their names on the validation rows.
    """

    strengths: np.ndarray
    rule: str | Rule
    engine: str
    splits: tuple[Split, ...]
    test_loss: np.ndarray
    member_loss: np.ndarray
    best_epoch: np.ndarray
    diverged: np.ndarray
    ambiguity: np.ndarray | None = None
    error_rate: np.ndarray | None = None
    validation_loss: np.ndarray | None = None
    validation_error_rate: np.ndarray | None = None
    models: np.ndarray | None = None
    preprocessors: tuple[Any, ...] | None = None
    settings: dict[str, np.ndarray] | None = None
    metrics: dict[str, np.ndarray] | None = None

    def _to_data(self) -> Data:
        if any(fitted is not None for fitted in self.preprocessors or ()):
            raise ValueError(f"a fitted preprocess is code, which a file cannot hold: {WITHOUT_MODELS}")
        models = [] if self.models is None else list(self.models.flat)
        for parts in zip(*(model._user_code() for model in models), strict=True):
            if len(set(parts) - {None}) > 1:
                raise ValueError(
                    f"load takes one network, loss and combiner of your own, and this has more: {WITHOUT_MODELS}"
                )
        return vars(self) | {
            "splits": [tuple(split) for split in self.splits],
            "rule": self.rule if isinstance(self.rule, str) else "your own",
            "models": [replace(model, diverged=False)._to_data() for model in models],
        }

    @classmethod
    def _from_data(cls, data: Data, code: UserCode) -> Self:
        diverged = data["diverged"]
        shape = (len(data["strengths"]), len(data["splits"]), diverged.shape[-1])
        scores = {name: value for name, value in data.items() if isinstance(value, np.ndarray) and name != "strengths"}
        scores |= data["metrics"] or {}
        require_shapes(**{name: (values, shape) for name, values in scores.items()})
        models = None
        if data["models"]:
            require_shapes(models=(data["models"], (diverged.size,)))
            models = np.empty(shape, object)
            for index, saved in zip(np.ndindex(shape), data["models"], strict=True):
                models[index] = replace(Model._from_data(saved, code), diverged=bool(diverged[index]))
        splits = tuple(Split(*split) for split in data["splits"])
        arguments: Data = data | {"splits": splits, "models": models}
        return cls(**arguments)

    def _for_pickle(self) -> Pickled:
        # Unlike a file, a pickle can hold code, so the models and preprocessors pickle themselves.
        attributes = {"models": self.models, "preprocessors": self.preprocessors, "rule": self.rule}
        data = replace(self, models=None, preprocessors=None)._to_data()
        return Pickled(data=data, code=UserCode(), attributes=attributes)

    def __repr__(self) -> str:
        _, folds, trials = self.test_loss.shape
        table = self.summary().to_string(index=False, float_format="{:.4g}".format)
        text = f"Sweep of {folds} folds × {trials} trials on the {self.engine} engine\n{table}"
        n_colluded = self._colluded().sum()
        if n_colluded:
            text += f"\nIn {n_colluded} diverged runs the members' errors cancel: see to_frame() and divergence_factor."
        return text

    def _colluded(self) -> np.ndarray:
        return self.diverged & colluding(self.test_loss, self.member_loss)

    def _scores(self) -> dict[str, np.ndarray]:
        return {name: getattr(self, name) for name in METRICS if getattr(self, name) is not None} | (self.metrics or {})

    def to_frame(self) -> pd.DataFrame:
        """List every run.

        Returns:
            A row for each run, with its strength, settings, `fold`, `trial` and scores, and whether it `diverged`.
            `colluded` marks the diverged runs whose members' loss is over 100 times the ensemble's, which is finite.
        """
        entry, fold, trial = np.indices(self.test_loss.shape).reshape(3, -1)
        settings = {
            name: values[entry] for name, values in ({"strength": self.strengths} | (self.settings or {})).items()
        }
        scores = self._scores() | {"diverged": self.diverged, "colluded": self._colluded()}
        return pd.DataFrame(
            settings | {"fold": fold, "trial": trial} | {name: values.ravel() for name, values in scores.items()}
        )

    def _values(self, metric: str) -> np.ndarray:
        available = list(self._scores())
        if metric not in available:
            raise ValueError(f"metric must be one that this sweep has, {available}; got {metric!r}")
        return np.where(self.diverged, np.nan, self._scores()[metric])

    def _table(self, rows: list[dict[str, Any]]) -> pd.DataFrame:
        table = pd.DataFrame({"strength": self.strengths} | (self.settings or {})).join(pd.DataFrame(rows))
        return table.assign(runs=(~self.diverged).sum((1, 2)), diverged=self.diverged.sum((1, 2)))

    def summary(self) -> pd.DataFrame:
        """Average the scores over folds and trials.

        Returns:
            A row for each strength, with the mean of each score and the counts of scored and diverged runs.
        """
        metrics = {name: self._values(name) for name in self._scores()}
        return self._table(
            [{name: mean_and_error(runs[i])[0] for name, runs in metrics.items()} for i in range(len(self.strengths))]
        )

    def intervals(self, metric: str = "test_loss", *, confidence: float = 0.95) -> pd.DataFrame:
        """Put two of Student's confidence intervals around each strength's mean score.

        Folds share training rows, so even the interval from the folds' means is somewhat narrow.

        Args:
            metric: the name of a score, such as "test_loss", "error_rate" or one of your own.
            confidence: the intervals' level, between 0 and 1.

        Returns:
            A row for each strength, with its `mean` and `standard_error`. `low` and `high` treat all runs as
            independent, as the papers do. Runs that share a fold are not, so `fold_low` and `fold_high` come from
            the folds' means; with one fold they are NaN.
        """
        if not 0 < confidence < 1:
            raise ValueError(f"confidence must be between 0 and 1; got {confidence!r}")
        rows = []
        for runs in self._values(metric):
            mean, error, _ = mean_and_error(runs)
            row = {"mean": mean, "standard_error": error}
            for prefix, samples in (("", runs), ("fold_", _fold_means(runs))):
                half = half_width(samples, confidence)
                row |= {f"{prefix}low": mean - half, f"{prefix}high": mean + half}
            rows.append(row)
        return self._table(rows)

    def _baselines(self) -> list[int]:
        """For each entry, the one at strength 0 with the same settings."""
        zeros = np.flatnonzero(self.strengths == 0)
        if not len(zeros):
            raise ValueError(f"a paired test needs strength 0 in the sweep; it has {self.strengths.tolist()}")
        baselines = []
        for i in range(len(self.strengths)):
            alike = zeros
            for name, values in (self.settings or {}).items():
                same = [j for j in alike if values[j] == values[i]]
                if not same and len({values[j] for j in alike}) > 1:
                    raise ValueError(f"a paired test needs strength 0 at each {name}, and {values[i]} has none")
                alike = same or alike  # a scale may follow the strength, as `as_liu`'s does
            baselines.append(int(alike[0]))
        return baselines

    def paired_test(self, metric: str = "test_loss") -> pd.DataFrame:
        """Test each strength against strength 0, run by run, with two-sided t-tests.

        Pairs share their settings. If strength 0 was run at one step scale only, all are paired with that, and
        the column `baseline_step_scale` says so.

        Args:
            metric: the name of a score, such as "test_loss", "error_rate" or one of your own.

        Returns:
            A row for each strength, with the mean `difference`. `t` and `p_value` treat the runs as independent,
            and `fold_t` and `fold_p_value` use the folds' means.
        """
        values = self._values(metric)
        baselines = self._baselines()
        rows = []
        for differences in values - values[baselines]:
            tests = (*t_test(differences), *t_test(_fold_means(differences)))
            row = dict(zip(("t", "p_value", "fold_t", "fold_p_value"), tests, strict=True))
            rows.append({"difference": mean_and_error(differences)[0]} | row)
        unlike = {
            name: setting for name, setting in (self.settings or {}).items() if (setting[baselines] != setting).any()
        }
        return self._table(rows).assign(**{f"baseline_{name}": setting[baselines] for name, setting in unlike.items()})

    def best_strength(self) -> Any:
        """Choose a strength on the validation rows, so the sweep must have had some.

        Returns:
            The strength with the least mean validation loss, among those at which no run diverged. Where the
            strengths were run at several settings, of a grid or of `step_scale`, a Series with each setting's
            strength, the best setting first; it is NaN for one that diverged at every strength.
        """
        if self.validation_loss is None:
            raise ValueError("choosing on test rows would flatter the result: run sweep with validation=0.2")
        means = self._values("validation_loss").mean((1, 2))
        if np.isnan(means).all():
            raise ValueError("runs diverged at every strength, so none is best")
        table = pd.DataFrame({"strength": self.strengths} | (self.settings or {}))
        names = [name for name in table.columns[1:] if table[name].nunique() > 1]
        if "step_scale" in names and not table.drop_duplicates().drop(columns="step_scale").duplicated().any():
            names.remove("step_scale")  # it follows the strength, as `as_liu`'s does
        ranked = table.assign(strength=np.where(np.isnan(means), np.nan, self.strengths)).iloc[
            means.argsort(kind="stable")
        ]
        return ranked.groupby(names, sort=False).strength.first() if names else float(ranked.strength.iloc[0])


def paired_half_widths(result: Sweep, metric: str, by_fold: bool) -> list[float]:
    """Half the 95% interval of each entry's difference from strength 0."""
    values = result._values(metric)
    return [half_width(_fold_means(runs) if by_fold else runs) for runs in values - values[result._baselines()]]


def join_settings(parts: list[tuple[dict[str, Any], Sweep]]) -> Sweep:
    """The sweeps of a grid's settings, each with its labels, as one."""

    def joined(tables: list[dict[str, Any]], blank: Any) -> dict[str, np.ndarray]:
        names = dict.fromkeys(name for table in tables for name in table)
        return {name: np.concatenate([table.get(name, blank) for table in tables]) for name in names}

    first = parts[0][1]
    arrays = []
    settings = []
    for labels, result in parts:
        arrays.append({name: value for name, value in vars(result).items() if isinstance(value, np.ndarray)})
        repeated = {name: np.full(len(first.strengths), label) for name, label in labels.items()}
        settings.append(repeated | (result.settings or {}))
    no_score = np.full(first.diverged.shape, np.nan)  # for a setting whose loss lacks it
    return replace(
        first,
        **joined(arrays, no_score),
        settings=joined(settings, blank=None),
        metrics=joined([result.metrics or {} for _, result in parts], no_score) or None,
        engine=" and ".join(dict.fromkeys(result.engine for _, result in parts)),
    )
