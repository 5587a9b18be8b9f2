"""The four NC rules: each member's own loss, and its gradient derived by hand.

`f` holds the M members' outputs, `(M, ...)`. `d` holds the targets, and has the shape of one member's outputs.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from ncjax.theory.arrays import check_strength, compiled, each_member, record, sum_of_others
from ncjax.theory.combiners import Combiner, combined, share_out
from ncjax.theory.losses import CROSS_ENTROPY, SQUARED, Loss, differentiable
from ncjax.theory.losses.base import output_gradient
from ncjax.theory.own_rows import check_holdings, held_gradient, held_loss
from ncjax.theory.targets import check_pair, refusing_invalid_targets

MEMBERS_AT_ONCE = 64  # each member's own gradient needs a copy of all outputs

MemberFunction = Callable[[Array, Array, Array], Array]


@jax.tree_util.register_static
@dataclass(frozen=True)
class Rule:
    """A training rule of your own, to give as `Recipe(rule=...)` in place of a name.

    Each member descends its own loss with the other members held fixed. Both functions take the members' outputs
    `(M, rows, ...)`, the targets and the strength. `check_gradients` and `stable_upper` take it too.

    Attributes:
        loss: `(f, d, strength) ->` each member's own loss, with the members first.
        gradient: `(f, d, strength) ->` the derivative of member i's loss by its own output, in the shape of `f`.
            None means autodiff.

    Examples:
        >>> import ncjax
        >>> def away_from_the_median(f, d, strength):
        ...     return (f - d[None]) ** 2 / 2 - strength * abs(f - jnp.median(f, axis=0, keepdims=True))
        >>> recipe = ncjax.Recipe(rule=ncjax.Rule(away_from_the_median))
    """

    loss: MemberFunction
    gradient: MemberFunction | None = None

    def __post_init__(self) -> None:
        if not callable(self.loss) or not (self.gradient is None or callable(self.gradient)):
            raise TypeError(f"a Rule takes functions of (f, d, strength); got {self.loss!r} and {self.gradient!r}")


def _penalised(f: Array, d: Array, strength: ArrayLike, centre: Array) -> Array:
    """Each member's loss, ½(fᵢ−d)² + strength·(fᵢ−c)Σⱼ≠ᵢ(fⱼ−c). The rules differ only in the centre c."""
    deviation = f - centre[None]
    return 0.5 * (f - d[None]) ** 2 + check_strength(strength, f) * deviation * sum_of_others(deviation)


@compiled
def liu_loss(f: ArrayLike, d: ArrayLike, lam: ArrayLike, *, mean: ArrayLike | None = None) -> Array:
    r"""Compute each member's loss under Liu's rule, which treats the ensemble's mean as a constant.

    $$e_i = \tfrac12 (f_i - d)^2 + λ (f_i - \bar f) \sum_{j ≠ i} (f_j - \bar f)$$

    See [Brown & Wyatt 2003](https://doi.org/10.1007/3-540-44938-8_27), equations 1 and 2.
    Differentiate it with `autodiff_gradient`. `jax.grad` of the summed losses would train at twice the strength.

    Args:
        f: the members' outputs, `(M, ...)`.
        d: the targets, `(...)`.
        lam: the strength λ, one number.
        mean: the constant that stands for the mean of `f`, `(...)`. Finite differences cannot see
            `stop_gradient`, so pass it when you check against them.

    Returns:
        The losses, in the shape of `f`.

    Examples:
        >>> liu_loss([1.0, 3.0], 0.0, 0.5).tolist()
        [0.0, 4.0]
    """
    f, d = check_pair(f, d)
    mean = f.mean(0) if mean is None else jnp.asarray(mean, f.dtype)
    if mean.shape != d.shape:
        raise ValueError(f"mean must have the shape of d, {d.shape}; got {mean.shape}")
    return _penalised(f, d, lam, jax.lax.stop_gradient(mean))


@refusing_invalid_targets
@compiled
def liu_gradient(
    f: ArrayLike,
    d: ArrayLike | None,
    lam: ArrayLike,
    *,
    loss: str | Loss = "squared",
    combiner: str | Combiner = "centroid",
    member_weights: ArrayLike | None = None,
    member_targets: ArrayLike | None = None,
) -> Array:
    r"""Compute the gradient that Liu's rule gives each member's output.

    For squared loss and the mean it is the one in section 1.2 of
    [Brown & Wyatt 2003](https://doi.org/10.1007/3-540-44938-8_27):

    $$g_i = (f_i - d) - λ (f_i - \bar f)$$

    For any other loss ℓ and combined output c, it is M times the gradient of `joint_loss`:

    $$g_i = (1 - λ) ℓ'(f_i) + λ M \left(\frac{∂c}{∂f_i}\right)^T ℓ'(c)$$

    It is so with `member_weights` too. For the mean, with $f_w$ as in `joint_loss`:

    $$g_i = w_i \left[(1 - λ) ℓ'(f_i) + λ ℓ'(f_w)\right]$$

    Args:
        f: the members' raw outputs, `(M, ...)`.
        d: the targets, in the shape that the loss asks for.
        lam: the strength λ, one number.
        loss: a name or a `Loss`.
        combiner: a name or a `Combiner`.
        member_weights: as for `joint_loss`.
        member_targets: likewise.

    Returns:
        The gradients, in the shape of `f`.

    Examples:
        >>> liu_gradient([1.0, 3.0], 0.0, 0.5).tolist()
        [1.5, 2.5]
    """
    loss, combiner = differentiable(loss, combiner)
    if d is None or member_weights is not None or member_targets is not None:
        return held_gradient(check_holdings(f, d, member_weights, member_targets, loss), lam, loss, combiner)
    f, d = check_pair(f, d, loss)
    lam = check_strength(lam, f)
    gradient = functools.partial(output_gradient, loss)
    return (1 - lam) * each_member(gradient, f, d) + lam * share_out(combiner, f, gradient(combined(combiner, f), d))


@compiled
def full_loss(f: ArrayLike, d: ArrayLike, gamma: ArrayLike) -> Array:
    r"""Compute each member's loss under Liu's penalty, with the mean as a function of the members.

    $$e_i = \tfrac12 (f_i - d)^2 - γ (f_i - \bar f)^2$$

    The value is that of `liu_loss`, and only the derivative differs. See Brown, Wyatt & Sun 2005, equations 14 and 17.

    Args:
        f: the members' outputs, `(M, ...)`.
        d: the targets, `(...)`.
        gamma: the strength γ, one number.

    Returns:
        The losses, in the shape of `f`.

    Examples:
        >>> full_loss([1.0, 3.0], 0.0, 0.5).tolist()
        [0.0, 4.0]
    """
    f, d = check_pair(f, d)
    return _penalised(f, d, gamma, f.mean(0))


@compiled
def full_gradient(f: ArrayLike, d: ArrayLike, gamma: ArrayLike) -> Array:
    r"""Compute the derivative of each member's `full_loss` by its own output.

    $$g_i = (f_i - d) - γ \frac{2(M - 1)}{M} (f_i - \bar f)$$

    See [Brown & Wyatt 2003](https://doi.org/10.1007/3-540-44938-8_27), equations 8 and 9.

    Args:
        f: the members' outputs, `(M, ...)`.
        d: the targets, `(...)`.
        gamma: the strength γ, one number.

    Returns:
        The gradients, in the shape of `f`.

    Examples:
        With two members, γ is Liu's λ.

        >>> full_gradient([1.0, 3.0], 0.0, 0.5).tolist()
        [1.5, 2.5]
    """
    f, d = check_pair(f, d)
    lam = check_strength(gamma, f) * (2 * (len(f) - 1) / len(f))
    return (f - d[None]) - lam * (f - f.mean(0, keepdims=True))


@compiled
def target_loss(f: ArrayLike, d: ArrayLike, gamma: ArrayLike) -> Array:
    r"""Compute each member's loss under the penalty that is centred on the target.

    $$e_i = \tfrac12 (f_i - d)^2 + γ (f_i - d) \sum_{j ≠ i} (f_j - d)$$

    See Brown, Wyatt & Sun 2005, equation 15.

    Args:
        f: the members' outputs, `(M, ...)`.
        d: the targets, `(...)`.
        gamma: the strength γ, one number.

    Returns:
        The losses, in the shape of `f`.

    Examples:
        >>> target_loss([1.0, 3.0], 0.0, 0.5).tolist()
        [2.0, 6.0]
    """
    f, d = check_pair(f, d)
    return _penalised(f, d, gamma, d)


@record
class GradientComponents:
    """The result of `gradient_components`. Each array has the shape of the members' outputs.

    Attributes:
        a: the member's own error.
        b: what the other members' errors add through this member's cross term.
        c: what they add through their own cross terms. It equals `b`.
    """

    a: Array
    b: Array
    c: Array


@compiled
def gradient_components(f: ArrayLike, d: ArrayLike) -> GradientComponents:
    r"""Split the gradient of the ensemble's error into three parts.

    $$A = f_i - d \qquad B = C = \tfrac12 \sum_{j ≠ i} (f_j - d)$$

    Their sum is M² times the derivative of half the ensemble's squared error by member i's output.
    See Brown, Wyatt & Sun 2005, equations 20 to 22.

    Args:
        f: the members' outputs, `(M, ...)`.
        d: the targets, `(...)`.

    Returns:
        The parts `a`, `b` and `c`, each in the shape of `f`.

    Examples:
        >>> parts = gradient_components([1.0, 3.0], 0.0)
        >>> parts.a.tolist(), parts.b.tolist()
        ([1.0, 3.0], [1.5, 0.5])
    """
    f, d = check_pair(f, d)
    a = f - d[None]
    b = 0.5 * sum_of_others(a)
    return GradientComponents(a=a, b=b, c=b)


@compiled
def target_gradient(f: ArrayLike, d: ArrayLike, gamma: ArrayLike) -> Array:
    r"""Compute the derivative of each member's `target_loss` by its own output.

    $$g_i = (f_i - d) + γ \sum_{j ≠ i} (f_j - d) = A + γ (B + C)$$

    A, B and C are the `gradient_components`. At γ = 1 this is M² times the gradient of half the ensemble's squared
    error, so the rule takes longer steps than Liu's. See Brown, Wyatt & Sun 2005, section 4 and equation 24.

    Args:
        f: the members' outputs, `(M, ...)`.
        d: the targets, `(...)`.
        gamma: the strength γ, one number.

    Returns:
        The gradients, in the shape of `f`.

    Examples:
        >>> target_gradient([1.0, 3.0], 0.0, 0.5).tolist()
        [2.5, 3.5]
    """
    parts = gradient_components(f, d)
    return parts.a + check_strength(gamma, parts.a) * (parts.b + parts.c)


@compiled
def midpoint_loss(f: ArrayLike, d: ArrayLike, gamma: ArrayLike) -> Array:
    r"""Compute each member's loss under the penalty that is centred on ½, for targets of 0 and 1.

    $$e_i = \tfrac12 (f_i - d)^2 + γ (f_i - \tfrac12) \sum_{j ≠ i} (f_j - \tfrac12)$$

    See Brown, Wyatt & Sun 2005, equation 16.

    Args:
        f: the members' outputs, `(M, ...)`.
        d: the targets, `(...)`.
        gamma: the strength γ, one number.

    Returns:
        The losses, in the shape of `f`.

    Examples:
        >>> midpoint_loss([0.0, 1.0], 1.0, 0.5).tolist()
        [0.375, -0.125]
    """
    f, d = check_pair(f, d)
    return _penalised(f, d, gamma, jnp.full_like(d, 0.5))


@compiled
def midpoint_gradient(f: ArrayLike, d: ArrayLike, gamma: ArrayLike) -> Array:
    r"""Compute the derivative of each member's `midpoint_loss` by its own output.

    $$g_i = (f_i - d) + γ \sum_{j ≠ i} (f_j - \tfrac12)$$

    The rule shrinks outputs toward ½, so they are not probabilities; `as_liu` says by how much.
    It differentiates equation 16 of Brown, Wyatt & Sun 2005.

    Args:
        f: the members' outputs, `(M, ...)`.
        d: the targets, `(...)`.
        gamma: the strength γ, one number.

    Returns:
        The gradients, in the shape of `f`.

    Examples:
        >>> midpoint_gradient([0.0, 1.0], 1.0, 0.5).tolist()
        [-0.75, -0.25]
    """
    f, d = check_pair(f, d)
    return (f - d[None]) + check_strength(gamma, f) * sum_of_others(f - 0.5)


@refusing_invalid_targets
@compiled
def joint_loss(
    f: ArrayLike,
    d: ArrayLike | None,
    lam: ArrayLike,
    *,
    loss: str | Loss = "squared",
    combiner: str | Combiner = "centroid",
    member_weights: ArrayLike | None = None,
    member_targets: ArrayLike | None = None,
) -> Array:
    r"""Compute the one objective that all members share, for a training loop of your own.

    $$L = (1 - λ) \frac1M \sum_i ℓ(f_i, d) + λ ℓ(c, d)$$

    Here c is the combined output. The gradient of L is Liu's divided by M. For squared loss it is twice that,
    because the rules descend half the squared error. See Brown, Wyatt & Sun 2005, equation 13, whose γ is this λ.

    Where member i gives a point the weight $w_i$, the ensemble there is $f_w$, which combines the members by those
    weights. A point that has none counts for nothing. At λ = 0 with bootstrap counts as weights, this is bagging.

    $$L = (1 - λ) \frac1M \sum_i w_i ℓ(f_i, d) + λ \bar w ℓ(f_w, d)$$

    Args:
        f: the members' raw outputs, `(M, ...)`.
        d: the targets, in the shape that the loss asks for.
        lam: the strength λ, one number.
        loss: a name or a `Loss`.
        combiner: a name or a `Combiner`.
        member_weights: each member's weight at each point, shaped like `f` less any axis of classes, or of a
            Gaussian's two outputs. A `Combiner` of your own must then take `weights`.
        member_targets: with `d=None`, each member's own targets, `(M, ...)`. The ensemble's are their weighted mean.
            Class labels have none, so for them its loss is the weighted mean of its losses.

    Returns:
        The loss at each point.

    Examples:
        >>> [float(joint_loss([1.0, 3.0], 0.0, lam)) for lam in (0.0, 0.5, 1.0)]
        [5.0, 4.5, 4.0]
        >>> float(joint_loss([1.0, 3.0], 0.0, 0.5, member_weights=[0, 2]))  # the second member alone
        9.0
    """
    loss, combiner = differentiable(loss, combiner)
    if d is None or member_weights is not None or member_targets is not None:
        return held_loss(check_holdings(f, d, member_weights, member_targets, loss), lam, loss, combiner)
    f, d = check_pair(f, d, loss)
    lam = check_strength(lam, f)
    return (1 - lam) * each_member(loss.value, f, d).mean(0) + lam * loss.value(combined(combiner, f), d)


@compiled
def autodiff_gradient(loss_fn: MemberFunction, f: ArrayLike, d: ArrayLike, strength: ArrayLike) -> Array:
    r"""Differentiate each member's own loss by its own output with `jax.grad`, the other members held fixed.

    $$g_i = \frac{∂e_i}{∂f_i}$$

    This is what a rule descends. The gradient of the *sum* of the losses is another thing: for `liu_loss` and
    `full_loss` it trains at λ = 2 × strength.

    Args:
        loss_fn: `(f, d, strength) ->` a loss for each member, with the members first, such as `liu_loss`.
        f: the members' outputs, `(M, ...)`.
        d: the targets, `(...)`, or integer labels for outputs that have the classes last.
        strength: one number, which is passed to `loss_fn`.

    Returns:
        The gradients, in the shape of `f`.

    Examples:
        >>> autodiff_gradient(liu_loss, [1.0, 3.0], 0.0, 0.5).tolist()
        [1.5, 2.5]
    """
    has_labels = jnp.ndim(d) == jnp.ndim(f) - 2 and jnp.result_type(d).kind in "iu"
    return own_gradients(loss_fn, *check_pair(f, d, CROSS_ENTROPY if has_labels else SQUARED), strength)


def own_gradients(loss_fn: MemberFunction, f: Array, d: Array, strength: ArrayLike) -> Array:
    """The derivative of each member's own loss by its own output: `autodiff_gradient`, on checked arrays."""

    def own_loss(output: Array, i: Array) -> Array:
        losses = loss_fn(f.at[i].set(output), d, check_strength(strength, f))
        if losses.shape[:1] != f.shape[:1]:
            raise ValueError(f"a rule must give a loss for each of {len(f)} members; got {losses.shape}")
        return losses[i].sum()

    return over_members(lambda i: jax.grad(own_loss)(f[i], i), len(f))


def over_members(function: Callable[[Array], Array], n_members: int) -> Array:
    """`function(i)` for every member, a few at a time."""
    if n_members <= MEMBERS_AT_ONCE:
        return jax.vmap(function)(jnp.arange(n_members))
    return jax.lax.map(function, jnp.arange(n_members), batch_size=MEMBERS_AT_ONCE)
