"""Putting a flax module in training or evaluation mode, and checking that it went there."""

import dataclasses
import re
from typing import Any

import jax
from flax import linen, nnx

from ncjax.networks.flags import argument_names, flags_among
from ncjax.runtime.messages import warn


def _switches(module: Any) -> list[str]:
    """The names of the module's attributes that are True or False."""
    return [name for name, value in vars(module).items() if isinstance(value, bool)]


def check_mode(module: Any, train_flag: str | None, train: bool, moved: list[bool]) -> None:
    """Check that a call was in the right mode. `moved` says of each batch statistic whether the call changed it."""
    names = argument_names(module.__call__) + _switches(module)
    kind = type(module).__name__
    if train_flag is not None and train_flag.removeprefix("not ") not in names:
        raise ValueError(f"train_flag={train_flag!r} is no argument or attribute of {kind}")
    likely = [name for name in names if re.search("(^|_)(train|eval|infer|test)(ing|ence|$|_)", name)]
    unset = [] if flags_among(names, train, train_flag) else likely
    remedy = f"name its training flag, as from_flax(network, train_flag={(unset or ['...'])[0]!r})"
    if not train and any(moved):
        raise ValueError(
            f"{kind}'s batch statistics move in evaluation, so a prediction depends on its batch: {remedy}"
        )
    if train and moved and not any(moved):
        warn(f"{kind}'s batch statistics stand still in training. If they should not, {remedy}")
    elif train and unset:
        warn(f"{kind}'s flag {unset[0]!r} is never set. If it should be, {remedy}")


def which_moved(before: Any, after: Any) -> list[bool]:
    """For each leaf of a pytree, whether another has taken its place."""
    return [old is not new for old, new in zip(jax.tree.leaves(before), jax.tree.leaves(after), strict=True)]


def linen_in_mode(module: Any, train: bool, train_flag: str | None) -> Any:
    """A linen module with its flags set. Those of the modules that it holds are the user's choice in training."""

    def evaluating(field: Any) -> Any:
        return linen_in_mode(field, train, train_flag) if isinstance(field, linen.Module) else field

    changes: dict[str, Any] = flags_among(_switches(module), train, train_flag)
    names = [] if train else [field.name for field in dataclasses.fields(module) if field.name != "parent"]
    for name in names:
        held = getattr(module, name, None)
        changed = jax.tree.map(evaluating, held)
        if any(which_moved(held, changed)):
            changes[name] = changed
    return module.clone(**changes) if changes else module


def set_nnx_mode(module: Any, train: bool, train_flag: str | None) -> None:
    """Set the flags of an nnx module, and of all that it holds."""
    for _, part in nnx.iter_graph(module):
        if isinstance(part, nnx.Module):
            for name, value in flags_among(_switches(part), train, train_flag).items():
                setattr(part, name, value)
    (type(module).train if train else type(module).eval)(module)
