"""Pytrees and nested data as named arrays and JSON."""

from collections.abc import Mapping
from typing import Any

import jax
import numpy as np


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


def flatten(value: Any, path: str, arrays: dict[str, np.ndarray]) -> Any:
    """`value` as JSON, with its numeric arrays moved to `arrays`."""
    if isinstance(value, dict):
        return {"dict": {name: flatten(item, f"{path}/{name}", arrays) for name, item in value.items()}}
    if isinstance(value, list | tuple):
        return [flatten(item, f"{path}/{i}", arrays) for i, item in enumerate(value)]
    if isinstance(value, np.ndarray) and value.dtype.kind in "OUSMm":
        kind = value.dtype.kind
        return {"text": (value if kind == "O" else value.astype(str)).tolist(), "dtype": str(value.dtype)}
    if isinstance(value, np.ndarray | jax.Array):
        arrays[path] = np.asarray(value)
        return {"array": path}
    return value.item() if isinstance(value, np.generic) else value


def restore(value: Any, arrays: dict[str, np.ndarray]) -> Any:
    """What `flatten` was given, with tuples for its lists."""
    if isinstance(value, list):
        return tuple(restore(item, arrays) for item in value)
    if not isinstance(value, dict):
        return value
    if "dict" in value:
        return {name: restore(item, arrays) for name, item in value["dict"].items()}
    return arrays[value["array"]] if "array" in value else np.array(value["text"], value["dtype"])
