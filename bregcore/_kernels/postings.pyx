"""The two steps from sparse rows to a side of an inverted index: lifting them, and turning them.

Lifted *entries* are an array of shape (parts, stored entries + LANES): a part for each column that
a one-column row lifts to. A Jensen form has two, the halves and F of each.
"""

import numpy as np

from libc.math cimport INFINITY, fabs, isinf
from libc.stdint cimport int32_t
from libc.string cimport memcpy, memset

from bregcore._kernels.arrays cimport (
    Matrix, address, as_matrix, as_row, doubles, indices, int32s, intp)
from bregcore._kernels.form cimport Form, Offset
from bregcore._kernels.parallel cimport Job, blocks_of
from bregcore._kernels.simd cimport (
    LANES, first_lanes, load_part, splat, store_part, total, vabs, vd, where)

cdef enum:
    TASK_ENTRIES = 1 << 13

# Rows with lifted values past this could overflow in a product, and are always measured instead.
cdef double LARGEST = 1e140


cdef class SparseLift(Job):
    """The lift of lift.pyx, about a mass of 0 and a pivot that is the same in every column.

    `entries` holds the stored entries' lifts, less that of their row's fill, which is in `fills`.
    A fill's pole is noted, and then stands as zero. `sums` are the rows' totals of `entries`, and
    `sizes` bound those of their whole vectors. A row that is too large has zeros, and weight inf.
    """

    cdef readonly object entries, offsets, weights, sizes, fills, sums
    cdef readonly bint has_pole
    cdef Form form
    cdef Matrix rows
    cdef object anchors
    cdef bint second
    cdef intp parts, stride, longest, block
    cdef const double* mass
    cdef double* out
    cdef double* table  # the arrays with a value per row, one after another
    cdef double overlap

    def __init__(self, Form form, rows, intp longest, bint second, double pivot):
        self.form, self.rows, self.second = form, as_matrix(rows), second
        self.longest = blocks_of(longest + 1, LANES) * LANES
        self.parts = 2 if form.has_midpoints else form.lifted_width(1)
        self.stride = len(rows.values) + LANES
        self.entries = np.empty((self.parts, self.stride))
        self.entries[:, -LANES:] = 0
        table = np.zeros((3 + 2 * self.parts, self.rows.n))
        self.offsets, self.weights, self.sizes = table[:3]
        self.fills, self.sums = table[3:3 + self.parts], table[3 + self.parts:]
        self.anchors = np.repeat([0, pivot], self.longest)
        self.mass, self.out = doubles(self.anchors), doubles(self.entries)
        self.table = doubles(table)
        # As in `Frame`: what the two sides' offsets count once too often.
        cdef double unused[3]
        self.overlap = self.rows.width * (self._lift(&pivot, 1, False, unused).value
                                          + self._lift(&pivot, 1, True, unused).value)
        self.block = blocks_of(TASK_ENTRIES * self.rows.n, self.stride + self.rows.n)
        self.plan(blocks_of(self.rows.n, self.block), 3.0 * self.stride + 30.0 * self.rows.n,
                  3 * self.longest * sizeof(double))
        self.run()

    cdef inline Offset _lift(self, const double* values, intp count, bint second,
                             double* out) noexcept nogil:
        return self.form.lift(as_row(values), count, second, self.mass, self.mass + self.longest,
                              out)

    cdef int task(self, intp index, int thread) except -1 nogil:
        cdef intp i, p, start, count, n = self.rows.n
        cdef double* buffer = <double*>self.scratch(thread)
        cdef double* row
        memset(buffer, 0, self.scratch_bytes)
        for i in range(index * self.block, min((index + 1) * self.block, n)):
            start, row = self.rows.sparse.starts[i], self.table + i
            count = self.rows.sparse.starts[i + 1] - start
            if self.form.has_midpoints:
                row[n] = self._halve_row(start, count, buffer)
            else:
                self._lift_row(i, start, count, buffer)
            if not (row[n] < LARGEST and row[2 * n] < LARGEST):
                for p in range(3 + 2 * self.parts):
                    row[p * n] = INFINITY if p == 1 else 0
                for p in range(self.parts):
                    memset(self.out + p * self.stride + start, 0, count * sizeof(double))
        return 0

    cdef inline double _halve_row(self, intp start, intp count, double* buffer) noexcept nogil:
        """Write a row's entries, and return the weight of its halves."""
        cdef intp j
        cdef double* alone = buffer + self.longest
        for j in range(count):
            buffer[j] = self.rows.sparse.values[start + j] / 2
        self.form.midpoints(<vd*>buffer, blocks_of(count, LANES), self.mass, 1, <vd*>alone)
        memcpy(self.out + start, buffer, count * sizeof(double))
        memcpy(self.out + self.stride + start, alone, count * sizeof(double))
        return self.form.halve(as_row(buffer), count, alone).weight

    cdef inline void _lift_row(self, intp i, intp start, intp count, double* buffer) noexcept nogil:
        cdef intp j, p, n = self.rows.n, d = self.rows.width
        cdef double fills[3]
        cdef double* row = self.table + i
        cdef vd gap, gaps, sizes
        cdef Offset absent = self._lift(self.rows.sparse.fills + i, 1, self.second, fills)
        cdef Offset stored = self._lift(self.rows.sparse.values + start, count, self.second, buffer)
        row[0] = stored.value + (d - count) * absent.value - self.overlap / 2
        row[n] = stored.weight + (d - count) * absent.weight + self.overlap
        for p in range(self.parts):
            if isinf(fills[p]):
                fills[p], self.has_pole = 0, True
            gaps = sizes = splat(0)
            for j from 0 <= j < count by LANES:
                gap = load_part(buffer + p * count + j, count - j)
                sizes += vabs(gap)
                gap = where(first_lanes(count - j), gap - fills[p], splat(0))
                gaps += gap
                store_part(self.out + p * self.stride + start + j, gap, count - j)
            row[2 * n] += total(sizes) + d * fabs(fills[p])
            row[(3 + p) * n], row[(3 + self.parts + p) * n] = fills[p], total(gaps)


def by_columns(starts, columns, entries, wanted):
    """The starts, rows and entries of the same matrix by columns. Only `wanted` ones are kept."""
    cdef _Turn job = _Turn(starts, columns, entries, wanted)
    job.run()
    return job.result


cdef class _Turn(Job):
    """A counting sort, which keeps each column's rows ascending."""

    cdef tuple result
    cdef intp n
    cdef Matrix entries, turned
    cdef const intp* starts
    cdef const int32_t* columns
    cdef const char* wanted
    cdef intp* ends  # of each column so far
    cdef int32_t* rows

    def __init__(self, starts, columns, entries, wanted):
        self.n, self.starts, self.columns = len(starts) - 1, indices(starts), int32s(columns)
        self.entries, self.wanted = as_matrix(entries), <const char*>address(wanted)
        cdef intp e, c, size = 0, d = len(wanted)
        new_starts = np.zeros(d + 1, np.int64)
        self.ends = indices(new_starts) + 1
        with nogil:
            for e in range(self.starts[self.n]):
                self.ends[self.columns[e]] += 1
            for c in range(d):
                self.ends[c], size = size, size + self.ends[c] * self.wanted[c]
        rows, turned = np.empty(size, np.int32), np.empty((self.entries.n, size + LANES))
        turned[:, size:] = 0
        self.result = new_starts, rows, turned
        self.rows, self.turned = int32s(rows), as_matrix(turned)
        self.plan(1, 0, 0)

    cdef int task(self, intp index, int thread) except -1 nogil:
        cdef intp i, e, p, at
        cdef const double* entries = <const double*>self.entries.data
        cdef double* turned = <double*>self.turned.data
        for i in range(self.n):
            for e in range(self.starts[i], self.starts[i + 1]):
                if self.wanted[self.columns[e]]:
                    at = self.ends[self.columns[e]]
                    self.ends[self.columns[e]], self.rows[at] = at + 1, i
                    for p in range(self.entries.n):
                        turned[p * self.turned.width + at] = entries[p * self.entries.width + e]
            if i % 256 == 0:
                self.poll(thread)
        return 0
