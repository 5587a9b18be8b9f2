"""A stand-in for a NumPy array, which adds to an ONNX graph whatever NumPy is asked to do with it.

So the code that encodes and bounds rows is written once, and an export is that code run on tensors. NumPy hands its
calls over by its own two protocols (NEP 13 and 18), and spox builds the nodes. `functions.py` says what each call adds.
"""

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
import spox
import spox.opset.ai.onnx.v21 as op
from numpy.lib.mixins import NDArrayOperatorsMixin

FUNCTIONS: dict[Any, Callable[..., Any]] = {}  # for each of NumPy's functions that a tensor takes
SHARED_BYTES = 2**16  # equal constants up to this size are stored once
END = np.iinfo(np.int64).max

# This lets a tensor pass for an array with a type checker. What NumPy makes of one is annotated `Any` for that reason.
if TYPE_CHECKING:
    _LikeAnArray = Any
else:
    _LikeAnArray = object


class Tensor(NDArrayOperatorsMixin, _LikeAnArray):
    """A value in the graph. It has an array's operators and a few of its methods, and cannot be written to."""

    def __init__(self, var: spox.Var) -> None:
        self.var = var

    @property
    def dtype(self) -> np.dtype:
        """The type of its elements."""
        return self.var.unwrap_tensor().dtype

    @property
    def shape(self) -> tuple[Any, ...]:
        """Its sizes. That of the rows is a name or None, as it is not known until the graph runs."""
        return tuple(self.var.unwrap_tensor().shape or ())

    @property
    def ndim(self) -> int:
        """How many axes it has."""
        return len(self.shape)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *arguments: Any, **settings: Any) -> Any:
        return self.__array_function__(ufunc if method == "__call__" else None, (), arguments, settings)

    def __array_function__(self, function: Any, types: Any, arguments: Any, settings: Any) -> Any:
        return FUNCTIONS[function](*arguments, **settings) if function in FUNCTIONS else NotImplemented

    def __bool__(self) -> bool:
        raise TypeError("a tensor has no value until the graph runs, so code that is exported cannot branch on one")

    def __array__(self, *_: Any, **__: Any) -> np.ndarray:
        raise TypeError("a tensor has no value until the graph runs, so it cannot become an array")

    def __getitem__(self, key: Any) -> "Tensor":
        """NumPy's indexing, with at most one array among the indices."""
        indices = list(key) if isinstance(key, tuple) else [key]
        n_skipped = self.ndim - sum(index is not None and index is not ... for index in indices)
        var = self.var
        axis = 0
        for index in indices:
            if index is ...:
                axis += n_skipped
            elif index is None:
                var = op.unsqueeze(var, constant([axis]))
                axis += 1
            elif isinstance(index, slice):
                if index != slice(None):
                    ends = (index.start or 0, END if index.stop is None else index.stop, axis, index.step or 1)
                    var = op.slice(var, *(constant([end]) for end in ends))
                axis += 1
            else:
                positions = as_tensor(index if isinstance(index, Tensor) else _positions(index))
                var = op.gather(var, positions.var, axis=axis)
                axis += positions.ndim
        return Tensor(var)

    def astype(self, dtype: Any) -> "Tensor":
        """The tensor in another type."""
        return self if self.dtype == dtype else Tensor(op.cast(self.var, to=np.dtype(dtype)))

    def reshape(self, *shape: int) -> "Tensor":
        """The tensor in another shape, in which -1 stands for the rows."""
        return Tensor(op.reshape(self.var, constant(shape)))

    def transpose(self, *axes: int) -> "Tensor":
        """The tensor with its axes in this order."""
        return Tensor(op.transpose(self.var, perm=axes))

    def sum(self, axis: int, keepdims: bool = False) -> "Tensor":
        """The sum over an axis. That of booleans is their count."""
        terms = self.astype(np.int64) if self.dtype == bool else self
        return Tensor(op.reduce_sum(terms.var, constant([axis]), keepdims=int(keepdims)))

    def mean(self, axis: int, keepdims: bool = False) -> "Tensor":
        """The mean over an axis."""
        return Tensor(op.reduce_mean(self.var, constant([axis]), keepdims=int(keepdims)))

    def max(self, axis: int, keepdims: bool = False) -> "Tensor":
        """The largest value on an axis."""
        return Tensor(op.reduce_max(self.var, constant([axis]), keepdims=int(keepdims)))

    def argmax(self, axis: int) -> "Tensor":
        """The position of the first of the largest values on an axis."""
        numbers = self.astype(np.int32) if self.dtype == bool else self
        return Tensor(op.arg_max(numbers.var, axis=axis, keepdims=0))


def _positions(index: Any) -> np.ndarray:
    index = np.asarray(index)
    return np.flatnonzero(index) if index.dtype == bool else index.astype(np.int64)


@functools.lru_cache(maxsize=256)
def _shared_constant(content: bytes, dtype: np.dtype, shape: tuple[int, ...]) -> spox.Var:
    return op.constant(value=np.frombuffer(content, dtype).reshape(shape))


def constant(value: Any, dtype: Any = None) -> spox.Var:
    """A number or an array, stored in the graph."""
    array = np.asarray(value, dtype)
    if array.nbytes > SHARED_BYTES or array.dtype.kind == "U":
        return op.constant(value=array)
    return _shared_constant(array.tobytes(), array.dtype, array.shape)


def as_tensor(value: Any, dtype: Any = None) -> Tensor:
    """A tensor, a number or an array as a tensor, of this type if one is given."""
    if isinstance(value, Tensor):
        return value if dtype is None else value.astype(dtype)
    return Tensor(constant(value, dtype))


def graph_input(dtype: Any, *row_shape: int) -> Tensor:
    """An input of the graph, with any number of rows of this shape."""
    return Tensor(spox.argument(spox.Tensor(dtype, ("rows", *row_shape))))
