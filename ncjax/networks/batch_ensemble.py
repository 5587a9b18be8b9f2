"""Members that share each layer's matrix, and differ by a rank-one factor of it."""

import itertools
from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jax import Array

from ncjax.networks.mlp import ACTIVATIONS, MLP, check_table
from ncjax.networks.protocol import Params, Variables
from ncjax.runtime.machine import full_precision


@dataclass(frozen=True)
class BatchEnsemble:
    r"""An ensemble of fully connected members that costs few more weights than one network.

    $$h_i = σ\left(((x \odot r_i) W) \odot s_i + b_i\right)$$

    That is a hidden layer of member i, in which W is shared; see [Wen et al. 2020](https://arxiv.org/abs/2002.06715).
    As in [TabM](https://arxiv.org/abs/2410.24210), each member has an output layer of its own. The first layer's rᵢ
    start as random signs, and all other factors at 1. Give it as `Recipe(network=...)`.

    Attributes:
        hidden: the width of each hidden layer; there must be at least one.
        activation: "sigmoid", "tanh", "relu", "silu", "gelu" or "linear".

    Examples:
        >>> import ncjax
        >>> recipe = ncjax.Recipe(network=ncjax.BatchEnsemble((64, 64)), n_members=32)
        >>> ncjax.init(jax.random.key(0), recipe, *ncjax.datasets.heart()).shared_params[1].shape
        (64, 64)
    """

    hidden: tuple[int, ...] = (64, 64)
    activation: str = "relu"

    _takes_integers = False  # it embeds none, so they reach it as floats

    def __post_init__(self) -> None:
        object.__setattr__(self, "hidden", MLP(self.hidden, self.activation).hidden)
        if not self.hidden:
            raise ValueError("a BatchEnsemble needs a hidden layer to share")

    def init(self, key: Array, x: Array, n_members: int, n_outputs: int) -> Variables:
        """Draw new variables, as `Network.init` describes."""
        check_table("a BatchEnsemble", x)
        layers, _ = MLP(self.hidden[:-1]).init(jax.random.fold_in(key, 0), x, self.hidden[-1])
        shapes = list(itertools.pairwise((x.shape[1], *self.hidden)))

        def of_member(i: Array) -> Params:
            sign_key, head_key = jax.random.split(jax.random.fold_in(key, i))
            factors = [
                {"before": jnp.ones(n_in, x.dtype), "after": jnp.ones(n_out, x.dtype), "bias": layer["bias"]}
                for (n_in, n_out), layer in zip(shapes, layers, strict=True)
            ]
            factors[0]["before"] = jax.random.rademacher(sign_key, x.shape[1:], x.dtype)
            (head,), _ = MLP(()).init(head_key, jnp.zeros((1, self.hidden[-1]), x.dtype), n_outputs)
            return {"factors": tuple(factors), "head": head}

        params = jax.vmap(of_member)(1 + jnp.arange(n_members))
        return Variables(params=params, shared_params=tuple(layer["kernel"] for layer in layers))

    @full_precision()
    def apply(self, variables: Variables, x: Array, *, key: Array, train: bool) -> tuple[Array, Variables]:
        """Run all members on a batch, as `Network.apply` describes."""
        a = x[None]
        head = variables.params["head"]
        for kernel, factors in zip(variables.shared_params, variables.params["factors"], strict=True):
            z = (a * factors["before"][:, None]) @ kernel  # one product for all members
            a = ACTIVATIONS[self.activation](z * factors["after"][:, None] + factors["bias"][:, None])
        return a @ head["kernel"] + head["bias"][:, None], variables
