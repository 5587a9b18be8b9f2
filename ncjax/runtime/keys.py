"""Random keys, held as two plain words so that NumPy and checkpoints can store them."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

Key = Array | np.ndarray  # two uint32 words


def is_typed_key(value: Any) -> bool:
    """Whether this is one of the keys that `jax.random.key` makes."""
    return hasattr(value, "dtype") and jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key)


def root_key(key: Any) -> Array:
    """Any kind of JAX key as two words."""
    words = jax.random.key_data(key) if is_typed_key(key) else key
    if getattr(words, "dtype", None) != np.uint32 or np.shape(words) not in ((1,), (2,), (4,)):
        raise TypeError(f"key must be one JAX key, such as jax.random.key(0); got {key!r}")
    return jnp.asarray(words)[-2:] if len(words) > 1 else jnp.tile(words, 2)


def typed_key(words: Key) -> Array:
    """Two words as a key that `jax.random` takes."""
    return jax.random.wrap_key_data(jnp.asarray(words), impl="threefry2x32")


def derive_key(words: Key, *path: Any) -> Array:
    """The words of the key that folding in each number of `path` gives."""
    key = typed_key(words)
    for part in path:
        key = jax.random.fold_in(key, part)
    return jax.random.key_data(key)


def mix(value: Any) -> Any:
    """MurmurHash3's 32-bit finaliser, in which each bit of the value affects every bit of the result."""
    value = (value ^ (value >> 16)) * np.uint32(0x85EBCA6B)
    value = (value ^ (value >> 13)) * np.uint32(0xC2B2AE35)
    return value ^ (value >> 16)


def random_bits(words: Key, *path: Any) -> Any:
    """32 random bits for each combination of the integer arrays in `path`, which have one rank and broadcast.

    They depend on nothing else, so any part of a draw can be made alone. NumPy, JAX and the kernel all make the same.
    """
    drawn = mix(mix(words[:1]) ^ words[1:]).reshape((1,) * np.ndim(path[0]))
    for part in path:
        drawn = mix(drawn + part.astype(np.uint32))
    return drawn


def bits_below(chance: float) -> np.uint32:
    """The number that 32 random bits fall below with this chance, to within 2⁻³²."""
    return np.uint32(min(int(chance * 2**32), 2**32 - 1))


def host_seed(words: Key, *path: int) -> np.random.Generator:
    """A NumPy generator that the key and the `path` fix."""
    return np.random.default_rng([*np.asarray(words).tolist(), *path])
