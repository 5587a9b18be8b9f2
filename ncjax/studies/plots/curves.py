"""Plots of training: against the strength, by method, and against the epochs."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from ncjax.engines.sweeps.results import Sweep, paired_half_widths
from ncjax.studies.comparison import Comparison
from ncjax.studies.plots.look import add_legend, new_axes, spread_near_one, style
from ncjax.theory.named_rules import strength_symbol
from ncjax.training.model import Model

Y_LABELS = {"test_loss": "ensemble test loss", "member_loss": "members' test loss", "error_rate": "test error rate"}
BARS = {"capsize": 2, "elinewidth": 0.8}


def _curves(table: pd.DataFrame, along: str, settings: Sequence[str]) -> Iterator[tuple[list[str], pd.DataFrame]]:
    """The names and the rows of each curve: one for each value of the settings, so that none are averaged."""
    # A setting that only follows the strength, as `as_liu`'s step does, makes no curve of its own.
    varied = [name for name in settings if name != along and table[name].nunique() > 1]
    if not varied or not table[along].duplicated().any():
        yield [], table.sort_values(along)
        return
    for _, part in table.groupby(varied, sort=False):
        values = {name.replace("_", " "): part[name].iloc[0] for name in varied}
        names = [value if isinstance(value, str) else f"{name} {value:g}" for name, value in values.items()]
        yield names, part.sort_values(along)


def _mark_divergence(ax: Axes, positions: pd.Series, colour: Any) -> None:
    if len(positions):
        where = ax.get_xaxis_transform()
        ax.plot(positions, [0.03] * len(positions), "x", color=colour, transform=where, label="runs diverged")


def strength_curve(
    result: Sweep,
    metric: str = "test_loss",
    *,
    by_fold: bool = False,
    label: str | None = None,
    ax: Axes | None = None,
    paired: bool = False,
    log_axis: bool = False,
    color: Any = None,
) -> Axes:
    """Draw a sweep's mean score against the strength, with 95% intervals and a curve for each of its settings.

    Draw on the same axes again to compare. A cross on the axis marks a strength where runs diverged.

    Args:
        result: from `sweep`.
        metric: the name of one of its scores.
        by_fold: whether intervals come from the folds' means, and not from all runs.
        label: the curve's name in the legend.
        ax: where to draw; by default a new figure.
        paired: whether a bar is the interval of the difference from strength 0, run by run. That leaves out
            what folds and trials have in common.
        log_axis: whether to space strengths evenly in log(1 − λ).
        color: by default the next of the axes' cycle.

    Returns:
        The axes.
    """
    table = result.intervals(metric)
    unpaired = table["fold_high" if by_fold else "high"] - table["mean"]
    table["reach"] = paired_half_widths(result, metric, by_fold) if paired else unpaired
    ax = new_axes(ax)
    for names, part in _curves(table, "strength", list(result.settings or ())):
        look = style(len(ax.containers), color=color, label=", ".join(filter(None, [label, *names])) or None, **BARS)
        line = ax.errorbar(part.strength, part["mean"], part.reach.fillna(0), **look)[0]
        _mark_divergence(ax, part.strength[part.diverged > 0], line.get_color())
    ax.set(xlabel=strength_symbol(result.rule), ylabel=Y_LABELS.get(metric, metric.replace("_", " ")))
    if log_axis:
        spread_near_one(ax, result.strengths)
    add_legend(ax)
    return ax


def decomposition_curve(
    result: Any,
    terms: Sequence[str] = ("error", "bias", "variance", "diversity"),
    *,
    along: str = "strength",
    corrected: bool = False,
    log_axis: bool = False,
    color: Any = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw the terms of a bias-variance experiment against the strength, each with ± one standard error.

    Args:
        result: from `bias_variance_sweep`.
        terms: which columns of its table to draw. With a grid each has several curves, so choose few.
        along: what is on the x axis: "strength", or a field of the grid such as "n_members".
        corrected: whether to draw the estimates that are corrected for few trials.
        log_axis: whether to space strengths evenly in log(1 − λ).
        color: of every curve; by default each takes the next of the axes' cycle.
        ax: where to draw; by default a new figure.

    Returns:
        The axes.
    """
    if not hasattr(result, "settings") or isinstance(result, Sweep):
        raise TypeError(f"expected the result of bias_variance_sweep; got {type(result).__name__}")
    table = result.to_frame()
    settings = ("strength", *result.settings)
    terms = np.atleast_1d(terms).tolist()
    if along not in settings or (log_axis and along != "strength"):
        raise ValueError(f"along must be one of {list(settings)}, and 'strength' for a log axis; got {along!r}")
    missing = [term for term in terms if term not in table]
    if missing:
        raise ValueError(f"this result has no term {missing[0]!r}; its columns are {list(table)}")
    ax = new_axes(ax)
    for term in terms:
        column = f"{term}_corrected" if corrected and f"{term}_corrected" in table else term
        for names, part in _curves(table, along, settings):
            look = style(len(ax.containers), color=color, label=", ".join([term.replace("_", " "), *names]), **BARS)
            line = ax.errorbar(part[along], part[column], part.get(f"{term}_standard_error"), **look)[0]
            _mark_divergence(ax, part[along][part.diverged > 0], line.get_color())
    x_label = strength_symbol(result.rule) if along == "strength" else along.replace("_", " ")
    ax.set(xlabel=x_label, ylabel="mean over test rows")
    if log_axis:
        spread_near_one(ax, table.strength.to_numpy())
    elif table[along].dtype.kind == "i":
        ax.xaxis.set_major_locator(MaxNLocator("auto", integer=True))
    add_legend(ax)
    return ax


def comparison(
    result: Comparison,
    metric: str = "test_loss",
    *,
    baseline: str | None = None,
    ax: Axes | None = None,
    color: Any = None,
) -> Axes:
    """Draw each method's mean difference from a baseline, with its paired 95% interval.

    Args:
        result: from `compare`.
        metric: the name of one of its scores.
        baseline: the method to measure from; by default the first.
        ax: where to draw; by default a new figure.
        color: by default the next of the axes' cycle.

    Returns:
        The axes.
    """
    if not isinstance(result, Comparison):
        raise TypeError(f"expected the result of compare; got {type(result).__name__}")
    table = result.paired_test(metric, baseline=baseline)
    ax = new_axes(ax)
    ax.axvline(0, color="0.6", linewidth=0.8)
    look = style(0, color=color, linestyle="none", **BARS)
    ax.errorbar(table.difference, table.index, xerr=(table.high - table.difference).fillna(0), **look)
    names = [f"{name} ({n} diverged)" if n else name for name, n in zip(table.method, table.diverged, strict=True)]
    ax.set_yticks(table.index, names, parse_math=False)
    ax.set_xlabel(f"{metric.replace('_', ' ')} − {baseline or table.method[0]}'s", parse_math=False)
    ax.set_ylim(len(table) - 0.5, -0.5)
    ax.xaxis.set_major_locator(MaxNLocator(3))
    ax.grid(axis="y", color="0.92")
    return ax


def history(model: Model, *, ax: Axes | None = None, color: Any = None) -> Axes:
    """Draw ensemble error, member error and ambiguity by epoch, with the validation error if there is one.

    Args:
        model: from `fit` or `train`.
        ax: where to draw; by default a new figure.
        color: of every curve; by default each takes the next of the axes' cycle.

    Returns:
        The axes. Their y axis is logarithmic, or linear near 0 if any loss is 0 or negative.
    """
    if model.history is None:
        raise ValueError("this model has no history: only fit and train keep one")
    if np.ndim(model.history.ensemble_error) != 1:
        raise ValueError("this is a batch of models: choose one, as jax.tree.map(lambda leaf: leaf[0], models)")
    names = {name: name.replace("_", " ") for name in ("ensemble_error", "member_error", "ambiguity")}
    names["validation_ensemble_error"] = "validation error"
    kept = vars(model.history)
    curves = {name: np.asarray(kept[name]) for name in names if kept[name] is not None}
    ax = new_axes(ax)
    epochs = np.arange(1, len(model.history.ensemble_error) + 1)
    for i, (name, values) in enumerate(curves.items()):
        ax.plot(epochs, values, label=names[name], markevery=max(1, len(epochs) // 10), **style(i, color=color))
    best = int(model.best_epoch)
    if 0 < best < len(epochs):
        at = curves.get("validation_ensemble_error", curves["ensemble_error"])[best - 1]
        ax.plot(best, at, "o", color="0.3", fillstyle="none", markersize=10, label="best epoch")
    lowest = np.nanmin(list(curves.values()))
    highest = np.nanmax(list(curves.values()))
    if lowest > 0:
        ax.set_yscale("log")
    else:
        linear_range = 10 ** np.ceil(np.log10(-lowest or 1))
        if highest > 20 * linear_range:
            ax.set_yscale("symlog", linthresh=linear_range)
    ax.set(xlabel="epoch", ylabel="loss")
    ax.xaxis.set_major_locator(MaxNLocator("auto", integer=True))
    add_legend(ax)
    return ax
