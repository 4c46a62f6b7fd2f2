"""A Dask array as blocks of rows that stay where its scheduler puts them."""

import os
import pickle
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from itertools import count
from typing import Any, Concatenate
from uuid import uuid4

import numpy as np
from numpy.typing import ArrayLike

from bregcore._rows.blocks import Block, P, Rows, T, prepared, take
from bregcore._rows.checks import memory_limit, no_dask_form, real_array
from bregcore._threads import kernel_threads
from bregcore.divergences import Array, Divergence

# Blocks are kept from pass to pass if the float64 rows take at most this share of the memory, which
# leaves room for a lifted copy and for the chunks themselves.
_RESIDENT_SHARE = 0.2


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

    default_init = "k-means||"

    def __init__(self, X: Any, divergence: Divergence, argument: str) -> None:
        from dask import delayed

        super().__init__(X, divergence, argument)
        X = X.rechunk({1: -1})
        starts = np.cumsum([0, *X.chunks[0]])
        kept = np.flatnonzero(X.chunks[0]) if self.n else [0]
        chunks = X.to_delayed()[:, 0]
        self._starts = starts[kept]
        self._resident = 8 * X.size <= _RESIDENT_SHARE * _cluster_memory()
        shared = _Parcel((divergence, argument, self._resident))
        self.lazy_blocks = [
            delayed(_load)(chunks[i], int(starts[i]), shared, _caller()) for i in kept
        ]
        self.sizes = np.diff([*self._starts, self.n]).tolist()
        self._passes = count()

    def blocks(self) -> Iterator[Block]:
        return (block.compute() for block in self.lazy_blocks)

    def map(
        self, function: Callable[Concatenate[Block, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> Iterator[T]:
        from dask import compute, delayed, persist

        number = next(self._passes)
        if self._resident and number == 0:
            self.lazy_blocks = list(persist(*self.lazy_blocks))
        task, call = delayed(_run), _Parcel((function, args, kwargs))
        # Dask takes a large group of tasks on few inputs for one that may run anywhere, and moves
        # the blocks. So each pass is a group of its own.
        group = f"pass-{uuid4().hex}"
        tasks = [
            task(block, call, number, _caller(), dask_key_name=(group, i))
            for i, block in enumerate(self.lazy_blocks)
        ]
        return (parcel.value for parcel in compute(*tasks, optimize_graph=False))

    def take(self, indices: ArrayLike) -> Array:
        from dask import compute, delayed

        indices = np.asarray(indices)
        flat = indices.ravel()
        owners = np.searchsorted(self._starts, flat, side="right") - 1
        group = f"take-{uuid4().hex}"
        parts = compute(
            *(
                delayed(take)(self.lazy_blocks[i], flat[owners == i], dask_key_name=(group, int(i)))
                for i in (np.unique(owners) if flat.size else [0])
            )
        )
        rows = np.concatenate(parts)[np.argsort(np.argsort(owners, kind="stable"))]
        return rows.reshape(*indices.shape, rows.shape[1])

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
            return list(zip(rows.lazy_blocks, rows.sizes, strict=True))
        return [(delayed(Block(rows.whole(), 0), traverse=False), rows.n)]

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

    def __getstate__(self) -> bytes:
        import cloudpickle

        # Protocol 5 would leave the arrays wherever they fall in the message.
        return cloudpickle.dumps(self.value, protocol=4)

    def __setstate__(self, state: bytes) -> None:
        self.value = pickle.loads(state)


def _run(block: Block, call: _Parcel, number: int, caller: str) -> _Parcel:
    function, args, kwargs = call.value
    # A task may be run again, or on a copy of the block that missed a pass.
    if block.cache is not None and block.cache.pop("last pass", None) != number - 1:
        block.cache.clear()
    with _fair_threads(caller):
        result = function(block, *args, **kwargs)
    if block.cache is not None:
        block.cache["last pass"] = number
    return _Parcel(result)


def _load(chunk: Any, start: int, shared: _Parcel, caller: str) -> Block:
    divergence, argument, resident = shared.value
    with _fair_threads(caller):
        data = prepared(real_array(chunk, argument), divergence, argument, start)
    return Block(data, start, {} if resident else None)


def _on_pair(call: _Parcel, x: Block, y: Block, caller: str) -> Array:
    with _fair_threads(caller):
        return call.value(x.data, y.data)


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
