from libc.stdint cimport int32_t

from bregcore._kernels.arrays cimport Matrix, intp
from bregcore._kernels.form cimport Form


cdef class Side:
    cdef object arrays
    cdef readonly intp n
    cdef const intp* starts
    cdef const int32_t* places
    cdef Matrix entries, dense
    cdef const double* offsets
    cdef const double* slacks
    cdef const int32_t* needs


cdef class InvertedIndex:
    cdef Form form
    cdef readonly Side left, right
    cdef readonly double scale, gamma, pair_nanoseconds
    cdef bint counts_shared
    cdef readonly intp scratch_bytes

    cdef double* sums(self, intp i, intp first, void* scratch) noexcept nogil
