"""An evaluation as one HTML page, with no script and nothing to fetch."""

from typing import Any

import jinja2

from ncjax.evaluation import charts, importance, words
from ncjax.evaluation.evaluate import Evaluation
from ncjax.runtime.printable import printable


def as_html(source: str, evaluation: Evaluation, fitted: dict[str, Any] | None = None) -> str:
    """The page. `source` names the table, and `fitted` is what only a fit knows: its columns, task and path."""
    pages = jinja2.Environment(
        loader=jinja2.PackageLoader("ncjax.evaluation", "."),
        autoescape=True,  # so users' text stays text
        finalize=lambda value: value if hasattr(value, "__html__") else printable(value),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    modules = {"charts": charts, "importance": importance, "words": words}
    return pages.get_template("report.html").render(source=source, evaluation=evaluation, fitted=fitted, **modules)
