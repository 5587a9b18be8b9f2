"""An ensemble of different members."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jax import Array

from ncjax.networks.protocol import (
    Inputs,
    Member,
    Separate,
    Variables,
    code_columns,
    member_key,
    output_range,
    takes_integers,
)
from ncjax.theory.arrays import as_float
from ncjax.theory.targets import Range


def _inputs_for(member: Member, x: Inputs) -> Inputs:
    return x if takes_integers(member) else jax.tree.map(as_float, x)


@dataclass(frozen=True)
class Mixed:
    """One each of several members. Member i gets the keys that it would get among copies of itself."""

    members: tuple[Member, ...]

    _takes_integers = property(lambda self: any(map(takes_integers, self.members)))
    _code_columns = property(lambda self: [column for member in self.members for column in code_columns(member)])

    @property
    def _output_range(self) -> Range:
        lows, highs = zip(*map(output_range, self.members), strict=True)
        return min(lows), max(highs)

    def init(self, key: Array, x: Inputs, n_members: int, n_outputs: int) -> Variables:
        """Draw new variables, as `Network.init` describes."""
        params = []
        states = []
        for i, member in enumerate(self.members, 1):
            member_params, state = member.init(jax.random.fold_in(key, i), _inputs_for(member, x), n_outputs)
            params.append(member_params)
            states.append(state)
        return Variables(params=Separate(params), member_state=Separate(states))

    def apply(self, variables: Variables, x: Inputs, *, key: Array, train: bool) -> tuple[Array, Variables]:
        """Run all members on a batch, as `Network.apply` describes."""
        outputs = []
        states = []
        for i, (member, params, state) in enumerate(
            zip(self.members, variables.params, variables.member_state, strict=True)
        ):
            f, state = member.apply(params, state, _inputs_for(member, x), key=member_key(member, key, i), train=train)
            outputs.append(as_float(f))
            states.append(state)
        shapes = {f.shape for f in outputs}
        if len(shapes) > 1:
            raise ValueError(f"every member must give outputs of one shape; they give {sorted(shapes)}")
        return jnp.stack(outputs), Variables(params=variables.params, member_state=Separate(states))
