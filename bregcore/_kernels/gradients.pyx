"""Work in gradient space, on float64 points, for the generators that are sums over columns."""

import numpy as np

from libc.math cimport exp, log, log1p, pow, sqrt

from bregcore._kernels.arrays cimport Matrix, as_matrix, as_row, doubles, intp, row_of
from bregcore._kernels.barycenter cimport (
    Barycenter, factor_row, find_center, find_pulls, find_support)
from bregcore._kernels.form cimport Form
from bregcore._kernels.parallel cimport Job
from bregcore._kernels.terms cimport BURG, ENTROPY, EXPONENTIAL, JENSEN, LOGISTIC, POWER, ROOT

from bregcore._kernels.separable import KINDS


def gradient_gaps(Form form not None, points, center):
    """∇F(point) − ∇F(center) for each point, without cancellation."""
    cdef Matrix rows = as_matrix(points)
    gaps = np.empty(points.shape)
    cdef double* out = doubles(gaps)
    cdef const double* origin = doubles(center)
    cdef intp i
    with nogil:
        for i in range(rows.n):
            form.slopes(row_of(&rows, i), as_row(origin), rows.width, out + i * rows.width)
    return gaps


cdef class JensenShannon(Job):
    """The centre of weighted points, unless it is given, and their factor."""

    cdef Barycenter mean
    cdef readonly object center
    cdef object arrays

    def __init__(self, points, weights, bint on_simplex, center=None):
        cdef Matrix rows = as_matrix(points)
        self.center = np.empty(rows.width) if center is None else center
        self.arrays = points, weights
        self.plan(center is None, 0, (2 * rows.width + rows.n) * sizeof(double))
        cdef double* memory = <double*>self.scratch(0)
        self.mean = Barycenter(JENSEN, ENTROPY, 2, on_simplex, rows, doubles(weights),
                               <intp*>memory + 2 * rows.width, 0, doubles(self.center), memory,
                               memory + rows.width)
        find_support(&self.mean)
        self.run()

    cdef int task(self, intp index, int thread) except -1 nogil:
        return find_center(&self.mean)

    def factor(self):
        factor = np.empty((self.mean.rows.n, self.mean.rows.width))
        cdef double* out = doubles(factor)
        cdef intp i
        with nogil:
            find_pulls(&self.mean)
            for i in range(self.mean.rows.n):
                factor_row(&self.mean, i, out + i * self.mean.rows.width)
        return factor


def interpolate(center, point, double share, str kind="square", double p=2):
    """The point whose gradient is this share of the way from the centre's to the point's."""
    result = np.empty(len(center))
    cdef double* out = doubles(result)
    cdef const double* start = doubles(center)
    cdef const double* end = doubles(point)
    cdef int code = KINDS[kind]
    cdef intp j
    for j in range(len(center)):
        out[j] = start[j] if start[j] == end[j] else _mean(code, p, start[j], end[j], share)
    return result


cdef inline double _mean(int kind, double p, double x, double y, double t) noexcept nogil:
    """f′⁻¹((1 − t) f′(x) + t f′(y)), scaled by the dominant argument so that nothing overflows."""
    cdef double s = 1 - t, low = min(x, y), high = max(x, y)
    if kind == ENTROPY:
        return pow(x, s) * pow(y, t)
    if kind == BURG:
        return low / (s * (low / x) + t * (low / y))
    if kind == ROOT:
        return low / (s * sqrt(low / x) + t * sqrt(low / y)) ** 2
    if kind == EXPONENTIAL:
        return high + log(s * exp(x - high) + t * exp(y - high))
    if kind == LOGISTIC:
        return 1 / (1 + exp(s * (log1p(-x) - log(x)) + t * (log1p(-y) - log(y))))
    if kind == POWER:
        return high * pow(s * pow(x / high, p - 1) + t * pow(y / high, p - 1), 1 / (p - 1))
    return s * x + t * y
