"""The Neural Testbed (Osband et al. 2022, arXiv 2110.04629): how far ensembles' joint predictions are from the truth.

A problem is a random network that labels Gaussian inputs. Every method gets the same grid of weight decays. Its
settings are chosen for each regime, a noise and a number of rows an input, on problems that are not scored.
"""

import itertools
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np
import pandas as pd
from scipy import special, stats

import ncjax
from benchmarks.harness import cores

SCORES = Path(__file__).with_name("testbed_scores.csv")

# The problems
INPUTS = (2, 10, 100)
ROWS_AN_INPUT = (1, 10, 100, 1000)
NOISES = (0.01, 0.1, 0.5)  # which divide the true logits; the paper calls them temperatures
HIDDEN = (50, 50)
TOGETHER = 10  # rows in a test batch
TEST_BATCHES = 400
SCORED_SEEDS = range(5)
TUNING_SEEDS = (100, 101)
MOST_TUNING_ROWS = 10_000

# The methods
MEMBERS = 32
STEPS = 300  # or one epoch, if that is more
BATCH_SIZE = 64
LEARNING_RATE = 3e-3
DECAYS = (0.3, 1.0, 3.0, 10.0, 30.0)
PRIORS = (5.0, 15.0)  # over the root of the noise, as the paper scales them
STRENGTHS = (0.0, 0.5, 0.9)
TEMPERATURES = (0.5, 1.0, 2.0, 4.0, 8.0)  # which divide each member's logits

REGIME = ["noise", "rows_an_input"]
CELL = ["inputs", *REGIME]


class Problem(NamedTuple):
    inputs: int
    rows_an_input: int
    noise: float
    seed: int


class Setting(NamedTuple):
    kind: str
    decay: float
    prior: float = 0.0


class Data(NamedTuple):
    x: np.ndarray
    y: np.ndarray
    test_x: np.ndarray
    true_logits: np.ndarray  # of the test rows
    batches: np.ndarray  # (batches, rows): positions among the test rows
    labels: np.ndarray  # likewise


SETTINGS = [
    *itertools.starmap(Setting, itertools.product(("one network", "deep ensemble", "bootstrap"), DECAYS)),
    *itertools.starmap(Setting, itertools.product(("priors",), DECAYS, PRIORS)),
]


def problems(seeds):
    return list(itertools.starmap(Problem, itertools.product(INPUTS, ROWS_AN_INPUT, NOISES, seeds)))


def draw(problem):
    """A problem's rows. Each test batch is dyadic: it repeats two rows, with a new label each time."""
    rng = np.random.default_rng([problem.seed, problem.inputs, problem.rows_an_input, round(100 * problem.noise)])
    shapes = itertools.pairwise((problem.inputs, *HIDDEN, 2))
    first, second, last = (
        stats.truncnorm.rvs(-2, 2, size=shape, random_state=rng) / shape[0] ** 0.5 for shape in shapes
    )
    bias = rng.normal(size=HIDDEN[0]) / problem.inputs**0.5

    def draw_rows(n_rows):
        x = rng.standard_normal((n_rows, problem.inputs), np.float32)
        by_class = np.maximum(np.maximum(x @ first + bias, 0) @ second, 0) @ last / problem.noise
        return x, by_class[:, 1] - by_class[:, 0]

    def draw_labels(logits):
        return (rng.random(logits.shape) < special.expit(logits)).astype(np.float32)

    x, logits = draw_rows(problem.inputs * problem.rows_an_input)
    test_x, true_logits = draw_rows(2 * TEST_BATCHES)
    batches = 2 * np.arange(TEST_BATCHES)[:, None] + rng.integers(2, size=(TEST_BATCHES, TOGETHER))
    return Data(x, draw_labels(logits), test_x, true_logits, batches, draw_labels(true_logits[batches]))


@jax.jit
def mean_kl(f, true_logits, batches, labels):
    """The members' joint log loss less the truth's, as a mean over the batches."""

    def excess(rows, d):
        of_members = ncjax.joint_log_loss(f[:, rows], d, loss="logistic")
        return of_members - ncjax.joint_log_loss(true_logits[None, rows], d, loss="logistic")

    return jax.vmap(excess)(batches, labels).mean()


def train(problem, data, setting, strengths):
    """The members' logits on the test rows, at each strength. All strengths have the same first weights and order."""
    n_rows = len(data.y)
    recipe = ncjax.Recipe(
        member=ncjax.MLP(HIDDEN),
        n_members=1 if setting.kind == "one network" else MEMBERS,
        loss="logistic",
        optimizer=ncjax.adamw(LEARNING_RATE, weight_decay=setting.decay),
        epochs=max(1, STEPS // -(-n_rows // BATCH_SIZE)),
        batch_size=BATCH_SIZE,
        prior=setting.prior / problem.noise**0.5,
        divergence_factor=None,
    )
    copies = None
    if setting.kind == "bootstrap":  # the classical one, as `resample` would leave some member with neither of two rows
        copies = np.random.default_rng(problem.seed).multinomial(n_rows, np.full(n_rows, 1 / n_rows), MEMBERS).T
    every_row = np.arange(n_rows)
    result = ncjax.sweep(
        jax.random.key(problem.seed),
        recipe,
        np.concatenate([data.x, data.x[:1]]),  # a sweep needs a test row, which goes unread
        np.append(data.y, data.y[0]),
        strengths,
        folds=[(every_row, [n_rows])],
        sample_weight=None if copies is None else np.vstack([copies, np.ones(MEMBERS)]),
        keep_models=True,
        progress=False,
    )
    return [ncjax.member_outputs(model, data.test_x) for model in result.models.ravel()]


def method_name(kind, strength):
    return f"{kind} with NC" if strength else kind


def try_every_setting(problem):
    data = draw(problem)
    rows = []
    for setting in SETTINGS:
        strengths = STRENGTHS[:1] if setting.kind == "one network" else STRENGTHS  # one member has no ambiguity
        for strength, f in zip(strengths, train(problem, data, setting, strengths), strict=True):
            run = problem._asdict() | setting._asdict() | {"method": method_name(setting.kind, strength)}
            for temperature in TEMPERATURES:
                joint = mean_kl(f / temperature, data.true_logits, data.batches, data.labels)
                rows.append(run | {"strength": strength, "temperature": temperature, "joint": float(joint)})
    return pd.DataFrame(rows)


def best_settings(tried):
    """Each method's settings with the least joint KL in each regime, without a temperature and with one."""
    choices = [*Setting._fields, "strength", "temperature"]
    means = tried.groupby([*REGIME, "method", *choices], as_index=False, sort=False).joint.mean()
    options = pd.concat([means[means.temperature == 1].assign(tempered=False), means.assign(tempered=True)])
    return options.sort_values("joint", kind="stable").groupby([*REGIME, "method", "tempered"]).head(1).sort_index()


def score(problem, chosen):
    data = draw(problem)
    chosen = chosen[(chosen.noise == problem.noise) & (chosen.rows_an_input == problem.rows_an_input)]
    singly = data.batches.reshape(-1, 1), data.labels.reshape(-1, 1)
    rows = []
    for setting, uses in chosen.groupby(list(Setting._fields), sort=False):
        strengths = uses.strength.unique()
        outputs = dict(zip(strengths, train(problem, data, Setting(*setting), strengths), strict=True))
        for use in uses.itertuples():
            f = outputs[use.strength] / use.temperature
            marginal = mean_kl(f, data.true_logits, *singly)
            joint = mean_kl(f, data.true_logits, data.batches, data.labels)
            run = problem._asdict() | {"method": use.method, "tempered": use.tempered}
            rows.append(run | {"marginal": float(marginal), "joint": float(joint)})
    return pd.DataFrame(rows)


def standard_error(values):
    """That of the mean over all problems. Their kinds are fixed, so only the seeds within each kind vary."""
    by_cell = values.groupby(CELL)
    return np.sqrt((by_cell.var() / by_cell.size()).sum()) / by_cell.ngroups


def summary(scores):
    """A row for each method: its mean KLs, the joint one over one network's, and what NC takes off that."""
    marginal, joint = (scores.pivot(index=[*CELL, "seed"], columns="method", values=kl) for kl in ("marginal", "joint"))
    single = joint["one network"]
    rows = {}
    for kind in dict.fromkeys(setting.kind for setting in SETTINGS):
        for method in (name for name in (kind, method_name(kind, True)) if name in joint):
            ratio = joint[method].mean() / single.mean()
            ratio_error = standard_error(joint[method] - ratio * single) / single.mean()
            gain = joint[kind] - joint[method]
            rows[method] = {
                "marginal KL": f"{marginal[method].mean():.3f}",
                "joint KL": f"{joint[method].mean():.2f} ± {standard_error(joint[method]):.2f}",
                "over one network's": f"{ratio:.2f} ± {ratio_error:.2f}",
                "NC's gain": "" if method == kind else f"{gain.mean():+.3f} ± {standard_error(gain):.3f}",
            }
    return pd.DataFrame(rows).T


def on_every_core(function, some_problems):
    with ThreadPoolExecutor(cores()) as pool:
        return pd.concat(pool.map(function, some_problems), ignore_index=True)


def main():
    for_tuning = [p for p in problems(TUNING_SEEDS) if p.inputs * p.rows_an_input <= MOST_TUNING_ROWS]
    chosen = best_settings(on_every_core(try_every_setting, for_tuning))
    print(f"\nChosen on {len(for_tuning)} problems\n{chosen.drop(columns='kind').to_string(index=False)}", flush=True)
    scores = on_every_core(lambda problem: score(problem, chosen), problems(SCORED_SEEDS))
    scores.to_csv(SCORES, index=False, float_format="%.4g")
    for tempered, part in pd.read_csv(SCORES).groupby("tempered"):
        print(f"\n{'With' if tempered else 'Without'} a temperature, on {len(problems(SCORED_SEEDS))} problems")
        print(summary(part).to_string())
