"""`ncjax evaluate`."""

from pathlib import Path

from ncjax.cli.arguments import AUTOMATIC, Column, Cost, check_shares, read_costs
from ncjax.cli.output import check_outputs, check_report
from ncjax.tabular.reader.options import Options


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
    cost: tuple[Cost, ...] = (),
    group: Column | None = None,
) -> None:
    """Measure a saved model on labelled rows, beside a constant baseline.

    Args:
        model: A file from `ncjax fit --out`.
        data: A table with the model's columns and the true values. Use rows that it did not train on.
        target: The column of true values. By default it is the one that the model was trained on.
        weight: A column of sample weights.
        interval: For regression, the coverage of the intervals to check. By default it is 0.9.
        threshold: For two classes, choose the positive one where its probability is at least this.
        positive: Which of two classes is the positive one. By default it is 1, true or yes, or else the rarer.
        report: Where to write an HTML report.
        json: Print JSON.
        reading: How to read the table.
        cost: Choose the class of least expected cost. Give the true class, the chosen class and the cost of each
            mistake, as in --cost yes no 10 --cost no yes 1.
        group: A column whose equal values count as one piece of evidence for the verdict.
    """
    check_outputs(report, inputs=(model, data))
    check_report(report)
    check_shares(interval=interval, threshold=threshold)
    costs = read_costs(cost)
    import ncjax
    from ncjax.cli.printout import present
    from ncjax.cli.saved import Saved

    saved = Saved.load(model, target)
    saved.check_flags(threshold, positive, costs, interval=interval)
    x, y, extras = saved.read_labelled(data, reading, sample_weight=weight, groups=group)
    choice = {"threshold": threshold, "positive": positive, "costs": costs}
    evaluation = ncjax.evaluate(saved.estimator, x, y, coverage=interval, **choice, **extras)
    task = "classification" if saved.classes else "regression"
    present(
        evaluation, data, report, {"rows": len(y.dropna()), "targets": saved.targets, "task": task} if json else None
    )
