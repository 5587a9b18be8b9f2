"""`ncjax predict`."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from ncjax.cli.arguments import AUTOMATIC
from ncjax.cli.output import check_table_output, deliver
from ncjax.tables.options import Conventions, Options


def model_and_table(
    model: Path, data: Path, reading: Options, *, with_targets: bool, target: str | None = None
) -> tuple[Any, Any, list[str]]:
    """A saved estimator, the columns of `data` that it needs, read as in training, and its targets' names."""
    from ncjax.saving import load_with_notes
    from ncjax.tables.read import read_with_conventions

    estimator, notes = load_with_notes(model)
    if not hasattr(estimator, "feature_names_in_"):
        raise ValueError(f"{model} was not trained on named columns, so load it in Python with ncjax.load")
    n_targets = estimator.residuals_[0].size if hasattr(estimator, "residuals_") else 1
    targets = list(
        notes.get("targets") or (["target"] if n_targets == 1 else [f"target_{i + 1}" for i in range(n_targets)])
    )
    targets = [target] if target else targets
    names = [feature.name for feature in estimator.features_ if feature.used]
    text = [feature.name for feature in estimator.features_ if feature.categories]
    if with_targets:
        names += targets
        text += targets if hasattr(estimator, "classes_") and estimator.classes_.dtype.kind in "OU" else []
    missing = (*reading.missing, *notes.get("missing", ()))
    training = Conventions(**notes["conventions"]) if notes else None
    table, _ = read_with_conventions(
        data, replace(reading, text=(*text, *reading.text), missing=missing), training, columns=names or None
    )
    return estimator, table, targets


def predict(
    model: Path,
    data: Path,
    /,
    *,
    out: Path | None = None,
    interval: float | None = None,
    json: bool = False,
    reading: Options = AUTOMATIC,
) -> None:
    """Predict with a saved model: one row out for each row in, as CSV.

    Args:
        model: A file from `ncjax fit --out`.
        data: A table with the model's columns, in any order.
        out: Where to write; by default stdout.
        interval: For regression, add bounds with this coverage, such as 0.9.
        json: Write JSON.
    """
    check_table_output(out, json, inputs=(model, data))
    import pandas as pd

    estimator, table, targets = model_and_table(model, data, reading, with_targets=False)
    if hasattr(estimator, "classes_"):
        if interval is not None:
            raise ValueError("--interval is for regression; a classifier gives each class's probability")
        probabilities = estimator.predict_proba(table)
        columns = {targets[0]: estimator.classes_[probabilities.argmax(1)]}
        columns |= {
            f"probability_{label}": column for label, column in zip(estimator.classes_, probabilities.T, strict=True)
        }
    else:
        columns = dict(zip(targets, estimator.predict(table).reshape(len(table), -1).T, strict=True))
        if interval is not None:
            bounds = estimator.predict_interval(table, interval).reshape(len(table), -1, 2)
            for i, name in enumerate(targets):
                columns |= {f"{name}_low": bounds[:, i, 0], f"{name}_high": bounds[:, i, 1]}
    deliver(pd.DataFrame(columns), out, json)
