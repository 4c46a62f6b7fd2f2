"""Exact neighbours by looking at every stored row, a block at a time."""

from collections.abc import Iterable
from functools import reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bregcore._kernels.collect import Collector, Nearest
from bregcore._kernels.inverted import scan_index, scan_sparse
from bregcore._kernels.lift import Lifted
from bregcore._kernels.parallel import max_threads
from bregcore._kernels.search import scan
from bregcore._rows import Block, Rows
from bregcore._rows.inverted import apart, can_index, index_pays, inverted_index
from bregcore._rows.sparse import SparseRows, alike, both_sparse
from bregcore.divergences import Array, Divergence

Indices = NDArray[np.int64]
Neighbors = tuple[Array, Indices]

# Lifting a row costs this much, plus about two measurements of it.
_LIFT_NANOSECONDS = 10
_FRAME_NANOSECONDS = 50_000
# A dense scan per pair and column. The Jensen filter is loose on zeros, so it measures far more.
_COLUMN_NANOSECONDS = {False: 0.012, True: 0.08}
# With fewer queries than this per thread, the threads share out the rows as well.
_QUERIES_PER_THREAD = 16
_ROWS_PER_PART = 4096


def lift_if_it_pays(rows: Array, queries: Array, divergence: Divergence) -> Lifted | None:
    """The float32 lift of the stored rows, unless measuring every pair would be quicker."""
    form = divergence.form
    pair = form.cost * rows.shape[1]
    saved = len(rows) * ((len(queries) - 2) * pair - _LIFT_NANOSECONDS)
    if not form.liftable or saved < _FRAME_NANOSECONDS:
        return None
    return Lifted.of(divergence.frame(rows, queries), rows, True)


def uses_index(queries: Array, rows: Array, divergence: Divergence) -> bool:
    """Whether dense rows have so many zeros that a scan goes through an inverted index."""
    cost = _COLUMN_NANOSECONDS[divergence.form.has_midpoints]
    return index_pays(queries, rows, divergence, cost)


def scan_rows(collector: Collector, queries: Any, rows: Any, divergence: Divergence) -> None:
    """Run a collector's queries over all its rows, both dense or both sparse, the quickest way."""
    if not len(queries):
        return
    if not isinstance(rows, SparseRows):
        if collector.n_parts == 1 and uses_index(queries, rows, divergence):
            index = inverted_index(*both_sparse(queries, rows, divergence), divergence)
            scan_index(collector, index, None, None)
        else:
            scan(collector, lift_if_it_pays(rows, queries, divergence))
    elif can_index(divergence):
        shortcut = (None, None) if divergence.smoothing else apart(queries, rows, divergence)
        scan_index(collector, inverted_index(queries, rows, divergence), *shortcut)
    else:
        scan_sparse(collector)


def scan_block(
    block: Block, divergence: Divergence, queries: Any, k: int, own: Indices | None = None
) -> Neighbors:
    """Each query's k nearest finite rows of a block, leaving out the row whose index is `own`."""
    (queries, rows), threads = alike(queries, block.data, divergence), max_threads()
    few = len(queries) < _QUERIES_PER_THREAD * threads and not isinstance(rows, SparseRows)
    n_parts = max(1, min(threads, len(rows) // max(_ROWS_PER_PART, k))) if few else 1
    labels = None if own is None else own - block.start
    nearest = Nearest(divergence.form, queries, rows, k, query_labels=labels, n_parts=n_parts)
    scan_rows(nearest, queries, rows, divergence)
    distances, indices = nearest.distances, nearest.indices
    if block.start:
        indices[indices >= 0] += block.start
    if n_parts == 1:
        return distances, indices
    return merge(zip(np.split(distances, n_parts), np.split(indices, n_parts), strict=True))


def scan_all(rows: Rows, asked: Rows, k: int, others: bool) -> Neighbors:
    """The k nearest finite rows of every query, with neither side held whole.

    With `others`, the queries are the rows themselves, and each leaves itself out.
    """
    found = []
    for block in asked.blocks():
        own = np.arange(block.span.start, block.span.stop) if others else None
        found.append(merge(rows.map(scan_block, rows.divergence, block.data, k, own)))
    if len(found) == 1:
        return found[0]
    return np.vstack([part[0] for part in found]), np.vstack([part[1] for part in found])


def merge(lists: Iterable[Neighbors]) -> Neighbors:
    """The best of several neighbour lists, which come in ascending order of their rows."""
    return reduce(_merge_two, lists)


def _merge_two(earlier: Neighbors, later: Neighbors) -> Neighbors:
    distances, indices = np.hstack([earlier[0], later[0]]), np.hstack([earlier[1], later[1]])
    best = np.argsort(distances, axis=1, kind="stable")[:, : earlier[0].shape[1]]
    return np.take_along_axis(distances, best, 1), np.take_along_axis(indices, best, 1)


def fill_unreached(indices: Indices, lowest_ids: Indices, own: Indices | None = None) -> None:
    """Give the places marked −1 to rows at infinity, lowest id first.

    `lowest_ids` are the k + 1 lowest ids, or all if there are fewer, which is always enough.
    """
    short = np.flatnonzero(indices[:, -1] < 0)
    if not short.size:
        return
    lists = indices[short]
    used = lists if own is None else np.column_stack([lists, own[short]])
    places = np.minimum(np.searchsorted(lowest_ids, used), len(lowest_ids) - 1)
    free = np.ones((len(short), len(lowest_ids)), bool)
    query, place = np.nonzero(lowest_ids[places] == used)
    free[query, places[query, place]] = False
    free &= free.cumsum(axis=1) <= (lists < 0).sum(axis=1, keepdims=True)
    lists[lists < 0] = lowest_ids[np.nonzero(free)[1]]
    indices[short] = lists
