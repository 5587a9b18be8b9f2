"""What `jax.shard_map` asks of a loop: its first state must vary among the devices as its later ones will."""

from typing import Any, TypeVar

import jax

T = TypeVar("T")


def _varying_axes(leaf: Any) -> frozenset[Any]:
    return jax.typeof(leaf).manual_axis_type.varying


def varying_with(tree: T, *others: Any) -> T:
    """The tree, with every array marked as varying along each mesh axis on which any of it, or of the others, does.

    It also keeps each device's gradient its own: JAX sums over the devices that of an array which they all share.
    """
    axes = frozenset().union(*map(_varying_axes, jax.tree.leaves((tree, others))))

    def marked(leaf: Any) -> Any:
        missing = axes - _varying_axes(leaf)
        return jax.lax.pcast(leaf, tuple(sorted(missing, key=str)), to="varying") if missing else leaf

    return jax.tree.map(marked, tree) if axes else tree
