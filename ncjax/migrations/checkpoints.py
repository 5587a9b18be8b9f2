"""The checkpoints of fits and sweeps in formats 1 to 3, as today's. The names and numbers here must never change."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ncjax.storage import Stored, digest_of

_NEVER_STOPS = 2**30  # the patience that meant `keep_best` in format 1
_TEST_SCORES = tuple(f"scores.{name}" for name in ("test_loss", "member_loss", "ambiguity", "error_rate"))

# Format 1 numbered its arrays, in this order.
_STATE = ("params", "member_state", "optimizer_state", "key", "steps")
_VERDICT = ("best.params", "best.member_state", "best_loss", "best_epoch", "stopped", "diverged")
_RUNS = [
    f"runs.{name}" for name in (*(f"state.{n}" for n in _STATE), "strength", "step_scale", "initial_loss", *_VERDICT)
]
_BLOCK = (*_RUNS, "epoch", "slab", "batch", "running", "history")
_MODELS = ("models.params", "models.member_state", "models.best_epoch", "models.diverged")


def upgraded_fingerprint(manifest: Stored, given: dict[str, Any], splits: Sequence[Any]) -> dict[str, Any]:
    """The manifest's fingerprint as today's code would have written it.

    A digest cannot be undone, so this also needs the `given` fingerprint of the call that resumes, and its `splits`.
    """
    stored = manifest.metadata["fingerprint"]
    if manifest.version > 3:
        return stored
    if stored.get("patience") == _NEVER_STOPS != given.get("patience"):
        stored = stored | {"patience": None, "keep_best": True}
    # A setting at its default was left out, or None.
    defaults = {"combiner": "centroid", "keep_best": stored.get("patience") is not None, "divergence_factor": 1000}
    stored = stored | {name: value for name, value in defaults.items() if stored.get(name) is None}
    if str(stored.get("member")).removesuffix(")") + ", 0.0)" == given.get("member"):  # a TabularMLP had no dropout
        stored["member"] = given["member"]
    # An estimator gave each split its first training row to test on, and had its one step scale in float64.
    if untested := [(train, validation, train[:1]) for train, validation, test in splits if not len(test)]:
        for name, digest in {"folds": digest_of(untested), "step_scale": digest_of(np.ones(1))}.items():
            if stored.get(name) == digest:
                stored[name] = given[name]
    return stored


def upgraded_arrays(stored: Stored, paths: list[str], mismatch: str) -> dict[str, np.ndarray]:
    """The arrays of a fit, or of a sweep's group in training or finished, under today's `paths`."""
    if stored.version > 3:
        return stored.arrays
    arrays = _named(stored, paths, mismatch) if stored.version == 1 else stored.arrays
    if "scores.test_loss" not in paths:  # they were scored on that one training row
        arrays = {path: array for path, array in arrays.items() if path not in _TEST_SCORES}
    # A running sum was one number, without what rounding had left out of it.
    sums = {path: np.stack([own, np.zeros_like(own)]) for path, own in arrays.items() if path.startswith("running.")}
    return arrays | sums


def _named(stored: Stored, paths: list[str], mismatch: str) -> dict[str, np.ndarray]:
    """Format 1's numbered arrays, each under its path."""
    if stored.metadata is None:
        fields = _BLOCK
    elif "scores" in stored.metadata:
        fields = (*(f"scores.{name}" for name in stored.metadata["scores"]), *_MODELS)
    else:
        fields = (*_RUNS, *(f"blocks.{i}.{name}" for i in range(len(stored.metadata["blocks"])) for name in _BLOCK))
    ordered = [path for field in fields for path in paths if f"{path}.".startswith(f"{field}.")]
    if len(ordered) != len(stored.arrays):
        raise ValueError(f"{mismatch}: it has {len(stored.arrays)} arrays where {len(ordered)} are needed")
    return {path: stored.arrays[str(i)] for i, path in enumerate(ordered)}
