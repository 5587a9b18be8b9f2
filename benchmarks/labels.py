"""Which rows to label: the test error that each way of choosing them leads to, and the time that it takes."""

import time
from dataclasses import replace

import jax
import numpy as np
from scipy import stats

import ncjax
from ncjax.family import most_ambiguous

FIRST_ROWS = 16
BATCH = 16
N_BATCHES = 4
CANDIDATES = 2000
TEST_ROWS = 2000
RUNS = 20
RECIPE = ncjax.Recipe(member=ncjax.MLP((32, 32), "tanh"), n_members=32, epochs=1000, batch_size=None)


def waves(rng, n_rows):
    """Slow waves in two dimensions, with one narrow bump."""
    x = rng.uniform(-2, 2, (n_rows, 2))
    return x, np.sin(2 * x[:, 0]) * np.cos(x[:, 1]) + 2 * np.exp(-4 * ((x - [1, -1]) ** 2).sum(1))


def friedman(rng, n_rows):
    """Friedman's first function, of five inputs, with no noise."""
    x = rng.uniform(size=(n_rows, 5))
    y = 10 * np.sin(np.pi * x[:, 0] * x[:, 1]) + 20 * (x[:, 2] - 0.5) ** 2 + 10 * x[:, 3] + 5 * x[:, 4]
    return (x - 0.5) * 12**0.5, (y - 14.4) / 4.9  # each with a mean of 0 and a variance of 1


def regions(rng, n_rows):
    """Three classes: where the waves are low, middling and high."""
    x, y = waves(rng, n_rows)
    return x, np.digitize(y, [-0.3, 0.3])


CHOICES = {
    "at random": lambda model, candidates: np.arange(BATCH),  # they are in a random order
    "the most ambiguous": lambda model, candidates: most_ambiguous(model, candidates, BATCH, diverse=False),
    "a diverse batch": lambda model, candidates: most_ambiguous(model, candidates, BATCH),
}


def errors_by_batch(problem, choose, seed):
    """The test error after the first rows, and after each batch: the squared error, or for classes the error rate."""
    rng = np.random.default_rng(seed)
    x, y = problem(rng, FIRST_ROWS + CANDIDATES)
    test_x, test_y = problem(rng, TEST_ROWS)
    is_labelled = np.arange(len(y)) < FIRST_ROWS
    has_classes = y.dtype.kind == "i"
    recipe = replace(RECIPE, loss="cross_entropy", n_outputs=3) if has_classes else RECIPE
    errors = []
    for _ in range(N_BATCHES + 1):
        model = ncjax.fit(jax.random.key(seed), recipe, x[is_labelled], y[is_labelled], 0.0, progress=False)
        predictions = ncjax.predict(model, test_x)
        errors.append(np.mean(predictions.argmax(1) != test_y if has_classes else (predictions - test_y) ** 2))
        others = np.flatnonzero(~is_labelled)
        is_labelled[others[choose(model, x[others])]] = True
    return errors


def report_errors():
    print(f"\nTest error on {FIRST_ROWS + N_BATCHES * BATCH} labels, ± its standard error over {RUNS} runs\n")
    print(f"| problem | {' | '.join(CHOICES)} |\n|---|--:|--:|--:|")
    for problem in (waves, friedman, regions):
        last = [[errors_by_batch(problem, choose, seed)[-1] for seed in range(RUNS)] for choose in CHOICES.values()]
        cells = [f"{np.mean(errors):.4f} ± {stats.sem(errors):.4f}" for errors in last]
        print(f"| {problem.__name__} | {' | '.join(cells)} |", flush=True)


def report_times():
    print("\n| outputs | candidates | rows | first call, s | again, s |\n|---|--:|--:|--:|--:|")
    x, y = friedman(np.random.default_rng(0), 1_000_000)
    for loss, targets in (("squared", y), ("cross_entropy", np.digitize(y, [-0.5, 0.5]))):
        recipe = ncjax.Recipe(member=RECIPE.member, n_members=RECIPE.n_members, loss=loss)
        model = ncjax.fit(jax.random.key(0), recipe, x[:80], targets[:80], 0.0, progress=False)
        for n_candidates, n_rows in ((100_000, 16), (100_000, 100), (1_000_000, 16)):
            seconds = []
            for _ in range(2):
                started = time.perf_counter()
                most_ambiguous(model, x[:n_candidates], n_rows).block_until_ready()
                seconds.append(time.perf_counter() - started)
            name = "a number" if loss == "squared" else "three classes"
            print(f"| {name} | {n_candidates:,} | {n_rows} | {seconds[0]:.2f} | {seconds[1]:.2f} |", flush=True)


def main():
    report_times()
    report_errors()
