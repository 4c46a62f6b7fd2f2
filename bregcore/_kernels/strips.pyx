"""Many rows, lifted once, to be scored against a few centres again and again.

The rows' float32 vectors lie in strips (see product.pxd), padded to whole tiles, so that the least
over centres is taken lane by lane. The centres stay row-major. With no frame nothing is lifted, and
every pair is measured.
"""

from libc.math cimport INFINITY
from libc.string cimport memset

from bregcore._kernels.arrays cimport address, aligned, as_matrix, intp, row_of
from bregcore._kernels.doubts cimport MOST_ROWS
from bregcore._kernels.form cimport Form
from bregcore._kernels.lift cimport Estimate, Frame
from bregcore._kernels.parallel cimport Job, blocks_of
from bregcore._kernels.simd cimport (
    FLOAT_LANES, LANES, load, load_part, narrow, narrow_part, prefetch, splat, transpose, vd, vsqrt)

cdef enum:
    TASK_VALUES = 1 << 16  # of lifted rows: long enough to hide a task's start, and within L2
    TASK_CENTERS = 16
    AHEAD = 1024  # bytes between a prefetch and its use

# A row's slack is widened by this, to cover the few float32 operations that make a threshold of it.
cdef double THRESHOLD_ROUNDING = 1.25


cdef class Strips(Job):
    """Prepared rows as first arguments: a vector u, its norm, an offset and a slack for each."""

    def __init__(self, Form form not None, Frame frame, data):
        self.form, self.frame, self.data, self.rows = form, frame, data, as_matrix(data)
        self.n_lanes = blocks_of(self.rows.n, TILE_LANES) * TILE_LANES
        self.task_rows = min(<intp>MOST_ROWS,
                             blocks_of(TASK_VALUES, self.rows.width * TILE_LANES) * TILE_LANES)
        if frame is None:
            return
        self.m = frame.lifted_width
        self.storage = aligned(self.n_lanes * (self.m + 3) * sizeof(float))
        self.vectors = <float*>address(self.storage)
        self.offsets = self.vectors + self.n_lanes * self.m
        self.slacks = self.offsets + self.n_lanes
        self.norms = self.slacks + self.n_lanes
        self.plan(blocks_of(self.rows.n, self.task_rows), _lifting_time(frame, self.rows.n),
                  (LANES * (self.m + 2 * LANES) + frame.buffer_size) * sizeof(double))
        self.run()

    cdef int task(self, intp index, int thread) except -1 nogil:
        cdef intp first, start = index * self.task_rows
        for first from start <= first < min(start + self.task_rows, self.n_lanes) by LANES:
            _fill_lanes(self, first, <double*>self.scratch(thread))
        return 0


cdef class Centers(Job):
    """Prepared centres as second arguments. `lowers` is each one's offset less its slack.

    A centre that cannot be lifted is *blind*: it scores inf, and must be measured for every row.
    """

    def __init__(self, Frame frame, data):
        self.frame, self.data, self.rows = frame, data, as_matrix(data)
        if frame is None:
            return
        if self.rows.width != frame.width:
            raise ValueError("these centres do not fit the rows")
        cdef intp c, k = self.rows.n
        self.storage = aligned(k * (frame.lifted_width + 3) * sizeof(float))
        self.offsets = <float*>address(self.storage)
        self.slacks, self.lowers = self.offsets + k, self.offsets + 2 * k
        self.vectors = self.offsets + 3 * k
        self.plan(blocks_of(k, TASK_CENTERS), _lifting_time(frame, k),
                  frame.buffer_size * sizeof(double))
        self.run()
        for c in range(k):
            self.widest_slack = max(self.widest_slack, self.slacks[c])
        self.any_blind = self.widest_slack == INFINITY

    cdef int task(self, intp index, int thread) except -1 nogil:
        cdef double* buffer = <double*>self.scratch(thread)
        cdef intp c, j, m = self.frame.lifted_width
        cdef Estimate share
        for c in range(index * TASK_CENTERS, min((index + 1) * TASK_CENTERS, self.rows.n)):
            share = self.frame.encode(row_of(&self.rows, c), True, buffer)
            for j from 0 <= j < m by LANES:
                narrow_part(self.vectors + c * m + j, load_part(buffer + j, m - j), m - j)
            self.offsets[c], self.slacks[c] = share.offset, share.slack * 1.000001  # rounded up
            self.lowers[c] = (self.offsets[c] - self.slacks[c] if self.slacks[c] < INFINITY
                              else INFINITY)
        return 0


cdef double _lifting_time(Frame frame, intp n_rows) noexcept:
    return n_rows * (10 + 2 * frame.form.cost * frame.width)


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
