"""Heads on one trunk."""

from dataclasses import dataclass, replace

import jax
from jax import Array

from ncjax.networks.independent import Independent
from ncjax.networks.mlp import as_trunk
from ncjax.networks.protocol import (
    Inputs,
    Member,
    Variables,
    check_protocol,
    code_columns,
    output_range,
    takes_integers,
)
from ncjax.theory.arrays import as_float

TRUNK = 2**31 - 1  # sets the trunk's keys apart from every head's


@dataclass(frozen=True)
class Shared:
    r"""An ensemble whose members are heads on one trunk, which runs once a batch (Shi et al. 2018).

    $$f_i(x) = \text{head}_i(\text{trunk}(x))$$

    Each head takes its own gradient and the trunk the mean of theirs, so M equal heads train as one network would.
    Give it as `Recipe(network=...)`.

    Attributes:
        trunk: a member whose outputs are the heads' inputs, such as `from_flax(...)` with dropout and batch
            norm. A trained one starts from its weights. Of an `MLP`, the hidden layers are the trunk.
        head: a member, of which the ensemble has copies.
        frozen: whether only the heads train. The trunk then keeps its weights and batch statistics to the bit, runs
            as it does in prediction, with no dropout, and has no backward pass and no optimiser.

    Examples:
        >>> import ncjax
        >>> recipe = ncjax.Recipe(network=ncjax.Shared(ncjax.MLP((32,)), ncjax.MLP(())), n_members=16)
        >>> state = ncjax.init(jax.random.key(0), recipe, *ncjax.datasets.heart())
        >>> state.shared_params[0]["kernel"].shape, state.params[0]["kernel"].shape
        ((13, 32), (16, 32, 1))
    """

    trunk: Member
    head: Member
    frozen: bool = False

    _output_range = property(lambda self: output_range(self.head))
    _takes_integers = property(lambda self: takes_integers(self.trunk))
    _code_columns = property(lambda self: code_columns(self.trunk))
    _is_frozen = property(lambda self: self.frozen)

    def __post_init__(self) -> None:
        check_protocol("trunk", self.trunk, is_network=False)
        check_protocol("head", self.head, is_network=False)
        as_trunk(self.trunk)
        if not isinstance(self.frozen, bool):
            raise TypeError(f"frozen must be True or False; got {self.frozen!r}")

    def _features(self, variables: Variables, x: Inputs, key: Array, train: bool) -> tuple[Inputs, Variables]:
        trunk = as_trunk(self.trunk)
        params = variables.shared_params
        state = variables.shared_state
        key = jax.random.fold_in(key, TRUNK)
        if self.frozen:  # the gradient stops at the weights and not at the features, so that one by `x` is still right
            features, _ = trunk.apply(jax.lax.stop_gradient(params), state, x, key=key, train=False)
        else:
            features, state = trunk.apply(params, state, x, key=key, train=train)
        return jax.tree.map(as_float, features), replace(variables, shared_state=state)

    def init(self, key: Array, x: Inputs, n_members: int, n_outputs: int) -> Variables:
        """Draw new variables, as `Network.init` describes."""
        params, state = as_trunk(self.trunk).init(jax.random.fold_in(key, TRUNK), x, n_outputs)
        features, _ = self._features(Variables(shared_params=params, shared_state=state), x, key, train=False)
        heads = Independent(self.head).init(key, features, n_members, n_outputs)
        return replace(heads, shared_params=params, shared_state=state)

    def apply(self, variables: Variables, x: Inputs, *, key: Array, train: bool) -> tuple[Array, Variables]:
        """Run the trunk once and then every head, as `Network.apply` describes."""
        features, variables = self._features(variables, x, key, train)
        return Independent(self.head).apply(variables, features, key=key, train=train)
