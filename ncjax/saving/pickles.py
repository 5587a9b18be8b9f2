"""A pickle holds the saved format, so that no move of our classes can break it. The user's own code goes beside it."""

from dataclasses import replace
from typing import Any

from ncjax.estimators.base import NCEstimator
from ncjax.migrations.files import upgrade
from ncjax.networks.catalogue import count_own
from ncjax.saving import make_content
from ncjax.saving.estimators import LEARNT, describe_estimator
from ncjax.saving.models import Own, describe_model, make_model, own_code
from ncjax.saving.sweeps import describe_sweep
from ncjax.storage import FORMAT_VERSION
from ncjax.sweeps.results import Sweep


def unpickle(kind: type, version: int, content: dict[str, Any], own: dict[str, Any], rest: dict[str, Any]) -> Any:
    """The object that `reduce` took apart. Pickles name this function, so it must never move."""
    thing = object.__new__(kind)
    vars(thing).update(vars(make_content(upgrade(content, version), Own(**own))) | rest)
    return thing


def reduce(thing: Any) -> Any:
    """How `pickle` is to make a model, a sweep or an estimator again; None for a model that cannot be saved."""
    if isinstance(thing, NCEstimator):
        content = {"estimator": (described := describe_estimator(thing))}
        own = own_code(thing.folds_[0].models[0]) if hasattr(thing, "folds_") else Own()
        rest = {name: value for name, value in vars(thing).items() if name not in (*LEARNT, "member")}
        if count_own(described["params"]["member"]):
            rest["member"], described["params"]["member"] = thing.member, None
    elif isinstance(thing, Sweep):
        content, own = {"sweep": describe_sweep(replace(thing, models=None, preprocessors=None))}, Own()
        rest = {"models": thing.models, "preprocessors": thing.preprocessors, "rule": thing.rule}
    else:
        try:  # any pytree operation gives a Model, such as a batch of them, or their gradient's shapes
            content, own, rest = {"model": describe_model(thing)}, own_code(thing), {}
            make_model(content["model"], own)
        except (ValueError, TypeError, IndexError, AttributeError):
            return None
    return unpickle, (type(thing), FORMAT_VERSION, content, own._asdict(), rest)
