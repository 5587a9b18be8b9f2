"""Plots of the theory: a decomposition, the pairs of members, the bounds and the gradient checks."""

import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from ncjax.studies.plots.look import add_legend, new_axes, slant_crowded_ticks, style
from ncjax.theory.bounds import gamma_upper, lambda_upper, stable_upper
from ncjax.theory.checks import GradientCheck
from ncjax.theory.named_rules import strength_symbol
from ncjax.theory.pairwise_diversity import PairwiseDiversity
from ncjax.theory.terms import signed_terms

MANY_PAIRS = 1000  # more than this are drawn small, and as pixels, so that a PDF stays light


def decomposition(terms: Any, *, ax: Axes | None = None, color: Any = None) -> Axes:
    """Draw a waterfall from a decomposition's mean terms to the error that they sum to.

    Args:
        terms: the result of any one decomposition, or of `diagnose`. A vmapped batch of them is refused.
        ax: where to draw; by default a new figure.
        color: of the terms. By default those that add and those that subtract take two of the axes' cycle.

    Returns:
        The axes.
    """
    *parts, (total_name, total) = signed_terms(terms).items()
    ax = new_axes(ax)
    names = [name for name, _ in parts]
    heights = np.array([value for _, value in parts])
    starts = np.cumsum(heights) - heights
    positions = np.arange(len(parts))
    colours = {}  # by whether the term subtracts
    for i, (start, height) in enumerate([*zip(starts, heights, strict=True), (0, total)]):
        colour = "0.25" if i == len(parts) else colours.get(height < 0, color)
        (bar,) = ax.bar(i, height, bottom=start, color=colour, edgecolor="white", hatch="//" if height < 0 else None)
        colours[height < 0] = bar.get_facecolor()
        bar.sticky_edges.y.clear()
        text = f"{height:.3g}" if i in (0, len(parts)) else f"{height:+.3g}"
        top = (i, max(start, start + height))
        ax.annotate(text, top, (0, 3), textcoords="offset points", ha="center", fontsize="small")
    ax.hlines(starts + heights, positions + 0.4, positions + 0.6, color="0.4", linewidth=0.8)
    ax.axhline(0, color="0.4", linewidth=0.8)
    labels = [textwrap.fill(name, 10, break_long_words=False) for name in (*names, f"= {total_name}")]
    ax.set_xticks(range(len(labels)), labels, fontsize="small")
    ax.set_ylabel("mean loss")
    ax.margins(y=0.12)
    slant_crowded_ticks(ax)
    return ax


def kappa_error(
    diversity: PairwiseDiversity, *, label: str | None = None, ax: Axes | None = None, color: Any = None
) -> Axes:
    """Draw Margineantu and Dietterich's kappa-error diagram: each pair's agreement against its mean error rate.

    Pairs that are both diverse and accurate lie at the lower left. Draw on the same axes again to compare ensembles.

    Args:
        diversity: from `pairwise_diversity`, or a diagnosis's attribute of that name.
        label: the ensemble's name in the legend.
        ax: where to draw; by default a new figure.
        color: by default the next of the axes' cycle.

    Returns:
        The axes.
    """
    if not isinstance(diversity, PairwiseDiversity):
        raise TypeError(f"expected the result of pairwise_diversity; got {type(diversity).__name__}")
    ax = new_axes(ax)
    pairs = diversity.to_frame()
    look = style(len(ax.lines), color=color, linestyle="none", fillstyle="none", label=label)
    if len(pairs) > MANY_PAIRS:
        look |= {"markersize": 1.5, "rasterized": True}
    ax.plot(pairs.kappa, pairs.error_rate, **look)
    ax.set(xlabel="κ, the pair's agreement", ylabel="the pair's mean error rate")
    add_legend(ax)
    legend = ax.get_legend()
    if legend:
        legend.set_frame_on(True)  # or its marks would pass for pairs
    return ax


def bounds(sizes: Sequence[int] = range(2, 21), *, ax: Axes | None = None, color: Any = None) -> Axes:
    """Draw the 2003 paper's upper bounds on λ and γ against the ensemble's size, and the joint bound on each.

    Args:
        sizes: numbers of members.
        ax: where to draw; by default a new figure.
        color: of every curve; by default each takes the next of the axes' cycle.

    Returns:
        The axes.
    """
    ax = new_axes(ax)
    curves = {
        "λ, one member": lambda_upper,
        "γ, one member": gamma_upper,
        "λ, joint": lambda size: stable_upper("liu", size),
        "γ, joint": lambda size: stable_upper("full", size),
    }
    for i, (label, bound) in enumerate(curves.items()):
        ax.plot(sizes, [bound(size) for size in sizes], label=label, **style(i, color=color))
    ax.set(xlabel="members, M", ylabel="upper bound on λ or γ", ylim=(0, None))
    ax.xaxis.set_major_locator(MaxNLocator("auto", integer=True))
    add_legend(ax)
    return ax


def gradients(checks: Mapping[str, GradientCheck], *, ax: Axes | None = None, color: Any = None) -> Axes:
    """Draw hand-derived gradients against `jax.grad`. Agreement is the diagonal.

    Args:
        checks: from `check_gradients`.
        ax: where to draw; by default a new figure.
        color: of every rule's marks; by default each takes the next of the axes' cycle.

    Returns:
        The axes.
    """
    ax = new_axes(ax)
    for i, (rule, check) in enumerate(checks.items()):
        look = style(i, color=color, linestyle="none", markersize=6, fillstyle="none")
        label = f"{rule} ({strength_symbol(rule)}): gap {check.autodiff_gap:.0e}"
        ax.plot(check.autodiff.ravel(), check.hand.ravel(), label=label, **look)
    ends = list(ax.dataLim.intervalx)
    ax.plot(ends, ends, color="0.7", linewidth=1, zorder=0)
    ax.set(xlabel="∂eᵢ/∂fᵢ by jax.grad", ylabel="∂eᵢ/∂fᵢ by hand")
    add_legend(ax)
    return ax
