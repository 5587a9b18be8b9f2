"""An evaluation to the terminal, and to any report."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from ncjax.cli.formats import as_json
from ncjax.cli.terminal import show
from ncjax.runtime.messages import noted_warnings
from ncjax.storage.atomic import write_atomically
from ncjax.tabular.evaluation.result import Evaluation
from ncjax.tabular.evaluation.text import as_text


def present(evaluation: Evaluation, source: Path, report: Path | None, document: Any, fitted: Any = None) -> None:
    """Write any report, and print the evaluation: as JSON after a `document`'s own entries, or else as text."""
    told = noted_warnings()  # the reader's and the fit's too, all of which a terminal has shown already
    evaluation = replace(evaluation, _warned=told)
    if report:
        from ncjax.tabular.evaluation.report import as_page

        write_atomically(report, as_page(evaluation, source.name, fitted).encode())
    show(as_json(document | evaluation.to_dict()) if document else as_text(evaluation, fitted, told))
