"""2003 Table 1: two small networks on breast cancer and heart, with and without NC."""

import jax
import numpy as np
import pandas as pd

import ncjax
from ncjax.studies.papers.common import Options, Report, panels, preprocessing, recipe_of_2003
from ncjax.studies.plots.look import add_legend

DATASETS = {"breast_cancer": ncjax.datasets.breast_cancer, "heart": ncjax.datasets.heart}
GAMMAS = [0.0, 0.5, 1.0]
PUBLISHED = {  # mean errors, and their standard errors
    "breast_cancer": ([0.0408, 0.0410, 0.0383], [0.0006, 0.0007, 0.0009]),
    "heart": ([0.2022, 0.1995, 0.1802], [0.0028, 0.0027, 0.0020]),
}


def protocol(dataset: str, gammas: list[float], scaling: str | None, options: Options) -> ncjax.Sweep:
    """The paper's sweep on one data set."""
    x, y = DATASETS[dataset]()
    return ncjax.sweep(
        jax.random.key(0),
        recipe_of_2003(rule="full", epochs=options.size(2000, 30)),
        x,
        y,
        gammas,
        folds=5,
        trials=options.size(40, 4),
        preprocess=preprocessing(scaling),
        checkpoint=options.folder(dataset, scaling or "standard"),
    )


def unpaired_t(means: np.ndarray, errors: np.ndarray) -> np.ndarray:
    """The paper's t for each γ against γ = 0. It is positive where the error falls."""
    return (means[0] - means) / np.hypot(errors[0], errors)


def run(options: Options) -> Report:
    """Run the protocol on both sets, and set the errors beside the paper's."""
    figure, axes = panels(1, 2)
    tables = []
    lines = [f"{'dataset':<15}{'γ':>4}{'error (s.e.)':>18}{'paper':>18}   gap{'t':>7}{'paper t':>9}{'p by fold':>11}"]
    for dataset, ax in zip(DATASETS, axes, strict=True):
        result = protocol(dataset, GAMMAS, options.scaling, options)
        ours = result.intervals("error_rate")
        by_fold = result.paired_test("error_rate").fold_p_value
        means = ours["mean"].to_numpy()
        errors = ours.standard_error.to_numpy()
        paper, paper_errors = map(np.array, PUBLISHED[dataset])
        columns = {"gamma": GAMMAS, "error": means, "standard_error": errors, "runs": ours.runs, "paper_error": paper}
        tables.append(pd.DataFrame({"dataset": dataset} | columns))
        t = unpaired_t(means, errors)
        paper_t = unpaired_t(paper, paper_errors)
        for i, gamma in enumerate(GAMMAS):
            tests = f"{t[i]:>7.1f}{paper_t[i]:>9.1f}{by_fold[i]:>11.2f}" if i else ""
            both = f"{means[i]:>9.4f} ({errors[i]:.4f}){paper[i]:>9.4f} ({paper_errors[i]:.4f})"
            both += f"{(means[i] - paper[i]) / np.hypot(errors[i], paper_errors[i]):>6.1f}"
            lines.append(f"{dataset:<15}{gamma:>4}{both}{tests}")
        ncjax.plot.strength_curve(result, "error_rate", label="ncjax", ax=ax)
        ax.errorbar(np.add(GAMMAS, 0.015), paper, 1.96 * paper_errors, capsize=2, label="paper", **ncjax.plot.style(1))
        ax.set(title=f"{dataset.replace('_', ' ')}, 95% intervals", xticks=GAMMAS)
        add_legend(ax)
    lines += [
        "",
        f"{ours.runs[0]} runs a row on the {result.engine} engine; {options.scaling or 'standard'} input scaling.",
        "gap: our error less the paper's, in standard errors of that difference.",
        "t: the paper's two-tailed test against γ = 0; beyond ±1.97 is significant at 0.05.",
        "p by fold: a paired test on the five folds' means, as runs that share a fold are not independent.",
    ]
    return Report(pd.concat(tables), figure, "\n".join(lines))
