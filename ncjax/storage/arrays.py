"""Pytrees and nested data as named arrays and JSON."""

from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

Arrays = dict[str, np.ndarray]


def by_path(tree: Any) -> dict[str, Any]:
    """A pytree's leaves, in order, under names such as `params.0.kernel`."""
    return {
        jax.tree_util.keystr(path, simple=True, separator="."): leaf for path, leaf in jax.tree.leaves_with_path(tree)
    }


def fill(like: Any, arrays: Mapping[str, np.ndarray], mismatch: str) -> Any:
    """The pytree `like`, with its leaves from `arrays`. One that is missing, extra or misshapen is an error."""
    wanted = by_path(like)
    for path in sorted(wanted.keys() | arrays.keys()):
        found, needed = (np.shape(tree[path]) if path in tree else "nothing" for tree in (arrays, wanted))
        if found != needed:
            raise ValueError(f"{mismatch}: at {path} it has {found} where {needed} is needed")
    return jax.tree.unflatten(jax.tree.structure(like), [arrays[path] for path in wanted])


def require_shapes(**parts: tuple[Any, tuple[int, ...]]) -> None:
    """Raise `LookupError` unless each stored part, given with the shape that it needs, has that shape."""
    for name, (part, shape) in parts.items():
        if np.shape(part) != shape:
            raise LookupError(f"the shape of its {name} is {np.shape(part)} where {shape} is needed")


def as_json_and_arrays(data: Any) -> tuple[Any, Arrays]:
    """Plain data as JSON, and its numeric arrays under the paths by which the JSON refers to them."""
    arrays: Arrays = {}

    def as_json(value: Any, path: str) -> Any:
        if isinstance(value, dict):
            return {"dict": {name: as_json(item, f"{path}/{name}") for name, item in value.items()}}
        if isinstance(value, list | tuple):
            return [as_json(item, f"{path}/{i}") for i, item in enumerate(value)]
        if isinstance(value, np.ndarray) and value.dtype.kind in "OUSMm":
            cells = value if value.dtype.kind == "O" else value.astype(str)
            return {"text": cells.tolist(), "dtype": str(value.dtype)}
        if isinstance(value, np.ndarray | jax.Array):
            arrays[path] = np.asarray(value)
            return {"array": path}
        return value.item() if isinstance(value, np.generic) else value

    return as_json(data, ""), arrays


def from_json_and_arrays(value: Any, arrays: Arrays) -> Any:
    """What `as_json_and_arrays` was given, with tuples for its lists."""
    if isinstance(value, list):
        return tuple(from_json_and_arrays(item, arrays) for item in value)
    if not isinstance(value, dict):
        return value
    if "dict" in value:
        return {name: from_json_and_arrays(item, arrays) for name, item in value["dict"].items()}
    if "array" in value:
        return arrays[value["array"]]
    return np.array(value["text"], value["dtype"])
