"""The bounds of a user's rule, found from its curvature with no assumption about its form."""

import contextlib
import functools
import itertools
import math
from collections.abc import Callable

import jax
import jax.core
import jax.numpy as jnp
import numpy as np
from jax import Array

from ncjax.runtime.machine import in_float64
from ncjax.theory.named_rules import gradient_of
from ncjax.theory.rules import Rule

MOST_MEMBERS = 256  # each strength that is tried costs the eigenvalues of a matrix of all members' outputs
ROWS = 2  # more than one, so that a penalty may compare rows
# How far from their target the members are put, to measure the curvature.
NEAR = 2.0**-7
FAR = 4.0
STRENGTHS = 2.0 ** np.arange(-6, 21)  # tried in turn, until one is unstable
FLAT = 1e-8  # a curvature nearer to 0 than this is rounding
REMOTE = 2.0**30, 2.0**6  # where to see if members go on parting. The second is for a rule that overflows at the first
REMOTE_FLAT = 1e-4  # so far out, a repulsion that levels off leaves a slope nearer to 0 than this


def _slopes(gradient: Callable[[Array], Array], f: Array, step: float) -> Array:
    """The mean slope of every member's gradient by every output, over a `step` to each side."""
    nudges = step * jnp.eye(f.size).reshape(-1, *f.shape)
    slopes = jax.vmap(lambda nudge: gradient(f + nudge) - gradient(f - nudge))(nudges) / (2 * step)
    return slopes.reshape(f.size, f.size).T


@functools.partial(jax.jit, static_argnums=(1, 2))
def _curvatures(rule: Rule, n_members: int, is_remote: bool, distance: float, strength: Array) -> Array:
    """The derivative of every member's gradient by every output: row i of `jax.hessian` of member i's loss.

    The members are up to `distance` from a target of ½. No two are equal, which could be a kink.
    """
    offsets = jnp.sin(jnp.arange(1.0, n_members * ROWS + 1)).reshape(n_members, ROWS)
    d = jnp.full(ROWS, 0.5)
    f = d[None] + distance * offsets
    gradient = functools.partial(gradient_of, rule, d=d, strength=strength)
    # What a rule holds constant, such as Liu's mean, still moves from step to step, and only differences see that.
    # Far out, they also smooth over a penalty's ripples.
    if is_remote or "stop_gradient" in str(jax.make_jaxpr(gradient)(f)):
        return _slopes(gradient, f, distance / 2**8)
    return jax.jacfwd(gradient)(f).reshape(f.size, f.size)


def _least_curvature(rule: Rule, n_members: int, joint: bool, distance: float, strength: float) -> float:
    """The least eigenvalue, of all members together or of any one alone. It is negative where the rule is unstable."""
    with jax.core.eval_context(), in_float64():
        try:
            matrix = np.asarray(_curvatures(rule, n_members, distance in REMOTE, distance, float(strength)))
        except Exception as error:  # the user's code, on arrays that it may not have been written for
            raise ValueError(
                f"a bound needs a rule that takes outputs (members, rows) and float targets (rows,). Yours: {error}"
            ) from error
    if not np.isfinite(matrix).all():
        return math.nan if distance in REMOTE else -1.0  # an overflow so far out shows nothing
    blocks = matrix if joint else np.einsum("iaib->iab", matrix.reshape(n_members, ROWS, n_members, ROWS))
    return float(np.linalg.eigvals(blocks).real.min())


def _bound(rule: Rule, n_members: int, joint: bool, distance: float) -> float:
    """The strength past which the curvature is negative, for members at this distance from their target."""
    from scipy import optimize  # slow to load, and the built-in rules do without

    curvature = functools.partial(_least_curvature, rule, n_members, joint, distance)
    at_zero = curvature(0.0)
    if at_zero < -FLAT:
        raise ValueError("this rule has no stable strength: even at 0 its curvature is negative, or is not finite")
    unstable = next((strength for strength in STRENGTHS if curvature(strength) < -FLAT), None)
    if unstable is None:
        return math.inf
    slack = FLAT if at_zero < FLAT else 0  # a direction that is flat from the start is not yet unstable
    return round(optimize.brentq(lambda strength: curvature(strength) + slack, 0, unstable, xtol=1e-13), 10)


def near_bound_if_passed(rule: Rule, n_members: int, strength: float) -> float:
    """The joint bound near the target, if at this `strength` members part there and go on parting at any distance.

    Otherwise, or if no bound can be found, it is infinity.
    """
    if not 1 < n_members <= MOST_MEMBERS:
        return math.inf
    curvature_at = functools.partial(_least_curvature, rule, n_members, True, strength=strength)
    with contextlib.suppress(ValueError):  # a rule that we cannot bound may still train well
        remote = itertools.filterfalse(math.isnan, map(curvature_at, REMOTE))
        if curvature_at(NEAR) < -FLAT and next(remote, 0) < -REMOTE_FLAT:
            return _bound(rule, n_members, joint=True, distance=NEAR)
    return math.inf


def rule_upper(rule: Rule, n_members: int, joint: bool) -> float:
    """The bound of a user's rule, if it is the same near the target and far from it."""
    near, far = (_bound(rule, n_members, joint, distance) for distance in (NEAR, FAR))
    if not math.isclose(near, far, rel_tol=1e-6):
        raise ValueError(
            f"this rule's curvature changes with the outputs, so it has no single bound: it is {near:g} where the "
            f"members are near their target, and {far:g} where they are up to {FAR:g} from it"
        )
    return near
