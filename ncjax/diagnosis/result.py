"""A decomposition of one ensemble's loss, ready to print, tabulate and plot."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np
import pandas as pd

from ncjax.diagnosis.describe import describe_members, describe_terms
from ncjax.diagnosis.members import Tally, tally_members
from ncjax.theory.bias_variance import BiasVarianceCovariance, bias_variance_covariance, bias_variance_diversity
from ncjax.theory.combiners import Combiner
from ncjax.theory.decompositions import ambiguity_decomposition
from ncjax.theory.losses import Loss, loss_name, resolve_combiner, resolve_loss
from ncjax.theory.rules import is_the_papers_ensemble
from ncjax.theory.targets import count_leading_axes
from ncjax.theory.terms import signed_terms


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Diagnosis:
    """The result of `diagnose`, with every term per point.

    Attributes:
        decomposition: of one ensemble, `ambiguity_decomposition`; over trials, `bias_variance_diversity`.
        covariance: over trials with squared loss and equal weights, `bias_variance_covariance`; otherwise None.
        loss: the name of the loss.
        n_members: how many members the ensemble has. A model with none to compare counts as one.
        n_trials: how many training sets it was trained on.
        members: a row for each member: its `weight`, its own `loss`, the `cost_of_dropping` it, which is the rise in
            the ensemble's loss when the others take its weight, and the mean `correlation` of its errors with the
            others'. None for a single model.
        correlations: between each pair of members' errors, `(M, M)`. None for a single model, or above 1,000 members.
    """

    decomposition: Any
    covariance: BiasVarianceCovariance | None
    loss: str
    n_members: int
    n_trials: int
    members: pd.DataFrame | None = None
    correlations: pd.DataFrame | None = None

    def to_frame(self) -> pd.DataFrame:
        """Each term's mean. Within a `decomposition`, the rows above the ensemble error add up to it."""
        name = "ambiguity" if self.n_trials == 1 else "diversity"
        return pd.DataFrame(
            {"decomposition": kind, "term": term, "value": value}
            for kind, terms in ((name, self.decomposition), ("covariance", self.covariance))
            if terms is not None
            for term, value in signed_terms(terms).items()
        )

    def plot(self, ax: Any = None) -> Any:
        """`ncjax.plot.decomposition` of this result."""
        from ncjax import plot  # matplotlib loads only for those who plot

        return plot.decomposition(self, ax=ax)

    def __repr__(self) -> str:
        size = f"{self.n_members} members" if self.n_members > 1 else "one model"
        title = f"{self.loss} loss, {size}" + f", {self.n_trials} trials" * (self.n_trials > 1)
        text = f"{title}\n{describe_terms(self.to_frame(), self.n_members == 1 and self.n_trials > 1)}"
        return text if self.members is None else f"{text}\n\n{describe_members(self.members, self.correlations)}"


Part = tuple[Diagnosis, Tally | None]  # of some of the rows


def decompose_outputs(
    f: np.ndarray, d: np.ndarray, loss: str | Loss, *, weights: Any = None, combiner: str | Combiner = "centroid"
) -> Diagnosis:
    """The terms alone, in float64. One more axis than a single ensemble's outputs have means trials."""
    loss = resolve_loss(loss)
    leading, name = count_leading_axes(f, d, loss), loss_name(loss) or "custom"
    if leading not in (1, 2):
        raise ValueError(
            f"predictions must be (members, ...) or (trials, members, ...), where ... is y's shape {d.shape}, "
            f"and then the classes for cross-entropy; got {f.shape}"
        )
    decompose = ambiguity_decomposition if leading == 1 else bias_variance_diversity
    with jax.enable_x64(True):
        terms = decompose(f, d, weights=weights, loss=loss, combiner=combiner)
        is_plain = weights is None and is_the_papers_ensemble(loss, resolve_combiner(combiner, loss))
        covariance = bias_variance_covariance(f, d) if leading == 2 and is_plain else None
    terms, covariance = jax.tree.map(np.asarray, (terms, covariance))
    n_trials = len(f) if leading == 2 else 1
    return Diagnosis(
        decomposition=terms, covariance=covariance, loss=name, n_members=f.shape[leading - 1], n_trials=n_trials
    )


def part_of_outputs(
    f: np.ndarray, d: np.ndarray, loss: str | Loss, *, weights: Any = None, combiner: str | Combiner = "centroid"
) -> Part:
    terms, loss = decompose_outputs(f, d, loss, weights=weights, combiner=combiner), resolve_loss(loss)
    trials = f if terms.n_trials > 1 else f[None]
    return terms, tally_members(trials, d, loss, resolve_combiner(combiner, loss), weights)


def joined(parts: Iterable[Part]) -> Diagnosis:
    """One diagnosis from those of successive chunks of rows."""
    found, tally = next(parts := iter(parts))
    chunks = [(found.decomposition, found.covariance)]
    for later, more in parts:
        chunks.append((later.decomposition, later.covariance))
        tally = tally + more if tally and more else None
    if len(chunks) > 1:
        decomposition, covariance = jax.tree.map(lambda *own: np.concatenate(own), *chunks)
        found = replace(found, decomposition=decomposition, covariance=covariance)
    return found if tally is None else replace(found, members=tally.members(), correlations=tally.correlations())


def diagnose_outputs(
    f: np.ndarray, d: np.ndarray, loss: str | Loss, *, weights: Any = None, combiner: str | Combiner = "centroid"
) -> Diagnosis:
    """Of members' raw outputs, `(members, ...)` or `(trials, members, ...)`."""
    return joined([part_of_outputs(f, d, loss, weights=weights, combiner=combiner)])


def named(found: Diagnosis, names: Sequence[Any] | None) -> Diagnosis:
    """With these names for the members, in place of their positions."""
    if names is None or found.members is None:
        return found
    index, matrix = pd.Index(names, tupleize_cols=False), found.correlations
    return replace(
        found,
        members=found.members.set_axis(index.rename("member")),
        correlations=None if matrix is None else matrix.set_axis(index).set_axis(index, axis=1),
    )
