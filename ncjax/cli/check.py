"""`ncjax check`."""

from typing import Literal

from ncjax.cli.arguments import check_counts
from ncjax.cli.formats import as_json
from ncjax.cli.terminal import show

# Both are relative to the largest gradient, if that is above 1.
AUTODIFF_TOLERANCE = 1e-12
DIFFERENCE_TOLERANCE = 1e-7
POINTS = 16
CLASSES = 3
MOST_MEMBERS = 5000  # the time grows with their square


def check(
    *,
    members: int = 4,
    strength: float = 0.6,
    loss: Literal[
        "squared", "cross_entropy", "poisson", "absolute", "logistic", "exponential", "gaussian", "brier"
    ] = "squared",
    seed: int = 0,
    json: bool = False,
    combiner: Literal["centroid", "probabilities", "median"] = "centroid",
    soft_labels: bool = False,
) -> None:
    """Check the hand-derived gradients against jax.grad and finite differences.

    Args:
        members: The ensemble's size.
        strength: λ or γ, in each rule's own convention.
        loss: The loss. Only Liu's rule exists for losses other than squared.
        seed: Fixes the random outputs and targets.
        json: Print JSON.
        combiner: How the members are combined. Only Liu's rule exists for combiners other than the mean.
        soft_labels: For cross-entropy or Brier loss, draw probabilities as the targets.
    """
    check_counts(members=members, seed=seed, most_members=MOST_MEMBERS)
    import numpy as np

    import ncjax
    from ncjax.theory.losses import resolve_loss
    from ncjax.theory.losses.base import whole_targets
    from ncjax.theory.predictions import takes_values

    rng = np.random.default_rng(seed)
    scoring = resolve_loss(loss)
    f = rng.normal(size=(members, *scoring.output_shape(np.zeros(POINTS, int), CLASSES)))
    if takes_values(scoring):
        d = rng.normal(size=POINTS)
    else:
        d = whole_targets(scoring, CLASSES).take(rng.integers(CLASSES, size=POINTS), mode="wrap")
    if soft_labels:
        if not scoring.labels:
            raise ValueError("--soft-labels is for --loss cross_entropy or brier")
        d = rng.dirichlet(np.ones(CLASSES), POINTS)
    checks = ncjax.check_gradients(f, d, strength, loss=loss, combiner=combiner)
    gaps = {
        rule: {"autodiff_gap": found.autodiff_gap, "finite_difference_gap": found.finite_difference_gap}
        for rule, found in checks.items()
    }
    show(as_json(gaps) if json else f"{checks}\n")
    for rule, found in checks.items():
        size = max(1, np.abs(found.hand).max())
        if found.autodiff_gap > AUTODIFF_TOLERANCE * size or found.finite_difference_gap > DIFFERENCE_TOLERANCE * size:
            raise ValueError(f"the gradients of rule {rule!r} disagree")
