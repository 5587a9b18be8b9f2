"""The compiled functions that a sweep calls on a block of runs."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from ncjax.training.engines import Engine, Vmap
from ncjax.training.inputs import Rows, derive_key
from ncjax.training.lanes import Lanes
from ncjax.training.loop import Block, Fold, Run, advance, finish_run, start_run
from ncjax.training.measures import history_terms, measure
from ncjax.training.model import Model, as_model
from ncjax.training.recipe import Recipe
from ncjax.training.step import initial_state

CPU_OPTIONS: dict[str, Any] = {
    "xla_cpu_prefer_vector_width": 512,  # used where the processor has AVX-512
    "xla_cpu_experimental_ynn_fusion_type": "",  # library calls cannot be part of one kernel
}

_advance = jax.jit(advance, static_argnums=0)
_rejected: set[tuple[Recipe, tuple[Any, ...]]] = set()


@functools.cache
def _advance_with(options: tuple[tuple[str, Any], ...]) -> Any:
    return jax.jit(advance, static_argnums=0, compiler_options=dict(options))


def advance_block(engine: str, platform: str, recipe: Recipe, *arguments: Any) -> tuple[Block, Array]:
    """`advance` on the named engine. The lanes' CPU tuning is dropped if this XLA refuses it."""
    options = tuple(CPU_OPTIONS.items())
    if engine == "lanes" and platform == "cpu" and (recipe, options) not in _rejected:
        try:
            return _advance_with(options)(Lanes(one_kernel=True), recipe, *arguments)
        except jax.errors.JaxRuntimeError:
            _rejected.add((recipe, options))
    return _advance(Lanes() if engine == "lanes" else Vmap(), recipe, *arguments)


@jax.jit
def start_runs(recipe: Recipe, fold: Fold, trials: Array, strengths: Array, step_scales: Array) -> Run:
    """Initial weights depend on the fold and the trial, so that the strengths are paired."""

    def start(trial: Array, strength: Array, step_scale: Array) -> Run:
        state = initial_state(derive_key(fold.order_key, trial), recipe, fold.probe.x[:1], fold.probe.y[:1])
        return start_run(Engine(), recipe, state, fold, strength, step_scale)

    return jax.vmap(start)(trials, strengths, step_scales)


@functools.partial(jax.jit, static_argnames="classifies")
def finish_runs(
    recipe: Recipe, runs: Run, fold: Fold, test: Rows, epochs: int, classifies: bool
) -> tuple[dict[str, Array], Model]:
    """Each run's results under `Sweep`'s names, and its model."""
    names = {"ensemble_error": "test_loss", "member_error": "member_loss"}
    rate = ("error_rate",) if classifies else ()

    def finish(run: Run) -> tuple[dict[str, Array], Model]:
        run, engine = finish_run(Engine(), recipe, run, fold, epochs), Engine()
        tested = measure(engine, history_terms(run.state.loss) + rate, run.state, test)
        scores = {names.get(name, name): value for name, value in tested.items()}
        if fold.validation is not None:
            validated = measure(engine, ("ensemble_error", *rate), run.state, fold.validation)
            scores["validation_loss"] = validated.pop("ensemble_error")
            scores |= {f"validation_{name}": value for name, value in validated.items()}
        diverged = run.diverged | ~jnp.isfinite(jnp.stack(list(scores.values()))).all()
        scores = {name: jnp.where(diverged, jnp.nan, value) for name, value in scores.items()}
        status = {"best_epoch": run.best_epoch, "diverged": diverged}
        return scores | status, as_model(run.state, **status)

    return jax.vmap(finish)(runs)
