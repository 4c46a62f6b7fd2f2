from libc.stdint cimport int32_t

from bregcore._kernels.arrays cimport Matrix, intp
from bregcore._kernels.form cimport Form
from bregcore._kernels.parallel cimport Job


cdef class Labeller(Job):
    cdef Form form
    cdef Matrix rows, centers
    cdef int32_t* labels
    cdef intp task_rows, buffer_bytes
    cdef bint any_unreached

    cdef bint label(self, labels, intp task_rows, double nanoseconds, intp buffer_size) except -1
    cdef const double* scores(self, intp i, double* buffer, double* limit) noexcept nogil
