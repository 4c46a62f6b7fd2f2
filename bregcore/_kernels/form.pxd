from bregcore._kernels.arrays cimport Picks, Row, intp
from bregcore._kernels.simd cimport vd


cdef extern from "simd.h":
    enum:
        PACKET "FLOAT_LANES"  # the queries that travel together: one vf, or two vd
    const double UNIT_ROUNDOFF "0x1p-53"
    const double LEAST_SAFE_SUM "1e-290"  # a smaller sum may have lost terms to underflow

cdef enum:
    SUM_BLOCK = 64  # `midpoints` adds this many columns at a time, so its error grows slowly


cdef struct Offset:
    double value  # a or b
    double weight  # this row's share of the magnitudes that get rounded, see lift.pyx


cdef struct Offsets:
    # The same for each row of a strip.
    vd value, weight
    vd noise  # its share of any error that does not shrink with the working precision


cdef class Form:
    cdef readonly bint rooted  # the value is the square root of the raw form
    cdef readonly bint columnwise  # a sum or maximum over columns, with `tile`, `lift`, `slopes`
    cdef readonly bint bounded  # `bound` can exceed 0
    cdef readonly double cost  # rough nanoseconds per column of `measure`
    cdef readonly double rounding  # relative error of one column's term

    cdef readonly bint liftable
    cdef readonly bint poles  # the lift can hold infinities
    cdef readonly bint coupled  # its columns interact, so its rounding is bounded by norms
    cdef readonly double low, high  # low · lift <= raw form <= high · lift
    cdef readonly bint has_midpoints  # `midpoints` exists

    cdef intp columns(self, intp width) noexcept nogil
    cdef int measure(self, Picks x, Picks y, intp count, double* out) except -1 nogil
    cdef void tile(self, const vd* packet, int n_vectors, Picks y, intp count,
                   vd* out) noexcept nogil
    cdef void bound(self, const vd* packet, int n_vectors, const double* lower,
                    const double* upper, intp width, vd* out) noexcept nogil
    cdef intp lifted_width(self, intp width) noexcept nogil
    cdef Offsets lift_strip(self, const vd* strip, intp width, bint second, const vd* mass,
                            const vd* pivot, vd* out) noexcept nogil
    cdef void strip_slopes(self, const vd* x, const vd* y, intp width, vd* out) noexcept nogil
    cdef Offset lift(self, Row row, intp width, bint second, const double* mass,
                     const double* pivot, double* out) noexcept nogil
    cdef void slopes(self, Row x, Row y, intp width, double* out) noexcept nogil
    cdef void midpoints(self, const vd* strips, intp n_strips, const double* half, intp width,
                        vd* out) noexcept nogil


cdef inline double leeway(Form form, intp width) noexcept nogil:
    """How far tiles, bounds and the direct form may differ, relative to the raw form.

    Each rounds its terms, and adds them in its own order.
    """
    return 4 * (form.rounding + width * UNIT_ROUNDOFF)
