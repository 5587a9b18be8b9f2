"""2003 §5, after Krogh & Vedelsby: on a square wave, labels chosen by ambiguity against labels chosen at random."""

import jax
import numpy as np
import pandas as pd
from scipy import stats

import ncjax
from ncjax.studies.papers.common import Options, Report, as_text, panels

FIRST_ROWS = 6
CANDIDATES = 400
TEST_ROWS = 800


def square_wave(x: np.ndarray) -> np.ndarray:
    """The target: 1 within a distance of 1 from the origin, and −1 beyond it."""
    return np.where(np.abs(x[:, 0]) < 1, 1.0, -1.0)


def run(options: Options) -> Report:
    """Choose rows both ways many times, and score a new ensemble on each order's first rows."""
    n_runs = options.size(40, 2)
    n_queries = options.size(24, 4)
    sizes = range(FIRST_ROWS, FIRST_ROWS + n_queries + 1, 4)
    recipe = ncjax.Recipe(
        member=ncjax.MLP(hidden=(10,), activation="tanh", init_range=2.0),
        n_members=5,
        optimizer=ncjax.adamw(0.05, weight_decay=0),
        epochs=options.size(600, 20),
        batch_size=None,
    )
    rng = np.random.default_rng(0)
    orders = {"ambiguity": [], "random": []}
    for i in range(n_runs):
        pool = rng.uniform(-2, 2, (FIRST_ROWS + CANDIDATES, 1))
        first = pool[:FIRST_ROWS]
        candidates = pool[FIRST_ROWS:]
        model = ncjax.family.active_learning(
            jax.random.key(i),
            recipe,
            first,
            square_wave(first),
            candidates=candidates,
            label=square_wave(candidates).item,
            n_queries=n_queries,
        )
        orders["ambiguity"].append(np.concatenate([first, candidates[model.found["queried"]]]))
        orders["random"].append(pool[: FIRST_ROWS + n_queries])

    # Score both alike: a new ensemble on the first n rows of each order, as the folds of one sweep.
    errors = {}
    for name, order in orders.items():
        x = np.concatenate([np.linspace(-2, 2, TEST_ROWS)[:, None], *order])
        folds = [(TEST_ROWS + i * sizes[-1] + np.arange(n), np.arange(TEST_ROWS)) for i in range(n_runs) for n in sizes]
        result = ncjax.sweep(
            jax.random.key(0), recipe, x, square_wave(x), [0.0], folds=folds, checkpoint=options.folder(name)
        )
        errors[name] = result.test_loss.reshape(n_runs, len(sizes))
    errors["difference"] = errors["ambiguity"] - errors["random"]

    table = pd.DataFrame({"labels": sizes})
    for name, values in errors.items():
        table[name] = values.mean(0)
        table[f"{name}_interval"] = stats.sem(values) * stats.t.ppf(0.975, n_runs - 1)
    figure, ax = panels(1, 1)
    for i, name in enumerate(orders):
        look = {"capsize": 2, "label": f"chosen {'by' if i == 0 else 'at'} {name}"} | ncjax.plot.style(i)
        ax.errorbar(sizes, table[name], table[f"{name}_interval"], **look)
    ax.set(xlabel="labelled rows", ylabel="test squared error", title=f"square wave, {n_runs} runs, 95% intervals")
    ax.set(xticks=sizes, ylim=(0, None))
    ax.legend(frameon=False)
    return Report(table, figure, as_text(table))
