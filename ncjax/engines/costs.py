"""What a step costs on each engine: counts of the work in it, and the nanoseconds that each takes on an AVX2 core.

`python -m benchmarks costs` fits the nanoseconds. Timing the engines at run time would cost a compilation.
"""

from dataclasses import dataclass

import jax

from ncjax.engines.protocol import Work
from ncjax.runtime.sizes import ceil_div, count_bytes

SHORT_BATCH = 8  # rows whose chains of additions stay in registers
CACHED_WEIGHTS = 100_000  # in a block
CACHED_VECTORS = 3000  # of a member's weights, on the native engine
NATIVE_DISCOUNT = 0.8  # the counts are good to about a fifth, and a close call goes to the engine that compiles nothing
TEAM_DISCOUNT = 0.6  # for one run whose steps threads can share, taking two cores on any machine

NATIVE = {  # for a vector of members, whatever its width
    "step": 20,
    "weight and row": 0.61,
    "weight and row out of cache": 0.24,
    "unit and row": 7.0,
    "weight with batches": -0.17,  # a batch's rows share each load of a weight
    "weight with moments": 4.4,
}
LANES = {
    "weight": -0.03,
    "weight with moments": 0.74,
    "weight and row": 0.18,
    "weight and row of a long batch": 0.056,
    "weight and row out of cache": 0.32,
    "later weight and row": 0.45,
}
VMAP = {
    "block": 480,
    "block with batches": 6700,
    "layer": 25,
    "weight": 0.28,
    "weight with moments": 0.92,
    "weight with batches": 0.49,
    "later weight with one row": 0.077,
    "weight and row": 0.042,
    "unit and row": 1.7,
}


@dataclass(frozen=True)
class Size:
    """Of one run, taking each matrix among its members' weights for a dense layer."""

    layers: int
    units: int
    weights: int
    later_weights: int  # all but the first layer's matrix, which passes no gradient back
    has_moments: bool

    @classmethod
    def of(cls, work: Work) -> "Size":
        params = jax.tree.leaves(work.state.params)
        kernels, weights = [leaf for leaf in params if leaf.ndim == 3], sum(leaf.size for leaf in params)
        return cls(
            layers=sum(kernel.shape[0] for kernel in kernels),
            units=sum(kernel.shape[0] * kernel.shape[2] for kernel in kernels),
            weights=weights,
            later_weights=weights - sum(kernel.size for kernel in kernels[:1]),
            has_moments=count_bytes(work.state.optimizer_state) >= count_bytes(params),
        )


def lanes_counts(work: Work, width: int) -> dict[str, float]:
    size, rows = Size.of(work), work.batch_rows
    a_run = {
        "weight": size.weights,
        "weight with moments": size.weights * size.has_moments,
        "weight and row": size.weights * rows,
        "weight and row of a long batch": size.weights * rows * (rows > SHORT_BATCH),
        "weight and row out of cache": size.weights * rows * (size.weights * width > CACHED_WEIGHTS),
        "later weight and row": size.later_weights * rows,
    }
    return {name: ceil_div(work.n_runs, width) * width * count for name, count in a_run.items()}


def vmap_counts(work: Work, width: int) -> dict[str, float]:
    size, rows = Size.of(work), work.batch_rows
    a_run = {
        "layer": size.layers,
        "weight": size.weights,
        "weight with moments": size.weights * size.has_moments,
        "weight with batches": size.weights * (rows > 1),
        "later weight with one row": size.later_weights * (rows == 1),
        "weight and row": size.weights * rows,
        "unit and row": size.units * rows,
    }
    a_block = {"block": 1, "block with batches": rows > 1} | {name: width * count for name, count in a_run.items()}
    return {name: ceil_div(work.n_runs, width) * count for name, count in a_block.items()}


def native_counts(work: Work, vectors: float) -> dict[str, float]:
    size, rows, n_members = Size.of(work), work.batch_rows, work.recipe.n_members
    weights = size.weights / n_members
    a_vector = {
        "step": 1,
        "weight and row": weights * rows,
        "weight and row out of cache": weights * rows * (weights > CACHED_VECTORS),
        "unit and row": size.units / n_members * rows,
        "weight with batches": weights * (rows > 1),
        "weight with moments": weights * size.has_moments,
    }
    return {name: vectors * count for name, count in a_vector.items()}
