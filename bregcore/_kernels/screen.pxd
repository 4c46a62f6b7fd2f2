from bregcore._kernels.arrays cimport Matrix, intp
from bregcore._kernels.simd cimport vd, vf


cpdef enum Shape:  # for an entry x, the centre's entry c, and r = x/c
    PLAIN  # x
    SQUARED_GAP  # (x − c)²
    ENTROPY_OF_RATIO  # r log r − r + 1
    BURG_OF_RATIO  # r − 1 − log r
    BURG_OF_INVERSE  # the same of 1/r
    JENSEN_OF_RATIO  # the Jensen-Shannon divergence of r and 1


cdef struct Columns:
    # What one vector of a group's entries is compared with, and weighted by.
    vd wide[2]
    vf high, low  # the same in float32, as a sum of two parts
    vf weight  # zero past the end of the group


cdef class Screen:
    cdef Matrix rows
    cdef int shape
    cdef intp group  # the rows that share a vector, or 1
    cdef intp length  # of a group, in whole vectors' worth of entries
    cdef double scale, shift, ceiling  # a sum may reach min(scale · raw form, ceiling) − shift
    cdef double total_weight
    cdef object arrays
    cdef Columns* columns
    cdef unsigned starts  # the lanes in which a row starts
    cdef vf* joins  # in the s-th, 1 in lane i if lane i + 2^s belongs to the same row

    cdef intp sift(self, intp start, intp n, double raw, intp* positions) noexcept nogil
