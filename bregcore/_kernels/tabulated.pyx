"""The forms of a generator that only Python can evaluate.

A prepared row is the float64 table [x, ∇F(x), F(x), F*(x)], of width 2d + 2, where F*(x) stands for
the conjugate at the gradient: ⟨x, ∇F(x)⟩ − F(x).
"""

import numpy as np

from libc.math cimport INFINITY, fabs

from bregcore._kernels.arrays cimport Picks, Row, doubles, intp, pick
from bregcore._kernels.form cimport UNIT_ROUNDOFF, Form, Offsets
from bregcore._kernels.simd cimport LANES, largest, load_part, splat, total, vabs, vd, vmax

cdef enum:
    MIDPOINT_VALUES = 1 << 16  # per call of F: enough to hide the call, few enough for the cache


cdef class TabulatedForm(Form):
    """D(x, y) if `forward`, plus D(y, x) if `backward`."""

    def __init__(self, bint forward, bint backward):
        self.forward, self.backward = forward, backward
        self.bounded = self.liftable = self.coupled = True
        self.low = self.high = 1
        self.cost, self.rounding = 0.15, 16 * UNIT_ROUNDOFF

    cdef intp columns(self, intp width) noexcept nogil:
        return _columns(width)

    cdef int measure(self, Picks x, Picks y, intp count, double* out) except -1 nogil:
        cdef intp t, d = _columns(x.matrix.width)
        cdef const double* first
        cdef const double* second
        for t in range(count):
            first, second = _table(pick(&x, t)), _table(pick(&y, t))
            out[t] = ((_divergence(first, second, d) if self.forward else 0)
                      + (_divergence(second, first, d) if self.backward else 0))
        return 0

    cdef void bound(self, const vd* packet, int n_vectors, const double* lower,
                    const double* upper, intp width, vd* out) noexcept nogil:
        cdef intp v, d = _columns(width)
        out[0] = splat(0)
        out[1] = splat(0)
        for v in range(n_vectors if self.bounded else 0):
            if self.forward:
                out[v] += _least_in_box(packet + v, lower, upper, d, False)
            if self.backward:
                out[v] += _least_in_box(packet + v, lower, upper, d, True)

    cdef intp lifted_width(self, intp width) noexcept nogil:
        return _columns(width) * (self.forward + self.backward)

    cdef Offsets lift_strip(self, const vd* strip, intp width, bint second, const vd* mass,
                            const vd* pivot, vd* out) noexcept nogil:
        cdef intp d = _columns(width)
        cdef Offsets offsets = Offsets(splat(0), splat(0), splat(0))
        if self.forward:
            _lift(strip, pivot, d, second, out, &offsets)
        if self.backward:
            _lift(strip, pivot, d, not second, out + d * self.forward, &offsets)
        return offsets

    cdef void strip_slopes(self, const vd* x, const vd* y, intp width, vd* out) noexcept nogil:
        cdef intp j, d = _columns(width)
        for j in range(d):
            out[j] = x[d + j] - y[d + j]


cdef class TabulatedJensenForm(Form):
    """½F(x) + ½F(y) − F((x + y)/2), by calling `F` on blocks of midpoints."""

    cdef object F

    def __init__(self, F):
        self.F = F
        self.cost, self.rounding = 0.1, 4 * UNIT_ROUNDOFF

    cdef int measure(self, Picks x, Picks y, intp count, double* out) except -1 nogil:
        cdef intp start, size = max(1, MIDPOINT_VALUES // x.matrix.width)
        with gil:
            for start from 0 <= start < count by size:
                self._block(&x, &y, start, min(size, count - start), out + start)
        return 0

    cdef int _block(self, const Picks* x, const Picks* y, intp start, intp count,
                    double* out) except -1:
        cdef intp t, j, d = _columns(x.matrix.width)
        cdef const double* first
        cdef const double* second
        cdef bint identical
        midpoints = np.empty((count, d))
        cdef double* middle = doubles(midpoints)
        for t in range(count):
            first, second = _table(pick(x, start + t)), _table(pick(y, start + t))
            identical = True
            for j in range(d):
                middle[t * d + j] = 0.5 * first[j] + 0.5 * second[j]
                identical &= first[j] == second[j]
            out[t] = -INFINITY if identical else 0.5 * first[2 * d] + 0.5 * second[2 * d]
        values = self.F(midpoints)
        cdef const double* at_middle = doubles(values)
        for t in range(count):
            out[t] = max(out[t] - at_middle[t], 0)
        return 0


cdef inline intp _columns(intp width) noexcept nogil:
    return (width - 2) // 2


cdef inline const double* _table(Row row) noexcept nogil:
    return <const double*>row.data


cdef inline double _divergence(const double* x, const double* y, intp d) noexcept nogil:
    cdef intp j
    cdef vd step, slope, tangent = splat(0), sizes = splat(0), bend = splat(0), widest = splat(0)
    for j from 0 <= j < d by LANES:
        step = load_part(x + j, d - j) - load_part(y + j, d - j)
        slope = load_part(y + d + j, d - j)
        tangent += step * slope
        sizes += vabs(step * slope)
        bend += step * (load_part(x + d + j, d - j) - slope)
        widest = vmax(widest, vabs(step))
    cdef double value = (x[2 * d] - y[2 * d]) - total(tangent)
    # As x nears y the value tends to the trapezoid ½⟨x − y, ∇F(x) − ∇F(y)⟩. Where the two differ
    # only by the rounding of F, that has more digits.
    cdef double trapezoid = 0.5 * total(bend)
    cdef double magnitude = fabs(x[2 * d]) + fabs(y[2 * d]) + total(sizes)
    if fabs(value - trapezoid) <= 8 * UNIT_ROUNDOFF * magnitude:
        value = trapezoid
    return 0 if largest(widest) == 0 or value < 0 else value


cdef void _lift(const vd* strip, const vd* pivot, intp d, bint second, vd* out,
                Offsets* offsets) noexcept nogil:
    """Add one side of D(x, y) = D(x, c) + D(c, y) − ⟨x − c, ∇F(y) − ∇F(c)⟩.

    That is an identity in the tabulated values, whatever their own errors. The terms of D(x, y) are
    no larger than those of D(x, c) and D(c, y) plus Σ|uv|, which `Frame` bounds by norms. The noise
    is the rounding of those two offsets' terms: d additions here, and d/LANES in the direct form.
    """
    cdef const vd* x = pivot if second else strip
    cdef const vd* y = strip if second else pivot
    cdef vd term, tangent = splat(0), magnitude = vabs(x[2 * d]) + vabs(y[2 * d])
    cdef intp j
    for j in range(d):
        term = (x[j] - y[j]) * y[d + j]
        tangent += term
        magnitude += vabs(term)
        out[j] = strip[d * second + j] - pivot[d * second + j]
    cdef vd value = (x[2 * d] - y[2 * d]) - tangent
    offsets.value += value
    offsets.weight += vabs(value)
    offsets.noise += (d + d // LANES + 32) * UNIT_ROUNDOFF * magnitude


cdef inline vd _least_in_box(const vd* packet, const double* lower, const double* upper, intp d,
                             bint backward) noexcept nogil:
    """D(q, y) = F(q) + F*(y) − ⟨q, ∇F(y)⟩ is linear in y's table, so its least is at a corner."""
    cdef intp j, own = d * backward, other = d - own
    cdef vd q, least = packet[2 * (2 * d + backward)] + lower[2 * d + 1 - backward]
    cdef vd size = vabs(packet[4 * d]) + vabs(packet[4 * d + 2]) + _size(lower, upper, 2 * d)
    for j in range(d):
        q = packet[2 * (own + j)]
        least -= vmax(q * lower[other + j], q * upper[other + j])
        size += ((vabs(packet[2 * j]) + _size(lower, upper, j))
                 * (vabs(packet[2 * (d + j)]) + _size(lower, upper, d + j)))
    return vmax(least - 4 * (d + 16) * UNIT_ROUNDOFF * size, splat(0))


cdef inline double _size(const double* lower, const double* upper, intp j) noexcept nogil:
    return max(fabs(lower[j]), fabs(upper[j]))
