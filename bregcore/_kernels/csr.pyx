"""The one pass that SciPy's compressed rows take on their way in: copied, checked and scaled.

It only notices that something is amiss. `_rows/sparse.py` then tidies the matrix, or refuses it.
"""

import numpy as np

from libc.float cimport DBL_MAX
from libc.math cimport fabs, frexp, ldexp, sqrt
from libc.stdint cimport int32_t, uint64_t

from bregcore._kernels.arrays cimport (
    Matrix, address, as_matrix, doubles, entry, indices, int32s, intp, row_of)
from bregcore._kernels.entries cimport Entry, sort_entries
from bregcore._kernels.parallel cimport Job, blocks_of
from bregcore._kernels.simd cimport LANES, load_part, splat, store_part, total, vd

from bregcore._kernels.prepare import as_floats

cdef enum:
    TASK_ENTRIES = 1 << 13  # few enough to stay in the cache from one step to the next


cdef class PreparedCopy(Job):
    """The four parts of a CSR matrix, and `fills`, for the rows as the divergence prepares them.

    They are `sound` unless an entry is repeated, zero, or outside the matrix or the domain, or a
    row has fewer than `fewest`.
    """

    cdef readonly object shape, indptr, indices, data, fills
    cdef readonly bint sound
    cdef Matrix given_values
    cdef const void* given_columns
    cdef bint wide  # the given columns have 64 bits
    cdef const intp* starts
    cdef int32_t* columns
    cdef double* values
    cdef double* row_fills
    cdef intp n, width, block
    cdef double least, greatest, smoothing
    cdef int norm

    def __init__(self, X, divergence, intp fewest):
        self.n, self.width = self.shape = X.shape
        self.least = max(divergence.domain.least, -DBL_MAX)
        self.greatest = min(divergence.domain.greatest, DBL_MAX)
        self.smoothing, self.norm = divergence.smoothing, divergence.norm
        self.wide = X.indices.dtype != np.int32
        columns = np.ascontiguousarray(X.indices, np.int64 if self.wide else np.int32)
        values = as_floats(X.data.reshape(1, -1))
        self.given_columns, self.given_values = address(columns), as_matrix(values)
        self.indptr = X.indptr.astype(np.int64)
        self.starts = indices(self.indptr)
        if len(self.indptr) != self.n + 1 or self.starts[0]:
            return
        cdef intp i, longest = 0, size = self.starts[self.n]
        for i in range(self.n):
            if self.starts[i + 1] < self.starts[i] + fewest:
                return
            longest = max(longest, self.starts[i + 1] - self.starts[i])
        self.sound = size <= min(columns.size, values.size)
        if not self.sound:
            return
        self.indices, self.data = np.empty(size, np.int32), np.empty(size)
        self.fills = np.empty(self.n)
        self.columns, self.values = int32s(self.indices), doubles(self.data)
        self.row_fills = doubles(self.fills)
        self.block = 1 + TASK_ENTRIES * self.n // (size + self.n + 1)
        self.plan(blocks_of(self.n, self.block), size + 10.0 * self.n, longest * sizeof(Entry))
        self.run()

    cdef int task(self, intp index, int thread) except -1 nogil:
        cdef intp i, start, stop, top = index * self.block, bottom = min(top + self.block, self.n)
        if not self._copy(self.starts[top], self.starts[bottom]):
            self.sound = False
            return 0
        for i in range(top, bottom):
            start, stop, self.row_fills[i] = self.starts[i], self.starts[i + 1], self.smoothing
            if not self._ascending(start, stop):
                self._sort(start, stop, <Entry*>self.scratch(thread))
                if not self._ascending(start, stop):
                    self.sound = False
            if self.norm:
                self._scale(self.values + start, stop - start, self.row_fills + i)
        return 0

    cdef bint _copy(self, intp start, intp stop) noexcept nogil:
        """Copy and smooth these entries, and return whether each is in its range."""
        cdef double value, least = self.least, greatest = self.greatest, added = self.smoothing
        cdef intp e, column, n_bad = 0, width = self.width
        cdef const void* given = self.given_columns
        cdef Matrix values = self.given_values
        cdef bint wide = self.wide
        for e in range(start, stop):
            column = (<const intp*>given)[e] if wide else (<const int32_t*>given)[e]
            self.columns[e] = <int32_t>column
            n_bad += <uint64_t>column >= <uint64_t>width
        for e in range(start, stop):
            value = entry(row_of(&values, 0), e)
            self.values[e] = value + added
            n_bad += not ((least <= value) & (value <= greatest) & (value != 0))
        return n_bad == 0

    cdef inline bint _ascending(self, intp start, intp stop) noexcept nogil:
        cdef intp e
        cdef int32_t falls = 0
        for e in range(start + 1, stop):
            falls |= self.columns[e] <= self.columns[e - 1]
        return not falls

    cdef void _sort(self, intp start, intp stop, Entry* order) noexcept nogil:
        cdef intp j
        for j in range(stop - start):
            order[j] = Entry(self.columns[start + j], start + j)
        sort_entries(order, stop - start)
        for j in range(stop - start):
            self.columns[start + j] = <int32_t>order[j].value
            self.values[start + j] = self.smoothing + entry(row_of(&self.given_values, 0),
                                                            order[j].index)

    cdef inline void _scale(self, double* values, intp count, double* fill) noexcept nogil:
        cdef intp j
        cdef int shift
        cdef double peak = fill[0], size = self._size(values, count, fill[0])
        if not 1e-140 < size <= DBL_MAX:  # a power of two brings it into range, and rounds nothing
            for j in range(count):
                peak = max(peak, fabs(values[j]))
            frexp(peak, &shift)
            for j in range(count):
                values[j] = ldexp(values[j], -shift)
            fill[0] = ldexp(fill[0], -shift)
            size = self._size(values, count, fill[0])
        for j from 0 <= j < count by LANES:
            store_part(values + j, load_part(values + j, count - j) / splat(size), count - j)
        fill[0] /= size

    cdef inline double _size(self, const double* values, intp count, double fill) noexcept nogil:
        cdef intp j
        cdef vd x, sums = splat(0)
        for j from 0 <= j < count by LANES:
            x = load_part(values + j, count - j)
            sums += x if self.norm == 1 else x * x
        return total(sums) + (self.width - count) * fill if self.norm == 1 else sqrt(total(sums))
