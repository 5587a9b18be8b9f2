"""The compiled kernels, and the structures through which they are called."""

import ctypes
import functools
from dataclasses import dataclass
from pathlib import Path
from typing import Any

FOLDER = Path(__file__).parent
VARIANTS = {"avx512": 16, "avx2": 8, "baseline": 4}  # floats in a vector, the fastest first


def _fields(kind: Any, names: str) -> list[tuple[str, Any]]:
    return [(name, kind) for name in names.split()]


class CRows(ctypes.Structure):
    _fields_ = [*_fields(ctypes.c_void_p, "x y weight classes"), ("count", ctypes.c_int64)]


class CJob(ctypes.Structure):
    """`Job` in kernel.c."""

    _fields_ = [
        *_fields(ctypes.c_int64, "n_layers members runs packs loss optimizer keep patience shuffle batch_size"),
        *_fields(ctypes.c_int64, "epoch slab batch ends_epoch budget until steps history_length"),
        *_fields(ctypes.c_int64, "n_columns n_knots threads"),
        *_fields(
            ctypes.c_double, "own pull shift rate decay1 decay2 epsilon weight_decay divergence_factor gate_penalty"
        ),
        *_fields(ctypes.c_void_p, "widths activations columns knots penalties key rates strength_factors"),
        *_fields(ctypes.c_void_p, "weights moment1 moment2 best"),
        *_fields(ctypes.c_void_p, "strength step_scale initial_loss best_loss best_epoch stopped diverged"),
        *_fields(ctypes.c_void_p, "running history"),
        *_fields(CRows, "train probe validation"),
    ]


@dataclass(frozen=True)
class Kernel:
    lanes: int
    run: Any  # ctypes releases the GIL while it works


def _open(variant: str) -> ctypes.CDLL | None:
    try:
        library = ctypes.CDLL(str(FOLDER / f"kernel-{variant}.so"))
    except OSError:  # it was not built, or was built for another system
        return None
    for function in (library.run, library.lanes, library.job_bytes, library.most_lanes):
        function.restype = ctypes.c_int64
    library.run.argtypes = [ctypes.POINTER(CJob), ctypes.c_void_p, ctypes.c_void_p]
    if library.job_bytes() != ctypes.sizeof(CJob):
        raise ImportError("ncjax's native kernel was built from older source: install ncjax again")
    return library


@functools.cache
def kernels() -> dict[str, Kernel]:
    """Those that were built and that this processor runs, the fastest first."""
    if (baseline := _open("baseline")) is None:
        return {}
    opened = {name: _open(name) for name, lanes in VARIANTS.items() if lanes <= baseline.most_lanes()}
    return {name: Kernel(library.lanes(), library.run) for name, library in opened.items() if library}
