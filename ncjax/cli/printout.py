"""An evaluation as text for a terminal."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from ncjax.cli.formats import as_json
from ncjax.cli.terminal import show
from ncjax.evaluation import words
from ncjax.evaluation.evaluate import Evaluation
from ncjax.runtime.printable import printable
from ncjax.storage.atomic import write_atomically

WIDEST = 40  # a longer cell pushes the rest of its own row along


def _aligned(rows: Sequence[Sequence[str]], sides: str) -> Iterator[str]:
    """The lines of a table. `sides` has a < or a > for each column."""
    rows = [list(map(printable, row)) for row in rows]
    widths = [min(WIDEST, max(map(len, column))) for column in zip(*rows, strict=True)]
    for row in rows:
        yield "".join(f"  {cell:{side}{width}}" for cell, side, width in zip(row, sides, widths, strict=True)).rstrip()


def _scores(evaluation: Evaluation) -> Iterator[str]:
    for scores in evaluation.scores:
        yield f"Predicting {scores.target!r}, on {evaluation.description}:"
        yield from _aligned([("", "model", "baseline", ""), *words.measure_rows(scores, evaluation.coverage)], "<>><")
        if scores.classes:
            yield from ("", *_aligned(words.class_table(scores), "<>>>"))
        yield from ("", words.baseline(scores), words.verdict(scores))
        yield from (f"Warning: {warning}" for warning in words.giveaways(evaluation, scores.target))
        yield ""


def _decomposition(evaluation: Evaluation) -> str:
    terms = {name: words.number(value) for name, value in evaluation.terms.items()}
    line = "Decomposition: ensemble {loss} = members {member_loss} - ambiguity {ambiguity}"
    line += " + remainder {remainder}" if abs(evaluation.terms["remainder"]) > 1e-4 * evaluation.terms["loss"] else ""
    return f"{line.format(**terms)}, in {evaluation.loss_name}"


def as_text(evaluation: Evaluation, fitted: dict[str, Any] | None = None) -> str:
    """The whole printout. After a fit the verdict comes last, where a reader of a terminal looks first."""
    if fitted is None:
        return "\n".join([*_scores(evaluation), _decomposition(evaluation), ""])
    path = words.path_table(fitted["path"])
    lines = [
        f"{fitted['rows']:,} rows. Columns:",
        *_aligned([(column["name"], column["read_as"]) for column in fitted["columns"]], "<<"),
        printable(f"Task: {fitted['task']} of {', '.join(fitted['targets'])} ({fitted['task_reason']})"),
        "",
        f"Cross-validated {evaluation.loss_name} by strength:",
        *_aligned(path, ">" * len(path[0])),
        f"Chosen strength: λ = {fitted['strength']:g}" + ", which has the largest share" * (len(path) > 2),
    ]
    return "\n".join([*lines, _decomposition(evaluation), "", *_scores(evaluation)])


def present(evaluation: Evaluation, source: Path, report: Path | None, document: Any, fitted: Any = None) -> None:
    """Write any report, and print the evaluation: as JSON after a `document`'s own entries, or else as text."""
    if report:
        from ncjax.evaluation.report import as_html  # its charts are slow to import

        write_atomically(report, as_html(source.name, evaluation, fitted).encode())
    show(as_json(document | evaluation.to_dict()) if document else as_text(evaluation, fitted))
