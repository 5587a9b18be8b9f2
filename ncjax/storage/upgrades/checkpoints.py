"""The checkpoints of formats 1 to 4, as today's."""

import ast
import re
from collections.abc import Sequence
from typing import Any, cast

import numpy as np

from ncjax.storage.arrays import by_path
from ncjax.storage.file import Stored, digest_of

FORMER_NAMES = {"models": "forests"}  # of the files in a checkpoint

_MEMBER_DEFAULTS = {  # as text, in the order in which formats 1 to 4 listed the settings
    "MLP": {"hidden": "(16,)", "activation": "'relu'", "output": "'linear'", "init_range": "None"},
    "BatchEnsemble": {"hidden": "(64, 64)", "activation": "'relu'"},
    "Forest": {"trees": None, "n_leaves": None, "categories": "()", "gives_logs": "False"},
    "TabularMLP": {
        "hidden": "(8, 16)",
        "activation": "'silu'",
        "ramp_scale": "1.0",
        "penalty": "0.0",
        "gate_penalty": "0.0",
        "columns": "()",
        "dropout": "0.0",
    },
}
_TIME_NAME = re.compile(r"(?i)(^|[\W_])(year|yr|date|time|timestamp|week|day|period)($|[\W_])")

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


def _member_by_name(by_position: str) -> str:
    """A built-in member's text with its settings by name, and none at its default. Once it had them all, in order."""
    values = [ast.unparse(value) for value in cast(ast.Tuple, ast.parse(by_position, mode="eval").body).elts]
    if len(values) == 4:
        kind = "MLP" if values[0].startswith("(") else "Forest"
    else:
        kind = "BatchEnsemble" if len(values) == 2 else "TabularMLP"
    # The first TabularMLP had no dropout, which is its last setting.
    settings = zip(_MEMBER_DEFAULTS[kind].items(), values, strict=False)
    changed = [f"{name}={value}" for (name, default), value in settings if value != default]
    return f"{kind}({', '.join(changed)})"


def _fingerprint_from_3(stored: dict[str, Any], given: dict[str, Any], splits: Sequence[Any]) -> dict[str, Any]:
    if stored.get("patience") == _NEVER_STOPS and given.get("patience") != _NEVER_STOPS:
        stored = stored | {"patience": None, "keep_best": True}
    # A setting at its default was left out, or None.
    defaults = {"combiner": "centroid", "keep_best": stored.get("patience") is not None, "divergence_factor": 1000}
    stored = stored | {name: value for name, value in defaults.items() if stored.get(name) is None}
    # An estimator gave each split its first training row to test on, and had its one step scale in float64.
    untested = [(train, validation, train[:1]) for train, validation, test in splits if not len(test)]
    if untested:
        for name, digest in {"folds": digest_of(untested), "step_scale": digest_of(np.ones(1))}.items():
            if stored.get(name) == digest:
                stored[name] = given[name]
    return stored


def upgraded_fingerprint(manifest: Stored, given: dict[str, Any], splits: Sequence[Any]) -> dict[str, Any]:
    """The manifest's fingerprint as today's code would have written it.

    A digest cannot be undone, so this also needs the `given` fingerprint of the call that resumes, and its `splits`.
    """
    stored = manifest.metadata["fingerprint"]
    if manifest.version <= 3:
        stored = _fingerprint_from_3(stored, given, splits)
    if manifest.version <= 4 and isinstance(stored.get("member"), str):
        stored = stored | {"member": _member_by_name(stored["member"])}
    return stored


def named_times(features: Sequence[dict[str, Any]]) -> tuple[str, ...]:
    """The times of a fit that was begun before format 5: its dates, and the numbers that had such a name."""
    dates = [feature["name"] for feature in features if feature["kind"] == "date"]
    numbers = [feature["name"] for feature in features if feature["kind"] == "number"]
    return (*dates, *filter(_TIME_NAME.search, numbers))


def _forest_from_4(fields: dict[str, Any]) -> dict[str, Any]:
    """A forest as any model is saved. It was kept as the fields of its `Model`, less the loss."""
    variables = {"params": fields["params"], "state": fields["member_state"], "shared_state": fields["shared_state"]}
    return fields | {
        "network": {"kind": "Forest"} | fields["network"],
        "n_members": len(fields["params"]),
        "arrays": by_path(variables),
        "emitted": None,
        "witness": None,
        "prior": None,
    }


def upgraded_data(name: str, data: Any, version: int) -> Any:
    """The plain data that an estimator's checkpoint holds under this name. Format 4 was the first to hold any."""
    if version > 4:
        return data
    if name == "models":
        return [_forest_from_4(fields) for fields in data]
    # The plan. That release looked for no ids and no made-up rows, and kept no digest of the table.
    unknown = {"ids": (), "made_up": np.zeros(0, int), "copies": None, "table": None}
    return data | unknown | {"times": named_times(data["features"])}


def upgraded_arrays(stored: Stored, paths: list[str], mismatch: str) -> dict[str, np.ndarray]:
    """The arrays of a fit, or of a sweep's group in training or finished, under today's `paths`."""
    if stored.version > 3:
        return stored.arrays
    arrays = _named(stored, paths, mismatch) if stored.version == 1 else stored.arrays
    if "scores.test_loss" not in paths:  # they were scored on that one training row
        arrays = {path: array for path, array in arrays.items() if path not in _TEST_SCORES}
    # A running sum was one number, without what rounding had left out of it.
    sums = {
        path: np.stack([total, np.zeros_like(total)]) for path, total in arrays.items() if path.startswith("running.")
    }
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
