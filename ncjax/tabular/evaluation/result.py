"""An evaluation: all that the report shows, as data."""

import functools
import itertools
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from ncjax.storage.atomic import PathLike, check_writable, write_atomically
from ncjax.tabular.estimators.drift import NO_SUMMARIES
from ncjax.tabular.evaluation import columns, text, words
from ncjax.tabular.evaluation.measures import Scores, training_loss
from ncjax.tabular.evaluation.rows import Labelled


@dataclass(frozen=True, repr=False, eq=False)
class Evaluation:
    """How good a model's predictions are on rows that it did not train on.

    Attributes:
        description: which rows those are, in words.
        decomposition: the `loss`, which is the `member_loss` less the `ambiguity` plus a `remainder`.
        coverage: what a regressor's intervals aim at.
    """

    description: str
    decomposition: dict[str, float]
    coverage: float
    _scores: list[Scores]  # for each target
    _rows: Labelled  # that were scored
    _unseen: tuple[Any, Labelled]  # a model and rows that are new to it, to try the columns on
    _warned: tuple[str, ...] = ()  # while it was made
    _given: Labelled | None = None  # with any training rows still among them; None after a fit, as nothing is new

    @property
    def loss_name(self) -> str:
        """The loss that the model was trained on, in words."""
        return training_loss(self._unseen[0])[0]

    @property
    def verdict(self) -> str:
        """Whether the model is of use, in words: a line for each target."""
        return "\n".join(map(words.verdict, self._scores))

    @property
    def passes(self) -> bool:
        """Whether every target's verdict is good: it beats the baseline, with intervals or choices that are of use."""
        return all(words.tone(scores) == "good" for scores in self._scores)

    @property
    def beats_baseline(self) -> bool | None:
        """Whether it gains on the baseline by over two standard errors, for every target. None on training rows."""
        verdicts = [scores.beats_baseline() for scores in self._scores]
        return None if None in verdicts else all(verdicts)

    @property
    def positive(self) -> Any:
        """The label that average precision and the thresholds are for. None unless there are two classes."""
        scores = self._scores[0]
        return None if scores.policy.positive is None else scores.classes[scores.policy.positive]

    @property
    def classes(self) -> pd.DataFrame | None:
        """A row for each class, with its number of `rows`, its `recall` and its `precision`. None for a regressor."""
        return self._scores[0].by_class() if self._scores[0].classes else None

    @property
    def confusion(self) -> pd.DataFrame | None:
        """Counts, with a row for each true class and a column for each chosen one. None for a regressor."""
        classes = self._scores[0].classes
        if not classes:
            return None
        return pd.DataFrame(self._scores[0].confusion(), classes, classes).rename_axis(index="true", columns="chosen")

    @property
    def thresholds(self) -> pd.DataFrame | None:
        """Some `threshold`s for the positive class, with their `precision`, `recall` and share of rows `flagged`.

        They are a half, any threshold of yours, and those at which the recall reaches seven levels from 10% to 90%.
        """
        positive = self._scores[0].policy.positive
        return None if positive is None else self._scores[0].thresholds(positive)

    @functools.cached_property
    def _giveaways(self) -> dict[str, list[tuple[str, ...]]]:
        features = self._unseen[0].features_
        return {scores.target: columns.giveaways(features, self._rows.values, scores) for scores in self._scores}

    @functools.cached_property
    def giveaways(self) -> dict[str, list[str]]:
        """For each target, the columns that predict it almost perfectly, alone or by their gap, and so may leak it.

        They are looked for when the model halves the baseline's error, on 30 rows or more and up to 50 classes. A tree
        on each column alone is cross-validated on up to 2,000 rows, and must explain 90% of the variance of the
        classes, or 97% of that of the target's ranks.
        """
        return {target: list(dict.fromkeys(itertools.chain(*found))) for target, found in self._giveaways.items()}

    @functools.cached_property
    def drift(self) -> pd.DataFrame | None:
        """The estimator's `drift` on these rows. None after a fit, and for a model from before release 0.3."""
        model, _ = self._unseen
        if self._given is None or not model._distributions:
            return None
        return model._drift(self._given.values, self._given.groups, model._distributions)

    @property
    def warnings(self) -> list[str]:
        """Every warning that ncjax gave on the way, and one for each giveaway and for any drift."""
        found = list(self._warned)
        for target, giveaways in self._giveaways.items():
            found += [words.giveaway(names, target) for names in giveaways]
        if self.drift is None and self._given is not None:
            found.append(NO_SUMMARIES)
        if self.drift is not None and self.drift.drifted.any():
            found.append(words.drift(self.drift))
        return found

    @functools.cached_property
    def importances(self) -> pd.Series | None:
        """By what share the error rises when each column is shuffled, the largest first. None past 200 columns."""
        return columns.importances(*self._unseen, self._scores)

    @functools.cached_property
    def effects(self) -> dict[str, pd.DataFrame]:
        """For each of the main columns, the mean prediction when every row is given the same value in that column.

        A frame has a row for each value, and a column for each target or for each class's probability. A date's gaps
        have frames of their own.

        Those are six columns or gaps between dates, on 150 rows, at up to 25 quantiles or the eight commonest
        categories.
        """
        names = [] if self.importances is None else self.importances.index[: columns.MOST_EFFECTS]
        outputs = self._scores[0].classes or [scores.target for scores in self._scores]
        model, rows = self._unseen
        shown = {quantity.feature.name: quantity for name in names for quantity in columns.from_column(model, name)}
        return {
            name: columns.effect(model, rows, quantity).set_axis(outputs, axis=1) for name, quantity in shown.items()
        }

    def to_frame(self) -> pd.DataFrame:
        """Give the measures.

        Returns:
            A row for each measure, or for each target and measure, with the `model`'s value and the `baseline`'s.
        """
        frames = {scores.target: scores.measures() for scores in self._scores}
        return pd.concat(frames, names=["target"]) if len(frames) > 1 else frames[self._scores[0].target]

    def to_dict(self) -> dict[str, Any]:
        """Give the measures, the verdict, the decomposition, the drift and the warnings as plain data.

        Returns:
            The `evaluation`, `decomposition`, `loss_name`, `drift` and `warnings` that `ncjax evaluate --json` prints.
        """

        def of_target(scores: Scores) -> dict[str, Any]:
            found = {
                "target": scores.target,
                "rows": len(scores.truth),
                "baseline": scores.baseline.values[0].tolist(),
                "beats_baseline": scores.beats_baseline(),
                "passes": words.tone(scores) == "good",
                "judged_by": scores.headline.name,
                "verdict": words.verdict(scores),
                "measures": scores.measures().to_dict("index"),
                "giveaways": self.giveaways[scores.target],
            }
            if not scores.classes:
                return found | {"coverage": self.coverage}
            found |= {"classes": scores.classes, "confusion": scores.confusion().tolist()}
            if scores.policy.costs is not None:
                found["costs"] = scores.policy.costs.tolist()
            thresholds = self.thresholds
            if thresholds is not None:
                found |= {"positive": self.positive, "thresholds": thresholds.to_dict("records")}
            return found

        return {
            "loss_name": self.loss_name,
            "evaluation": list(map(of_target, self._scores)),
            "decomposition": self.decomposition,
            "drift": None if self.drift is None else self.drift.reset_index().to_dict("records"),
            "warnings": self.warnings,
        }

    def report(self, path: PathLike) -> None:
        """Write one HTML page, with no script and nothing to fetch. If the write fails, an older file stays whole.

        Args:
            path: where to write.
        """
        from ncjax.tabular.evaluation.report import as_page

        check_writable(Path(path))
        write_atomically(path, as_page(self).encode())

    def __repr__(self) -> str:
        return text.as_text(self).rstrip()

    def _repr_html_(self) -> str:
        from ncjax.tabular.evaluation.report import as_cell

        return as_cell(self)
