"""Where the cost in symmetrized_center.py is flat, for a generator that is a sum over columns.

With diagonal A and B each entry of each centre has a cost of its own, which falls from the rows'
mean and from their reversed mean towards a point between the two. Bisection finds that point.
"""

import numpy as np

from bregcore._kernels.arrays cimport doubles, intp
from bregcore._kernels.generator cimport gradient, times_curvature
from bregcore._kernels.parallel cimport Job, blocks_of
from bregcore._kernels.simd cimport (
    LANES, bits, less, load_part, mask, splat, store_part, vabs, vd, vmax, vmin, vsqrt, where)

from bregcore._kernels.separable import KINDS

cdef enum:
    TASK_VALUES = 1024
    BISECTIONS = 52  # ten for the exponent, and the rest for twelve digits


def flat_points(str kind, double p, means, reversed_means, gradients, A, B):
    """The points, of the shape of the two means and the mean gradients. A and B are broadcast."""
    fields = np.empty((5, *means.shape))
    fields[0], fields[1], fields[2], fields[3], fields[4] = means, reversed_means, gradients, A, B
    return _Bisect(kind, p, fields).result


cdef class _Bisect(Job):
    cdef int kind
    cdef double p
    cdef intp size
    cdef const double* fields
    cdef object result
    cdef double* out

    def __init__(self, str kind, double p, fields):
        self.kind, self.p, self.fields = KINDS[kind], p, doubles(fields)
        self.result = np.empty(fields.shape[1:])
        self.size, self.out = self.result.size, doubles(self.result)
        self.plan(blocks_of(self.size, TASK_VALUES), 100.0 * self.size, 0)
        self.run()

    cdef int task(self, intp index, int thread) except -1 nogil:
        cdef intp j, field, _
        cdef vd at[5]
        cdef vd low, high, middle, slope, x, t
        cdef mask rising
        for j from index * TASK_VALUES <= j < min((index + 1) * TASK_VALUES, self.size) by LANES:
            for field in range(5):
                at[field] = load_part(self.fields + field * self.size + j, self.size - j)
            low, high = vmin(at[0], at[1]), vmax(at[0], at[1])
            for _ in range(BISECTIONS):
                middle = where(less(splat(0), low) & less(4 * low, high),
                               vsqrt(vabs(low)) * vsqrt(vabs(high)), 0.5 * low + 0.5 * high)
                if not bits(less(low, middle) & less(middle, high)):
                    break
                slope = gradient(self.kind, middle, self.p)
                x, t = middle - at[0], slope - at[2]
                rising = less(splat(0), t + at[3] * x + times_curvature(
                    self.kind, x + at[4] * t, middle, slope, self.p))
                low, high = where(rising, low, middle), where(rising, middle, high)
            store_part(self.out + j, vmin(vmax(middle, low), high), self.size - j)
        return 0
