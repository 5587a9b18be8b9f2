"""The page that `--report` writes: one file, with no script and nothing to fetch."""

from collections.abc import Iterator
from importlib import resources
from typing import Any

import numpy as np
import pandas as pd

from ncjax.cli import charts
from ncjax.cli.findings import (
    LOSS_NAMES,
    MEASURES,
    Findings,
    baseline_in_words,
    class_rows,
    measure_rows,
    number,
    path_rows,
    verdict,
)
from ncjax.cli.importance import MOST_COLUMNS
from ncjax.cli.markup import Markup, bars, image, joined, table, tag
from ncjax.cli.measures import Evaluation

MOST_BARS = 15
MOST_CLASSES_IN_MATRIX = 12

Section = Iterator[Markup]


def _how_good(findings: Findings) -> Section:
    yield tag("h2", "How good is it?")
    for evaluation in findings.evaluations:
        if len(findings.evaluations) > 1:
            yield tag("h3", evaluation.target)
        yield tag("p", verdict(evaluation), kind="good" if evaluation.beats_baseline() else "bad")
        yield from (tag("p", warning, kind="warning") for warning in findings.warnings(evaluation.target))
        yield tag("p", baseline_in_words(evaluation))
        rows = measure_rows(evaluation)
        cells = ((joined([name, tag("small", meaning)]), tag("strong", own), base) for name, own, base, meaning in rows)
        yield table(("", "model", "baseline"), cells)


def _which_columns(findings: Findings, ranking: pd.Series | None) -> Section:
    yield tag("h2", "Which columns matter?")
    if ranking is None:
        yield tag("p", f"Columns are ranked only for a model that uses at most {MOST_COLUMNS}.")
        return
    measure = MEASURES[findings.evaluations[0].headline][0]
    yield tag("p", f"Each bar is how much the {measure} rises when that column's values are shuffled among the rows.")
    yield bars([(str(name), rise, f"{round(100 * rise):+,}%") for name, rise in ranking.head(MOST_BARS).items()])
    yield tag(
        "p",
        f"The other {len(ranking) - MOST_BARS} columns matter less. " * (len(ranking) > MOST_BARS),
        "This shows what the model relies on, and not what causes what. Columns that say the same thing share credit.",
        kind="note",
    )


def _values(evaluation: Evaluation) -> Section:
    yield tag("h3", f"Predicted and actual {evaluation.target}")
    yield tag("p", "Each dot is a row. A perfect prediction lies on the dashed line.")
    yield image(charts.predicted_against_actual(evaluation), "Actual values against predicted ones")


def _classes(evaluation: Evaluation) -> Section:
    classes, truth, probabilities = evaluation.classes, evaluation.truth, evaluation.predicted
    if len(classes) <= MOST_CLASSES_IN_MATRIX:
        yield tag("h3", "What it predicted for each class")
        counts = [
            [label, *(tag("strong" if i == j else "span", f"{count:,}") for j, count in enumerate(row))]
            for i, (label, row) in enumerate(zip(classes, evaluation.confusion(), strict=True))
        ]
        yield table(("actual", *(f"predicted {label}" for label in classes)), counts)
    yield table(("class", "rows", "recall", "precision"), class_rows(evaluation))
    yield tag(
        "p",
        "Recall is the share of a class's rows that the model finds. ",
        "Precision is how often it is right when it predicts that class.",
        kind="note",
    )
    if len(classes) == 2:
        judged = np.full(len(truth), rarer := np.argmin(evaluation.constant))
        what = f"probability of {classes[rarer]!r}"
    else:
        judged, what = probabilities.argmax(1), "probability for the likeliest class"
    yield tag("h3", "Can its probabilities be trusted?")
    yield tag("p", f"Rows are grouped by the model's {what}. On the dashed line, 30% comes true 30% of the time.")
    curve = charts.calibration(truth == judged, probabilities[np.arange(len(truth)), judged])
    yield image(curve, "How often a class happened, against its predicted probability")


def _ensemble(findings: Findings, fitted: dict[str, Any] | None) -> Section:
    losses = {"an average member": findings.terms["member_loss"], "the ensemble": findings.terms["loss"]}
    path = None if fitted is None else fitted["path"]
    trained_together = path is not None and bool((path.strength * path.share).any())
    if path is not None and trained_together and path.strength.iloc[0] == 0:
        losses["an ensemble trained independently"] = path.loss.iloc[0]
    measure = LOSS_NAMES[findings.loss]
    if findings.loss == "squared":  # in the target's own units
        losses, measure = {name: loss**0.5 for name, loss in losses.items()}, "root mean squared error"
    member, ensemble, *_ = losses.values()
    yield tag("h2", "What did the ensemble gain?")
    yield tag(
        "p",
        "The model combines many small networks, its members. ",
        "Training members to cancel one another's errors makes them worse alone. " * trained_together,
        f"Together their {measure} is {1 - ensemble / member:.1%} below an average member's."
        if ensemble < member
        else "Together they do no better here than an average member.",
    )
    yield bars([(name, loss, number(loss)) for name, loss in losses.items()])


def _details(findings: Findings, fitted: dict[str, Any]) -> Section:
    header, *rows = path_rows(fitted["path"])
    yield tag("h2", "Details")
    yield tag(
        "details",
        tag("summary", "How the table was read"),
        tag("p", f"It has {fitted['rows']:,} rows. The task is {fitted['task']} ({fitted['task_reason']})."),
        table(("column", "read as"), ((column["name"], column["read_as"]) for column in fitted["columns"]), "words"),
    )
    yield tag(
        "details",
        tag("summary", f"The cross-validated {LOSS_NAMES[findings.loss]} at each strength"),
        tag(
            "p",
            "At strength 0 the members train independently, and near 1 as one network. Ambiguity is how much they ",
            "disagree, gain is over the first row, and share is that strength's weight in the model.",
        ),
        table(header, rows),
    )


def _sections(source: str, findings: Findings, ranking: pd.Series | None, fitted: dict[str, Any] | None) -> Section:
    yield tag("h1", "Predicting ", ", ".join(evaluation.target for evaluation in findings.evaluations))
    yield tag("p", f"From {source}. Measured on {findings.rows}.", kind="note")
    yield from _how_good(findings)
    yield from _which_columns(findings, ranking)
    yield tag("h2", "Where is it right and wrong?")
    for evaluation in findings.evaluations:
        yield from _classes(evaluation) if evaluation.classes else _values(evaluation)
    yield from _ensemble(findings, fitted)
    if fitted is not None:
        yield from _details(findings, fitted)


def as_html(source: str, findings: Findings, ranking: pd.Series | None, fitted: dict[str, Any] | None = None) -> str:
    """`source` names the table, `ranking` is its columns' importances, and `fitted` is what only `fit` knows."""
    style = resources.files("ncjax.cli").joinpath("report.css").read_text("utf-8")
    body = "\n".join(_sections(source, findings, ranking, fitted))
    return f"""<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
{tag("title", "ncjax: ", source)}
<style>
{style}</style>
{body}
</html>
"""
