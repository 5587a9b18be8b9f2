"""Models, sweeps and estimators to and from one safetensors file. Loading runs no code from the file."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ncjax import storage
from ncjax.estimators.base import NCEstimator
from ncjax.migrations.conventions import upgrade_conventions
from ncjax.networks.protocol import Member, Network
from ncjax.saving import format_1
from ncjax.saving.estimators import describe_estimator, make_estimator
from ncjax.saving.models import Own, describe_model, make_model
from ncjax.saving.sweeps import describe_sweep, make_sweep
from ncjax.storage.trees import flatten, restore
from ncjax.sweeps.results import Sweep
from ncjax.theory.combiners import Combiner
from ncjax.theory.losses import Loss
from ncjax.training.model import Model

KIND = "model"
FORMS = {  # a file's content: its class, and its way there and back
    "model": (Model, describe_model, make_model),
    "estimator": (NCEstimator, describe_estimator, make_estimator),
    "sweep": (Sweep, describe_sweep, make_sweep),
}


def save_with_notes(model: Any, path: storage.PathLike, notes: dict[str, Any]) -> None:
    """`notes` are what the command line remembers of the table."""
    content = {name: describe(model) for name, (kind, describe, _) in FORMS.items() if isinstance(model, kind)}
    if not content:
        raise TypeError(f"save takes a Model, a Sweep or a fitted estimator, then a path; got {type(model).__name__}")
    arrays: dict[str, np.ndarray] = {}
    storage.write(path, KIND, flatten(content | {"notes": notes}, "", arrays), arrays)


def load_with_notes(path: storage.PathLike, own: Own | None = None) -> tuple[Any, Any]:
    """What was saved, and the notes that were saved with it."""
    metadata, arrays, version = storage.read(path, KIND)
    content = restore(metadata, arrays)
    if version == 1:
        format_1.upgrade(content)
    (made,) = (make(content[name], own or Own()) for name, (_, _, make) in FORMS.items() if name in content)
    if version < 4:
        upgrade_conventions(content["notes"], getattr(made, "feature_names_in_", ()))
    return made, content["notes"]


def save(model: Any, path: storage.PathLike) -> None:
    """Write a model to one checksummed safetensors file. If the write fails, an older file stays whole.

    Args:
        model: a `Model`, a fitted estimator, or a `Sweep` with any models that it kept.
        path: where to write.
    """
    save_with_notes(model, path, {})


def load(
    path: storage.PathLike,
    *,
    member: Member | Sequence[Member] | None = None,
    loss: Loss | None = None,
    network: Network | None = None,
    combiner: Combiner | None = None,
) -> Any:
    """Read what `save` wrote, in this release or an earlier one. A file holds no code, so pass your own back in.

    Args:
        path: the file.
        member: your own member, if the model had one, such as `from_flax(Network)`, also as a trunk or a head.
            If a list of members had several of your own, the whole list.
        loss: your own `Loss`, likewise.
        network: your own `Network`, or a `Shared` whose trunk and head are both your own.
        combiner: your own `Combiner`, likewise.

    Returns:
        What was saved.
    """
    return load_with_notes(path, Own(member, network, loss, combiner))[0]
