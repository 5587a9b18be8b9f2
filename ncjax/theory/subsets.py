"""What an ensemble loses when only some of its members are kept."""

import itertools
import math
from collections.abc import Callable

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
        chosen: the members that a greedy pruning keeps, for `select_members`. It starts from the best one, and adds
            whichever then gives the least loss. So `chosen[k - 1]` has k members, in the order that they were added.
        chosen_error: their loss. The same rows chose them, so it flatters them.
    """

    sizes: np.ndarray
    error: np.ndarray
    standard_error: np.ndarray
    best: np.ndarray
    worst: np.ndarray
    chosen: tuple[np.ndarray, ...] = ()
    chosen_error: np.ndarray | None = None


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


def _greedy_order(errors_of: Callable[[np.ndarray], np.ndarray], n_members: int) -> tuple[np.ndarray, np.ndarray]:
    """The members in the order that a greedy choice adds them, and the loss after each."""
    order = np.zeros(0, int)
    least_errors = []
    for _ in range(n_members):
        others = np.setdiff1d(np.arange(n_members), order)
        errors = errors_of(np.column_stack([np.tile(order, (len(others), 1)), others]))
        order = np.append(order, others[np.argmin(errors)])
        least_errors.append(errors.min())
    return order, np.array(least_errors)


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
        all were tried, and the `best` and the `worst` of them. Also the members that a greedy pruning has `chosen`,
        and their `chosen_error`. Choose on rows that neither trained the members nor will test them.

    Examples:
        >>> subset_curve([1.0, -1.0], 0.0).error.tolist()
        [1.0, 0.0]
        >>> subset_curve([3.0, 1.0, -2.0], 0.0).chosen[1].tolist()
        [1, 2]
    """
    check_count("n_subsets", n_subsets, least=2)
    loss, combiner = scorable(loss, combiner)
    f, d = check_pair(as_array(f), as_array(d), loss)
    refuse_invalid(loss, d, f.shape[-1])
    rng = np.random.default_rng(random_state)
    n_members = len(f)

    def errors_of(subsets: np.ndarray, at_once: int) -> np.ndarray:
        """The loss of each subset, `(subsets, size)`, of which there are at most `at_once`."""
        tried, size = subsets.shape
        if takes_weights(combiner):  # as weights, all sizes have one shape, and share a compilation
            subsets = np.resize(np.eye(n_members)[subsets].mean(1), (at_once, n_members))
        errors = np.asarray(_errors(loss, combiner, f, d, subsets), float)[:tried]
        if not np.isfinite(errors).all():
            raise ValueError(f"the loss of {size} of the members is not finite: f or d holds NaN or infinity")
        return errors

    rows = []
    for size in range(1, n_members + 1):
        errors = errors_of(_subsets(n_members, size, n_subsets, rng), at_once=n_subsets)
        tried = len(errors)
        sampling = errors.std(ddof=1) / math.sqrt(tried) if tried < math.comb(n_members, size) else 0.0
        rows.append((size, errors.mean(), sampling, errors.min(), errors.max()))
    sizes, error, standard_error, best, worst = map(np.array, zip(*rows, strict=True))
    order, chosen_error = _greedy_order(lambda subsets: errors_of(subsets, at_once=n_members), n_members)
    return SubsetCurve(
        sizes=sizes,
        error=error,
        standard_error=standard_error,
        best=best,
        worst=worst,
        chosen=tuple(order[:size] for size in sizes),
        chosen_error=chosen_error,
    )
