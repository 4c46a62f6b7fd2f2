"""Calls that run on Python threads: many short ones at once, or one that Ctrl-C cannot stop."""

from collections.abc import Callable, Collection, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from bregcore._kernels.parallel import max_threads
from bregcore._threads import kernel_threads
from bregcore.divergences import Array

T = TypeVar("T")

_MOST_THREADS = 4  # a quarter of such a call holds the GIL
_LONG_ALGEBRA = 1e9  # multiplications, which take about a tenth of a second


def side_by_side(function: Callable[[Any], T], items: Collection[Any]) -> Iterator[T]:
    """`map`, on a few Python threads."""
    n_threads = min(max_threads(), len(items), _MOST_THREADS)
    return map(function, items) if n_threads <= 1 else _on_threads(function, items, n_threads)


def algebra(function: Callable[..., Any], *matrices: Array, **options: Any) -> Any:
    """A call of BLAS or LAPACK. A long one runs aside, so that Ctrl-C is heard."""
    if matrices[-1].size * min(matrices[0].shape) < _LONG_ALGEBRA:
        return function(*matrices, **options)
    return next(_on_threads(lambda _: function(*matrices, **options), [None], 1))


def _on_threads(function: Callable[[Any], T], items: Iterable[Any], count: int) -> Iterator[T]:
    executor = ThreadPoolExecutor(count, initializer=kernel_threads, initargs=(1,))
    try:
        yield from executor.map(function, items)
    finally:
        executor.shutdown(wait=False, cancel_futures=True)
