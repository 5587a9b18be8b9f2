import gc
import itertools
import os
import signal
from pathlib import Path

import jax
import pytest
from hypothesis import settings


def configure_jax(option, value):
    """Here, and through the environment in subprocesses. A value that the environment already has stands."""
    if option.upper() not in os.environ:
        os.environ[option.upper()] = str(value)
        jax.config.update(option, value)


# Most of the suite's time is compilation. So it compiles plainly, and workers, subprocesses and later runs share
# what is compiled. `.ci/run` repeats the tests marked `optimised` with JAX_DISABLE_MOST_OPTIMIZATIONS=0, as users run.
configure_jax("jax_disable_most_optimizations", True)
configure_jax("jax_compilation_cache_dir", str(Path(__file__).with_name(".jax_cache")))
configure_jax("jax_persistent_cache_min_compile_time_secs", 0.0)
if jax.config.read("jax_disable_most_optimizations") and jax.__version_info__ < (0, 11):
    os.environ.setdefault("XLA_FLAGS", "--xla_cpu_use_fusion_emitters=false --xla_cpu_parallel_codegen_split_count=1")
# Tracing makes millions of objects that JAX keeps. At its usual pace the collector spends a tenth of the time on them.
gc.set_threshold(200_000, 50, 1000)
# A shell's background jobs ignore Ctrl-C, and so would the processes that the tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)
# Each worker has one core, which the idle threads of another's BLAS would spin on.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ["MPLBACKEND"] = "Agg"
jax.config.update("jax_numpy_rank_promotion", "raise")
settings.register_profile("quick", derandomize=True, max_examples=20, deadline=None, database=None)
settings.load_profile("quick")


def pytest_addoption(parser):
    parser.addoption("--require-namespaces", action="store_true", help="fail, not skip, without network namespaces")
    parser.addoption("--kernels", type=Path, help="a folder of other builds of the native kernel, as with sanitizers")


def pytest_configure(config):
    if folder := config.getoption("--kernels"):
        from ncjax.engines.native import library

        library.FOLDER = folder


@pytest.hookimpl(tryfirst=True)  # before `-m` chooses
def pytest_collection_modifyitems(items):
    for _, group in itertools.groupby(items, lambda item: item.nodeid.partition("[")[0]):
        cases = list(group)
        if marker := cases[0].get_closest_marker("slow_after"):
            for case in cases[marker.args[0] :]:
                case.add_marker("slow")


@pytest.fixture(autouse=True, scope="module")
def room_for_programs():
    """Each compiled program that JAX keeps holds some mappings of memory, and Linux allows a process 65,530."""
    mappings = Path("/proc/self/maps")
    if mappings.exists() and mappings.read_bytes().count(b"\n") > 35_000:
        jax.clear_caches()


@pytest.fixture
def float64():
    with jax.enable_x64(True):
        yield


@pytest.fixture
def on_the_cpu():
    """For what holds only where the default device is no accelerator."""
    with jax.default_device(jax.devices("cpu")[0]):
        yield


@pytest.fixture
def optimised(monkeypatch):
    """Compile as users do, in subprocesses too."""
    plain = jax.config.read("jax_disable_most_optimizations")
    monkeypatch.setenv("JAX_DISABLE_MOST_OPTIMIZATIONS", "0")
    jax.config.update("jax_disable_most_optimizations", False)
    yield
    jax.config.update("jax_disable_most_optimizations", plain)


@pytest.fixture
def compilations():
    """A list that gains an entry for every program that XLA compiles."""
    seen = []

    def listen(event, duration, **_):
        if event.endswith("backend_compile_duration"):
            seen.append(event)

    jax.monitoring.register_event_duration_secs_listener(listen)
    yield seen
    jax.monitoring.unregister_event_duration_listener(listen)
