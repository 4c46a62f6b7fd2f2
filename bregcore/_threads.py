"""Holding BLAS, whose bits depend on its threads, to one thread, and setting the kernels'."""

import os
import sys
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import cache
from types import ModuleType

from threadpoolctl import ThreadpoolController


class _Holders:
    """The limit is process-wide, so the first caller in sets it and the last one out lifts it."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.count = 0
        self.limits = ExitStack()
        self.limited: ThreadpoolController | None = None


_holders = _Holders()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: _Holders.__init__(_holders))


@cache
def _blas(with_scipy: bool) -> ThreadpoolController:
    """A controller knows only the libraries that were loaded when it was made."""
    return ThreadpoolController().select(user_api="blas")


@cache
def _openmp() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="openmp")


def kernel_threads(count: int) -> AbstractContextManager[object]:
    """Give the kernels that this thread calls inside the block this many threads."""
    return _openmp().limit(limits=count)


@contextmanager
def single_threaded_blas() -> Iterator[None]:
    """Run NumPy's linear algebra on one thread inside this block, and SciPy's if it is loaded."""
    with _holders.lock:
        blas = _blas("scipy.linalg" in sys.modules)
        if blas is not _holders.limited:
            _holders.limits.enter_context(blas.limit(limits=1))
            _holders.limited = blas
        _holders.count += 1
    try:
        yield
    finally:
        with _holders.lock:
            _holders.count -= 1
            if not _holders.count:
                _holders.limited = None
                _holders.limits.close()


@contextmanager
def scipy_linalg() -> Iterator[ModuleType]:
    """``scipy.linalg``, on one thread. Loading it takes 0.1 s, which most callers can be spared."""
    import scipy.linalg

    with single_threaded_blas():
        yield scipy.linalg
