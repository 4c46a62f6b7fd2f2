"""The forms of a generator that only Python can evaluate.

A prepared row is the float64 table [x, ∇F(x), F(x), F*(x)], of width 2d + 2, where F*(x) stands for
the conjugate at the gradient: ⟨x, ∇F(x)⟩ − F(x).
"""

import numpy as np

from libc.math cimport INFINITY, fabs

from bregcore._kernels.arrays cimport Picks, Row, doubles, intp, pick
from bregcore._kernels.form cimport UNIT_ROUNDOFF, Form, Offset
from bregcore._kernels.simd cimport (
    LANES, largest, load_part, splat, store_part, total, vabs, vd, vmax)

cdef enum:
    MIDPOINT_VALUES = 1 << 16  # per call of F: enough to hide the call, few enough for the cache


cdef struct Gap:
    double value  # F(x) − F(y) − ⟨x − y, ∇F(y)⟩
    double magnitude  # the sum of its terms' sizes
    double trapezoid  # ½⟨x − y, ∇F(x) − ∇F(y)⟩, which the value tends to as x nears y
    bint identical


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
            out[t] = ((_value(_gap(first, second, d)) if self.forward else 0)
                      + (_value(_gap(second, first, d)) if self.backward else 0))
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

    cdef Offset lift(self, Row row, intp width, bint second, const double* mass,
                     const double* pivot, double* out) noexcept nogil:
        cdef intp d = _columns(width)
        cdef Offset offset = Offset(0, 0, 0)
        if self.forward:
            _lift(_table(row), pivot, d, second, out, &offset)
        if self.backward:
            _lift(_table(row), pivot, d, not second, out + d * self.forward, &offset)
        return offset

    cdef void slopes(self, Row x, Row y, intp width, double* out) noexcept nogil:
        cdef intp d = _columns(width)
        _subtract(_table(x) + d, _table(y) + d, d, out)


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


cdef inline void _subtract(const double* x, const double* y, intp d, double* out) noexcept nogil:
    cdef intp j
    for j from 0 <= j < d by LANES:
        store_part(out + j, load_part(x + j, d - j) - load_part(y + j, d - j), d - j)


cdef inline Gap _gap(const double* x, const double* y, intp d) noexcept nogil:
    cdef intp j
    cdef vd step, slope, tangent = splat(0), sizes = splat(0), bend = splat(0), widest = splat(0)
    for j from 0 <= j < d by LANES:
        step = load_part(x + j, d - j) - load_part(y + j, d - j)
        slope = load_part(y + d + j, d - j)
        tangent += step * slope
        sizes += vabs(step * slope)
        bend += step * (load_part(x + d + j, d - j) - slope)
        widest = vmax(widest, vabs(step))
    return Gap((x[2 * d] - y[2 * d]) - total(tangent),
               fabs(x[2 * d]) + fabs(y[2 * d]) + total(sizes), 0.5 * total(bend),
               largest(widest) == 0)


cdef inline double _value(Gap gap) noexcept nogil:
    """Where the two differ only by the rounding of F, the trapezoid has more digits."""
    if fabs(gap.value - gap.trapezoid) <= 8 * UNIT_ROUNDOFF * gap.magnitude:
        gap.value = gap.trapezoid
    return 0 if gap.identical or gap.value < 0 else gap.value


cdef void _lift(const double* row, const double* pivot, intp d, bint second, double* out,
                Offset* offset) noexcept nogil:
    """Add one side of D(x, y) = D(x, c) + D(c, y) − ⟨x − c, ∇F(y) − ∇F(c)⟩.

    That is an identity in the tabulated values, whatever their own errors. The terms of D(x, y) are
    no larger than those of D(x, c) and D(c, y) plus Σ|uv|, so twice the rounding of those two also
    covers that of the direct form; `Frame` bounds Σ|uv| by norms.
    """
    cdef Gap gap = _gap(pivot, row, d) if second else _gap(row, pivot, d)
    _subtract(row + d * second, pivot + d * second, d, out)
    offset.value += gap.value
    offset.weight += fabs(gap.value)
    offset.noise += 2 * (d // LANES + 16) * UNIT_ROUNDOFF * gap.magnitude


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
