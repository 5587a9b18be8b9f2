"""Pieces of an HTML page. Whatever is not already `Markup` is escaped, so users' text stays text."""

import base64
import html
from collections.abc import Iterable, Sequence
from typing import Any

from ncjax.cli.terminal import printable


class Markup(str):
    """HTML that these functions made."""


def joined(parts: Iterable[Any]) -> Markup:
    return Markup("".join(part if isinstance(part, Markup) else html.escape(printable(part)) for part in parts))


def tag(name: str, *content: Any, kind: str = "") -> Markup:
    """`kind` is a class of the style sheet."""
    opening = f'{name} class="{kind}"' if kind else name
    return Markup(f"<{opening}>{joined(content)}</{name}>")


def table(header: Sequence[Any], rows: Iterable[Sequence[Any]], kind: str = "") -> Markup:
    """A wide one scrolls by itself, and leaves the page as wide as the screen."""
    head = [tag("tr", *(tag("th", cell) for cell in header))] if header else []
    body = (tag("tr", *(tag("td", cell) for cell in row)) for row in rows)
    return tag("div", tag("table", *head, *body, kind=kind), kind="scroll")


def bars(rows: Sequence[tuple[str, float, str]]) -> Markup:
    """Each row has a name, a length, and that length in words."""
    longest = max(length for _, length, _ in rows)

    def bar(length: float) -> Markup:
        return Markup(f'<div class="bar" style="width: {length / longest if length > 0 else 0:.1%}"></div>')

    return table((), [(name, bar(length), words) for name, length, words in rows], "bars")


def image(png: bytes, description: str) -> Markup:
    return Markup(
        f'<img alt="{html.escape(description)}" src="data:image/png;base64,{base64.b64encode(png).decode()}">'
    )
