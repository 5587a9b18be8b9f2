"""`ncjax evaluate`."""

import functools
from pathlib import Path

from ncjax.cli.arguments import AUTOMATIC, Column, check_shares
from ncjax.cli.output import check_outputs, check_report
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
    check_report(report)
    check_shares(interval=interval, threshold=threshold)
    from ncjax.cli.printout import present
    from ncjax.cli.saved import Saved
    from ncjax.evaluation.evaluate import on_new_rows

    saved = Saved.load(model, target)
    saved.check_flags(threshold, positive, interval=interval)
    rows = saved.read_labelled(data, reading, weight)
    choose = functools.partial(saved.choose_classes, threshold=threshold, positive=positive)
    evaluation = on_new_rows(saved.estimator, rows, saved.notes.get("baselines"), interval, choose)
    task = "classification" if saved.classes else "regression"
    document = {"rows": len(rows.y), "targets": saved.targets, "task": task}
    present(evaluation, data, report, document if json else None)
