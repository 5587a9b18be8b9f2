"""A decomposition of one ensemble's loss, ready to print, tabulate and plot."""

import functools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np
import pandas as pd

from ncjax.runtime.machine import in_float64
from ncjax.studies.diagnosis.describe import describe_members, describe_terms
from ncjax.studies.diagnosis.members import Choices, Tally, choices_of, tally_members
from ncjax.theory.bias_variance import BiasVarianceCovariance, bias_variance_covariance, bias_variance_diversity
from ncjax.theory.combiners import Combiner
from ncjax.theory.decompositions import ambiguity_decomposition
from ncjax.theory.losses import Loss, loss_name, resolve_combiner, resolve_loss
from ncjax.theory.named_rules import is_the_papers_ensemble
from ncjax.theory.pairwise_diversity import PairwiseDiversity, pairwise_diversity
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
    """

    decomposition: Any
    covariance: BiasVarianceCovariance | None
    loss: str
    n_members: int
    n_trials: int
    _tally: Tally | None = None
    _names: Sequence[Any] | None = None
    _choices: Choices | None = None

    def _member_index(self) -> pd.Index:
        return pd.Index(range(self.n_members) if self._names is None else self._names, tupleize_cols=False)

    @property
    def members(self) -> pd.DataFrame | None:
        """A row for each member, or None for a single model.

        The columns are its `weight`; its own `loss`; the `cost_of_dropping` it, which is the rise in the ensemble's
        loss when the others take its weight; and the mean `correlation` of its errors with the others'.
        """
        return None if self._tally is None else self._tally.members().set_axis(self._member_index().rename("member"))

    @property
    def correlations(self) -> pd.DataFrame | None:
        """Between each pair of members' errors, `(M, M)`. None for a single model, or above 1,000 members."""
        matrix = None if self._tally is None else self._tally.correlations()
        if matrix is None:
            return None
        return matrix.set_axis(self._member_index()).set_axis(self._member_index(), axis=1)

    @functools.cached_property
    def pairwise_diversity(self) -> PairwiseDiversity | None:
        """Q, kappa and the other measures of each pair of classifiers. None for regression, or a single model."""
        return None if self._choices is None else pairwise_diversity(*self._choices)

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
        from ncjax.studies.plots.theory import decomposition  # matplotlib loads only for those who plot

        return decomposition(self, ax=ax)

    def __repr__(self) -> str:
        size = f"{self.n_members} members" if self.n_members > 1 else "one model"
        title = f"{self.loss} loss, {size}"
        if self.n_trials > 1:
            title += f", {self.n_trials} trials"
        text = f"{title}\n{describe_terms(self.to_frame(), self.n_members == 1 and self.n_trials > 1)}"
        members = self.members
        return text if members is None else f"{text}\n\n{describe_members(members, self.correlations)}"


def decompose_outputs(
    f: np.ndarray, d: np.ndarray, loss: str | Loss, *, weights: Any = None, combiner: str | Combiner = "centroid"
) -> Diagnosis:
    """A diagnosis with only its terms, in float64. An axis before the members' is that of trials."""
    loss = resolve_loss(loss)
    leading = count_leading_axes(f, d, loss)
    name = loss_name(loss) or "custom"
    if leading not in (1, 2):
        raise ValueError(
            f"predictions must be (members, ...) or (trials, members, ...), where ... is y's shape {d.shape}, "
            f"and then the classes for cross-entropy; got {f.shape}"
        )
    decompose = ambiguity_decomposition if leading == 1 else bias_variance_diversity
    with in_float64():
        terms = decompose(f, d, weights=weights, loss=loss, combiner=combiner)
        is_plain = weights is None and is_the_papers_ensemble(loss, resolve_combiner(combiner, loss))
        covariance = bias_variance_covariance(f, d) if leading == 2 and is_plain else None
    terms, covariance = jax.tree.map(np.asarray, (terms, covariance))
    n_trials = len(f) if leading == 2 else 1
    return Diagnosis(
        decomposition=terms, covariance=covariance, loss=name, n_members=f.shape[leading - 1], n_trials=n_trials
    )


def with_members(
    terms: Diagnosis, trials: np.ndarray, d: np.ndarray, loss: Loss, combiner: Combiner, weights: Any
) -> Diagnosis:
    """The diagnosis with its comparison of the members, from their outputs `(trials, members, ...)`."""
    return replace(
        terms, _tally=tally_members(trials, d, loss, combiner, weights), _choices=choices_of(trials, d, loss)
    )


def diagnose_outputs(
    f: np.ndarray, d: np.ndarray, loss: str | Loss, *, weights: Any = None, combiner: str | Combiner = "centroid"
) -> Diagnosis:
    """A diagnosis with its terms, and its comparison of the members."""
    terms = decompose_outputs(f, d, loss, weights=weights, combiner=combiner)
    loss = resolve_loss(loss)
    trials = f if terms.n_trials > 1 else f[None]
    return with_members(terms, trials, d, loss, resolve_combiner(combiner, loss), weights)


def joined(chunks: Iterable[Diagnosis]) -> Diagnosis:
    """One diagnosis from those of successive chunks of rows."""
    terms = []
    choices = []
    tally = None
    for chunk in chunks:
        terms.append((chunk.decomposition, chunk.covariance))
        choices.append(chunk._choices)
        tally = tally + chunk._tally if tally and chunk._tally else chunk._tally
    decomposition, covariance = jax.tree.map(lambda *parts: np.concatenate(parts), *terms)
    chosen = jax.tree.map(lambda *parts: np.concatenate(parts, -1), *choices) if all(choices) else None
    return replace(chunk, decomposition=decomposition, covariance=covariance, _tally=tally, _choices=chosen)


def named(found: Diagnosis, names: Sequence[Any] | None) -> Diagnosis:
    """The diagnosis with these names for the members, in place of their positions."""
    return replace(found, _names=names)
