"""Rows in lifted form, a + b − ⟨u, v⟩, with a proven bound on its rounding.

The bound. Let L be the exact lift, ε the unit roundoff of the vectors and m their width. The form
gives each row a weight, with |a| + |b| + Σ|uv| <= wₓ + w_y + L (for a `coupled` form, the frame
adds ½‖u‖² and ½‖v‖² to the weights to make that so). Rounding u, v and b to the working precision
and adding up m products costs (m + 4)ε of that sum; computing them in float64 costs the form's own
`rounding` and one unit per column. So the error is at most γ (wₓ + w_y + L), with γ their total.

The range. Columns are scaled by powers of two, so that u and v are alike and typical values are
near 1. Non-zero entries are raised to a `floor`, which keeps subnormals out and moves L by at most
floor · Σ(|u| + |v|), or twice that once those products are rounded.
A pole (an infinite gradient) becomes the finite `pole`, so it still gives 0
with a zero; with anything else it gives floor · pole or more, which is past the `ceiling` that
finite values stay under. A row with an entry above `limit` is not lifted, and always refined.
"""

import numpy as np

from libc.float cimport DBL_MAX
from libc.math cimport INFINITY, frexp, ldexp, sqrt
from libc.string cimport memcpy, memset

from bregcore._kernels.arrays cimport (
    Matrix, Picks, Row, as_matrix, as_row, doubles, intp, pick, row_of, rows_from)
from bregcore._kernels.form cimport UNIT_ROUNDOFF, Form, Offset
from bregcore._kernels.parallel cimport Job, blocks_of
from bregcore._kernels.simd cimport (
    LANES, at_most, bits, equal, less, load_part, mask, narrow_part, splat, store_part, total, vabs,
    vd, vmax, where)

cdef enum:
    TASK_VALUES = 1 << 15
    BATCH_VALUES = 1 << 10  # in the buffers of a batch, which stay in the L1 cache


cdef class Frame:
    """The anchors and scales that both sides of a lift share, fitted to a sample of the rows.

    They decide only how tight the bound is, never whether it holds. With a `tolerance`, slacks are
    instead the least lifted value whose relative error is within it.
    """

    def __init__(self, Form form not None, sample, mass, pivot, bint single, double tolerance=0):
        self.form, self.single, self.width = form, single, len(pivot)
        self.lifted_width = form.lifted_width(self.width)
        self.buffer_size = self.lifted_width + self.width
        self.batch = min(blocks_of(BATCH_VALUES, self.buffer_size), <intp>LARGEST_BATCH)
        scales, buffer = np.zeros(2 * self.lifted_width), np.empty(self.buffer_size)
        self.arrays = mass, pivot, scales
        self.mass, self.pivot, self.scales = doubles(mass), doubles(pivot), doubles(scales)

        cdef double roundoff = 2.0 ** -24 if single else UNIT_ROUNDOFF
        cdef double growth = ((self.lifted_width + 4) * roundoff
                              + self.width * UNIT_ROUNDOFF + form.rounding)
        self.gamma = growth / (1 - growth) if growth < 0.25 else 1
        self.amplification = 1 / max(tolerance - self.gamma, 1e-300) if tolerance else 1

        self.floor = 2.0 ** (-60 if single else -400)
        self.pole = 2.0 ** (127 if single else 1000)
        self.ceiling = self.pole * (self.floor if form.poles else 1) / 8
        self.limit = sqrt(self.ceiling / (4 * self.lifted_width)) if self.gamma < 1 else -1

        # The offsets count D(mass, pivot) once too often. The pivot against itself shows how much.
        cdef bint side
        for side in range(2):
            self.overlap += form.lift(as_row(self.pivot), self.width, side, self.mass, self.pivot,
                                      doubles(buffer)).value
        self._balance(sample, doubles(buffer))

    cdef void _balance(self, object sample, double* buffer) except *:
        cdef Matrix rows = as_matrix(sample)
        cdef intp i, j, m = self.lifted_width
        cdef int side
        cdef double weight, weights = 0, first = 0, second = 0, ratio
        cdef double* means
        cdef vd size
        for side in range(2):
            means = self.scales + side * m
            for i in range(rows.n):
                weight = self.form.lift(row_of(&rows, i), self.width, side, self.mass, self.pivot,
                                        buffer).weight
                weights += weight / rows.n if weight < INFINITY else 0
                for j from 0 <= j < m by LANES:
                    size = vabs(load_part(buffer + j, m - j))
                    size = where(less(size, splat(INFINITY)), size * (1.0 / rows.n), splat(0))
                    store_part(means + j, load_part(means + j, m - j) + size, m - j)
        for j in range(m):
            first += self.scales[j]
            second += self.scales[m + j]
        cdef double root_unit = _root_ratio(weights, 1, 1)
        cdef double overall = _root_ratio(second, first, 1)
        self.unit = root_unit * root_unit
        for j in range(m):
            ratio = _root_ratio(self.scales[m + j], self.scales[j], overall)
            self.scales[j], self.scales[m + j] = ratio / root_unit, 1 / ratio / root_unit

    cdef Estimate encode(self, Row row, bint second, double* buffer) noexcept nogil:
        """Leave the row's scaled vector at the start of `buffer`, and return its share."""
        cdef Offset offset = self.form.lift(row, self.width, second, self.mass, self.pivot, buffer)
        return _scaled(self, &offset, second, buffer, <char*>buffer, False)

    cdef void encode_rows(self, Picks rows, intp count, bint second, double* buffer, char* vectors,
                          Estimate* shares) noexcept nogil:
        """Write the vectors of up to `batch` rows, in the frame's precision, and their shares.

        Each step is taken for all rows before the next, so that narrow rows overlap in the CPU.
        """
        cdef Offset offsets[LARGEST_BATCH]
        cdef intp t, stride = self.lifted_width * (4 if self.single else 8)
        for t in range(count):
            offsets[t] = self.form.lift(pick(&rows, t), self.width, second, self.mass, self.pivot,
                                        buffer + t * self.buffer_size)
        for t in range(count):
            shares[t] = _scaled(self, offsets + t, second, buffer + t * self.buffer_size,
                                vectors + t * stride, self.single)


cdef inline Estimate _scaled(Frame frame, const Offset* offset, bint second, const double* lift,
                             char* out, bint single) noexcept nogil:
    """Bring a row's lift into the frame's range, write its vector and return its share."""
    cdef intp j, m = frame.lifted_width
    cdef const double* scales = frame.scales + second * m
    cdef vd raw, size, sizes = splat(0), squares = splat(0), raw_sizes = splat(1)
    cdef vd floor = splat(frame.floor), pole = splat(frame.pole), limit = splat(frame.limit)
    cdef vd pole_at = splat(INFINITY if frame.form.poles else -1)
    cdef mask is_pole
    cdef unsigned fits = (1 << LANES) - 1
    for j from 0 <= j < m by LANES:
        raw = load_part(lift + j, m - j)
        is_pole = equal(vabs(raw), pole_at)
        size = where(is_pole, splat(0), vabs(raw))
        raw_sizes += size
        size *= load_part(scales + j, m - j)
        fits &= bits(at_most(size, limit))
        sizes += size
        squares += size * size
        size = where(is_pole, pole, vmax(size, floor))
        size = where(less(raw, splat(0)), -size, where(equal(raw, splat(0)), raw, size))
        if single:
            narrow_part(<float*>out + j, size, m - j)
        else:
            store_part(<double*>out + j, size, m - j)

    cdef double per_unit = 1 / frame.unit
    cdef double weight = (offset.weight + frame.overlap) * per_unit
    if frame.form.coupled:
        weight += 0.5 * total(squares)
    # The term in 1e-300 covers whatever underflowed in float64, before the scaling.
    cdef double slack = frame.gamma * weight + total(
        2 * floor * (sizes + frame.floor * m) + 1e-300 * raw_sizes * per_unit)
    # The direct form shares the noise, and can do better only where that leaves few digits.
    slack = slack * frame.amplification + offset.noise * per_unit * min(frame.amplification, 1e3)
    if fits == (1 << LANES) - 1 and weight + slack < frame.ceiling / 8:
        return Estimate((offset.value - 0.5 * frame.overlap) * per_unit, slack)
    memset(out, 0, m * (4 if single else 8))
    return Estimate(0, INFINITY)


cdef double _root_ratio(double top, double bottom, double otherwise) noexcept nogil:
    """A power of two near √(top/bottom), small enough for products of two to be in range."""
    cdef int above, below
    if not (0 < top <= DBL_MAX and 0 < bottom <= DBL_MAX):
        return otherwise
    frexp(top, &above)
    frexp(bottom, &below)
    return ldexp(1, max(-500, min(500, (above - below) // 2)))


cdef class Lifted:
    """One side's rows, lifted: `vectors` (n, m), and `shares` (n, 2) of offset and slack."""

    def __init__(self, Frame frame not None, bint second, vectors, shares):
        self.frame, self.second, self.vectors, self.shares = frame, second, vectors, shares

    @staticmethod
    def of(Frame frame, rows, bint second):
        dtype = np.float32 if frame.single else np.float64
        lifted = Lifted(frame, second, np.empty((len(rows), frame.lifted_width), dtype),
                        np.empty((len(rows), 2), dtype))
        lifted.write(0, rows)
        return lifted

    def write(self, intp start, rows):
        """Lift these rows into the positions from `start` on."""
        _Encode(self.frame, rows, self.second, self.vectors[start:], self.shares[start:]).run()


cdef class _Encode(Job):
    cdef Frame frame
    cdef Matrix rows, vectors, shares
    cdef bint second
    cdef intp block

    def __init__(self, Frame frame, rows, bint second, vectors, shares):
        self.frame, self.rows, self.second = frame, as_matrix(rows), second
        self.vectors, self.shares = as_matrix(vectors), as_matrix(shares)
        if self.rows.n > self.vectors.n or self.rows.width != frame.width:
            raise ValueError("these rows do not fit the lift")
        self.block = blocks_of(TASK_VALUES, self.rows.width)
        self.plan(blocks_of(self.rows.n, self.block),
                  self.rows.n * (10 + 2 * frame.form.cost * self.rows.width),
                  frame.batch * frame.buffer_size * sizeof(double))

    cdef int task(self, intp index, int thread) except -1 nogil:
        cdef Estimate shares[LARGEST_BATCH]
        cdef intp i, t, count, stop = min((index + 1) * self.block, self.rows.n)
        cdef intp batch = self.frame.batch
        cdef const char* out
        for i from index * self.block <= i < stop by batch:
            count, out = min(batch, stop - i), row_of(&self.shares, i).data
            self.frame.encode_rows(rows_from(&self.rows, i), count, self.second,
                                   <double*>self.scratch(thread),
                                   <char*>row_of(&self.vectors, i).data, shares)
            if not self.shares.single:
                memcpy(<char*>out, shares, count * sizeof(Estimate))
                continue
            for t in range(count):
                (<float*>out)[2 * t] = shares[t].offset
                (<float*>out)[2 * t + 1] = shares[t].slack * 1.000001  # never rounded down
        return 0
