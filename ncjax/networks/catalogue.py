"""The built-in members and networks as plain data, so that a file can name one without holding code."""

from dataclasses import fields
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
USERS = {"kind": "own"}  # a user's network, which they pass back in


def _kind_of(part: Any) -> str | None:
    """The name of a built-in member or network, or None for a user's."""
    return next((name for name, known in BUILT_IN.items() if type(part) is known), None)


def describe(part: Any) -> Any:
    """A member, a network or one of their settings, as plain data."""
    if not hasattr(part, "apply"):
        return tuple(map(describe, part)) if isinstance(part, tuple) else part
    kind = _kind_of(part)
    if kind is None:
        return USERS
    return {"kind": kind} | {name: describe(value) for name, value in vars(part).items()}


def count_user_networks(described: Any) -> int:
    """How many of the user's own networks a description holds."""
    if described == USERS:
        return 1
    if isinstance(described, dict):
        return sum(map(count_user_networks, described.values()))
    if isinstance(described, tuple):
        return sum(map(count_user_networks, described))
    return 0


def rebuild(described: Any, users: Any) -> Any:
    """What `describe` was given, with `users` in the place of the user's one network."""
    if count_user_networks(described) > (users is not None):
        raise ValueError(
            "this model has your own network: pass it, as load(path, member=from_flax(...)) or from_equinox(...). If "
            "it has several, pass member=[...] with one for each of its members, or for a whole ensemble network=..."
        )
    if not isinstance(described, dict):
        return tuple(rebuild(part, users) for part in described) if isinstance(described, tuple) else described
    if described == USERS:
        return users
    # A head's weights come from the file, so an nnx instance can stand for it as it is.
    settings = {name: rebuild(value, as_given(users)) for name, value in described.items() if name != "kind"}
    return BUILT_IN[described["kind"]](**settings)


def settings_text(part: Any) -> str | None:
    """Text that changes with any setting of a built-in that holds no other network; otherwise None.

    A setting at its default is left out, so that adding one to the class changes the text of no earlier member.
    """
    kind = _kind_of(part)
    if kind is None or any(hasattr(value, "apply") for value in vars(part).values()):
        return None
    texts = {setting: repr(getattr(part, setting.name)) for setting in fields(part)}
    changed = [f"{setting.name}={text}" for setting, text in texts.items() if text != repr(setting.default)]
    return f"{kind}({', '.join(changed)})"
