"""`ncjax evaluate`."""

from pathlib import Path

from ncjax.cli.arguments import AUTOMATIC, Column, check_shares
from ncjax.cli.formats import as_json
from ncjax.cli.output import check_ending, check_outputs
from ncjax.cli.terminal import show
from ncjax.storage.atomic import write_atomically
from ncjax.tables.options import Options


def evaluate(
    model: Path,
    data: Path,
    /,
    *,
    target: tuple[Column, ...] = (),
    weight: Column | None = None,
    interval: float | None = None,
    threshold: float | None = None,
    positive: str | None = None,
    report: Path | None = None,
    json: bool = False,
    reading: Options = AUTOMATIC,
) -> None:
    """Measure a saved model on labelled rows, beside a constant baseline.

    Args:
        model: A file from `ncjax fit --out`.
        data: A table with the model's columns and the true values. Use rows that it did not train on.
        target: The column of true values. By default it is the one that the model was trained on.
        weight: A column of sample weights.
        interval: For regression, the coverage of the intervals to check. By default it is 0.9.
        threshold: For two classes, choose the positive one where its probability is at least this.
        positive: The class for --threshold. By default it is the last in sorted order, such as yes or 1.
        report: Where to write an HTML report.
        json: Print JSON.
        reading: How to read the table.
    """
    check_outputs(report, inputs=(model, data))
    check_ending(report, (".html", ".htm"), "the report is an .html page")
    check_shares(interval=interval, threshold=threshold)
    from ncjax.cli import printout, scoring
    from ncjax.cli.importance import importances
    from ncjax.cli.saved import Saved
    from ncjax.cli.supervised import labelled_rows

    saved = Saved.load(model, target)
    saved.check_flags(for_regression={"interval": interval}, threshold=threshold, positive=positive)
    values = [*saved.targets, weight] if weight else saved.targets
    table = labelled_rows(saved.read(data, reading, values=values), saved.targets)
    rows = scoring.Labelled.of(saved, table, table[saved.targets], table[weight] if weight else None)
    findings = scoring.on_new_rows(saved, rows, interval, threshold, positive)
    if report:
        from ncjax.cli.report import as_html

        ranking = importances(saved.estimator, rows.x, rows.y, rows.weights, findings.evaluations)
        write_atomically(report, as_html(data.name, findings, ranking).encode())
    if json:
        task = "regression" if saved.classes is None else "classification"
        show(as_json({"rows": len(table), "targets": saved.targets, "task": task} | findings.to_json()))
    else:
        show(printout.of_evaluation(findings))
