"""Refusing work that cannot fit, and keeping memory-mapped files out of resident memory."""

import contextlib
import mmap
from pathlib import Path
from typing import Any

import numpy as np
import psutil

OWN_GROUPS = Path("/proc/self/cgroup")
GROUPS = Path("/sys/fs/cgroup")


def _container_limits() -> list[int]:
    """The memory limits of this process's control groups and of those above them, which psutil does not see."""
    limits = []
    for line in OWN_GROUPS.read_text().splitlines() if OWN_GROUPS.exists() else ():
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
