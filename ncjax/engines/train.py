"""`train`: a whole run as one pure function, on the native kernel where that applies and otherwise in JAX."""

import functools
import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import jax
import numpy as np
from jax import Array

from ncjax.engines.choice import ENGINES, explain_slowness, lone_obstacle
from ncjax.engines.native.callback import Axis, interruptible, with_twin
from ncjax.engines.native.engine import Native
from ncjax.engines.native.training import schedules_of
from ncjax.engines.native.whole_runs import WholeRuns, count_in_step
from ncjax.engines.work import Work, describe_work
from ncjax.runtime.keys import derive_key, root_key
from ncjax.runtime.varying import varying_with, with_automatic_axes
from ncjax.theory.arrays import is_traced
from ncjax.training.checks import check_one_strength, check_rows, check_training_data
from ncjax.training.loop import history_names
from ncjax.training.model import History, Model, as_model
from ncjax.training.optimizers import schedule_at
from ncjax.training.recipe import Recipe, check_recipe
from ncjax.training.resample import require_rows_for_each_member
from ncjax.training.rows import TrainingData, probe_rows, with_unit_mean_weight
from ncjax.training.run import for_training, has_own_rows
from ncjax.training.step import initial_state
from ncjax.training.whole_run import whole_run

NATIVE = Native()
MOST_SCHEDULED_STEPS = 2**26  # the kernel is given a schedule's values for the whole run
# Each block costs the host some milliseconds, in which JAX does about this many products. A few blocks cost less
# than compiling the loop would.
BLOCK_PRODUCTS = 4e6
FEW_BLOCKS = 256


def _twin_for(work: Work, is_forced: bool, axes: list[Axis], is_read: Model) -> Callable[..., Model] | None:
    """What trains the runs of these `vmap`s on the kernel; None if JAX would be faster."""
    block = replace(work, n_runs=count_in_step(work, axes))
    n_blocks = math.prod(axis.size for axis in axes) // block.n_runs
    suits = ENGINES[NATIVE](block) and (n_blocks <= FEW_BLOCKS or block.products >= BLOCK_PRODUCTS)
    # Divergence is judged when an epoch's history is written.
    keeps_history = any(jax.tree.leaves((is_read.history, is_read.diverged)))
    return WholeRuns.of(NATIVE, work, axes, keeps_history) if is_forced or suits else None


def _work_of(recipe: Recipe, data: TrainingData) -> Work:
    """One run's work, holding nothing that is traced."""
    return describe_work(recipe, jax.tree.map(lambda leaf: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype), data.train))


@functools.partial(jax.jit, static_argnames="is_forced")
def _with_kernel(recipe: Recipe, data: TrainingData, strength: Any, is_forced: bool) -> Model:
    """`whole_run`, with the kernel as its twin."""
    work = _work_of(recipe, data)
    curve = jax.ShapeDtypeStruct((recipe.epochs,), np.float32)
    curves: dict[str, Any] = dict.fromkeys(history_names(work.state.loss, data), curve)
    like = as_model(
        work.state,
        history=History(**curves),
        best_epoch=np.int32(0),
        diverged=np.False_,
    )
    twin_for = functools.partial(_twin_for, work, is_forced)
    return with_twin(functools.partial(whole_run, recipe), twin_for, like, data, strength)


@jax.jit
def _warning_if_long(recipe: Recipe, data: TrainingData, strength: Any) -> Any:
    """The strength as it is. When this is compiled the number of runs is known, and long work is told its obstacle."""
    work = _work_of(recipe, data)

    def warn_and_offer_no_twin(axes: list[Axis], is_read: bool) -> None:
        n_runs = math.prod(axis.size for axis in axes)
        explain_slowness(replace(work, n_runs=n_runs))

    return with_twin(lambda strength, _: strength, warn_and_offer_no_twin, strength, strength, data)


def _obstacle_in_program(work: Work, data: TrainingData) -> str | None:
    """Why the kernel cannot be called from the program that is being traced."""
    schedules = schedules_of(work.recipe)
    meshes = {jax.typeof(leaf).sharding.mesh for leaf in jax.tree.leaves(data)}
    if any(mesh.manual_axes and mesh.auto_axes for mesh in meshes):
        return "cannot be called on a mesh, except under a shard_map over all its axes"
    for schedule in schedules:
        captured = jax.make_jaxpr(functools.partial(schedule_at, schedule))(np.int32(0)).consts
        if is_traced(captured):
            return "cannot follow a schedule that depends on a traced value"
    if schedules and work.steps > MOST_SCHEDULED_STEPS:
        return f"follows a schedule for at most {MOST_SCHEDULED_STEPS:,} steps in train, but for any number in fit"
    return None


def _train(
    recipe: Recipe,
    engine: str,
    key: Array,
    x: Any,
    y: Any,
    strength: Any,
    validation: Any,
    sample_weight: Any,
    unlabelled: Any,
) -> Model:
    """`train`, on arrays that are on no explicit axes of a mesh."""
    key = root_key(key)
    rows = with_unit_mean_weight(check_rows(check_recipe(recipe), x, y, sample_weight))
    probe = probe_rows(rows)
    recipe, data = check_training_data(key, recipe, rows, probe, validation=validation, unlabelled=unlabelled)
    if has_own_rows(recipe, rows):
        run_key = derive_key(key, 0)
        if not is_traced(run_key, rows.weight):
            require_rows_for_each_member(recipe.resample, np.asarray(run_key), recipe.n_members, [rows])
    state_shapes = jax.eval_shape(initial_state, key, recipe, probe)
    data = replace(data, train=for_training(recipe, state_shapes, rows, probe))
    data, strength = varying_with((data, check_one_strength(strength)))
    if engine == "single":
        return whole_run(recipe, data, strength)

    work = _work_of(recipe, data)
    obstacle_in_program = _obstacle_in_program(work, data)
    obstacle = NATIVE.obstacle(work) or obstacle_in_program
    if not obstacle:
        model = _with_kernel(recipe, data, strength, is_forced=engine == "native")
        # Without waiting here, a GPU would hold back a Ctrl-C until the model is read.
        return model if is_traced(model) else jax.block_until_ready(model)
    if engine == "native":
        raise ValueError(f"engine='native' {obstacle}; use engine='auto'")
    if not obstacle_in_program and lone_obstacle(work):
        strength = _warning_if_long(recipe, data, strength)
    return whole_run(recipe, data, strength)


def train(
    key: Array,
    recipe: Recipe,
    x: Any,
    y: Any,
    strength: Any,
    *,
    validation: Any = None,
    sample_weight: Any = None,
    unlabelled: Any = None,
    engine: str = "auto",
) -> Model:
    """Train a whole run as one pure function, for your own `jit`, `vmap` and `grad`. It gives `fit`'s model.

    Where the native kernel can train the recipe, your compiled program calls it, once for all the runs of any `vmap`.
    Derivatives and `jax.export` use the loop in JAX, which agrees with it to rounding. Without `patience`, `jax.grad`
    goes through it to the strength, the rows' weights, `x` and `y`.

    Args:
        key: a JAX key, which fixes the initial weights, the row order, and any resampling and dropout.
        recipe: what to train and how.
        x: features, rows first: an array, or a pytree of arrays.
        y: targets, as for `fit`.
        strength: λ or γ, in the rule's own convention.
        validation: `(x, y)` or `(x, y, sample_weight)`, for the history, `patience` and `keep_best`.
        sample_weight: a weight a row, or `(rows, M)`, as for `fit`. Only their ratios matter.
        unlabelled: features alone, for a recipe with `disagreement`, as for `fit`.
        engine: "single" for pure JAX, "native" to refuse what the kernel cannot train, or "auto" for the faster.

    Returns:
        The `Model`. It cannot raise on what happens in training, so read `model.diverged`. The history has
        `recipe.epochs` entries, which are NaN after an early stop.

    Examples:
        >>> import ncjax
        >>> recipe, (x, y) = ncjax.Recipe(epochs=5), ncjax.datasets.phoneme()
        >>> at_each = jax.jit(jax.vmap(lambda strength: ncjax.train(jax.random.key(0), recipe, x, y, strength)))
        >>> at_each(np.array([0, 0.5, 0.9])).history.ensemble_error.shape
        (3, 5)
    """
    if engine not in ("auto", "native", "single"):
        raise ValueError(f"engine must be 'auto', 'native' or 'single'; got {engine!r}")
    arrays = key, x, y, strength, validation, sample_weight, unlabelled
    with interruptible():
        return with_automatic_axes(functools.partial(_train, recipe, engine), *arrays)
