"""A Dask array as blocks of rows that stay where its scheduler puts them."""

import os
import pickle
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from itertools import count
from typing import Any
from uuid import uuid4

import numpy as np
from numpy.typing import ArrayLike

from bregcore._checks import memory_limit, no_dask_form, real_array
from bregcore._rows.blocks import Block, PerRow, Rows, T, prepared, take
from bregcore._threads import kernel_threads
from bregcore.divergences import Array, Divergence

# Blocks are kept from pass to pass if the float64 rows take at most this share of the memory, which
# leaves room for a lifted copy and for the chunks themselves.
_RESIDENT_SHARE = 0.2
# The entries of picked rows that come back with a pass, and that the client keeps at hand: 4 MiB,
# which takes about as long to send as the trip that it may save.
_PICKED_VALUES = 1 << 19


def check_dask_array(X: Any, argument: str) -> None:
    if not hasattr(X, "chunks"):
        raise no_dask_form(argument)
    if np.isnan(X.shape).any():
        raise ValueError(
            f"{argument} has chunks of unknown size. Call compute_chunk_sizes() on it."
        )
    if not isinstance(X._meta, np.ndarray):
        raise ValueError(f"{argument} must have NumPy chunks, but they are {type(X._meta)}.")
    real_array(X._meta, argument)


class DaskRows(Rows):
    """Each pass is one task per chunk of rows, and only its results travel."""

    default_init, remote = "k-means||", True

    def __init__(self, X: Any, divergence: Divergence, argument: str) -> None:
        from dask import delayed

        super().__init__(X, divergence, argument)
        X = X.rechunk({1: -1})
        ends = np.cumsum([0, *X.chunks[0]]).tolist()
        kept = np.flatnonzero(X.chunks[0]) if self.n else [0]
        chunks, shared = X.to_delayed()[:, 0], _Parcel((divergence, argument))
        self.spans = [slice(ends[i], ends[i + 1]) for i in kept]
        self.parcels = [delayed(_load)(chunks[i], ends[i], shared, _caller()) for i in kept]
        self._resident = 8 * X.size <= _RESIDENT_SHARE * _cluster_memory()
        self._passes = count()
        self._last_trip: tuple[Any, ...] = ()
        self._at_hand: dict[int, Array] = {}  # picked rows, by their index
        self._sent: dict[int, tuple[Any, Any]] = {}

    def blocks(self) -> Iterator[Block]:
        for parcel, span in zip(self.parcels, self.spans, strict=True):
            yield Block(parcel.compute().value, span.start)

    def map(self, function: Callable[..., T], *args: Any) -> Iterator[T]:
        number = next(self._passes) if self._resident else None
        calls = {i: self._call(function, args, i) for i in range(len(self.spans))}
        return iter(self._on_blocks(calls, number))

    def pick(self, function: Callable[..., T], *args: Any) -> Iterator[T]:
        most = _PICKED_VALUES // self.n_columns
        if len(self._at_hand) > most:
            self._at_hand.clear()
        for result, rows in self.map(_with_rows, function, most // len(self.spans), *args):
            self._at_hand.update(zip(result.indices.tolist(), rows, strict=False))
            yield result

    def take(self, indices: ArrayLike) -> Array:
        indices = np.asarray(indices)
        flat = indices.ravel()
        if flat.size and self._at_hand.keys() >= set(listed := flat.tolist()):
            return np.array([self._at_hand[i] for i in listed]).reshape(*indices.shape, -1)
        owners = np.searchsorted([span.stop for span in self.spans], flat, side="right")
        asked = np.unique(owners).tolist() or [0]
        calls = {i: self._call(take, (flat[owners == i],), i) for i in asked}
        rows = np.concatenate(self._on_blocks(calls, None))
        rows = rows[np.argsort(np.argsort(owners, kind="stable"))]
        return rows.reshape(*indices.shape, rows.shape[1])

    def _call(self, function: Callable[..., Any], args: tuple[Any, ...], i: int) -> list[Any]:
        """The parcel that says what block i is to do, and then those that it already has."""
        from dask import delayed, persist

        values, kept = list(args), {}
        for place, argument in enumerate(args):
            if not isinstance(argument, PerRow):
                continue
            values[place] = argument.part(self.spans[i])
            if (whole := argument.values) is not None and not whole.flags.writeable:
                if id(whole) not in self._sent:  # holding the array keeps its id from being reused
                    parts = [delayed(_Parcel(whole[span])) for span in self.spans]
                    self._sent[id(whole)] = whole, persist(*parts)
                values[place], kept[place] = None, self._sent[id(whole)][1][i]
        return [
            _Parcel((function, values, [*kept], self.spans[i].start, _caller())),
            *kept.values(),
        ]

    def _on_blocks(self, calls: dict[int, list[Any]], number: int | None) -> list[Any]:
        """One trip to the scheduler, which makes each call on its block."""
        from dask import compute, delayed, persist

        # Dask takes a large group of tasks on few inputs for one that may run anywhere, and moves
        # the blocks. So each trip is a group of its own.
        run, group = delayed(_run, name="run"), f"pass-{uuid4().hex}"
        tasks = [run(self.parcels[i], number, *calls[i], dask_key_name=(group, i)) for i in calls]
        loading = self.parcels if self._resident and not self._last_trip else []
        # The last trip's results are let go only now. Done first, that message would make this one
        # wait for the next batch, which is 10 ms later.
        self._last_trip = held = persist(*tasks, *loading, optimize_graph=False)
        self.parcels = list(held[len(tasks) :]) or self.parcels
        results = held[: len(tasks)]
        if client := _client():  # which spares the scheduler a second graph
            results = client.gather([client.futures_of(each)[0] for each in results])
        return [parcel.value for parcel in (results if client else compute(*results))]

    def whole(self) -> Any:
        raise no_dask_form(self.argument)


def lazy_grid(
    function: Callable[[Any, Any], Array], left: Rows, right: Rows, dtype: type[np.floating]
) -> Any:
    """The Dask array whose chunk (i, j) is the function of left block i and right block j."""
    import dask.array as da
    from dask import delayed

    def lazy(rows: Rows) -> list[tuple[Any, int]]:
        if isinstance(rows, DaskRows):
            return [(x, s.stop - s.start) for x, s in zip(rows.parcels, rows.spans, strict=True)]
        return [(delayed(_Parcel(rows.whole())), rows.n)]

    task, call, columns = delayed(_on_pair), _Parcel(function), lazy(right)
    return da.block(
        [
            [da.from_delayed(task(call, x, y, _caller()), (m, n), dtype) for y, n in columns]
            for x, m in lazy(left)
        ]
    )


class _Parcel:
    """A value that Dask does not look into, and whose arrays arrive aligned, as kernels need."""

    def __init__(self, value: Any) -> None:
        self.value = value
        # A block's cache, by the number of the pass that left it. It stays when the parcel travels.
        self.caches: dict[int, dict[str, Any]] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        import cloudpickle

        # Protocol 5 would leave the arrays wherever they fall in the message.
        return _unpacked, (cloudpickle.dumps(self.value, protocol=4),)

    def __sizeof__(self) -> int:
        """What Dask weighs when it decides whether to move a block."""
        return getattr(self.value, "nbytes", 0)


def _unpacked(message: bytes) -> _Parcel:
    return _Parcel(pickle.loads(message))


def _load(chunk: Any, start: int, shared: _Parcel, caller: str) -> _Parcel:
    divergence, argument = shared.value
    with _fair_threads(caller):
        return _Parcel(prepared(real_array(chunk, argument), divergence, argument, start))


def _run(rows: _Parcel, number: int | None, call: _Parcel, *kept: _Parcel) -> _Parcel:
    """Call a function on a block. Only numbered passes share its cache."""
    function, values, places, start, caller = call.value
    args, block = list(values), Block(rows.value, start)
    for place, parcel in zip(places, kept, strict=True):
        args[place] = parcel.value
    if number is not None:  # a task may be run again, or on a copy of the block that missed a pass
        block.cache, rows.caches = rows.caches.pop(number - 1, {}), {}
    with _fair_threads(caller):
        result = function(block, *args)
    if number is not None and block.cache is not None:
        rows.caches = {number: block.cache}
    return _Parcel(result)


def _with_rows(
    block: Block, function: Callable[..., Any], most: int, *args: Any
) -> tuple[Any, Array]:
    result = function(block, *args)
    return result, take(block, result.indices[:most])


def _on_pair(call: _Parcel, x: _Parcel, y: _Parcel, caller: str) -> Array:
    with _fair_threads(caller):
        return call.value(x.value, y.value)


def _caller() -> str:
    return f"thread {threading.get_ident()} of {os.getpid()}"


def _fair_threads(caller: str) -> AbstractContextManager[object]:
    """A scheduler with threads or workers of its own has given this task one core."""
    return nullcontext() if _caller() == caller else kernel_threads(1)


def _client() -> Any:
    """The `distributed.Client` that is the current scheduler, or None."""
    from dask.base import get_scheduler

    owner = getattr(get_scheduler(), "__self__", None)
    return owner if hasattr(owner, "futures_of") else None


def _cluster_memory() -> float:
    """The bytes that the client's workers may use, or with no client, this machine's."""
    info = client.scheduler_info() if (client := _client()) else {"workers": {}}
    # Some versions list only a few workers, but give the total. A limit of 0 means none.
    listed = sum(worker["memory_limit"] or 0 for worker in info["workers"].values())
    return info.get("total_memory", listed) or memory_limit()
