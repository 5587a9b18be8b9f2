"""Training one ensemble: the checks on what a user gives, and the choice of engine and source."""

import contextlib
import functools
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from jax import Array
from jax.sharding import Mesh

from ncjax.data.rows import TrainingData
from ncjax.data.sources import Streamed, open_source
from ncjax.engines import choose_engine
from ncjax.engines.protocol import Engine, Work
from ncjax.engines.sharded import AXES, sharded_engine
from ncjax.fitting.checkpoint import open_checkpoint
from ncjax.fitting.driver import check_memory, fit_from
from ncjax.fitting.fingerprint import recipe_fingerprint, require_the_same_call
from ncjax.fitting.warm_start import warm_state
from ncjax.networks.protocol import widened_type
from ncjax.runtime.keys import root_key
from ncjax.runtime.machine import outside_mesh
from ncjax.runtime.processes import to_host
from ncjax.runtime.progress import progress_bar
from ncjax.storage import PathLike, digest_of
from ncjax.training.inputs import check_one_strength, check_rows, check_validation, with_outputs
from ncjax.training.metrics import Metric, check_metrics
from ncjax.training.model import Model, State, network_of
from ncjax.training.recipe import Recipe, check_recipe, warn_past_joint_bound
from ncjax.training.unlabelled import check_unlabelled


def fit(
    key: Array,
    recipe: Recipe,
    x: Any,
    y: Any,
    strength: float,
    *,
    validation: Any = None,
    sample_weight: Any = None,
    unlabelled: Any = None,
    mesh: Mesh | None = None,
    checkpoint: PathLike | None = None,
    progress: bool = True,
    init: Model | State | None = None,
    metrics: Mapping[str, Metric] | None = None,
    on_epoch: Callable[[int, Model], bool | None] | None = None,
    engine: str | Engine = "auto",
) -> Model:
    """Train one ensemble at one strength.

    It checks its input, picks the fastest engine, and can show progress, resume and shard. For the same run as a
    pure function see `train`, and to choose the strength see `sweep`.

    Args:
        key: a JAX key, which fixes the initial weights, the row order, and any resampling and dropout.
        recipe: what to train and how.
        x: features, rows first: an array, or a pytree of arrays. uint8 stays so until it is a batch, and a large
            `np.memmap` is read a part at a time. With `y=None`, a re-iterable source of `(x, y)` or
            `(x, y, sample_weight)` batches.
        y: targets `(rows,)` or `(rows, outputs)`, or for cross-entropy integer labels or `(rows, classes)`
            probabilities. For a member that gives sequences, the positions follow the rows.
        strength: λ or γ, in the rule's own convention.
        validation: `(x, y)` or `(x, y, sample_weight)`, for the history, `patience` and `keep_best`.
        sample_weight: a weight a row. Only their ratios matter. With shape `(rows, M)` each member has its own, under
            Liu's rule as `joint_loss` describes; the history is still the whole ensemble's, by the rows' mean weights.
        unlabelled: features alone, of any number of rows, for a recipe with `disagreement`. Each step takes a batch of
            them beside its labelled one. They are held in memory.
        mesh: a mesh with an axis named "members", "rows" or both, to shard those. By default that of
            `jax.set_mesh`, if those are its axes.
        checkpoint: a folder. The same call resumes from it, also with more epochs.
        progress: whether to draw a progress bar when stderr is a terminal.
        init: weights to start from. A `State` also brings its optimiser's state and its count of steps.
        metrics: your own measures by name, for `history.metrics`. Each maps the members' outputs `(M, rows, ...)`
            and the targets to a value at each row, and is compiled.
        on_epoch: called after each epoch with its number, from 1, and the model as it then is. If it returns
            True the run stops. A checkpoint resumes with any callback, as it changes no weight.
        engine: "native" for small MLPs, "single" for any network, or "auto" for the faster. A mesh has its own.

    Returns:
        The trained `Model`, with its history.

    Raises:
        DivergenceError: if training diverged.

    Examples:
        >>> import jax, ncjax
        >>> x, y = ncjax.datasets.phoneme()
        >>> recipe = ncjax.Recipe(member=ncjax.MLP((4,), "tanh"), loss="logistic", epochs=5)
        >>> model = ncjax.fit(jax.random.key(0), recipe, x[::2], y[::2], 0.5)
        >>> accuracy = np.mean((ncjax.predict(model, x[1::2]) > 0.5) == y[1::2])
        >>> bool(accuracy > 0.75)
        True
    """
    if on_epoch is not None and not callable(on_epoch):
        raise TypeError(f"on_epoch must be a function of (epoch, model); got {on_epoch!r}")
    with contextlib.ExitStack() as stack:
        words, strength = np.asarray(root_key(key)), check_one_strength(strength)
        around = stack.enter_context(outside_mesh())
        if borrowed := mesh is None and around.axis_names and set(around.axis_names) <= set(AXES):
            mesh = around
        if mesh is not None:
            if engine != "auto":
                raise ValueError(f"engine={engine!r} does not run on a mesh; use engine='auto'")
            engine = sharded_engine(mesh, check_recipe(recipe).n_members)
        fingerprinted = checkpoint is not None or (mesh is not None and mesh.is_multi_process)
        digest = functools.partial(digest_of, uint8_as=widened_type(network_of(check_recipe(recipe))))
        source = open_source(
            functools.partial(check_rows, check_recipe(recipe)),
            *(x, y, sample_weight),
            batch_size=recipe.batch_size,
            order_key=words if recipe.shuffle else None,
            digest=digest if fingerprinted else None,
        )
        held_out = check_validation(recipe, validation, source.first)
        recipe = with_outputs(recipe, source.targets, *([] if held_out is None else [held_out.y]))
        data = TrainingData(
            train=source.first,
            probe=source.probe,
            validation=held_out,
            order_key=words,
            unlabelled=check_unlabelled(recipe, unlabelled, source.first),
            metrics=check_metrics(metrics),
        )
        work = Work(recipe, data.train, metrics=data.metrics, is_fit=True)
        engine = choose_engine(engine, work)
        stack.enter_context(engine.devices())
        check_memory(engine, work, data)
        warn_past_joint_bound(recipe, strength)

        store, state = None, None if init is None else warm_state(init, work, data)
        if fingerprinted:
            fingerprint = recipe_fingerprint(recipe, data.train, data.metrics) | {
                "call": "fit",
                "data": source.digest,
                "validation": digest(held_out),
                "unlabelled": None if unlabelled is None else digest(data.unlabelled),
                "key": digest_of(words),
                "strength": strength,
                "init": state and digest_of(state),
            }
            if engine.spans_processes:
                require_the_same_call(
                    fingerprint
                    | {"epochs": int(recipe.epochs), "checkpoint": checkpoint is None, "on_epoch": on_epoch is None}
                )
            if checkpoint is not None:
                store = stack.enter_context(open_checkpoint(checkpoint, fingerprint, {}, shared=engine.spans_processes))
        stream = source if isinstance(source, Streamed) else None
        report = stack.enter_context(progress_bar("fit", progress))
        options: Any = {"engine": engine, "stream": stream, "checkpoint": store, "on_epoch": on_epoch}
        model = fit_from(recipe, state, data, strength, report=report, is_trained=state is not None, **options)
    # The caller's mesh may have explicit axes, under which arrays on the engine's own could not be used.
    return model if not borrowed else replace(to_host(model), best_epoch=model.best_epoch, diverged=False)
