"""A saved model, and new files read as its training file was."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd

from ncjax.storage.saved import load_with_notes
from ncjax.tabular.estimators.decisions import Policy, make_policy
from ncjax.tabular.evaluation.rows import classes_of
from ncjax.tabular.reader.names import loose
from ncjax.tabular.reader.options import Conventions, Options
from ncjax.tabular.reader.read import AS_WRITTEN, read_with_conventions
from ncjax.tabular.reader.text import read_text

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
        n_targets = len(estimator.target_names_)
        if targets and len(targets) != n_targets:
            raise ValueError(f"--target must name as many columns as the model predicts, {n_targets}")
        return cls(
            estimator=estimator,
            notes=notes,
            targets=list(targets or estimator.target_names_),
            classes=classes_of(estimator),
        )

    def used_columns(self, table: pd.DataFrame) -> pd.DataFrame:
        """The table's columns that the model reads."""
        used = [feature.name for feature in self.estimator.features_ if feature.used]
        return table[used] if used else table

    def read(self, data: Path, reading: Options, others: Sequence[str], categories: dict[str, Any]) -> pd.DataFrame:
        """The model's own columns and some `others`, of which `categories` are text with those words."""
        features = [feature for feature in self.estimator.features_ if feature.used]
        as_text = [feature for feature in features if feature.categories and not feature.from_numbers]
        categories = categories | {feature.name: feature.categories for feature in as_text}
        columns = list(dict.fromkeys([*(feature.name for feature in features), *others])) or None
        reading = replace(reading, missing=(*reading.missing, *self.notes.get("missing", ())))
        training = Conventions(**self.notes.get("conventions", {}))
        return read_with_conventions(data, reading, training, columns=columns, categories=categories)[0]

    def read_labelled(
        self, data: Path, reading: Options, **extras: str | None
    ) -> tuple[pd.DataFrame, pd.DataFrame, dict[str, Any]]:
        """The model's columns and the targets of a file, and the columns that `extras` name, such as weights."""
        named = {role: name for role, name in extras.items() if name}
        are_words = any(isinstance(label, str) for label in self.classes)
        categories = {self.targets[0]: self.classes} if are_words else {}
        table = self.read(data, reading, [*self.targets, *named.values()], categories)
        return self.used_columns(table), table[self.targets], {role: table[name] for role, name in named.items()}

    def read_with_ids(self, data: Path, reading: Options, ids: Sequence[str]) -> pd.DataFrame:
        """A file's rows, with the `ids` as they were written, unless they are plainly numbers."""
        used = {loose(feature.name) for feature in self.estimator.features_ if feature.used}
        copied = [name for name in ids if loose(name) not in used]
        table = self.read(data, reading, ids, dict.fromkeys(copied, AS_WRITTEN))
        if data.suffix.lower() in (".parquet", ".pq"):  # which keeps its own types
            return table
        for name in copied:
            if not self.classes and loose(name) in map(loose, self.targets):
                with contextlib.suppress(ValueError):  # rows that await their target may hold a placeholder
                    table[name] = read_text(name, table[name], {"kind": "numbers"})[0]
            elif table[name].dropna().astype(str).str.fullmatch(WHOLE_NUMBER).all():
                table[name] = table[name].astype("string").astype("Int64")
        return table

    def check_flags(self, threshold: float | None, positive: str | None, costs: Any, **for_regression: Any) -> Policy:
        """Refuse the flags that do not suit this model, before a table is read, and say how to choose a class."""
        for name, value in for_regression.items():
            if self.classes and value:
                raise ValueError(f"--{name} is for regression; a classifier gives each class's probability")
        return make_policy(self.estimator, threshold, positive, costs)
