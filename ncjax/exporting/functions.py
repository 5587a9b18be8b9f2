"""What each of NumPy's functions adds to the graph, when it is given a tensor.

A tree splits at a threshold, so its inputs must agree with NumPy's to the last bit of a float32. Each function here
therefore takes NumPy's own steps, in NumPy's types.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import spox
import spox.opset.ai.onnx.v21 as op
from scipy import special

from ncjax.exporting.tensor import FUNCTIONS, Tensor, as_tensor, constant

BLOCK = 80  # of sorted values, with all of which a search compares at once
# Three numbers that add up to π, far beyond a float's precision. A whole multiple of the first two is exact.
PI_PARTS = (float(np.float32(np.pi)), np.pi - float(np.float32(np.pi)), float(np.sin(np.pi)))


def _in_one_type(values: Sequence[Any]) -> list[spox.Var]:
    """The values in the type that NumPy would give their sum."""
    types = (value if isinstance(value, bool | int | float) else value.dtype for value in values)
    dtype = np.result_type(*types)
    return [as_tensor(value, dtype).var for value in values]


def _elementwise(operator: Callable[..., spox.Var], *values: Any) -> Tensor:
    return Tensor(operator(*_in_one_type(values)))


def _where(condition: Any, if_true: Any, if_false: Any) -> Tensor:
    return Tensor(op.where(as_tensor(condition).var, *_in_one_type([if_true, if_false])))


def _concatenate(parts: Sequence[Any], axis: int = 0) -> Tensor:
    return Tensor(op.concat(_in_one_type(parts), axis=axis))


def _stack(parts: Sequence[Any], axis: int = 0) -> Tensor:
    return Tensor(op.concat([op.unsqueeze(part, constant([axis])) for part in _in_one_type(parts)], axis=axis))


def _sine(x: Tensor, half_turns: float = 0.0) -> Tensor:
    """sin(x + π × half_turns), with the right digits even where it is nearly 0.

    ONNX Runtime gives 0 for sin(π), where NumPy has 1.2e-16, and a member may have learnt to tell noon from midnight
    by that. So the nearest zero is taken from `x` first. Most of its releases also lack a cosine of doubles.
    """
    nearest = np.rint(x / np.pi + half_turns)
    zero = nearest - half_turns
    for part in PI_PARTS:
        x = x - zero * part
    return Tensor(op.sin(x.var)) * (1 - 2 * (nearest % 2))


def _round(x: Tensor, decimals: int = 0) -> Tensor:
    return np.rint(x * 10.0**decimals) / 10.0**decimals


def _take_along_axis(values: Any, positions: Tensor, axis: int) -> Tensor:
    return Tensor(op.gather_elements(as_tensor(values).var, positions.var, axis=axis))


def _argsort(x: Tensor, axis: int) -> Tensor:
    _, order = op.top_k(x.var, constant([x.shape[axis]]), axis=axis, largest=0)
    return Tensor(order)


def _searchsorted(ordered: np.ndarray, x: Tensor, side: str = "left") -> Tensor:
    """How many of the `ordered` values come before each of `x`. Of many, the right block is found first."""
    comes_before = np.less if side == "left" else np.less_equal
    if len(ordered) <= BLOCK:
        return comes_before(ordered, x[..., None]).sum(-1)
    blocks = np.append(ordered, np.full(-len(ordered) % BLOCK, np.nan)).reshape(-1, BLOCK)
    block = _searchsorted(blocks[1:, 0], x, side)
    return block * BLOCK + comes_before(as_tensor(blocks)[block], x[..., None]).sum(-1)


def position_among(x: Tensor, ordered: np.ndarray, otherwise: int) -> Any:
    """The position of each of `x` among the `ordered` values, or `otherwise` if it is none of them."""
    position = _searchsorted(ordered, x)
    return np.where(as_tensor(np.append(ordered, [np.nan]))[position] == x, position, otherwise)


def _isin(x: Tensor, values: Any) -> Tensor:
    return position_among(x, np.unique(values), otherwise=-1) >= 0


def _interp(x: Any, grid: np.ndarray, heights: np.ndarray) -> Tensor:
    x = np.clip(x, grid[0], grid[-1])
    piece = _searchsorted(grid[1:], x, "right")
    slopes = np.append(np.diff(heights) / np.diff(grid), [0])
    return as_tensor(slopes)[piece] * (x - as_tensor(grid)[piece]) + as_tensor(heights)[piece]


_OPERATORS: dict[Any, Callable[..., spox.Var]] = {
    np.add: op.add,
    np.subtract: op.sub,
    np.multiply: op.mul,
    np.divide: op.div,
    np.matmul: op.matmul,
    np.negative: op.neg,
    np.absolute: op.abs,
    np.sqrt: op.sqrt,
    np.exp: op.exp,
    np.log: op.log,
    np.tanh: op.tanh,
    special.expit: op.sigmoid,
    np.floor: op.floor,
    np.rint: op.round,
    np.maximum: lambda a, b: op.max([a, b]),
    np.minimum: lambda a, b: op.min([a, b]),
    np.equal: op.equal,
    np.less: op.less,
    np.less_equal: op.less_or_equal,
    np.greater: op.greater,
    np.greater_equal: op.greater_or_equal,
    np.isnan: op.isnan,
    np.isinf: op.isinf,
    np.bitwise_and: op.and_,  # these three are for booleans
    np.bitwise_or: op.or_,
    np.invert: op.not_,
}
FUNCTIONS.update({ufunc: functools.partial(_elementwise, operator) for ufunc, operator in _OPERATORS.items()})
FUNCTIONS.update(
    {
        np.square: lambda x: x * x,
        np.remainder: lambda x, period: x - np.floor(x / period) * period,
        np.sin: _sine,
        np.cos: functools.partial(_sine, half_turns=0.5),
        np.round: _round,
        np.clip: lambda x, low, high: np.minimum(np.maximum(x, low), high),
        np.where: _where,
        np.nan_to_num: lambda x: np.where(np.isnan(x), 0, x),
        np.ones_like: lambda x: Tensor(op.expand(constant(1, x.dtype), op.shape(x.var))),
        np.concatenate: _concatenate,
        np.hstack: functools.partial(_concatenate, axis=1),
        np.stack: _stack,
        np.max: Tensor.max,
        np.argmax: Tensor.argmax,
        np.cumsum: lambda x, axis: Tensor(op.cumsum(x.var, constant(axis))),
        np.argsort: _argsort,
        np.take_along_axis: _take_along_axis,
        np.searchsorted: _searchsorted,
        np.isin: _isin,
        np.interp: _interp,
    }
)
