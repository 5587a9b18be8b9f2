"""How well an ensemble predicts several rows together."""

import math

import jax
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from ncjax.theory.arrays import as_array, compiled, each_member, is_traced
from ncjax.theory.losses import Loss, resolve_loss
from ncjax.theory.targets import check_pair, refuse_invalid


@compiled
def _joint_log_loss(f: ArrayLike, d: ArrayLike, loss: Loss) -> Array:
    f, d = check_pair(f, d, loss)
    by_member = each_member(loss._log_loss, f, d).reshape(len(f), -1).sum(1)
    return math.log(len(f)) - jax.nn.logsumexp(-by_member)


def joint_log_loss(f: ArrayLike, d: ArrayLike, *, loss: str | Loss = "cross_entropy") -> Array:
    r"""Score the members' mixture on all the rows of one batch together, in nats. It is pure.

    $$-\log \left(\frac1M \sum_i \prod_t p_i(d_t \mid x_t)\right)$$

    For one row it is the log loss of the members' mean probability, and for members that agree it is the sum of the
    rows' log losses. It is lower where the members know that one row's target tells of another's; see
    [Osband et al. 2022](https://arxiv.org/abs/2110.04629). It works in logarithms, so a batch may be long.

    Args:
        f: the members' raw outputs on the batch, `(M, rows, ...)`. For many batches use `jax.vmap`.
        d: the targets, in the shape that the loss asks for.
        loss: "cross_entropy", "logistic", "poisson" or "gaussian"; or a `Loss` whose value is −log p.

    Returns:
        One number. It is infinite if every member gives some target no chance.

    Examples:
        One member gives a label a chance of 0.9 and the other 0.1, so seeing it twice has a chance of 0.41.

        >>> f = np.log([[[0.1, 0.9], [0.1, 0.9]], [[0.9, 0.1], [0.9, 0.1]]])
        >>> round(float(joint_log_loss(f, [1, 1])), 4)
        0.8916
    """
    loss = resolve_loss(loss)
    f = as_array(f)
    d = as_array(d)
    if loss.labels and np.ndim(d) == 1 and np.shape(f)[1:] == np.shape(d):
        raise ValueError("f has one output for each row, and this loss needs one for each class: pass loss='logistic'")
    score = _joint_log_loss(f, d, loss)
    refuse_invalid(loss, d, np.shape(f)[-1])
    if not is_traced(score) and math.isnan(score):
        raise ValueError("the joint log loss is not a number: f or d holds NaN or infinity")
    return score
