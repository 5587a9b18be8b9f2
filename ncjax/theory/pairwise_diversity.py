"""The classical measures of how much two classifiers differ, for every pair of members."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from ncjax.runtime.machine import require_memory
from ncjax.theory.arrays import refuse

if TYPE_CHECKING:
    import pandas as pd

MEASURES = ("q", "correlation", "disagreement", "double_fault", "kappa")
BYTES_A_PAIR = 8 * 16  # the five results, and the matrices that they are made from


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class PairwiseDiversity:
    """The result of `pairwise_diversity`. Each measure is `(M, M)`, and it prints their means over the pairs.

    Attributes:
        q: Yule's Q, from −1 to 1. It is 0 for members that err independently.
        correlation: between the two members' being right. It has the sign of Q.
        disagreement: the share of rows on which just one of the two is right.
        double_fault: the share on which both are wrong. Its diagonal is each member's error rate.
        kappa: Cohen's κ: 1 if the two always choose the same label, and 0 if no more often than by chance.
    """

    q: np.ndarray
    correlation: np.ndarray
    disagreement: np.ndarray
    double_fault: np.ndarray
    kappa: np.ndarray

    def to_frame(self) -> "pd.DataFrame":
        """List each pair of members once.

        Returns:
            A row for each pair, with the positions `first` and `second`, their mean `error_rate` and the measures.
        """
        import pandas as pd  # the rest of the theory loads without it

        first, second = np.triu_indices(len(self.q), 1)
        rates = self.double_fault.diagonal()
        pairs = {"first": first, "second": second, "error_rate": (rates[first] + rates[second]) / 2}
        return pd.DataFrame(pairs | {name: getattr(self, name)[first, second] for name in MEASURES})

    def __repr__(self) -> str:
        pairs = self.to_frame()
        lines = [f"Means over the pairs of {len(self.q)} members:"]
        for name in MEASURES:
            undefined = pairs[name].isna().sum()
            note = f"   undefined for {undefined:,} of {len(pairs):,} pairs" if undefined else ""
            lines.append(f"  {name:<14}{pairs[name].mean():>8.4f}{note}")
        return "\n".join(lines)


def _check_labels(f: Any, d: Any) -> tuple[np.ndarray, np.ndarray]:
    """The members' labels `(M, points)` and the true ones `(points,)`."""
    f = np.asarray(f)
    d = np.asarray(d)
    if f.dtype.kind not in "biu":
        raise ValueError(
            f"f must hold the integer label that each member chooses; got dtype {f.dtype}. "
            "From scores take f.argmax(-1) or f > 0.5, and give text labels numbers"
        )
    if f.ndim == 0 or len(f) < 2:
        raise ValueError(f"f must have shape (members, rows), with at least 2 members to make a pair; got {f.shape}")
    if f.shape[1:] != d.shape or not d.size:
        raise ValueError(f"f has shape {f.shape}, with the members first, so d needs {f.shape[1:]}; got {d.shape}")
    if d.dtype.kind not in "biuf":
        raise ValueError(f"d must hold integer labels, as f does; got dtype {d.dtype}")
    refuse("d", d, ~np.isfinite(d) | (d != np.trunc(1.0 * d)), "integer labels")
    return f.reshape(len(f), -1), d.ravel()


def _count_unequal(codes: np.ndarray) -> np.ndarray:
    """At how many points each pair of members has different codes, `(M, M)`, from unsigned `codes` `(M, points)`.

    Two codes differ if any of their bits does. So the points are packed 64 to a word, once for each bit of the codes,
    and a thousand classes cost only ten times as much as two.
    """
    codes = np.pad(codes, ((0, 0), (0, -codes.shape[1] % 64)))
    bits = range(max(1, int(codes.max()).bit_length()))
    planes = [np.packbits(codes & (1 << bit) > 0, axis=1).view(np.uint64) for bit in bits]
    counts = np.zeros((len(codes), len(codes)))
    for i in range(1, len(codes)):
        unequal = np.zeros_like(planes[0][:i])
        for plane in planes:
            unequal |= plane[:i] ^ plane[i]
        counts[i, :i] = np.bitwise_count(unequal).sum(1)
    return counts + counts.T


def _ratio(top: np.ndarray, bottom: np.ndarray) -> np.ndarray:
    """The quotient, and NaN where it is undefined."""
    return np.divide(top, bottom, out=np.full_like(top, np.nan), where=bottom != 0)


def _kappa(f: np.ndarray) -> np.ndarray:
    """Cohen's κ of each pair: one less the rows on which their labels differ, over the number expected by chance."""
    classes = np.unique(np.concatenate([np.unique(labels) for labels in f]))
    n_points = f.shape[1]
    require_memory(16 * len(f) * len(classes), f"the number of different labels in f, {len(classes):,}")
    as_code = np.min_scalar_type(len(classes))
    codes = np.array([np.searchsorted(classes, labels).astype(as_code) for labels in f])
    chosen = np.array([np.bincount(labels, minlength=len(classes)) for labels in codes], float)
    return 1 - _ratio(_count_unequal(codes), n_points - chosen @ chosen.T / n_points)


def pairwise_diversity(f: Any, d: Any) -> PairwiseDiversity:
    r"""Measure how much each pair of classifiers differs, in the five classical ways. It runs on the host.

    Let $N^{11}$ count the rows on which both members are right, $N^{00}$ those on which both are wrong, and $N^{10}$
    and $N^{01}$ the others. Then

    $$Q = \frac{N^{11} N^{00} - N^{10} N^{01}}{N^{11} N^{00} + N^{10} N^{01}}$$

    The first four measures come from those counts, as in
    [Kuncheva & Whitaker 2003](https://doi.org/10.1023/A:1022859003006). Kappa is Cohen's, on the labels that the two
    choose, as in Margineantu and Dietterich's kappa-error diagram (1997), which `plot.kappa_error` draws.

    Args:
        f: the integer label that each member chooses, `(M, ...)`.
        d: the true labels, `(...)`.

    Returns:
        `q`, `correlation`, `disagreement`, `double_fault` and `kappa`, each `(M, M)`. A measure that is 0/0 is NaN:
        Q and the correlation beside a member that is always right or always wrong, and kappa for two members that
        always choose one and the same label.

    Examples:
        >>> found = pairwise_diversity([[1, 1, 0, 0], [1, 0, 1, 0]], [1, 1, 1, 1])
        >>> float(found.q[0, 1]), float(found.disagreement[0, 1]), float(found.double_fault[0, 1])
        (0.0, 0.5, 0.25)
    """
    f, d = _check_labels(f, d)
    require_memory(BYTES_A_PAIR * len(f) ** 2, f"the members, {len(f):,}, which are on the first axis of f")
    is_wrong = f != d
    n_points = len(d)
    wrong = np.count_nonzero(is_wrong, axis=1).astype(float)
    one_right = _count_unequal(is_wrong.view(np.uint8))
    both_wrong = (wrong[:, None] + wrong - one_right) / 2
    alike = (n_points - one_right - both_wrong) * both_wrong  # N¹¹N⁰⁰
    unlike = (wrong[:, None] - both_wrong) * (wrong - both_wrong)  # N⁰¹N¹⁰
    spread = wrong * (n_points - wrong)
    return PairwiseDiversity(
        q=_ratio(alike - unlike, alike + unlike),
        correlation=_ratio(alike - unlike, np.sqrt(np.outer(spread, spread))),
        disagreement=one_right / n_points,
        double_fault=both_wrong / n_points,
        kappa=_kappa(f),
    )
