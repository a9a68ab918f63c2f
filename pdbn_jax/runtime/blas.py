"""Limiting BLAS to one thread while this package's threads run.

The matrices are small and each block of species already has a thread. Busy-waiting BLAS threads beside those can make a
fit several times slower.
"""

import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache

from threadpoolctl import LibController, OpenBLASController, ThreadpoolController

_lock, _process_limits = threading.Lock(), ExitStack()
_reference_count = 0


@cache
def _get_libraries(is_scipy_loaded: bool) -> list[LibController]:
    """The search for libraries is slow, so it is repeated only once, after SciPy has loaded its own BLAS."""
    return ThreadpoolController().select(user_api="blas").lib_controllers


@contextmanager
def limit_blas_threads() -> Iterator[None]:
    """A process-wide limit is reference-counted: the last context to exit, on any thread, restores the thread count."""
    global _reference_count
    with ExitStack() as thread_limits:
        try:
            with _lock:
                _reference_count += 1
                for library in _get_libraries("scipy.linalg" in sys.modules):
                    if (thread_count := library.num_threads) > 1 and _set_thread_count(library, 1):
                        limits = thread_limits if _has_thread_local_limit(library) else _process_limits
                        limits.callback(_set_thread_count, library, thread_count)
            yield
        finally:
            with _lock:
                _reference_count -= 1
                if not _reference_count:
                    _process_limits.close()


def _has_thread_local_limit(library: LibController) -> bool:
    if isinstance(library, OpenBLASController):
        return library.threading_layer == "openmp"
    return library.internal_api == "mkl"


def _set_thread_count(library: LibController, thread_count: int) -> bool:
    """Return whether the change took effect, which it does not while another thread holds a threadpoolctl limit."""
    library.set_num_threads(thread_count)
    # threadpoolctl makes the calling thread the owner of OpenBLAS's limit, and would ignore a restore from another.
    OpenBLASController.clear_controlling_thread()
    return library.num_threads == thread_count
