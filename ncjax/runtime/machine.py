"""The cores, devices and JAX settings that the caller has given us."""

import contextlib
import contextvars
from collections.abc import Callable, Generator
from typing import Any, TypeVar

import jax
import joblib

T = TypeVar("T")

_n_jobs: contextvars.ContextVar[int] = contextvars.ContextVar("n_jobs", default=-1)


@contextlib.contextmanager
def limited_threads(n_jobs: int | None) -> Generator[None]:
    """Within it training uses at most `n_jobs` threads. As in joblib, −1 is every core and −2 all but one."""
    token = _n_jobs.set(-1 if n_jobs is None else n_jobs)
    try:
        yield
    finally:
        _n_jobs.reset(token)


def usable_devices() -> list[Any]:
    """This process's devices, or the one of `jax.default_device`."""
    chosen = jax.default_device.value
    return jax.local_devices(backend=chosen) if isinstance(chosen, str | None) else [chosen]


def count_workers() -> int:
    """XLA runs a loop of small steps on one core, so a CPU needs a thread for each that its quota allows."""
    devices, n_jobs = usable_devices(), _n_jobs.get()
    most = max(len(devices), joblib.cpu_count()) if devices[0].platform == "cpu" else len(devices)
    return min(n_jobs, most) if n_jobs > 0 else max(1, most + 1 + n_jobs)


def with_callers_settings(function: Callable[..., T]) -> Callable[..., T]:
    """`function`, for another thread, which a `with jax.default_matmul_precision(...)` or its like does not reach."""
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
    """Leaves the mesh of `jax.set_mesh`, under which no array may be placed elsewhere, and yields it."""
    mesh = jax.sharding.get_mesh()
    with contextlib.nullcontext() if mesh.empty else jax.set_mesh(None):
        yield mesh
