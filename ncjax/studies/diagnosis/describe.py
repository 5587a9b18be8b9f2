"""A diagnosis in words, with each term explained where it is printed."""

import numpy as np
import pandas as pd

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
        is_added = 0 < i < len(terms) - 1
        sign = ("-" if np.signbit(value) else "+") if is_added else "=" if i else " "
        lines.append(f"{sign} {name:<22}{abs(value) if is_added else value:>12.5g}   {meaning}")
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
