"""What it costs for members to differ, and for a column to have many categories; and how wide a prior is.

Each cost is a ratio of CPU times within this process, so it means something on a busy machine too.
"""

import functools
import statistics
import time
import warnings
from dataclasses import replace

import jax
import numpy as np
import pandas as pd

import ncjax

ROUNDS, ROWS, COLUMNS = 7, 4096, 12
KEY, RNG = jax.random.key(0), np.random.default_rng(0)
X = RNG.normal(size=(ROWS, COLUMNS)).astype(np.float32)
Y = np.sin(X[:, 0]) + X[:, 1] * X[:, 2]


def cpu_seconds(call):
    started = time.process_time()
    jax.block_until_ready(call())
    return time.process_time() - started


def ratios(plain, others, rounds=ROUNDS):
    """The median of each other call's time over that of the plain one just before it. The first round is not timed."""
    times = [[cpu_seconds(call) / base for call in others] for _ in range(rounds + 1) for base in [cpu_seconds(plain)]]
    return [statistics.median(own) for own in zip(*times[1:], strict=True)]


def fit(engine):
    return lambda recipe, **options: ncjax.fit(KEY, recipe, X, Y, 0.5, engine=engine, progress=False, **options)


def sweep(recipe, **options):
    options |= {"folds": 2, "trials": 4, "engine": "native", "progress": False}
    return ncjax.sweep(KEY, recipe, X, Y, [0, 0.3, 0.6, 0.9], **options).test_loss


def works():
    """Each kind of work by name, with the function that does it and its plain recipe."""
    by_row = ncjax.Recipe(member=ncjax.MLP((6,), "sigmoid"), optimizer=ncjax.sgd(0.01), batch_size=1)
    table = ncjax.Recipe(member=ncjax.TabularMLP().for_rows(X), batch_size=96)
    return {
        "a fit of the default recipe": (fit("native"), ncjax.Recipe(epochs=60)),
        "a fit of 8 `TabularMLP`s": (fit("native"), replace(table, epochs=100)),
        "a sweep of them": (sweep, replace(table, epochs=10)),
        "a sweep of 2 members of 12-6-1, a row a step": (sweep, replace(by_row, n_members=2, epochs=200)),
        "the same with 20 members": (sweep, replace(by_row, n_members=20, epochs=30)),
        "a fit of 8 such members": (fit("native"), replace(by_row, epochs=400)),
        "a fit of the default recipe, on JAX": (fit("single"), ncjax.Recipe(epochs=20)),
        "a fit of 8 `TabularMLP`s, on JAX": (fit("single"), replace(table, epochs=20)),
    }


def report_options():
    print("\n| work | a weight a member | bootstrap | half the rows | priors | dropout |\n|---|--:|--:|--:|--:|--:|")
    for name, (train, recipe) in works().items():
        weights = RNG.uniform(size=(ROWS, recipe.n_members)).astype(np.float32)
        recipes = [replace(recipe, resample="bootstrap"), replace(recipe, resample=0.5), replace(recipe, prior=1.0)]
        if isinstance(recipe.member, ncjax.TabularMLP):
            recipes.append(replace(recipe, member=replace(recipe.member, dropout=0.3)))
        calls = [
            functools.partial(train, recipe, sample_weight=weights),
            *(functools.partial(train, r) for r in recipes),
        ]
        cells = [f"{ratio:.2f}" for ratio in ratios(functools.partial(train, recipe), calls)]
        print(f"| {name} | {' | '.join([*cells, ''][:5])} |", flush=True)


def fit_with_categories(n_categories, member, n_rows=32_000):
    """An estimator's fit on five numbers and a column with so many categories, each of which matters."""
    rng = np.random.default_rng(0)
    table, codes = (
        pd.DataFrame(rng.normal(size=(n_rows, 5)), columns=list("abcde")),
        rng.integers(n_categories, size=n_rows),
    )
    y = np.sin(table.a) + table.b * table.c + rng.normal(size=n_categories)[codes] + rng.normal(size=n_rows) / 2
    table["shop"] = pd.Categorical(codes)
    return lambda: ncjax.NCRegressor(member=member, random_state=0).fit(table, y).cv_terms_


def report_categories():
    warnings.filterwarnings("ignore", "on new ids")
    print("\n| NCRegressor on 32,000 rows | 8,000 categories over 100 |\n|---|--:|")
    for name, member in {"by default": None, "with member=TabularMLP()": ncjax.TabularMLP()}.items():
        few, many = (fit_with_categories(count, member) for count in (100, 8000))
        (ratio,) = ratios(few, [many], rounds=3)
        print(f"| {name} | {ratio:.2f} |", flush=True)


def report_prior_width():
    recipe = ncjax.Recipe(member=ncjax.MLP((32, 32)), n_members=256)
    spread = ncjax.member_outputs(ncjax.init(KEY, recipe, X, Y), X).std()
    print(f"A new MLP's outputs, and so those of a prior of 1, have a standard deviation of {spread:.2f}")


def main():
    report_prior_width()
    report_options()
    report_categories()
