"""Ways to run the training loop on a machine, and the choice among them."""

import functools
import warnings

from ncjax.engines.lanes import Lanes
from ncjax.engines.native import NOT_BUILT, Native
from ncjax.engines.protocol import Engine, Work
from ncjax.engines.vmap import Single, Vmap
from ncjax.runtime.sizes import ceil_div

ENGINES: dict[str, Engine] = {engine.name: engine for engine in (Native(), Vmap(), Lanes(), Single())}
LONG_RUN_NS = 10e9


@functools.cache  # so that it is said once
def _explain_slowness() -> None:
    warnings.warn(f"this run would be faster on the native engine, which {NOT_BUILT}", stacklevel=5)


def choose_engine(engine: str | Engine, work: Work, call: str) -> Engine:
    """For the `call` "fit" or "sweep". No choice depends on a clock, so the same call always rounds alike."""
    serving = {name: each for name, each in ENGINES.items() if call in each.calls}
    if call == "fit":
        serving = {name: each.for_one_run(work) for name, each in serving.items()}
    if engine == "auto":
        obstacles = {each: each.obstacle(work) for each in serving.values()}
        usable = [each for each, obstacle in obstacles.items() if not obstacle]
        chosen = min(usable, key=lambda each: each.cost(work))
        steps = work.recipe.epochs * ceil_div(work.rows.capacity, work.batch_rows)
        if NOT_BUILT in obstacles.values() and steps * chosen.cost(work) > LONG_RUN_NS:
            _explain_slowness()
        return chosen
    if not isinstance(engine, Engine):
        if not isinstance(engine, str) or engine not in serving:
            raise ValueError(f"{call}'s engine must be one of {['auto', *serving]}; got {engine!r}")
        engine = serving[engine]
    if obstacle := engine.obstacle(work) if call in engine.calls else f"does not serve {call}":
        raise ValueError(f"engine={engine.name!r} {obstacle}; use engine='auto'")
    return engine
