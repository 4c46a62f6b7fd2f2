"""Every divergence between two sets of rows, by the direct form. estimate.pyx does it quicker.

Runs and lanes go along the rows of the output. A caller with few columns transposes the problem.
"""

import numpy as np

from cpython.buffer cimport PyBUF_STRIDED, PyBuffer_Release, PyObject_GetBuffer
from libc.math cimport INFINITY
from libc.string cimport memcmp

from bregcore._kernels.arrays cimport (
    as_matrix, doubles, entries, rectangle, repeated, row_of, rows_at, rows_from, transpose_into,
    wrap)
from bregcore._kernels.form cimport LEAST_SAFE_SUM, PACKET
from bregcore._kernels.parallel cimport blocks_of
from bregcore._kernels.simd cimport at_most, bits, less, lowest_bit, mask, splat, vabs, vsqrt

cdef enum:
    TASK_VALUES = 1 << 15  # of Y, or of each side of `measure_pairs`: half of a small L2 cache
    TASK_ROWS = 96  # of X, which share each fetch of a block of Y
    TASK_COLUMNS = 2048  # at most, so that a transposed output stays in the cache as it fills
    WIDEST_TILE = 128  # past this many columns, a row fills the lanes well enough by itself
    TILE_RUN = 12  # rows per call of a form's tile: few enough for their writes to be prefetched
    ENOUGH_TASKS = 32  # for the last one to keep other threads waiting only briefly
    # Of a task: long enough to be worth handing out, short enough for Ctrl-C to be heard soon.
    LEAST_NANOSECONDS = 100_000
    MOST_NANOSECONDS = 10_000_000

# The relative error allowed to an estimate, by bytes per result: a little under what is promised.
TOLERANCE = {8: 9e-11, 4: 9e-6}
# If no entry lies between 0 and this, every term is 0 or at least 1e-273, so none underflows.
cdef double LEAST_SAFE_ENTRY = 1e-120


def measure_pairs(Form form, X, Y):
    """D(X[i], Y[i]) in float64 by the direct form. A side with one row is repeated."""
    out = np.empty(len(Y) if len(X) == 1 else len(X))
    _Paired(form, X, Y, out).run()
    return out


def measure_all(Form form, X, Y, out):
    """Fill `out` by the direct form: (len(X), len(Y)), or 1-D for the pairs i < j."""
    _Measure(form, X, Y, out).run()


def tile_all(Form form, Form mirror, X, Y, out):
    """The same by tiles, for narrow rows. `mirror` is the form with its arguments swapped."""
    _Tiles(form, mirror, X, Y, out).run()


cpdef tuple quickest_way(Form form, double n, double m, double d, double n_pairs):
    """The quickest of "measure", "tiles", "midpoints" and "lift", and its time.

    Each way's rough nanoseconds on one core come per call, per row and per pair.
    """
    cdef double tiles = INFINITY, estimates = INFINITY, cost = form.cost
    if form.columnwise and d <= WIDEST_TILE:
        tiles = 300 + (n + m) * (2 + 0.25 * d) + n_pairs * (0.3 + (cost - 0.04) * d)
    if form.has_midpoints:
        estimates = 2500 + (n + m) * (5 + 0.7 * d) + n_pairs * (1 + 0.3 * d)
    elif form.liftable:
        # With a column or two, many pairs are close enough to fail their guards.
        estimates = (9000 + (n + m + 32) * (4 + (0.4 + 1.3 * cost) * d)
                     + n_pairs * (0.3 + 0.016 * d + 1.5 / d ** 2))
    cdef double time = min(measuring_time(form, d, n_pairs), tiles, estimates)
    if time == estimates:
        return "midpoints" if form.has_midpoints else "lift", time
    return "tiles" if time == tiles else "measure", time


cdef intp part_size(intp n, intp unit, intp most, double nanoseconds) noexcept:
    """Whole units, up to about `most`, that cut n into enough tasks for work that takes so long."""
    cdef double n_parts = max(1, min(nanoseconds / LEAST_NANOSECONDS, ENOUGH_TASKS))
    return blocks_of(max(1, min(blocks_of(n, <intp>n_parts), most)), unit) * unit


cdef Output as_output(object out, intp n_columns) except *:
    cdef Py_buffer view
    PyObject_GetBuffer(out, &view, PyBUF_STRIDED)
    cdef bint condensed = view.ndim == 1
    cdef intp step = view.strides[view.ndim - 1]
    cdef Output output = Output(
        <char*>view.buf, n_columns, n_columns * step if condensed else view.strides[0], step,
        view.itemsize == 4, condensed, step == view.itemsize)
    PyBuffer_Release(&view)
    return output


cdef class _Paired(Job):
    cdef Form form
    cdef Matrix X, Y
    cdef double* out
    cdef intp n, block

    def __init__(self, Form form, X, Y, out):
        self.form, self.X, self.Y = form, as_matrix(X), as_matrix(Y)
        self.out, self.n = doubles(out), len(out)
        self.block = blocks_of(TASK_VALUES, self.X.width)
        if (self.X.sparse and self.Y.n == 1) or (self.Y.sparse and self.X.n == 1):
            self.block = max(self.block, 1024)  # each call pays once for the lone row's columns
        self.plan(blocks_of(self.n, self.block), self.n * (1 + form.cost * self.X.width), 0)

    cdef int task(self, intp index, int thread) except -1 nogil:
        cdef intp start = index * self.block
        return self.form.measure(
            repeated(&self.X, 0) if self.X.n == 1 else rows_from(&self.X, start),
            repeated(&self.Y, 0) if self.Y.n == 1 else rows_from(&self.Y, start),
            min(self.block, self.n - start), self.out + start)


cdef class Grid(Job):
    """Tasks over the rectangles of the output."""

    cdef int take(self, Form form, X, Y, out) except -1:
        self.form, self.X, self.Y = form, as_matrix(X), as_matrix(Y)
        self.out, self.n_pairs = as_output(out, self.Y.n), out.size
        return 0

    cdef int divide(self, intp height, intp block, double nanoseconds,
                    intp scratch_bytes) except -1:
        """Plan tasks of this many rows and columns."""
        self.height, self.block, self.n_row_blocks = height, block, blocks_of(self.X.n, height)
        return self.plan(self.n_row_blocks * blocks_of(self.Y.n, block), nanoseconds, scratch_bytes)

    cdef int task(self, intp index, int thread) except -1 nogil:
        cdef intp i = index % self.n_row_blocks * self.height
        cdef intp j = index // self.n_row_blocks * self.block
        cdef intp right = min(j + self.block, self.Y.n)
        if first_column(&self.out, i, j) < right:
            self.fill(i, min(i + self.height, self.X.n), j, right, thread)
        return 0

    cdef int fill(self, intp top, intp bottom, intp left, intp right, int thread) except -1 nogil:
        return 0

    cdef int measure_lanes(self, intp i, intp left, uint64_t lanes) except -1 nogil:
        """Store the direct form in row i, at column `left` plus the place of each bit."""
        cdef intp columns[TILE_COLUMNS]
        cdef double values[TILE_COLUMNS]
        cdef double zero = 0
        cdef intp t, j, count = 0
        while lanes:
            j = left + lowest_bit(lanes)
            lanes &= lanes - 1
            if _are_copies(&self.X, i, &self.Y, j):
                write(&self.out, i, j, &zero, 1)
            else:
                columns[count], count = j, count + 1
        if not count:
            return 0
        self.form.measure(repeated(&self.X, i), rows_at(&self.Y, columns), count, values)
        for t in range(count):
            write(&self.out, i, columns[t], values + t, 1)
        return 0


cdef class _Measure(Grid):

    def __init__(self, Form form, X, Y, out):
        self.take(form, X, Y, out)
        cdef double pair = measuring_time(form, self.X.width, 1), time = self.n_pairs * pair
        cdef intp pairs = <intp>(MOST_NANOSECONDS / pair) + 1
        cdef intp most = min(TASK_VALUES // self.X.width, TASK_COLUMNS, pairs)
        cdef intp block = part_size(self.Y.n, min(LANES, pairs), most, time / self.X.n)
        self.divide(part_size(self.X.n, 1, min(TASK_ROWS, pairs // block),
                              time / blocks_of(self.Y.n, block)), block, time, 0)

    cdef int fill(self, intp top, intp bottom, intp left, intp right, int thread) except -1 nogil:
        cdef Output out = self.out
        cdef double values[RUN]
        cdef intp i, j, count
        for i in range(top, bottom):
            for j from first_column(&out, i, left) <= j < right by RUN:
                count = min(RUN, right - j)
                self.form.measure(repeated(&self.X, i), rows_from(&self.Y, j), count, values)
                write(&out, i, j, values, count)
        return 0


cdef class _Tiles(Grid):
    """The form term by term, with a packet of Y in the lanes."""

    cdef Form mirror

    def __init__(self, Form form, Form mirror, X, Y, out):
        self.mirror = mirror
        self.take(form, X, Y, out)
        cdef double time = self.n_pairs * (0.5 + form.cost * self.X.width)
        cdef intp most = min(TASK_VALUES // self.X.width, TASK_COLUMNS)
        cdef intp block = part_size(self.Y.n, PACKET, most, time / blocks_of(self.X.n, TILE_RUN))
        self.divide(part_size(self.X.n, TILE_RUN, TASK_ROWS, time / blocks_of(self.Y.n, block)),
                    block, time, block * self.X.width * sizeof(double))

    cdef int fill(self, intp top, intp bottom, intp left, intp right, int thread) except -1 nogil:
        cdef Output out = self.out
        cdef vd values[2 * TILE_RUN]
        cdef vd* packets = <vd*>self.scratch(thread)
        cdef intp i, j, r, n_rows, width = self.X.width
        cdef uint64_t doubtful
        # A small sum under a root is measured again, unless no term can have underflowed.
        cdef double least = LEAST_SAFE_SUM if self.form.rooted and (
            _has_tiny(&self.X, top, bottom) or _has_tiny(&self.Y, left, right)) else 0
        for j from left <= j < right by PACKET:
            transpose_into(rectangle(&self.Y, j, right, 0, width),
                           wrap(<double*>packets + (j - left) * width, width, PACKET))
        for i from top <= i < bottom by TILE_RUN:
            n_rows = min(TILE_RUN, bottom - i)
            for j from first_column(&out, i, left) // PACKET * PACKET <= j < right by PACKET:
                self.mirror.tile(packets + (j - left) // LANES * width, 2, rows_from(&self.X, i),
                                 n_rows, values)
                for r in range(n_rows):
                    doubtful = _take_roots(values + 2 * r, least) if self.form.rooted else 0
                    doubtful &= write_lanes(&out, i + r, j, values + 2 * r, 2)
                    if doubtful:
                        self.measure_lanes(i + r, j, doubtful)
        return 0


cdef inline bint _are_copies(const Matrix* X, intp i, const Matrix* Y, intp j) noexcept nogil:
    return (not X.sparse and X.stride == Y.stride
            and memcmp(row_of(X, i).data, row_of(Y, j).data, X.stride) == 0)


cdef inline uint64_t _take_roots(vd* sums, double least) noexcept nogil:
    """Take a packet's roots, and return the lanes whose sums were out of range."""
    cdef uint64_t v, doubtful = 0
    cdef mask outside
    for v in range(2):
        outside = less(sums[v], splat(least)) | at_most(splat(INFINITY), sums[v])
        doubtful |= bits(outside) << v * LANES
        sums[v] = vsqrt(sums[v])
    return doubtful


cdef bint _has_tiny(const Matrix* rows, intp start, intp stop) noexcept nogil:
    cdef intp j, count = (stop - start) * rows.width
    cdef vd size
    for j from 0 <= j < count by LANES:
        size = vabs(entries(row_of(rows, start), j, count))
        if bits(less(splat(0), size) & less(size, splat(LEAST_SAFE_ENTRY))):
            return True
    return False
