# The first two derivatives of each built-in generator f. `kind` and p are as in terms.pxd.

from libc.math cimport INFINITY

from bregcore._kernels.elementary cimport exp, log
from bregcore._kernels.simd cimport splat, vd, vsqrt, where
from bregcore._kernels.terms cimport BURG, ENTROPY, EXPONENTIAL, LOGISTIC, ROOT, is_zero


cdef inline vd log_with_pole(vd x) noexcept nogil:
    return where(is_zero(x), splat(-INFINITY), log(x))


cdef inline vd gradient(int kind, vd x, double p) noexcept nogil:
    """f′(x)."""
    if kind == ENTROPY:
        return log_with_pole(x)
    if kind == BURG:
        return splat(-1) / x
    if kind == ROOT:
        return splat(-2) / vsqrt(x)
    if kind == EXPONENTIAL:
        return exp(x)
    if kind == LOGISTIC:
        return log_with_pole(x) - log_with_pole(1 - x)
    return vsqrt(x) if p == 1.5 else exp((p - 1) * log_with_pole(x))


cdef inline vd times_curvature(int kind, vd v, vd x, vd slope, double p) noexcept nogil:
    """v f″(x), given f′(x). It stays in range where f″(x) alone may not."""
    if kind == ENTROPY:
        return v / x
    if kind == EXPONENTIAL:
        return v * slope
    if kind == LOGISTIC:
        return v / x / (1 - x)
    # The other derivatives are powers of x.
    return (-1.0 if kind == BURG else -0.5 if kind == ROOT else p - 1) * (v / x) * slope
