"""Ways to run the training loop on a machine, and the choice among them."""

import functools
from collections.abc import Callable

from ncjax.engines.compiled import Single
from ncjax.engines.lanes import Lanes
from ncjax.engines.native.engine import OTHER_MEMBERS, Native
from ncjax.engines.protocol import Engine
from ncjax.engines.vmap import Vmap
from ncjax.engines.work import Work
from ncjax.networks.tabular import TabularMLP
from ncjax.runtime.messages import warn
from ncjax.training.run import has_own_rows

# A product is one weight times one row. `python -m benchmarks engines` shows how well these thresholds choose.
FULL_VECTOR = 16  # members, over all runs
NATIVE_PRODUCTS = 10_000  # in a lone member's step
LONE_BATCH = 32  # the fewest rows with which a lone member makes good use of the lanes
LONE_MEMBERS = 4  # as many as it then counts for
LANES_PRODUCTS = 2000
LANES_MEMBERS = 32
# Beside an accelerator, from `python -m benchmarks gpu`. They lean to the kernel, which has nothing to compile.
HOST_PRODUCTS = 1e6  # in a step of all runs
HOST_TABLE_PRODUCTS = 3e7  # in a step of a fit of TabularMLPs, which has one core
LONG_RUN_PRODUCTS = 2e10  # some ten seconds on a JAX engine


def _suits_native(work: Work) -> bool:
    """Whether the kernel beats XLA's matrix products, which win only on wide members too few to fill its vectors.

    An accelerator is left all but the steps that are so small that launching them there would take as long.
    """
    step_products = work.all_members * work.member_products
    if type(work.recipe.member) is TabularMLP:  # only the kernel makes use of its ramps' sparseness
        return work.platform == "cpu" or not work.is_fit or step_products <= HOST_TABLE_PRODUCTS
    if work.platform != "cpu" and step_products > HOST_PRODUCTS:
        return False
    is_lone = work.all_members == 1 and not has_own_rows(work.recipe, work.rows)
    members = LONE_MEMBERS if is_lone and work.batch_rows >= LONE_BATCH else min(work.all_members, FULL_VECTOR)
    return work.member_products <= NATIVE_PRODUCTS * members**2


def _suits_lanes(work: Work) -> bool:
    """Whether the members are many, and their steps too small for matrix products to pay."""
    return work.platform == "cpu" and work.all_members >= LANES_MEMBERS and work.member_products <= LANES_PRODUCTS


# "auto" takes the first that can do the work, and that the work suits.
ENGINES: dict[Engine, Callable[[Work], bool]] = {
    Native(): _suits_native,
    Lanes(): _suits_lanes,
    Vmap(): lambda work: True,
    Single(): lambda work: True,
}


@functools.cache  # so that each is said once
def _warn_of(obstacle: str) -> None:
    warn(f"this long run would be faster on the native engine, which {obstacle}")


def lone_obstacle(work: Work) -> str | None:
    """What keeps this work off the kernel, if one change would let it on. Other members would be other work."""
    obstacles = Native().obstacles(work)
    return obstacles[0] if len(obstacles) == 1 and obstacles != [OTHER_MEMBERS] else None


def explain_slowness(work: Work) -> None:
    """If long work would suit the kernel but for a lone obstacle, name it."""
    obstacle = lone_obstacle(work)
    if obstacle and work.products > LONG_RUN_PRODUCTS and _suits_native(work):
        _warn_of(obstacle)


def engine_named(name: str) -> Engine:
    """The built-in engine of this name."""
    named = {engine.name: engine for engine in ENGINES}
    if not isinstance(name, str) or name not in named:
        raise ValueError(f"engine must be one of {['auto', *named]}; got {name!r}")
    return named[name]


def choose_engine(asked: str | Engine, work: Work) -> Engine:
    """The engine that was asked for, or for "auto" the fastest. No clock is read, so a call always rounds alike."""
    if asked != "auto":
        engine = asked if isinstance(asked, Engine) else engine_named(asked)
        obstacle = engine.obstacle(work)
        if obstacle:
            raise ValueError(f"engine={engine.name!r} {obstacle}; use engine='auto'")
        return engine
    explain_slowness(work)
    return next(engine for engine, suits in ENGINES.items() if not engine.obstacle(work) and suits(work))
