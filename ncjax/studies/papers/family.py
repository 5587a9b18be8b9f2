"""2003 §5 and 2005 §3.2: NC beside its relatives and rivals, at the same member size and count."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import numpy as np
import pandas as pd
from sklearn.datasets import load_digits

import ncjax
from ncjax.studies.papers.common import Options, Report, as_text, panels, preprocessing

OPTIMIZER = ncjax.adamw(0.01, weight_decay=0)
THRESHOLDS = (0.003, 0.01, 0.03, 0.1, 0.2, 0.25, 0.3, 0.4, 0.5, 0.6, 0.75, 0.9, 1.2)


def datasets(options: Options) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    """Each data set's name and rows. Classes are 0/1 or one-hot targets under squared loss, so every method applies."""
    yield "heart", *ncjax.datasets.heart()
    if not options.quick:
        yield "breast cancer", *ncjax.datasets.breast_cancer()
        yield "phoneme", *ncjax.datasets.phoneme()
        yield "Friedman", *ncjax.datasets.friedman(1000)
        x, labels = load_digits(return_X_y=True)  # input decimation needs more than two classes
        yield "digits", x, np.eye(10)[labels]


def boost(key: Any, recipe: ncjax.Recipe, x: Any, y: Any, threshold: float) -> ncjax.Model:
    """AdaBoost.R1, or just its first member where that misses half the rows, so that a grid may pass that point."""
    try:
        return ncjax.family.adaboost_r1(key, recipe, x, y, threshold=threshold)
    except ValueError:
        return ncjax.fit(key, replace(recipe, n_members=1), x, y, 0.0)


def weigh(key: Any, recipe: ncjax.Recipe, x: Any, y: Any, held_out: float) -> ncjax.Model:
    """Optimal weights, with the training rows as the unlabelled ones, so that it sees no more than the others."""
    return ncjax.family.optimal_weights(key, recipe, x, y, unlabelled=x, held_out=held_out)


def methods(recipe: ncjax.Recipe, has_many_classes: bool) -> dict[str, Any]:
    """The methods as `compare` takes them. The first is the baseline."""

    def fixed(method: Callable[..., ncjax.Model], **settings: Any) -> Callable[..., ncjax.Model]:
        return lambda key, x, y: method(key, recipe, x, y, **settings)

    def tuned(method: Callable[..., ncjax.Model], name: str, values: tuple[float, ...]) -> dict[float, Any]:
        return {value: fixed(method, **{name: value}) for value in values}

    table = {
        "independent": fixed(ncjax.family.independent),
        "strength 0": fixed(ncjax.fit, strength=0.0),
        "NC": tuned(ncjax.fit, "strength", (0, 0.5, 0.8, 0.9, 0.97, 1)),
        "decorrelated": tuned(ncjax.family.decorrelated, "strength", (0, 0.5, 1, 1.4, 1.8, 2, 2.4)),
        "bagging": fixed(ncjax.family.bagging),
        "tuned training time": fixed(ncjax.family.tuned_training_time),
        "each stopped alone": fixed(ncjax.family.tuned_training_time, stop="member"),
        "optimal weights": tuned(weigh, "held_out", (0.02, 0.05, 0.1, 0.25, 0.5, 0.75)),
        "GEFS": tuned(partial(ncjax.family.gefs, generations=8), "emphasis", (0, 0.1, 1, 10)),
        "ADDEMUP": tuned(partial(ncjax.family.addemup, generations=8), "emphasis", (0, 0.1, 1, 10)),
        "its first generation": fixed(ncjax.family.addemup, generations=0),
        "mixture of experts": fixed(ncjax.family.mixture_of_experts),
        "AdaBoost.R1": tuned(boost, "threshold", THRESHOLDS),
    }
    if has_many_classes:
        for name, choose in {"input decimation": "correlation", "random subsets": "random"}.items():
            decimation = partial(ncjax.family.input_decimation, choose=choose)
            table[name] = tuned(decimation, "n_features", (16, 32, 40, 48, 56, 64))
    return table


def run(options: Options) -> Report:
    """Compare all the methods on each data set."""
    results = {}
    for dataset, x, y in datasets(options):
        member = ncjax.MLP(hidden=(6,), activation="tanh", output="linear" if dataset == "Friedman" else "sigmoid")
        recipe = ncjax.Recipe(member=member, n_members=10, optimizer=OPTIMIZER, epochs=options.size(60, 3))
        rivals = dict(list(methods(recipe, y.ndim == 2).items())[: options.size(None, 5)])
        results[dataset] = ncjax.compare(
            jax.random.key(0),
            rivals,
            x,
            y,
            folds=options.size(5, 2),
            validation=0.25,
            preprocess=preprocessing(options.scaling),
        )

    figure, axes = panels(1, len(results), sharey=True, squeeze=False)
    figure.set_size_inches(2.4 + 2.3 * axes.size, 4.8)
    tables = []
    for ax, (dataset, result) in zip(axes.flat, results.items(), strict=True):
        ncjax.plot.comparison(result, ax=ax).set(title=dataset, xlabel="")
        tests = result.paired_test().set_index("method")
        chosen = result.to_frame().dropna().groupby("method").setting
        columns = {
            "dataset": dataset,
            "error": tests["mean"],
            "ratio": tests["mean"] / tests["mean"].iloc[0],
            **tests[["difference", "low", "high", "p_value"]],
            "p_against_nc": result.paired_test(baseline="NC").set_index("method").p_value,
            "seconds": result.cpu_seconds,
            "settings": chosen.agg(lambda values: " ".join(f"{value:g}" for value in sorted(values))),
        }
        tables.append(pd.DataFrame(columns, index=tests.index).reset_index()[["dataset", "method", *list(columns)[1:]]])
    figure.supxlabel("test squared error less that of independent members, with paired 95% intervals; lower is better")
    note = "settings: each fold's choice on its validation rows. seconds: CPU time a fold, for all the settings."
    table = pd.concat(tables)
    return Report(table, figure, f"{as_text(table)}\n\n{note}")
