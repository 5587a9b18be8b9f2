"""2005 Figures 1 to 3: the two penalties on Phoneme, and whether the second is only a longer step."""

from dataclasses import replace
from typing import Any

import jax
import numpy as np
import pandas as pd
from scipy import stats
from sklearn.model_selection import StratifiedKFold

import ncjax
from ncjax.studies.papers.common import SIGMOID_RATE, Options, Report, as_text, panels, preprocessing

MEMBERS = 20
MEMBER = ncjax.MLP(hidden=(6,), activation="sigmoid", output="sigmoid", init_range=0.5)
RECIPE = ncjax.Recipe(member=MEMBER, n_members=MEMBERS, optimizer=ncjax.sgd(SIGMOID_RATE), batch_size=1)
TARGET_GAMMAS = [0, 0.02, 0.05, 0.1, 0.2, 0.4, 0.7, 1]


def protocol(rule: str, strengths: Any, step_scale: Any, options: Options, *, n_folds: int = 5) -> ncjax.Sweep:
    """The paper's sweep, in which one fold trains, the next validates and the other three test."""
    x, y = ncjax.datasets.phoneme()
    parts = [rows for _, rows in StratifiedKFold(5, shuffle=True, random_state=0).split(x, y)]
    folds = [(parts[i], parts[i - 4], np.concatenate([parts[i - j] for j in (1, 2, 3)])) for i in range(5)]
    return ncjax.sweep(
        jax.random.key(0),
        replace(RECIPE, rule=rule, epochs=options.size(10_000, 8), patience=options.size(500, 3)),
        x,
        y,
        strengths,
        folds=folds[:n_folds],
        trials=options.size(4, 1),
        preprocess=preprocessing(options.scaling),
        step_scale=step_scale,
        checkpoint=options.folder(rule),
    )


def independent_errors(result: ncjax.Sweep, options: Options) -> np.ndarray:
    """Each fold's test error rate for members with their own row orders, trained as long as those at strength 0."""
    x, y = ncjax.datasets.phoneme()
    errors = np.zeros(result.best_epoch.shape[1:])
    for i, ((fold, trial), epochs) in enumerate(np.ndenumerate(result.best_epoch[0])):
        train, _, test = result.splits[fold]
        z = preprocessing(options.scaling).fit(x[train]).transform(x)
        recipe = replace(RECIPE, epochs=int(epochs))
        model = ncjax.family.independent(jax.random.key(i), recipe, z[train], y[train], progress=False)
        errors[fold, trial] = np.mean((ncjax.predict(model, z[test]) > 0.5) != y[test])
    return errors.mean(1)


def run(options: Options) -> Report:
    """Sweep the three arms, beside independent members."""
    same = ncjax.as_liu("target", np.array(TARGET_GAMMAS), MEMBERS)
    arms = {
        "full": protocol("full", [0, 0.1, 0.2, 0.3, 0.4, 0.45, 0.5, ncjax.gamma_upper(MEMBERS)], 1.0, options),
        "target": protocol("target", TARGET_GAMMAS, 1.0, options),
        "liu": protocol("liu", same.lam, same.step_scale, options),
    }
    titles = {
        "full": r"full: penalty about $\bar f$",
        "target": "target: penalty about $d$",
        "liu": "liu at target's λ and step",
    }
    figure, axes = panels(2, 3, sharey="row")
    independent = independent_errors(arms["full"], options)
    tables = []
    findings = []
    for (rule, result), (top, bottom) in zip(arms.items(), axes.T, strict=True):
        for metric in ("error_rate", "validation_error_rate", "validation_loss", "best_epoch"):
            table = result.intervals(metric).join(result.paired_test(metric)[["p_value", "fold_p_value"]])
            tables.append(pd.DataFrame({"rule": rule, "metric": metric} | dict(table)))
        top.axhline(independent.mean(), color="0.6", linewidth=1, label="independent, test")
        ncjax.plot.strength_curve(result, "error_rate", label="test", ax=top)
        ncjax.plot.strength_curve(result, "validation_error_rate", label="validation", ax=top)
        ncjax.plot.strength_curve(result, "best_epoch", ax=bottom)
        top.set(title=titles[rule], ylabel="error rate")
        bottom.set_ylabel("epochs to the best point")

        summary = result.summary()
        best = list(result.strengths).index(result.best_strength())
        tests = result.paired_test("error_rate")
        runs = result.to_frame()
        by_fold = runs.groupby(["strength", "fold"]).error_rate.mean()
        findings.append(
            {
                "rule": rule,
                "error at 0": summary.error_rate[0],
                "best strength": result.strengths[best],
                "error": summary.error_rate[best],
                "p": tests.p_value[best],
                "p by fold": tests.fold_p_value[best],
                "p against independent": stats.ttest_rel(by_fold[result.strengths[best]], independent).pvalue,
                "epochs at 0": summary.best_epoch[0],
                "epochs": summary.best_epoch[best],
                "r(validation, test)": summary.error_rate.corr(summary.validation_error_rate),
            }
        )
    tables.append(pd.DataFrame({"rule": ["independent"], "metric": "error_rate", "mean": independent.mean()}))
    note = (
        f"Independent members, which do not share their row order, have an error of {independent.mean():.4f}.\n"
        "The best strength has the least validation loss. The paper: equal errors, and target twice as quick."
    )
    return Report(pd.concat(tables), figure, f"{as_text(pd.DataFrame(findings))}\n\n{note}")
