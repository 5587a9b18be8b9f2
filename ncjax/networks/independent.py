"""The papers' ensemble: copies of one member, each with weights of its own."""

from dataclasses import dataclass, replace

import jax
import jax.numpy as jnp
from jax import Array

from ncjax.networks.protocol import (
    Buffers,
    Inputs,
    Member,
    Params,
    Variables,
    code_columns,
    count_members,
    member_key,
    output_range,
    takes_integers,
)


@dataclass(frozen=True)
class Independent:
    """Copies of one member. Member i's weights depend on the key and i alone, which pairs ensembles of any size."""

    member: Member

    _output_range = property(lambda self: output_range(self.member))
    _takes_integers = property(lambda self: takes_integers(self.member))
    _code_columns = property(lambda self: code_columns(self.member))

    def init(self, key: Array, x: Inputs, n_members: int, n_outputs: int) -> Variables:
        """Draw new variables, as `Network.init` describes."""

        def init(i: Array) -> tuple[Params, Buffers]:
            return self.member.init(jax.random.fold_in(key, i), x, n_outputs)

        params, state = jax.vmap(init)(1 + jnp.arange(n_members))
        return Variables(params=params, member_state=state)

    def apply(self, variables: Variables, x: Inputs, *, key: Array, train: bool) -> tuple[Array, Variables]:
        """Run all members on a batch, as `Network.apply` describes."""

        def apply(params: Params, state: Buffers, i: Array) -> tuple[Array, Buffers]:
            return self.member.apply(params, state, x, key=member_key(self.member, key, i), train=train)

        outputs, state = jax.vmap(apply)(variables.params, variables.member_state, jnp.arange(count_members(variables)))
        return outputs, replace(variables, member_state=state)
