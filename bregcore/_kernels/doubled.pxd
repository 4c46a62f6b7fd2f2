# Arithmetic at twice the precision of float64, for ill-conditioned matrices.
#
# A routine that is written on `number` runs in either precision. A doubled operation errs by a few
# times 2⁻¹⁰⁶ of its largest operand, and costs about ten plain ones.

from bregcore._kernels.simd cimport splat, vd, vfma, vsqrt


cdef struct Doubled:
    vd high, low  # the value is their sum

ctypedef fused number:
    vd
    Doubled


cdef inline Doubled two_sum(vd a, vd b) noexcept nogil:
    """a + b, and exactly what its rounding loses."""
    cdef vd high = a + b
    cdef vd share = high - a
    return Doubled(high, (a - (high - share)) + (b - share))


cdef inline number sum_as(number like, vd a, vd b) noexcept nogil:
    """a + b in the precision of `like`, whose value does not matter."""
    if number is vd:
        return a + b
    else:
        return two_sum(a, b)


cdef inline vd rounded(number a) noexcept nogil:
    if number is vd:
        return a
    else:
        return a.high + a.low


cdef inline number less_product(number rest, number a, number b) noexcept nogil:
    """rest − a · b. Its low part may outgrow its high one, so it is not fit to be a or b."""
    cdef vd product, error
    cdef Doubled result
    if number is vd:
        return rest - a * b
    else:
        product = vfma(a.high, b.high, splat(0))  # the compiler could fuse a * b into `two_sum`
        error = vfma(a.high, b.high, -product) + (a.high * b.low + a.low * b.high)
        result = two_sum(rest.high, -product)
        return Doubled(result.high, rest.low + (result.low - error))


cdef inline number plus(number a, number b, double sign) noexcept nogil:
    """a + b or a − b."""
    cdef Doubled result
    if number is vd:
        return a + sign * b
    else:
        result = two_sum(a.high, sign * b.high)
        return two_sum(result.high, result.low + (a.low + sign * b.low))


cdef inline number quotient(number a, number b) noexcept nogil:
    cdef Doubled first
    if number is vd:
        return a / b
    else:
        first = Doubled(rounded(a) / b.high, splat(0))
        a = less_product(two_sum(a.high, a.low), first, b)
        return two_sum(first.high, rounded(a) / b.high)


cdef inline number square_root(number a) noexcept nogil:
    cdef Doubled first
    if number is vd:
        return vsqrt(a)
    else:
        first = Doubled(vsqrt(rounded(a)), splat(0))
        a = less_product(two_sum(a.high, a.low), first, first)
        return Doubled(first.high, 0.5 * rounded(a) / first.high)
