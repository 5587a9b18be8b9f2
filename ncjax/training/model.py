"""A trained ensemble, and prediction."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ncjax.members.protocol import Member
from ncjax.theory.arrays import is_traced, record
from ncjax.theory.combiners import average
from ncjax.theory.losses import Loss
from ncjax.theory.pointwise import release_pages
from ncjax.training.inputs import check_features

CHUNK_OUTPUTS = 2**17  # rows × members in one call


def _static() -> Any:
    return dataclasses.field(metadata={"static": True})


@record
class Ensemble:
    """Members and their weights: what a `State` and a `Model` have in common."""

    member: Member = _static()
    loss: Loss = _static()
    input_shape: tuple[int, ...] = _static()
    output_shape: tuple[int, ...] = _static()
    params: Any
    member_state: Any


@record
class History:
    """One value an epoch.

    The training terms are running means over the epoch's batches, taken as each was trained on.
    The validation terms are measured at the epoch's end, and are None without validation rows.
    The ambiguities are None for a `Loss` without a divergence.
    """

    ensemble_error: Array
    member_error: Array
    ambiguity: Array | None = None
    validation_ensemble_error: Array | None = None
    validation_member_error: Array | None = None
    validation_ambiguity: Array | None = None


@record
class Model(Ensemble):
    """A trained ensemble, as a pytree. `params` and `member_state` have the members on their first axis.

    Attributes:
        weights: the members' combination weights, or None for the plain mean.
        gate: a mixture of experts' `{"kernel": (M, features), "bias": (M,)}`, whose softmax replaces `weights`
            and averages the members' predictions: decompose with `combiner="probabilities"`.
        history: None where none was kept, as in a sweep.
        best_epoch: how many epochs the weights were trained for.
        diverged: `train` cannot raise, so it reports here. `fit` raises instead.
        found: what a method of `ncjax.family` chose, by name.
    """

    weights: Array | None = None
    gate: dict[str, Array] | None = None
    history: History | None = None
    best_epoch: Any = 0
    diverged: Any = False
    found: dict[str, Any] = dataclasses.field(default_factory=dict)


def as_model(ensemble: Ensemble, **fields: Any) -> Model:
    shared = {field.name: getattr(ensemble, field.name) for field in dataclasses.fields(Ensemble)}
    return Model(**shared | fields)


def count_members(ensemble: Ensemble) -> int:
    return len(jax.tree.leaves(ensemble.params)[0])


def apply_members(member: Member, params: Any, state: Any, x: Array, key: Array, train: bool) -> tuple[Array, Any]:
    """Outputs `(M, rows, outputs)` and the members' next state."""

    def apply(params: Any, state: Any, i: Array) -> tuple[Array, Any]:
        return member.apply(params, state, x, key=jax.random.fold_in(key, i), train=train)

    return jax.vmap(apply)(params, state, jnp.arange(len(jax.tree.leaves(params)[0])))


def shaped(ensemble: Ensemble, outputs: Array) -> Array:
    """Outputs in the targets' shape: a target of shape `(rows,)` has no output axis."""
    expected = (ensemble.output_shape or (1,))[0]
    if outputs.shape[2:] != (expected,):
        raise ValueError(f"y needs a member to give (rows, {expected}) outputs; it gave {outputs.shape[1:]}")
    return outputs if ensemble.output_shape else outputs[..., 0]


@jax.jit
def _outputs(model: Model, x: Array) -> Array:
    outputs, _ = apply_members(model.member, model.params, model.member_state, x, jax.random.key(0), False)
    return shaped(model, outputs)


def gate_weights(gate: dict[str, Array], x: Array) -> Array:
    return jax.nn.softmax(gate["kernel"] @ x.T + gate["bias"][:, None], axis=0)


def combination_weights(model: Ensemble, x: Any) -> Array | None:
    """The weights with which `predict` combines the members on these rows, as the decompositions take them.

    They are None for the plain mean, `(M,)` for fixed weights, and `(M, rows)` for a mixture of experts.
    """
    if not isinstance(model, Model):
        return None
    return model.weights if model.gate is None else gate_weights(model.gate, check_features(model.member, x))


@jax.jit
def _predictions(model: Model, x: Array) -> Array:
    f, weights, link = _outputs(model, x), combination_weights(model, x), model.loss.inverse_link
    # A mixture of experts is trained as a mixture of their predictions, not of their logits.
    return link(average(f, weights)) if model.gate is None else average(jax.vmap(link)(f), weights)


def _in_chunks(function: Callable[[Model, Array], Array], ensemble: Ensemble, x: Any, axis: int) -> Array:
    if not isinstance(ensemble, Ensemble):
        raise TypeError(f"expected a Model or a State, then x; got {type(ensemble).__name__}")
    if not is_traced(diverged := getattr(ensemble, "diverged", False)) and np.any(diverged):
        raise ValueError("this model diverged in training, so its outputs mean nothing")
    model = as_model(ensemble, **{name: getattr(ensemble, name, None) for name in ("weights", "gate")})
    check = functools.partial(check_features, model.member)

    def run(x: Any) -> Array:
        if x.shape[1:] != model.input_shape:
            raise ValueError(f"the model was trained on rows of shape {model.input_shape}; x has shape {x.shape}")
        return function(model, x)

    size = max(256, CHUNK_OUTPUTS // count_members(model))
    if is_traced(model, x) or np.ndim(x) == 0 or len(x) <= size:
        return run(check(x))
    parts = []
    for start in range(0, len(x), size):
        parts.append(np.asarray(run(check(x[start : start + size], range(start, len(x))))))
        release_pages(x)
    return jnp.asarray(np.concatenate(parts, axis))


def member_outputs(model: Ensemble, x: Any) -> Array:
    """The members' raw outputs `(M, rows, ...)`: the `f` that the decompositions take.

    `model` is a `Model` or a `State`. Many rows, in a memory-mapped `x` too, are done in chunks.
    """
    return _in_chunks(_outputs, model, x, axis=1)


def predict(model: Ensemble, x: Any) -> Array:
    """The ensemble's values, class probabilities or rates for the rows of `x`.

    `model` is a `Model` or a `State`. Many rows, in a memory-mapped `x` too, are done in chunks.
    """
    return _in_chunks(_predictions, model, x, axis=0)
