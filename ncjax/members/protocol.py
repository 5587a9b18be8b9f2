"""What training needs of a member."""

from typing import Any, Protocol, runtime_checkable

from jax import Array


@runtime_checkable
class Member(Protocol):
    """One network, written without a member axis. It must be hashable: a frozen dataclass will do."""

    def init(self, key: Array, x: Array, n_outputs: int) -> tuple[Any, Any]:
        """Parameters and mutable state, both pytrees, for inputs like the batch `x`."""
        ...

    def apply(self, params: Any, state: Any, x: Array, *, key: Array, train: bool) -> tuple[Array, Any]:
        """Outputs `(rows, n_outputs)` for the batch `x`, and the next state."""
        ...
