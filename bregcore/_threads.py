"""Holding BLAS, whose bits depend on its threads, to one thread, and setting the kernels'."""

import os
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cache

from threadpoolctl import ThreadpoolController


class _Holders:
    """The limit is process-wide, so the first caller in sets it and the last one out lifts it."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.count = 0
        self.lift_limit = lambda: None


_holders = _Holders()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: _Holders.__init__(_holders))


@cache
def _blas() -> ThreadpoolController:
    import scipy.linalg  # noqa: F401  (loads SciPy's own BLAS before the controller looks for it)

    return ThreadpoolController().select(user_api="blas")


@cache
def _openmp() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="openmp")


def kernel_threads(count: int) -> AbstractContextManager[object]:
    """Give the kernels that this thread calls inside the block this many threads."""
    return _openmp().limit(limits=count)


@contextmanager
def single_threaded_blas() -> Iterator[None]:
    """Run NumPy's and SciPy's linear algebra on one thread inside this block."""
    with _holders.lock:
        if not _holders.count:
            _holders.lift_limit = _blas().limit(limits=1).restore_original_limits
        _holders.count += 1
    try:
        yield
    finally:
        with _holders.lock:
            _holders.count -= 1
            if not _holders.count:
                _holders.lift_limit()
