# Loops over float64 vectors of any length.

from bregcore._kernels.arrays cimport intp
from bregcore._kernels.simd cimport LANES, load, load_part, splat, total, vd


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
