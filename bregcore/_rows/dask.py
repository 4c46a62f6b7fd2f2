"""A Dask array as blocks of rows that stay where its scheduler puts them."""

import os
import pickle
import sys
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
        self._loaded, self._passes = False, count()
        self._at_hand: dict[int, Array] = {}  # picked rows, by their index
        self._sent: dict[int, tuple[Any, list[Any]]] = {}

    def blocks(self) -> Iterator[Block]:
        for parcel, span in zip(self.parcels, self.spans, strict=True):
            yield Block(parcel.compute().value, span.start)

    def map(self, function: Callable[..., T], *args: Any) -> Iterator[T]:
        number = next(self._passes) if self._resident else None
        spread = [self._spread(argument) for argument in args]
        parts = {i: [each[i] for each in spread] for i in range(len(self.spans))}
        return iter(self._on_blocks(function, parts, number))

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
        parts = {
            int(i): [_Parcel(flat[owners == i])] for i in (np.unique(owners) if flat.size else [0])
        }
        rows = np.concatenate(self._on_blocks(take, parts, None))
        rows = rows[np.argsort(np.argsort(owners, kind="stable"))]
        return rows.reshape(*indices.shape, rows.shape[1])

    def _spread(self, argument: Any) -> list[Any]:
        """An argument of a pass, as a parcel for each block."""
        from dask import delayed, persist

        if not isinstance(argument, PerRow):
            return [_Parcel(argument)] * len(self.spans)
        values, parts = argument.values, [_Parcel(argument.part(span)) for span in self.spans]
        if values is None or values.flags.writeable:
            return parts
        if id(values) not in self._sent:  # holding the array keeps its id from being reused
            self._sent[id(values)] = values, list(persist(*map(delayed, parts)))
        return self._sent[id(values)][1]

    def _on_blocks(
        self, function: Callable[..., T], arguments: dict[int, list[Any]], number: int | None
    ) -> list[T]:
        """One trip to the scheduler, which runs the function on the blocks that have arguments."""
        from dask import compute, delayed, persist

        # Dask takes a large group of tasks on few inputs for one that may run anywhere, and moves
        # the blocks. So each trip is a group of its own.
        task, group = delayed(_run), f"pass-{uuid4().hex}"
        tasks = []
        for i, args in arguments.items():
            call = _Parcel((function, self.spans[i].start, number, _caller()))
            tasks.append(task(self.parcels[i], call, *args, dask_key_name=(group, i)))
        if self._resident and not self._loaded:  # together, so that the tasks need not wait
            held = list(persist(*tasks, *self.parcels, optimize_graph=False))
            tasks, self.parcels, self._loaded = held[: len(tasks)], held[len(tasks) :], True
        return [parcel.value for parcel in compute(*tasks, optimize_graph=False)]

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
        self.cache: dict[str, Any] = {}  # of a block; it stays behind when the parcel travels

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


def _run(rows: _Parcel, call: _Parcel, *parcels: _Parcel) -> _Parcel:
    """Call a function on a block. Only numbered passes share its cache."""
    (function, start, number, caller), args = call.value, [each.value for each in parcels]
    with _fair_threads(caller):
        if number is None:
            return _Parcel(function(Block(rows.value, start), *args))
        # A task may be run again, or on a copy of the block that missed a pass.
        if rows.cache.pop("last pass", None) != number - 1:
            rows.cache.clear()
        result = function(Block(rows.value, start, rows.cache), *args)
    rows.cache["last pass"] = number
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


def _cluster_memory() -> float:
    """The bytes that the current client's workers may use, or with no client, this machine's."""
    if distributed := sys.modules.get("distributed"):
        try:
            info = distributed.default_client().scheduler_info()
        except ValueError:  # there is no client
            return memory_limit()
        # Some versions list only a few workers, but give the total. A limit of 0 means none.
        listed = sum(worker["memory_limit"] or 0 for worker in info["workers"].values())
        return info.get("total_memory", listed) or memory_limit()
    return memory_limit()
