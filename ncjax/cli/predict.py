"""`ncjax predict`."""

import warnings
from pathlib import Path
from typing import Any

from ncjax.cli.arguments import AUTOMATIC, Column, Cost, check_shares, read_costs
from ncjax.cli.formats import check_sheet_size
from ncjax.cli.output import check_table_output, deliver
from ncjax.cli.terminal import tell
from ncjax.tabular.reader.options import Options


def _classes(saved: Any, table: Any, policy: Any) -> dict[str, Any]:
    """A classifier's columns of output, by name."""
    probabilities = saved.estimator.predict_proba(table)
    columns = {saved.targets[0]: saved.estimator.classes_[policy.choose(probabilities)]}
    return columns | {
        f"probability_{label}": column for label, column in zip(saved.classes, probabilities.T, strict=True)
    }


def _explained(saved: Any, policy: Any, predicted: dict[str, Any]) -> Any:
    """What --explain is of by default: the positive class of two, each row's label of more, or the first target."""
    if policy.positive is not None:
        return saved.classes[policy.positive]
    return predicted[saved.targets[0]] if saved.classes else None


def _values(saved: Any, table: Any, interval: float | None, quantiles: tuple[float, ...]) -> dict[str, Any]:
    """A regressor's columns of output, by name."""

    def named(values: Any, *endings: str) -> dict[str, Any]:
        names = [target + ending for target in saved.targets for ending in endings]
        return dict(zip(names, values.reshape(len(table), -1).T, strict=True))

    columns = named(saved.estimator.predict(table), "")
    if interval is not None:
        columns |= named(saved.estimator.predict_interval(table, interval), "_low", "_high")
    if quantiles:
        endings = (f"_q{100 * quantile:.10g}" for quantile in quantiles)
        columns |= named(saved.estimator.predict_quantiles(table, list(quantiles)), *endings)
    return columns


def _warn_of_drift(model: Any, table: Any) -> None:
    from ncjax.tabular.estimators.drift import find_changes, shifts
    from ncjax.tabular.evaluation import words

    if model._distributions:
        found = shifts(find_changes(model._distributions, model.features_, model._read(table)))
        if found.drifted.any():
            tell(f"warning: {words.drift(found)} `ncjax drift` says how much that moves the predictions")


def predict(
    model: Path,
    data: Path,
    /,
    *,
    out: Path | None = None,
    interval: float | None = None,
    json: bool = False,
    reading: Options = AUTOMATIC,
    id: tuple[Column, ...] = (),
    quantiles: tuple[float, ...] = (),
    threshold: float | None = None,
    positive: str | None = None,
    cost: tuple[Cost, ...] = (),
    explain: bool = False,
    explain_for: str | None = None,
) -> None:
    """Predict with a saved model: one row out for each row in.

    Args:
        model: A file from `ncjax fit --out`.
        data: A table with the model's columns, in any order.
        out: Where to write, as .csv, .tsv, .json, .xlsx or .parquet. By default CSV is printed.
        interval: For regression, add bounds with this coverage, such as 0.9.
        json: Write JSON.
        reading: How to read the table.
        id: Columns to copy into the output, to join it on.
        quantiles: For regression, add these quantiles, such as 0.1 0.9.
        threshold: For two classes, choose the positive one where its probability is at least this.
        positive: Which of two classes is the positive one. By default it is 1, true or yes, or else the rarer.
        cost: Choose the class of least expected cost. Give the true class, the chosen class and the cost of each
            mistake, as in --cost yes no 10 --cost no yes 1.
        explain: Add each row's three strongest reasons: the column, its value, and what it adds to the prediction.
            A classifier's are those that pushed toward the label that is written.
        explain_for: The class or the target that the reasons' parts are of, if the model has several.
    """
    check_table_output(out, json, inputs=(model, data))
    check_shares(interval=interval, quantiles=quantiles, threshold=threshold)
    costs = read_costs(cost)
    explain = explain or explain_for is not None
    if positive is not None and threshold is None and not explain:
        raise ValueError("--positive names the class for --threshold or --explain, and neither was given")
    import pandas as pd

    from ncjax.cli.reasons import reasons
    from ncjax.cli.saved import Saved

    saved = Saved.load(model)
    policy = saved.check_flags(threshold, positive, costs, interval=interval, quantiles=quantiles)
    table = saved.read_with_ids(data, reading, id)
    if out and out.suffix.lower() == ".xlsx":
        check_sheet_size(len(table))
    used = saved.used_columns(table)
    predicted = _classes(saved, used, policy) if saved.classes else _values(saved, used, interval, quantiles)
    if threshold is not None and positive is None:
        tell(
            f"the threshold applies to the class {saved.classes[policy.positive or 0]!r}; --positive chooses the other"
        )
    if explain:
        explained = _explained(saved, policy, predicted) if explain_for is None else explain_for
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # they were given a moment ago
            predicted |= reasons(saved, used, explained, labels=predicted[saved.targets[0]])
    _warn_of_drift(saved.estimator, used)
    for name in id:
        n_blank = table[name].isna().sum()
        if n_blank:
            tell(f"warning: column {name!r} has no value in {n_blank:,} of the rows")
    copied = {f"{name}_given" if name in predicted else name: table[name] for name in id}
    deliver(pd.DataFrame(copied | predicted), out, json)
    id_columns = [feature.name for feature in saved.estimator.features_ if feature.kind == "id"]
    if id_columns and not id:
        tell(f"to join these predictions to their rows, pass --id {' '.join(map(repr, id_columns))}")
