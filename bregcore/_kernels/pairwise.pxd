from bregcore._kernels.arrays cimport Matrix, intp
from bregcore._kernels.form cimport Form
from bregcore._kernels.parallel cimport Job
from bregcore._kernels.simd cimport narrow_part, store_part, vd


cdef class Grid(Job):
    cdef Form form
    cdef Matrix X, Y
    cdef char* out
    cdef bint single, condensed
    cdef bint is_tall  # too few columns to fill a packet, so runs go down them
    cdef intp height, block, n_row_blocks

    cdef int _divide(self, Form form, X, Y, out, intp width) except -1
    cdef int share_out(self, double nanoseconds, intp scratch_bytes) except -1
    cdef int fill(self, intp top, intp bottom, intp left, intp right, int thread) except -1 nogil

    cdef inline intp first_column(self, intp i, intp left) noexcept nogil:
        return max(left, i + 1) if self.condensed else left

    cdef inline intp position(self, intp i, intp j) noexcept nogil:
        return i * self.Y.n + j - ((i + 1) * (i + 2) // 2 if self.condensed else 0)

    cdef inline void write(self, intp position, vd values, intp count) noexcept nogil:
        if self.single:
            narrow_part(<float*>self.out + position, values, count)
        else:
            store_part(<double*>self.out + position, values, count)

    cdef inline void write_column(self, intp i, intp j, const double* values,
                                  intp count) noexcept nogil:
        cdef intp t, n = self.Y.n
        for t in range(count):
            if self.single:
                (<float*>self.out)[(i + t) * n + j] = <float>values[t]
            else:
                (<double*>self.out)[(i + t) * n + j] = values[t]
