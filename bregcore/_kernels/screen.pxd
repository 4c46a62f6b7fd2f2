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
    vd wide[2]  # the origin
    vf origin, extra  # the same in float32, and a second number that some shapes need
    vf weight  # zero past the end of the group


cdef class Screen:
    cdef Matrix rows
    cdef int shape
    cdef int layout
    cdef intp group, n_vectors  # the rows of a group, and the vectors that cover them
    # A sum must reach level − noise · √level − shift, where level = min(scale · raw form, ceiling).
    cdef double scale, noise, shift, ceiling
    cdef Screen finer  # if there is one, this screen's logarithms are rough
    cdef double far  # the least level at which they are of use
    cdef object arrays
    cdef Columns* columns
    cdef vf* flags  # three vectors of ones and zeros, by which the layout adds up its rows
    cdef unsigned starts  # the lanes that then hold a row's sum
    cdef char[16] row_in  # which of the group's rows that is

    cdef void describe(self, intp column, double origin, double extra, double weight) noexcept
    cdef intp sift(self, intp start, intp n, double raw, intp* positions) noexcept nogil
