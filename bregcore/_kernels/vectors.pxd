# Loops over float64 vectors of any length.

from bregcore._kernels.arrays cimport intp
from bregcore._kernels.simd cimport LANES, load, load_part, splat, total, vd

cdef enum:
    BISECTIONS = 32  # in step: that many loads hide the latency of the L2 cache


cdef inline double dot(const double* x, const double* y, intp n) noexcept nogil:
    cdef intp j, whole = n - n % (2 * LANES)
    cdef vd even = splat(0), odd = splat(0)
    for j from 0 <= j < whole by 2 * LANES:
        even += load(x + j) * load(y + j)
        odd += load(x + j + LANES) * load(y + j + LANES)
    for j from whole <= j < n by LANES:
        even += load_part(x + j, n - j) * load_part(y + j, n - j)
    return total(even + odd)


cdef inline void subtract(double* x, double multiple, const double* y, intp n) noexcept nogil:
    cdef intp j
    for j in range(n):
        x[j] -= multiple * y[j]


cdef inline void count_below(const double* line, intp n, const double* values, intp size,
                             bint or_equal, intp* counts) noexcept nogil:
    """For each of a few values, how many of an ascending line's n are below it.

    A bisection waits on one load after another, so all of them advance in step, without branches.
    """
    cdef intp t, half
    cdef double probe
    for t in range(size):
        counts[t] = 0
    while n:
        half = (n + 1) >> 1
        for t in range(size):
            probe = line[counts[t] + half - 1]
            counts[t] += half & -<intp>(probe <= values[t] if or_equal else probe < values[t])
        n -= half
