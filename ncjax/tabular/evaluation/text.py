"""An evaluation as text for a terminal."""

from collections.abc import Iterator, Sequence
from typing import Any

import pandas as pd

from ncjax.runtime.messages import printable
from ncjax.tabular.evaluation import words
from ncjax.tabular.evaluation.findings import Findings

WIDEST = 40  # a longer cell pushes the rest of its own row along


def _aligned(rows: Sequence[Sequence[str]], sides: str) -> Iterator[str]:
    """The lines of a table. `sides` has a < or a > for each column."""
    rows = [list(map(printable, row)) for row in rows]
    widths = [min(WIDEST, max(map(len, column))) for column in zip(*rows, strict=True)]
    for row in rows:
        yield "".join(f"  {cell:{side}{width}}" for cell, side, width in zip(row, sides, widths, strict=True)).rstrip()


def _scores(evaluation: Findings) -> Iterator[str]:
    for scores in evaluation._scores:
        yield f"Predicting {scores.target!r}, on {evaluation.description}:"
        yield from _aligned([("", "model", "baseline", ""), *words.measure_rows(scores, evaluation.coverage)], "<>><")
        if scores.classes:
            yield from ("", words.policy(scores), *_aligned(words.class_table(scores), "<>>>"))
        if scores.policy.costs is not None:
            yield from ("", "The costs:", *_aligned(words.cost_table(scores), "<<>"))
        if scores.policy.positive is not None:
            yield from ("", words.positive(scores), *_aligned(words.threshold_table(scores), ">>>>"))
        yield from ("", words.baseline(scores), words.verdict(scores), "")


def drift_lines(found: pd.DataFrame, is_classifier: bool) -> list[str]:
    """Some rows of an estimator's `drift` as a table, and what its numbers mean."""
    return [*_aligned(words.drift_table(found), "<>>>"), words.drift_terms(is_classifier)]


def _warnings(evaluation: Findings, told: Sequence[str]) -> Iterator[str]:
    warnings = [warning for warning in evaluation.warnings if warning not in told]
    yield from (printable(f"Warning: {warning}") for warning in warnings)
    drift = evaluation.drift
    if drift is not None and drift.drifted.any():
        yield from drift_lines(drift[drift.drifted], is_classifier=bool(evaluation._scores[0].classes))
    elif drift is not None:
        yield words.drift(drift)
    if warnings or drift is not None:
        yield ""


def _decomposition(evaluation: Findings) -> str:
    terms = {name: words.number(value) for name, value in evaluation.decomposition.items()}
    line = "Decomposition: ensemble {loss} = members {member_loss} - ambiguity {ambiguity}"
    if abs(evaluation.decomposition["remainder"]) > words.ROUNDING * evaluation.decomposition["loss"]:
        line += " + remainder {remainder}"
    return f"{line.format(**terms)}, in {evaluation.loss_name}"


def as_text(evaluation: Findings, fitted: dict[str, Any] | None = None, told: Sequence[str] = ()) -> str:
    """The printout, less the warnings that were `told`. After a fit the verdict comes last, where a reader looks."""
    findings = [*_scores(evaluation), *_warnings(evaluation, told)]
    if fitted is None:
        return "\n".join([*findings, _decomposition(evaluation), ""])
    path = words.path_table(fitted["path"])
    reason = ", which has the largest share" if len(fitted["path"]) > 1 else ""
    lines = [
        f"{fitted['rows']:,} rows. Columns:",
        *_aligned([(column["name"], column["read_as"]) for column in fitted["columns"]], "<<"),
        printable(f"Task: {fitted['task']} of {', '.join(fitted['targets'])} ({fitted['task_reason']})"),
        "",
        f"Cross-validated {evaluation.loss_name} by strength:",
        *_aligned(path, ">" * len(path[0])),
        f"Chosen strength: λ = {fitted['strength']:g}{reason}",
    ]
    new_rows = words.new_rows(fitted["new_rows"], evaluation.loss_name, evaluation.decomposition["loss"])
    return "\n".join([*lines, _decomposition(evaluation), *new_rows, "", *findings])
