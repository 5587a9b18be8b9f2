"""The built-in members and networks as plain data, so that a file can name one without holding code."""

from typing import Any

from ncjax.networks.batch_ensemble import BatchEnsemble
from ncjax.networks.forest import Forest
from ncjax.networks.masked import Masked
from ncjax.networks.mlp import MLP
from ncjax.networks.protocol import as_given
from ncjax.networks.shared import Shared
from ncjax.networks.tabular import TabularMLP

BUILT_IN: dict[str, type] = {
    "MLP": MLP,
    "Masked": Masked,
    "Shared": Shared,
    "BatchEnsemble": BatchEnsemble,
    "TabularMLP": TabularMLP,
    "Forest": Forest,
}
OWN = {"kind": "own"}  # a user's network, which they pass back in


def describe(part: Any) -> Any:
    """A member, a network or one of their settings, as plain data."""
    if hasattr(part, "apply"):
        kind = next((name for name, known in BUILT_IN.items() if type(part) is known), None)
        return {"kind": kind} | {name: describe(value) for name, value in vars(part).items()} if kind else OWN
    return tuple(map(describe, part)) if isinstance(part, tuple) else part


def count_own(described: Any) -> int:
    """How many of the user's own networks a description holds."""
    if described == OWN:
        return 1
    parts = described.values() if isinstance(described, dict) else described if isinstance(described, tuple) else ()
    return sum(map(count_own, parts))


def rebuild(described: Any, own: Any) -> Any:
    """What `describe` was given, with `own` in the place of the user's one network."""
    if count_own(described) > (own is not None):
        raise ValueError(
            "this model has your own network: pass it, as load(path, member=from_flax(...)). If it has several, or "
            "is a whole ensemble, pass what the recipe had, as member=[...] or network=..."
        )
    if not isinstance(described, dict):
        return tuple(rebuild(part, own) for part in described) if isinstance(described, tuple) else described
    if described == OWN:
        return own
    # A head's weights come from the file, so an nnx instance can stand for it as it is.
    settings = {name: rebuild(value, as_given(own)) for name, value in described.items() if name != "kind"}
    return BUILT_IN[described["kind"]](**settings)


def settings_text(part: Any) -> str | None:
    """Text that changes with any setting of a built-in that holds no other network; otherwise None."""
    if type(part) in BUILT_IN.values() and not any(hasattr(value, "apply") for value in vars(part).values()):
        return str(tuple(vars(part).values()))
    return None
