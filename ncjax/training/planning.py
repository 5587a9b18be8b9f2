"""Choosing a sweep's engine and how many runs go in a block. No choice here depends on the core count."""

import itertools
from dataclasses import dataclass

from ncjax.members.mlp import MLP
from ncjax.training.host import run_bytes
from ncjax.training.inputs import Rows
from ncjax.training.loop import batch_rows
from ncjax.training.recipe import Recipe

ENGINES = ("auto", "lanes", "vmap")
LANE_WIDTHS = (16, 32, 48, 64)  # at 8 the compiler unrolls the lanes instead of vectorising them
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
    if recipe.patience is not None:
        return LANE_WIDTHS[0]  # narrow blocks empty sooner
    size = batch_rows(recipe, len(rows.x))
    largest = recipe.n_members * max(max(n_in, size) * n_out for n_in, n_out in _layers(recipe, rows))
    fitting = [width for width in LANE_WIDTHS if width * largest <= LANE_KERNEL_VALUES] or LANE_WIDTHS[:1]
    return min(fitting, key=lambda width: -(-n_runs // width) * (width + 4))  # a block costs 4 lanes more


def _vmap_width(recipe: Recipe, rows: Rows, n_runs: int, platform: str) -> int:
    budget = VMAP_CPU_BYTES if platform == "cpu" else VMAP_ACCELERATOR_BYTES
    most = max(1, budget // run_bytes(recipe, rows))
    return -(-n_runs // -(-n_runs // most))


def _lanes_win(recipe: Recipe, rows: Rows, n_runs: int) -> bool:
    return batch_rows(recipe, len(rows.x)) <= 8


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
