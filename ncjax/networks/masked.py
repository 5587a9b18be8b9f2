"""A member that sees only some features, or uses only some hidden units."""

from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
from jax import Array

from ncjax.networks.mlp import MLP
from ncjax.networks.protocol import Member, output_range, shares_key


def hidden_widths(member: Member) -> tuple[int, ...]:
    """The layers whose units can be masked: an MLP's, and no other member's."""
    return member.hidden if isinstance(member, MLP) else ()


def without_masked_units(params: Any, units: tuple[Any, ...]) -> Any:
    """An MLP's layers, in which each unit that is not used has its outgoing weights cut."""
    if not units:
        return params
    later = zip(params[1:], units, strict=True)
    return (params[0], *(layer | {"kernel": layer["kernel"] * used[..., None]} for layer, used in later))


@dataclass(frozen=True)
class Masked:
    """A member with masks on its features and units. They are state, so that all subsets share one program."""

    member: Member

    _output_range = property(lambda self: output_range(self.member))
    _shares_key = property(lambda self: shares_key(self.member))

    def init(self, key: Array, x: Array, n_outputs: int) -> tuple[Any, dict[str, Any]]:
        """The inner member's weights, with masks that let everything through."""
        params, state = self.member.init(key, x, n_outputs)
        units = tuple(jnp.ones(width, bool) for width in hidden_widths(self.member))
        return params, {"features": jnp.ones(x.shape[1:], bool), "units": units, "member": state}

    def apply(self, params: Any, state: dict[str, Any], x: Array, *, key: Array, train: bool) -> tuple[Array, Any]:
        """Run the inner member without the features and the units that are masked."""
        params = without_masked_units(params, state["units"])
        outputs, inner_state = self.member.apply(
            params, state["member"], x * state["features"][None], key=key, train=train
        )
        return outputs, state | {"member": inner_state}
