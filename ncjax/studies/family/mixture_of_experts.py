"""A mixture of experts with a linear gate (Jacobs et al. 1991)."""

import functools
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ncjax.engines.predict import gate_weights
from ncjax.networks.protocol import Member
from ncjax.runtime.machine import full_precision
from ncjax.studies.family.task import Task
from ncjax.theory.losses import Loss
from ncjax.theory.rules import Rule
from ncjax.training.model import Model
from ncjax.training.recipe import Recipe


@dataclass(frozen=True)
class _Gated:
    """An expert with its own row of the gate, whose logit is one more output. The shared step then trains both."""

    expert: Member

    def init(self, key: Array, x: Array, n_outputs: int) -> tuple[Any, Any]:
        params, state = self.expert.init(key, x, n_outputs - 1)
        dtype = jnp.result_type(x, float)
        return {"expert": params, "gate": {"kernel": jnp.zeros(x.shape[1], dtype), "bias": jnp.zeros((), dtype)}}, state

    def apply(self, params: Any, state: Any, x: Array, *, key: Array, train: bool) -> tuple[Array, Any]:
        outputs, state = self.expert.apply(params["expert"], state, x, key=key, train=train)
        with full_precision():
            score = x @ params["gate"]["kernel"] + params["gate"]["bias"]
        return jnp.column_stack([outputs, score]), state


class _ExpertLoss(Loss):
    """An expert's loss, on outputs that end with the gate's logit."""

    def output_shape(self, d: Any, n_classes: int) -> tuple[int, ...]:
        return len(d), n_classes  # the recipe's `n_outputs`: the expert's, and the gate's logit


@functools.cache  # the same objects each time, so that a second call compiles nothing
def _objective(loss: Loss) -> tuple[Loss, Rule]:
    """The loss that scores a gated expert, and the rule by which all descend the mixture's loss."""

    def expert_loss(f: Array, d: Array) -> Array:
        outputs = f[:, :-1].reshape(loss.output_shape(d, f.shape[1] - 1))
        return loss.value(outputs, d).reshape(len(d), -1).sum(1)

    def mixture_loss(f: Array, d: Array, strength: Array) -> Array:
        """The loss that all experts share, −log Σ gᵢ exp(−ℓᵢ)."""
        fits = -loss.gradient_scale * jax.vmap(expert_loss, (0, None))(f, d)
        return jnp.broadcast_to(-jax.nn.logsumexp(jax.nn.log_softmax(f[..., -1], 0) + fits, 0), fits.shape)

    gradient = jax.grad(lambda f, d, strength: mixture_loss(f, d, strength)[0].sum())
    return _ExpertLoss(expert_loss, labels=loss.labels), Rule(mixture_loss, gradient)


def mixture_of_experts(key: Array, recipe: Recipe, x: Any, y: Any, *, progress: bool = True) -> Model:
    r"""Train competing experts together with a gate that weights them by the input (Jacobs et al. 1991).

    $$L = -\log \sum_i g_i(x) \exp(-ℓ_i)$$

    Here g is the softmax of a linear map, and ℓᵢ is expert i's loss, which is halved if it is squared.

    The model mixes the experts' probabilities, so decompose it with `combiner="probabilities"` and its
    `combination_weights`.

    Args:
        key: a JAX key, which fixes the initial weights and the row order.
        recipe: what to train and how. Each member is an expert.
        x: features, `(rows, features)`.
        y: targets, as for `fit`.
        progress: whether to draw a progress bar when stderr is a terminal.

    Returns:
        A `Model` with a `gate`. Its `found["share"]` has each expert's mean weight on the training rows, `(M,)`.
    """
    task = Task.of("mixture_of_experts", key, recipe, x, y, progress)
    task.refuse_prior()
    loss = task.loss
    rows = task.rows
    n_outputs = task.recipe.n_outputs or 1
    if rows.x.ndim != 2:
        raise ValueError(f"the gate needs x with shape (rows, features); got {rows.x.shape}")
    expert_loss, rule = _objective(loss)
    gated = task.with_recipe(member=_Gated(task.member), loss=expert_loss, rule=rule, n_outputs=n_outputs + 1)
    model = gated.train(gated.fresh(), gated.data())
    gate = model.params["gate"]
    return replace(
        model,
        member=task.member,
        loss=loss,
        output_shape=loss.output_shape(rows.y, n_outputs)[1:],
        combiner="probabilities",
        params=model.params["expert"],
        gate=gate,
        history=None,
        found={"share": np.asarray(gate_weights(gate, rows.x)).mean(1)},
    )
