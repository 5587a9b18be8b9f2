"""The builds of the kernel that this processor runs."""

import ctypes
import functools
from pathlib import Path
from typing import Any

from ncjax.engines.native import structures

FOLDER = Path(__file__).parent
VARIANTS = {"avx512": 16, "avx2": 8, "baseline": 4}  # floats in a vector, the fastest first


class Kernel:
    """One build's entry points, which kernel.c describes. ctypes releases the GIL while they work."""

    def __init__(self, path: Path) -> None:
        library = ctypes.CDLL(str(path))

        def entry(name: str, *arguments: Any) -> Any:
            return ctypes.CFUNCTYPE(ctypes.c_int64, *arguments)((f"ncjax_{name}", library))

        if not hasattr(library, "ncjax_sum_leaves") or entry("call_bytes")() != ctypes.sizeof(structures.Call):
            raise ImportError("ncjax's native kernel was built from other source: install ncjax again")
        call = ctypes.POINTER(structures.Call)
        rows = ctypes.POINTER(structures.Rows)
        self.lanes = entry("lanes")()
        self.most_lanes = entry("most_lanes")()
        self.train = entry("train", call)
        self.score = entry("score", call, rows, ctypes.c_void_p)
        self.predict = entry("predict", call, rows, ctypes.c_void_p)
        self.tabulate_priors = entry("tabulate_priors", call, rows, ctypes.c_void_p)
        forest = ctypes.POINTER(structures.Forest)
        self.sum_leaves = entry("sum_leaves", forest, ctypes.c_void_p, ctypes.c_int64, ctypes.c_void_p)


def _open(variant: str) -> Kernel | None:
    try:
        return Kernel(FOLDER / f"kernel-{variant}.so")
    except OSError:  # it was not built, or was built for another system
        return None


@functools.cache
def kernels() -> dict[str, Kernel]:
    """The variants that were built and that this processor runs, by name, the fastest first."""
    baseline = _open("baseline")
    if baseline is None:
        return {}
    opened = {name: _open(name) for name, lanes in VARIANTS.items() if lanes <= baseline.most_lanes}
    return {name: kernel for name, kernel in opened.items() if kernel}
