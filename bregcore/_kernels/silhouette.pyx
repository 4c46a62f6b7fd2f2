"""Each row's mean divergence to its own cluster and to the nearest other, from each pair once.

The rows are sorted by cluster, and tiles of the upper triangle come in reading order. A row then
meets all others in ascending order, down its column and then along its line, so it needs only one
running sum, which is closed at the end of each cluster.
"""

import numpy as np

from bregcore._kernels.arrays cimport doubles, indices, intp
from bregcore._kernels.simd cimport LANES, load_part, splat, store_part, total, vd


cdef class ClusterMeans:
    """For clusters of these sizes. `means`, of shape (2, n), is complete after the last tile."""

    cdef readonly object means
    cdef object arrays
    cdef const intp* sizes  # of each row's cluster
    cdef const intp* ends
    cdef double* running
    cdef double* own
    cdef double* nearest

    def __init__(self, sizes):
        self.arrays = sizes.repeat(sizes), sizes.cumsum().repeat(sizes), np.zeros(sizes.sum())
        self.sizes, self.ends = indices(self.arrays[0]), indices(self.arrays[1])
        self.running, self.means = doubles(self.arrays[2]), np.full((2, sizes.sum()), np.inf)
        self.own, self.nearest = doubles(self.means[0]), doubles(self.means[1])

    def add(self, tile, intp top, intp bottom, intp left, intp right):
        """Take in a tile between these rows. One on the diagonal is condensed."""
        cdef const double* line = doubles(tile)
        cdef intp i, first
        with nogil:
            for i in range(top, bottom):
                first = max(left, i + 1)
                if top == left and i + 1 == self.ends[i]:  # its cluster ends with itself
                    self._close(i, i)
                self._add_line(i, line - first, first, right)
                line += right - first

    cdef inline void _add_line(self, intp i, const double* line, intp first,
                               intp right) noexcept nogil:
        """line[j] is the divergence between rows i and j."""
        cdef intp j, stop, start = first
        cdef vd values, sums
        for j from first <= j < right by LANES:
            values = load_part(self.running + j, right - j) + load_part(line + j, right - j)
            store_part(self.running + j, values, right - j)
        for j in range(first, right if i + 1 == self.ends[i] else first):
            self._close(j, i)
        while start < right:
            stop, sums = min(self.ends[start], right), splat(0)
            for j from start <= j < stop by LANES:
                sums += load_part(line + j, stop - j)
            self.running[i] += total(sums)
            if stop == self.ends[start]:
                self._close(i, start)
            start = stop

    cdef inline void _close(self, intp row, intp member) noexcept nogil:
        """The row has met all of this member's cluster."""
        if self.ends[row] == self.ends[member]:
            self.own[row] = self.running[row] / max(self.sizes[member] - 1, 1)
        else:
            self.nearest[row] = min(self.nearest[row], self.running[row] / self.sizes[member])
        self.running[row] = 0
