"""Fixed features `(M, rows, H)` for members that train only their output weights."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from ncjax.runtime.machine import full_precision


def _scaled(x: Any, length_scale: float) -> Array:
    x = jnp.asarray(x)
    if x.ndim != 2:
        raise ValueError(f"x must have shape (rows, features); got {x.shape}")
    if isinstance(length_scale, int | float) and not length_scale > 0:
        raise ValueError(f"length_scale must be positive; got {length_scale!r}")
    return x / length_scale


@full_precision()
def fourier_features(key: Array, x: Any, *, n_members: int, n_features: int, length_scale: float = 1.0) -> Array:
    r"""Make random Fourier features of the Gaussian kernel for `linear_path`, with another draw for each member.

    $$φ(x) = \sqrt{2 / H} \cos(ω \cdot x / \text{length scale} + b)$$

    Each ω is standard normal, and each b is uniform from 0 to 2π (Rahimi & Recht 2007).

    Args:
        key: a JAX key. The same key gives the same functions, so use it for training rows and new rows alike.
        x: the inputs, `(rows, features)`.
        n_members: the ensemble's size, M.
        n_features: how many features each member gets, H.
        length_scale: the kernel's width, in the units of `x`.

    Returns:
        The features, `(M, rows, H)`.
    """
    x = _scaled(x, length_scale)
    frequency_key, phase_key = jax.random.split(key)
    frequencies = jax.random.normal(frequency_key, (n_members, x.shape[1], n_features), jnp.float32)
    phases = jax.random.uniform(phase_key, (n_members, 1, n_features), jnp.float32, maxval=2 * jnp.pi)
    return (2 / n_features) ** 0.5 * jnp.cos(jnp.einsum("nd,mdh->mnh", x, frequencies) + phases)


def rbf_features(x: Any, centres: Any, *, length_scale: float = 1.0) -> Array:
    r"""Make Gaussian radial basis functions for `linear_path`, around each member's own centres.

    $$φ(x) = \exp\left(-\frac{‖x - c‖^2}{2 \cdot \text{length scale}^2}\right)$$

    Args:
        x: the inputs, `(rows, features)`.
        centres: H centres c for each member, `(M, H, features)`.
        length_scale: the functions' width, in the units of `x`.

    Returns:
        The features, `(M, rows, H)`.
    """
    x = _scaled(x, length_scale)
    centres = jnp.asarray(centres) / length_scale
    if centres.ndim != 3 or centres.shape[2] != x.shape[1]:
        raise ValueError(f"centres must have shape (members, H, {x.shape[1]}); got {centres.shape}")
    return jax.lax.map(
        lambda member_centres: jnp.exp(-0.5 * ((x[:, None] - member_centres[None]) ** 2).sum(-1)), centres
    )
