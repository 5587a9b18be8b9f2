"""What all plots share. Series differ in marker and dash as well as colour, so they read in grey."""

import itertools
import textwrap
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes

COLOURS = ("#0072B2", "#D55E00", "#000000", "#009E73", "#CC79A7", "#E69F00")  # Okabe and Ito's
MARKERS = ("o", "s", "^", "D", "v", "X")
DASHES = ("-", "--", ":", "-.", (0, (6, 1, 1, 1, 1, 1)), (0, (8, 3)))
LABEL_CHARACTERS = 34  # as fit a column of a paper


def style(series: int, **changes: Any) -> dict[str, Any]:
    """Give the marker and dash of a series, so that a line of your own matches these plots and reads in grey.

    Args:
        series: the line's number, from 0. The looks repeat after six.
        **changes: matplotlib's line properties, to add or override.

    Returns:
        Keywords for `Axes.plot` or `Axes.errorbar`. They have no colour, so the line takes the next of the cycle.

    Examples:
        >>> style(1, label="bagging")["marker"]
        's'
    """
    i = series % len(MARKERS)
    return {"marker": MARKERS[i], "linestyle": DASHES[i], "markersize": 4, "linewidth": 1.2} | changes


def new_axes(ax: Axes | None) -> Axes:
    """These axes, or those of a new figure, without their top and right edges."""
    ax = plt.subplots(layout="constrained")[1] if ax is None else ax
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def _lay_out(ax: Axes) -> None:
    figure: Any = ax.figure.figure  # the whole one, if these axes are in a subfigure
    figure.draw_without_rendering()


def add_legend(ax: Axes) -> None:
    """Add a legend along the top, with the y axis stretched so that nothing is drawn beneath it."""
    named = {label: handle for handle, label in zip(*ax.get_legend_handles_labels(), strict=True)}
    if not named:
        return
    old = ax.get_legend()
    if old is not None:
        old.remove()
    _lay_out(ax)
    labels = [textwrap.fill(label, LABEL_CHARACTERS) for label in named]
    tight = {"frameon": False, "fontsize": "small", "columnspacing": 1, "handletextpad": 0.4, "labelspacing": 0.25}
    for columns in range(min(len(named), 4), 0, -1):
        legend = ax.legend(named.values(), labels, loc="upper center", ncols=columns, borderaxespad=0, **tight)
        for text in legend.get_texts():
            text.set_parse_math(False)  # a $ in a user's label is a $
        if legend.get_window_extent().width <= ax.bbox.width:
            break
    legend.set_in_layout(False)
    scale = ax.yaxis.get_transform()
    share = min(0.7, legend.get_window_extent().height / ax.bbox.height + 0.05)
    bottom, top, highest = scale.transform(np.array([*ax.get_ylim(), ax.dataLim.y1]))
    needed = np.fmax(top, bottom + (highest - bottom) / (1 - share))
    ax.set_ylim(top=scale.inverted().transform(np.array([needed]))[0], auto=None)


def slant_crowded_ticks(ax: Axes) -> None:
    """Turn the x axis's labels if any overlap."""
    _lay_out(ax)
    boxes = [label.get_window_extent().padded(1) for label in ax.get_xticklabels()]
    if any(left.overlaps(right) for left, right in itertools.pairwise(boxes)):
        names = [label.get_text().replace("\n", " ") for label in ax.get_xticklabels()]
        ax.set_xticks(ax.get_xticks(), names, rotation=35, ha="right", rotation_mode="anchor")


def spread_near_one(ax: Axes, strengths: np.ndarray) -> None:
    """Make the x axis even in log(1 − λ). λ = 1, which has no logarithm, stands a little past the rest."""
    if (strengths > 1).any():
        raise ValueError(f"a log(1 − λ) axis needs strengths of at most 1; got {strengths.max():g}")
    nines = int(np.ceil(-np.log10((1 - strengths[strengths < 1]).min(initial=0.1)) - 1e-6))
    floor = 10.0**-nines / 4

    def forward(lam: Any) -> Any:
        return -np.log10(np.maximum(1 + floor - lam, floor / 100))

    ax.set_xscale("function", functions=(forward, lambda position: 1 + floor - 10.0**-position))
    ticks = [1 - 10.0**-n for n in range(nines + 1)]
    if nines < 3:
        ticks.append(0.5)
    ticks = np.unique([*ticks, min(0, strengths.min()), 1 if strengths.max() == 1 else 0])
    ax.set_xticks(ticks, [f"{tick:.10g}" for tick in ticks])
    ax.set_xlim(1 + floor - 10.0 ** -(forward(ticks[[0, -1]]) + np.array([-0.08, 0.08])))
    slant_crowded_ticks(ax)
