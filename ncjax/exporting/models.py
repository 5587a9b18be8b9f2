"""A `Model` as a graph: its members, combined as `predict` combines them."""

from typing import Any

import jax
import numpy as np

from ncjax.exporting.graph import Graph, refusing
from ncjax.exporting.networks import members_in_graph
from ncjax.exporting.tensor import Tensor, graph_input
from ncjax.networks.forest import Forest
from ncjax.networks.protocol import count_members
from ncjax.theory.combiners import MEAN, MEDIAN, TIE
from ncjax.theory.losses import CROSS_ENTROPY, GAUSSIAN, loss_name, resolve_combiner
from ncjax.training.model import Model


def _weights(model: Model, x: Tensor, n_axes: int) -> Any:
    """Each member's weight, with so many axes that it broadcasts against the members' outputs."""
    n_members = count_members(model)
    if model.gate is None:
        weights = np.full(n_members, 1 / n_members) if model.weights is None else np.asarray(model.weights, float)
        return weights.reshape(n_members, *[1] * (n_axes - 1))
    gate = jax.device_get(model.gate)
    shares = CROSS_ENTROPY.inverse_link(x @ gate["kernel"].T + gate["bias"])
    return shares.transpose(1, 0).reshape(n_members, -1, *[1] * (n_axes - 2))


def _median(f: Any, weights: Any) -> Tensor:
    """The mean of the two members at which the sorted weights reach a half, and pass it."""
    order = np.argsort(f, axis=0)
    sorted_weights: Any = np.take_along_axis(weights * np.ones_like(f), order, 0)
    past_half = np.cumsum(sorted_weights, axis=0) - 0.5
    middle = np.stack([(past_half > -TIE).argmax(0), (past_half > TIE).argmax(0)])
    return np.take_along_axis(f, np.take_along_axis(order, middle, 0), 0).mean(0)


def _gaussian(members: Tensor, weights: Any, by_precision: bool) -> Any:
    """One mean and variance from the members': the loss's centroid, or else those of their mixture."""
    means = members[..., :1]
    variances = members[..., 1:]
    if by_precision:
        variance = 1 / (weights / variances).sum(0)
        mean = (weights * means / variances).sum(0) * variance
    else:
        mean = (weights * means).sum(0)
        variance = (weights * (variances + np.square(means - mean))).sum(0)
    return np.concatenate([mean, variance], axis=-1)


def _prediction(model: Model, f: Tensor, weights: Any) -> Tensor:
    inverse_link: Any = model.loss.inverse_link
    combiner = resolve_combiner(model.combiner, model.loss)
    if combiner == MEAN:
        return inverse_link((weights * f).sum(0))
    if combiner == MEDIAN:
        return inverse_link(_median(f, weights))
    if model.loss == GAUSSIAN:
        return _gaussian(inverse_link(f), weights, by_precision=model.combiner == "centroid")
    return (weights * inverse_link(f)).sum(0)


def _check_model(model: Model) -> None:
    if loss_name(model.loss) is None:
        raise ValueError("export cannot carry your own Loss, as that is code")
    if not isinstance(model.combiner, str):
        raise ValueError("export cannot carry your own Combiner, as that is code")
    if model.combiner == "vote":
        raise ValueError("export cannot carry the combiner 'vote': use 'probabilities' or 'median'")
    if not isinstance(model.input_shape, tuple) or len(model.input_shape) != 1:
        raise ValueError("export cannot carry your own network, nor its rows that are not one list of numbers")


def model_graph(model: Model) -> Graph:
    """The graph from `x` to the `prediction` of a model that `usable_model` has checked."""
    _check_model(model)
    given = graph_input(np.float64, *model.input_shape)
    if type(model.network) is Forest:
        x = refusing(given, np.isinf(given.astype(np.float32)), "x must not be infinite")
    else:
        x = refusing(given, ~(np.abs(given) <= np.finfo(np.float32).max), "x must hold finite numbers")
    dtype = np.result_type(np.float32, *(weights.dtype for weights in jax.tree.leaves(model.params)))
    (f,) = members_in_graph([model], [x.astype(dtype)])
    f = f.astype(np.float64).reshape(count_members(model), -1, *model.output_shape)
    notes = {} if model.columns is None else {"columns": model.columns}
    return Graph({"x": given}, {"prediction": _prediction(model, f, _weights(model, x, f.ndim))}, notes)
