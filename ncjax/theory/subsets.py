"""What an ensemble loses when only some of its members are kept."""

import itertools
import math

import jax
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from ncjax.runtime.sizes import check_count
from ncjax.theory.arrays import as_array, record
from ncjax.theory.combiners import Combiner, combined, takes_weights
from ncjax.theory.decompositions import scorable
from ncjax.theory.losses import Loss
from ncjax.theory.targets import check_pair, refuse_invalid


@record
class SubsetCurve:
    """The result of `subset_curve`. Each array has an entry for each number of members kept.

    Attributes:
        sizes: the numbers of members kept, from 1 to M.
        error: the mean loss of the subsets of that size that were tried.
        standard_error: that of `error`, from the sampling of subsets. It is 0 where all were tried.
        best: the least loss among those subsets.
        worst: the greatest.
    """

    sizes: np.ndarray
    error: np.ndarray
    standard_error: np.ndarray
    best: np.ndarray
    worst: np.ndarray


def _subsets(n_members: int, size: int, most: int, rng: np.random.Generator) -> np.ndarray:
    if math.comb(n_members, size) <= most:
        return np.array(list(itertools.combinations(range(n_members), size)))
    shuffled = np.argsort(rng.random((most, n_members)), axis=1)
    return np.sort(shuffled[:, :size])


@jax.jit
def _errors(loss: Loss, combiner: Combiner, f: Array, d: Array, subsets: Array) -> Array:
    def error(subset: Array) -> Array:
        output = combined(combiner, f, subset) if takes_weights(combiner) else combined(combiner, f[subset])
        return loss.value(output, d).mean()

    return jax.lax.map(error, subsets)


def subset_curve(
    f: ArrayLike,
    d: ArrayLike,
    *,
    loss: str | Loss = "squared",
    combiner: str | Combiner = "centroid",
    n_subsets: int = 200,
    random_state: int = 0,
) -> SubsetCurve:
    """Measure the ensemble's mean loss against the number of members kept. It runs on the host, outside `jit`.

    Independent members lose little when a few are dropped. Near λ = 1 their errors cancel one another, and
    dropping any is costly; see [Jeffares et al. 2023](https://arxiv.org/abs/2301.11323).

    Args:
        f: the members' raw outputs, `(M, ...)`.
        d: the targets, in the shape that the loss asks for.
        loss: a name or a `Loss`.
        combiner: a name or a `Combiner`.
        n_subsets: the most subsets of each size to try. Where there are no more than this, all are tried.
        random_state: fixes which are tried.

    Returns:
        For each of `sizes`, `(M,)`: the mean `error` of the subsets tried, its `standard_error`, which is 0 where
        all were tried, and the `best` and the `worst` of them.

    Examples:
        >>> subset_curve([1.0, -1.0], 0.0).error.tolist()
        [1.0, 0.0]
    """
    check_count("n_subsets", n_subsets, least=2)
    loss, combiner = scorable(loss, combiner)
    f, d = check_pair(as_array(f), as_array(d), loss)
    refuse_invalid(loss, d, f.shape[-1])
    rng = np.random.default_rng(random_state)
    n_members = len(f)
    rows = []
    for size in range(1, n_members + 1):
        subsets = _subsets(n_members, size, n_subsets, rng)
        tried = len(subsets)
        if takes_weights(combiner):  # as weights, all sizes have one shape, and share a compilation
            subsets = np.resize(np.eye(n_members)[subsets].mean(1), (n_subsets, n_members))
        errors = np.asarray(_errors(loss, combiner, f, d, subsets), float)[:tried]
        if not np.isfinite(errors).all():
            raise ValueError(f"the loss of {size} of the members is not finite: f or d holds NaN or infinity")
        sampling = errors.std(ddof=1) / math.sqrt(tried) if tried < math.comb(n_members, size) else 0.0
        rows.append((size, errors.mean(), sampling, errors.min(), errors.max()))
    sizes, error, standard_error, best, worst = map(np.array, zip(*rows, strict=True))
    return SubsetCurve(sizes=sizes, error=error, standard_error=standard_error, best=best, worst=worst)
