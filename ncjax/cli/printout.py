"""The findings of `fit` and `evaluate` as text for a terminal."""

from collections.abc import Sequence
from typing import Any

from ncjax.cli.findings import (
    LOSS_NAMES,
    Findings,
    baseline_in_words,
    class_rows,
    measure_rows,
    number,
    path_rows,
    verdict,
)
from ncjax.cli.terminal import printable

WIDEST = 40  # a longer cell pushes the rest of its own row along


def _aligned(rows: Sequence[Sequence[str]], sides: str) -> list[str]:
    """Lines of a table. `sides` has a < or a > for each column."""
    rows = [list(map(printable, row)) for row in rows]
    widths = [min(WIDEST, max(map(len, column))) for column in zip(*rows, strict=True)]
    return [
        "".join(f"  {cell:{side}{width}}" for cell, side, width in zip(row, sides, widths, strict=True)).rstrip()
        for row in rows
    ]


def _scores(findings: Findings) -> list[str]:
    lines = []
    for evaluation in findings.evaluations:
        lines.append(printable(f"Predicting {evaluation.target!r}, on {findings.rows}:"))
        lines += _aligned([("", "model", "baseline", ""), *measure_rows(evaluation)], "<>><")
        if evaluation.classes:
            lines += ["", *_aligned([("class", "rows", "recall", "precision"), *class_rows(evaluation)], "<>>>")]
        lines += ["", baseline_in_words(evaluation), verdict(evaluation)]
        lines += [*(f"Warning: {warning}" for warning in findings.warnings(evaluation.target)), ""]
    return lines


def _decomposition(findings: Findings) -> str:
    loss, members, ambiguity = (findings.terms[name] for name in ("loss", "member_loss", "ambiguity"))
    line = f"Decomposition: ensemble {number(loss)} = members {number(members)} - ambiguity {number(ambiguity)}"
    return f"{line}, in {LOSS_NAMES[findings.loss]}"


def of_evaluation(findings: Findings) -> str:
    return "\n".join([*_scores(findings), _decomposition(findings), ""])


def of_fit(fitted: dict[str, Any], findings: Findings) -> str:
    """The verdict comes last, where a reader of a terminal looks first."""
    path = path_rows(fitted["path"])
    return "\n".join(
        [
            f"{fitted['rows']:,} rows. Columns:",
            *_aligned([(column["name"], column["read_as"]) for column in fitted["columns"]], "<<"),
            printable(f"Task: {fitted['task']} of {', '.join(fitted['targets'])} ({fitted['task_reason']})"),
            "",
            f"Cross-validated {LOSS_NAMES[findings.loss]} by strength:",
            *_aligned(path, ">" * len(path[0])),
            f"Chosen strength: λ = {fitted['strength']:g}" + ", which has the largest share" * (len(path) > 2),
            _decomposition(findings),
            "",
            *_scores(findings),
        ]
    )
