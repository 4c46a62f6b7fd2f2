"""From a spanning tree to its edges in ascending order and its single-linkage dendrogram."""

import numpy as np

from cpython.exc cimport PyErr_CheckSignals
from libc.stdint cimport INT64_MAX

from bregcore._kernels.arrays cimport doubles, indices, intp
from bregcore._kernels.entries cimport Entry, sort_entries
from bregcore._kernels.edges cimport Ends, find_root
from bregcore._kernels.simd cimport prefetch

cdef enum:
    AHEAD = 16  # edges, whose ends lie anywhere in memory
    EDGES_PER_POLL = 1 << 19  # a tenth of a second


cdef union Place:
    Ends ends
    Entry entry


def ascending(weights, edges):
    """The weights and edges in the order of edges.pxd.

    NumPy sorts integers three times as fast as it finds an order. So a key is a weight's bits with
    the edge's place in the lowest, and only runs whose other bits are equal need a second sort.
    """
    cdef intp t, start = 0, count = len(weights), place = (1 << len(weights).bit_length()) - 1
    heights, result = np.empty(count), np.empty((count, 2), np.int64)
    key_array = heights.view(np.int64)  # each key gives way to its weight
    cdef double* out_weights = doubles(heights)
    cdef Ends* out = <Ends*>indices(result)
    cdef const double* given = doubles(weights)
    cdef const Ends* ends = <Ends*>indices(edges)
    cdef intp* keys = indices(key_array)
    cdef intp key, previous = -1
    for t in range(count):
        keys[t] = (<const intp*>given)[t] & INT64_MAX & ~place | t  # −0 counts as 0
    key_array.sort()
    with nogil:
        for t in range(count):
            prefetch(given + (keys[min(t + AHEAD, count - 1)] & place))
            prefetch(ends + (keys[min(t + AHEAD, count - 1)] & place))
            key = keys[t]
            if key & ~place != previous:
                _sort_run(out_weights + start, out + start, t - start, count + 1)
                start, previous = t, key & ~place
            out_weights[t], out[t] = given[key & place], ends[key & place]
        _sort_run(out_weights + start, out + start, count - start, count + 1)
    return heights, result


cdef inline void _sort_run(double* weights, Ends* edges, intp count, intp n) noexcept nogil:
    """Sort edges between n rows, as entries that take the place of their ends."""
    cdef intp t, pair
    cdef Place* places = <Place*>edges
    if count > 1:
        for t in range(count):
            places[t].entry = Entry(weights[t], places[t].ends.low * n + places[t].ends.high)
        sort_entries(<Entry*>places, count)
        for t in range(count):
            weights[t], pair = places[t].entry.value, places[t].entry.index
            places[t].ends = Ends(pair // n, pair % n)


def merges(weights, edges):
    """SciPy's linkage matrix: edge t makes cluster n + t of two others."""
    cdef intp t, a, b, n = len(weights) + 1
    result, forest = np.empty((n - 1, 4)), np.arange(2 * n - 1, dtype=np.int64)
    cdef double* out = doubles(result)
    cdef const double* heights = doubles(weights)
    cdef const intp* ends = indices(edges)
    cdef intp* parents = indices(forest)
    with nogil:
        for t in range(n - 1):
            if (t + 1) % EDGES_PER_POLL == 0:
                with gil:
                    PyErr_CheckSignals()
            for a in range(2):
                prefetch(parents + ends[2 * min(t + AHEAD, n - 2) + a])
            a, b = find_root(parents, ends[2 * t]), find_root(parents, ends[2 * t + 1])
            parents[a] = parents[b] = n + t
            out[4 * t], out[4 * t + 1], out[4 * t + 2] = min(a, b), max(a, b), heights[t]
            out[4 * t + 3] = _size(out, n, a) + _size(out, n, b)
    return result


def line_up(linkage):
    """The leaves in the dendrogram's order, and the gap between each and the next.

    The transitive distance between two leaves is the widest gap between their places.
    """
    cdef intp t, left, right, n = len(linkage) + 1
    starts, leaves, widths = np.zeros(2 * n - 1, np.int64), np.empty(n, np.int64), np.empty(n - 1)
    cdef const double* rows = doubles(linkage)
    cdef intp* start = indices(starts)
    cdef double* gaps = doubles(widths)
    with nogil:
        for t in range(n - 2, -1, -1):
            left, right = <intp>rows[4 * t], <intp>rows[4 * t + 1]
            start[left], start[right] = start[n + t], start[n + t] + _size(rows, n, left)
            gaps[start[right] - 1] = rows[4 * t + 2]
    leaves[starts[:n]] = np.arange(n)
    return leaves, widths


cdef inline intp _size(const double* linkage, intp n, intp cluster) noexcept nogil:
    return 1 if cluster < n else <intp>linkage[4 * (cluster - n) + 3]
