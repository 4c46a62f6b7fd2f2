# Logarithms and exponentials of whole registers. Each comes with its *tail*, what is left after the
# linear term, because a divergence between close values is made of tails alone.

from libc.math cimport M_LN2, M_LOG2E, M_PI, M_SQRT2

from bregcore._kernels.simd cimport (
    equal, exponent, less, mantissa, mask, power_of_two, splat, vd, vmax, vmin, where)


cdef struct LogRatio:
    vd value  # log(x/y)
    mask near  # x/y is within √2 of 1, and then value = 2s + tail
    vd s  # (x − y)/(x + y), where near
    vd tail


cdef inline vd atanh_tail(vd s) noexcept nogil:
    """2 atanh(s) − 2s for |s| <= 0.172. The first term left out is under 1e-16 of the result."""
    cdef vd z = s * s
    cdef vd z2 = z * z
    cdef vd odd = 2 / 5.0 + z2 * (2 / 9.0 + z2 * (2 / 13.0 + z2 * (2 / 17.0 + z2 * (2 / 21.0))))
    cdef vd even = 2 / 3.0 + z2 * (2 / 7.0 + z2 * (2 / 11.0 + z2 * (2 / 15.0 + z2 * (2 / 19.0))))
    return s * z * (even + z * odd)


cdef inline vd log(vd x) noexcept nogil:
    """log x for positive finite x, within 2 units in the last place of max(|log x|, 1)."""
    cdef vd m = mantissa(x)
    cdef vd s = (m - M_SQRT2) / (m + M_SQRT2)
    return (exponent(x) + 0.5) * M_LN2 + (2 * s + atanh_tail(s))


cdef inline LogRatio log_ratio(vd x, vd y, vd gap) noexcept nogil:
    """log(x/y) for positive finite x and y, to full relative accuracy given gap = x − y.

    It takes x/y = 2^k (1 + s)/(1 − s) from the exponents and mantissas, so nothing can overflow.
    """
    cdef vd top = mantissa(x), bottom = mantissa(y), k = exponent(x) - exponent(y)
    cdef mask high = less(bottom * M_SQRT2, top), low = less(top * M_SQRT2, bottom)
    cdef vd shrink = where(less(splat(1), x), splat(0.5), splat(1))
    cdef LogRatio result
    top = where(low, top + top, top)
    bottom = where(high, bottom + bottom, bottom)
    k = where(high, k + 1, where(low, k - 1, k))
    result.near = equal(k, splat(0))
    result.s = (where(result.near, gap * shrink, top - bottom)
                / where(result.near, x * shrink + y * shrink, top + bottom))
    result.tail = atanh_tail(result.s)
    result.value = k * M_LN2 + (2 * result.s + result.tail)
    return result


cdef inline vd exp_tail(vd h) noexcept nogil:
    """e^h − 1 − h for |h| <= 0.35. The first term left out is under 1e-16 of the result."""
    cdef vd z = h * h
    cdef vd even = 1 / 2.0 + z * (1 / 24.0 + z * (1 / 720.0 + z * (1 / 40320.0 + z * (
        1 / 3628800.0 + z * (1 / 479001600.0)))))
    cdef vd odd = 1 / 6.0 + z * (1 / 120.0 + z * (1 / 5040.0 + z * (1 / 362880.0 + z * (
        1 / 39916800.0 + z * (1 / 6227020800.0)))))
    return z * (even + h * odd)


cdef inline vd nearest_whole(vd x) noexcept nogil:
    """Adding 1.5 · 2^52 pushes the fraction out of the mantissa."""
    return (x + 6755399441055744.0) - 6755399441055744.0


cdef inline void turn(vd angle, vd* sine, vd* versine) noexcept nogil:
    """sin and 1 − cos of an angle under 1000, from the series of its half, to ten digits."""
    cdef vd half = 0.5 * angle - M_PI * nearest_whole(angle * (0.5 / M_PI))
    cdef vd z = half * half, s = splat(1), c = splat(1)
    cdef int n
    for n in range(14, 0, -2):
        s = 1 - s * (z * (1.0 / (n * (n + 1))))
        c = 1 - c * (z * (1.0 / (n * (n - 1))))
    s *= half
    sine[0], versine[0] = 2 * s * c, 2 * s * s


cdef inline vd _scaled_exp(vd rest, vd k) noexcept nogil:
    """e^rest · 2^k, for whole k. It is scaled in two steps, to overflow and underflow properly."""
    cdef vd half = nearest_whole(k * 0.5)
    return (1 + (rest + exp_tail(rest))) * power_of_two(half) * power_of_two(k - half)


cdef inline vd _clamped(vd x, double limit) noexcept nogil:
    return vmin(vmax(x, splat(-limit)), splat(limit))


cdef inline vd exp(vd x) noexcept nogil:
    """e^x for any x."""
    x = _clamped(x, 1400)
    cdef vd k = nearest_whole(x * M_LOG2E)
    # ln 2 in two parts, the first short enough for its product with k to be exact.
    return _scaled_exp((x - k * 0.693145751953125) - k * 1.42860682030941723212e-6, k)


cdef inline vd raised(vd x, double q) noexcept nogil:
    """x^q for positive finite x and q, within 4 + 8q units, however large log x is."""
    cdef double short_q = <float>min(q, 1e30)  # whose product with an exponent is exact
    cdef vd exact = short_q * exponent(x)
    cdef vd rest = (q - short_q) * exponent(x) + (q * M_LOG2E) * log(mantissa(x))
    cdef vd k = nearest_whole(_clamped(exact + rest, 2000))
    return _scaled_exp(_clamped((exact - k) + rest, 1) * M_LN2, k)
