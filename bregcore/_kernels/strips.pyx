"""Many rows, lifted once, to be scored against a few centres again and again.

The rows' float32 vectors lie in strips (see product.pxd), padded to whole tiles, so that the least
over centres is taken lane by lane. The centres stay row-major. With no frame nothing is lifted, and
every pair is measured.
"""

import numpy as np

from libc.math cimport INFINITY
from libc.string cimport memset

from bregcore._kernels.arrays cimport address, aligned, as_matrix, floats, intp, row_of
from bregcore._kernels.doubts cimport MOST_ROWS
from bregcore._kernels.form cimport Form
from bregcore._kernels.lift cimport Estimate, Frame, Lifted
from bregcore._kernels.parallel cimport Job, blocks_of
from bregcore._kernels.simd cimport (
    FLOAT_LANES, LANES, load, narrow, prefetch, splat, transpose, vd, vsqrt)

cdef enum:
    TASK_VALUES = 1 << 16  # of lifted rows: long enough to hide a task's start, and within L2
    AHEAD = 1024  # bytes between a prefetch and its use

# A row's slack is widened by this, to cover the few float32 operations that make a threshold of it.
cdef double THRESHOLD_ROUNDING = 1.25


cdef class Strips:
    """Prepared rows as first arguments: a vector u, its norm, an offset and a slack for each."""

    def __init__(self, Form form not None, Frame frame, data):
        self.form, self.frame, self.data, self.rows = form, frame, data, as_matrix(data)
        self.n_lanes = blocks_of(self.rows.n, TILE_LANES) * TILE_LANES
        self.task_rows = min(<intp>MOST_ROWS,
                             blocks_of(TASK_VALUES, self.rows.width * TILE_LANES) * TILE_LANES)
        if frame is None:
            return
        self.m = frame.lifted_width
        self.memory = aligned(self.n_lanes * (self.m + 3) * sizeof(float))
        self.vectors = <float*>address(self.memory)
        self.offsets = self.vectors + self.n_lanes * self.m
        self.slacks = self.offsets + self.n_lanes
        self.norms = self.slacks + self.n_lanes
        _Transpose(self).run()


cdef class Centers:
    """Prepared centres as second arguments. `lowers` is each one's offset less its slack.

    A centre that cannot be lifted is *blind*: it scores inf, and must be measured for every row.
    """

    def __init__(self, Strips strips not None, data):
        self.data, self.rows = data, as_matrix(data)
        if self.rows.width != strips.rows.width or not self.rows.n:
            raise ValueError("these centres do not fit the rows")
        if strips.frame is None:
            return
        lifted = Lifted.of(strips.frame, data, True)
        self.vector_array, self.share_array = lifted.vectors, lifted.shares
        self.vectors, self.shares = floats(lifted.vectors), floats(lifted.shares)
        self.lower_array = np.empty(self.rows.n, np.float32)
        cdef float* lowers = floats(self.lower_array)
        cdef intp c
        for c in range(self.rows.n):
            lowers[c] = self.shares[2 * c] - self.shares[2 * c + 1]
            if self.shares[2 * c + 1] == INFINITY:
                lowers[c], self.any_blind = INFINITY, True
        self.lowers = lowers


cdef class _Transpose(Job):
    cdef Strips strips

    def __init__(self, Strips strips):
        self.strips = strips
        self.plan(blocks_of(strips.rows.n, strips.task_rows),
                  strips.rows.n * (10 + 2 * strips.form.cost * strips.rows.width),
                  (LANES * (strips.m + 2 * LANES) + strips.frame.buffer_size) * sizeof(double))

    cdef int task(self, intp index, int thread) except -1 nogil:
        cdef intp first, start = index * self.strips.task_rows
        cdef intp stop = min(start + self.strips.task_rows, self.strips.n_lanes)
        for first from start <= first < stop by LANES:
            _fill_lanes(self.strips, first, <double*>self.scratch(thread))
        return 0


cdef inline void _fill_lanes(Strips strips, intp first, double* buffer) noexcept nogil:
    """Half a strip. Its rows are lifted before any is read back, so their latencies overlap."""
    cdef intp i, j, m = strips.m
    cdef intp stride = (blocks_of(m, LANES) | 1) * LANES  # odd, so that rows share no cache set
    cdef float* lanes = lane_in(strips.vectors, first, m)
    cdef Estimate share
    cdef vd columns[LANES]
    cdef vd squares = splat(0)
    for i in range(first, first + LANES):
        if i < strips.rows.n:
            prefetch(row_of(&strips.rows, i).data + AHEAD)
            share = strips.frame.encode(row_of(&strips.rows, i), False,
                                        buffer + (i - first) * stride)
        else:
            share = Estimate(0, 0)
            memset(buffer + (i - first) * stride, 0, m * sizeof(double))
        strips.offsets[i], strips.slacks[i] = share.offset, share.slack * THRESHOLD_ROUNDING
    for j from 0 <= j < m by LANES:
        for i in range(LANES):
            columns[i] = load(buffer + i * stride + j)
        transpose(columns)
        for i in range(min(m - j, <intp>LANES)):
            narrow(lanes + (j + i) * FLOAT_LANES, columns[i])
            squares += columns[i] * columns[i]
    narrow(strips.norms + first, vsqrt(squares))
