"""What unlabelled rows are worth: members that part where two columns conflict, and that agree where labels are few."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import jax
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

import ncjax
from ncjax.studies.papers.common import Options, Report, as_text, panels, preprocessing
from ncjax.studies.plots.look import COLOURS, add_legend

RECIPE = ncjax.Recipe(member=ncjax.MLP((16,), "tanh"), n_members=4, loss="logistic", epochs=100)
MUS = [-1.0, 0.0, 0.03, 0.1, 0.3, 1.0, 3.0]
SHOWN_MU = 0.3
TRAIN_ROWS = 256
UNLABELLED_ROWS = 1024
CHOOSING_ROWS = 8
TEST_ROWS = 2000
FEW_LABELS = 128
GAP = 0.25  # between 0 and the nearest value of a column
RIVALS = {"NC, λ = 0.9": (RECIPE, 0.9), "bagging": (replace(RECIPE, resample="bootstrap"), 0.0)}


def two_columns(rng: np.random.Generator, n_rows: int, *, conflict: bool) -> np.ndarray:
    """Rows whose two columns have the same sign, or with `conflict` unrelated ones."""
    return rng.choice([-1, 1], (n_rows, 1 + conflict)) * rng.uniform(GAP, 2, (n_rows, 2))


def trained(recipe: ncjax.Recipe, strength: float, repeat: int, unlabelled: str | None) -> ncjax.Model:
    """A model of rows whose label is the sign of either column."""
    rng = np.random.default_rng(repeat)
    x = two_columns(rng, TRAIN_ROWS, conflict=False)
    more = two_columns(rng, UNLABELLED_ROWS, conflict=unlabelled == "conflicting") if unlabelled else None
    return ncjax.fit(jax.random.key(repeat), recipe, x, x[:, 0] > 0, strength, unlabelled=more, progress=False)


def accuracy(model: ncjax.Model, x: np.ndarray, y: np.ndarray) -> float:
    """The share of these rows that the ensemble classifies rightly."""
    return float(np.mean((np.asarray(ncjax.predict(model, x)) > 0.5) == y))


def accuracies(model: ncjax.Model, repeat: int) -> dict[str, float]:
    """The ensemble's accuracy on rows like the labelled, and one member's once the columns are unrelated.

    That member is chosen on a few such rows. Its accuracy is a mean over which of the two columns gives their label.
    """
    rng = np.random.default_rng([repeat, 1])
    x = two_columns(rng, CHOOSING_ROWS + TEST_ROWS, conflict=True)
    alike = two_columns(rng, TEST_ROWS, conflict=False)
    labels = x.T > 0
    is_right = (np.asarray(ncjax.member_outputs(model, x)) > 0)[None] == labels[:, None]  # (columns, members, rows)
    chosen = is_right[[0, 1], is_right[..., :CHOOSING_ROWS].mean(2).argmax(1)]
    return {"chosen_member": chosen[:, CHOOSING_ROWS:].mean(), "ensemble": accuracy(model, alike, alike[:, 0] > 0)}


def conflict(mus: list[float], repeats: range) -> Iterator[dict[str, Any]]:
    """The accuracies on the two columns, of the rivals and at each μ."""
    for repeat in repeats:
        for arm, (recipe, strength) in RIVALS.items():
            yield {"arm": arm, "mu": 0.0, "repeat": repeat} | accuracies(
                trained(recipe, strength, repeat, unlabelled=None), repeat
            )
        for arm in ("conflicting", "like the labelled"):
            for mu in mus:
                model = trained(replace(RECIPE, disagreement=mu), 0.0, repeat, arm)
                yield {"arm": arm, "mu": mu, "repeat": repeat} | accuracies(model, repeat)


def few_labels(mus: list[float], repeats: range, scaling: str | None) -> Iterator[dict[str, Any]]:
    """The accuracy on Phoneme, whose unlabelled rows are like the labelled."""
    x, y = ncjax.datasets.phoneme()
    for repeat in repeats:
        order = np.random.default_rng(repeat).permutation(len(y))
        labelled, unlabelled, test = np.split(order, [FEW_LABELS, FEW_LABELS + UNLABELLED_ROWS])
        scaled = preprocessing(scaling).fit(x[labelled]).transform(x)
        key = jax.random.key(repeat)
        for mu in mus:
            recipe = replace(RECIPE, disagreement=mu)
            model = ncjax.fit(
                key, recipe, scaled[labelled], y[labelled], 0.0, unlabelled=scaled[unlabelled], progress=False
            )
            yield {"arm": "Phoneme", "mu": mu, "repeat": repeat, "ensemble": accuracy(model, scaled[test], y[test])}


def draw_boundaries(ax: Axes, mu: float) -> None:
    """Where each member of the first repeat changes its decision."""
    model = trained(replace(RECIPE, disagreement=mu), 0.0, 0, "conflicting")
    side = np.linspace(-2, 2, 100)
    outputs = ncjax.member_outputs(model, np.stack(np.meshgrid(side, side), -1).reshape(-1, 2))
    for colour, member in zip(COLOURS, outputs, strict=False):
        ax.contour(side, side, member.reshape(100, 100), [0], colors=colour)
    ax.scatter(*two_columns(np.random.default_rng(0), TRAIN_ROWS, conflict=False).T, s=4, color="0.6")
    ax.set(title=f"the members' boundaries, μ = {mu:g}", xlabel="first column", ylabel="second column")


def draw(table: pd.DataFrame, mus: list[float]) -> Figure:
    """The members' boundaries, and the accuracies against μ."""
    figure, (top, bottom) = panels(2, 2)
    for ax, mu in zip(top, (0.0, SHOWN_MU), strict=True):
        draw_boundaries(ax, mu)
    curves = [
        (bottom[0], "conflicting", "chosen_member", "unlabelled rows conflict"),
        (bottom[0], "like the labelled", "chosen_member", "they do not"),
        (bottom[1], "Phoneme", "ensemble", "ensemble"),
    ]
    for i, (ax, arm, column, label) in enumerate(curves):
        runs = table[table.arm == arm].groupby("mu")[column]
        ax.errorbar(range(len(mus)), runs.mean(), runs.sem(), label=label, **ncjax.plot.style(i))
    for ax, title in zip(
        bottom, ("a chosen member, on unrelated columns", f"Phoneme, {FEW_LABELS} labels"), strict=True
    ):
        ax.set(title=title, xlabel="μ", ylabel="test accuracy")
        ax.set_xticks(range(len(mus)), [f"{mu:g}" for mu in mus])
        add_legend(ax)
    return figure


def run(options: Options) -> Report:
    """Run both problems at each μ."""
    mus = options.size(MUS, [0.0, SHOWN_MU])
    repeats = range(options.size(20, 2))
    table = pd.DataFrame([*conflict(mus, repeats), *few_labels(mus, repeats, options.scaling)])
    runs = table.drop(columns="repeat").groupby(["arm", "mu"], sort=False)
    summary = runs.mean().join(runs.sem().add_suffix("_standard_error"))
    return Report(table, draw(table, mus), as_text(summary.reset_index()))
