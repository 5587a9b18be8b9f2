"""The multilayer perceptron."""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from numbers import Integral, Real
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from ncjax.networks.protocol import ON_KERNEL, Member, as_given
from ncjax.runtime.machine import full_precision
from ncjax.theory.targets import UNBOUNDED

Layers = tuple[dict[str, Array], ...]

ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "linear": lambda z: z,
    "sigmoid": jax.nn.sigmoid,
    "tanh": jnp.tanh,
    "relu": jax.nn.relu,
    "silu": jax.nn.silu,
    "gelu": jax.nn.gelu,
}
OUTPUTS = {"linear": UNBOUNDED, "sigmoid": (0, 1), "tanh": (-1, 1)}  # and their ranges


def check_table(what: str, x: Any) -> None:
    """Refuse features that are not one array of rows and columns."""
    if getattr(x, "ndim", None) != 2:
        found = f"{x.ndim} axes" if hasattr(x, "ndim") else f"a {type(x).__name__}"
        raise ValueError(f"{what} needs x as one array with shape (rows, features); got {found}")


@dataclass(frozen=True)
class MLP:
    """A fully connected network, to give as `Recipe(member=...)`.

    Its parameters are a `{"kernel", "bias"}` for each layer. The data set its numbers of inputs and outputs.

    Attributes:
        hidden: the width of each hidden layer; `()` gives a linear model.
        activation: "sigmoid", "tanh", "relu", "silu", "gelu" or "linear".
        output: the activation of the last layer: "linear", "sigmoid" or "tanh".
        init_range: weights and biases start uniform in ± this. None means ±1/√(the layer's inputs).

    Examples:
        The 2003 paper's member has five sigmoid units and a sigmoid output.

        >>> member = MLP((5,), "sigmoid", output="sigmoid", init_range=0.5)
    """

    hidden: tuple[int, ...] = field(default=(16,), metadata=ON_KERNEL)
    activation: str = field(default="relu", metadata=ON_KERNEL)
    output: str = field(default="linear", metadata=ON_KERNEL)
    init_range: float | None = field(default=None, metadata=ON_KERNEL)

    _output_range = property(lambda self: OUTPUTS[self.output])
    _takes_integers = False  # it embeds none, so they reach it as floats

    def __post_init__(self) -> None:
        hidden: Any = self.hidden
        if not isinstance(hidden, tuple | list) or not all(isinstance(n, Integral) and n > 0 for n in hidden):
            raise ValueError(f"hidden must be a tuple of positive widths, such as (16, 16); got {hidden!r}")
        object.__setattr__(self, "hidden", tuple(int(n) for n in hidden))
        if self.activation not in ACTIVATIONS:
            raise ValueError(f"activation must be one of {list(ACTIVATIONS)}; got {self.activation!r}")
        if self.output not in OUTPUTS:
            raise ValueError(f"output must be one of {list(OUTPUTS)}; got {self.output!r}")
        if self.init_range is not None and not (isinstance(self.init_range, Real) and 0 < self.init_range < math.inf):
            raise ValueError(f"init_range must be a positive number or None; got {self.init_range!r}")

    def init(self, key: Array, x: Array, n_outputs: int) -> tuple[Layers, tuple[()]]:
        """Draw one member's weights, as `Member.init` describes."""
        check_table("an MLP", x)
        widths = (x.shape[1], *self.hidden, n_outputs)
        # One draw for the whole network: each draw adds much to the compile time.
        noise = as_layers(jax.random.uniform(key, (count_weights(widths),), x.dtype, -1, 1), widths)
        ranges = [self.init_range or n_in**-0.5 for n_in in widths[:-1]]
        layers = [
            {"kernel": layer["kernel"] * limit, "bias": layer["bias"] * limit}
            for layer, limit in zip(noise, ranges, strict=True)
        ]
        return tuple(layers), ()

    @full_precision()
    def apply(self, params: Layers, state: Any, x: Array, *, key: Array, train: bool) -> tuple[Array, Any]:
        """Run one member on a batch, as `Member.apply` describes."""
        a = x.T  # with the rows last, narrow layers still fill the vector units
        for layer, activation in zip(params, layer_activations(self), strict=True):
            a = activation(jnp.einsum("io,ir->or", layer["kernel"], a) + layer["bias"][:, None])
        return a.T, state


def count_weights(widths: tuple[int, ...]) -> int:
    """How many weights and biases join layers of these widths, the inputs first."""
    return sum((n_in + 1) * n_out for n_in, n_out in itertools.pairwise(widths))


def as_layers(weights: Any, widths: tuple[int, ...]) -> Layers:
    """Layers, from weights in a row on the last axis: each layer's kernel and its bias, and then any gates."""
    layers = []
    for n_in, n_out in itertools.pairwise(widths):
        size = (n_in + 1) * n_out
        matrix = weights[..., :size].reshape(*weights.shape[:-1], n_in + 1, n_out)
        weights = weights[..., size:]
        layers.append({"kernel": matrix[..., :-1, :], "bias": matrix[..., -1, :]})
    if weights.shape[-1]:
        layers[0]["gates"] = weights
    return tuple(layers)


def layer_activations(mlp: MLP) -> list[Callable[[Array], Array]]:
    """The activation of each layer, the output's included."""
    return [ACTIVATIONS[mlp.activation]] * len(mlp.hidden) + [ACTIVATIONS[mlp.output]]


@dataclass(frozen=True)
class _HiddenLayers:
    """An MLP without its output layer."""

    mlp: MLP

    def init(self, key: Array, x: Array, n_outputs: int) -> tuple[Layers, tuple[()]]:
        return replace(self.mlp, hidden=self.mlp.hidden[:-1]).init(key, x, self.mlp.hidden[-1])

    @full_precision()
    def apply(self, params: Layers, state: Any, x: Array, *, key: Array, train: bool) -> tuple[Array, Any]:
        for layer in params:
            x = ACTIVATIONS[self.mlp.activation](x @ layer["kernel"] + layer["bias"][None])
        return x, state


def as_trunk(member: Member) -> Member:
    """The member as a trunk. An MLP loses its output layer, and any other member sets its own width."""
    if isinstance(member, MLP) and not member.hidden:
        raise ValueError("an MLP's hidden layers are the trunk, so it needs at least one")
    return _HiddenLayers(member) if isinstance(member, MLP) else as_given(member)
