from bregcore._kernels.arrays cimport Matrix, intp
from bregcore._kernels.form cimport Form

cdef enum:
    CHUNK = 256  # the most rows that are sifted or measured at once: they stay in the first cache


cdef class Screen:
    cdef Matrix rows
    cdef int term
    cdef double drift
    cdef object arrays
    cdef const double* center
    cdef const double* inverse
    cdef const float* rounded

    cdef intp sift(self, intp start, intp n, double cut, intp* positions) noexcept nogil


cdef Screen screen_for(Form form, const Matrix* rows, object center)
