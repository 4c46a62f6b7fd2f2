"""The passes that input takes on its way in: its layout, its range, and the scaling of its rows."""

import numpy as np

from libc.float cimport DBL_MAX
from libc.math cimport INFINITY, frexp, ldexp, sqrt

from bregcore._kernels.arrays cimport (
    Matrix, Picks, Row, as_matrix, as_row, doubles, entries, entry, intp, row_of, rows_from,
    set_entries, transposed)
from bregcore._kernels.parallel cimport Job, blocks_of
from bregcore._kernels.simd cimport (
    LANES, first_lanes, largest, splat, store_part, total, vabs, vd, vmax, vmin, where)

cdef enum:
    TASK_VALUES = 1 << 16

cdef object _FLOAT32 = np.dtype(np.float32), _FLOAT64 = np.dtype(np.float64)


cdef struct Range:
    double least, greatest
    double faults  # a sum of x − x, which is NaN after anything that is not finite


def as_floats(array):
    """The layout that the kernels read: aligned, C-ordered, native float32 or float64."""
    given, flags = array.dtype, array.flags
    dtype = _FLOAT32 if given.char == "f" else _FLOAT64
    if not flags.c_contiguous and flags.aligned and given == dtype and array.ndim == 2:
        if array.strides[0] == dtype.itemsize:
            return _FromColumns(array).result
    array = np.ascontiguousarray(array, dtype)
    return array if flags.aligned else array.copy()


def least_and_greatest(X):
    """The extremes of a non-empty matrix, or two NaNs if any entry is not finite."""
    cdef Matrix matrix = as_matrix(X)
    cdef Range found = Range(INFINITY, -INFINITY, 0)
    cdef Range* part
    cdef _Extremes job
    if matrix.n * matrix.width <= TASK_VALUES:
        _widen(&found, row_of(&matrix, 0), 0, matrix.n * matrix.width)
    else:
        job = _Extremes(X)
        for thread in range(job.n_threads):
            part = <Range*>job.scratch(thread)
            found = Range(min(found.least, part.least), max(found.greatest, part.greatest),
                          found.faults + part.faults)
    return found.least + found.faults, found.greatest + found.faults


def scaled_rows(X, double smoothing, int norm):
    """X + smoothing in float64, with unit sums (norm 1), unit lengths (2) or as it is (0).

    Also returns the first row that is all zeros and so cannot be scaled, or −1.
    """
    cdef _Scale job = _Scale(X, smoothing, norm)
    if not job.met_zero_row:
        return job.result, -1
    return job.result, int(np.argmin(job.result.any(axis=1)))


cdef class _FromColumns(Job):
    """A C-ordered copy of a Fortran-ordered matrix, which NumPy would make an entry at a time."""

    cdef object result
    cdef Matrix columns, rows
    cdef intp block

    def __init__(self, X):
        self.result = np.empty(X.shape, X.dtype)
        self.rows, self.columns = as_matrix(self.result), as_matrix(X[:, :1].T)
        self.columns.n, self.columns.stride = self.rows.width, X.strides[1]
        self.block = blocks_of(TASK_VALUES, self.rows.width * 8 * LANES) * 8 * LANES
        self.plan(blocks_of(self.rows.n, self.block), 0.5 * self.rows.n * self.rows.width, 0)
        self.run()

    cdef int task(self, intp index, int thread) except -1 nogil:
        cdef Matrix rows = self.rows, source = self.columns
        cdef Picks columns = rows_from(&source, 0)
        cdef vd square[LANES]
        cdef intp i, j, r, stop = min((index + 1) * self.block, rows.n)
        for j from 0 <= j < rows.width by LANES:
            for i from index * self.block <= i < stop by LANES:
                transposed(&columns, j, rows.width, i, square)
                for r in range(min(LANES, stop - i)):
                    set_entries(row_of(&rows, i + r), j, rows.width, square[r])
        return 0


cdef class _Extremes(Job):
    cdef Matrix X

    def __init__(self, X):
        self.X = as_matrix(X)
        self.plan(blocks_of(self.X.n * self.X.width, TASK_VALUES), 0.2 * self.X.n * self.X.width,
                  sizeof(Range))
        for thread in range(self.n_threads):
            (<Range*>self.scratch(thread))[0] = Range(INFINITY, -INFINITY, 0)
        self.run()

    cdef int task(self, intp index, int thread) except -1 nogil:
        _widen(<Range*>self.scratch(thread), row_of(&self.X, 0), index * TASK_VALUES,
               min((index + 1) * TASK_VALUES, self.X.n * self.X.width))
        return 0


cdef void _widen(Range* found, Row flat, intp j, intp stop) noexcept nogil:
    """Take the values from j to `stop` into the range."""
    cdef vd x, y, least = splat(found.least), greatest = splat(found.greatest), faults = splat(0)
    while j + 2 * LANES <= stop:
        x, y = entries(flat, j, j + LANES), entries(flat, j + LANES, j + 2 * LANES)
        least, greatest = vmin(least, vmin(x, y)), vmax(greatest, vmax(x, y))
        faults += (x - x) + (y - y)
        j += 2 * LANES
    while j < stop:
        x = entries(flat, j, stop)
        least = where(first_lanes(stop - j), vmin(least, x), least)
        greatest = where(first_lanes(stop - j), vmax(greatest, x), greatest)
        faults += x - x
        j += LANES
    found[0] = Range(-largest(-least), largest(greatest), found.faults + total(faults))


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
        cdef Row row
        cdef double size, smoothing
        for i in range(index * self.block, min((index + 1) * self.block, self.X.n)):
            out = self.out + i * d
            row, smoothing = row_of(&self.X, i), self.smoothing
            size = _size(row, smoothing, d, self.norm) if self.norm else 1
            if not 1e-140 < size <= DBL_MAX:
                _bring_into_range(row, smoothing, d, out)
                row, smoothing = as_row(out), 0
                size = _size(row, 0, d, self.norm)
            if size == 0:
                self.met_zero_row = True
                continue
            for j from 0 <= j < d by LANES:
                store_part(out + j, (entries(row, j, d) + smoothing) / splat(size), d - j)
        return 0


cdef inline double _size(Row row, double smoothing, intp d, int norm) noexcept nogil:
    cdef intp j
    cdef vd x, sums = splat(0)
    for j from 0 <= j < d by LANES:
        x = where(first_lanes(d - j), entries(row, j, d) + smoothing, splat(0))
        sums += x if norm == 1 else x * x
    return total(sums) if norm == 1 else sqrt(total(sums))


cdef void _bring_into_range(Row row, double smoothing, intp d, double* out) noexcept nogil:
    cdef intp j
    cdef int shift
    cdef vd widest = splat(0)
    for j from 0 <= j < d by LANES:
        widest = vmax(widest, vabs(entries(row, j, d)))
    frexp(max(largest(widest), smoothing), &shift)
    for j in range(d):
        out[j] = ldexp(entry(row, j), -shift) + ldexp(smoothing, -shift)
