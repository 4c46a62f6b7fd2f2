"""The reduction that stores every value, by the direct form. estimate.pyx is its quick twin."""

import numpy as np

from libc.math cimport INFINITY

from bregcore._kernels.arrays cimport (
    Picks, Row, address, as_matrix, doubles, entry, repeated, row_of, rows_from)
from bregcore._kernels.form cimport PACKET
from bregcore._kernels.parallel cimport blocks_of
from bregcore._kernels.product cimport TILE_ROWS, TILE_STRIPS
from bregcore._kernels.simd cimport LANES, at_most, bits, less, load_part, splat, vmax, vmin, vsqrt

cdef enum:
    TASK_VALUES = 1 << 15  # of input, for a task that reads each row once
    TASK_ROWS = 96  # of X, which share each fetch of a block of Y
    RUN = 256  # pairs per call of the direct form
    BLOCK_VALUES = 1 << 15  # of Y in a task: half of a small L2 cache
    ENOUGH_TASKS = 16  # for the last one to keep other threads waiting only briefly
    # A task is worth handing out, and is over before Ctrl-C would seem ignored.
    LEAST_NANOSECONDS = 100_000
    MOST_NANOSECONDS = 10_000_000


def measure_pairs(Form form, X, Y):
    """D(X[i], Y[i]) in float64 by the direct form. A side with one row is repeated."""
    out = np.empty(len(Y) if len(X) == 1 else len(X))
    _Paired(form, X, Y, out).run()
    return out


def measure_all(Form form, X, Y, out):
    """Fill `out` by the direct form: (len(X), len(Y)), or 1-D for the pairs i < j."""
    _Measure(form, X, Y, out).run()


def tile_all(Form form, Form mirror, X, Y, out):
    """The same by the form's tiles. `mirror` is the form with its arguments swapped."""
    _Tiles(form, mirror, X, Y, out).run()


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

    cdef int _divide(self, Form form, X, Y, out, intp width) except -1:
        self.form, self.X, self.Y = form, as_matrix(X), as_matrix(Y)
        self.out = <char*>address(out)
        self.single, self.condensed = out.itemsize == 4, out.ndim == 1
        self.is_tall = self.Y.n < min(self.X.n, 2 * PACKET) and not self.condensed
        self.height = TASK_ROWS  # always whole tiles
        if self.is_tall:
            self.height *= blocks_of(BLOCK_VALUES, TASK_ROWS * width)
        self.block = blocks_of(BLOCK_VALUES, width * TILE_STRIPS * LANES) * TILE_STRIPS * LANES
        return 0

    cdef int share_out(self, double nanoseconds, intp scratch_bytes) except -1:
        """Plan the tasks, and make them lower if there would be a few long ones."""
        cdef intp across = blocks_of(self.Y.n, self.block)
        cdef double wanted = min(nanoseconds / LEAST_NANOSECONDS, ENOUGH_TASKS)
        while self.height > 2 * TILE_ROWS and across * blocks_of(self.X.n, self.height) < wanted:
            self.height = blocks_of(self.height, 2 * TILE_ROWS) * TILE_ROWS
        self.n_row_blocks = blocks_of(self.X.n, self.height)
        return self.plan(self.n_row_blocks * across, nanoseconds, scratch_bytes)

    cdef int task(self, intp index, int thread) except -1 nogil:
        cdef intp i = index % self.n_row_blocks * self.height
        cdef intp j = index // self.n_row_blocks * self.block
        return self.fill(i, min(i + self.height, self.X.n), j, min(j + self.block, self.Y.n),
                         thread)

    cdef int fill(self, intp top, intp bottom, intp left, intp right, int thread) except -1 nogil:
        return 0


cdef class _Measure(Grid):

    def __init__(self, Form form, X, Y, out):
        self._divide(form, X, Y, out, X.shape[1])
        cdef double pair = 2 + form.cost * self.X.width, whole = out.size * pair
        cdef double task = min(LEAST_NANOSECONDS + whole / ENOUGH_TASKS, MOST_NANOSECONDS)
        cdef intp pairs = <intp>(task / pair) + 1
        self.block = min(self.block, self.Y.n, pairs)
        self.height = min(self.height, pairs // self.block)
        self.share_out(whole, 0)

    cdef int fill(self, intp top, intp bottom, intp left, intp right, int thread) except -1 nogil:
        cdef double values[RUN]
        cdef intp i, j, t, count
        if self.is_tall:
            for i from top <= i < bottom by RUN:
                count = min(RUN, bottom - i)
                for j in range(left, right):
                    self.form.measure(rows_from(&self.X, i), repeated(&self.Y, j), count, values)
                    self.write_column(i, j, values, count)
            return 0
        for i in range(top, bottom):
            for j from self.first_column(i, left) <= j < right by RUN:
                count = min(RUN, right - j)
                self.form.measure(repeated(&self.X, i), rows_from(&self.Y, j), count, values)
                for t from 0 <= t < count by LANES:
                    self.write(self.position(i, j + t), load_part(values + t, count - t), count - t)
        return 0


cdef class _Tiles(Grid):
    """The form term by term, with a packet of Y in the lanes, or of X if the output is tall."""

    cdef Form mirror

    def __init__(self, Form form, Form mirror, X, Y, out):
        self.mirror = mirror
        self._divide(form, X, Y, out, X.shape[1])
        self.share_out(out.size * (0.5 + form.cost * self.X.width),
                       self.X.width * PACKET * sizeof(double))

    cdef int fill(self, intp top, intp bottom, intp left, intp right, int thread) except -1 nogil:
        cdef vd values[2 * TASK_ROWS]
        cdef vd* packet = <vd*>self.scratch(thread)
        cdef intp i, j, count, skip
        if self.is_tall:
            for i from top <= i < bottom by PACKET:
                count = _transpose(&self.X, i, bottom, <double*>packet)
                self.form.tile(packet, 2, rows_from(&self.Y, left), right - left, values)
                for j in range(left, right):
                    self._finish(values + 2 * (j - left), rows_from(&self.X, i),
                                 repeated(&self.Y, j), count)
                    self.write_column(i, j, <double*>(values + 2 * (j - left)), count)
            return 0
        for j from self.first_column(top, left) <= j < right by PACKET:
            count = _transpose(&self.Y, j, right, <double*>packet)
            self.mirror.tile(packet, 2, rows_from(&self.X, top), bottom - top, values)
            for i in range(top, bottom):
                self._finish(values + 2 * (i - top), repeated(&self.X, i), rows_from(&self.Y, j),
                             count)
                for skip from self.first_column(i, j) - j <= skip < count by LANES:
                    self.write(self.position(i, j + skip),
                               load_part(<double*>(values + 2 * (i - top)) + skip, count - skip),
                               count - skip)
        return 0

    cdef inline int _finish(self, vd* values, Picks x, Picks y, intp count) except -1 nogil:
        """Take the roots of a packet's values, unless a square is out of range."""
        if not self.form.rooted:
            return 0
        if bits(less(vmin(values[0], values[1]), splat(1e-290))
                | at_most(splat(INFINITY), vmax(values[0], values[1]))):
            return self.form.measure(x, y, count, <double*>values)
        values[0], values[1] = vsqrt(values[0]), vsqrt(values[1])
        return 0


cdef inline intp _transpose(const Matrix* rows, intp start, intp stop,
                            double* packet) noexcept nogil:
    """Make a packet of the rows from `start` on, and return how many there were."""
    cdef intp lane, j
    cdef Row row
    for lane in range(PACKET):
        row = row_of(rows, min(start + lane, stop - 1))
        for j in range(rows.width):
            packet[j * PACKET + lane] = entry(row, j)
    return min(PACKET, stop - start)
