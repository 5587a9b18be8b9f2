"""A limit on the threads of NumPy's and SciPy's BLAS, which several of the user's threads can hold at once."""

import contextlib
import threading
from collections.abc import Generator

from threadpoolctl import threadpool_limits

_lock = threading.Lock()
_limit = contextlib.ExitStack()
_n_holders = 0


@contextlib.contextmanager
def one_blas_thread() -> Generator[None]:
    """A context for work whose products are small. After each, idle BLAS threads would spin on its cores.

    The limit is the whole process's, so the first to enter sets it, and the last to leave restores what was there.
    """
    global _n_holders
    with _lock:
        if not _n_holders:
            _limit.enter_context(threadpool_limits(1, "blas"))
        _n_holders += 1
    try:
        yield
    finally:
        with _lock:
            _n_holders -= 1
            if not _n_holders:
                _limit.close()
