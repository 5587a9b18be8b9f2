"""A `Sweep` as plain data, and back."""

from dataclasses import replace
from typing import Any

import numpy as np

from ncjax.data.splits import Split
from ncjax.saving.models import Own, describe_model, make_model, own_code
from ncjax.storage.trees import require_shapes
from ncjax.sweeps.results import Sweep

WITHOUT_MODELS = "save dataclasses.replace(result, models=None, preprocessors=None), and the models apart"


def describe_sweep(result: Sweep) -> dict[str, Any]:
    models = [] if result.models is None else list(result.models.flat)
    if any(fitted is not None for fitted in result.preprocessors or ()):
        raise ValueError(f"a fitted preprocess is code, which a file cannot hold: {WITHOUT_MODELS}")
    if any(len(set(parts) - {None}) > 1 for parts in zip(*map(own_code, models), strict=True)):
        raise ValueError(f"load takes one network, loss and combiner of your own, and this has more: {WITHOUT_MODELS}")
    return vars(result) | {
        "splits": list(map(tuple, result.splits)),
        "rule": result.rule if isinstance(result.rule, str) else "your own",
        "models": [describe_model(replace(model, diverged=False)) for model in models],
    }


def make_sweep(described: dict[str, Any], own: Own) -> Sweep:
    models, shape = None, (len(described["strengths"]), len(described["splits"]), described["diverged"].shape[-1])
    scores = {name: own for name, own in described.items() if isinstance(own, np.ndarray) and name != "strengths"}
    require_shapes(**{name: (own, shape) for name, own in (scores | (described["metrics"] or {})).items()})
    if described["models"]:
        require_shapes(models=(described["models"], (described["diverged"].size,)))
        models = np.empty(described["diverged"].shape, object)
        for index, model in zip(np.ndindex(models.shape), described["models"], strict=True):
            models[index] = replace(make_model(model, own), diverged=bool(described["diverged"][index]))
    fields: Any = described | {"splits": tuple(Split(*split) for split in described["splits"]), "models": models}
    return Sweep(**fields)
