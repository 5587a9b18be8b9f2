"""A decomposition of one ensemble's loss, ready to tabulate and plot, and to print with each term explained."""

import functools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np
import pandas as pd

from ncjax.runtime.machine import in_float64
from ncjax.studies.diagnosis.members import Choices, Tally, choices_of, tally_members
from ncjax.theory.bias_variance import BiasVarianceCovariance, bias_variance_covariance, bias_variance_diversity
from ncjax.theory.combiners import Combiner
from ncjax.theory.decompositions import ambiguity_decomposition
from ncjax.theory.losses import Loss, loss_name, resolve_combiner, resolve_loss
from ncjax.theory.named_rules import is_the_papers_ensemble
from ncjax.theory.pairwise_diversity import PairwiseDiversity, pairwise_diversity
from ncjax.theory.targets import count_leading_axes
from ncjax.theory.terms import signed_terms

MOST_LISTED = 10  # members
MOST_IN_MATRIX = 6

TERMS = {
    "member error": "the members' own losses, averaged",
    "ambiguity": "what combining them gains, as they disagree",
    "bias": "the loss of each member's average over the trials, noise included",
    "variance": "what a member loses by changing from one training set to another",
    "diversity": "what combining the members gains, as they disagree",
    "remainder": "what those terms miss, under this loss and combiner",
    "ensemble error": "the loss of the members combined",
    "bias²": "the loss of the whole ensemble's average; bias above is each member's",
    "variance / M": "the members' variance, which M of them divide by M",
    "(1 − 1/M) covariance": "how they change together, which more members cannot remove",
}
LONE_MODEL = {  # the name and the meaning of each term that a single model has
    "bias": ("bias", "the loss of its average prediction over the trials, noise included"),
    "variance": ("variance", "what it loses by changing from one training set to another"),
    "ensemble error": ("error", "its mean loss over the trials"),
}
COLUMNS = {
    "loss": "its own loss",
    "cost_of_dropping": "the rise in the ensemble's loss without it; below 0, it does harm",
    "correlation": "of its errors with the others', on average; near 1, it repeats them",
}


def _as_sum(terms: list[tuple[str, float, str]]) -> str:
    """Terms laid out as a sum, from their names, values and meanings. The total comes last."""
    lines = []
    for i, (name, value, meaning) in enumerate(terms):
        if i == 0:
            sign = " "
        elif i == len(terms) - 1:
            sign = "="
        else:
            sign = "-" if np.signbit(value) else "+"
            value = abs(value)
        lines.append(f"{sign} {name:<22}{value:>12.5g}   {meaning}")
    return "\n".join(lines)


def describe_terms(frame: pd.DataFrame, is_lone_model: bool) -> str:
    """The text of each decomposition in a `Diagnosis.to_frame`."""
    sums = [list(zip(part.term, part.value, strict=True)) for _, part in frame.groupby("decomposition", sort=False)]
    if is_lone_model:
        kept = [(term, value) for term, value in sums[0] if term in LONE_MODEL]
        return _as_sum([(LONE_MODEL[term][0], value, LONE_MODEL[term][1]) for term, value in kept])
    texts = (_as_sum([(term, value, TERMS[term]) for term, value in terms]) for terms in sums)
    return "\n\nThe same error, split another way:\n".join(texts)


def _plain(name: object) -> str:
    return str(name) if str(name).isprintable() else repr(name)


def describe_members(members: pd.DataFrame, correlations: pd.DataFrame | None) -> str:
    """The table of members, with each column explained, and for a few members their correlations."""
    table = members.dropna(axis=1, how="all").rename(index=_plain)
    if np.allclose(table.weight, table.weight.iloc[0]):
        table = table.drop(columns="weight")
    title = "Members:"
    if len(table) > MOST_LISTED:
        by_cost = "cost_of_dropping" in table
        table = table.sort_values("cost_of_dropping" if by_cost else "loss", ascending=not by_cost)
        table = table.iloc[np.r_[:3, -3:0]]
        title = "The three best and the three worst members:"
    lines = [title, table.rename_axis(None).to_string(float_format="{:.4g}".format, na_rep="-")]
    lines += [f"  {name}: {meaning}" for name, meaning in COLUMNS.items() if name in table]
    if correlations is not None and len(correlations) <= MOST_IN_MATRIX:
        matrix = correlations.rename(index=_plain, columns=_plain)
        lines += ["", "Correlations of their errors:", matrix.to_string(float_format="{:.2f}".format, na_rep="-")]
    return "\n".join(lines)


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

        An error is the prediction less the truth, or for members that give only labels 1 where they are wrong. Over
        refits the trials are pooled. The cost is NaN for over 32 members with a combiner other than the mean, as each
        would have to be combined afresh.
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
