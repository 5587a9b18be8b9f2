"""Talk between the processes of a `jax.distributed` job. With one process none of it communicates."""

import pickle
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils


def from_every_process(value: Any) -> list[Any]:
    """Each process's `value`, in process order. Every process must call it."""
    if jax.process_count() == 1:
        return [value]
    message = np.frombuffer(pickle.dumps(value), np.uint8)
    sizes = multihost_utils.process_allgather(np.int32(len(message)))
    messages = multihost_utils.process_allgather(np.pad(message, (0, sizes.max() - len(message))))
    return [pickle.loads(message[:size].tobytes()) for message, size in zip(messages, sizes, strict=True)]


def to_host(tree: Any) -> Any:
    """NumPy copies of arrays, also of those that span processes, in which case every process must call it."""

    def fetch(leaf: Any) -> np.ndarray:
        if isinstance(leaf, jax.Array) and not (leaf.is_fully_addressable or leaf.is_fully_replicated):
            return multihost_utils.process_allgather(leaf, tiled=True)
        return np.asarray(leaf)

    return jax.tree.map(fetch, tree)
