"""A call of the kernel: some runs' networks, checked and packed, with which it can score and predict."""

import functools
from dataclasses import replace
from typing import Any

import numpy as np

from ncjax.engines.native import structures
from ncjax.engines.native.library import Kernel
from ncjax.engines.native.packs import Packing, aligned_zeros, count_gates, widths_of
from ncjax.engines.native.structures import ACTIVATIONS, CURVES, LOSSES, TERMS
from ncjax.networks.mlp import MLP
from ncjax.networks.tabular import TabularMLP, as_mlp, table_of
from ncjax.runtime.keys import bits_below
from ncjax.theory.losses import loss_name
from ncjax.training.ensemble import Ensemble
from ncjax.training.rows import Rows, row_weights


def succeeded(result: int) -> int:
    """An entry point's result, unless that says that it failed."""
    if result < 0:
        raise MemoryError("the native engine found no memory for its activations: reduce n_members or the widths")
    return result


def _priors_of(ensemble: Ensemble) -> Ensemble:
    """The ensemble whose outputs are what the priors add to this one's last sums."""
    assert ensemble.prior is not None
    *hidden, last = ensemble.prior.variables.params
    scale = np.asarray(ensemble.prior.scale)[..., None]
    last = last | {"kernel": scale[..., None] * np.asarray(last["kernel"]), "bias": scale * np.asarray(last["bias"])}
    member = replace(ensemble.member, output="linear") if isinstance(ensemble.member, MLP) else ensemble.member
    return replace(ensemble, member=member, params=(*hidden, last), prior=None)


class Call:
    """A `Call` of call.h, in `c`, with the arrays that it points to. The ensemble has its runs on the first axis."""

    def __init__(self, kernel: Kernel, ensemble: Ensemble, batch_rows: int = 2) -> None:
        member: Any = ensemble.member
        mlp = as_mlp(member)
        widths = widths_of(ensemble)
        n_runs, n_members, _ = ensemble.params[0]["bias"].shape
        self.kernel = kernel
        self.loss = ensemble.loss
        self._ensemble = ensemble
        self._batch_rows = batch_rows
        self._held = []
        self.packing = Packing.of(widths, n_members, n_runs, kernel.lanes, batch_rows, count_gates(member))
        self.n_features = count_gates(member) or widths[0]
        self.weights = self.packing.pack(ensemble.params)
        activations = [ACTIVATIONS.index(name) for name in (*[mlp.activation] * len(mlp.hidden), mlp.output)]
        network = structures.Network(
            members=n_members,
            runs=self.packing.runs,
            packs=self.packing.packs,
            loss=LOSSES.index(loss_name(ensemble.loss)),
            n_layers=len(activations),
            widths=self.point(widths, np.int64, (len(activations) + 1,)),
            activations=self.point(activations, np.int64, (len(activations),)),
            weights=self.weights.ctypes.data,
        )
        self.c = structures.Call(network=network)
        if isinstance(member, TabularMLP):
            self.c.table = self._table(member)

    def point(self, values: Any, dtype: type, shape: tuple[int, ...]) -> int:
        """The address of the values as an array of this type and shape, which lives as long as the call does."""
        array = np.ascontiguousarray(values, dtype)
        if array.shape != shape:
            raise ValueError(f"the native engine needs an array of shape {shape} here; got {array.shape}")
        self._held.append(array)
        return array.ctypes.data

    def _table(self, member: TabularMLP) -> Any:
        table = table_of(member)
        _, first_row, size = np.unique(table.column, return_index=True, return_counts=True)
        first_knot = (np.cumsum(table.is_ramp) - table.is_ramp)[first_row]
        at = table.high.copy()
        at[first_row] = table.low[first_row]
        columns = np.column_stack([table.is_ramp[first_row], size, first_row, first_knot])
        knots = np.column_stack([at, table.height, table.centre])[table.is_ramp]
        return structures.Table(
            n_columns=self.n_features,
            n_knots=len(knots),
            columns=self.point(columns, np.int64, (self.n_features, 4)),
            knots=self.point(knots, np.float32, (len(knots), 3)),
            penalties=self.point(table.penalty, np.float32, self.packing.widths[:1]),
            gate_penalty=member.gate_penalty,
            dropout=bits_below(member.dropout),
        )

    @functools.cached_property
    def _priors(self) -> "Call":
        return Call(self.kernel, _priors_of(self._ensemble), self._batch_rows)

    def prior_on(self, x: np.ndarray) -> np.ndarray | None:
        """The `prior` of call.h's `Rows` with these features; None without priors."""
        if self._ensemble.prior is None:
            return None
        x = np.ascontiguousarray(x, np.float32)
        if x.shape[1:] != (self.n_features,):
            raise ValueError(f"the priors take rows of {self.n_features}; got {x.shape}")
        prior = aligned_zeros(self.packing.prior_shape(len(x)))
        rows = structures.Rows(count=len(x), x=x.ctypes.data)
        succeeded(self.kernel.tabulate_priors(self._priors.c, rows, prior.ctypes.data))
        return prior

    def rows(self, rows: Rows, prior: np.ndarray | None, classifies: bool = False) -> Any:
        """The rows as the kernel takes them. `prior` is `prior_on` those that count."""
        capacity = rows.capacity
        n_outputs = self.packing.widths[-1]
        y = np.asarray(rows.y)
        if not 0 < rows.count <= capacity < 2**31:
            raise ValueError(f"{capacity} rows cannot hold a count of {rows.count}")
        has_labels = y.dtype.kind == "i"  # which C compares, and never uses as an index
        classes = self.loss.classes(y[: rows.count]) if classifies or has_labels else None
        weight = np.asarray(rows.weight)
        members = self.packing.n_members
        position = rows.position
        return structures.Rows(
            count=rows.count,
            x=self.point(rows.x, np.float32, (capacity, self.n_features)),
            y=None if has_labels else self.point(y.reshape(capacity, -1), np.float32, (capacity, n_outputs)),
            classes=None if classes is None else self.point(classes, np.int32, (int(rows.count),)),
            weight=self.point(row_weights(weight), np.float32, (capacity,)),
            member_weight=None if weight.ndim == 1 else self.point(weight, np.float32, (capacity, members)),
            position=None if position is None else self.point(position, np.uint32, (capacity,)),
            prior=None if prior is None else self.point(prior, np.float32, self.packing.prior_shape(int(rows.count))),
        )

    def measure(self, rows: Rows, classifies: bool = False) -> dict[str, np.ndarray]:
        """Each run's weighted mean of each term."""
        scores = np.zeros((self.packing.packs * self.packing.runs, len(TERMS)))
        prior = self.prior_on(rows.x[: rows.count])
        succeeded(self.kernel.score(self.c, self.rows(rows, prior, classifies), scores.ctypes.data))
        with np.errstate(over="ignore"):
            by_term = scores[: self.packing.n_runs].T.astype(np.float32)
        return dict(zip(TERMS if classifies else CURVES, by_term, strict=False))

    def outputs(self, x: np.ndarray) -> np.ndarray:
        """The one run's `(members, rows, outputs)`. It changes nothing here, so threads may share the call."""
        x = np.ascontiguousarray(x, np.float32)
        if x.shape[1:] != (self.n_features,) or len(x) >= 2**31 or self.packing.runs * self.packing.packs != 1:
            raise ValueError(f"the native engine predicts for one run, on rows of {self.n_features}; got {x.shape}")
        outputs = np.empty((self.packing.n_members, len(x), self.packing.widths[-1]), np.float32)
        prior = self.prior_on(x)
        rows = structures.Rows(count=len(x), x=x.ctypes.data, prior=None if prior is None else prior.ctypes.data)
        succeeded(self.kernel.predict(self.c, rows, outputs.ctypes.data))
        return outputs
