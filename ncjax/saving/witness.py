"""What a model's own code gives for made-up rows. A file holds no code, so this is how `load` knows it again."""

from typing import Any

import jax
import numpy as np

from ncjax.data.inputs import TreeShape
from ncjax.engines.predict import usable_model
from ncjax.networks.protocol import Inputs, apply_network
from ncjax.theory.predictions import prediction
from ncjax.training.model import Model, network_of, shaped, variables_of

# Saved files hold the results for these rows, so nothing that makes them may change.
SIZES = (0.1, 1, 1, 10, 100, 0.1, 1, 10)  # of each row's values, as a constant may matter only for large or small ones
POSITIVE_ROWS = 3  # the last ones, for a network that takes logarithms
MOST_VALUES = 64  # that are kept of each result, for each row
# Of a row's largest value. Other processors round otherwise, and half precision rounds far more.
TOLERANCE, HALF_TOLERANCE = 5e-4, 5e-2

ARGUMENTS = {"outputs": "network", "prediction": "combiner, or your loss's inverse_link,"}  # that decide each result


def _made_up(shape: tuple[int, ...], is_whole: bool) -> np.ndarray:
    state = np.random.RandomState(0)  # whose stream NumPy keeps in every release
    if is_whole:
        return state.randint(4, size=(len(SIZES), *shape)).astype(np.int32)
    rows = np.stack([size * state.standard_normal(shape) for size in SIZES]).astype(np.float32)
    rows[-POSITIVE_ROWS:] = np.abs(rows[-POSITIVE_ROWS:])
    return rows


@jax.jit
def _results(model: Model, x: Inputs) -> dict[str, Any]:
    """The members' outputs and the ensemble's prediction, each as `(rows, values)`."""
    with jax.default_matmul_precision("highest"):
        f = shaped(model, apply_network(network_of(model), variables_of(model), x, jax.random.key(0), False)[0])
        found = {"outputs": f.swapaxes(0, 1), "prediction": prediction(f, None, model.loss, model.combiner)}
    by_row = {name: values.reshape(len(SIZES), -1) for name, values in found.items()}
    return {name: values[:, :: 1 + values.shape[1] // MOST_VALUES] for name, values in by_row.items()}


def _rows(model: Model) -> Inputs:
    shape = model.input_shape
    if isinstance(shape, TreeShape):
        return shape.structure.unflatten(map(_made_up, shape.shapes, shape.integers))
    rows = _made_up(shape, is_whole=False)
    try:
        jax.eval_shape(_results, model, rows)
    except (ValueError, TypeError):  # a network that embeds integers
        return _made_up(shape, is_whole=True)
    return rows


def witness(model: Model) -> dict[str, np.ndarray]:
    """The model's results on the made-up rows."""
    model = usable_model(model)
    with jax.debug_nans(False), jax.debug_infs(False):
        return jax.device_get(_results(model, _rows(model)))


def _agree(found: np.ndarray, saved: np.ndarray, tolerance: float) -> bool:
    sizes = np.abs(np.nan_to_num(saved, posinf=0, neginf=0)).max(1, keepdims=True)
    return found.shape == saved.shape and np.allclose(found, saved, rtol=0, atol=tolerance * sizes, equal_nan=True)


def require_same_code(model: Model, saved: dict[str, np.ndarray]) -> None:
    """Refuse a model whose results on the made-up rows are not those that were `saved`."""
    model = usable_model(model)
    found = witness(model)
    program = str(jax.make_jaxpr(_results)(model, _rows(model)))
    tolerance = HALF_TOLERANCE if "f16[" in program else TOLERANCE
    for name, argument in ARGUMENTS.items():
        if not _agree(found[name], saved[name], tolerance):
            raise ValueError(
                f"your {argument} is not the one that this model was saved with: from the same weights, it gives "
                "other results on made-up rows. Pass the code as it was then"
            )
