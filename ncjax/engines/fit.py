"""`fit`: the checks on what a user gives, the choice of engine and source, and then one run."""

import contextlib
import functools
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import jax
import numpy as np
from jax import Array
from jax.sharding import Mesh

from ncjax.engines.driver import open_driver
from ncjax.engines.fingerprint import recipe_fingerprint, require_the_same_call
from ncjax.engines.protocol import Engine
from ncjax.engines.sharded import AXES, sharded_engine
from ncjax.engines.sources import Streamed, open_source
from ncjax.engines.work import Work
from ncjax.networks.protocol import widened_type
from ncjax.runtime.keys import root_key
from ncjax.runtime.machine import outside_mesh
from ncjax.runtime.processes import to_host
from ncjax.runtime.progress import progress_bar
from ncjax.storage.arrays import by_path, fill
from ncjax.storage.atomic import PathLike
from ncjax.storage.checkpoint import Fingerprint, open_checkpoint
from ncjax.storage.file import digest_of
from ncjax.training.checks import check_column_order, check_one_strength, check_training_data
from ncjax.training.ensemble import State, network_of, variables_of
from ncjax.training.measures import Metric
from ncjax.training.model import Model, usable_model
from ncjax.training.recipe import Recipe, check_recipe, require_its_prior, warn_past_joint_bound
from ncjax.training.rows import TrainingData
from ncjax.training.step import initial_state


def _warm_state(init: Any, work: Work, data: TrainingData) -> State:
    """The state to train on from. A `State` keeps its optimiser's state and count of steps; a `Model` gets new ones."""
    model = usable_model(init)
    if model.weights is not None or model.gate is not None:
        raise ValueError("init has combination weights, which training ignores: clear its weights and gate first")
    check_column_order(model.columns, work.rows.columns)
    require_its_prior(work.recipe, model)

    def in_form_of(like: Any, given: Any) -> Any:
        mismatch = "init does not match the recipe's network, n_members and optimizer, and these rows"
        filled = fill(like, by_path(jax.device_get(given)), mismatch)
        return jax.tree.map(lambda leaf, like: leaf.astype(like.dtype), filled, like)

    if isinstance(init, State):
        return in_form_of(work.state, init)
    variables = in_form_of(variables_of(work.state), variables_of(model))
    state = initial_state(data.order_key, work.recipe, data.probe, variables)
    return replace(state, prior=in_form_of(state.prior, model.prior))


def _fingerprint(
    recipe: Recipe,
    data: TrainingData,
    strength: float,
    state: State | None,
    rows_digest: str,
    digest: Callable[..., str],
) -> Fingerprint:
    """What makes two fits the same work."""
    return recipe_fingerprint(recipe, data.train, data.metrics) | {
        "call": "fit",
        "data": rows_digest,
        "validation": digest(data.validation),
        "unlabelled": None if data.unlabelled is None else digest(data.unlabelled),
        "key": digest_of(data.order_key),
        "strength": strength,
        "init": state and digest_of(state),
    }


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
        init: weights to start from, with any priors. A `State` also brings its optimiser's state and count of steps.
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
    key_words = np.asarray(root_key(key))
    strength = check_one_strength(strength)
    check_recipe(recipe)
    with contextlib.ExitStack() as stack:
        callers_mesh = stack.enter_context(outside_mesh())
        borrows_mesh = mesh is None and callers_mesh.axis_names and set(callers_mesh.axis_names) <= set(AXES)
        if borrows_mesh:
            mesh = callers_mesh
        if mesh is not None:
            if engine != "auto":
                raise ValueError(f"engine={engine!r} does not run on a mesh; use engine='auto'")
            engine = sharded_engine(mesh, recipe.n_members)
        spans_processes = mesh is not None and mesh.is_multi_process
        needs_fingerprint = checkpoint is not None or spans_processes

        digest = functools.partial(digest_of, uint8_as=widened_type(network_of(recipe)))
        source = open_source(recipe, x, y, sample_weight, key_words, digest if needs_fingerprint else None)
        recipe, data = check_training_data(
            key_words,
            recipe,
            source.first,
            source.probe,
            targets=source.targets,
            validation=validation,
            unlabelled=unlabelled,
            metrics=metrics,
        )

        driver = stack.enter_context(open_driver(recipe, data, engine))
        driver.check_memory()
        warn_past_joint_bound(recipe, strength)
        state = None if init is None else _warm_state(init, driver.work, data)

        store = None
        if needs_fingerprint:
            fingerprint = _fingerprint(recipe, data, strength, state, source.digest, digest)
            if spans_processes:
                options = {"epochs": int(recipe.epochs), "checkpoint": checkpoint is None, "on_epoch": on_epoch is None}
                require_the_same_call(fingerprint | options)
            if checkpoint is not None:
                store = stack.enter_context(open_checkpoint(checkpoint, fingerprint, {}, shared=spans_processes))

        model = driver.train(
            strength,
            report=stack.enter_context(progress_bar("fit", progress)),
            state=state,
            is_trained=state is not None,
            stream=source if isinstance(source, Streamed) else None,
            checkpoint=store,
            on_epoch=on_epoch,
        )
    if borrows_mesh:  # it may have explicit axes, under which arrays on the engine's own mesh could not be used
        return replace(to_host(model), best_epoch=model.best_epoch, diverged=False)
    return model
