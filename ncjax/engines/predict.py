"""A trained ensemble's outputs and predictions."""

import math
import operator
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax import Array

from ncjax.engines.native.engine import prediction_call
from ncjax.networks.protocol import Inputs, count_members, output_range
from ncjax.runtime.machine import full_precision, in_float64, release_pages
from ncjax.theory.arrays import is_traced
from ncjax.theory.combiners import Combiner
from ncjax.theory.predictions import can_vote, prediction
from ncjax.training.checks import check_column_order, check_features, column_names
from ncjax.training.ensemble import Ensemble, apply_ensemble, network_of, require_one, shaped
from ncjax.training.features import TreeShape, arrays_of, is_tree, map_arrays, row_shape, rows_to_score, shapes_of
from ncjax.training.model import Model, usable_model

CHUNK_OUTPUTS = 2**17  # rows × members in one call
STEADY_ROWS = 256  # the least that a steady predictor compiles for

Predictor = Callable[[Inputs], Any]  # from checked rows to the members' outputs, `(members, rows, outputs)`


@full_precision()
def gate_weights(gate: dict[str, Array], x: Array) -> Array:
    """A mixture of experts' weight for each member at each row, `(M, rows)`."""
    return jax.nn.softmax(gate["kernel"] @ x.T + gate["bias"][:, None], axis=0)


def combination_weights(model: Ensemble, x: Any) -> Array | None:
    """Give the weights with which `predict` combines the members on these rows, as the decompositions take them.

    Args:
        model: a `Model` or a `State`.
        x: features, rows first.

    Returns:
        None for equal weights, `(M,)` for fixed ones, and `(M, rows)` for a mixture of experts.
    """
    require_one(model)
    if not isinstance(model, Model):
        return None
    check_column_order(model.columns, column_names(x))
    return model.weights if model.gate is None else gate_weights(model.gate, check_features(network_of(model), x))


@jax.jit
def _compiled_outputs(model: Model, x: Inputs) -> Array:
    return apply_ensemble(model, x, jax.random.key(0), train=False)[0]


def predictor(model: Model, *, steady: bool = False) -> Predictor:
    """The function that runs a trained model's members, on the native kernel where it can and otherwise on JAX.

    Making it packs the weights, so keep it for many small calls. With `steady`, a row's outputs do not depend on
    the rows around it. That always holds on the kernel; JAX then works in float64, on one of a few numbers of rows.
    """
    call = prediction_call(model)

    def outputs(x: Any) -> Any:
        if call and not is_traced(x) and x.dtype == np.float32:
            return call.outputs(x)
        if not steady:
            return _compiled_outputs(model, x)
        size = max(STEADY_ROWS, 4 ** math.ceil(math.log2(len(x)) / 2))
        with in_float64():
            f = _compiled_outputs(jax.device_get(model), np.pad(x.astype(float), [(0, size - len(x)), (0, 0)]))
        return np.asarray(f)[:, : len(x)]

    return outputs


_prediction = jax.jit(prediction, static_argnums=(2, 3))


def _in_chunks(model: Model, x: Any, reduce: Callable[[Any, Inputs], Any], axis: int) -> Array:
    """`reduce` of the members' outputs and the checked rows, a chunk of `x` at a time, joined on `axis`."""
    check_column_order(model.columns, column_names(x))
    shape = model.input_shape
    outputs = predictor(model)
    is_sparse = hasattr(x, "tocsr")
    if is_sparse:
        x = x.tocsr()  # whose rows can be sliced, so that only a chunk is ever dense
    as_tree = is_tree(x) or (isinstance(shape, TreeShape) and type(x) is tuple)
    arrays = arrays_of(x) if as_tree else [x]

    def run(x: Any, row_numbers: Any = None) -> Array:
        x = check_features(network_of(model), x.toarray() if is_sparse else x, row_numbers, as_tree=as_tree)
        if row_shape(x) != shape:
            raise ValueError(f"the model was trained on rows of shape {shape}; x has shape {shapes_of(x)}")
        return reduce(shaped(model, outputs(x)), x)

    values = sum(map(math.prod, shape.shapes if isinstance(shape, TreeShape) else [shape]))
    size = rows_to_score(values, max(256, CHUNK_OUTPUTS // count_members(model)))
    lengths = {np.shape(array)[0] if np.ndim(array) else 0 for array in arrays} if not is_traced(model, x) else set()
    n_rows = max(lengths, default=0)
    if len(lengths) != 1 or n_rows <= size:  # it is traced, or `run` will refuse it, or it is one chunk
        return jax.device_put(run(x))
    parts = []
    for start in range(0, n_rows, size):
        some = operator.itemgetter(slice(start, start + size))
        parts.append(np.asarray(run(map_arrays(some, x) if as_tree else some(x), range(start, n_rows))))
        for array in arrays:
            release_pages(array)
    return jax.device_put(np.concatenate(parts, axis))


def member_outputs(model: Ensemble, x: Any) -> Array:
    """Run every member on these rows. The result is the `f` that the decompositions take.

    Args:
        model: a `Model` or a `State`.
        x: features, rows first. Many rows, in a sparse or memory-mapped `x` too, are done in chunks.

    Returns:
        The members' raw outputs, such as values, logits or log-rates, `(M, rows, ...)`.
    """
    return _in_chunks(usable_model(model), x, lambda f, rows: f, axis=1)


def predict(model: Ensemble, x: Any, *, combiner: str | Combiner | None = None) -> Array:
    """Predict with the ensemble: combine the members' outputs, and apply the loss's inverse link.

    Args:
        model: a `Model` or a `State`.
        x: features, rows first. Many rows, in a sparse or memory-mapped `x` too, are done in chunks.
        combiner: by default the one that the model was trained with. "vote" gives each class's share of the
            members' votes.

    Returns:
        `(rows, ...)`: values, rates, probabilities (of class 1 alone, where there is one logit), or for Gaussian
        loss a mean and a variance on the last axis.
    """
    model = usable_model(model)
    combiner = model.combiner if combiner is None else combiner
    if combiner == "vote" and not can_vote(model.loss) and output_range(network_of(model)) != (0, 1):
        raise ValueError("a vote needs members that choose classes, and these give values: use combiner='median'")
    return _in_chunks(
        model, x, lambda f, rows: _prediction(f, combination_weights(model, rows), model.loss, combiner), axis=0
    )
