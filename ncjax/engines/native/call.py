"""What every call of the kernel needs: the members and their weights, checked and packed. It can score and predict."""

import ctypes
from typing import Any

import numpy as np

from ncjax.data.rows import Rows
from ncjax.engines.native.library import CJob, CRows, Kernel
from ncjax.engines.native.packs import Packing, count_gates, widths_of
from ncjax.networks.tabular import TabularMLP, as_mlp, table_of
from ncjax.theory.losses import loss_name
from ncjax.training.model import Ensemble

# In the order of kernel.c's enums.
ACTIVATIONS = ("linear", "sigmoid", "tanh", "relu", "silu", "gelu")
LOSSES = ("squared", "cross_entropy", "logistic", "poisson", "absolute")
TERMS = ("ensemble_error", "member_error", "ambiguity", "error_rate")


class Call:
    """Runs are on the first axis. Every array that C sees goes through `_point`, which checks it and keeps it alive."""

    def __init__(self, kernel: Kernel, ensemble: Ensemble, batch_rows: int = 2) -> None:
        member: Any = ensemble.member
        self.kernel, self.ensemble, self._held = kernel, ensemble, []
        mlp, widths, (n_runs, n_members, _) = as_mlp(member), widths_of(ensemble), ensemble.params[0]["bias"].shape
        self.packing = Packing.of(widths, n_members, n_runs, kernel.lanes, batch_rows, count_gates(member))
        self.n_columns = count_gates(member) or widths[0]
        self.weights, self.arrays = self.packing.pack(ensemble.params), {}
        activations = [ACTIVATIONS.index(name) for name in (*[mlp.activation] * len(mlp.hidden), mlp.output)]
        self.c = CJob(
            n_layers=len(activations),
            members=n_members,
            runs=self.packing.runs,
            packs=self.packing.packs,
            loss=LOSSES.index(loss_name(ensemble.loss)),
            batch_size=batch_rows,
            widths=self._point(widths, np.int64, (len(activations) + 1,)),
            activations=self._point(activations, np.int64, (len(activations),)),
            weights=self.weights.ctypes.data,
        )
        if isinstance(member, TabularMLP):
            self._set_table(member)
        unused = np.zeros(n_runs)  # until it trains
        self._each_run(strength=(unused, np.float32), step_scale=(unused, np.float32), stopped=(unused, np.int32))

    def _set_table(self, member: TabularMLP) -> None:
        c, table = self.c, table_of(member)
        _, first_row, size = np.unique(table.column, return_index=True, return_counts=True)
        first_knot, at = (np.cumsum(table.is_ramp) - table.is_ramp)[first_row], table.high.copy()
        at[first_row] = table.low[first_row]
        c.n_columns, c.n_knots, c.gate_penalty = len(size), table.is_ramp.sum(), member.gate_penalty
        columns = np.column_stack([table.is_ramp[first_row], size, first_row, first_knot])
        c.columns = self._point(columns, np.int64, (self.n_columns, 4))
        c.knots = self._point(
            np.column_stack([at, table.height, table.centre])[table.is_ramp], np.float32, (c.n_knots, 3)
        )
        c.penalties = self._point(table.penalty, np.float32, self.packing.widths[:1])

    def _point(self, values: Any, dtype: type, shape: tuple[int, ...]) -> int:
        array = np.ascontiguousarray(values, dtype)
        if array.shape != shape:
            raise ValueError(f"the native engine needs an array of shape {shape} here; got {array.shape}")
        self._held.append(array)
        return array.ctypes.data

    def _give(self, **arrays: np.ndarray) -> None:
        """Arrays made here, in the kernel's own layout, which it may change."""
        self.arrays |= arrays
        for name, array in arrays.items():
            setattr(self.c, name, array.ctypes.data)

    def _each_run(self, **arrays: tuple[Any, type]) -> None:
        self._give(**{name: self.packing.each_run(values, dtype) for name, (values, dtype) in arrays.items()})

    def _rows(self, rows: Rows, classifies: bool = False) -> CRows:
        capacity, n_outputs, y = rows.capacity, self.packing.widths[-1], np.asarray(rows.y)
        if not 0 < rows.count <= capacity < 2**31:
            raise ValueError(f"{capacity} rows cannot hold a count of {rows.count}")
        has_labels = y.dtype.kind == "i"  # which C compares, and never uses as an index
        classes = self.ensemble.loss.classes(y[: rows.count]) if classifies or has_labels else None
        return CRows(
            x=self._point(rows.x, np.float32, (capacity, self.n_columns)),
            y=None if has_labels else self._point(y.reshape(capacity, -1), np.float32, (capacity, n_outputs)),
            weight=self._point(rows.weight, np.float32, (capacity,)),
            classes=None if classes is None else self._point(classes, np.int32, (int(rows.count),)),
            count=rows.count,
        )

    def _run(self, c: CJob, scores: int | None = None, outputs: int | None = None) -> int:
        done = self.kernel.run(ctypes.byref(c), scores, outputs)
        if done < 0:
            raise MemoryError("the native engine found no memory for its activations: reduce n_members or the widths")
        return done

    def measure(self, rows: Rows, classifies: bool = False) -> dict[str, np.ndarray]:
        """Each run's weighted mean of each term."""
        scores, self.c.validation = np.zeros((self.packing.packs * self.packing.runs, 4)), self._rows(rows, classifies)
        self._run(self.c, scores=scores.ctypes.data)
        with np.errstate(over="ignore"):
            return dict(zip(TERMS[: 3 + classifies], scores[: self.packing.n_runs].T.astype(np.float32), strict=False))

    def outputs(self, x: np.ndarray) -> np.ndarray:
        """The one run's `(members, rows, outputs)`. It changes nothing here, so threads may share the call."""
        x, c = np.ascontiguousarray(x, np.float32), CJob.from_buffer_copy(self.c)
        if x.shape[1:] != (self.n_columns,) or len(x) >= 2**31 or self.packing.runs * self.packing.packs != 1:
            raise ValueError(f"the native engine predicts for one run, on rows of {self.n_columns}; got {x.shape}")
        c.validation = CRows(x=x.ctypes.data, count=len(x))
        outputs = np.empty((c.members, len(x), self.packing.widths[-1]), np.float32)
        self._run(c, outputs=outputs.ctypes.data)
        return outputs
