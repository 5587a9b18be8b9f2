"""The built-in networks in the graph, as each runs in prediction. Every array has the members on its first axis."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
import spox.opset.ai.onnx.v21 as op
from scipy import special

from ncjax.exporting.forests import forest_outputs
from ncjax.exporting.tensor import Tensor, as_tensor
from ncjax.networks.batch_ensemble import BatchEnsemble
from ncjax.networks.forest import Forest
from ncjax.networks.independent import Independent
from ncjax.networks.masked import Masked, without_masked_units
from ncjax.networks.mixed import Mixed
from ncjax.networks.mlp import MLP, OUTPUTS, Layers
from ncjax.networks.prior import unbounded
from ncjax.networks.protocol import Variables, output_range
from ncjax.networks.shared import Shared
from ncjax.networks.tabular import Table, TabularMLP, table_of
from ncjax.training.ensemble import network_of, variables_of
from ncjax.training.model import Model

ACTIVATIONS: dict[str, Callable[[Any], Tensor]] = {
    "linear": lambda z: z,
    "sigmoid": special.expit,
    "tanh": np.tanh,
    "relu": lambda z: np.maximum(z, 0),
    "silu": lambda z: z / (1 + np.exp(-z)),  # ONNX Runtime fuses z × sigmoid(z) into a node that may lack doubles
    "gelu": lambda z: Tensor(op.gelu(z.astype(np.float32).var, approximate="tanh")).astype(z.dtype),
}
ACTIVATION_FOR_RANGE = {bounds: ACTIVATIONS[name] for name, bounds in OUTPUTS.items()}


def _dense(a: Tensor, layer: dict[str, Any]) -> Tensor:
    return a @ layer["kernel"] + layer["bias"][:, None]


def _layers(a: Tensor, layers: Layers, activation: str) -> Tensor:
    """Dense layers, of which the last has no activation."""
    for layer in layers[:-1]:
        a = ACTIVATIONS[activation](_dense(a, layer))
    return _dense(a, layers[-1])


def _mlp(member: MLP, params: Layers, state: Any, x: Tensor) -> Tensor:
    return ACTIVATIONS[member.output](_layers(x, params, member.activation))


def _ramps(table: Table, kernel: np.ndarray, x: Tensor) -> Tensor:
    ramps = Table(*(values[table.is_ramp] for values in table))
    passed = np.clip((x[..., ramps.column] - ramps.low) / (ramps.high - ramps.low), 0, 1)
    return (passed - ramps.centre) @ (ramps.height[:, None] * kernel[table.is_ramp])


def _categories(table: Table, kernel: np.ndarray, x: Tensor) -> Tensor:
    which, first, count = np.unique(table.column[~table.is_ramp], return_index=True, return_counts=True)
    codes = x[..., which]
    rows = np.vstack([kernel[~table.is_ramp], np.zeros_like(kernel[:1])])  # the last is for a code out of range
    is_known = (codes >= 0) & (codes < count)
    return as_tensor(rows)[np.where(is_known, codes.astype(np.int64) + first, -1)].sum(-2)


def _tabular(member: TabularMLP, params: Layers, state: Any, x: Tensor) -> Any:
    table = table_of(member)
    first, *later = params
    gated = np.asarray(first["kernel"] * first["gates"][:, table.column, None])
    n_members, n_rows, n_units = gated.shape

    def first_layer(kernel: np.ndarray, x: Tensor) -> Any:
        terms = [_ramps(table, kernel, x)] if table.is_ramp.any() else []
        terms += [] if table.is_ramp.all() else [_categories(table, kernel, x)]
        return sum(terms[1:], terms[0])

    if x.ndim == 2:  # the members have the same inputs, so one product serves them all
        side_by_side = gated.transpose(1, 0, 2).reshape(n_rows, -1)
        z = first_layer(side_by_side, x).reshape(-1, n_members, n_units).transpose(1, 0, 2)
    else:
        z = np.stack([first_layer(gated[i], x[i]) for i in range(n_members)])
    z = z + first["bias"][:, None]
    return _layers(ACTIVATIONS[member.activation](z), tuple(later), member.activation) if later else z


def _masked(member: Masked, params: Layers, state: Any, x: Tensor) -> Tensor:
    params = without_masked_units(params, state["units"])
    return _run(member.member, params, state["member"], x * state["features"][:, None])


def _alone(member: Any, params: Any, state: Any, x: Tensor) -> Tensor:
    """`(1, rows, outputs)` for a member whose arrays have no axis of members."""
    params, state = jax.tree.map(lambda array: array[None], (params, state))
    return _run(member, params, state, x)


def _independent(network: Independent, variables: Variables, x: Tensor) -> Tensor:
    return _run(network.member, variables.params, variables.member_state, x)


def _mixed(network: Mixed, variables: Variables, x: Tensor) -> Any:
    members = zip(network.members, variables.params, variables.member_state, strict=True)
    return np.concatenate([_alone(member, params, state, x) for member, params, state in members])


def _shared(network: Shared, variables: Variables, x: Tensor) -> Tensor:
    trunk = network.trunk
    if type(trunk) is MLP:  # its hidden layers alone
        for layer in variables.shared_params:
            x = ACTIVATIONS[trunk.activation](x @ layer["kernel"] + layer["bias"])
    else:
        x = _alone(trunk, variables.shared_params, variables.shared_state, x)[0]
    return _run(network.head, variables.params, variables.member_state, x)


def _batch_ensemble(network: BatchEnsemble, variables: Variables, x: Tensor) -> Tensor:
    for kernel, factors in zip(variables.shared_params, variables.params["factors"], strict=True):
        z = (x * factors["before"][:, None]) @ kernel
        x = ACTIVATIONS[network.activation](z * factors["after"][:, None] + factors["bias"][:, None])
    return _dense(x, variables.params["head"])


# A member takes its `params`, its state and `x`. A network takes its variables and `x`.
EXPORTED: dict[type, Callable[..., Tensor]] = {
    MLP: _mlp,
    TabularMLP: _tabular,
    Masked: _masked,
    Independent: _independent,
    Mixed: _mixed,
    Shared: _shared,
    BatchEnsemble: _batch_ensemble,
}


def _run(part: Any, *arguments: Any) -> Tensor:
    if type(part) not in EXPORTED:
        raise ValueError(
            f"export cannot carry your own network ({type(part).__name__}), as that is code. It takes MLP, TabularMLP, "
            "Shared, BatchEnsemble and forests"
        )
    return EXPORTED[type(part)](part, *arguments)


def _bounded(network: Any, sums: Tensor) -> Any:
    """The network's outputs, from those that it gives when `unbounded`."""
    if type(network) is Mixed:
        return np.stack([_bounded(member, sums[i]) for i, member in enumerate(network.members)])
    return ACTIVATION_FOR_RANGE[output_range(network)](sums)


def _network_outputs(model: Model, x: Tensor) -> Tensor:
    network = network_of(model)
    variables, prior = jax.device_get((variables_of(model), model.prior))
    if prior is None:
        return _run(network, variables, x)
    of_prior = _run(unbounded(network), prior.variables, x)
    return _bounded(network, _run(unbounded(network), variables, x) + of_prior * prior.scale[:, None, None])


def members_in_graph(models: Sequence[Model], inputs: Sequence[Tensor]) -> list[Tensor]:
    """Each model's `(members, rows, outputs)` for its own inputs. The models are of one kind, as a setting's are."""
    if type(models[0].network) is Forest:
        return forest_outputs(models, inputs)
    return [_network_outputs(model, x) for model, x in zip(models, inputs, strict=True)]
