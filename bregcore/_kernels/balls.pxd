# A ball is d + 1 doubles: its centre, then its radius. Volumes are kept as logarithms, without the
# unit ball's factor, since r^d leaves the range of a double long before d reaches 1,000.

from libc.math cimport INFINITY, exp, expm1, log, log1p, sqrt
from libc.string cimport memmove

from bregcore._kernels.arrays cimport intp
from bregcore._kernels.simd cimport LANES, load_part, splat, total, vd


cdef inline double separation(const double* a, const double* b, intp d) noexcept nogil:
    cdef intp j
    cdef vd gap, squares = splat(0)
    for j from 0 <= j < d by LANES:
        gap = load_part(a + j, d - j) - load_part(b + j, d - j)
        squares += gap * gap
    return sqrt(total(squares))


cdef inline double joint_radius(const double* a, const double* b, intp d) noexcept nogil:
    """The radius of the smallest ball around two."""
    return max(0.5 * (separation(a, b, d) + a[d] + b[d]), a[d], b[d])


cdef inline void enclose(const double* a, const double* b, intp d, double* out) noexcept nogil:
    """Write the smallest ball around two. `out` may be one of them."""
    cdef intp j
    cdef double apart = separation(a, b, d), radius = 0.5 * (apart + a[d] + b[d]), step
    if radius <= max(a[d], b[d]):
        memmove(out, a if a[d] >= b[d] else b, (d + 1) * sizeof(double))
        return
    step = (radius - a[d]) / apart
    for j in range(d):
        out[j] = a[j] + step * (b[j] - a[j])
    out[d] = radius


cdef inline double log_volume(double radius, intp d) noexcept nogil:
    return d * log(radius) if radius > 0 else -INFINITY


cdef inline double log_growth(double old, double new, intp d) noexcept nogil:
    """The volume between two radii."""
    return log_volume(new, d) + log(-expm1(log_volume(old / new, d))) if new > old else -INFINITY


cdef inline double log_sum(double a, double b) noexcept nogil:
    cdef double low = min(a, b), high = max(a, b)
    return high + log1p(exp(low - high)) if low > -INFINITY else high
