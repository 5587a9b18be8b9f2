"""A saved model, and new files read as its training file was."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ncjax.cli.supervised import labelled_rows
from ncjax.cli.terminal import tell
from ncjax.evaluation.rows import Labelled, classes_of
from ncjax.saving import load_with_notes
from ncjax.tables.names import as_label, loose
from ncjax.tables.options import Conventions, Options
from ncjax.tables.read import AS_WRITTEN, read_with_conventions
from ncjax.tables.text import read_text

WHOLE_NUMBER = r"0|-?[1-9][0-9]{0,14}"  # which every format keeps digit for digit


@dataclass(frozen=True)
class Saved:
    """An estimator, and the `notes` that `ncjax fit` took of its table. One saved from Python has none."""

    estimator: Any
    notes: dict[str, Any]
    targets: list[str]
    classes: list[Any]

    @classmethod
    def load(cls, path: Path, targets: tuple[str, ...] = ()) -> "Saved":
        """Open a model. `targets` name the true values in a new file, if that calls them something else."""
        estimator, notes = load_with_notes(path)
        if not hasattr(estimator, "feature_names_in_"):
            raise ValueError(f"{path} was not trained on named columns, so load it in Python with ncjax.load")
        n_targets = 1 if classes_of(estimator) else estimator.target_scale_[0].size
        if targets and len(targets) != n_targets:
            raise ValueError(f"--target must name as many columns as the model predicts, {n_targets}")
        unnamed = ["target"] if n_targets == 1 else [f"target_{i + 1}" for i in range(n_targets)]
        return cls(estimator, notes, list(targets or notes.get("targets") or unnamed), classes_of(estimator))

    def read(self, data: Path, reading: Options, others: Sequence[str], categories: dict[str, Any]) -> pd.DataFrame:
        """The model's own columns and some `others`, of which `categories` are text with those words."""
        features = [feature for feature in self.estimator.features_ if feature.used]
        categories = categories | {feature.name: feature.categories for feature in features if feature.categories}
        columns = list(dict.fromkeys([*(feature.name for feature in features), *others])) or None
        reading = replace(reading, missing=(*reading.missing, *self.notes.get("missing", ())))
        training = Conventions(**self.notes.get("conventions", {}))
        return read_with_conventions(data, reading, training, columns=columns, categories=categories)[0]

    def read_labelled(self, data: Path, reading: Options, weight: str | None = None) -> Labelled:
        """The rows of a file that have their true values."""
        are_words = any(isinstance(label, str) for label in self.classes)
        others = [*self.targets, weight] if weight else self.targets
        table = self.read(data, reading, others, {self.targets[0]: self.classes} if are_words else {})
        table = labelled_rows(table, self.targets)
        return Labelled.of(self.estimator, table, table[self.targets], table[weight] if weight else None)

    def read_with_ids(self, data: Path, reading: Options, ids: Sequence[str]) -> pd.DataFrame:
        """A file's rows, with the `ids` as they were written, unless they are plainly numbers."""
        used = {loose(feature.name) for feature in self.estimator.features_ if feature.used}
        copied = [name for name in ids if loose(name) not in used]
        table = self.read(data, reading, ids, dict.fromkeys(copied, AS_WRITTEN))
        for name in copied if data.suffix.lower() not in (".parquet", ".pq") else ():  # which keeps its own types
            if not self.classes and loose(name) in map(loose, self.targets):
                with contextlib.suppress(ValueError):  # rows that await their target may hold a placeholder
                    table[name] = read_text(name, table[name], {"kind": "numbers"})[0]
            elif table[name].dropna().astype(str).str.fullmatch(WHOLE_NUMBER).all():
                table[name] = table[name].astype("string").astype("Int64")
        return table

    def check_flags(self, threshold: float | None, positive: str | None, **for_regression: Any) -> None:
        """Refuse the flags that do not suit this model."""
        if positive is not None and threshold is None:
            raise ValueError("--positive names the class for --threshold, which was not given")
        if threshold is not None and len(self.classes) != 2:
            has = f"has {len(self.classes)}" if self.classes else "predicts a number"
            raise ValueError(f"--threshold is for classification with two classes, and this model {has}")
        if positive not in (None, *(labels := list(map(as_label, self.classes)))):
            raise ValueError(f"--positive must be {labels[0]!r} or {labels[1]!r}; got {positive!r}")
        for name, value in for_regression.items():
            if self.classes and value:
                raise ValueError(f"--{name} is for regression; a classifier gives each class's probability")

    def choose_classes(self, probabilities: np.ndarray, threshold: float | None, positive: str | None) -> np.ndarray:
        """Each row's position among the classes: the likeliest, or `positive` from a `threshold` up."""
        if threshold is None:
            return probabilities.argmax(1)
        labels = list(map(as_label, self.classes))
        if positive is None:
            tell(f"the threshold applies to the class {labels[1]!r}; --positive chooses the other")
        chosen = 1 if positive is None else labels.index(positive)
        return np.where(probabilities[:, chosen] >= threshold, chosen, 1 - chosen)
