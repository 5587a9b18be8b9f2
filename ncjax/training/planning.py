"""Choosing a sweep's engine and how many runs go in a block. No choice here depends on the core count."""

import itertools
from dataclasses import dataclass

from ncjax.members.mlp import MLP
from ncjax.training.host import count_bytes, like_state, run_bytes
from ncjax.training.inputs import Rows
from ncjax.training.loop import batch_rows
from ncjax.training.recipe import Recipe

ENGINES = ("auto", "lanes", "vmap")
LEAST_LANES = 64  # the compiler unrolls a shorter loop over lanes instead of vectorising it
MOST_LANES = 512
LANE_KERNEL_VALUES = 20_000  # a block's largest kernel; past this a step leaves the cache
VMAP_CPU_BYTES = 2**21
VMAP_ACCELERATOR_BYTES = 2**30
BLOCKS_A_GROUP = 16  # with early stopping, a group's live runs are repacked together


@dataclass(frozen=True)
class Plan:
    engine: str
    width: int  # runs a block
    group: int  # runs a group, the unit that is checkpointed and given to a process


def _layers(recipe: Recipe, rows: Rows) -> list[tuple[int, int]]:
    assert isinstance(recipe.member, MLP)
    return list(itertools.pairwise((rows.x.shape[1], *recipe.member.hidden, recipe.n_outputs or 1)))


def _lane_width(recipe: Recipe, rows: Rows, n_runs: int) -> int:
    size = batch_rows(recipe, len(rows.x))
    largest = max(max(n_in, size) * n_out for n_in, n_out in _layers(recipe, rows))
    most_lanes = LANE_KERNEL_VALUES // largest
    if recipe.patience is not None:
        most_lanes = min(most_lanes, 160)  # narrow blocks empty sooner

    def cost(width: int) -> float:
        """In lanes. A block has a fixed cost, and a part-filled vector runs one lane at a time."""
        lanes = width * recipe.n_members
        ragged = 4 * (lanes % 8) + lanes % 16 + (0.15 * lanes if width % 8 else 0)
        return -(-n_runs // width) * (lanes + 24 + ragged) * (1.5 if lanes > max(most_lanes, LEAST_LANES) else 1)

    narrowest = -(-LEAST_LANES // recipe.n_members)
    return min(range(narrowest, max(narrowest + 4, min(most_lanes, MOST_LANES) // recipe.n_members + 1)), key=cost)


def _vmap_width(recipe: Recipe, rows: Rows, n_runs: int, platform: str) -> int:
    budget = VMAP_CPU_BYTES if platform == "cpu" else VMAP_ACCELERATOR_BYTES
    most = max(1, budget // run_bytes(recipe, rows))
    return -(-n_runs // -(-n_runs // most))


def _lanes_win(recipe: Recipe, rows: Rows, n_runs: int) -> bool:
    """By a model of each engine's nanoseconds a step, fitted to timings on an AVX2 core.

    Timing both engines here would cost a compilation, and the same call would not always round alike.
    """
    layers, size = _layers(recipe, rows), batch_rows(recipe, len(rows.x))
    weights = recipe.n_members * sum((n_in + 1) * n_out for n_in, n_out in layers)
    later_weights = weights - recipe.n_members * layers[0][0] * layers[0][1]
    units = recipe.n_members * sum(n_out for _, n_out in layers)
    state = like_state(recipe, rows)
    has_moments = count_bytes(state.optimizer_state) >= count_bytes(state.params)

    width = _lane_width(recipe, rows, n_runs)
    a_row = weights * (0.19 + 0.3 * (size > 8) + 0.4 * (weights * width > 100_000)) + 0.35 * later_weights
    lanes = -(-n_runs // width) * width * (weights * (0.05 + 0.77 * has_moments) + size * a_row)

    width = _vmap_width(recipe, rows, n_runs, "cpu")
    a_run = 60 * recipe.n_members * len(layers) + weights * (1 + 1.7 * has_moments + 2.3 * (size > 1))
    a_run -= 0.55 * later_weights * (size == 1)  # wide layers' products with one row vectorise well
    a_row = 0.02 * weights + 2.3 * units
    return lanes < -(-n_runs // width) * (1800 + 4300 * (size > 1) + width * (a_run + size * a_row))


def make_plan(engine: str, recipe: Recipe, rows: Rows, n_runs: int, platform: str) -> Plan:
    """`n_runs` counts the runs of one fold: a block's runs share their batches."""
    if engine not in ENGINES:
        raise ValueError(f"engine must be one of {list(ENGINES)}; got {engine!r}")
    suits_lanes = type(recipe.member) is MLP
    if engine == "lanes" and not suits_lanes:
        raise ValueError("engine='lanes' serves MLP members only; use engine='vmap' or 'auto'")
    if engine == "auto":
        engine = "lanes" if suits_lanes and platform == "cpu" and _lanes_win(recipe, rows, n_runs) else "vmap"
    width = _lane_width(recipe, rows, n_runs) if engine == "lanes" else _vmap_width(recipe, rows, n_runs, platform)
    return Plan(engine, width, width if recipe.patience is None else width * BLOCKS_A_GROUP)
