# One column's share of each built-in divergence, in forms that neither cancel nor overflow early.
#
# For a generator f, `bregman` is f(x) − f(y) − (x − y) f′(y) and `slope` is f′(x) − f′(y). Both
# take gap = x − y apart from x and y, since it can be exact when they are rounded (a midpoint, or
# 1 − x). Callers pass `kind` and `family` as constants, so the branches on them compile away.

from libc.math cimport INFINITY, M_LN2

from bregcore._kernels.elementary cimport LogRatio, exp, exp_tail, log, log_ratio, raised
from bregcore._kernels.simd cimport (
    bits, equal, less, mask, splat, vabs, vd, vmax, vmin, vsqrt, where)


cdef enum:  # kind: the generator f
    SQUARE  # x²
    ENTROPY  # x log x − x
    BURG  # −log x
    ROOT  # −4 √x
    EXPONENTIAL  # e^x
    LOGISTIC  # x log x + (1 − x) log(1 − x)
    POWER  # x^p / p
    POLYNOMIAL  # the same for a small whole p
    ROOT_POLYNOMIAL  # the same for half of a small odd number, which makes a polynomial in √x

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


cdef inline vd decay(vd h) noexcept nogil:
    """e^−|h|. Several parts of a term ask for it, and the compiler takes it once."""
    return exp(-vabs(h))


cdef inline vd damped_tail(vd h) noexcept nogil:
    """(e^h − 1 − h) / max(1, e^h), which stays in range for every h."""
    cdef mask rising = less(splat(0), h)
    return where(less(vabs(h), splat(0.35)), exp_tail(h) * where(rising, decay(h), splat(1)),
                 where(rising, 1 - decay(h) * (1 + vmin(h, splat(1e4))), decay(h) - (1 + h)))


cdef inline vd damped_gap(vd h) noexcept nogil:
    """(e^h − 1) / max(1, e^h)."""
    cdef vd size = vabs(h)
    cdef vd value = where(less(size, splat(0.35)), size - exp_tail(-size), 1 - decay(h))
    return where(less(h, splat(0)), -value, value)


cdef inline vd half_power(vd x, vd y, double q) noexcept nogil:
    """max(x, y)^(q/2). Two such factors are applied one at a time, to overflow only if due."""
    return raised(vmax(x, y), 0.5 * q)


cdef inline vd power_term(vd x, vd y, vd gap, double p) noexcept nogil:
    # With q = p − 1 and h = q log(x/y), p · D = y^q (x (e^h − 1 − h) + q KL(x, y)). Both parts are
    # positive, so this holds its digits for close values and for p close to 1.
    cdef double q = p - 1
    cdef vd ratio = log_gap(x, y, gap), kl = entropy_term(x, y, gap), half = half_power(x, y, q)
    cdef vd h = q * ratio
    cdef vd weight = q * where(less(splat(0), h), decay(h), splat(1))
    # KL can overflow where its weighted value does not.
    kl = where(less(kl, splat(INFINITY)), weight * kl, x * (weight * (ratio - 1)) + weight * y)
    cdef vd inner = where(is_zero(x), x, x * damped_tail(h)) + where(is_zero(y), y, kl)
    return where(is_zero(gap), vabs(gap), half * (inner * (1 / p)) * half)


cdef inline vd polynomial(vd x, vd y, double degree, double step, double last) noexcept nogil:
    """Σ cₖ x^(degree − k) y^k, where cₖ is 1 + k · step, except that the final one is `last`."""
    cdef vd value = splat(1), power = splat(1)
    cdef int k
    for k in range(1, <int>degree + 1):
        power *= y
        value = value * x + (last if k == degree else 1 + k * step) * power
    return vmin(value, splat(INFINITY))  # an overflow that met x = 0 has left NaN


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
    if kind == POLYNOMIAL or kind == ROOT_POLYNOMIAL:  # p · D has a double root at x = y
        if kind == ROOT_POLYNOMIAL:
            x, y, gap = vsqrt(x), vsqrt(y), root_gap(x, y, gap)
        factor = polynomial(x, y, p - 2 if kind == POLYNOMIAL else 2 * p - 2, 1, p - 1)
        return where(is_zero(gap), vabs(gap), gap * (factor * (1 / p)) * gap)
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
    if kind == POLYNOMIAL or kind == ROOT_POLYNOMIAL:
        if kind == ROOT_POLYNOMIAL:
            x, y, gap = vsqrt(x), vsqrt(y), root_gap(x, y, gap)
        factor = polynomial(x, y, p - 2 if kind == POLYNOMIAL else 2 * p - 3, 0, 1)
        return where(is_zero(gap), gap, gap * factor)
    factor = half_power(x, y, p - 1)
    return where(is_zero(gap), gap, factor * damped_gap((p - 1) * log_gap(x, y, gap)) * factor)


cdef inline vd shannon_term(vd low, vd high, vd gap) noexcept nogil:
    """The Jensen divergence of x log x, which is m ((1 + t) log(1 + t) + (1 − t) log(1 − t))/2.

    m is the midpoint and t = gap/2m. Below t = ¼ the logarithms would cancel, and the series
    m Σ t^2k/(2k (2k − 1)) takes over. The first term left out is under 1e-16 of the result.
    """
    cdef vd middle = 0.5 * low + 0.5 * high
    cdef vd t = vmin(0.5 * (gap / middle), splat(1))  # 1 also for two zeros, whose m is 0
    cdef vd z = t * t
    cdef vd z2 = z * z
    cdef vd odd = 1 / 2.0 + z2 * (1 / 30.0 + z2 * (1 / 90.0 + z2 * (1 / 182.0 + z2 * (
        1 / 306.0 + z2 * (1 / 462.0)))))
    cdef vd even = 1 / 12.0 + z2 * (1 / 56.0 + z2 * (1 / 132.0 + z2 * (1 / 240.0 + z2 * (
        1 / 380.0 + z2 * (1 / 552.0)))))
    cdef vd value = z * (odd + z * even)
    cdef mask far = less(splat(0.25), t)
    if bits(far & less(splat(0), middle)):
        value = where(far, 0.5 * ((1 + t) * log(1 + t) + (1 - t) * log((1 - t) + 1e-300)), value)
    return middle * value


cdef inline vd log1p(vd x) noexcept nogil:
    return log_ratio(1 + x, splat(1), x).value


cdef inline vd am_gm_term(vd low, vd high, vd gap) noexcept nogil:
    """The Jensen divergence of −log x, which is ½ log(1 + gap²/4xy)."""
    cdef vd excess = 0.25 * (gap / high) * (gap / low)
    return 0.5 * where(less(excess, splat(INFINITY)), log1p(excess),
                       log(high) - log(low) - 2 * M_LN2)


cdef inline vd root_jensen_term(vd low, vd high, vd gap) noexcept nogil:
    """4 √((x + y)/2) − 2s, for s = √x + √y, which is 2s (√(1 + r²) − 1) with r = gap/s²."""
    cdef vd roots = vsqrt(low) + vsqrt(high)
    cdef vd ratio = gap / roots / roots
    return 2 * roots * (ratio * ratio / (1 + vsqrt(1 + ratio * ratio)))


cdef inline vd mapped_gap(int kind, vd x, vd y, vd gap) noexcept nogil:
    """e^(x/2) − e^(y/2) for the exponential generator, and √x − √y for any other."""
    if kind == EXPONENTIAL:
        return slope(EXPONENTIAL, 0.5 * x, 0.5 * y, 0.5 * gap, 0)
    return root_gap(x, y, gap)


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
    if kind == ENTROPY:
        return shannon_term(low, high, gap)
    if kind == LOGISTIC:
        return shannon_term(low, high, gap) + shannon_term(1 - high, 1 - low, gap)
    if kind == BURG:
        return am_gm_term(low, high, gap)
    if kind == ROOT:
        return root_jensen_term(low, high, gap)
    if kind == EXPONENTIAL:
        gap = mapped_gap(kind, high, low, gap)
        return 0.5 * gap * gap
    return to_midpoint(kind, low, high, 0.5 * gap, p)
