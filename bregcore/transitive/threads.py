"""Many calls, each too short to share out among threads, so that each thread takes whole ones."""

from collections.abc import Callable, Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from bregcore._kernels.parallel import max_threads
from bregcore._threads import kernel_threads

T = TypeVar("T")

_MOST_THREADS = 4  # a quarter of such a call holds the GIL


def side_by_side(function: Callable[[Any], T], items: Collection[Any]) -> Iterator[T]:
    """`map`, on a few Python threads."""
    n_threads = min(max_threads(), len(items), _MOST_THREADS)
    if n_threads <= 1:
        yield from map(function, items)
        return
    executor = ThreadPoolExecutor(n_threads, initializer=kernel_threads, initargs=(1,))
    try:
        yield from executor.map(function, items)
    finally:
        executor.shutdown(wait=False, cancel_futures=True)
