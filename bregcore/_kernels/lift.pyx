"""Rows in lifted form, a + b − ⟨u, v⟩, with a proven bound on its rounding.

The bound. Let L be the exact lift, ε the unit roundoff of the vectors and m their width. The form
gives each row a weight, with |a| + |b| + Σ|uv| <= wₓ + w_y + L (for a `coupled` form, the frame
adds ½‖u‖² and ½‖v‖² to the weights to make that so). Rounding u, v and b to the working precision
and adding up m products costs (m + 4)ε of that sum; computing them in float64 costs the form's own
`rounding` and one unit per column. So the error is at most γ (wₓ + w_y + L), with γ their total.

The range. Columns are scaled by powers of two, so that u and v are alike and typical values are
near 1. Non-zero entries under a `floor` become 0, or the floor if the form has poles. That keeps
subnormals out and moves L by at most floor · Σ(|u| + |v|), or twice that once those products are
rounded. A pole (an infinite gradient) becomes the finite `pole`, so it still gives 0 with a zero;
with anything else it gives floor · pole or more, which is past the `ceiling` that finite values
stay under. A row whose vector is longer than `limit` is not lifted, and always refined.
"""

import numpy as np

from libc.float cimport DBL_MAX
from libc.math cimport INFINITY, frexp, ldexp, sqrt
from libc.string cimport memset

from bregcore._kernels.arrays cimport (
    address, aligned, as_matrix, doubles, load_strip, rectangle, rows_from, transpose_into, wrap)
from bregcore._kernels.form cimport UNIT_ROUNDOFF
from bregcore._kernels.parallel cimport Job, blocks_of
from bregcore._kernels.simd cimport (
    LANES, at_most, bits, equal, lane_of, less, mask, splat, total, vabs, vmax, vsqrt, where)

cdef enum:
    TASK_VALUES = 1 << 15


cdef class Frame:
    """The anchors and scales that both sides of a lift share, fitted to a sample of the rows.

    They decide only how tight the bound is, never whether it holds. With a `tolerance`, slacks are
    instead the least lifted value whose relative error is within it.
    """

    def __init__(self, Form form not None, sample, mass, pivot, bint single, double tolerance=0):
        self.form, self.single, self.width = form, single, len(pivot)
        self.lifted_width = form.lifted_width(self.width)
        self.buffer_size = LANES * (self.lifted_width + 2 * self.width)
        self.memory = aligned(2 * (LANES * self.width + self.lifted_width) * sizeof(double))
        self.mass = <vd*>address(self.memory)
        self.pivot, self.scales = self.mass + self.width, <double*>(self.mass + 2 * self.width)
        cdef const double* masses = doubles(mass)
        cdef const double* pivots = doubles(pivot)
        cdef intp j
        for j in range(self.width):
            self.mass[j], self.pivot[j] = splat(masses[j]), splat(pivots[j])

        cdef double roundoff = 2.0 ** -24 if single else UNIT_ROUNDOFF
        cdef double growth = ((self.lifted_width + 4) * roundoff
                              + self.width * UNIT_ROUNDOFF + form.rounding)
        self.gamma = growth / (1 - growth) if growth < 0.25 else 1
        self.amplification = 1 / max(tolerance - self.gamma, 1e-300) if tolerance else 1

        self.floor = 2.0 ** (-60 if single else -400)
        self.pole = 2.0 ** (127 if single else 1000)
        self.ceiling = self.pole * (self.floor if form.poles else 1) / 8
        self.limit = sqrt(self.ceiling / 4) if self.gamma < 1 else -1

        scratch = aligned(self.buffer_size * sizeof(double))
        cdef vd* buffer = <vd*>address(scratch)
        # The offsets count D(mass, pivot) once too often. The pivot against itself shows how much.
        cdef bint side
        for side in range(2):
            self.overlap += lane_of(form.lift_strip(self.pivot, self.width, side, self.mass,
                                                    self.pivot, buffer).value, 0)
        self._balance(as_matrix(sample), buffer)

    cdef Offsets _lift(self, const Picks* rows, intp t, intp count, bint second,
                       vd* buffer) noexcept nogil:
        cdef vd* strip = buffer + self.lifted_width + self.width
        load_strip(rows, t, count, self.width, strip)
        return self.form.lift_strip(strip, self.width, second, self.mass, self.pivot, buffer)

    cdef void _balance(self, Matrix sample, vd* buffer) noexcept nogil:
        cdef Picks rows = rows_from(&sample, 0)
        cdef intp t, j, side, m = self.lifted_width
        cdef vd weight
        cdef double weights = 0, first = 0, second = 0, ratio
        cdef double share = 1.0 / (blocks_of(sample.n, LANES) * LANES)
        memset(self.scales, 0, 2 * m * sizeof(double))
        for side in range(2):
            for t from 0 <= t < sample.n by LANES:
                weight = self._lift(&rows, t, sample.n, side, buffer).weight
                weights += _finite_total(share * weight)
                for j in range(m):
                    self.scales[side * m + j] += _finite_total(share * vabs(buffer[j]))
        for j in range(m):
            first += self.scales[j]
            second += self.scales[m + j]
        cdef double root_unit = _root_ratio(weights, 1, 1)
        cdef double overall = _root_ratio(second, first, 1)
        self.unit = root_unit * root_unit
        for j in range(m):
            ratio = _root_ratio(self.scales[m + j], self.scales[j], overall)
            self.scales[j], self.scales[m + j] = ratio / root_unit, 1 / ratio / root_unit

    cdef Estimates encode_strip(self, const Picks* rows, intp t, intp count, bint second,
                                vd* buffer) noexcept nogil:
        """Leave a strip of scaled vectors at the start of `buffer`, and return their shares.

        It is of the picks from t on. The last of `count` repeats.
        """
        return _scaled(self, self._lift(rows, t, count, second, buffer), second, buffer)

    cdef void encode_rows(self, Picks rows, intp count, bint second, vd* buffer, Matrix vectors,
                          Matrix shares) noexcept nogil:
        """Write a row of `vectors` and one of `shares` for each pick, as `Lifted` holds them."""
        cdef intp t, stop, m = self.lifted_width
        cdef Estimates strip
        for t from 0 <= t < count by LANES:
            strip, stop = self.encode_strip(&rows, t, count, second, buffer), min(t + LANES, count)
            strip.slack *= 1.000001 if shares.single else 1  # so that it is never rounded down
            transpose_into(wrap(<double*>buffer, m, LANES), rectangle(&vectors, t, stop, 0, m))
            transpose_into(wrap(<double*>&strip, 2, LANES), rectangle(&shares, t, stop, 0, 2))


cdef inline double _finite_total(vd values) noexcept nogil:
    return total(where(less(values, splat(INFINITY)), values, splat(0)))


cdef inline Estimates _scaled(Frame frame, Offsets offsets, bint second, vd* strip) noexcept nogil:
    """Bring a strip's lift into the frame's range, in place, and return its shares."""
    cdef intp j, m = frame.lifted_width
    cdef const double* scales = frame.scales + second * m
    cdef vd raw, size, squares = splat(0), raw_sizes = splat(1), floor = splat(frame.floor)
    cdef mask is_pole
    for j in range(m if frame.form.poles else 0):
        raw = strip[j]
        is_pole = equal(vabs(raw), splat(INFINITY))
        size = where(is_pole, splat(0), vabs(raw))
        raw_sizes += size
        size *= scales[j]
        squares += size * size
        size = where(is_pole, splat(frame.pole), vmax(size, floor))
        strip[j] = where(less(raw, splat(0)), -size, where(equal(raw, splat(0)), raw, size))
    for j in range(0 if frame.form.poles else m):
        raw_sizes += vabs(strip[j])
        raw = strip[j] * scales[j]
        squares += raw * raw
        strip[j] = where(less(vabs(raw), floor), splat(0), raw)

    cdef double per_unit = 1 / frame.unit
    cdef vd length = vsqrt(squares), weight = (offsets.weight + frame.overlap) * per_unit
    if frame.form.coupled:
        weight += 0.5 * squares
    # The term in 1e-300 covers whatever underflowed in float64, before the scaling.
    cdef vd slack = (frame.gamma * weight + 2 * floor * (sqrt(m) * length + frame.floor * m)
                     + 1e-300 * raw_sizes * per_unit)
    # The direct form shares the noise, and can do better only where that leaves few digits.
    slack = slack * frame.amplification + offsets.noise * per_unit * min(frame.amplification, 1e3)
    cdef mask fits = (at_most(length, splat(frame.limit))
                      & less(weight + slack, splat(frame.ceiling / 8)))
    if bits(fits) != (1 << LANES) - 1:
        for j in range(m):
            strip[j] = where(fits, strip[j], splat(0))
    return Estimates(where(fits, (offsets.value - 0.5 * frame.overlap) * per_unit, splat(0)),
                     where(fits, slack, splat(INFINITY)))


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
        self.block = blocks_of(TASK_VALUES, self.rows.width * LANES) * LANES
        self.plan(blocks_of(self.rows.n, self.block),
                  self.rows.n * (5 + 2 * frame.form.cost * self.rows.width),
                  frame.buffer_size * sizeof(double))

    cdef int task(self, intp index, int thread) except -1 nogil:
        cdef intp start = index * self.block, stop = min(start + self.block, self.rows.n)
        self.frame.encode_rows(rows_from(&self.rows, start), stop - start, self.second,
                               <vd*>self.scratch(thread),
                               rectangle(&self.vectors, start, stop, 0, self.vectors.width),
                               rectangle(&self.shares, start, stop, 0, 2))
        return 0
