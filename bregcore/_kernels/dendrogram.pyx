"""From a spanning tree, with its edges in ascending order, to its single-linkage dendrogram."""

import numpy as np

from cpython.exc cimport PyErr_CheckSignals

from bregcore._kernels.arrays cimport doubles, indices, intp
from bregcore._kernels.edges cimport find_root
from bregcore._kernels.simd cimport prefetch

cdef enum:
    AHEAD = 16  # edges, whose ends lie anywhere in memory
    EDGES_PER_POLL = 1 << 19  # a tenth of a second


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
    """Each leaf's place in the dendrogram's order, and the gap before each place.

    The transitive distance between two leaves is the widest gap between their places.
    """
    cdef intp t, left, right, n = len(linkage) + 1
    starts, widths = np.zeros(2 * n - 1, np.int64), np.zeros(n)
    cdef const double* rows = doubles(linkage)
    cdef intp* start = indices(starts)
    cdef double* gaps = doubles(widths)
    with nogil:
        for t in range(n - 2, -1, -1):
            left, right = <intp>rows[4 * t], <intp>rows[4 * t + 1]
            start[left], start[right] = start[n + t], start[n + t] + _size(rows, n, left)
            gaps[start[right]] = rows[4 * t + 2]
    return starts[:n], widths


cdef inline intp _size(const double* linkage, intp n, intp cluster) noexcept nogil:
    return 1 if cluster < n else <intp>linkage[4 * (cluster - n) + 3]
