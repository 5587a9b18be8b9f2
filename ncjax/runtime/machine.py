"""What the caller has given us: cores, devices, JAX's settings, and memory, beyond which work is refused."""

import contextlib
import contextvars
import mmap
import os
from collections.abc import Callable, Generator
from pathlib import Path
from typing import Any, TypeVar

import jax
import joblib
import numpy as np
import psutil

T = TypeVar("T")

_n_jobs: contextvars.ContextVar[int] = contextvars.ContextVar("n_jobs", default=-1)

OWN_GROUPS = Path("/proc/self/cgroup")
GROUPS = Path("/sys/fs/cgroup")


@contextlib.contextmanager
def limited_threads(n_jobs: int | None) -> Generator[None]:
    """A context in which training uses at most `n_jobs` threads. As in joblib, −1 is every core and −2 all but one."""
    token = _n_jobs.set(-1 if n_jobs is None else n_jobs)
    try:
        yield
    finally:
        _n_jobs.reset(token)


def usable_devices() -> list[Any]:
    """This process's devices, or the one of `jax.default_device`."""
    chosen = jax.default_device.value
    return jax.local_devices(backend=chosen) if isinstance(chosen, str | None) else [chosen]


@contextlib.contextmanager
def on_host() -> Generator[None]:
    """A context in which JAX's default device is the CPU, unless `JAX_PLATFORMS` has left that out."""
    has_cpu = "cpu" in (jax.config.values["jax_platforms"] or "cpu")
    with jax.default_device("cpu") if has_cpu and usable_devices()[0].platform != "cpu" else contextlib.nullcontext():
        yield


@contextlib.contextmanager
def in_float64() -> Generator[None]:
    """A context in which JAX computes in float64. It does so on the CPU, as some accelerators have no such type."""
    with on_host(), jax.enable_x64(True):
        yield


@contextlib.contextmanager
def full_precision() -> Generator[None]:
    """A context, or a decorator, in which products keep all the digits of float32, as they do on a CPU.

    By default a GPU keeps three of each factor. A `jax.default_matmul_precision` that the user has set stands.
    """
    with jax.default_matmul_precision(jax.default_matmul_precision.value or "highest"):
        yield


def _within_n_jobs(available: int) -> int:
    n_jobs = _n_jobs.get()
    return min(n_jobs, available) if n_jobs > 0 else max(1, available + 1 + n_jobs)


def count_cores() -> int:
    """How many threads may work on the host, whatever JAX's devices are.

    joblib shares the cores among its workers by OMP_NUM_THREADS. That limit holds unless `n_jobs` names a number.
    """
    cores = joblib.cpu_count()
    limit = os.environ.get("OMP_NUM_THREADS", "").split(",")[0].strip()  # a list has a number for each level of nesting
    if _n_jobs.get() < 0 and limit.isdecimal() and int(limit):
        cores = min(cores, int(limit))
    return _within_n_jobs(cores)


def count_device_threads() -> int:
    """How many threads may run JAX's loops: one for each accelerator, or each core, as a small loop uses only one."""
    devices = usable_devices()
    one_for_each = _within_n_jobs(len(devices))
    return max(one_for_each, count_cores()) if devices[0].platform == "cpu" else one_for_each


def with_callers_settings(function: Callable[..., T]) -> Callable[..., T]:
    """`function` under this thread's JAX settings, such as `default_matmul_precision`, for another thread to call."""
    settings = [(option, option.value) for option in vars(jax).values() if isinstance(option, type(jax.enable_x64))]

    def run(*arguments: Any) -> T:
        with contextlib.ExitStack() as stack:
            for option, value in settings:
                if option.value != value:
                    stack.enter_context(option(value))
            return function(*arguments)

    return run


@contextlib.contextmanager
def outside_mesh() -> Generator[jax.sharding.Mesh]:
    """A context outside the mesh of `jax.set_mesh`, under which no array can go elsewhere. It yields the mesh."""
    mesh = jax.sharding.get_mesh()
    with contextlib.nullcontext() if mesh.empty else jax.set_mesh(None):
        yield mesh


def _container_limits() -> list[int]:
    """The memory limits of this process's control groups and of those above them, which psutil does not see."""
    if not OWN_GROUPS.exists():
        return []
    limits = []
    for line in OWN_GROUPS.read_text().splitlines():
        _, controller, group = line.split(":", 2)  # version 2 names no controller
        group = Path(group.lstrip("/"))
        for folder in (group, *group.parents):
            with contextlib.suppress(OSError, ValueError):  # no such limit, or "max"
                file = GROUPS / controller / folder / ("memory.limit_in_bytes" if controller else "memory.max")
                limits.append(int(file.read_text()))
    return limits


def _left_under_process_limits() -> list[int]:
    """The bytes left under this process's own limits, as `ulimit -d` and `ulimit -v` set, where psutil reads them."""
    system: Any = psutil  # whose names depend on the platform
    process = system.Process()
    if not hasattr(process, "rlimit"):
        return []
    usage = process.memory_info()
    used = {system.RLIMIT_DATA: usage.data, system.RLIMIT_AS: usage.vms}
    limits = {kind: process.rlimit(kind)[0] for kind in used}
    return [limit - used[kind] for kind, limit in limits.items() if limit != system.RLIM_INFINITY]


def available_bytes(device: Any = None) -> int:
    """The memory of an accelerator, or what this process may still take of the host's."""
    stats = device.memory_stats() if device is not None and device.platform != "cpu" else None
    if stats and "bytes_limit" in stats:
        return stats["bytes_limit"]
    return min([psutil.virtual_memory().available, *_container_limits(), *_left_under_process_limits()])


def require_memory(needed: float, reduce: str, device: Any = None) -> None:
    """Refuse work that needs more bytes than there are, and tell the user what to `reduce`."""
    available = available_bytes(device)
    if needed > available:
        raise MemoryError(
            f"this needs about {needed / 1e9:,.2f} GB and {available / 1e9:,.2f} GB are available: reduce {reduce}"
        )


def release_pages(array: Any) -> None:
    """Hand back the pages read from a memory-mapped file, so that resident memory stays flat."""
    # Not a copy-on-write map, whose changes live in those pages alone.
    if isinstance(array, np.memmap) and array.mode != "c" and hasattr(mmap, "MADV_DONTNEED"):
        mapping = getattr(array, "_mmap", None)
        if mapping is not None:
            mapping.madvise(mmap.MADV_DONTNEED)
