"""What a mesh asks of a loop: its first state must be laid out among the devices as its later ones will."""

from collections.abc import Callable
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


def _has_explicit_axes(leaf: Any) -> bool:
    return isinstance(leaf, jax.Array) and bool(jax.typeof(leaf).sharding.mesh.explicit_axes)


def with_automatic_axes(function: Callable[..., T], *arguments: Any) -> T:
    """`function(*arguments)`, within which the compiler lays out arrays that came on a mesh's explicit axes.

    Under such axes an array's type says how it is sharded, and a loop that `vmap` has spread over them is refused.
    """
    leaves, structure = jax.tree.flatten(arguments, is_leaf=lambda node: isinstance(node, list))
    on_the_mesh = {i: leaf for i, leaf in enumerate(leaves) if _has_explicit_axes(leaf)}
    if not on_the_mesh:
        return function(*arguments)

    def call(converted: dict[int, Any]) -> T:
        return function(*structure.unflatten(converted.get(i, leaf) for i, leaf in enumerate(leaves)))

    mesh = jax.typeof(leaves[min(on_the_mesh)]).sharding.mesh
    with jax.sharding.use_abstract_mesh(mesh):
        return jax.sharding.auto_axes(call, axes=mesh.explicit_axes, out_sharding=jax.P())(on_the_mesh)
