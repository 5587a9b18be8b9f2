"""The losses, a file each, and the names by which they and the combiners are known."""

import functools

from ncjax.storage.upgrades.names import pickled_name
from ncjax.theory.combiners import COMBINERS, MEAN, VOTE, Combiner
from ncjax.theory.losses.absolute import ABSOLUTE
from ncjax.theory.losses.base import Loss, identity
from ncjax.theory.losses.brier import BRIER
from ncjax.theory.losses.cross_entropy import CROSS_ENTROPY
from ncjax.theory.losses.exponential import EXPONENTIAL
from ncjax.theory.losses.gaussian import GAUSSIAN
from ncjax.theory.losses.logistic import LOGISTIC
from ncjax.theory.losses.poisson import POISSON
from ncjax.theory.losses.squared import SQUARED
from ncjax.theory.losses.zero_one import ZERO_ONE

LOSSES: dict[str, Loss] = {
    "squared": SQUARED,
    "cross_entropy": CROSS_ENTROPY,
    "poisson": POISSON,
    "absolute": ABSOLUTE,
    "logistic": LOGISTIC,
    "exponential": EXPONENTIAL,
    "gaussian": GAUSSIAN,
    "brier": BRIER,
    "zero_one": ZERO_ONE,
}

__getattr__ = functools.partial(pickled_name, __name__)


def resolve_loss(loss: str | Loss) -> Loss:
    """The `Loss` that a name stands for. One that is given is left as it is."""
    if isinstance(loss, Loss):
        return loss
    if not isinstance(loss, str) or loss not in LOSSES:
        raise ValueError(f"loss must be one of {list(LOSSES)} or a Loss; got {loss!r}")
    return LOSSES[loss]


def loss_name(loss: Loss) -> str | None:
    """The name of a built-in loss, or None for a user's own."""
    return next((name for name, known in LOSSES.items() if known == loss), None)


def resolve_combiner(combiner: str | Combiner, loss: Loss) -> Combiner:
    """The `Combiner` that a name stands for under this loss."""
    if not isinstance(combiner, Combiner):
        mean_prediction = MEAN if loss.inverse_link is identity else loss._mean_prediction
        named = {"centroid": loss.centroid, "probabilities": mean_prediction} | COMBINERS
        if not isinstance(combiner, str) or combiner not in named:
            raise ValueError(f"combiner must be one of {list(named)} or a Combiner; got {combiner!r}")
        found = named[combiner]
        if found is None:
            raise ValueError("combiner='probabilities' cannot undo your Loss's inverse_link: pass a Combiner that does")
        combiner = found
    if loss is ZERO_ONE and combiner != VOTE:
        raise ValueError("loss='zero_one' combines by plurality vote, its centroid: leave the combiner out")
    return combiner


def differentiable(loss: str | Loss, combiner: str | Combiner) -> tuple[Loss, Combiner]:
    """The loss and the combiner, which training must be able to descend."""
    loss = resolve_loss(loss)
    if loss is ZERO_ONE:
        raise ValueError("loss='zero_one' has no gradient: it serves decompositions only. Use 'cross_entropy'")
    combiner = resolve_combiner(combiner, loss)
    if combiner == VOTE:
        raise ValueError(
            "a vote has no gradient: train with combiner='probabilities', then call predict(..., combiner='vote')"
        )
    return loss, combiner
