"""The report's pictures. None holds a user's words, which stay in the page as text."""

import base64
import io
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator, PercentFormatter
from sklearn.calibration import calibration_curve

from ncjax.evaluation.measures import Scores

BLUE = "#0072B2"
MOST_POINTS = 3000
ROWS_A_BIN, MOST_BINS = 30, 10


def _square_axes(low: float, high: float) -> Axes:
    """Axes whose diagonal marks perfect predictions. They are small, so that the words can be read on a phone."""
    ax = Figure(figsize=(3.9, 3.6), layout="constrained").subplots()
    ax.spines[["top", "right"]].set_visible(False)
    ax.plot([low, high], [low, high], color="0.45", linewidth=1, linestyle="--")
    return ax


def _as_url(ax: Any) -> str:
    """The picture as a PNG inside a URL."""
    ax.figure.savefig(png := io.BytesIO(), format="png", dpi=200, metadata={"Software": None})
    return f"data:image/png;base64,{base64.b64encode(png.getvalue()).decode()}"


def predicted_against_actual(scores: Scores) -> str:
    rows = np.random.default_rng(0).permutation(len(scores.truth))[:MOST_POINTS]
    points = np.stack([scores.model.values[rows], scores.truth[rows]])
    ax = _square_axes(points.min(), points.max())
    ax.scatter(*points, s=9, color=BLUE, alpha=float(np.clip(15 / len(rows) ** 0.5, 0.25, 0.9)), linewidths=0)
    ax.set(xlabel="predicted", ylabel="actual")
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_locator(MaxNLocator(4))
        axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,.10g}"))
    if np.abs(points).max() >= 10_000:  # long numbers would run together
        ax.tick_params("x", labelrotation=30)
    return _as_url(ax)


def calibration(scores: Scores) -> tuple[str, str]:
    """Which probability is judged, in words, and its calibration curve. Of two classes it is the rarer one's."""
    judged, what = scores.model.values.argmax(1), "probability for the likeliest class"
    if len(scores.classes) == 2:
        judged = scores.baseline.values.argmin(1)
        what = f"probability of {scores.classes[judged[0]]!r}"
    happened, probability = scores.truth == judged, scores.model.values[np.arange(len(judged)), judged]
    n_bins = int(np.clip(len(happened) // ROWS_A_BIN, 2, MOST_BINS))
    actual, predicted = calibration_curve(happened, probability, pos_label=True, n_bins=n_bins, strategy="quantile")
    ax = _square_axes(0, min(1, 1.1 * max(actual.max(), predicted.max())))
    ax.plot(predicted, actual, "o-", color=BLUE)
    ax.set(xlabel="predicted probability", ylabel="how often it happened")
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_formatter(PercentFormatter(1))
    return what, _as_url(ax)
