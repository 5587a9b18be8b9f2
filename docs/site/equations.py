"""Turns LaTeX into MathML as the site is built. Browsers draw that themselves, with no script to fetch."""

import html
import re

from latex2mathml.converter import convert

EQUATION = re.compile(r'<(div|span) class="arithmatex">\s*\\[(\[](.*?)\\[)\]]\s*</\1>', re.DOTALL)


def on_post_page(output, page, config):
    def as_mathml(equation):
        tag, latex = equation.groups()
        mathml = convert(html.unescape(latex), display="block" if tag == "div" else "inline")
        if unknown := re.search(r"\\\w+", mathml):  # the converter passes these through as text
            raise ValueError(f"{page.file.src_uri} has an equation with the unknown command {unknown[0]}")
        return f'<{tag} class="arithmatex">{mathml}</{tag}>'

    return EQUATION.sub(as_mathml, output)
