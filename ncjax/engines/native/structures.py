"""The enumerations and structures of call.h, which says what each field is. The order here must be the same."""

from ctypes import POINTER, Structure, c_double, c_float, c_int64, c_uint32, c_void_p
from typing import Any

ACTIVATIONS = ("linear", "sigmoid", "tanh", "relu", "silu", "gelu")
LOSSES = ("squared", "cross_entropy", "logistic", "poisson", "absolute")
KEEP_NONE, KEEP_BEST, KEEP_LAST = range(3)
BLOCK_ROWS = 2  # of pack.h
TERMS = ("ensemble_error", "member_error", "ambiguity", "error_rate")  # the fields of `Terms`, which are doubles
CURVES = TERMS[:3]  # those that a history has


def _structure(name: str, *runs_of_fields: tuple[Any, str]) -> Any:
    """A C structure, from pairs of a type and the names of successive fields that have it."""
    fields = [(field, kind) for kind, names in runs_of_fields for field in names.split()]
    return type(name, (Structure,), {"_fields_": fields, "__slots__": ()})  # without slots, a misspelt field is lost


Rows = _structure("Rows", (c_int64, "count"), (c_void_p, "x y classes weight member_weight position prior"))
Network = _structure("Network", (c_int64, "members runs packs loss n_layers"), (c_void_p, "widths activations weights"))
Table = _structure(
    "Table",
    (c_int64, "n_columns n_knots"),
    (c_void_p, "columns knots penalties"),
    (c_float, "gate_penalty"),
    (c_uint32, "dropout"),
)
Rule = _structure("Rule", (c_float, "own pull shift"), (c_void_p, "strength_factors"))
Sampling = _structure("Sampling", (c_int64, "n_limits"), (c_void_p, "limits"), (c_float, "copy_weight"))
Optimizer = _structure(
    "Optimizer",
    (c_int64, "kind steps"),
    (c_float, "rate"),
    (c_void_p, "rates"),
    (c_double, "decay1 decay2"),
    (c_float, "epsilon weight_decay"),
    (c_void_p, "moment1 moment2"),
)
Loop = _structure(
    "Loop",
    (c_int64, "epoch slab batch steps ends_epoch budget until batch_size shuffle orders_differ"),
    (c_void_p, "keys"),
    (c_int64, "keep patience to_the_end"),
    (c_double, "divergence_factor"),
    (c_int64, "threads"),
)
Runs = _structure("Runs", (c_void_p, "key strength step_scale initial_loss best_loss best_epoch stopped diverged best"))
Curve = _structure("Curve", (c_void_p, "running train validation"))
History = _structure("History", (c_int64, "epochs"), (c_void_p, "weight"), (Curve, " ".join(CURVES)))
Call = _structure(
    "Call",
    (Network, "network"),
    (Table, "table"),
    (Rule, "rule"),
    (Sampling, "sampling"),
    (Optimizer, "optimizer"),
    (Loop, "loop"),
    (Runs, "runs"),
    (POINTER(History), "history"),
    (Rows, "train probe validation"),
)
Forest = _structure("Forest", (c_int64, "members trees n_leaves features outputs"), (c_void_p, "splits leaves"))
