"""`ncjax decompose`."""

from pathlib import Path
from typing import Literal

from ncjax.cli.arguments import AUTOMATIC, Column
from ncjax.cli.output import check_table_output, deliver
from ncjax.cli.terminal import show
from ncjax.tabular.reader.options import Options


def decompose(
    data: Path,
    /,
    *,
    target: Column | None = None,
    model: Path | None = None,
    loss: Literal["squared", "cross_entropy", "poisson", "zero_one", "absolute"] | None = None,
    trial: Column | None = None,
    drop: tuple[Column, ...] = (),
    out: Path | None = None,
    json: bool = False,
    reading: Options = AUTOMATIC,
    median: bool = False,
) -> None:
    """Decompose the error of any ensemble's predictions, or of a saved model on labelled rows.

    Args:
        data: A table with the target and a column of predictions for each member; or, with --model, labelled rows.
        target: The column of true values; with --model, by default the one that it was trained on.
        model: A file from `ncjax fit --out`, to predict with.
        loss: By default squared, or zero_one for text. Members give rates for poisson, and for cross_entropy
            the probability of class 1, with a 0/1 target. Both are averaged as they are.
        trial: A column that says which training set each row's predictions came from, for bias and variance.
            Every trial must list the same test rows in the same order.
        drop: Columns that are not members.
        out: Where to write the terms, as .csv, .json, .xlsx or .parquet; by default they are printed.
        json: Write JSON.
        reading: How to read the table.
        median: Combine the members by their median, not their mean.
    """
    check_table_output(out, json, inputs=(data,) if model is None else (data, model))
    if model is None:
        from ncjax.cli.predictions import diagnose_table
        from ncjax.tabular.reader.read import read_with_conventions

        found = diagnose_table(read_with_conventions(data, reading)[0], target, loss, trial, drop, median)
    elif loss or trial or drop or median:
        raise ValueError("with --model the loss, the combiner and the members are the model's own")
    else:
        from ncjax.cli.saved import Saved
        from ncjax.tabular.evaluation.rows import Labelled

        saved = Saved.load(model, (target,) if target else ())
        x, y, _ = saved.read_labelled(data, reading)
        found = Labelled.of(saved.estimator, x, y).decompose(saved.estimator)
    if out or json:
        deliver(found.to_frame(), out, json)
    else:
        show(f"{found}\n")
