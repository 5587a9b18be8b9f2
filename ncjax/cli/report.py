"""The HTML page of `ncjax fit --report`: one file, with no script and nothing to fetch."""

import base64
import html
import io
from collections.abc import Iterable
from typing import Any

import jax.numpy as jnp
from matplotlib.figure import Figure

from ncjax import plot
from ncjax.cli.terminal import printable
from ncjax.theory.decompositions import AmbiguityDecomposition

STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; color: #222; max-width: 56rem; margin: 2rem auto; padding: 0 1rem; }
h1, td { overflow-wrap: anywhere; }
table { border-collapse: collapse; margin: 1rem 0; font-variant-numeric: tabular-nums; }
th, td { padding: .2rem 1.2rem .2rem 0; border-bottom: 1px solid #ddd; text-align: left; }
img { width: 34rem; max-width: 100%; }
"""


def _text(value: Any) -> str:
    return html.escape(f"{value:.4g}" if isinstance(value, float) else printable(value))


def _table(header: Iterable[str], rows: Iterable[Iterable[Any]]) -> str:
    def row(tag: str, cells: Iterable[Any]) -> str:
        return "<tr>" + "".join(f"<{tag}>{_text(cell)}</{tag}>" for cell in cells) + "</tr>"

    return "<table>" + row("th", header) + "".join(row("td", cells) for cells in rows) + "</table>"


def _image(figure: Figure, description: str) -> str:
    png = io.BytesIO()
    figure.savefig(png, format="png", dpi=160, metadata={"Software": None})
    return f'<img alt="{description}" src="data:image/png;base64,{base64.b64encode(png.getvalue()).decode()}">'


def _plots(summary: dict[str, Any]) -> tuple[str, str]:
    by_strength, waterfall = (Figure(figsize=(5.4, 3.3), layout="constrained") for _ in range(2))
    path, terms, ax = summary["path"], summary["decomposition"], by_strength.subplots()
    ax.errorbar(
        path.strength, path.loss, path.gain_standard_error, capsize=2, label="± s.e. of the gain", **plot.style(0)
    )
    ax.plot(summary["strength"], terms["loss"], "o", color="black", fillstyle="none", markersize=13, label="chosen")
    ax.set(xlabel="λ", ylabel=f"cross-validated {summary['loss_name']}")
    ax.spines[["top", "right"]].set_visible(False)
    ax.legend(frameon=False)
    parts = AmbiguityDecomposition(
        ensemble_error=terms["loss"],
        average_error=terms["member_loss"],
        ambiguity=terms["ambiguity"],
        remainder=jnp.zeros(()),
    )
    plot.decomposition(parts, ax=waterfall.subplots())
    return _image(by_strength, "Loss against strength"), _image(waterfall, "Member error less ambiguity")


def as_html(title: str, summary: dict[str, Any]) -> str:
    by_strength, waterfall = _plots(summary)
    facts = [
        ("rows", f"{summary['rows']:,}"),
        ("task", f"{summary['task']} ({summary['task_reason']})"),
        ("target", ", ".join(summary["targets"])),
        *([] if summary["classes"] is None else [("classes", ", ".join(map(str, summary["classes"])))]),
        ("chosen strength, λ", summary["strength"]),
        *((f"cross-validated {name.replace('_', ' ')}", value) for name, value in summary["scores"].items()),
    ]
    return f"""<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<title>ncjax: {_text(title)}</title>
<style>{STYLE}</style>
<h1>{_text(title)}</h1>
{_table(("result", ""), facts)}
<p>The held-out rows also chose the strength and each fold's best epoch, so these scores are a little optimistic.</p>
<h2>Strength</h2>
<p>At λ = 0 the members train independently, and near 1 as one network. A strength is chosen over 0 only if its
gain is larger than its standard error.</p>
{by_strength}
{_table((name.replace("_", " ") for name in summary["path"]), summary["path"].itertuples(index=False))}
<h2>Decomposition</h2>
<p>The ensemble's error is its members' mean error less their ambiguity, which is how much they disagree.</p>
{waterfall}
<h2>Columns</h2>
{_table(("column", "read as"), ((column["name"], column["read_as"]) for column in summary["columns"]))}
</html>
"""
