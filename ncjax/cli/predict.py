"""`ncjax predict`."""

from pathlib import Path
from typing import Any

from ncjax.cli.arguments import AUTOMATIC, Column, check_shares
from ncjax.cli.formats import check_sheet_size
from ncjax.cli.output import check_table_output, deliver
from ncjax.cli.terminal import tell
from ncjax.tables.options import Options


def _classes(saved: Any, table: Any, threshold: float | None, positive: str | None) -> dict[str, Any]:
    """A classifier's columns of output, by name."""
    probabilities = saved.estimator.predict_proba(table)
    columns = {saved.targets[0]: saved.estimator.classes_[saved.choose_classes(probabilities, threshold, positive)]}
    return columns | {f"probability_{label}": own for label, own in zip(saved.classes, probabilities.T, strict=True)}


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
        positive: The class for --threshold. By default it is the last in sorted order, such as yes or 1.
    """
    check_table_output(out, json, inputs=(model, data))
    check_shares(interval=interval, quantiles=quantiles, threshold=threshold)
    import pandas as pd

    from ncjax.cli.saved import Saved
    from ncjax.evaluation.rows import used_columns

    saved = Saved.load(model)
    saved.check_flags(threshold, positive, interval=interval, quantiles=quantiles)
    table = saved.read_with_ids(data, reading, id)
    if out and out.suffix.lower() == ".xlsx":
        check_sheet_size(len(table))
    own = used_columns(saved.estimator, table)
    predicted = _classes(saved, own, threshold, positive) if saved.classes else _values(saved, own, interval, quantiles)
    for name in id:
        if n_blank := table[name].isna().sum():
            tell(f"warning: column {name!r} has no value in {n_blank:,} of the rows")
    copied = {f"{name}_given" if name in predicted else name: table[name] for name in id}
    deliver(pd.DataFrame(copied | predicted), out, json)
    if not id and (found := [feature.name for feature in saved.estimator.features_ if feature.kind == "id"]):
        tell(f"to join these predictions to their rows, pass --id {' '.join(map(repr, found))}")
