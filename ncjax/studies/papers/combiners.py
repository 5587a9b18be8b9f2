"""2005's closing question: what becomes of NC under a median or a vote, with clean and with corrupted targets?"""

import itertools
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
import optax
import pandas as pd
from scipy import stats

import ncjax
from ncjax.studies.papers.common import Options, Report, as_text, panels, preprocessing
from ncjax.studies.plots.look import COLOURS, spread_near_one

MEMBERS = 9  # odd, so that the median logit decides as the majority does
LAMBDAS = [0.0, 0.5, 0.8, 0.9, 0.97, 0.99]
TRAIN_ROWS = 1000
TEST_ROWS = 2000
CORRUPTED = 0.1
OPTIMIZER = optax.adam(0.01)
PROBLEMS = {"Phoneme": "logistic", "Friedman, absolute loss": "absolute", "Friedman, squared loss": "squared"}
# An arm's members are trained through one combiner, and read out through another. On Phoneme a median is the vote.
ARMS = {
    "mean": ("probabilities", "probabilities"),
    "median, trained as a mean": ("probabilities", "median"),
    "median": ("median", "median"),
}


def draw(problem: str, share: float, repeat: int, options: Options) -> tuple[np.ndarray, np.ndarray]:
    """Training rows, a `share` of them with a flipped label or a wild target, and then clean test rows."""
    rng = np.random.default_rng(repeat)
    if problem == "Phoneme":
        x, y = ncjax.datasets.phoneme()
        rows = rng.permutation(len(y))[: TRAIN_ROWS + TEST_ROWS]
        x = preprocessing(options.scaling).fit(x[rows[:TRAIN_ROWS]]).transform(x[rows])
        y = y[rows]
    else:
        x, y = ncjax.datasets.friedman(TRAIN_ROWS + TEST_ROWS, noise=1.0, seed=repeat)
    spoilt = rng.permutation(TRAIN_ROWS)[: round(share * TRAIN_ROWS)]
    y[spoilt] = 1 - y[spoilt] if problem == "Phoneme" else y[spoilt] + 5 * rng.normal(size=len(spoilt))
    return x, y


def scores(model: ncjax.Model, x: np.ndarray, y: np.ndarray, read_out: str, votes: bool) -> dict[str, float]:
    """The error rate, or the mean absolute error; and for a vote or a median its exact decomposition."""
    if read_out == "probabilities":
        predictions = np.asarray(ncjax.predict(model, x))
        return {"error": np.mean((predictions > 0.5) != y if votes else np.abs(predictions - y))}
    f = ncjax.member_outputs(model, x)
    terms = ncjax.good_bad_diversity(f > 0, y > 0, loss="zero_one") if votes else ncjax.good_bad_diversity(f, y)
    named = {"error": terms.ensemble_error, "member_error": terms.average_error, "good": terms.good, "bad": terms.bad}
    return {name: float(np.mean(values)) for name, values in named.items()}


def runs(problem: str, share: float, options: Options) -> Iterator[dict[str, Any]]:
    """The scores of each arm, λ and repeat on one problem."""
    sets = [draw(problem, share, repeat, options) for repeat in range(options.size(20, 3))]
    x, y = map(np.concatenate, zip(*sets, strict=True))
    folds = [np.split(rows, [TRAIN_ROWS]) for rows in np.split(np.arange(len(y)), len(sets))]
    lambdas = options.size(LAMBDAS, [0.0, 0.9])
    member = ncjax.MLP((3,), "tanh")
    for trained in ("probabilities", "median"):
        recipe = ncjax.Recipe(
            member=member,
            loss=PROBLEMS[problem],
            combiner=trained,
            optimizer=OPTIMIZER,
            n_members=MEMBERS,
            epochs=options.size(150, 15),
        )
        folder = options.folder(PROBLEMS[problem], share, trained)
        result = ncjax.sweep(jax.random.key(0), recipe, x, y, lambdas, folds=folds, keep_models=True, checkpoint=folder)
        assert result.models is not None
        arms = [arm for arm, combiners in ARMS.items() if combiners[0] == trained]
        for arm, (i, lam), (repeat, (_, test)) in itertools.product(arms, enumerate(lambdas), enumerate(folds)):
            found = scores(result.models[i, repeat, 0], x[test], y[test], ARMS[arm][1], problem == "Phoneme")
            yield {"problem": problem, "corrupted": share, "arm": arm, "lambda": lam, "repeat": repeat} | found


def summarise(results: pd.DataFrame) -> pd.DataFrame:
    """The mean scores, and their differences within a repeat from the arm at λ = 0 and from the mean at each λ."""
    case = ["problem", "corrupted"]
    run = ["problem", "corrupted", "repeat"]
    results["change"] = results.error - results.groupby([*run, "arm"]).error.transform("first")
    results["over_mean"] = results.error - results.groupby([*run, "lambda"]).error.transform("first")
    cells = results.drop(columns="repeat").groupby([*case, "arm", "lambda"], sort=False)
    halves = cells[["change", "over_mean"]].sem() * stats.t.ppf(0.975, results.repeat.max())
    return cells.mean().join(halves.add_suffix("_interval")).reset_index()


def run(options: Options) -> Report:
    """Train every arm on every problem, clean and corrupted."""
    cases = itertools.product(list(PROBLEMS)[: options.size(3, 2)], (0.0, CORRUPTED))
    table = summarise(pd.DataFrame(row for problem, share in cases for row in runs(problem, share, options)))
    figure, axes = panels(table.problem.nunique(), 3)
    for (problem, rows), (*errors, diversity) in zip(table.groupby("problem", sort=False), axes, strict=True):
        for (share, part), ax in zip(rows.groupby("corrupted"), errors, strict=True):
            for i, (arm, curve) in enumerate(part.groupby("arm", sort=False)):
                ax.errorbar(
                    curve["lambda"], curve.error, curve.change_interval, capsize=2, label=arm, **ncjax.plot.style(i)
                )
            ax.set_title(f"{problem}, {share:.0%} corrupted", fontsize="medium")
            ax.set_ylabel("test error rate" if problem == "Phoneme" else "test absolute error")
        for i, arm in list(enumerate(ARMS))[1:]:
            curve = rows[(rows.arm == arm) & (rows.corrupted == 0)]
            diversity.plot(curve["lambda"], curve.good, **ncjax.plot.style(i, color=COLOURS[i]))
            diversity.plot(curve["lambda"], curve.bad, **ncjax.plot.style(i, color=COLOURS[i], fillstyle="none"))
        diversity.set_title("diversity, clean: good (filled), bad (open)", fontsize="medium")
        diversity.set(yscale="log", ylabel="mean over test rows")
    for ax in axes.flat:
        ax.set_xlabel("λ")
        spread_near_one(ax, table["lambda"].to_numpy())
    figure.legend(*axes[0, 0].get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False)
    note = (
        "change: the error less that of the same arm at λ = 0. over_mean: less that of the mean at the same λ.\n"
        "Intervals are paired, 95%, and the figure's bars are those of the change. On Phoneme a median is the vote."
    )
    return Report(table, figure, f"{as_text(table)}\n\n{note}")
