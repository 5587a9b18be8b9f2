"""The one step behind all training: forward, the rule's gradient at the outputs, pull back, optimiser."""

import functools
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from ncjax.networks.prior import draw_prior
from ncjax.networks.protocol import (
    Inputs,
    Params,
    Separate,
    Variables,
    count_members,
    init_network,
    is_frozen,
    separated,
    widened,
)
from ncjax.runtime.keys import Key, derive_key, root_key, typed_key
from ncjax.runtime.varying import varying_with
from ncjax.runtime.xla import with_fast_convolutions
from ncjax.theory.arrays import is_traced, record
from ncjax.theory.combiners import align
from ncjax.theory.losses import differentiable, resolve_loss
from ncjax.theory.named_rules import rule_gradient
from ncjax.theory.own_rows import Holdings, held_gradient
from ncjax.theory.targets import in_type_of, outputs_a_position
from ncjax.theory.unlabelled import unlabelled_gradient
from ncjax.training.checks import check_column_order, check_one_strength, check_rows, check_unlabelled, with_outputs
from ncjax.training.ensemble import State, network_of, require_one, shaped
from ncjax.training.features import TreeShape, count_rows, row_shape, shapes_of
from ncjax.training.layout import Layout
from ncjax.training.optimizers import (
    Optimizers,
    OptimizerState,
    evaluation_params,
    init_optimizer,
    is_list,
    is_schedule_free,
    schedule_at,
)
from ncjax.training.recipe import Recipe, check_recipe, require_its_prior
from ncjax.training.resample import draw_copies, sampling_of
from ncjax.training.rows import Rows, probe_rows, take_rows, with_stand_ins

# These set the keys of an optimiser's noise, and of `augment`, apart from those of the steps.
NOISE = 2**32 - 1
AUGMENT = 2**32 - 2


@record
class Batch:
    """The rows of one update."""

    x: Inputs
    y: Array
    share: Array  # each row's weight in the batch's mean: (rows, 1), or (rows, members)
    position: Array | None = None  # (rows,): where each is among the training rows, if that is known
    unlabelled: Inputs | None = None


def _first_optimizer_state(optimizer: Optimizers, run_key: Key, params: Params, number: Any) -> OptimizerState:
    """The state of the optimiser of the member with this number, from 1; or at 0, of the shared weights'."""
    return init_optimizer(optimizer, params, derive_key(run_key, jnp.uint32(NOISE), number))


def _members_optimizer_states(recipe: Recipe, run_key: Key, params: Params) -> OptimizerState:
    if params is None:  # all weights are shared
        return None
    numbers = 1 + jnp.arange(recipe.n_members)
    has_list = is_list(recipe.optimizer)
    if not has_list and not isinstance(params, Separate):
        return jax.vmap(functools.partial(_first_optimizer_state, recipe.optimizer, run_key))(params, numbers)
    optimizers: Any = recipe.optimizer if has_list else [recipe.optimizer] * recipe.n_members
    each_member = zip(optimizers, separated(params, recipe.n_members), numbers, strict=True)
    return Separate(_first_optimizer_state(optimizer, run_key, part, i) for optimizer, part, i in each_member)


def _shared_optimizer_state(recipe: Recipe, run_key: Key, params: Params) -> OptimizerState:
    if params is None or is_frozen(network_of(recipe)):
        return None
    if is_list(recipe.optimizer):
        raise ValueError(
            "a list has an optimiser for each member, and none for the weights that they share: "
            "give one optimizer, or freeze the trunk"
        )
    return _first_optimizer_state(recipe.optimizer, run_key, params, 0)


@jax.jit
def _initial_state(key: Key, recipe: Recipe, row: Rows, variables: Variables | None) -> State:
    loss = resolve_loss(recipe.loss)
    n_outputs = recipe.n_outputs
    run_key = derive_key(key, 0)
    assert n_outputs is not None
    network = network_of(recipe)
    variables = variables or init_network(network, typed_key(key), row.x, recipe.n_members, n_outputs)
    member: Any = recipe.member if recipe.network is None else None  # by now, a list of members is a tuple
    return State(
        member=member,
        network=recipe.network,
        loss=loss,
        combiner=recipe.combiner,
        input_shape=row_shape(row.x),
        columns=row.columns,
        output_shape=loss.output_shape(row.y, n_outputs)[1:],
        **vars(variables),
        prior=draw_prior(network, key, row.x, recipe.n_members, n_outputs, recipe.prior) if recipe.prior else None,
        optimizer_state=_members_optimizer_states(recipe, run_key, variables.params),
        shared_optimizer_state=_shared_optimizer_state(recipe, run_key, variables.shared_params),
        key=run_key,
        steps=jnp.zeros((), jnp.uint32),
    )


def initial_state(key: Key, recipe: Recipe, rows: Rows, variables: Variables | None = None) -> State:
    """`init` on checked input, with new variables unless they are given."""
    return _initial_state(key, recipe, take_rows(rows, slice(1)), variables)


def augmented(recipe: Recipe, x: Inputs, key: Key, *path: Any) -> Inputs:
    """A training batch after the recipe's `augment`, whose key is derived from `key` and `path`."""
    if recipe.augment is None:
        return x
    x = widened(network_of(recipe), x)
    changed = recipe.augment(typed_key(derive_key(key, jnp.uint32(AUGMENT), *path)), x)
    if shapes_of(changed) != shapes_of(x):
        raise ValueError(f"augment must keep the batch's shape, {shapes_of(x)}; it gave {shapes_of(changed)}")
    return changed


def _scheduled(recipe: Recipe, strength: Array, steps: Array) -> Array:
    if recipe.strength_schedule is None:
        return strength
    return strength * schedule_at(recipe.strength_schedule, steps.astype(jnp.int32))


def _member_weights(recipe: Recipe, batch: Batch, key: Key) -> Array | None:
    """Each member's weight for each row in the batch's mean, `(members, rows)`; None if they have the same."""
    if recipe.resample is None:
        return batch.share.T if batch.share.shape[1] > 1 else None
    copies = draw_copies(recipe.resample, key, recipe.n_members, batch.position)
    return batch.share.T * sampling_of(recipe.resample).copy_weight * copies.astype(batch.share.dtype)


def _unlabelled_gradients(layout: Layout, state: State, x: Inputs, mu: float) -> tuple[Params, Params]:
    """What unlabelled rows add to the members' and the shared gradients.

    The members run as they do in prediction. So dropout cannot pass for disagreement, batch statistics stay those of
    the labelled rows, and a member's penalty on its weights is not counted twice.
    """

    def signal(outputs: Array) -> Array:
        return unlabelled_gradient(shaped(state, outputs), mu, state.loss).reshape(outputs.shape) / count_rows(x)

    outputs, pull_back, _ = layout.forward(state, x, train=False)
    return with_fast_convolutions(pull_back)(layout.each_run(signal)(outputs))


def _gradient_at_outputs(
    recipe: Recipe, state: State, batch: Batch, outputs: Array, strength: Array, steps: Array, key: Key
) -> Array:
    """The rule's gradient at one run's outputs, with each row's share of the batch's mean."""
    loss, combiner = differentiable(state.loss, state.combiner)
    f = shaped(state, outputs)
    strength = _scheduled(recipe, strength, steps)
    d = in_type_of(f, batch.y, loss)
    weights = _member_weights(recipe, batch, key)
    if weights is not None:
        held = Holdings(f=f, weights=weights.astype(f.dtype), d=d)
        return held_gradient(held, strength, loss, combiner).reshape(outputs.shape).astype(outputs.dtype)
    gradient = rule_gradient(recipe.rule, loss, combiner)(f, d, strength)
    if gradient.shape != f.shape:
        raise ValueError(f"the rule's gradient must have the outputs' shape {f.shape}; got {gradient.shape}")
    gradient = gradient.reshape(outputs.shape)
    share = align(batch.share.T, outputs)
    is_ignored = (share == 0) & ~jnp.isfinite(gradient)  # 0 × ∞ would be NaN
    return (jnp.where(is_ignored, 0, gradient) * share).astype(outputs.dtype)


def update(
    layout: Layout, recipe: Recipe, state: State, batch: Batch, *, strength: Array, step_scale: Array | None = None
) -> tuple[State, Array]:
    """The next state, and this batch's outputs."""
    outputs, pull_back, after = layout.forward(state, batch.x, train=True)

    key = jnp.moveaxis(state.key, 0, layout.run_axis or 0)  # every layout keeps the keys with their runs first
    of_one_run = functools.partial(_gradient_at_outputs, recipe, state, batch)
    at_outputs = layout.each_run(of_one_run)(outputs, strength, state.steps, key)

    gradients = with_fast_convolutions(pull_back)(at_outputs)
    if recipe.disagreement:
        unlabelled = _unlabelled_gradients(layout, state, batch.unlabelled, recipe.disagreement)
        gradients = jax.tree.map(jnp.add, gradients, unlabelled)
    member_gradients, shared_gradients = gradients

    params, optimizer_state = layout.optimise_members(recipe.optimizer, state, member_gradients, step_scale)
    member_state, shared_state = jax.tree.map(
        lambda new, old: new.astype(old.dtype),
        (after.member_state, after.shared_state),
        (state.member_state, state.shared_state),
    )
    state = replace(state, params=params, optimizer_state=optimizer_state, steps=state.steps + 1)
    if shared_gradients is not None and not is_frozen(network_of(state)):
        # The pull-back has summed the members' gradients, and a shared weight takes their mean.
        mean_gradients = jax.tree.map(lambda total: total / recipe.n_members, shared_gradients)
        params, optimizer_state = layout.optimise_shared(recipe.optimizer, state, mean_gradients, step_scale)
        state = replace(state, shared_params=params, shared_optimizer_state=optimizer_state)
    return replace(state, member_state=member_state, shared_state=shared_state), outputs


def for_evaluation(layout: Layout, state: State) -> State:
    """The state with the weights at which the optimiser means the ensemble to be judged."""

    def of_member(_: None, params: Params, optimizer_state: OptimizerState) -> tuple[Params]:
        return (evaluation_params(params, optimizer_state),)

    if is_schedule_free(state.optimizer_state):
        (params,) = layout.each_member(of_member, None, state.params, state.optimizer_state)
        state = replace(state, params=params)
    if is_schedule_free(state.shared_optimizer_state):
        shared_params = layout.each_run(evaluation_params)(state.shared_params, state.shared_optimizer_state)
        state = replace(state, shared_params=shared_params)
    return state


def init(key: Array, recipe: Recipe, x: Any, y: Any) -> State:
    """Make a new ensemble, each member with its own weights. It is pure.

    Args:
        key: a JAX key.
        recipe: what to train and how.
        x: features, rows first. Only their shape and type matter.
        y: targets, from which the number of outputs is read.

    Returns:
        The `State` that `step` takes.
    """
    rows = check_rows(check_recipe(recipe), x, y)
    return initial_state(root_key(key), with_outputs(recipe, rows.y), rows)


@jax.jit
def _step(recipe: Recipe, state: State, rows: Rows, strength: Array, unlabelled: Inputs | None) -> State:
    state = varying_with(state, rows, strength, unlabelled)
    batch = Batch(
        x=augmented(recipe, rows.x, state.key, state.steps),
        y=rows.y,
        share=rows.weight.reshape(rows.capacity, -1) / rows.capacity,
        unlabelled=unlabelled,
    )
    return update(Layout(), recipe, state, batch, strength=strength)[0]


def step(
    recipe: Recipe, state: State, x: Any, y: Any, strength: Any, *, sample_weight: Any = None, unlabelled: Any = None
) -> State:
    """Make one update on one batch, with the rule's gradient averaged over its rows. It is pure.

    There is no hidden 1/M: at strength 0 each member takes the step that it would take alone. Under Liu's rule
    this is equation 10 of [Brown & Wyatt 2003](https://doi.org/10.1007/3-540-44938-8_27) at λ = 0, and 11 at λ = 1.

    Args:
        recipe: the rule and the optimiser.
        state: from `init`, or the last step.
        x: the batch's features, rows first.
        y: its targets, as for `fit`.
        strength: λ or γ, in the rule's own convention.
        sample_weight: `(rows,)`, or `(rows, M)` as for `fit`. It multiplies each row's gradient as given.
        unlabelled: a batch of features alone, of any length, for a recipe with `disagreement`.

    Returns:
        The next `State`.

    Examples:
        >>> import ncjax
        >>> recipe, (x, y) = ncjax.Recipe(), ncjax.datasets.heart()
        >>> state = ncjax.init(jax.random.key(0), recipe, x, y)
        >>> int(ncjax.step(recipe, state, x[:32], y[:32], 0.5).steps)
        1
    """
    require_one(state)
    if check_recipe(recipe).resample is not None:
        raise ValueError(
            "resample knows a row by its place among all the rows, and step sees only a batch: "
            "use train or fit, or pass each member's weights as sample_weight of shape (rows, M)"
        )
    if is_frozen(network_of(recipe)) != is_frozen(network_of(state)):
        raise ValueError(
            "a state's trunk stays frozen, or not, as its recipe made it: to change that use fit(init=model)"
        )
    require_its_prior(recipe, state)
    n_outputs = outputs_a_position(state.loss, state.output_shape)
    member = state.member or recipe.member  # the state's own, as some may have been selected
    recipe = replace(recipe, member=member, n_members=count_members(state), n_outputs=n_outputs)
    rows = check_rows(recipe, x, y, sample_weight, as_tree=isinstance(state.input_shape, TreeShape))
    if (row_shape(rows.x), state.loss.output_shape(rows.y, n_outputs)[1:]) != (state.input_shape, state.output_shape):
        raise ValueError(
            f"the state was made for rows of x {state.input_shape} and outputs {state.output_shape}; "
            f"got x {shapes_of(rows.x)} and y {rows.y.shape}"
        )
    check_column_order(state.columns, rows.columns)
    if sample_weight is not None and not is_traced(rows.weight) and rows.weight.any():
        rows = with_stand_ins(rows, probe_rows(rows))
    return _step(recipe, state, rows, check_one_strength(strength), check_unlabelled(recipe, unlabelled, rows))
