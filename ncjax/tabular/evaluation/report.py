"""An evaluation as HTML, with no script and nothing to fetch."""

from typing import Any

import jinja2

from ncjax.runtime.messages import printable
from ncjax.tabular.evaluation import charts, columns, words
from ncjax.tabular.evaluation.findings import Findings


def _render(template: str, **given: Any) -> str:
    pages = jinja2.Environment(
        loader=jinja2.PackageLoader("ncjax.tabular.evaluation", "."),
        autoescape=True,  # so users' text stays text
        finalize=lambda value: value if hasattr(value, "__html__") else printable(value),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    return pages.get_template(template).render(charts=charts, columns=columns, words=words, **given)


def as_page(evaluation: Findings, source: str | None = None, fitted: dict[str, Any] | None = None) -> str:
    """The report. `source` names the table, and `fitted` is what only a fit knows: its columns, task and path."""
    return _render("report.html", evaluation=evaluation, source=source, fitted=fitted)


def as_cell(evaluation: Findings) -> str:
    """What a notebook shows: the verdict, the warnings and the tables, in the notebook's style."""
    return _render("cell.html", evaluation=evaluation)
