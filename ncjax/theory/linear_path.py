"""NC in closed form for members that are linear in fixed features (Reeve & Brown 2018)."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg

from ncjax.theory.arrays import check_finite


@dataclass(frozen=True, kw_only=True, eq=False)
class LinearPath:
    """The result of `linear_path`, in float64. Every array has the strengths first.

    Attributes:
        strengths: the values of λ that were given.
        weights: `(strengths, M, H)`, with a last axis for several outputs. Member m is `features[m] @ weights[s, m]`.
        degrees_of_freedom: the trace of the map from targets to fitted values.
        training_loss: the ensemble's mean squared error.
        leave_one_out_loss: its estimate for a new row, or None if it was not asked for.
    """

    strengths: np.ndarray
    weights: np.ndarray
    degrees_of_freedom: np.ndarray
    training_loss: np.ndarray
    leave_one_out_loss: np.ndarray | None

    def best_strength(self) -> float:
        """Choose a strength without validation rows.

        Returns:
            The λ with the least leave-one-out loss.
        """
        if self.leave_one_out_loss is None:
            raise ValueError("choosing a strength needs linear_path(..., leave_one_out=True)")
        return float(self.strengths[np.argmin(self.leave_one_out_loss)])

    def predict(self, features: Any) -> np.ndarray:
        """Predict at every strength.

        Args:
            features: the same fixed features, for new rows, `(M, rows, H)`.

        Returns:
            The ensemble's predictions, `(strengths, rows, ...)`.
        """
        features = _check_features(features)
        if features.shape[::2] != self.weights.shape[1:3]:
            raise ValueError(f"features must have (M, H) = {self.weights.shape[1:3]}; got shape {features.shape}")
        return np.einsum("mnh,smh...->sn...", features, self.weights, optimize=True) / len(features)


def _check_features(features: Any) -> np.ndarray:
    features = np.asarray(features)
    if features.ndim != 3 or not features.size:
        raise ValueError(f"features must have shape (members, rows, features a member); got {features.shape}")
    if not np.isfinite(features.sum()):
        check_finite("features", features.swapaxes(0, 1))
    return features


def _eigenbasis(gram: np.ndarray, n_members: int, ridge: float) -> tuple[np.ndarray, np.ndarray]:
    """The eigenvalues ρ and the basis T in which every λ's system is diagonal.

    That is Tᵀ(G + MαI)T = diag ρ and Tᵀ(D + αI)T = I, on the range of D + αI.
    """
    size = len(gram)
    width = len(gram) // n_members
    members = np.arange(n_members)
    blocks = gram.reshape(n_members, width, n_members, width)[members, :, members] + ridge * np.eye(width)
    # With a unit diagonal, a feature in small units is not mistaken for rounding.
    norms = np.sqrt(np.einsum("mii->mi", blocks))[..., None]
    norms[norms == 0] = 1
    values, vectors = np.linalg.eigh(blocks / norms / norms.mT)
    kept = values > values[:, -1:] * width * np.finfo(float).eps * 100
    whiten = vectors / norms * (kept / np.sqrt(np.where(kept, values, 1)))[:, None]

    def blockwise(blocks: np.ndarray, matrix: np.ndarray) -> np.ndarray:
        return (blocks @ matrix.reshape(n_members, width, -1)).reshape(size, -1)

    penalised = gram + n_members * ridge * np.eye(size) if ridge else gram
    whitened = blockwise(whiten.mT, blockwise(whiten.mT, penalised).T)
    kept = np.flatnonzero(kept)
    rho, vectors = linalg.eigh(whitened[np.ix_(kept, kept)], driver="evd", overwrite_a=True, check_finite=False)
    rotation = np.zeros((size, len(kept)))
    rotation[kept] = vectors
    return np.where(rho > n_members * size * np.finfo(float).eps, rho, 0), blockwise(whiten, rotation)


class _Solution(NamedTuple):
    """What either solver finds, at every strength."""

    beta: np.ndarray  # (MH, strengths, outputs)
    freedom: np.ndarray  # (strengths,)
    leverage: np.ndarray | None  # (rows, strengths): how much each row's fit follows its own target


def _solve_by_features(
    phi: np.ndarray, targets: np.ndarray, n_members: int, strengths: np.ndarray, ridge: float, leave_one_out: bool
) -> _Solution:
    """The path, solved in the space of all M·H features."""
    gram = phi.T @ phi / len(phi)
    moments = phi.T @ targets / len(phi)
    rho, basis = _eigenbasis(gram, n_members, ridge)
    curvature = n_members * (1 - strengths[:, None]) + strengths[:, None] * rho
    unstable = (curvature.min(1) <= 0) & (strengths > 1)
    if unstable.any():
        bound = n_members / (n_members - rho.min())
        raise ValueError(f"λ = {strengths[unstable][0]:g} has no minimum: these features bound it at {bound:.6g}")
    gain = np.divide(1, curvature, out=np.zeros_like(curvature), where=(curvature > 0) & (rho > 0))
    coordinates = gain.T[:, :, None] * (basis.T @ moments)[:, None]
    return _Solution(
        beta=np.tensordot(basis, coordinates, 1),
        freedom=gain @ (rho - n_members * ridge * np.square(basis).sum(0)),
        leverage=np.square(phi @ basis) @ gain.T / len(phi) if leave_one_out else None,
    )


def _solve_by_rows(
    phi: np.ndarray, targets: np.ndarray, n_members: int, strengths: np.ndarray, ridge: float, leave_one_out: bool
) -> _Solution:
    """The path, solved in the space of the rows by Woodbury's identity. With a ridge each λ is decomposed anew."""
    n_rows = len(phi)
    by_member = phi.reshape(n_rows, n_members, -1).swapaxes(0, 1) / np.sqrt(n_rows)
    norms = np.linalg.norm(by_member, axis=1, keepdims=True)
    norms = np.where(norms > 0, norms, 1) if not ridge else np.ones_like(norms)  # a ridge is not free of units
    left, singular, right = np.linalg.svd(by_member / norms, full_matrices=False)
    kept = singular**2 > singular[:, :1] ** 2 * by_member.shape[2] * np.finfo(float).eps * 100
    directions = left.swapaxes(0, 1)[:, kept]  # each member's orthonormal functions
    singular = singular[kept]

    rho = vectors = np.zeros(0)
    parts = []
    for lam in strengths:
        # Each direction's own curvature is `level / gain`; the members' coupling adds λ times a kernel to it.
        level = n_members if ridge else n_members * (1 - lam)
        gain = singular**2 / ((1 - lam) * singular**2 + ridge) if ridge else np.ones_like(singular)
        if ridge or not rho.size:
            rho, vectors = np.linalg.eigh(directions * gain @ directions.T)
            rho = np.where(abs(rho) > abs(rho).max() * len(gain) * np.finfo(float).eps * 100, rho, 0)
        curvature = level + lam * rho
        # Each direction that curves downward alone must be turned upward by the coupling.
        turned = (curvature < 0).sum() if ridge else (curvature > 0).sum()
        if lam > 1 and (level * gain < 0).sum() > turned:
            raise ValueError(f"λ = {lam:g} has no minimum with these features: lower it towards 1")
        inverse = np.divide(1, curvature, out=np.zeros(n_rows), where=rho != 0)
        coordinates = np.zeros((*kept.shape, targets.shape[1]))
        dual = vectors * inverse @ (vectors.T @ targets) / np.sqrt(n_rows)
        coordinates[kept] = (gain / singular)[:, None] * (directions.T @ dual)
        beta = (right.mT @ coordinates / norms.mT).reshape(phi.shape[1], -1)
        parts.append((beta, rho @ inverse, np.square(vectors) @ (rho * inverse)))
    betas, freedom, leverage = zip(*parts, strict=True)
    return _Solution(np.stack(betas, 1), np.array(freedom), np.stack(leverage, 1) if leave_one_out else None)


def linear_path(features: Any, y: Any, strengths: Any, *, ridge: float = 0.0, leave_one_out: bool = True) -> LinearPath:
    r"""Solve for the weights that Liu's rule converges to, at every λ, for members that are linear in fixed features.

    $$β(λ) = \left(M (1 - λ) D + λ G + M α I\right)^{+} Φ^T y / N$$

    Φ holds all members' features on the N rows, G = ΦᵀΦ/N, and D is G's diagonal blocks. Member m's weights are M
    times its part of β. See [Reeve & Brown 2018](https://arxiv.org/abs/1803.00314).

    One eigendecomposition serves every λ. It runs on the host in float64, in the space of the features or of the
    rows, whichever is much the smaller. At λ = 1 with dependent features only the fit on these rows is unique, and
    the weights are the path's limit.

    In the space of the rows, a ridge costs an eigendecomposition for each λ.

    Args:
        features: `(M, rows, H)`, each member's own fixed features. Add a column of ones for a bias.
        y: targets `(rows,)` or `(rows, outputs)`.
        strengths: values of λ. Most of the change is near 1, so space them evenly in log(1 − λ), and include 0.
        ridge: α; each member's loss gains α/2 times its squared weights.
        leave_one_out: whether to estimate the loss on new rows, from each row's residual and leverage.

    Returns:
        The `weights`, `degrees_of_freedom`, `training_loss` and `leave_one_out_loss` at each strength.

    Examples:
        Two members of three features have three degrees of freedom when independent, and six as one model.

        >>> rng = np.random.default_rng(0)
        >>> path = linear_path(rng.normal(size=(2, 50, 3)), rng.normal(size=50), [0, 1])
        >>> path.degrees_of_freedom.round(6).tolist()
        [3.0, 6.0]
    """
    features = _check_features(features)
    y = np.asarray(y, float)
    strengths = np.asarray(strengths, float)
    n_members, n_rows, width = features.shape
    if y.ndim not in (1, 2) or len(y) != n_rows:
        raise ValueError(f"features has shape {features.shape}, so y needs {n_rows} rows; got shape {y.shape}")
    check_finite("y", y)
    if strengths.ndim != 1 or not strengths.size or not np.isfinite(strengths).all():
        raise ValueError(f"strengths must be a list of finite numbers; got {strengths}")
    if np.ndim(ridge):
        raise ValueError(f"ridge must be one number: call linear_path once for each; got shape {np.shape(ridge)}")
    if np.asarray(ridge).dtype.kind not in "iuf" or not 0 <= ridge < np.inf:
        raise ValueError(f"ridge must be a number of at least 0; got {ridge!r}")

    phi = features.swapaxes(0, 1).astype(float, order="C").reshape(n_rows, -1)
    targets = y.reshape(n_rows, -1)
    if not phi.any():
        raise ValueError("features are all zero")
    solve = _solve_by_rows if n_members * width > 2 * n_rows else _solve_by_features
    beta, freedom, leverage = solve(phi, targets, n_members, strengths, float(ridge), leave_one_out)
    residuals = np.tensordot(phi, beta, 1) - targets[:, None]
    held_out_loss = None
    if leverage is not None:
        slack = 1 - leverage
        interpolates = (slack < 1e-8).any(0)  # such a fit says nothing of a row that it has not seen
        held_out = ((residuals / np.maximum(slack, 1e-8)[..., None]) ** 2).mean((0, 2))
        held_out_loss = np.where(interpolates, np.inf, held_out)
    return LinearPath(
        strengths=strengths,
        weights=np.moveaxis(n_members * beta.reshape(n_members, width, len(strengths), *y.shape[1:]), 2, 0),
        degrees_of_freedom=freedom,
        training_loss=(residuals**2).mean((0, 2)),
        leave_one_out_loss=held_out_loss,
    )
