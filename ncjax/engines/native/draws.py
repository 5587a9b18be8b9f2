"""JAX's random numbers in NumPy, bit for bit, so that a new MLP needs nothing compiled."""

import numpy as np

from ncjax.engines.native.packs import count_gates
from ncjax.networks.mlp import MLP, Layers, as_layers
from ncjax.networks.tabular import TabularMLP, init_ranges

ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))


def _threefry(keys: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Threefry-2x32 (Salmon et al. 2011) of each 32-bit count under each key `(..., 2)`; counts are a new last axis."""
    words = [keys[..., :1], keys[..., 1:]]
    words.append(words[0] ^ words[1] ^ np.uint32(0x1BD11BDA))
    right = words[1] + counts.astype(np.uint32)
    left = words[0] + np.zeros_like(right)
    wrapped = np.empty_like(right)  # all is done in place, as fresh memory would take most of the time
    for i in range(1, 6):
        for rotation in ROTATIONS[(i - 1) % 2]:
            left += right
            np.right_shift(right, 32 - rotation, out=wrapped)
            right <<= rotation
            right |= wrapped
            right ^= left
        left += words[i % 3]
        right += words[(i + 1) % 3] + np.uint32(i)
    return left, right


def fold_in(keys: np.ndarray, numbers: np.ndarray) -> np.ndarray:
    """`jax.random.fold_in` of each number into each key: `(..., numbers, 2)`."""
    return np.stack(_threefry(np.asarray(keys), numbers), -1)


def new_layers(member: MLP | TabularMLP, widths: tuple[int, ...], keys: np.ndarray) -> Layers:
    """`member.init` for each of the keys."""
    ranges = init_ranges(member, widths)
    left, right = _threefry(keys, np.arange(len(ranges)))
    from_1_to_2 = ((left ^ right) >> 9 | 0x3F800000).view(np.float32)
    gates = np.ones((*keys.shape[:-1], count_gates(member)), np.float32)
    return as_layers(np.concatenate([(2 * from_1_to_2 - 3) * ranges, gates], -1), widths)
