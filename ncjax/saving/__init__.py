"""Models, sweeps and estimators to and from one safetensors file. Loading runs no code from the file."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from ncjax import storage
from ncjax.estimators.base import NCEstimator
from ncjax.migrations.files import upgrade
from ncjax.networks.protocol import Member, Network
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
    """`save`, with the `notes` that the command line keeps of the table."""
    if isinstance(model, NCEstimator):
        check_is_fitted(model)
    content = {name: describe(model) for name, (kind, describe, _) in FORMS.items() if isinstance(model, kind)}
    if not content:
        raise TypeError(f"save takes a Model, a Sweep or a fitted estimator, then a path; got {type(model).__name__}")
    arrays: dict[str, np.ndarray] = {}
    storage.write(path, KIND, flatten(content | {"notes": notes}, "", arrays), arrays)


def make_content(content: dict[str, Any], own: Own) -> Any:
    """The model, sweep or estimator that a file's content describes."""
    (made,) = (make(content[name], own) for name, (_, _, make) in FORMS.items() if name in content)
    return made


def load_with_notes(path: storage.PathLike, own: Own | None = None) -> tuple[Any, Any]:
    """What was saved, and the notes that were saved with it."""
    metadata, arrays, version = storage.read(path, KIND)
    try:
        content = upgrade(restore(metadata, arrays), version)
        return make_content(content, own or Own()), content["notes"]
    except LookupError as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise ValueError(f"{path} is damaged: {cause}") from None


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

    Code that gives other results from the saved weights is refused.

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
