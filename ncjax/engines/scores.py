"""The start and end of a sweep's block of runs, as the JAX engines compile them."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ncjax.data.rows import Rows, TrainingData
from ncjax.runtime.keys import derive_key
from ncjax.theory.arrays import record
from ncjax.training.layout import Layout
from ncjax.training.measures import history_terms, measure, metric_terms
from ncjax.training.metrics import PREFIX
from ncjax.training.model import Model, as_model
from ncjax.training.recipe import Recipe
from ncjax.training.run import Run, finish_run, start_run
from ncjax.training.step import initial_state

SWEEP_NAMES = {"ensemble_error": "test_loss", "member_error": "member_loss"}
VALIDATION_NAMES = {"ensemble_error": "validation_loss", "error_rate": "validation_error_rate"}

Scores = dict[str, Any]  # an array under each of `Sweep`'s names


@record
class Settings:
    """What sets runs apart, one entry a run."""

    trial: np.ndarray
    strength: np.ndarray
    step_scale: np.ndarray


@jax.jit
def start_runs(recipe: Recipe, data: TrainingData, settings: Settings) -> Run:
    """Initial weights depend on the fold and the trial, so that the strengths are paired."""

    def start(own: Settings) -> Run:
        state = initial_state(derive_key(data.order_key, own.trial), recipe, data.probe)
        return start_run(Layout(), recipe, state, data, own.strength, own.step_scale)

    return jax.vmap(start)(settings)


def as_scores(xp: Any, run: Run, tested: Scores, validated: Scores) -> tuple[Scores, Model]:
    """A finished run's results under `Sweep`'s names, and its model. `xp` is NumPy or JAX's."""
    scores = {SWEEP_NAMES.get(name, name): value for name, value in tested.items()}
    scores |= {VALIDATION_NAMES[name]: validated[name] for name in VALIDATION_NAMES if name in validated}
    diverged = run.diverged | ~xp.isfinite(
        xp.stack([run.strength, *(own for name, own in scores.items() if PREFIX not in name)])
    ).all(0)
    scores |= {f"validation_{name}": value for name, value in validated.items() if PREFIX in name}
    status = {"best_epoch": run.best_epoch, "diverged": diverged}
    scores = {name: xp.where(xp.isfinite(value), value, xp.nan) for name, value in scores.items()}
    return scores | status, as_model(run.state, **status)


@functools.partial(jax.jit, static_argnames="classifies")
def finish_runs(
    recipe: Recipe, runs: Run, data: TrainingData, test: Rows | None, epochs: int, classifies: bool
) -> tuple[Scores, Model]:
    others = ("error_rate",) * classifies + metric_terms(data.metrics)

    def finish(run: Run) -> tuple[Scores, Model]:
        run, validated = finish_run(Layout(), recipe, run, data, epochs), {}
        tested = (
            {}
            if test is None
            else measure(Layout(), history_terms(run.state.loss) + others, run.state, test, data.metrics)
        )
        if data.validation is not None:
            validated = measure(Layout(), ("ensemble_error", *others), run.state, data.validation, data.metrics)
        return as_scores(jnp, run, tested, validated)

    return jax.vmap(finish)(runs)
