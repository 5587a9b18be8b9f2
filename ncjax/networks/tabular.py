"""A member made for tables: an MLP whose first layer has a row of weights for each category and each ramp."""

import functools
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from numbers import Integral, Real
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ncjax.networks.mlp import MLP, Layers, as_layers, check_table, count_weights, layer_activations
from ncjax.networks.protocol import ON_KERNEL, Variables, widened_type
from ncjax.runtime.keys import bits_below, random_bits, root_key
from ncjax.runtime.machine import full_precision
from ncjax.runtime.sizes import ceil_div, check_count
from ncjax.theory.arrays import check_finite

Column = int | tuple[float, ...]  # a count of categories, or a number's knots

SAMPLE_ROWS = 50_000  # for the quantiles
MOST_CATEGORIES = 2**20


class Table(NamedTuple):
    """What each row of the first layer's kernel stands for.

    A number has a row for each knot. The first is a ramp over all the knots, which is a plain linear input. Each
    other is the ramp that ends at its knot. A ramp is `height × (the share of low..high that x has passed − centre)`.
    """

    column: np.ndarray
    is_ramp: np.ndarray  # or else a category
    low: np.ndarray
    high: np.ndarray
    height: np.ndarray
    centre: np.ndarray
    penalty: np.ndarray
    init_range: np.ndarray


@dataclass(frozen=True)
class TabularMLP:
    r"""An MLP for a table of numbers and category codes, which needs no scaling and no one-hot encoding.

    Each column adds one term to the first layer, which a learned gate $g_c$ multiplies:

    $$z = b + \sum_c g_c\, e_c(x_c)$$

    For a category, $e_c$ is a learned row of weights, or 0 for a code out of range. For a number it is a linear
    term plus a ramp between each pair of knots, so it can be any line that bends at the knots. It is level beyond
    them. The ramps are the piecewise-linear encoding of Gorishniy, Rubachev & Babenko (2022).

    With `dropout`, each step of training masks some terms: that column then adds 0 for that row. The other terms are
    not scaled up, and all members of an ensemble get the same masks.

    Call `for_rows` to describe the columns. The estimators do so themselves.

    Attributes:
        hidden: the width of each hidden layer; `()` gives an additive model.
        activation: as for `MLP`.
        ramp_scale: how much the ramps count beside the linear terms. A small value gives smooth functions.
        penalty: training adds half this times the squared weights of ramps and categories to each member's loss.
        gate_penalty: training adds this times the gates' absolute values, so that useless columns close.
        columns: for each column of `x`, its count of categories or its increasing knots.
        dropout: the chance, from 0 to below 1, that a step masks a column in a row.

    Examples:
        >>> import jax, ncjax, numpy as np
        >>> x = np.column_stack([np.arange(300) % 50, np.linspace(0, 9, 300)])  # a shop's code, and a price
        >>> member = ncjax.TabularMLP().for_rows(x, categories=[0], ramps=3)
        >>> member.columns[0], len(member.columns[1])
        (50, 4)
        >>> model = ncjax.fit(jax.random.key(0), ncjax.Recipe(member=member), x, x[:, 0] % 2, 0.5)
        >>> model.params[0]["gates"].shape
        (8, 2)
    """

    hidden: tuple[int, ...] = field(default=(8, 16), metadata=ON_KERNEL)
    activation: str = field(default="silu", metadata=ON_KERNEL)
    ramp_scale: float = field(default=1.0, metadata=ON_KERNEL)
    penalty: float = field(default=0.0, metadata=ON_KERNEL)
    gate_penalty: float = field(default=0.0, metadata=ON_KERNEL)
    columns: tuple[Column, ...] = field(default=(), metadata=ON_KERNEL)
    dropout: float = field(default=0.0, metadata=ON_KERNEL)

    _takes_integers = False
    _shares_key = True
    _code_columns = property(lambda self: [i for i, column in enumerate(self.columns) if isinstance(column, int)])

    def __post_init__(self) -> None:
        object.__setattr__(self, "hidden", as_mlp(self).hidden)
        object.__setattr__(self, "columns", tuple(itertools.starmap(_checked_column, enumerate(self.columns))))
        for name in ("ramp_scale", "penalty", "gate_penalty"):
            value = getattr(self, name)
            if not (isinstance(value, Real) and 0 <= value < math.inf):
                raise ValueError(f"{name} must be a number of at least 0; got {value!r}")
        if not (isinstance(self.dropout, Real) and 0 <= self.dropout < 1):
            raise ValueError(f"dropout must be a number from 0 to below 1; got {self.dropout!r}")
        object.__setattr__(self, "dropout", float(self.dropout))

    def for_rows(self, x: Any, *, categories: Sequence[int] = (), ramps: int = 16) -> Self:
        """Describe the columns from some rows, with each number's knots at its quantiles.

        Args:
            x: `(rows, columns)` of finite numbers.
            categories: the positions of the columns that hold category codes, from 0. As in pandas, −1 is none.
            ramps: the most ramps for a number. One with no more values than knots has a knot at each.

        Returns:
            This member with its `columns`.
        """
        check_count("ramps", ramps)
        x = np.asarray(x, np.float32)
        check_table("a TabularMLP", x)
        check_finite("x", x)
        if not len(x) or set(categories) - set(range(x.shape[1])):
            raise ValueError(
                f"x needs a row, and categories must be its columns' positions; got {x.shape}, {categories}"
            )
        coded = set(categories)
        columns = [_count(i, values) if i in coded else _knots(values, ramps) for i, values in enumerate(x.T)]
        return replace(self, columns=tuple(columns))

    def init(self, key: Array, x: Array, n_outputs: int) -> tuple[Layers, tuple[()]]:
        """Make one member's weights, as `Member.init` does. Ramps start level, and gates at 1.

        Args:
            key: a JAX key.
            x: `(rows, columns)`.
            n_outputs: the last layer's width.

        Returns:
            A `{"kernel", "bias"}` for each layer, of which the first also has the `"gates"`; and an empty state.
        """
        _check_columns(self, x)
        widths = _widths(self, n_outputs)
        ranges = init_ranges(self, widths)
        weights = jax.random.uniform(key, ranges.shape, x.dtype, -1, 1) * ranges
        return as_layers(jnp.append(weights, jnp.ones(len(self.columns), x.dtype)), widths), ()

    @full_precision()
    def apply(self, params: Layers, state: Any, x: Array, *, key: Array, train: bool) -> tuple[Array, Any]:
        """Run one member, as `Member.apply` does.

        Args:
            params: from `init`.
            state: from `init`.
            x: `(rows, columns)`.
            key: a JAX key, which fixes the masks.
            train: whether columns are masked, and the penalties add to any gradient that is taken.

        Returns:
            The outputs `(rows, outputs)`, and `state`.
        """
        _check_columns(self, x)
        table = table_of(self)
        kernel = params[0]["kernel"]
        gates = params[0]["gates"]
        mask = _mask(key, x, self.dropout) if train and self.dropout else None
        if train:
            kernel = _with_gradient(kernel, table.penalty[:, None] * kernel)
            gates = _with_gradient(gates, self.gate_penalty * jnp.sign(gates))
        first_activation, *activations = layer_activations(as_mlp(self))
        a = first_activation(
            _ramps(table, kernel, gates, x, mask) + _categories(table, kernel, gates, x, mask) + params[0]["bias"][None]
        )
        for layer, activation in zip(params[1:], activations, strict=True):
            a = activation(a @ layer["kernel"] + layer["bias"][None])
        return a, state


def _mask(key: Array, x: Array, dropout: float) -> Array:
    """0 for each value of the batch `x` that a step drops, and otherwise 1."""
    rows, columns = np.indices(x.shape, sparse=True)
    return (random_bits(root_key(key), columns, rows) >= bits_below(dropout)).astype(x.dtype)


def _ramps(table: Table, kernel: Array, gates: Array, x: Array, mask: Array | None) -> Array:
    """What the numbers add to the first layer, `(rows, units)`."""
    ramps = Table(*(values[table.is_ramp] for values in table))
    passed = jnp.clip((x[:, ramps.column] - ramps.low[None]) / (ramps.high - ramps.low)[None], 0, 1)
    centred = passed - ramps.centre[None]
    if mask is not None:
        centred *= mask[:, ramps.column]
    return centred * (ramps.height * gates[ramps.column])[None] @ kernel[table.is_ramp]


def _categories(table: Table, kernel: Array, gates: Array, x: Array, mask: Array | None) -> Array:
    """What the categories add to the first layer, `(rows, units)`."""
    which, first, count = np.unique(table.column[~table.is_ramp], return_index=True, return_counts=True)
    codes = x[:, which]
    first_row = np.flatnonzero(~table.is_ramp)[first]
    is_known = (codes >= 0) & (codes < count[None].astype(x.dtype))
    rows = kernel[first_row[None] + jnp.where(is_known, codes, 0).astype(int)]
    counts = is_known.astype(x.dtype) * (1 if mask is None else mask[:, which])
    return jnp.einsum("rc,rcu->ru", counts * gates[which][None], rows)


@jax.custom_vjp
def _with_gradient(weights: Array, extra: Array) -> Array:
    """`weights`, to whose gradient `extra` is added. A rule acts at the outputs, so a penalty has no other way in."""
    return weights


_with_gradient.defvjp(lambda weights, extra: (weights, extra), lambda extra, gradient: (gradient + extra, None))


def _check_columns(member: TabularMLP, x: Array) -> None:
    check_table("a TabularMLP", x)
    if x.shape[1] != len(member.columns):
        raise ValueError(f"x has {x.shape[1]} columns, and this TabularMLP {len(member.columns)}: use its for_rows(x)")


def _checked_column(position: int, column: Any) -> Column:
    if isinstance(column, Integral):
        check_count(f"column {position}'s count of categories", column, most=MOST_CATEGORIES)
        return int(column)
    knots = np.asarray(column, np.float32)
    if knots.ndim != 1 or len(knots) < 2 or not (np.isfinite(np.ptp(knots)) and (np.diff(knots) > 0).all()):
        raise ValueError(f"column {position} must be a count of categories, or two or more increasing knots")
    return tuple(knots.tolist())


def _count(position: int, codes: np.ndarray) -> int:
    bad = (codes < -1) | (codes % 1 != 0)
    if bad.any():
        raise ValueError(
            f"column {position} must hold category codes 0, 1, ...; row {bad.argmax()} has {codes[bad][0]}"
        )
    return max(1, int(codes.max()) + 1)


def _knots(values: np.ndarray, ramps: int) -> tuple[float, ...]:
    sample = np.sort(np.append(values[:: ceil_div(len(values), SAMPLE_ROWS)], [values.min(), values.max()]))
    knots = np.unique(sample)
    if len(knots) > ramps + 1:
        knots = np.unique(sample[np.linspace(0, len(sample) - 1, ramps + 1).round().astype(int)])
    return tuple(knots) if len(knots) > 1 else (knots[0], knots[0] + max(1, abs(knots[0])))


def _table_rows(member: TabularMLP, position: int, column: Column) -> np.ndarray:
    """One column's part of the `Table`, with its fields across."""
    init_range = len(member.columns) ** -0.5
    if isinstance(column, int):
        return np.tile([position, False, 0, 0, 0, 0, member.penalty, init_range], (column, 1))
    knots = np.array(column)
    span = column[-1] - column[0]
    # The knots are quantiles, so their mean and spread standardise the column.
    linear = [position, True, knots[0], knots[-1], span / knots.std(), (knots.mean() - knots[0]) / span, 0, init_range]
    height = 2 * member.ramp_scale / math.sqrt(len(knots) - 1)  # so that the ramps' variance is the same for any count
    ramps = np.broadcast_arrays(position, True, knots[:-1], knots[1:], height, 0.5, member.penalty, 0)
    return np.vstack([linear, np.column_stack(ramps)])


@functools.lru_cache(maxsize=16)
def table_of(member: TabularMLP) -> Table:
    """The rows of the member's first kernel, column by column."""
    parts = [_table_rows(member, position, column) for position, column in enumerate(member.columns)]
    column, is_ramp, *rest = np.vstack(parts).T
    return Table(column.astype(int), is_ramp.astype(bool), *np.array(rest, np.float32))


def _widths(member: TabularMLP, n_outputs: int) -> tuple[int, ...]:
    """The rows of the first layer's kernel, and then each layer's units."""
    return (len(table_of(member).column), *member.hidden, n_outputs)


def variable_shapes(member: TabularMLP, x: Any, n_members: int, n_outputs: int) -> Variables:
    """The shapes of what `init` gives an ensemble's members, which are quicker to work out than to trace."""
    _check_columns(member, x)
    widths = _widths(member, n_outputs)
    weights = np.broadcast_to(0, (n_members, count_weights(widths) + len(member.columns)))
    dtype = widened_type(member) if x.dtype == np.uint8 else x.dtype
    params = jax.tree.map(lambda leaf: jax.ShapeDtypeStruct(leaf.shape, dtype), as_layers(weights, widths))
    return Variables(params=params, member_state=())


def count_activations(member: TabularMLP, n_outputs: int) -> int:
    """About how many numbers JAX keeps of one row, to take its gradient."""
    widths = (*member.hidden, n_outputs)
    return 3 * sum(widths) + sum(widths[0] if isinstance(column, int) else len(column) for column in member.columns)


def as_mlp(member: MLP | TabularMLP) -> MLP:
    """An MLP with the member's hidden layers and activation."""
    return member if isinstance(member, MLP) else MLP(member.hidden, member.activation)


def init_ranges(member: MLP | TabularMLP, widths: tuple[int, ...]) -> np.ndarray:
    """The limit of each weight's uniform start, in the order that `as_layers` reads."""
    rows = [np.full(n_in + 1, as_mlp(member).init_range or n_in**-0.5) for n_in in widths[:-1]]
    if isinstance(member, TabularMLP):
        rows[0] = np.concatenate([table_of(member).init_range, [len(member.columns) ** -0.5]])
    return np.concatenate(
        [np.repeat(limits, n_out) for limits, n_out in zip(rows, widths[1:], strict=True)], dtype=np.float32
    )
