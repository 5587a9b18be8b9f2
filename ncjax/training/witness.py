"""What a model's own code gives for made-up rows. A file holds no code, so this is how `load` knows it again."""

import contextlib
import functools
import math
from collections.abc import Generator
from typing import Any

import jax
import numpy as np

from ncjax.networks.protocol import Inputs
from ncjax.theory.predictions import prediction
from ncjax.training.ensemble import Ensemble, apply_ensemble, shaped
from ncjax.training.features import TreeShape

# Saved files hold the results for these rows, so nothing that makes them may change.
SIZES = (0.1, 1, 1, 10, 100, 0.1, 1, 10)  # of each row's values, as a constant may matter only for large or small ones
POSITIVE_ROWS = 3  # the last ones, for a network that takes logarithms
MORE_ROWS = 248  # at most, whose values range from 0.01 to 100,000, as raw columns may
MORE_VALUES = 2**14  # at most, in all of those
MOST_VALUES = 64  # that are kept of each result, for each row
# Of a row's largest value. Other processors round otherwise, and half precision rounds far more.
TOLERANCE = 5e-4
HALF_TOLERANCE = 5e-2
NUDGE = 1e-5  # of the rows. What that moves a result by shows how much rounding can, as in the sine of a large number

ARGUMENTS = {"outputs": "network", "prediction": "combiner, or your loss's inverse_link,"}  # that decide each result


def _made_up(shape: tuple[int, ...], is_whole: bool, n_more: int) -> np.ndarray:
    state = np.random.RandomState(0)  # whose stream NumPy keeps in every release
    if is_whole:
        return state.randint(4, size=(len(SIZES) + n_more, *shape)).astype(np.int32)
    rows = np.stack([size * state.standard_normal(shape) for size in SIZES]).astype(np.float32)
    rows[-POSITIVE_ROWS:] = np.abs(rows[-POSITIVE_ROWS:])
    return np.concatenate([rows, 10 ** state.uniform(-2, 5, (n_more, *shape))], dtype=np.float32)


@jax.jit
def _results(model: Ensemble, x: Inputs) -> dict[str, Any]:
    """The members' outputs and the ensemble's prediction, each as `(rows, values)`."""
    with jax.default_matmul_precision("highest"):
        f = shaped(model, apply_ensemble(model, x, jax.random.key(0), train=False)[0])
        found = {"outputs": f.swapaxes(0, 1), "prediction": prediction(f, None, model.loss, model.combiner)}
    by_row = {name: values.reshape(len(values), -1) for name, values in found.items()}
    return {name: values[:, :: 1 + values.shape[1] // MOST_VALUES] for name, values in by_row.items()}


def _rows(model: Ensemble) -> Inputs:
    shape = model.input_shape
    n_values = sum(map(math.prod, shape.shapes if isinstance(shape, TreeShape) else [shape]))
    made_up = functools.partial(_made_up, n_more=min(MORE_ROWS, MORE_VALUES // n_values))
    if isinstance(shape, TreeShape):
        return shape.structure.unflatten(map(made_up, shape.shapes, shape.integers))
    rows = made_up(shape, is_whole=False)
    try:
        jax.eval_shape(_results, model, rows)
    except (ValueError, TypeError):  # a network that embeds integers
        return made_up(shape, is_whole=True)
    return rows


@contextlib.contextmanager
def _plainly(model: Ensemble) -> Generator[tuple[Ensemble, Inputs]]:
    """The model and its made-up rows, under the same settings of JAX whoever saves it or loads it."""
    with jax.enable_x64(False), jax.debug_nans(False), jax.debug_infs(False):
        model = jax.device_get(model)
        yield model, _rows(model)


def witness(model: Ensemble) -> dict[str, np.ndarray] | None:
    """The model's results on the made-up rows; None if its code will not take them, which must not stop a save."""
    with contextlib.suppress(Exception), _plainly(model) as (model, rows):
        return jax.device_get(_results(model, rows))
    return None


def _largest(values: np.ndarray) -> np.ndarray:
    return np.abs(np.nan_to_num(values, posinf=0, neginf=0)).max(1, keepdims=True)


@np.errstate(all="ignore")
def require_same_code(model: Ensemble, saved: dict[str, np.ndarray]) -> None:
    """Refuse a model whose results on the made-up rows are not those that were `saved`."""
    with _plainly(model) as (model, rows):
        nudged_rows = jax.tree.map(lambda x: x * np.float32(1 + NUDGE) if x.dtype.kind == "f" else x, rows)
        found, nudged = jax.device_get((_results(model, rows), _results(model, nudged_rows)))
        tolerance = HALF_TOLERANCE if "f16[" in str(jax.make_jaxpr(_results)(model, rows)) else TOLERANCE
    for name, argument in ARGUMENTS.items():
        allowed = tolerance * _largest(saved[name]) + 10 * _largest(nudged[name] - found[name])
        is_same = found[name].shape == saved[name].shape and np.allclose(
            found[name], saved[name], rtol=0, atol=allowed, equal_nan=True
        )
        if not is_same:
            raise ValueError(
                f"your {argument} is not the one that this model was saved with: from the same weights, it gives "
                "other results on made-up rows. Pass the code as it was then"
            )
