"""A saved model, and new files read as its training file was."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ncjax.cli.terminal import tell
from ncjax.saving import load_with_notes
from ncjax.tables.cells import MISSING
from ncjax.tables.names import as_label, loose
from ncjax.tables.options import Conventions, Options
from ncjax.tables.read import read_with_conventions

WHOLE_NUMBER = r"0|-?[1-9][0-9]{0,14}"  # which every format keeps digit for digit


@dataclass(frozen=True)
class Saved:
    """`notes` are what `ncjax fit` remembered of its table. A model saved from Python has none."""

    estimator: Any
    notes: dict[str, Any]
    targets: list[str]

    @classmethod
    def load(cls, path: Path, targets: tuple[str, ...] = ()) -> "Saved":
        """`targets` name the true values in a new file, if that calls them something else."""
        estimator, notes = load_with_notes(path)
        if not hasattr(estimator, "feature_names_in_"):
            raise ValueError(f"{path} was not trained on named columns, so load it in Python with ncjax.load")
        n_targets = 1 if hasattr(estimator, "classes_") else estimator.target_scale_[0].size
        if targets and len(targets) != n_targets:
            raise ValueError(f"--target must name as many columns as the model predicts, {n_targets}")
        unnamed = ["target"] if n_targets == 1 else [f"target_{i + 1}" for i in range(n_targets)]
        return cls(estimator, notes, list(targets or notes.get("targets") or unnamed))

    @property
    def classes(self) -> np.ndarray | None:
        return getattr(self.estimator, "classes_", None)

    @property
    def loss(self) -> str:
        return self.estimator.loss_ if self.classes is None else "cross_entropy"

    def inputs(self, table: pd.DataFrame) -> pd.DataFrame:
        """The columns that the model uses."""
        names = [feature.name for feature in self.estimator.features_ if feature.used]
        return table[names] if names else table

    def read(
        self, data: Path, reading: Options, *, values: Sequence[str] = (), ids: Sequence[str] = ()
    ) -> pd.DataFrame:
        """The model's own columns, the columns of `values` such as its targets, and the `ids` as they were written."""
        features = [feature for feature in self.estimator.features_ if feature.used]
        names = [feature.name for feature in features]
        categories = {feature.name: feature.categories for feature in features if feature.categories}
        if self.targets[0] in values and self.classes is not None and self.classes.dtype.kind in "OU":
            categories[self.targets[0]] = self.classes.tolist()
        is_typed = data.suffix.lower() in (".parquet", ".pq")
        as_in_training = set(map(loose, names + self.targets if self.classes is None else names))
        as_text = [name for name in ids if not is_typed and loose(name) not in as_in_training]
        categories |= dict.fromkeys(as_text, tuple(filter(None, MISSING)))  # NA may be an id

        reading = replace(reading, missing=(*reading.missing, *self.notes.get("missing", ())))
        training = Conventions(**self.notes["conventions"]) if self.notes else None
        columns = list(dict.fromkeys([*names, *values, *ids])) or None
        table, _ = read_with_conventions(data, reading, training, columns=columns, categories=categories)
        for name in as_text:
            if table[name].dropna().astype(str).str.fullmatch(WHOLE_NUMBER).all():
                table[name] = table[name].astype("string").astype("Int64")
        return table

    def choose_classes(self, probabilities: np.ndarray, threshold: float | None, positive: str | None) -> np.ndarray:
        """Each row's position among the classes: the likeliest, or `positive` from a `threshold` up."""
        if threshold is None:
            return probabilities.argmax(1)
        labels = [as_label(label) for label in self.estimator.classes_]
        if len(labels) != 2:
            raise ValueError(f"--threshold is for two classes, and this model has {len(labels)}")
        if positive is None:
            positive = labels[1]
            tell(f"the threshold applies to the class {positive!r}; --positive chooses the other")
        if positive not in labels:
            raise ValueError(f"--positive must be {labels[0]!r} or {labels[1]!r}; got {positive!r}")
        chosen = labels.index(positive)
        return np.where(probabilities[:, chosen] >= threshold, chosen, 1 - chosen)

    def check_flags(self, *, for_regression: dict[str, Any], threshold: float | None, positive: str | None) -> None:
        """Refuse the flags of the other task."""
        if positive is not None and threshold is None:
            raise ValueError("--positive names the class for --threshold, which was not given")
        if self.classes is None and threshold is not None:
            raise ValueError("--threshold is for classification, and this model predicts a number")
        for name, value in for_regression.items():
            if self.classes is not None and value:
                raise ValueError(f"--{name} is for regression; a classifier gives each class's probability")
