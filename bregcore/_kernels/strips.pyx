"""Many rows, lifted once, to be scored against a few centres again and again.

The rows' float32 vectors lie in strips (see product.pxd), padded to whole tiles, so that the least
over centres is taken lane by lane. The centres stay row-major. With no frame nothing is lifted, and
every pair is measured.
"""

from libc.math cimport INFINITY

from bregcore._kernels.arrays cimport (
    Picks, address, aligned, as_matrix, intp, rows_from, transpose_into, wrap)
from bregcore._kernels.doubts cimport MOST_ROWS
from bregcore._kernels.form cimport Form
from bregcore._kernels.lift cimport Estimates, Frame
from bregcore._kernels.parallel cimport Job, blocks_of
from bregcore._kernels.simd cimport FLOAT_LANES, LANES, narrow, narrow_part, splat, vd, vsqrt

cdef enum:
    TASK_VALUES = 1 << 16  # of lifted rows: long enough to hide a task's start, and within L2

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
                  frame.buffer_size * sizeof(double))
        self.run()

    cdef int task(self, intp index, int thread) except -1 nogil:
        cdef intp first, start = index * self.task_rows
        for first from start <= first < min(start + self.task_rows, self.n_lanes) by LANES:
            _fill_lanes(self, first, <vd*>self.scratch(thread))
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
        self.plan(blocks_of(k, LANES), _lifting_time(frame, k),
                  frame.buffer_size * sizeof(double))
        self.run()
        for c in range(k):
            self.widest_slack = max(self.widest_slack, self.slacks[c])
        self.any_blind = self.widest_slack == INFINITY

    cdef int task(self, intp index, int thread) except -1 nogil:
        cdef vd* buffer = <vd*>self.scratch(thread)
        cdef Picks rows = rows_from(&self.rows, 0)
        cdef intp c, first = index * LANES, m = self.frame.lifted_width
        cdef intp count = min(<intp>LANES, self.rows.n - first)
        cdef Estimates shares = self.frame.encode_strip(&rows, first, self.rows.n, True, buffer)
        transpose_into(wrap(<double*>buffer, m, LANES),
                       Matrix(<char*>(self.vectors + first * m), count, m, 4 * m, True, NULL))
        narrow_part(self.offsets + first, shares.offset, count)
        narrow_part(self.slacks + first, shares.slack * 1.000001, count)  # rounded up
        for c in range(first, first + count):
            self.lowers[c] = (self.offsets[c] - self.slacks[c] if self.slacks[c] < INFINITY
                              else INFINITY)
        return 0


cdef double _lifting_time(Frame frame, intp n_rows) noexcept:
    return n_rows * (5 + 2 * frame.form.cost * frame.width)


cdef inline void _fill_lanes(Strips strips, intp first, vd* buffer) noexcept nogil:
    """Half a strip. Lanes past the last row repeat it."""
    cdef Picks rows = rows_from(&strips.rows, 0)
    cdef Estimates shares = strips.frame.encode_strip(&rows, first, strips.rows.n, False, buffer)
    cdef float* lanes = lane_in(strips.vectors, first, strips.m)
    cdef vd squares = splat(0)
    cdef intp j
    for j in range(strips.m):
        narrow(lanes + j * FLOAT_LANES, buffer[j])
        squares += buffer[j] * buffer[j]
    narrow(strips.offsets + first, shares.offset)
    narrow(strips.slacks + first, shares.slack * THRESHOLD_ROUNDING)
    narrow(strips.norms + first, vsqrt(squares))
