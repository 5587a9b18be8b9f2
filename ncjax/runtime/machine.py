"""The cores, devices and JAX settings that the caller has given us."""

import contextlib
import contextvars
import os
from collections.abc import Callable, Generator
from typing import Any, TypeVar

import jax
import joblib

T = TypeVar("T")

_n_jobs: contextvars.ContextVar[int] = contextvars.ContextVar("n_jobs", default=-1)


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


def count_workers() -> int:
    """How many threads may train: one for each accelerator, or each core, as a loop of small steps uses only one.

    joblib shares the cores among its workers by OMP_NUM_THREADS. That limit holds unless `n_jobs` names a number.
    """
    devices = usable_devices()
    n_jobs = _n_jobs.get()
    cores = joblib.cpu_count() if devices[0].platform == "cpu" else 0
    if n_jobs > 0:
        return min(n_jobs, max(len(devices), cores))
    limit = os.environ.get("OMP_NUM_THREADS", "").split(",")[0].strip()  # a list has a number for each level of nesting
    if limit.isdecimal() and int(limit):
        cores = min(cores, int(limit))
    return max(1, max(len(devices), cores) + 1 + n_jobs)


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
