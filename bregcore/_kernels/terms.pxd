# One column's share of each built-in divergence, in forms that neither cancel nor overflow early.
#
# For a generator f, `bregman` is f(x) − f(y) − (x − y) f′(y) and `slope` is f′(x) − f′(y). Both
# take gap = x − y apart from x and y, since it can be exact when they are rounded (a midpoint, or
# 1 − x). Callers pass `kind` and `family` as constants, so the branches on them compile away.

from libc.math cimport INFINITY

from bregcore._kernels.elementary cimport LogRatio, exp, exp_tail, log, log_ratio
from bregcore._kernels.simd cimport (
    equal, less, mask, splat, vabs, vd, vmax, vmin, vsqrt, where)


cdef enum:  # kind: the generator f
    SQUARE  # x²
    ENTROPY  # x log x − x
    BURG  # −log x
    ROOT  # −4 √x
    EXPONENTIAL  # e^x
    LOGISTIC  # x log x + (1 − x) log(1 − x)
    POWER  # x^p / p

cdef enum:  # family: what is made of the generator
    BREGMAN  # D(x, y)
    REVERSED  # D(y, x)
    SYMMETRIZED  # D(x, y) + D(y, x)
    JENSEN  # ½ f(x) + ½ f(y) − f((x + y)/2)
    HELLINGER  # (√x − √y)², with no generator
    CHEBYSHEV  # |x − y|, with no generator; columns combine by their maximum


cdef inline mask is_zero(vd x) noexcept nogil:
    return equal(x, splat(0))


cdef inline vd root_gap(vd x, vd y, vd gap) noexcept nogil:
    """√x − √y."""
    return where(is_zero(gap), gap, gap / (vsqrt(x) + vsqrt(y)))


cdef inline vd log_gap(vd x, vd y, vd gap) noexcept nogil:
    """log x − log y, which is 0 for two zeros and infinite for one."""
    cdef vd value = where(is_zero(x) | is_zero(y), gap * INFINITY, log_ratio(x, y, gap).value)
    return where(is_zero(gap), gap, value)


cdef inline vd entropy_term(vd x, vd y, vd gap) noexcept nogil:
    # Near, x (2s + tail) − gap = gap · s + x · tail, as 2x/(x + y) − 1 = s.
    cdef LogRatio ratio = log_ratio(x, y, gap)
    cdef vd value = where(ratio.near, gap * ratio.s + x * ratio.tail, x * (ratio.value - 1) + y)
    return where(is_zero(x), vabs(gap), where(is_zero(y), splat(INFINITY), value))


cdef inline vd burg_term(vd x, vd y, vd gap) noexcept nogil:
    # Near, gap/y − (2s + tail) = (gap/y) s − tail.
    cdef LogRatio ratio = log_ratio(x, y, gap)
    cdef vd excess = gap / y
    return where(ratio.near, excess * ratio.s - ratio.tail, excess - ratio.value)


cdef inline vd damped_tail(vd h) noexcept nogil:
    """(e^h − 1 − h) / max(1, e^h), which stays in range for every h."""
    h = vmin(h, splat(1e4))
    cdef vd decay = exp(-vabs(h))
    cdef mask rising = less(splat(0), h)
    return where(less(vabs(h), splat(0.35)), exp_tail(h) * where(rising, decay, splat(1)),
                 where(rising, 1 - decay * (1 + h), decay - (1 + h)))


cdef inline vd damped_gap(vd h) noexcept nogil:
    """(e^h − 1) / max(1, e^h)."""
    cdef vd size = vabs(h)
    cdef vd value = where(less(size, splat(0.35)), size - exp_tail(-size), 1 - exp(-size))
    return where(less(h, splat(0)), -value, value)


cdef inline vd half_power(vd x, vd y, double q) noexcept nogil:
    """max(x, y)^(q/2). Two such factors are applied one at a time, to overflow only if due."""
    return exp(0.5 * q * log(vmax(x, y)))


cdef inline vd power_term(vd x, vd y, vd gap, double p) noexcept nogil:
    # With q = p − 1 and h = q log(x/y), p · D = y^q (x (e^h − 1 − h) + q KL(x, y)). Both parts are
    # positive, so this holds its digits for close values and for p close to 1.
    cdef double q = p - 1
    cdef vd ratio = log_gap(x, y, gap), kl = entropy_term(x, y, gap), half = half_power(x, y, q)
    cdef vd h = vmax(q * ratio, splat(-1e300))
    cdef vd weight = q * exp(-vmax(h, splat(0)))
    # KL can overflow where its weighted value does not.
    kl = where(less(kl, splat(INFINITY)), weight * kl, x * (weight * (ratio - 1)) + weight * y)
    cdef vd inner = where(is_zero(x), x, x * damped_tail(h)) + where(is_zero(y), y, kl)
    return where(is_zero(gap), vabs(gap), half * (inner * (1 / p)) * half)


cdef inline vd bregman(int kind, vd x, vd y, vd gap, double p) noexcept nogil:
    cdef vd factor
    if kind == SQUARE:
        return gap * gap
    if kind == ENTROPY:
        return entropy_term(x, y, gap)
    if kind == BURG:
        return burg_term(x, y, gap)
    if kind == ROOT:
        factor = root_gap(x, y, gap)
        return 2 * factor * (factor / vsqrt(y))
    if kind == EXPONENTIAL:
        factor = exp(0.5 * vmax(x, y))
        return where(is_zero(gap), vabs(gap), factor * damped_tail(gap) * factor)
    if kind == LOGISTIC:
        return entropy_term(x, y, gap) + entropy_term(1 - x, 1 - y, -gap)
    return power_term(x, y, gap, p)


cdef inline vd slope(int kind, vd x, vd y, vd gap, double p) noexcept nogil:
    cdef vd factor
    if kind == SQUARE:
        return 2 * gap
    if kind == ENTROPY:
        return log_gap(x, y, gap)
    if kind == BURG:
        return gap / vmax(x, y) / vmin(x, y)
    if kind == ROOT:
        return 2 * (root_gap(x, y, gap) / vsqrt(x)) / vsqrt(y)
    if kind == LOGISTIC:
        return log_gap(x, y, gap) - log_gap(1 - x, 1 - y, -gap)
    if kind == EXPONENTIAL:
        factor = exp(0.5 * vmax(x, y))
        return where(is_zero(gap), gap, factor * damped_gap(gap) * factor)
    factor = half_power(x, y, p - 1)
    return where(is_zero(gap), gap, factor * damped_gap((p - 1) * log_gap(x, y, gap)) * factor)


cdef inline vd to_midpoint(int kind, vd low, vd high, vd half_gap, double p) noexcept nogil:
    """The mean divergence of two values to their midpoint, which is their Jensen divergence."""
    cdef vd middle = where(is_zero(half_gap), high, 0.5 * low + 0.5 * high)
    return (0.5 * bregman(kind, high, middle, half_gap, p)
            + 0.5 * bregman(kind, low, middle, -half_gap, p))


cdef inline vd term(int family, int kind, vd x, vd y, double p) noexcept nogil:
    if family == BREGMAN:
        return bregman(kind, x, y, x - y, p)
    if family == REVERSED:
        return bregman(kind, y, x, y - x, p)
    if family == CHEBYSHEV:
        return vabs(x - y)

    # Sorted arguments give a symmetric divergence the same bits both ways.
    cdef vd low = vmin(x, y), high = vmax(x, y)
    cdef vd gap = high - low
    if family == HELLINGER:
        gap = root_gap(high, low, gap)
        return gap * gap
    if family == SYMMETRIZED and kind == BURG:
        return (gap / high) * (gap / low)
    if family == SYMMETRIZED and (kind == ENTROPY or kind == LOGISTIC):
        return gap * slope(kind, high, low, gap, p)
    if family == SYMMETRIZED:
        return bregman(kind, high, low, gap, p) + bregman(kind, low, high, -gap, p)
    if kind == LOGISTIC:
        return (to_midpoint(ENTROPY, low, high, 0.5 * gap, p)
                + to_midpoint(ENTROPY, 1 - high, 1 - low, 0.5 * gap, p))
    if kind != BURG and kind != ROOT:
        return to_midpoint(kind, low, high, 0.5 * gap, p)
    # Halving a subnormal loses digits, which these two would show. They have degrees 0 and ½.
    cdef mask tiny = less(high, splat(1e-280))
    cdef vd scale = where(tiny, splat(2.0 ** 64), splat(1))
    gap = to_midpoint(kind, low * scale, high * scale, 0.5 * scale * gap, p)
    return gap if kind == BURG else where(tiny, gap * 2.0 ** -32, gap)
