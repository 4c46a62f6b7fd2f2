"""The two passes that input takes on its way in: its range, and the scaling of its rows."""

import numpy as np

from libc.float cimport DBL_MAX
from libc.math cimport INFINITY, NAN, frexp, ldexp, sqrt

from bregcore._kernels.arrays cimport Matrix, Row, as_matrix, doubles, entries, intp, row_of
from bregcore._kernels.parallel cimport Job, blocks_of
from bregcore._kernels.simd cimport (
    LANES, first_lanes, largest, load_part, splat, store_part, total, vabs, vd, vmax, vmin, where)

cdef enum:
    TASK_VALUES = 1 << 16


def least_and_greatest(X):
    """The extremes of a non-empty matrix, or two NaNs if any entry is not finite."""
    cdef _Extremes job = _Extremes(X)
    cdef double least = INFINITY, greatest = -INFINITY
    cdef const double* found
    for thread in range(job.n_threads):
        found = <double*>job.scratch(thread)
        if found[2] != 0:
            return NAN, NAN
        least, greatest = min(least, found[0]), max(greatest, found[1])
    return least, greatest


def scaled_rows(X, double smoothing, int norm):
    """X + smoothing in float64, with unit sums (norm 1), unit lengths (2) or as it is (0).

    Also returns the first row that is all zeros and so cannot be scaled, or −1.
    """
    cdef _Scale job = _Scale(X, smoothing, norm)
    if not job.met_zero_row:
        return job.result, -1
    return job.result, int(np.argmin(job.result.any(axis=1)))


cdef class _Extremes(Job):
    cdef Matrix X

    def __init__(self, X):
        cdef double* found
        self.X = as_matrix(X)
        self.plan(blocks_of(self.X.n * self.X.width, TASK_VALUES), 0.2 * self.X.n * self.X.width,
                  3 * sizeof(double))
        for thread in range(self.n_threads):
            found = <double*>self.scratch(thread)
            found[0], found[1], found[2] = INFINITY, -INFINITY, 0
        self.run()

    cdef int task(self, intp index, int thread) except -1 nogil:
        cdef double* found = <double*>self.scratch(thread)
        cdef Row flat = row_of(&self.X, 0)
        cdef intp j = index * TASK_VALUES, stop = min(j + TASK_VALUES, self.X.n * self.X.width)
        cdef vd x, y, least = splat(found[0]), greatest = splat(found[1]), faults = splat(0)
        while j + 2 * LANES <= stop:
            x, y = entries(flat, j, j + LANES), entries(flat, j + LANES, j + 2 * LANES)
            least, greatest = vmin(least, vmin(x, y)), vmax(greatest, vmax(x, y))
            faults += (x - x) + (y - y)  # NaN for anything that is not finite
            j += 2 * LANES
        while j < stop:
            x = entries(flat, j, stop)
            least = where(first_lanes(stop - j), vmin(least, x), least)
            greatest = where(first_lanes(stop - j), vmax(greatest, x), greatest)
            faults += x - x
            j += LANES
        found[0], found[1], found[2] = -largest(-least), largest(greatest), found[2] + total(faults)
        return 0


cdef class _Scale(Job):
    cdef Matrix X
    cdef object result
    cdef double* out
    cdef double smoothing
    cdef int norm
    cdef intp block
    cdef bint met_zero_row

    def __init__(self, X, double smoothing, int norm):
        self.X, self.smoothing, self.norm = as_matrix(X), smoothing, norm
        self.result = np.empty(X.shape)
        self.out = doubles(self.result)
        self.block = blocks_of(TASK_VALUES, self.X.width)
        self.plan(blocks_of(self.X.n, self.block), self.X.n * (5.0 + self.X.width), 0)
        self.run()

    cdef int task(self, intp index, int thread) except -1 nogil:
        cdef intp i, j, d = self.X.width
        cdef double* out
        cdef double size
        for i in range(index * self.block, min((index + 1) * self.block, self.X.n)):
            out = self.out + i * d
            for j from 0 <= j < d by LANES:
                store_part(out + j, entries(row_of(&self.X, i), j, d) + self.smoothing, d - j)
            if not self.norm:
                continue
            size = _size(out, d, self.norm)
            if not 1e-140 < size <= DBL_MAX:
                _bring_into_range(out, d)
                size = _size(out, d, self.norm)
            if size == 0:
                self.met_zero_row = True
                continue
            for j from 0 <= j < d by LANES:
                store_part(out + j, load_part(out + j, d - j) / splat(size), d - j)
        return 0


cdef inline double _size(const double* row, intp d, int norm) noexcept nogil:
    cdef intp j
    cdef vd x, sums = splat(0)
    for j from 0 <= j < d by LANES:
        x = load_part(row + j, d - j)
        sums += x if norm == 1 else x * x
    return total(sums) if norm == 1 else sqrt(total(sums))


cdef void _bring_into_range(double* row, intp d) noexcept nogil:
    cdef intp j
    cdef int shift
    cdef vd widest = splat(0)
    for j from 0 <= j < d by LANES:
        widest = vmax(widest, vabs(load_part(row + j, d - j)))
    frexp(largest(widest), &shift)
    for j in range(d):
        row[j] = ldexp(row[j], -shift)
