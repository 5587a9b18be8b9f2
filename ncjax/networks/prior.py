"""Priors: a frozen, random network that is added to each member (Osband, Aslanides & Cassirer 2018).

Where there are rows a member learns to cancel its prior. Elsewhere it cannot, and the members differ by their priors.
"""

import copy
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ncjax.networks.independent import Independent
from ncjax.networks.masked import Masked
from ncjax.networks.mixed import Mixed
from ncjax.networks.mlp import ACTIVATIONS, MLP, OUTPUTS
from ncjax.networks.protocol import Inputs, Network, Variables, apply_network, init_network, output_range
from ncjax.networks.shared import Shared
from ncjax.runtime.keys import Key, derive_key, typed_key
from ncjax.theory.arrays import depends_on_argument, record

PRIOR = np.uint32(2**32 - 3)  # sets the priors' key apart from every member's
ACTIVATION_FOR_RANGE = {bounds: ACTIVATIONS[name] for name, bounds in OUTPUTS.items()}


@record
class Prior:
    """The members' priors: a second set of the network's arrays, which never changes."""

    scale: Array | np.ndarray  # (members,): β
    variables: Variables


def draw_prior(network: Network, key: Key, x: Inputs, n_members: int, n_outputs: int, scale: float) -> Prior:
    """The priors of the run with this key, which are drawn as its first weights are."""

    def draw(key: Key) -> Variables:
        return init_network(network, typed_key(derive_key(key, PRIOR)), x, n_members, n_outputs)

    def weights(key: Key) -> Any:
        variables = draw(key)
        return variables.params, variables.shared_params

    if not depends_on_argument(weights, key):
        raise ValueError(
            "a prior is a newly drawn copy of the member, and this member always starts from the same weights: "
            "let it draw some, or put new heads on it with Shared"
        )
    return Prior(scale=jnp.full(n_members, scale, float), variables=draw(key))


def unbounded(part: Any) -> Any:
    """A network or a member, without any sigmoid or tanh at its outputs."""
    if isinstance(part, MLP):
        linear = copy.copy(part)  # and not `replace`, as a subclass may have a constructor of its own
        object.__setattr__(linear, "output", "linear")
        return linear
    if type(part) is Masked:
        return Masked(unbounded(part.member))
    if type(part) is Independent:
        return Independent(unbounded(part.member))
    if type(part) is Mixed:
        return Mixed(tuple(map(unbounded, part.members)))
    if type(part) is Shared:
        return replace(part, head=unbounded(part.head))
    return part


def _bounded(network: Any, sums: Array) -> Array:
    """The network's outputs, from those that it gives when `unbounded`."""
    if type(network) is Mixed:
        return jnp.stack(list(map(_bounded, network.members, sums)))
    return ACTIVATION_FOR_RANGE[output_range(network)](sums)


def apply_with_prior(
    network: Network, variables: Variables, prior: Prior | None, x: Inputs, key: Array, train: bool
) -> tuple[Array, Variables]:
    """`apply_network`, with any prior added. That runs as in prediction, so it is one fixed function.

    It is added before an MLP's output activation. After a sigmoid it could not be cancelled, and would leave the range.
    """
    if prior is None:
        return apply_network(network, variables, x, key, train)
    sums, after = apply_network(unbounded(network), variables, x, key, train)
    of_prior, _ = apply_network(unbounded(network), prior.variables, x, jax.random.key(0), train=False)
    scale = jnp.expand_dims(prior.scale, range(1, sums.ndim)).astype(sums.dtype)
    return _bounded(network, sums + scale * of_prior), after
