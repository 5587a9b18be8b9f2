"""The report's pictures. None holds a user's words, which stay in the page as text."""

import base64
import io
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator
from sklearn.calibration import calibration_curve

from ncjax.tabular.evaluation.measures import Scores
from ncjax.tabular.evaluation.words import number

BLUE = "#0072B2"
MOST_POINTS = 3000
ROWS_A_BIN = 30
MOST_BINS = 10


def _square_axes(low: float, high: float) -> Axes:
    """Axes whose diagonal marks perfect predictions. They are small, so that the words can be read on a phone."""
    ax = Figure(figsize=(3.9, 3.6), layout="constrained").subplots()
    ax.spines[["top", "right"]].set_visible(False)
    ax.plot([low, high], [low, high], color="0.45", linewidth=1, linestyle="--")
    return ax


def _in_plain_numbers(axis: Any, is_share: bool = False) -> None:
    """A few ticks, with no offset or power of ten set apart from them."""
    axis.set_major_locator(MaxNLocator(4 if axis.axis_name == "x" else 6, steps=[1, 2, 5, 10]))

    def label(value: float, _: Any) -> str:
        return f"{100 * value:.10g}%" if is_share else format(value, ".10g" if abs(value) < 1e4 else ",.10g")

    axis.set_major_formatter(FuncFormatter(label))


def _as_url(ax: Any) -> str:
    """The picture as a PNG inside a URL."""
    png = io.BytesIO()
    ax.figure.savefig(png, format="png", dpi=200, metadata={"Software": None})
    return f"data:image/png;base64,{base64.b64encode(png.getvalue()).decode()}"


def predicted_against_actual(scores: Scores) -> str:
    """A scatter of some rows' true values against their predictions."""
    rows = np.random.default_rng(0).permutation(len(scores.truth))[:MOST_POINTS]
    points = np.stack([scores.model.values[rows], scores.truth[rows]])
    ax = _square_axes(points.min(), points.max())
    ax.scatter(*points, s=9, color=BLUE, alpha=float(np.clip(15 / len(rows) ** 0.5, 0.25, 0.9)), linewidths=0)
    ax.set(xlabel="predicted", ylabel="actual")
    for axis in (ax.xaxis, ax.yaxis):
        _in_plain_numbers(axis)
    if np.abs(points).max() >= 10_000:  # long numbers would run together
        ax.tick_params("x", labelrotation=30)
    return _as_url(ax)


def calibration(scores: Scores) -> tuple[str, str]:
    """Which probability is judged, in words, and its calibration curve. Of two classes it is the positive one's."""
    judged = scores.model.values.argmax(1)
    what = "probability for the likeliest class"
    positive = scores.policy.positive
    if positive is not None:
        judged = np.full(len(judged), positive)
        what = f"probability of {scores.classes[positive]!r}"
    happened = scores.truth == judged
    probability = scores.model.values[np.arange(len(judged)), judged]
    n_bins = int(np.clip(len(happened) // ROWS_A_BIN, 2, MOST_BINS))
    actual, predicted = calibration_curve(happened, probability, pos_label=True, n_bins=n_bins, strategy="quantile")
    ax = _square_axes(0, min(1, 1.1 * max(actual.max(), predicted.max())))
    ax.plot(predicted, actual, "o-", color=BLUE)
    ax.set(xlabel="predicted probability", ylabel="how often it happened")
    for axis in (ax.xaxis, ax.yaxis):
        _in_plain_numbers(axis, is_share=True)
    return what, _as_url(ax)


class Effect(NamedTuple):
    """How the prediction moves with one column: a picture for a number or a date, and dots for categories."""

    column: str
    shows: str  # which of the outputs, in words
    picture: str = ""
    dots: tuple[tuple[str, float, str], ...] = ()  # each category, its place from 0 to 1, and its prediction


def _curve(means: pd.Series, low: float, high: float, is_share: bool) -> str:
    ax = Figure(figsize=(3.6, 2.2), layout="constrained").subplots()
    ax.spines[["top", "right"]].set_visible(False)
    if means.index.dtype.kind == "f":  # a value such as the largest float stands for none, and no axis can reach it
        means = means[np.abs(means.index) < 1e300]
    ax.plot(means.index.to_numpy(), means.to_numpy(), "o-", color=BLUE, markersize=3)
    ax.update_datalim([(ax.dataLim.x0, low), (ax.dataLim.x0, high)])
    _in_plain_numbers(ax.xaxis)
    _in_plain_numbers(ax.yaxis, is_share)
    if means.index.dtype.kind == "M":
        ticks = AutoDateLocator(minticks=2, maxticks=6)
        ax.xaxis.set_major_locator(ticks)
        ax.xaxis.set_major_formatter(ConciseDateFormatter(ticks))
    return _as_url(ax)


def effects(found: dict[str, pd.DataFrame], scores: list[Scores]) -> Iterator[Effect]:
    """Each column's effect on the positive class, or else on the class or target that it moves most.

    Effects on one output share a scale, so that a small one looks small.
    """
    found = {name: table for name, table in found.items() if len(table) > 1}
    classes = scores[0].classes
    positive = scores[0].policy.positive
    units = 1 if classes else np.array([target.model.values.std() or 1 for target in scores])
    for name, table in found.items():
        output = int(np.argmax(np.ptp(table.to_numpy(), axis=0) / units)) if positive is None else positive
        means = table.iloc[:, output]
        on_scale = np.concatenate([other.iloc[:, output] for other in found.values()])
        shows = f"probability of {classes[output]!r}" if classes else f"predicted {means.name}"
        low = on_scale.min()
        high = on_scale.max()
        if means.index.dtype.kind in "fM":
            yield Effect(name, shows, _curve(means, low, high, bool(classes)))
        else:
            positions = (means - low) / (high - low or 1)
            labels = (number(mean, bool(classes)) for mean in means)
            yield Effect(name, shows, dots=tuple(zip(means.index, positions, labels, strict=True)))
