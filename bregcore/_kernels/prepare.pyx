"""The passes that input takes on its way in: its layout, its range, and the scaling of its rows."""

import numpy as np

from cpython.buffer cimport PyBUF_STRIDES, PyBuffer_Release, PyObject_GetBuffer
from libc.float cimport DBL_MAX
from libc.math cimport INFINITY, frexp, ldexp, sqrt

from bregcore._kernels.arrays cimport (
    Row, as_matrix, as_row, doubles, entries, entry, rectangle, row_of, transpose_into, wrap)
from bregcore._kernels.parallel cimport Job, blocks_of
from bregcore._kernels.simd cimport (
    LANES, first_lanes, largest, smallest, splat, store, store_part, total, vabs, vd, vmax, vmin,
    where)

cdef enum:
    TASK_VALUES = 1 << 16

cdef object _NDARRAY = np.ndarray
cdef object _FLOAT32 = np.dtype(np.float32), _FLOAT64 = np.dtype(np.float64)


cdef struct Range:
    double least, greatest
    double faults  # a sum of x − x, which is NaN after anything that is not finite


def as_floats(array):
    """The layout that the kernels read: aligned, C-ordered, native float32 or float64."""
    cdef Source source
    if as_source(array, &source):
        return _Copy(array, array.dtype, 0, 0).result if source.by_columns else array
    array = np.ascontiguousarray(array, _FLOAT32 if array.dtype.char == "f" else _FLOAT64)
    return array if array.flags.aligned else array.copy()


def least_and_greatest(X):
    """The extremes of a non-empty matrix, or two NaNs if any entry is not finite."""
    cdef Matrix matrix = as_matrix(X)
    cdef Range found = Range(INFINITY, -INFINITY, 0)
    if matrix.n * matrix.width <= TASK_VALUES:
        _widen(&found, row_of(&matrix, 0), 0, matrix.n * matrix.width)
    else:
        found = _Extremes(X).found
    return found.least + found.faults, found.greatest + found.faults


def scaled_rows(X, double smoothing, int norm):
    """X + smoothing in float64, with unit sums (norm 1), unit lengths (2) or as it is (0).

    Also returns the first row that is all zeros and so cannot be scaled, or −1.
    """
    cdef _Copy job = _Copy(X, _FLOAT64, smoothing, norm)
    if not job.met_zero_row:
        return job.result, -1
    return job.result, int(np.argmin(job.result.any(axis=1)))


cdef bint as_source(object array, Source* source) except -1:
    """Whether it is an aligned float matrix, not empty, in C order or with contiguous columns."""
    if type(array) is not _NDARRAY or not (array.dtype is _FLOAT64 or array.dtype is _FLOAT32):
        return False
    cdef Py_buffer view
    PyObject_GetBuffer(array, &view, PyBUF_STRIDES)
    cdef intp n, width, down, across, size = view.itemsize
    cdef const char* data = <const char*>view.buf
    cdef bint is_matrix = view.ndim == 2 and view.len > 0
    if is_matrix:
        n, width, down, across = view.shape[0], view.shape[1], view.strides[0], view.strides[1]
    PyBuffer_Release(&view)
    if not is_matrix or (<size_t>data | across) % size:
        return False
    if across == size and down == width * size:
        source[0] = Source(Matrix(data, n, width, down, size == 4, NULL), n, width, False)
        return True
    source[0] = Source(Matrix(data, width, n, across, size == 4, NULL), n, width, True)
    return down == size


cdef bint take(const Source* source, const Rule* rule, intp start, intp stop, double* scratch,
               Matrix* rows) noexcept nogil:
    """Prepare these rows, in `scratch` if they have to change. Return False if any is bad."""
    cdef Matrix copy = wrap(scratch, stop - start, source.width)
    cdef Range found = Range(INFINITY, -INFINITY, 0)
    if source.by_columns:
        _from_columns(&source.matrix, start, copy)
    rows[0] = copy if source.by_columns else rectangle(&source.matrix, start, stop, 0, source.width)
    _widen(&found, row_of(rows, 0), 0, rows.n * rows.width)
    if not (rule.least <= found.least + found.faults and found.greatest <= rule.greatest):
        return False
    if not (rule.smoothing or rule.norm):
        return True
    cdef bint scaled = _scale(rows[0], rule.smoothing, rule.norm, scratch)
    rows[0] = copy
    return scaled


cdef void _from_columns(const Matrix* columns, intp start, Matrix rows) noexcept nogil:
    """Fill the rows a square of registers at a time. NumPy would go an entry at a time."""
    transpose_into(rectangle(columns, 0, rows.width, start, start + rows.n), rows)


cdef class _Extremes(Job):
    """Each task leaves its least and greatest value in `ends`, whose range is that of X."""

    cdef Matrix X
    cdef double* ends
    cdef Range found

    def __init__(self, X):
        self.X, self.found = as_matrix(X), Range(INFINITY, -INFINITY, 0)
        self.plan(blocks_of(X.size, TASK_VALUES), 0.2 * X.size, 0)
        ends = np.empty(2 * self.n_tasks)
        self.ends = doubles(ends)
        self.run()
        _widen(&self.found, as_row(self.ends), 0, len(ends))

    cdef int task(self, intp index, int thread) except -1 nogil:
        cdef Range part = self.found
        _widen(&part, row_of(&self.X, 0), index * TASK_VALUES,
               min((index + 1) * TASK_VALUES, self.X.n * self.X.width))
        self.ends[2 * index], self.ends[2 * index + 1] = part.least + part.faults, part.greatest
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
    found[0] = Range(smallest(least), largest(greatest), found.faults + total(faults))


cdef class _Copy(Job):
    """A C-ordered copy: of a Fortran-ordered matrix as it is, or of a C-ordered one scaled."""

    cdef object result
    cdef Source source
    cdef Matrix rows
    cdef double smoothing
    cdef int norm
    cdef intp block
    cdef bint met_zero_row

    def __init__(self, X, dtype, double smoothing, int norm):
        self.result, self.smoothing, self.norm = np.empty(X.shape, dtype), smoothing, norm
        self.rows = as_matrix(self.result)
        if smoothing or norm or not as_source(X, &self.source):
            self.source.matrix = as_matrix(X)
        self.block = blocks_of(TASK_VALUES, self.rows.width * 8 * LANES) * 8 * LANES
        self.plan(blocks_of(self.rows.n, self.block), self.rows.n * (5 + 0.5 * self.rows.width), 0)
        self.run()

    cdef int task(self, intp index, int thread) except -1 nogil:
        cdef intp start = index * self.block, stop = min(start + self.block, self.rows.n)
        cdef Matrix rows = rectangle(&self.rows, start, stop, 0, self.rows.width)
        if self.source.by_columns:
            _from_columns(&self.source.matrix, start, rows)
        elif not _scale(rectangle(&self.source.matrix, start, stop, 0, rows.width), self.smoothing,
                        self.norm, <double*>rows.data):
            self.met_zero_row = True
        return 0


cdef bint _scale(Matrix X, double smoothing, int norm, double* out) noexcept nogil:
    """Write the scaled rows, which may replace X. Return False if one is all zeros."""
    cdef double sizes[LANES]
    cdef intp i, j, r, count, d = X.width
    cdef bint scaled = True
    cdef double added
    cdef vd size
    cdef Row row
    for i from 0 <= i < X.n by LANES:
        count = min(LANES, X.n - i)
        for r in range(count):  # all sizes first, so that no division has to wait for one
            sizes[r] = _size(row_of(&X, i + r), smoothing, d, norm) if norm else 1
        for r in range(count):
            row, added = row_of(&X, i + r), smoothing
            if not 1e-140 < sizes[r] <= DBL_MAX:
                _bring_into_range(row, smoothing, d, out)
                row, added = as_row(out), 0
                sizes[r] = _size(row, 0, d, norm)
            scaled &= sizes[r] > 0
            size = splat(sizes[r] or 1)
            for j from 0 <= j < d - LANES by LANES:
                store(out + j, (entries(row, j, j + LANES) + added) / size)
            store_part(out + j, (entries(row, j, d) + added) / size, d - j)
            out += d
    return scaled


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
